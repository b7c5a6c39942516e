"""Comparing nested settings, such as two configs or the records of two runs."""

from collections.abc import Mapping
from typing import Any


def flatten(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The leaves, by names such as `train.batch_size`."""
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        if isinstance(value, Mapping):
            flat |= {f"{name}.{inner}": leaf for inner, leaf in flatten(value).items()}
        else:
            flat[name] = value
    return flat


def differences(a: Mapping[str, Any], b: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """Both values of each leaf that differs. A missing one is None."""
    a, b = flatten(a), flatten(b)
    return {name: (a.get(name), b.get(name)) for name in a | b if a.get(name) != b.get(name)}
