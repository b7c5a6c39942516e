"""A run's progress: a bar in the terminal, `metrics.jsonl` and TensorBoard events."""

import json
import sys
import time
from collections.abc import Mapping

import jax
import numpy as np
import tensorboardX
import tqdm
from etils import epath

from ruda_jax import files


class Logs:
    """Averages each step's metrics, and writes them every `every` steps. Only host 0 writes."""

    def __init__(self, workdir: epath.Path, steps: range, images_per_step: int, every: int):
        self._last_step, self._images_per_step, self._every = steps.stop, images_per_step, every
        self._lines = workdir / "metrics.jsonl"
        self._writes = jax.process_index() == 0
        self._pending: list[Mapping[str, np.ndarray]] = []
        self._since = time.perf_counter()
        if self._writes:
            self._forget_after(steps.start)
        self._events = tensorboardX.SummaryWriter(
            str(workdir / "tensorboard"), purge_step=steps.start + 1, write_to_disk=self._writes
        )
        self._bar = tqdm.tqdm(
            initial=steps.start,
            total=steps.stop,
            unit="step",
            disable=not self._writes,
            mininterval=0.2 if sys.stderr.isatty() else 30,
        )

    def record(self, step: int, metrics: Mapping[str, np.ndarray]) -> None:
        """Takes the metrics of the step that brought the count of finished steps to `step`."""
        self._pending.append(metrics)
        self._bar.update()
        if step % self._every == 0 or step == self._last_step:
            self._write(step)

    def _write(self, step: int) -> None:
        now, pending = time.perf_counter(), self._pending
        means = {name: float(np.mean([row[name] for row in pending])) for name in pending[0]}
        rate = len(pending) * self._images_per_step / (now - self._since)
        self._pending, self._since = [], now
        shown = ", ".join(f"{name} {value:.3g}" for name, value in means.items())
        self._bar.set_postfix_str(f"{rate:,.0f} images/s, {shown}", refresh=False)
        if self._writes:
            means["images_per_second"] = rate
            with self._lines.open("a") as lines:
                lines.write(json.dumps({"step": step, **means}) + "\n")
            for name, value in means.items():
                self._events.add_scalar(name, value, step)

    def _forget_after(self, step: int) -> None:
        """A resumed run repeats the steps after its checkpoint; a killed one may end mid-line."""
        if self._lines.exists():
            whole = self._lines.read_text().split("\n")[:-1]
            with files.atomic(self._lines) as temporary:
                kept = [line for line in whole if json.loads(line)["step"] <= step]
                temporary.write_text("".join(f"{line}\n" for line in kept))

    def __enter__(self) -> "Logs":
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()
        self._events.close()
