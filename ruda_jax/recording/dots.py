"""Which dots are shown. Places are shares of the screen's width and height, from its top left."""

from typing import NamedTuple

import numpy as np

DOT_SECONDS, MOVING_SECONDS = 2.0, 20.0

_REACH = np.array([0.44, 0.42])  # From the middle to the outer dots.
# Neither axis follows the time, so a head that slowly sinks is not taken for a gain.
_CALIBRATION = [(-1, -1), (1, 0), (0, 1), (-1, 0), (1, 1), (0, -1), (-1, 1), (1, -1), (0, 0)]
_VALIDATION = [(-0.6, 0.6), (0.6, -0.6), (-0.25, -0.1), (0.6, 0.6), (-0.6, -0.6), (0.25, 0.1)]
_PERIODS_S = np.array([10, 20 / 3])  # At a 24-inch screen, up to 16 degrees a second.
_PATH_RATE = 30


class Dot(NamedTuple):
    """`path` is `[N, 2]`, evenly spread over the `seconds`. A fixed dot has one place."""

    role: str
    seconds: float
    path: list[list[float]]


def sequence(dot_seconds: float = DOT_SECONDS, moving_seconds: float = MOVING_SECONDS) -> list[Dot]:
    """Nine fixed dots, one that moves on from the last of them, and six that are never fitted."""

    def dot(role: str, seconds: float, places: object) -> Dot:
        return Dot(role, seconds, (0.5 + _REACH * np.reshape(np.array(places), (-1, 2))).tolist())

    times = np.linspace(0, moving_seconds, round(moving_seconds * _PATH_RATE) + 1)[:, None]
    eased = times - 0.5 * np.tanh(times / 0.5)  # The eye follows a gentle start without a jump.
    dots = [dot("calibration", dot_seconds, place) for place in _CALIBRATION]
    if moving_seconds:
        dots.append(dot("moving", moving_seconds, np.sin(2 * np.pi * eased / _PERIODS_S)))
    return dots + [dot("validation", dot_seconds, place) for place in _VALIDATION]
