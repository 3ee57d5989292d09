"""Train on Fashion-MNIST (Zalando Research) stored as one file a class.

Needs torch, and the data: `apt install dataset-fashion-mnist`, or `--data` with a folder of its four .gz files.
"""

import argparse
import gzip
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import nn

import arrowset

CLASSES = ["t-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "boot"]


def write_one_file_a_class(source, folder):
    for split, prefix in [("train", "train"), ("test", "t10k")]:
        images = np.frombuffer(
            gzip.decompress((source / f"{prefix}-images-idx3-ubyte.gz").read_bytes()), "u1", offset=16
        )
        labels = np.frombuffer(
            gzip.decompress((source / f"{prefix}-labels-idx1-ubyte.gz").read_bytes()), "u1", offset=8
        )
        (folder / split).mkdir()
        for number, name in enumerate(CLASSES):
            np.save(folder / split / name, images.reshape(-1, 1, 28, 28)[labels == number])


def main(folder, epochs):
    splits = arrowset.load_dataset(
        "numpy", data_dir=folder, column_name="image", label_column="label", cache_dir=folder / ".cache"
    )
    torch.manual_seed(0)
    convolutions = [layer for size in ((1, 16), (16, 32)) for layer in (nn.Conv2d(*size, 3, 2, 1), nn.ReLU())]
    model = nn.Sequential(*convolutions, nn.Flatten(), nn.Linear(32 * 7 * 7, 128), nn.ReLU(), nn.Linear(128, 10))
    optimizer = torch.optim.Adam(model.parameters(), 2e-3)
    train = arrowset.Loader(splits["train"], 128, shuffle=True, format="torch")
    test = arrowset.Loader(splits["test"], 1000, format="torch")
    print(f"Classes in the first batch: {len(train[0]['label'].unique())} of {len(CLASSES)}")
    for epoch in range(epochs):
        for batch in train:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(batch["image"] / 255), batch["label"]).backward()
            optimizer.step()
        with torch.no_grad():
            right = sum((model(batch["image"] / 255).argmax(1) == batch["label"]).sum().item() for batch in test)
        print(f"Epoch {epoch + 1}: test accuracy {right / len(splits['test']):.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--epochs", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        write_one_file_a_class(arguments.data, Path(scratch))
        main(Path(scratch), arguments.epochs)
