"""Times shuffled reading of a dataset beside bare JPEG decoding, and measures its memory.

usage: python benchmarks/records.py [speed] [pipeline] [memory]
"""

import concurrent.futures
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable

import numpy as np
import psutil

from ruda_jax.crop import Crop
from ruda_jax.data import (
    Sample,
    Source,
    images,
    open_dataset,
    units_of,
    write_dataset,
    write_samples,
)
from ruda_jax.data.workers import usable_cores

DISTINCT_FACES, SPEED_COUNT, ROUNDS = 50, 2000, 3
MEMORY_COUNTS, MEMORY_READS = (75_000, 750_000), 50_000


def rate(read: Callable[[int], object], threads: int) -> float:
    """Images per second, in shuffled order."""

    def read_all(indices: np.ndarray) -> None:
        for index in indices.tolist():
            read(index)

    shares = np.array_split(np.random.default_rng(0).permutation(SPEED_COUNT), threads)
    with concurrent.futures.ThreadPoolExecutor(threads) as pool:
        start = time.perf_counter()
        list(pool.map(read_all, shares))
        return SPEED_COUNT / (time.perf_counter() - start)


def write_rendered(folder: str) -> list[Sample]:
    from ruda_jax.data_prep import synthetic

    faces = [synthetic.sample(synthetic.TARGET, index, 224) for index in range(DISTINCT_FACES)]
    write_samples(faces * (SPEED_COUNT // DISTINCT_FACES), folder)
    return faces


def speed(folder: str) -> None:
    faces = write_rendered(folder)
    jpegs = [images.encode(face.image, 224, lossless=False) for face in faces]
    readers = (open_dataset(folder).__getitem__, lambda i: images.decode(jpegs[i % len(jpegs)]))
    for threads in sorted({1, usable_cores()}):
        rounds = [[rate(read, threads) for read in readers] for _ in range(ROUNDS)]
        ours, bare = np.max(rounds, axis=0)
        print(f"224 px, {threads} threads: {ours:.0f} images/s, {ours / bare:.0%} of bare decoding")


def pipeline(folder: str) -> None:
    """Whole shuffled batches, as training reads them, on one core and then on all."""
    from ruda_jax.data.batches import shuffled_batches

    write_rendered(folder)
    cores = sorted(os.sched_getaffinity(0))
    for count in sorted({1, len(cores)}):
        os.sched_setaffinity(0, cores[:count])
        steps = range(60 * count)
        start = time.perf_counter()
        for _ in shuffled_batches(
            open_dataset(folder), 80, 224, rows=range(80), steps=steps, seed=0
        ):
            pass
        per_second = 80 * len(steps) / (time.perf_counter() - start)
        print(f"batches of 80 at 224 px, {count} cores: {per_second:.0f} images/s")


def tiny_face(index: int) -> Sample:
    return Sample(np.zeros((8, 8, 3), np.uint8), f"subject/{index}.jpg", gaze=(0, 0))


def memory_after_reading(path: str) -> float:
    """Resident MB, the mapped pages of the index included."""
    dataset = open_dataset(path)
    for index in np.random.default_rng(0).integers(len(dataset), size=MEMORY_READS):
        dataset[index]
    return psutil.Process().memory_info().rss / 1e6


def memory(folder: str) -> None:
    for count in MEMORY_COUNTS:
        path = f"{folder}/{count}"
        write_dataset(Source(units_of(range(count), tiny_face), 8, Crop()), path, workers=None)
        with multiprocessing.get_context("spawn").Pool(1) as fresh:
            print(f"{count:,} records: {fresh.apply(memory_after_reading, [path]):.0f} MB")


if __name__ == "__main__":
    measurements = {"speed": speed, "pipeline": pipeline, "memory": memory}
    for name in sys.argv[1:] or measurements:
        with tempfile.TemporaryDirectory() as scratch:
            measurements[name](scratch)
