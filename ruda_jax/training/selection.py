"""From the names in a config or on the command line to the faces that they mean."""

import logging
import math
from typing import Any

import numpy as np
from etils import epath
from ml_collections import ConfigDict

from ruda_jax.crop import LABEL_FORMS
from ruda_jax.data import Dataset, open_dataset
from ruda_jax.errors import UserError
from ruda_jax.io.resize import resize_face
from ruda_jax.models import Model

logger = logging.getLogger(__name__)

_FACES_COMPARED = 16
_RESIZING_LEVELS = 1.5  # Of 255: how far resizing and JPEG may move a mean brightness.


def select(path: str, split: str | None = None, subjects: str = "", ids: str = "") -> Dataset:
    """Opens a dataset. `subjects` and `ids` are comma-separated, or `@FILE` with one to a line."""
    return open_dataset(path, split, subjects=_names(subjects), ids=_names(ids))


def configured_dataset(config: ConfigDict, role: str) -> Dataset:
    """The `source` with its labels, or the `target`, whose labels nothing can then read."""
    if not config[role]:
        raise UserError(f"set --config.{role}=DIR to a dataset that `ruda prepare` wrote.")
    narrowing = (config[f"{role}_{field}"] for field in ("split", "subjects", "ids"))
    dataset = select(config[role], *narrowing)
    if role == "target":
        return dataset.unlabelled()
    if not dataset.labelled:
        raise UserError(f"--config.source needs gaze labels, and {dataset.path} has none.")
    return dataset


def draw(faces: Dataset, count: int, seed: int) -> Dataset:
    """Some of the faces at random, in their stored order."""
    return faces.select(np.sort(np.random.default_rng(seed).permutation(len(faces))[:count]))


def describe_drawn(faces: Dataset) -> dict[str, Any]:
    """For a model's history: what `adaptation_ids` needs to know these faces again."""
    ids = faces.ids
    step = math.ceil(len(ids) / _FACES_COMPARED)
    brightness = {ids[row]: _brightness(faces, row) for row in range(0, len(ids), step)}
    return {"drawn_from": _whole_split(faces).fingerprint, "ids": ids, "brightness": brightness}


def adaptation_ids(model: Model, dataset: Dataset) -> list[str]:
    """The faces of this dataset that the model was adapted on, even if stored in another way."""
    whole = _whole_split(dataset)
    return [
        name
        for entry in model.history
        if entry.get("drawn_from") == whole.fingerprint or _alike(entry.get("brightness"), whole)
        for name in entry["ids"]
    ]


def _alike(brightness: dict[str, list[int]] | None, faces: Dataset) -> bool:
    """Ids alone would not do: every GazeHub folder has a p00/face/1.jpg."""
    if not brightness:
        return False
    rows = {name: row for row, name in enumerate(faces.ids) if name in brightness}
    gaps = [np.subtract(_brightness(faces, row), brightness[name]) for name, row in rows.items()]
    return bool(gaps) and np.abs(gaps).mean() <= _RESIZING_LEVELS


def _brightness(faces: Dataset, row: int) -> list[int]:
    """The mean of each quarter of a face, which survives resizing and shows nobody."""
    return np.rint(resize_face(faces[row]["image"].mean(-1), 2)).astype(int).ravel().tolist()


def _whole_split(dataset: Dataset) -> Dataset:
    """The faces that `dataset` was selected from, without their labels."""
    return open_dataset(dataset.path, dataset.split).unlabelled()


def label_form(dataset: Dataset) -> str | None:
    """`rotated` or `scaled`, if the dataset has gaze labels and knows."""
    form = dataset.settings.get("labels")
    return form if dataset.labelled and form in LABEL_FORMS else None


def report_differences(model: Model, dataset: Dataset) -> None:
    if (form := label_form(dataset)) and form != model.labels:
        logger.warning(
            f"The model has learnt {model.labels} labels, and those of {dataset.path} are {form}."
        )
    if model.crop.differs_from(dataset.crop):
        logger.warning(
            f"The model was trained on faces cut by {model.crop}, and {dataset.path} is cut by "
            f"{dataset.crop}. Expect a larger error."
        )
    if dataset.image_size != model.network.image_size:
        logger.info(f"Resizing faces from {dataset.image_size} to {model.network.image_size} px.")


def to_train(model: Model) -> Model:
    """What a run can start from."""
    if not model.network.personal:
        return model
    logger.warning("The model's fit to a few labels holds only for its weights, so it is dropped.")
    return model.general


def _names(text: str) -> list[str] | None:
    if not text:
        return None
    if not text.startswith("@"):
        return [name.strip() for name in text.split(",") if name.strip()]
    lines = epath.Path(text[1:]).read_bytes().decode("utf-8-sig", errors="replace").splitlines()
    names = [line.strip() for line in lines if line.strip()]
    if not names:
        raise UserError(f"{text[1:]} lists no names. Put one on each line.")
    return names
