"""The whole method on rendered faces: train in a studio, adapt to another camera, and compare."""

import contextlib
import copy
import dataclasses
import logging

import numpy as np
from etils import epath
from matplotlib.figure import Figure
from ml_collections import ConfigDict

from ruda_jax import configs, training
from ruda_jax.data import Dataset, Sample, layout, open_dataset, write_dataset
from ruda_jax.data_prep import synthetic
from ruda_jax.errors import UserError
from ruda_jax.faces.drawing import draw_gaze
from ruda_jax.io import files, folders
from ruda_jax.metrics import angular_error
from ruda_jax.models import Model, storage
from ruda_jax.runtime.workdir import PREPARED
from ruda_jax.training import evaluation, methods, statistics

logger = logging.getLogger(__name__)

# A cool, hazy camera: it biases predictions in the image's frame, which consistency can undo.
# The light is the studio's, because the bias of a side light turns and mirrors with the face.
TARGET = dataclasses.replace(
    synthetic.TARGET,
    light=synthetic.SOURCE.light,
    sensor=synthetic.Sensor(cast=(0.8, 1.0, 1.2), haze=0.2, noise=3.0),
)

_MOST_SOURCE_FACES = 3000
_SCORED_PER_ADAPTED = 5
_RECORD, _RESULTS, _PICTURE = ".demo.json", "results.json", "faces.png"
_ANYTHING = "[!.]*"
_COMPARED = {
    "constant": "constant guess",
    "baseline": "supervised baseline",
    "rat": "rotation-augmented training (RAT)",
}
# Each stage of adaptation adds to the one before.
_STAGES = {
    "refreshed": "+ BatchNorm refresh",
    "filtered": "+ colour filter",
    "adapted": "+ consistency training (CGDA)",
}
_FACES_SHOWN, _TILE_PX = 8, 160
_LABEL_COLOUR, _PREDICTION_COLOUR = (0, 230, 0), (255, 40, 40)


def run(config: ConfigDict, workdir: epath.PathLike) -> epath.Path:
    """Does whatever is not done yet, and returns the folder with the results and the picture."""
    configs.validate(config)
    if config.source or config.target:
        raise UserError(
            "the demo renders its own faces, so leave out --config.source and --config.target. "
            "For your data use `ruda train` and `ruda adapt`."
        )
    record = {"settings": layout.digest(config.to_dict())[:8]}
    folder = epath.Path(workdir)
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(folders.claim(folder / _RECORD, record, [_ANYTHING]))
        except (folders.Taken, folders.InUse):
            folder /= f"seed-{config.seed}-{record['settings']}"
            stack.enter_context(folders.claim(folder / _RECORD, record, [_ANYTHING]))
        if not (folder / _RESULTS).exists():
            _perform(copy.deepcopy(config), folder)
    return folder


def describe(folder: epath.Path) -> str:
    results = files.read_json(folder / _RESULTS)
    errors = results["mean_error_deg"]
    changes = np.diff([errors[name] for name in ("rat", *_STAGES)])
    return "\n".join(
        [
            f"\nMean error in degrees, on {results['count']:,} rendered target faces that "
            "adaptation did not use:",
            *(f"  {title:<35}{errors[name]:6.2f}" for name, title in _COMPARED.items()),
            "Adapting the RAT model without labels, and the change that each step made:",
            *(
                f"  {title:<35}{errors[name]:6.2f}{change:+z8.2f}"
                for (name, title), change in zip(_STAGES.items(), changes, strict=True)
            ),
            f"The figures are in {folder / _RESULTS}, and the picture is {folder / _PICTURE}.",
        ]
    )


def _perform(config: ConfigDict, folder: epath.Path) -> None:
    logger.info("1/4 Rendering faces in a studio, and other people before another camera.")
    drawn = config.train.batch_size * methods.step_count(config.train, _MOST_SOURCE_FACES)
    source = _render(synthetic.SOURCE, min(drawn, _MOST_SOURCE_FACES), config, folder)
    target = _render(TARGET, (1 + _SCORED_PER_ADAPTED) * config.adapt.images, config, folder)
    config.source, config.target = str(source.path), str(target.path)

    logger.info("\n2/4 Training the baseline on upright studio faces.")
    plain = copy.deepcopy(config)
    plain.train.update(method="supervised", mirror=False, degrade=0.0)
    baseline = training.train(plain, folder / "baseline")
    logger.info("\n3/4 Training on turned studio faces too (RAT).")
    rat = training.train(config, folder / "rat")
    logger.info("\n4/4 Adapting that model to the other camera, without labels.")
    adapted = training.adapt(config, folder / "adapted", rat)

    unseen = target.without(adapted.history[-1]["ids"])
    stages = _prepared(rat, target.without(unseen.ids), config, folder / "adapted" / PREPARED)
    models = {"baseline": baseline, "rat": rat, **stages, "adapted": adapted}
    scores = {name: evaluation.evaluate(model, unseen) for name, model in models.items()}
    # The mean of the very labels that it is scored on, which flatters it.
    errors = {"constant": float(angular_error(unseen.gazes.mean(axis=0), unseen.gazes).mean())}
    errors |= {name: score.mean_error_deg for name, score in scores.items()}
    indices = [target.ids.index(name) for name in unseen.ids[:_FACES_SHOWN]]
    faces = [synthetic.sample(TARGET, index, _TILE_PX, config.seed) for index in indices]
    _save_picture(faces, {"before": scores["rat"], "after": scores["adapted"]}, folder / _PICTURE)
    files.write_json(folder / _RESULTS, {"mean_error_deg": errors, "count": len(unseen)})


def _prepared(
    rat: Model, faces: Dataset, config: ConfigDict, saved: epath.Path
) -> dict[str, Model]:
    """The model after the refresh alone, and as consistency training got it."""
    if not storage.exists(saved):
        return {"refreshed": rat, "filtered": rat}
    prepared = storage.load(saved, config.precision)
    if not prepared.history[-1]["filter"]:
        return {"refreshed": prepared, "filtered": prepared}
    if not prepared.history[-1]["refresh"]:
        return {"refreshed": rat, "filtered": prepared}
    refreshed = statistics.refresh_statistics(rat, faces.unlabelled(), config.adapt)
    return {"refreshed": refreshed, "filtered": prepared}


def _render(
    domain: synthetic.Domain, count: int, config: ConfigDict, folder: epath.Path
) -> Dataset:
    path = folder / domain.name
    if not (path / layout.MANIFEST).exists():
        faces = synthetic.source(domain, count, config.model.image_size, config.seed)
        write_dataset(faces, path, workers=None, lossless=True)
    return open_dataset(path)


def _save_picture(
    faces: list[Sample], scores: dict[str, evaluation.Evaluation], path: epath.Path
) -> None:
    """A row for each score, whose first predictions are for `faces`."""
    labelled = [draw_gaze(np.asarray(f.image), np.asarray(f.gaze), _LABEL_COLOUR) for f in faces]
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    figure.suptitle("Rendered target faces: true gaze in green, predicted in red")
    for axes, (name, score) in zip(figure.subplots(len(scores)), scores.items(), strict=True):
        tiles = [
            draw_gaze(tile, gaze, _PREDICTION_COLOUR)
            for tile, gaze in zip(labelled, score.predictions, strict=False)
        ]
        axes.imshow(np.hstack(tiles))
        mean = f"mean error {score.mean_error_deg:.1f}° on {score.count:,} faces"
        axes.set_title(f"{name} adaptation: {mean}", loc="left", fontsize="medium")
        axes.set_axis_off()
    with files.atomic(path) as temporary, temporary.open("wb") as file:
        figure.savefig(file, format="png")
