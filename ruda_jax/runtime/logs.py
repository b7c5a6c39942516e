"""A run's progress: a bar in the terminal, `metrics.jsonl` and TensorBoard events."""

import contextlib
import json
import pathlib
import re
import sys
import tempfile
import time
from collections.abc import Mapping

import numpy as np
import tqdm
from etils import epath
from tensorboardX import summary
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog

from ruda_jax.io import files
from ruda_jax.runtime import hosts

_LINES, _EVENTS = "metrics.jsonl", "tensorboard"
_WHOLE_LINE = re.compile(rb'^\{"step": (\d+),[ -~]*\}\r?\n', re.MULTILINE)
_FLUSH_EVERY_S = 60


class Logs:
    """Averages each step's metrics, and writes them every `every` steps. Only the leader writes."""

    def __init__(self, workdir: epath.Path, steps: range, images_per_step: int, every: int):
        self._last_step, self._images_per_step, self._every = steps.stop, images_per_step, every
        self._pending: list[Mapping[str, np.ndarray]] = []
        self._since = time.perf_counter()
        self._files = _Files(workdir, steps.start) if hosts.is_leader() else None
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
        if self._files:
            self._files.flush()

    def _write(self, step: int) -> None:
        now, pending = time.perf_counter(), self._pending
        means = {name: float(np.mean([row[name] for row in pending])) for name in pending[0]}
        rate = len(pending) * self._images_per_step / (now - self._since)
        self._pending, self._since = [], now
        shown = ", ".join(f"{name} {value:.3g}" for name, value in means.items())
        self._bar.set_postfix_str(f"{rate:,.0f} images/s, {shown}", refresh=False)
        if self._files:
            self._files.append(step, {**means, "images_per_second": rate})

    def __enter__(self) -> "Logs":
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()
        if self._files:
            self._files.close()


class _Files:
    """The two log files. A bucket cannot append, so there they grow on disk and are uploaded."""

    def __init__(self, workdir: epath.Path, first_step: int):
        self._workdir, self._flushed = workdir, time.monotonic()
        self._resources = contextlib.ExitStack()
        self._local = pathlib.Path(
            self._resources.enter_context(tempfile.TemporaryDirectory(prefix="ruda-logs-"))
            if files.is_remote(workdir)
            else workdir
        )
        # A resumed run repeats the steps after its checkpoint; a killed one may end mid-line.
        old = (workdir / _LINES).read_bytes() if (workdir / _LINES).exists() else b""
        kept = [line[0] for line in _WHOLE_LINE.finditer(old) if int(line[1]) <= first_step]
        with files.atomic(self._local / _LINES) as temporary:
            temporary.write_bytes(b"".join(kept))
        (self._local / _EVENTS).mkdir(exist_ok=True)
        # Not SummaryWriter: on a full disk its thread dies, and the run then waits for it for ever.
        self._events = EventsWriter(str(self._local / _EVENTS / "events"))
        self._resources.callback(self._events.close)
        self._add_event(first_step + 1, session_log=SessionLog(status=SessionLog.START))

    def append(self, step: int, values: Mapping[str, float]) -> None:
        with (self._local / _LINES).open("a") as lines:
            lines.write(json.dumps({"step": step, **values}) + "\n")
        for name, value in values.items():
            self._add_event(step, summary=summary.scalar(name, value))
        if time.monotonic() - self._flushed > _FLUSH_EVERY_S:
            self.flush()

    def flush(self) -> None:
        self._events.flush()
        if files.is_remote(self._workdir):
            for file in [self._local / _LINES, *(self._local / _EVENTS).iterdir()]:
                (self._workdir / file.relative_to(self._local)).write_bytes(file.read_bytes())
        self._flushed = time.monotonic()

    def close(self) -> None:
        self._resources.close()

    def _add_event(self, step: int, **content: object) -> None:
        self._events.write_event(Event(wall_time=time.time(), step=step, **content))
