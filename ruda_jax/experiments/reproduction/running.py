"""Doing a study's runs, one after another."""

import copy
import logging
import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ruda_jax import training
from ruda_jax.data import Dataset
from ruda_jax.errors import UserError
from ruda_jax.experiments.reproduction import recipe, report
from ruda_jax.experiments.reproduction.plan import Run, Study
from ruda_jax.experiments.reproduction.tables import FINE_TUNE, SPREAD, Table
from ruda_jax.io import files
from ruda_jax.models import Model, storage
from ruda_jax.training import evaluation, methods, selection, spread
from ruda_jax.training.label_check import diagnose

logger = logging.getLogger(__name__)

Result = dict[str, Any]


def run_tables(study: Study, wanted: Sequence[Table]) -> None:
    """Does the runs that are not finished yet, and rewrites the report after each table.

    A run that fails, say by diverging, costs only its own cells. It raises at the very end.
    """
    runs = study.runs(wanted)
    to_do = [run for run in runs if not run.finished]
    logger.info(f"{len(runs) - len(to_do)} of {len(runs)} runs are finished already.")
    failures: dict[Run, str] = {}
    for count, table in enumerate(wanted, 1):
        for run in study.runs([table]):
            if run.finished or run in failures or run.start in failures:
                continue
            logger.info(f"\nRun {to_do.index(run) + 1} of {len(to_do)}: {study.name(run)}")
            try:
                _perform(run)
            except UserError as error:
                failures[run] = f"{study.name(run)}: {error}"
                logger.warning(f"It failed: {error}")
        report.write(study, wanted[:count])
    logger.info(f"\nWrote {study.workdir / 'report.html'}, and the same as .md, .csv and .tex.")
    if failures:
        raise UserError(
            f"{len(failures)} of the runs failed, and the report marks their cells. The same "
            f"command tries them again. The first was {next(iter(failures.values()))}"
        )


def _perform(run: Run) -> None:
    wall, cpu = time.perf_counter(), time.process_time()
    if run.start is None:
        training.train(run.config, run.folder)
        result = {}
    else:
        model = storage.load(run.start.folder, run.config.precision)
        result = _ON_TARGET[run.action](run, model)
    # Hundreds of runs would otherwise keep five times their models' size.
    if (checkpoints := run.folder / "checkpoints").exists():
        checkpoints.rmtree()
    times = {"seconds": time.perf_counter() - wall, "cpu_seconds": time.process_time() - cpu}
    files.write_json(run.result_file, result | times)


def _evaluate(run: Run, model: Model, seen: Dataset | None = None) -> Result:
    faces = run.task.target.faces.without(seen.ids if seen else ())
    result = evaluation.evaluate(model, faces)
    if warning := diagnose(result.predictions, faces.gazes):
        logger.warning(warning)
    logger.info(f"{result.mean_error_deg:.2f} degrees on {result.count:,} faces.")
    return {"degrees": result.mean_error_deg, "faces": result.count}


def _adapt(run: Run, model: Model) -> Result:
    return _evaluate(run, training.adapt(run.config, run.folder, model, run.factory), _drawn(run))


def _fine_tune(run: Run, model: Model) -> Result:
    """`ruda train --model` on the faces that adaptation gets, for as long, but with labels."""
    faces, listing, config = _drawn(run), run.folder / "ids.txt", copy.deepcopy(run.config)
    with files.atomic(listing) as temporary:
        temporary.write_text("\n".join(faces.ids) + "\n")
    config.update(run.task.target.as_role("source"), source_ids=f"@{listing}")
    config.train.update({name: config.adapt[name] for name in recipe.PHASE_SIZE})
    config.train.steps = methods.step_count(config.adapt, len(faces))
    return _evaluate(run, training.train(config, run.folder, model), faces)


def _spread(run: Run, model: Model) -> Result:
    """The mean of `rotation_spread`, with the rotations that adaptation would use."""
    faces, settings = _drawn(run), run.config.adapt
    limit, rng = math.radians(settings.max_angle_deg), np.random.default_rng(run.config.seed)
    thetas = rng.uniform(-limit, limit, (len(faces), settings.views))
    images = [faces[index]["image"] for index in range(len(faces))]
    _, degrees = spread.over_views(model, images, thetas)
    return {"degrees": float(degrees.mean()), "faces": len(faces)}


def _drawn(run: Run) -> Dataset:
    return selection.draw(
        run.task.target.faces.unlabelled(), run.config.adapt.images, run.config.seed
    )


_ON_TARGET: dict[str, Callable[[Run, Model], Result]] = {
    "evaluate": _evaluate,
    "adapt": _adapt,
    FINE_TUNE: _fine_tune,
    SPREAD: _spread,
}
