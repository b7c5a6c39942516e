"""The shipped configs, and the checks that any config passes before work starts."""

import contextlib
import importlib.resources
import math
import pathlib
import runpy
from collections.abc import Callable
from typing import Any

from ml_collections import ConfigDict

from ruda_jax.errors import UserError
from ruda_jax.settings import flatten

Rule = tuple[Callable[[Any], bool], str]


def _between(low: float, high: float) -> Rule:
    return lambda value: low <= value <= high, f"from {low:,} to {high:,}"


def _one_of(*choices: str) -> Rule:
    return lambda value: value in choices, f"one of {', '.join(choices)}"


_COUNT = _between(1, 10**9)
# By field name, in whichever section it stands. The upper limits catch slips, such as extra zeros.
_RULES: dict[str, Rule] = {
    "seed": _between(0, 2**31 - 1),
    "precision": _one_of("auto", "float32", "bfloat16"),
    "rotation": _one_of("gather", "products"),
    "width": _between(1, 512),
    "image_size": _between(16, 1024),
    "batch_size": _between(1, 65536),
    "views": _between(1, 1024),
    "max_angle_deg": _between(0, 180),
    "loss": _one_of("distribution", "l1", "l2"),
    "consistency": _one_of("rotation", "geometry", "noise"),
    "degrade": _between(0, 1),
    "occlude": _between(0, 1),
    "ramp": (
        lambda pair: len(pair) == 2 and (0 <= pair[0] < pair[1] <= 1 or not any(pair)),
        "a start and a later end from 0 to 1, or (0, 0)",
    ),
    "epochs": _COUNT,
    "steps": _COUNT,
    "learning_rate": (lambda value: 0 < value < math.inf, "above 0"),
    "schedule": _one_of("constant", "cosine"),
    "betas": (lambda pair: len(pair) == 2 and all(0 <= b < 1 for b in pair), "two from 0 below 1"),
    "images": _COUNT,
    "refresh": _between(0, 1),
    "ema": _between(0, 1),
    "log_every": _COUNT,
    "checkpoint_every": _COUNT,
    "checkpoints_kept": _COUNT,
}


def shipped() -> list[str]:
    files = (file.name for file in importlib.resources.files(__name__).iterdir())
    return sorted(name[:-3] for name in files if name.endswith(".py") and name[0] != "_")


def locate(name: str) -> str:
    """The file of a shipped config's name, or of a path."""
    if name in shipped():
        return str(importlib.resources.files(__name__) / f"{name}.py")
    if not (name.endswith(".py") and pathlib.Path(name).is_file()):
        raise UserError(
            f"--config={name} is neither a Python file nor one of {', '.join(shipped())}."
        )
    return name


def load(name: str) -> ConfigDict:
    """A locked config: a field can be changed, and a misspelt one raises an error."""
    return runpy.run_path(locate(name))["get_config"]().lock()


def validate(config: ConfigDict) -> None:
    """Raises `UserError` for a field that is missing or out of range."""
    fields = flatten(config.to_dict())
    for path in flatten(load("paper").to_dict()):
        if path not in fields:
            raise UserError(f"the config has no `{path}`. Start it from a shipped config.")
    for path, value in fields.items():
        name = path.rpartition(".")[2]
        if name in _RULES and not (name == "steps" and value is None):
            holds, expected = _RULES[name]
            with contextlib.suppress(TypeError):  # A value of the wrong type fails its rule.
                if holds(value):
                    continue
            raise UserError(f"--config.{path} must be {expected}, not {value!r}.")
