"""Measures a model's angular error on labelled faces.

usage: ruda evaluate [--model=M] --data=DIR [--split=S] [--json]

M may also be a checkpoint. An unfinished work folder is judged by its newest one.
"""

import json
import logging
from typing import TYPE_CHECKING, Any

from absl import flags

from ruda_jax.cli import host_flags
from ruda_jax.cli.model_flag import ModelFlag
from ruda_jax.errors import UserError

if TYPE_CHECKING:
    from ruda_jax.models import Model

_MODEL = ModelFlag()
_DATA = flags.DEFINE_string("data", None, "A dataset that `ruda prepare` wrote.", required=True)
_SPLIT = flags.DEFINE_string("split", None, "Needed if the dataset has several.")
_SUBJECTS = flags.DEFINE_string("subjects", "", "Only these: a,b,c or @FILE with one to a line.")
_IDS = flags.DEFINE_string("ids", "", "Only these faces, listed in the same way.")
_EXCLUDE = flags.DEFINE_bool("exclude_adapted", False, "Leave out the faces it was adapted on.")
_PRECISION = flags.DEFINE_enum(
    "precision", "auto", ["auto", "float32", "bfloat16"], "auto is bfloat16 on GPU and TPU."
)
_JSON = flags.DEFINE_bool("json", False, "Print JSON instead of a table.")

logger = logging.getLogger(__name__)


@host_flags.joined()
def main(_: list[str]) -> None:
    import jax

    from ruda_jax.runtime import devices
    from ruda_jax.training import evaluate, selection
    from ruda_jax.training.label_check import diagnose

    devices.set_up()
    model = _load(_PRECISION.value)
    dataset = selection.select(_DATA.value, _SPLIT.value, _SUBJECTS.value, _IDS.value)
    selection.report_differences(model, dataset)
    adapted_on = selection.adaptation_ids(model, dataset)
    if _EXCLUDE.value and not adapted_on:
        name = _MODEL.value or "the bundled model"
        raise UserError(f"{name} was not adapted on {_DATA.value}. Drop --exclude_adapted.")
    unseen = dataset.without(adapted_on)
    dataset = unseen if _EXCLUDE.value else dataset

    result = dict(vars(evaluate(model, dataset)))
    warning = diagnose(result.pop("predictions"), dataset.gazes)
    result |= {
        "data": _DATA.value,
        "split": dataset.split,
        "adaptation_faces_included": len(dataset) - len(unseen),
        "label_warning": warning,
    }
    if jax.process_index() == 0:
        print(json.dumps(result, indent=2) if _JSON.value else _table(result))
        if warning:
            logger.warning(warning)


def _load(precision: str) -> "Model":
    from etils import epath

    from ruda_jax import training
    from ruda_jax.models import storage

    if _MODEL.value:
        path = epath.Path(_MODEL.value)
        unfinished = (path / "run.json").exists() and not storage.exists(path / "model")
        if unfinished or (path / "checkpoint.json").exists():
            _MODEL.add_backbone()
            return training.load_checkpoint(path, precision)
    return _MODEL.load(precision)


def _table(result: dict[str, Any]) -> str:
    width = max(len("subject"), *map(len, result["subjects"]))
    lines = [f"{'subject':<{width}}  {'faces':>7}  error (degrees)"]
    for name, subject in result["subjects"].items():
        lines.append(f"{name:<{width}}  {subject['count']:>7,}  {subject['mean_error_deg']:5.2f}")
    lines += [
        f"\n{result['count']:,} faces of {result['data']}, split {result['split']}",
        "mean error {mean_error_deg:.2f} degrees, median {median_error_deg:.2f}".format(**result),
        f"bias: yaw {result['yaw_bias_deg']:+.2f}, pitch {result['pitch_bias_deg']:+.2f} degrees",
    ]
    if seen := result["adaptation_faces_included"]:
        lines.append(f"It was adapted on {seen} of these; --exclude_adapted leaves them out.")
    return "\n".join(lines)
