"""A run's work folder. The leader alone touches it, and tells the other hosts what it holds."""

import contextlib
import dataclasses
import logging
import os
from collections.abc import Callable, Iterator
from typing import Any

from etils import epath

from ruda_jax.errors import UserError
from ruda_jax.io import files, folders
from ruda_jax.io.folders import Record
from ruda_jax.models import Model, Network, storage
from ruda_jax.runtime import checkpoints, faults, hosts, sharding

logger = logging.getLogger(__name__)

FORMAT_VERSION = 2
RUN, MODEL, PREPARED, CHECKPOINTS = "run.json", "model", "prepared", "checkpoints"
_RESULTS = (MODEL, PREPARED, CHECKPOINTS, "metrics.jsonl", "steps-*")
_NOTES = ("config.json", "report.json", "report.png")
# `model.json` marks a saved model, which would hide the `model` folder written inside it.
_RESERVED = (*_NOTES, "model.json")
# What runs did before these settings existed.
_BEFORE_VERSION_2: dict[str, Record] = {
    "train": {"occlude": 0.0},
    "adapt": {"refresh": 0.0, "filter": False, "guard": False},
}


@dataclasses.dataclass(frozen=True)
class Workdir:
    """A claimed folder. All hosts make the same calls, and get the leader's models.

    Attributes:
      start: the model that the run starts from.
      continued_from: the lengths that the run had before it was given more steps.
      check: raises if the hold has been lost, which can happen only in a bucket.
    """

    path: epath.Path
    start: Model
    continued_from: list[int]
    check: Callable[[], None]

    def load(self, name: str) -> Model | None:
        if not hosts.gather(hosts.is_leader() and storage.exists(self.path / name))[0]:
            return None
        return self._shared(storage.load(self.path / name) if hosts.is_leader() else self.start)

    def finished(self) -> Model | None:
        if model := self.load(MODEL):
            logger.info(f"This run has already finished: its model is {self.path / MODEL}.")
        return model

    def save(self, name: str, model: Model) -> Model:
        if hosts.is_leader():
            self.check()
            storage.save(model, self.path / name)
            logger.info(f"Wrote {self.path / name}.")
        return self._shared(model)

    def _shared(self, model: Model) -> Model:
        history = tuple(hosts.gather(model.history)[0])
        variables = sharding.from_leader(model.variables)
        return dataclasses.replace(self.start, variables=variables, history=history)


@contextlib.contextmanager
def claim(path: epath.PathLike, run: Record, start: Model, config: Record) -> Iterator[Workdir]:
    """Holds the folder for `run`, which lists everything that decides the resulting weights.

    A folder whose run differs only in being shorter is continued. `config` is for the reader.
    """
    path = epath.Path(path if files.is_remote(path) else os.path.abspath(path))
    hosts.require_agreement(run)
    record = {"action": run["action"], "format_version": FORMAT_VERSION, **run}
    advice = faults.advice(
        memory=f"Use more devices, or lower --config.{run['action']}.batch_size or .views in "
        "another --workdir. Any checkpoints are intact.",
        disk=f"Make room for {path}, or lower --config.checkpoints_kept. Any checkpoints are "
        "intact, and the same command resumes.",
    )
    if not hosts.is_leader():
        with advice:
            yield Workdir(path, start, [], lambda: None)
        return

    def reconcile(stored: Record, wanted: Record) -> Record:
        if stored.get("format_version") == 1:  # It did not record which factory was used.
            stored = stored | {"factory": wanted.get("factory")}
        stored = migrated(stored, path)
        stored.pop("continued_from", None)
        if stored["steps"] < wanted["steps"]:
            stored |= {"steps": wanted["steps"], "epochs": wanted["epochs"]}
        return stored

    held = folders.claim(path / RUN, record, _RESULTS, reserved=_RESERVED, reconcile=reconcile)
    with advice, held as (earlier, check):
        lengths = earlier.get("continued_from", []) if earlier else []
        longer = earlier and earlier["steps"] < run["steps"]
        if earlier and longer:
            _set_aside(path, earlier["steps"])
            lengths = [*lengths, earlier["steps"]]
        if longer or not earlier:
            files.write_json(path / "config.json", config)
        if earlier and (longer or earlier["format_version"] < FORMAT_VERSION):
            files.write_json(path / RUN, record | {"continued_from": lengths})
        for name in MODEL, PREPARED:
            for leftover in path.glob(f"{name}/.partial-*"):  # Of a run killed while saving.
                leftover.unlink()
        yield Workdir(path, start, lengths, check)


def refuse_other_work(path: epath.Path, action: str) -> None:
    """An early check that writes nothing, for work that comes before `claim`."""
    run = files.read_json(path / RUN) if (path / RUN).exists() else None
    begun = run.get("action") if isinstance(run, dict) else None
    if begun != action:
        folders.refuse_results(path, _RESULTS if begun else (*_RESULTS, *_RESERVED, RUN))


def migrated(run: Record, path: epath.Path) -> Record:
    """A stored `run.json` as this release would write it."""
    files.require_form(run, dict, path / RUN)
    version: Any = run.get("format_version")
    if not isinstance(version, int) or str(run.get("action")) not in _BEFORE_VERSION_2:
        raise UserError(f"{path} already holds other results ({RUN}). Choose another --workdir.")
    if version > FORMAT_VERSION:
        raise UserError(f"{path} was written by a newer ruda_jax. Upgrade to resume it.")
    form = {"steps": int, "network": dict, "continued_from": [int]}
    files.require_form({"continued_from": [], **run}, form, path / RUN)
    if version == 1:
        gone = ("anchor", "report", "degrade") if run["action"] == "adapt" else ()
        run = _BEFORE_VERSION_2[run["action"]] | {n: x for n, x in run.items() if n not in gone}
    network = dataclasses.asdict(Network()) | run["network"]  # Newer fields had their defaults.
    return run | {"format_version": FORMAT_VERSION, "network": network}


def _set_aside(path: epath.Path, steps: int) -> None:
    """Moves a finished run's results to `steps-N`. Killed at any point, it loses nothing."""
    if storage.exists(path / MODEL):
        if not (path / CHECKPOINTS / str(steps) / checkpoints.SEAL).exists():
            raise UserError(
                f"{path} has no checkpoint of its last step, so it cannot be continued. Start from "
                f"its weights with --model={path} in another --workdir."
            )
        kept = path / f"steps-{steps}"
        saved = [file for file in (path / MODEL).iterdir() if file.is_file()]
        for file in [*saved, *(path / name for name in _NOTES if (path / name).exists())]:
            files.copy(file, kept / file.relative_to(path))
        # The description first, so that no part passes for a model. Any folders are the user's.
        for file in path / MODEL / "model.json", *saved:
            file.unlink(missing_ok=True)
        logger.info(f"Continuing the finished run. Its model is now {kept / MODEL}.")
    for name in "report.json", "report.png":
        (path / name).unlink(missing_ok=True)
