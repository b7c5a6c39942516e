"""Telling blinks from downward looks: in one picture, and by their briefness in a video."""

import numpy as np

from ruda_jax.models import Reading
from ruda_jax.prediction.trace import Trace

LIMIT, PER_DEGREE = 0.2, 0.002  # benchmarks/blinks.py compares others.
LONGEST_DIP_S = 0.35  # Two saccades and the fixation between them take longer.
_LEAST_DIP, _DIP_OVER_NOISE = 0.07, 4
HOLD_S = 0.5  # Lids that stay half-way for this long are not blinking.
_CLOSED, _NARROW = 0.08, LIMIT + 0.04


def are_shut(reading: Reading, limit: float = LIMIT, per_degree: float = PER_DEGREE) -> np.ndarray:
    """`[N]`, whether the eyes' mean opening is below `limit`. The reading must have cues.

    The lids follow the eyes, so the limit falls for each degree that they look down in the head.
    """
    assert reading.cues
    down = np.degrees(reading.cues.head_pose[:, 1] - reading.gaze[:, 1]).clip(0)
    return np.mean(reading.cues.eye_opening, axis=1) < limit - per_degree * down


def is_held(openings: Trace, time: float) -> bool:
    """Whether the lids stay narrow but parted, before or after the sample at `time`.

    So they do in a long look down, or if the eyes are narrow. One picture cannot tell.
    """
    times, values = openings.near(time, HOLD_S)
    now, opening = np.searchsorted(times, time), values.mean(axis=1)
    for side in slice(now + 1), slice(now, None):
        if len(times[side]) > 2 and np.ptp(times[side]) > LONGEST_DIP_S:
            usual, wide = np.percentile(opening[side], [50, 90])
            if usual > _CLOSED and wide < _NARROW and opening[now] > 0.6 * usual:
                return True
    return False


def in_dip(openings: Trace, time: float) -> bool:
    """Whether the sample at `time` is part of a brief fall and rise of the eyes' opening.

    Blurred or half-shut eyes pass for open ones that look down, and give a wild gaze.
    """
    times, values = openings.near(time, HOLD_S)
    now, opening = np.searchsorted(times, time), values.mean(axis=1)
    if not 0 < now < len(times) - 1:
        return False
    # Rows are the samples up to this one, latest first, and columns those from it on.
    before, after = opening[now::-1], opening[now:]
    brief = times[now:] - times[now::-1, None] <= LONGEST_DIP_S
    rim = np.minimum.outer(before, after)
    floor = np.minimum.outer(np.minimum.accumulate(before), np.minimum.accumulate(after))
    depth = max(_LEAST_DIP, _DIP_OVER_NOISE * openings.noise().mean())
    quick = brief & (rim - floor > depth) & (rim - opening[now] > depth / 2)
    slow = (floor < _CLOSED) & (rim - opening[now] > depth)  # No look down shuts the eyes.
    return bool(np.any(quick | slow))
