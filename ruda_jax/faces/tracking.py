"""Steady numbers for the faces in a video, by where they are. It does not recognise people."""

import itertools
from collections.abc import Sequence

import numpy as np
from scipy import optimize

from ruda_jax.faces.detection import Detection

_REMEMBER_SECONDS = 3.0
_FURTHEST = 2.0  # In face widths, between one sighting and the next.
_COST_PER_SECOND = 0.2  # Between equals, the face seen last wins.


class Tracker:
    """Numbers faces from 0. One that is hidden for a moment keeps its number."""

    def __init__(self) -> None:
        self._last_seen: dict[int, tuple[float, Detection]] = {}
        self._unused = itertools.count()

    def update(self, faces: Sequence[Detection], time: float) -> list[int]:
        """The number of each face in the frame at `time` seconds."""
        known = [
            (n, last) for n, last in self._last_seen.items() if time - last[0] <= _REMEMBER_SECONDS
        ]
        costs = np.array(
            [
                [
                    _distance(face, old) + _COST_PER_SECOND * (time - seen)
                    for _, (seen, old) in known
                ]
                for face in faces
            ]
        ).reshape(len(faces), len(known))
        pairs = zip(*optimize.linear_sum_assignment(np.minimum(costs, _FURTHEST)), strict=True)
        matched = {new: known[old][0] for new, old in pairs if costs[new, old] < _FURTHEST}
        numbers = [matched[i] if i in matched else next(self._unused) for i in range(len(faces))]
        self._last_seen = dict(known)
        self._last_seen.update({n: (time, face) for n, face in zip(numbers, faces, strict=True)})
        return numbers


def _distance(a: Detection, b: Detection) -> float:
    moved = np.linalg.norm(a.centre - b.centre) / max(a.size[0], b.size[0])
    return float(moved + abs(np.log(a.size[1] / b.size[1])))
