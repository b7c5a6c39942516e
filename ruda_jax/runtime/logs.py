"""A run's progress: a bar in the terminal, `metrics.jsonl` and TensorBoard events."""

import json
import re
import sys
import time
from collections.abc import Mapping

import numpy as np
import tqdm
from etils import epath

from ruda_jax.io import files
from ruda_jax.runtime import events, hosts

_WHOLE_LINE = re.compile(rb'^\{"step": (\d+),[ -~]*\}\r?\n', re.MULTILINE)
_UPLOAD_EVERY_S = 60


class Logs:
    """Averages each step's metrics, and writes them every `every` steps. Only the leader writes."""

    def __init__(self, workdir: epath.Path, steps: range, images_per_step: int, every: int):
        self._last_step, self._images_per_step, self._every = steps.stop, images_per_step, every
        self._pending: list[Mapping[str, np.ndarray]] = []
        self._since, self._files = time.perf_counter(), []
        if hosts.is_leader():
            # A resumed run repeats the steps after its checkpoint; a killed one may end mid-line.
            lines = workdir / "metrics.jsonl"
            old = _WHOLE_LINE.finditer(lines.read_bytes() if lines.exists() else b"")
            board = workdir / "tensorboard" / f"events.out.tfevents.{time.time():.6f}"
            self._files = [
                _Growing(lines, b"".join(line[0] for line in old if int(line[1]) <= steps.start)),
                _Growing(board, events.opening(steps.start + 1)),
            ]
        self._bar = tqdm.tqdm(
            initial=steps.start,
            total=steps.stop,
            unit="step",
            disable=not self._files,
            mininterval=0.2 if sys.stderr.isatty() else 30,
        )

    def record(self, step: int, metrics: Mapping[str, np.ndarray]) -> None:
        """Takes the metrics of the step that brought the count of finished steps to `step`."""
        self._pending.append(metrics)
        self._bar.update()
        if step % self._every == 0 or step == self._last_step:
            self._write(step)

    def flush(self) -> None:
        """Call this before a checkpoint, so that a resumed run finds the logs up to it."""
        for file in self._files:
            file.upload()

    def close(self) -> None:
        self._bar.close()

    def _write(self, step: int) -> None:
        now, pending = time.perf_counter(), self._pending
        means = {name: float(np.mean([row[name] for row in pending])) for name in pending[0]}
        rate = len(pending) * self._images_per_step / (now - self._since)
        self._pending, self._since = [], now
        shown = ", ".join(f"{name} {value:.3g}" for name, value in means.items())
        self._bar.set_postfix_str(f"{rate:,.0f} images/s, {shown}", refresh=False)
        if self._files:
            (lines, board), values = self._files, {**means, "images_per_second": rate}
            lines.append(json.dumps({"step": step, **values}).encode() + b"\n")
            board.append(events.scalars(step, values))


class _Growing:
    """A file to append to. A bucket cannot append, so there it grows in memory and is uploaded."""

    def __init__(self, path: epath.Path, start: bytes):
        self._path, self._content, self._uploaded = path, bytearray(start), time.monotonic()
        with files.atomic(path) as temporary:
            temporary.write_bytes(start)

    def append(self, data: bytes) -> None:
        if not files.is_remote(self._path):
            with open(self._path, "ab") as file:
                file.write(data)
            return
        self._content += data
        if time.monotonic() - self._uploaded > _UPLOAD_EVERY_S:
            self.upload()

    def upload(self) -> None:
        if files.is_remote(self._path):
            self._path.write_bytes(bytes(self._content))
            self._uploaded = time.monotonic()
