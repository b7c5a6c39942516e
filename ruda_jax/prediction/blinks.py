"""Telling shut eyes from open ones, in one picture."""

import numpy as np

from ruda_jax.models import Reading

_SHUT = 0.14


def find_blinks(reading: Reading) -> np.ndarray:
    """`[N]`, whether each face has its eyes shut. The reading must have cues."""
    assert reading.cues
    return np.mean(reading.cues.eye_opening, axis=1) < _SHUT
