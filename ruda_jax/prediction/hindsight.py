"""What the frames before and after tell of a gaze in a video: its blinks, and a steady point."""

import collections
import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from ruda_jax.prediction import blinks
from ruda_jax.prediction.trace import REACH_S, Trace

if TYPE_CHECKING:
    from ruda_jax.prediction.predictor import Gaze, Prediction

_MOST_HELD, _MOST_HELD_BYTES = 30, 300_000_000  # Of frames, in each of the two stages.
_FORGET_S = 10.0  # The tracker has given up a face's id by then.
_Signals = dict[str, np.ndarray]
_Traces = dict[str, Trace]


def revised(predictions: Iterable["Prediction"], wait: bool) -> Iterator["Prediction"]:
    """Unless it may `wait` for later frames, it misses dips, and smooths over the past alone."""
    held = _MOST_HELD if wait else 0
    marked = _staged(predictions, _openings, _marked, blinks.HOLD_S, held)
    return _staged(marked, _points, _smoothed, REACH_S, held)


def _openings(gaze: "Gaze") -> _Signals:
    return {} if gaze.eye_opening is None else {"opening": gaze.eye_opening}


def _marked(gaze: "Gaze", time: float, traces: _Traces) -> "Gaze":
    if gaze.blink is None:
        return gaze
    openings = traces["opening"]
    blink = (gaze.blink and not blinks.is_held(openings, time)) or blinks.in_dip(openings, time)
    pixel = np.full(2, np.nan) if blink and gaze.pixel is not None else gaze.pixel
    return dataclasses.replace(gaze, blink=blink, pixel=pixel)


def _points(gaze: "Gaze") -> _Signals:
    points = {"smooth_angles": gaze.angles, "smooth_pixel": gaze.pixel} if gaze.valid else {}
    return {name: point for name, point in points.items() if point is not None}


def _smoothed(gaze: "Gaze", time: float, traces: _Traces) -> "Gaze":
    points: dict[str, Any] = {name: traces[name].smoothed(time) for name in _points(gaze)}
    return dataclasses.replace(gaze, **points)


def _staged(
    predictions: Iterable["Prediction"],
    signals: Callable[["Gaze"], _Signals],
    revise: Callable[["Gaze", float, _Traces], "Gaze"],
    seconds: float,
    most_held: int,
) -> Iterator["Prediction"]:
    """Traces each face's `signals`, and revises its gaze once they reach `seconds` beyond it."""
    held: collections.deque[tuple[Prediction, list[_Traces]]] = collections.deque()
    faces: dict[int, tuple[float, _Traces]] = {}
    source, latest = None, math.inf

    def release(until: float, keep: int = 0) -> Iterator["Prediction"]:
        while held and (len(held) > keep or (held[0][0].frame.time or 0) <= until):
            prediction, traces = held.popleft()
            pairs = zip(prediction.gazes, traces, strict=True)
            gazes = [revise(gaze, prediction.frame.time or 0, own) for gaze, own in pairs]
            yield dataclasses.replace(prediction, gazes=gazes)

    for prediction in predictions:
        frame, time = prediction.frame, prediction.frame.time or 0
        if frame.source != source or frame.time is None or time < latest:
            yield from release(math.inf)
            faces = {}
        source, latest = frame.source, time
        faces = {n: face for n, face in faces.items() if time - face[0] < _FORGET_S}
        for gaze in prediction.gazes:
            _, traces = faces.get(gaze.face.id, (time, collections.defaultdict(Trace)))
            faces[gaze.face.id] = time, traces
            for name, value in signals(gaze).items():
                traces[name].add(time, value)
        held.append((prediction, [faces[gaze.face.id][1] for gaze in prediction.gazes]))
        keep = min(most_held, _MOST_HELD_BYTES // frame.image.nbytes)
        yield from release(math.inf if frame.time is None else time - seconds, keep)
    yield from release(math.inf)
