"""Tokenize real documents with GPT-2's tokenizer, kill the job half-way, resume it, and compare with an unbroken run.

Needs `transformers`, and Python's documentation as text: `apt install python3.11-doc`, or any other `--files`.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import arrowset

DOCUMENTATION = "/usr/share/doc/python3.11/html/_sources/**/*.txt"


def tokenized(files, output, num_proc):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained("openai-community/gpt2", model_max_length=10**9)
    documents = arrowset.load_dataset("text", data_files=files, sample_by="document", split="train")
    return documents.map(
        lambda batch: {"input_ids": tokenizer(batch["text"])["input_ids"]},
        batched=True,
        batch_size=4,
        remove_columns=["text"],
        features={"input_ids": arrowset.List(arrowset.Value("uint16"))},
        num_proc=num_proc,
        output=output,
    )


def main(files, scratch):
    job = subprocess.Popen([sys.executable, __file__, "--files", files, "--only-write", scratch / "resumed"])
    while len(list(scratch.glob("resumed/_arrowset/work/*/*.json"))) < 6:  # Each is the receipt of a finished task.
        assert job.poll() is None, "the job ended before it could be killed"
        time.sleep(0.01)
    job.kill()
    job.wait()
    print("Killed the job, which had two workers. Resuming it with one.", flush=True)
    resumed, unbroken = tokenized(files, scratch / "resumed", 1), tokenized(files, scratch / "unbroken", 2)
    assert resumed[:] == unbroken[:]
    print(f"{len(resumed):,} documents and {sum(map(len, resumed['input_ids'])):,} tokens, as in an unbroken run.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", default=DOCUMENTATION)
    parser.add_argument("--only-write", metavar="FOLDER", help="just run the map")
    arguments = parser.parse_args()
    if arguments.only_write:
        tokenized(arguments.files, arguments.only_write, 2)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            main(arguments.files, Path(scratch))
