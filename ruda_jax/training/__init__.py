"""The step, the methods, the loop and evaluation, and the verbs as functions."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ruda_jax.adaptation.recipe import adapt as adapt
    from ruda_jax.runtime.unfinished import load_checkpoint as load_checkpoint
    from ruda_jax.training.evaluation import evaluate as evaluate
    from ruda_jax.training.source import train as train

# Loaded on first use: Orbax and Grain take seconds to import, and prediction needs neither.
_MODULE_OF = {
    "adapt": "adaptation.recipe",
    "evaluate": "training.evaluation",
    "load_checkpoint": "runtime.unfinished",
    "train": "training.source",
}

__all__ = list(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name in ("devices", "hosts", "statistics"):
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"ruda_jax.{_MODULE_OF[name]}"), name)
