"""Sharded Arrow datasets for ML training: preprocess once, open at once, read any row at memory speed."""

from arrowset.combining import concatenate_datasets, interleave_datasets
from arrowset.dataset import Dataset
from arrowset.dataset_dict import DatasetDict
from arrowset.errors import (
    ArgumentError,
    ArgumentTypeError,
    ArrowsetError,
    ColumnNotFoundError,
    CommitConflictError,
    CommitUnknownError,
    CorruptDatasetError,
    DatasetExistsError,
    DatasetNotFoundError,
    FileFormatError,
    MissingExtraError,
    RowIndexError,
    SchemaError,
    StorageError,
    UnsupportedFormatError,
    WorkerError,
)
from arrowset.loading import load_dataset, load_from_disk
from arrowset.maintenance import compact, history, tag, vacuum, verify
from arrowset.training.loader import Loader
from arrowset.training.sampler import BatchSampler
from arrowset.training.sharding import Shardable, ShardedDataset
from arrowset.values.features import ClassLabel, Features, Image, Json, List, Tensor, Value
from arrowset.writer import Writer, commit_parts, parts

__version__ = "0.1.0"

__all__ = [
    "ArgumentError", "ArgumentTypeError", "ArrowsetError", "BatchSampler", "ClassLabel", "ColumnNotFoundError",
    "CommitConflictError", "CommitUnknownError", "CorruptDatasetError", "Dataset", "DatasetDict", "DatasetExistsError",
    "DatasetNotFoundError", "Features", "FileFormatError", "Image", "Json", "List", "Loader", "MissingExtraError",
    "RowIndexError", "SchemaError", "Shardable", "ShardedDataset", "StorageError", "Tensor", "UnsupportedFormatError",
    "Value", "WorkerError", "Writer", "commit_parts", "compact", "concatenate_datasets", "history",
    "interleave_datasets", "load_dataset", "load_from_disk", "parts", "tag", "vacuum", "verify",
]  # fmt: skip
