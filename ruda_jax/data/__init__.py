"""Datasets: TFDS directories of TFRecords, written and read without TensorFlow."""

from ruda_jax.data.dataset import Dataset, list_splits, open_dataset
from ruda_jax.data.source import Sample, Skipped, Source, Unit, Unreadable, units_of
from ruda_jax.data.writer import write_dataset, write_samples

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
