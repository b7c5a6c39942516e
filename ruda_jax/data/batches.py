"""Batches of uint8 faces, decoded ahead of the device by Grain's threads.

Which record fills which row of which batch depends on nothing but the seed, so a run can resume at
any step, and on any number of devices and hosts.
"""

from collections.abc import Callable, Sequence

import grain
import numpy as np

from ruda_jax.data.dataset import Dataset
from ruda_jax.data.workers import usable_cores
from ruda_jax.io.resize import resize_face

Batch = dict[str, np.ndarray]

_MAX_THREADS = 8  # Enough for the fastest device; more would only queue for the interpreter.


def shuffled_batches(
    dataset: Dataset, batch_size: int, image_size: int, *, rows: range, steps: range, seed: int
) -> grain.DatasetIterator[Batch]:
    """One batch for each of `steps`, from an endless stream of freshly shuffled epochs.

    Args:
      batch_size: over all hosts.
      rows: which rows of each batch to read. Those from `batch_size` up are padding.
    """
    order = grain.MapDataset.range(len(dataset)).shuffle(seed).repeat()

    def load(step: int) -> Batch:
        indices = [order[step * batch_size + row] for row in rows if row < batch_size]
        return _load(dataset, indices, len(rows), image_size)

    return _prefetch(load, steps)


def ordered_batches(
    dataset: Dataset, batch_size: int, image_size: int, *, rows: range
) -> grain.DatasetIterator[Batch]:
    """Every face once, in order. The last batch is padded to the same size as the others."""

    def load(step: int) -> Batch:
        indices = [step * batch_size + row for row in rows if row < batch_size]
        return _load(dataset, [i for i in indices if i < len(dataset)], len(rows), image_size)

    return _prefetch(load, range(-(-len(dataset) // batch_size)))


def _load(dataset: Dataset, indices: Sequence[int], count: int, image_size: int) -> Batch:
    """The samples at `indices`, then zeros up to `count` rows."""
    labels = {name: np.zeros((count, 2), np.float32) for name in dataset.label_names}
    images = np.empty((count, image_size, image_size, 3), np.uint8)
    images[len(indices) :] = 0
    for row, index in enumerate(indices):
        sample = dataset[index]
        images[row] = resize_face(sample["image"], image_size)
        for name, column in labels.items():
            column[row] = sample[name]
    return {"image": images, **labels}


def _prefetch(load: Callable[[int], Batch], steps: range) -> grain.DatasetIterator[Batch]:
    threads = min(usable_cores(), _MAX_THREADS)
    options = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=2 * threads)
    return iter(grain.MapDataset.source(steps).map(load).to_iter_dataset(options))
