"""The second phase of RUDA: adapting to unlabelled faces, from a config to a saved model."""

import dataclasses
import logging

from etils import epath
from ml_collections import ConfigDict

from ruda_jax import configs
from ruda_jax.adaptation import guard, preparation
from ruda_jax.models import Model
from ruda_jax.runtime.workdir import MODEL, PREPARED, claim
from ruda_jax.training import loop, methods, selection
from ruda_jax.training.run import plan
from ruda_jax.training.views import Views

logger = logging.getLogger(__name__)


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
    start = dataclasses.replace(model, precision=config.precision)
    target = selection.configured_dataset(config, "target")
    selection.report_differences(start, target)
    if len(target) < config.adapt.images:
        logger.warning(f"{target.path} has only {len(target)} faces, so all of them are used.")
    if config.adapt.method in methods.ADAPTATION:
        config = guard.within_trained_angles(config, start)
    settings, views = config.adapt, Views.of(config.adapt)
    faces = selection.draw(target, settings.images, config.seed)
    steps = methods.step_count(settings, len(faces))
    factory = factory or methods.named(methods.ADAPTATION, settings.method, "adapt")
    method, datasets = methods.make(factory, settings, steps), {"target": faces}
    if "source" in method.batch_sizes:
        datasets["source"] = selection.configured_dataset(config, "source")
    run = plan("adapt", config, method, start, datasets, steps)
    notes = {"drawn_from": selection.split_fingerprint(target), "ids": faces.ids}

    with claim(workdir, run.record, start, config.to_dict()) as work:
        if finished := work.finished():
            return finished
        ready, done = start, preparation.NOTHING
        # A method that also reads the source needs first layers that suit the source's camera.
        if "source" not in datasets and preparation.applies(
            start, settings.refresh, settings.filter
        ):
            prepared = work.load(PREPARED) or work.save(
                PREPARED,
                preparation.prepare(start, faces, views, settings.refresh, settings.filter),
            )
            ready = dataclasses.replace(start, variables=prepared.variables)
            done = {name: prepared.history[-1][name] for name in done}
        adapted = loop.fit(run, ready, work, notes | done)
        if settings.guard or settings.report:
            adapted = guard.review(
                start, adapted, target, faces, settings.max_angle_deg, settings.guard, work.path
            )
        return work.save(MODEL, adapted)
