"""From the names in a config or on the command line to the faces that they mean."""

import logging

import numpy as np
from etils import epath
from ml_collections import ConfigDict

from ruda_jax.data import Dataset, open_dataset
from ruda_jax.errors import UserError
from ruda_jax.models import Model

logger = logging.getLogger(__name__)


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


def adaptation_ids(model: Model, dataset: Dataset) -> list[str]:
    """The faces of this dataset that the model was adapted on."""
    # Ids alone would not do: every GazeHub folder has a p00/face/1.jpg.
    split = split_fingerprint(dataset)
    return [i for entry in model.history if entry.get("drawn_from") == split for i in entry["ids"]]


def split_fingerprint(dataset: Dataset) -> str:
    """Identifies the images of the whole split, whichever of them are selected."""
    return open_dataset(dataset.path, dataset.split).unlabelled().fingerprint


def report_differences(model: Model, dataset: Dataset) -> None:
    if model.crop.differs_from(dataset.crop):
        logger.warning(
            f"The model was trained on faces cut by {model.crop}, and {dataset.path} is cut by "
            f"{dataset.crop}. Expect a larger error."
        )
    if dataset.image_size != model.network.image_size:
        logger.info(f"Resizing faces from {dataset.image_size} to {model.network.image_size} px.")


def _names(text: str) -> list[str]:
    if not text.startswith("@"):
        return [name.strip() for name in text.split(",") if name.strip()]
    lines = epath.Path(text[1:]).read_bytes().decode("utf-8-sig", errors="replace").splitlines()
    names = [line.strip() for line in lines if line.strip()]
    if not names:
        raise UserError(f"{text[1:]} lists no names. Put one on each line.")
    return names
