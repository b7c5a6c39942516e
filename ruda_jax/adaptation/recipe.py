"""The second phase of RUDA: adapting to unlabelled faces, from a config to a saved model."""

import dataclasses
import logging

from etils import epath
from ml_collections import ConfigDict

from ruda_jax import configs
from ruda_jax.adaptation import guard, preparation
from ruda_jax.adaptation.evidence import Evidence, Witnesses
from ruda_jax.adaptation.report import verdict, write_report
from ruda_jax.data import Dataset
from ruda_jax.io.folders import Record
from ruda_jax.models import Model
from ruda_jax.models.resnet import RESNETS
from ruda_jax.runtime import hosts
from ruda_jax.runtime.workdir import CHECKPOINTS, MODEL, PREPARED, Workdir, claim
from ruda_jax.training import loop, methods, selection
from ruda_jax.training.run import plan
from ruda_jax.training.views import Views

logger = logging.getLogger(__name__)

_UNPREPARED: Record = {"refresh": 0.0, "filter": None, "stages": []}


def adapt(
    config: ConfigDict,
    workdir: epath.PathLike,
    model: Model,
    factory: methods.MethodFactory | None = None,
) -> Model:
    """Adapts `model` to faces drawn from `config.target`, and writes `workdir/model`.

    No label of the target is read. The model's history lists the faces used under `ids`.
    `factory` makes a method other than the paper's; see `experiments.comparisons.find`.
    """
    configs.validate(config)
    start = dataclasses.replace(selection.to_train(model), precision=config.precision)
    target = selection.configured_dataset(config, "target")
    selection.report_differences(start, target)
    if len(target) < config.adapt.images:
        logger.warning(f"{target.path} has only {len(target)} faces, so all of them are used.")
    if config.adapt.method in methods.ADAPTATION:
        config = guard.within_trained_angles(config, start)
    settings = config.adapt
    faces = selection.draw(target, settings.images, config.seed)
    steps = methods.step_count(settings, len(faces))
    factory = factory or methods.named(methods.ADAPTATION, settings.method, "adapt")
    method, datasets = methods.make(factory, settings, steps), {"target": faces}
    if "source" in method.batch_sizes:
        datasets["source"] = selection.configured_dataset(config, "source")
    run = plan("adapt", config, method, start, datasets, steps)
    if not method.code and (identity := methods.identity(factory, settings.method)):
        run = dataclasses.replace(run, record=run.record | {"factory": identity})
    notes = selection.describe_drawn(faces)

    with claim(workdir, run.record, start, config.to_dict()) as work:
        if finished := work.finished():
            return finished
        witnesses = Witnesses(target, faces, settings.max_angle_deg, factory is methods.jitter)
        if "source" in datasets:  # Such a method needs first layers that suit the source's camera.
            ready, done = start, _UNPREPARED
        else:
            ready, done = _prepared(work, faces, witnesses, settings)
        notes |= {name: done[name] for name in ("refresh", "filter")}
        adapted = loop.fit(run, ready, work, notes)
        if factory is methods.jitter:
            adapted = guard.with_same_mean_pitch(ready, adapted, faces)
        if settings.guard or settings.report:
            evidence = witnesses.compare(ready, adapted)
            harm = _harm(evidence, factory, settings.views)
            stages = [*done["stages"], verdict("training", evidence, harm, settings.guard)]
            kept = adapted if stages[-1]["kept"] else ready
            entry = {**adapted.history[-1], "evidence": _report(work, kept, witnesses, stages)}
            adapted = dataclasses.replace(kept, history=(*start.history, entry))
        return work.save(MODEL, adapted)


def _prepared(
    work: Workdir, faces: Dataset, witnesses: Witnesses, settings: ConfigDict
) -> tuple[Model, Record]:
    """The model after the refresh and the filter, and what it got. A resumed run loads both."""
    start, architecture = work.start, work.start.network.architecture
    if not (settings.refresh or settings.filter):
        return start, _UNPREPARED
    if architecture not in RESNETS:
        logger.info(f"The refresh and the filter are for ResNets, so {architecture} gets neither.")
        return start, _UNPREPARED
    if not (model := work.load(PREPARED)):
        views = Views.of(settings)
        # A version 1 folder saved no such model, and its checkpoints hold the refresh.
        begun = hosts.is_leader() and (work.path / CHECKPOINTS).exists()
        options = settings.refresh, settings.filter, settings.guard and not begun
        model = work.save(PREPARED, preparation.prepare(start, faces, witnesses, views, *options))
    return dataclasses.replace(model, history=start.history), _UNPREPARED | model.history[-1]


def _harm(evidence: Evidence, factory: methods.MethodFactory, views: int) -> str | None:
    if factory is methods.jitter:
        return guard.against_self_training(evidence)
    if factory is methods.cgda:
        return guard.against_self_training(evidence, teacher_views=views)
    return guard.implausible(evidence)


def _report(work: Workdir, kept: Model, witnesses: Witnesses, stages: list[Record]) -> Record:
    """Writes how the kept model differs from the starting one, and why, and returns that."""
    evidence = witnesses.compare(work.start, kept)
    report = {
        "faces": len(witnesses.faces),
        "unseen": witnesses.unseen,
        "harm": stages[-1]["objection"],
        "kept": "adapted" if any(stage["kept"] for stage in stages) else "starting",
        "stages": stages,
        **evidence.figures(),
    }
    if hosts.is_leader():
        write_report(work.path, evidence, report)
    return report
