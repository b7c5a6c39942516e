"""Measures a model's angular error on labelled faces.

usage: ruda evaluate [--model=M] --data=DIR [--against=M] [--split=S] [--json]

M may also be a checkpoint. An unfinished work folder is judged by its newest one.
--against compares it with a second model on the same faces, such as --against=bundled.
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
    from ruda_jax.training.evaluation import Evaluation

_MODEL = ModelFlag()
_DATA = flags.DEFINE_string("data", None, "A dataset that `ruda prepare` wrote.", required=True)
_AGAINST = flags.DEFINE_string("against", None, "Another model, to compare it with.")
_SPLIT = flags.DEFINE_string("split", None, "Needed if the dataset has several.")
_SUBJECTS = flags.DEFINE_string("subjects", "", "Only these: a,b,c or @FILE with one to a line.")
_IDS = flags.DEFINE_string("ids", "", "Only these faces, listed in the same way.")
_EXCLUDE = flags.DEFINE_bool(
    "exclude_adapted", False, "Leave out faces that a model was adapted on."
)
_PRECISION = flags.DEFINE_enum(
    "precision", "auto", ["auto", "float32", "bfloat16"], "auto is bfloat16 on GPU and TPU."
)
_JSON = flags.DEFINE_bool("json", False, "Print JSON instead of a table.")

logger = logging.getLogger(__name__)


@host_flags.joined()
def main(_: list[str]) -> None:
    import jax

    from ruda_jax.runtime import devices
    from ruda_jax.training import evaluation, selection
    from ruda_jax.training.label_check import diagnose

    devices.set_up()
    _MODEL.add_backbone()
    names = [_MODEL.value, *([_AGAINST.value] if _AGAINST.value else [])]
    models = [_load(name, _PRECISION.value) for name in names]
    dataset = selection.select(_DATA.value, _SPLIT.value, _SUBJECTS.value, _IDS.value)
    adapted_on = []
    for model in models:
        selection.report_differences(model, dataset)
        adapted_on += selection.adaptation_ids(model, dataset)
    if _EXCLUDE.value and not adapted_on:
        name = _MODEL.value or "the bundled model"
        raise UserError(f"{name} was not adapted on {_DATA.value}. Drop --exclude_adapted.")
    unseen = dataset.without(adapted_on)
    dataset = unseen if _EXCLUDE.value else dataset

    first, *others = (evaluation.evaluate(model, dataset) for model in models)
    result, warning = _figures(first), diagnose(first.predictions, dataset.gazes)
    for other in others:
        result["against"] = {"model": _AGAINST.value, **_figures(other)}
        result["difference"] = vars(
            evaluation.compare(first.errors, other.errors, dataset.subjects)
        )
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


def _load(name: str | None, precision: str) -> "Model":
    from etils import epath

    from ruda_jax import models, training
    from ruda_jax.models import storage

    if name:
        path = epath.Path(name)
        unfinished = (path / "run.json").exists() and not storage.exists(path / "model")
        if unfinished or (path / "checkpoint.json").exists():
            return training.load_checkpoint(path, precision)
    return models.load(name, precision)


def _figures(evaluation: "Evaluation") -> dict[str, Any]:
    return {k: x for k, x in vars(evaluation).items() if k not in ("predictions", "errors")}


def _table(result: dict[str, Any]) -> str:
    both = [result, *([result["against"]] if "against" in result else [])]
    lines = _rows("subject", [each["subjects"] for each in both])
    for name, ranges in result["by_angle"].items():
        if len(ranges) > 1:
            lines += ["", *_rows(name.replace("_", " "), [each["by_angle"][name] for each in both])]
    lines.append(f"\n{result['count']:,} faces of {result['data']}, split {result['split']}")
    for each in both:
        lines += [f"\nagainst {each['model']}"] if "model" in each else []
        lines.append(
            "mean error {mean_error_deg:.2f} degrees, median {median_error_deg:.2f}, 95th "
            "percentile {p95_error_deg:.2f}\nbias: yaw {yaw_bias_deg:+.2f}, pitch "
            "{pitch_bias_deg:+.2f} degrees".format(**each)
        )
    if "difference" in result:
        lines += ["", *_verdict(result["difference"], len(result["subjects"]))]
    if seen := result["adaptation_faces_included"]:
        who = "A model" if both[1:] else "It"
        lines.append(f"{who} was adapted on {seen} of these; --exclude_adapted leaves them out.")
    return "\n".join(lines)


def _rows(title: str, groups: list[dict[str, Any]]) -> list[str]:
    """`groups` has one entry for each model."""
    width = max(len(title), *map(len, groups[0]))
    lines = [f"{title:<{width}}  {'faces':>7}  error (degrees)"]
    lines[0] += "  against  difference" if groups[1:] else ""
    for name, group in groups[0].items():
        error, *others = (each[name]["mean_error_deg"] for each in groups)
        compared = "".join(f"{other:19.2f}  {error - other:+10.2f}" for other in others)
        lines.append(f"{name:<{width}}  {group['count']:>7,}  {error:5.2f}{compared}")
    return lines


def _verdict(difference: dict[str, Any], subjects: int) -> list[str]:
    gap = f"difference {difference['mean_deg']:+.2f} degrees"
    if not difference["interval_deg"]:
        return [f"{gap}; one face gives no interval"]
    low, high = difference["interval_deg"]
    verdict = "lower error" if high < 0 else "higher error" if low > 0 else "no clear difference"
    return [
        f"{gap}, 95% confidence interval {low:+.2f} to {high:+.2f}: {verdict}",
        f"The error is lower for {difference['subjects_better']} of {subjects} subjects."
        if subjects > 1
        else "There is one subject, so the interval is over stretches of consecutive faces. It "
        "says nothing of other people or recordings.",
    ]
