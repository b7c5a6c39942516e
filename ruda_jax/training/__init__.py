"""Training, adaptation and evaluation."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ruda_jax.training.evaluation import evaluate as evaluate
    from ruda_jax.training.phases import adapt as adapt
    from ruda_jax.training.phases import train as train

# Loaded on first use: Orbax and Grain take seconds to import, and prediction needs neither.
_MODULE_OF = {"adapt": "phases", "evaluate": "evaluation", "train": "phases"}

__all__ = list(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
