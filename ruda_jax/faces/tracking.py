"""Steady numbers for the faces in a video, by where they are heading. It recognises nobody."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize

from ruda_jax.faces.detection import Detection

_REMEMBER_SECONDS = 3.0
_FURTHEST = 2.0  # In face widths, between one sighting and the next.
_COST_PER_SECOND = 0.2  # Between equals, the face seen last wins.
_COST_OF_STOPPING = 0.5  # A hidden face has more likely kept moving.
_SMOOTHING_SECONDS, _COASTING_SECONDS = 0.15, 1.0


class _Track(NamedTuple):
    face: Detection
    seen: float
    velocity: np.ndarray  # Pixels a second.

    def cost(self, face: Detection, time: float) -> float:
        gap, moved = time - self.seen, face.centre - self.face.centre
        width = max(face.size[0], self.face.size[0])
        moving = np.linalg.norm(moved - self.velocity * min(gap, _COASTING_SECONDS)) / width
        stopped = np.linalg.norm(moved) / width + _COST_OF_STOPPING
        grown = abs(np.log(face.size[1] / self.face.size[1]))
        return float(min(moving, stopped) + grown + _COST_PER_SECOND * gap)

    def continued(self, face: Detection, time: float) -> "_Track":
        moved, gap = face.centre - self.face.centre, max(time - self.seen, 0)
        velocity = (self.velocity * _SMOOTHING_SECONDS + moved) / (_SMOOTHING_SECONDS + gap)
        return _Track(face, time, velocity)


class Tracker:
    """Numbers faces from 0. One that is hidden for a moment keeps its number."""

    def __init__(self) -> None:
        self._tracks: dict[int, _Track] = {}
        self._unused = itertools.count()

    def update(self, faces: Sequence[Detection], time: float) -> list[int]:
        """The number of each face in the frame at `time` seconds."""
        tracks = {n: t for n, t in self._tracks.items() if time - t.seen <= _REMEMBER_SECONDS}
        costs = np.array([[track.cost(face, time) for track in tracks.values()] for face in faces])
        costs = costs.reshape(len(faces), len(tracks))
        pairs = zip(*optimize.linear_sum_assignment(np.minimum(costs, _FURTHEST)), strict=True)
        matched = {new: list(tracks)[old] for new, old in pairs if costs[new, old] < _FURTHEST}
        numbers = [matched[i] if i in matched else next(self._unused) for i in range(len(faces))]
        for n, face in zip(numbers, faces, strict=True):
            tracks[n] = tracks.get(n, _Track(face, time, np.zeros(2))).continued(face, time)
        self._tracks = tracks
        return numbers
