"""What users have stored must stay readable. The golden folder was written once, and is never regenerated."""

import json
import re

import numpy as np
import polars
import pytest
import xxhash

import arrowset
from arrowset import ClassLabel, Image, Json, List, Tensor, Value, load_from_disk
from tests.support import ROOT, ids, numbers, shard_paths

GOLDEN = ROOT / "tests/store/golden"
EXPECTED = json.loads((GOLDEN / "expected.json").read_text())


def test_the_golden_dataset_opens_whole():
    loaded = load_from_disk(GOLDEN / "format1")
    assert {name: split.to_list() for name, split in loaded.items()} == EXPECTED["rows"]
    assert {name: split.fingerprint for name, split in loaded.items()} == EXPECTED["fingerprints"]
    assert loaded["test"].features == {
        "label": ClassLabel(names=["cat", "dog"]),
        "pixels": Tensor((2, 2), "uint8"),
        "extra": Json(),
        "image": Image(decode=False),
        "tokens": List(Value("int64")),
    }
    assert load_from_disk(GOLDEN / "format1", "first")["train"]["id"] == [2, 1, 5, 4, 3, 0]
    assert arrowset.verify(GOLDEN / "format1") == 7


@pytest.mark.parametrize("case", EXPECTED["states"], ids=lambda case: str(case["options"]))
def test_a_stored_loader_state_resumes_with_the_same_rows(case):
    dataset = load_from_disk(GOLDEN / "format1")["test"].repeat(2500).shuffle(1).skip(1).select_columns("tokens")
    sampler = arrowset.BatchSampler(dataset, 4, **case["options"])
    sampler.load_state_dict(case["state"])
    assert next(iter(sampler)).tolist() == case["next"]


def test_the_documented_reader_needs_only_pyarrow():
    (source,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/format.md").read_text(), re.S)
    exec(source, names := {})
    assert names["read_split"](GOLDEN / "format1").to_pylist() == EXPECTED["rows"]["train"]


@pytest.mark.parametrize("size", [50, 5000])
def test_the_documented_shuffle_gives_the_same_order(size):
    key, mask = xxhash.xxh3_128_intdigest(b'["feistel-1", "shuffle", 7]') >> 64, 2**64 - 1

    def H(x):
        z = (key + (x + 1) * 0x9E3779B97F4A7C15) & mask
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 & mask
        z = (z ^ z >> 27) * 0x94D049BB133111EB & mask
        return (z ^ z >> 31) >> 1

    def row(position, b=(size - 1).bit_length() // 2):  # noqa: B008
        high, low = divmod(position, 2**b)
        for r in (0, 2, 4):
            high = (high + H(6 * low + r)) % -(-size // 2**b)
            low ^= H(6 * high + r + 1) % 2**b
        return result if (result := high * 2**b + low) < size else row(result)

    assert ids(numbers(size).shuffle(7)) == (
        sorted(range(size), key=H) if size <= 4096 else list(map(row, range(size)))
    )


def test_polars_opens_a_shard_unaided(tmp_path):
    arrowset.Dataset.from_dict({"text": ["a"], "v": np.ones((1, 2, 1))}).save_to_disk(tmp_path)
    assert polars.read_ipc(shard_paths(load_from_disk(tmp_path))[0]).to_dicts() == [{"text": "a", "v": [[1], [1]]}]
