"""Train a tiny byte-level language model on packed source code, stop, resume, and compare. Needs torch."""

import argparse
import sysconfig
import tempfile
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import nn

import arrowset

END, LENGTH, WIDTH = 256, 65, 96


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(END + 1, WIDTH), nn.Parameter(torch.zeros(LENGTH - 1, WIDTH))
        self.layer = nn.TransformerEncoderLayer(WIDTH, 4, 2 * WIDTH, dropout=0, batch_first=True)
        self.output = nn.Linear(WIDTH, END + 1)

    def forward(self, tokens):
        mask = nn.Transformer.generate_square_subsequent_mask(LENGTH - 1)
        hidden = self.layer(self.tokens(tokens[:, :-1]) + self.positions, mask, is_causal=True)
        return nn.functional.cross_entropy(self.output(hidden).transpose(1, 2), tokens[:, 1:])


def train(packed, steps, checkpoint):
    """Take some steps from the checkpoint on, if there is one, and save it again. Return the losses."""
    torch.manual_seed(0)
    model, loader = Model(), arrowset.Loader(packed, 32, shuffle=True, format="torch")
    optimizer, losses = torch.optim.AdamW(model.parameters(), 3e-3), []
    parts = {"model": model, "optimizer": optimizer, "loader": loader}
    for name, state in torch.load(checkpoint).items() if checkpoint.exists() else ():
        parts[name].load_state_dict(state)
    for batch in islice(loader, steps):
        optimizer.zero_grad()
        (loss := model(batch["input_ids"])).backward()
        optimizer.step()
        losses.append(loss.item())
    torch.save({name: part.state_dict() for name, part in parts.items()}, checkpoint)
    return losses


def main(folder, steps):
    sources = Path(sysconfig.get_path("stdlib")) / "*.py"
    documents = arrowset.load_dataset("text", data_files=sources, sample_by="document", split="train", cache_dir=folder)
    tokens = documents.map(lambda row: {"input_ids": np.frombuffer(row["text"].encode(), "u1").astype("i2")})
    packed = tokens.pack("input_ids", LENGTH, separator=END, drop_last=True)
    unbroken = train(packed, steps, folder / "unbroken.pt")
    resumed = train(packed, steps // 2, folder / "resumed.pt") + train(
        packed, steps - steps // 2, folder / "resumed.pt"
    )
    assert resumed == unbroken
    print(f"{len(packed):,} packs. The loss went from {unbroken[0]:.2f} to {unbroken[-1]:.2f} in {steps} steps.")
    print(f"A run that stopped at step {steps // 2} and resumed had the same loss at every step.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), parser.parse_args().steps)
