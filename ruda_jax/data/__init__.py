"""Datasets: TFDS directories of TFRecords, written and read without TensorFlow."""

from ruda_jax.data.dataset import Dataset, list_splits, open_dataset
from ruda_jax.data.source import Sample, Skipped, Source, Unit, units_of
from ruda_jax.data.writer import write_dataset, write_samples
from ruda_jax.errors import Unreadable

__all__ = [
    "Dataset",
    "Sample",
    "Skipped",
    "Source",
    "Unit",
    "Unreadable",
    "list_splits",
    "open_dataset",
    "units_of",
    "write_dataset",
    "write_samples",
]
