"""A recording's trace and heatmap as SVG, of a size that does not grow with its length."""

import itertools
from typing import NamedTuple

import cv2
import numpy as np

from ruda_jax.study.quality import Samples

_LEFT, _WIDTH, _PANEL, _GAP, _TOP = 46, 580, 84, 20, 16  # Of the trace.
_MAP_WIDTH, _MAP_HEIGHT, _MAP_MARGIN = 300, 200, 12
_BLUR = 0.024  # Of the heatmap's longer side.
_LEVELS = {
    0.03: "#dde9f6",
    0.1: "#b3cfeb",
    0.22: "#80b0dc",
    0.38: "#4e8bc8",
    0.58: "#2864a8",
    0.8: "#123f78",
}
_LEAST_SPAN_DEG = np.array([30, 20])


class Axes(NamedTuple):
    """The values at the top left and at the bottom right of the heatmap, and their names.

    Angles are drawn as the person sees them: a look to the picture's left is to their right.
    """

    start: np.ndarray
    stop: np.ndarray
    names: tuple[str, str]
    unit: str

    @classmethod
    def of(cls, samples: Samples, on_screen: bool, size_px: tuple[float, float] | None) -> "Axes":
        if size_px:
            return cls(np.zeros(2), np.array(size_px), ("x", "y"), " px")
        points = samples.smooth[samples.valid] if samples.valid.any() else np.zeros((1, 2))
        low, high = np.percentile(points, [1, 99], axis=0)
        step = 100 if on_screen else 5
        half = np.maximum(0.55 * (high - low), step if on_screen else _LEAST_SPAN_DEG / 2)
        low, high = ((low + high) / 2 + [-half, half]) / step
        (left, top), (right, bottom) = np.floor(low) * step, np.ceil(high) * step
        if on_screen:
            return cls(np.array([left, top]), np.array([right, bottom]), ("x", "y"), " px")
        return cls(np.array([left, bottom]), np.array([right, top]), ("yaw", "pitch"), "°")

    def shares(self, points: np.ndarray) -> np.ndarray:
        return (points - self.start) / (self.stop - self.start)


def trace(samples: Samples, axes: Axes) -> str:
    """Each coordinate over time, raw and smoothed, and under them a strip of what was lost."""
    start, span = samples.times.min(), np.ptp(samples.times) or 1
    x = _LEFT + _WIDTH * (samples.times - start) / span
    holes = np.flatnonzero(samples.holes) + 1  # The first sample after each.
    parts = []
    for axis, name in enumerate(axes.names):
        top = _TOP + axis * (_PANEL + _GAP)
        parts.append(
            f'<rect class="panel" x="{_LEFT}" y="{top}" width="{_WIDTH}" height="{_PANEL}"/>'
        )
        for kind, points in ("raw", samples.raw), ("smooth", samples.smooth):
            down = axes.shares(points)[:, axis].clip(0, 1)
            lines = map(_line, np.split(x, holes), np.split(top + _PANEL * down, holes))
            parts.append(f'<path class="{kind}" d="{" ".join(lines)}"/>')
        parts += [
            _text(_LEFT, top - 4, f"{name} ({axes.unit.strip()})", "start"),
            _text(_LEFT - 5, top + 8, f"{axes.start[axis]:z.0f}", "end"),
            _text(_LEFT - 5, top + _PANEL, f"{axes.stop[axis]:z.0f}", "end"),
        ]
    strip = _TOP + 2 * _PANEL + _GAP + 5
    lost = _marks(x, ~samples.valid, strip + 4)
    lost += "".join(f"M{x[i - 1]:.0f} {strip + 4}H{x[i]:.0f}" for i in holes)
    for kind, marks in ("lost", lost), ("blink", _marks(x, samples.blink == 1, strip + 4)):
        parts.append(f'<path class="{kind}" d="{marks}"/>')
    steps = 10 ** np.floor(np.log10(span / 8)) * np.array([1, 2, 5, 10])
    step = steps[span / steps <= 8.001][0]
    for time in np.arange(np.ceil(start / step), (start + span) / step + 1e-6) * step:
        parts.append(_text(_LEFT + _WIDTH * (time - start) / span, strip + 23, f"{time:zg} s"))
    return _svg(_LEFT + _WIDTH + 20, strip + 28, "Gaze over time", parts)


def heatmap(samples: Samples, axes: Axes) -> str:
    """Where the smoothed gaze dwelt, in steps of the most looked-at place's density."""
    extent = np.abs(axes.stop - axes.start)
    size = np.rint(extent * np.min((_MAP_WIDTH, _MAP_HEIGHT) / extent)).clip(1).astype(int)
    across, down = axes.shares(samples.smooth[samples.valid]).T
    counts = np.histogram2d(down, across, 2 * size[::-1], [(0, 1), (0, 1)])[0]
    density = cv2.GaussianBlur(counts, (0, 0), 2 * _BLUR * size.max())
    parts = [f'<rect class="panel" width="{2 * size[0]}" height="{2 * size[1]}"/>']
    for level, colour in _LEVELS.items():
        above = (density > level * density.max()).astype(np.uint8)
        rims = cv2.findContours(above, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
        corners = (cv2.approxPolyDP(rim, 0.8, True).ravel() for rim in rims)
        path = "".join(f"M{' '.join(map(str, each))}z" for each in corners)
        parts.append(f'<path fill="{colour}" fill-rule="evenodd" d="{path}"/>')
    left = _MAP_MARGIN + (_MAP_WIDTH - size[0]) / 2
    first, last = ("{:z.0f}, {:z.0f}".format(*at) + axes.unit for at in (axes.start, axes.stop))
    parts = [
        f'<g transform="translate({left} {_TOP}) scale(.5)">{"".join(parts)}</g>',
        _text(left, _TOP - 4, first, "start"),
        _text(left + size[0], _TOP + size[1] + 13, last, "end"),
    ]
    return _svg(_MAP_WIDTH + 2 * _MAP_MARGIN, _TOP + _MAP_HEIGHT + 21, "Heatmap", parts)


def _line(x: np.ndarray, y: np.ndarray) -> str:
    """Of the samples in each unit of width, only the lowest and the highest are drawn."""
    pieces, pen_down = [], False
    for column in np.split(np.arange(len(x)), np.flatnonzero(np.diff(x.astype(int))) + 1):
        if not len(column := column[np.isfinite(y[column])]):
            pen_down = False
            continue
        extremes = sorted({column[y[column].argmin()], column[y[column].argmax()]})
        points = [f"{x[i]:.0f} {y[i]:.0f}" for i in extremes]
        # A start is drawn to itself, so that a lone sample shows as a dot.
        pieces += points if pen_down else [f"M{points[0]}", *points]
        pen_down = True
    return " ".join(pieces)


def _marks(x: np.ndarray, chosen: np.ndarray, y: float) -> str:
    """Level strokes, from halfway before each chosen sample to halfway after it."""
    edges = np.r_[x[0], (x[1:] + x[:-1]) / 2, x[-1]].astype(int)
    covered = np.zeros(_LEFT + _WIDTH + 2, bool)
    for (start, stop), marked in zip(itertools.pairwise(edges), chosen, strict=True):
        covered[start : max(stop, start + 1)] |= marked
    ends = np.flatnonzero(np.diff(covered)).reshape(-1, 2) + 1
    return "".join(f"M{start} {y}H{stop}" for start, stop in ends)


def _text(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{text}</text>'


def _svg(width: int, height: int, label: str, parts: list[str]) -> str:
    opening = f'<svg viewBox="0 0 {width} {height}" role="img" aria-label="{label}">'
    return f"{opening}{''.join(parts)}</svg>"
