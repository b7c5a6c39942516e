"""Running shard jobs on several cores, under one progress bar."""

import concurrent.futures
import functools
import multiprocessing
import os
import signal
import threading
from collections.abc import Sequence
from concurrent.futures.process import BrokenProcessPool
from typing import Any

import cv2
import numpy as np
import tqdm

from ruda_jax.data.shards import ShardJob
from ruda_jax.errors import UserError

_shared: dict[str, Any] = {}  # In a worker: what it shares with its parent.


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def keep_frames_in_memory() -> None:
    """Stops glibc from handing back each freed frame, which costs as much as decoding one."""
    np.empty(30 << 20, np.uint8)  # It keeps blocks up to the size of the largest it has freed.


def run_jobs(jobs: Sequence[ShardJob], workers: int) -> None:
    """Runs every job, in this process if one worker is enough. The first failure stops them all."""
    sizes = [job.unit.size for job in jobs]
    total = None if None in sizes else sum(size or 0 for size in sizes)
    with tqdm.tqdm(total=total, desc="prepare", unit=" images", delay=1, smoothing=0.05) as bar:
        if min(workers, len(jobs)) > 1:
            _run_in_pool(jobs, min(workers, len(jobs)), bar)
        else:
            keep_frames_in_memory()
            for job in jobs:
                job.run(bar.update)


def _run_in_pool(jobs: Sequence[ShardJob], workers: int, bar: tqdm.tqdm) -> None:
    context = multiprocessing.get_context("spawn")  # A fork is unsafe once JAX has threads.
    counts, stop = context.RawArray("q", len(jobs)), context.RawValue("b")
    with concurrent.futures.ProcessPoolExecutor(workers, context, _start, (counts, stop)) as pool:
        try:
            pending = {pool.submit(_work, job, index) for index, job in enumerate(jobs)}
            while pending:
                done, pending = concurrent.futures.wait(pending, 0.25, "FIRST_EXCEPTION")
                for future in done:
                    future.result()
                bar.update(sum(counts) - bar.n)
        except BrokenProcessPool:
            raise UserError(
                "a worker died, perhaps for lack of memory. Run again with fewer --workers."
            ) from None
        finally:
            stop.value = True
            pool.shutdown(cancel_futures=True)


def _start(counts: Any, stop: Any) -> None:
    _shared.update(counts=counts, stop=stop)
    cv2.setNumThreads(1)
    keep_frames_in_memory()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C.
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _work(job: ShardJob, index: int) -> None:
    job.run(functools.partial(_tick, index))


def _tick(index: int) -> None:
    if _shared["stop"].value:
        raise concurrent.futures.CancelledError
    _shared["counts"][index] += 1
