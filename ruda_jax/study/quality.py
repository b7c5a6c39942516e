"""The figures that eye-tracking studies report, from a recording's CSV file."""

import csv
import dataclasses
import math
import pathlib
from typing import NamedTuple

import numpy as np

from ruda_jax.faces.normalisation import to_vector
from ruda_jax.faces.screen import Screen

_WINDOW_S, _FEWEST_STEPS = 0.2, 3  # For precision. Most windows this short hold no saccade.
_HOLE_S, _HOLE_STEPS = 0.5, 3  # A step between frames that is longer than both is a hole.


class Samples(NamedTuple):
    """A recording's rows.

    Attributes:
      times, has_face, valid: `[N]` each.
      blink: `[N]`, 1 or 0; NaN without a face, and for a model without cues.
      raw, smooth: `[N, 2]` screen pixels, or without a screen yaw and pitch in degrees. They are
        NaN where not valid.
      origin: `[N, 3]` mm.
    """

    times: np.ndarray
    has_face: np.ndarray
    blink: np.ndarray
    valid: np.ndarray
    raw: np.ndarray
    smooth: np.ndarray
    origin: np.ndarray

    @property
    def holes(self) -> np.ndarray:
        """`[N - 1]`, whether the camera stalled after each frame."""
        steps = np.diff(self.times)
        return steps > max(_HOLE_S, _HOLE_STEPS * np.median(steps) if len(steps) else 0)


@dataclasses.dataclass(frozen=True)
class Quality:
    """NaN stands for what could not be measured. Shares are of the duration, from 0 to 1.

    Attributes:
      accuracy_deg, accuracy_px: the calibration's mean miss of a dot, over that dot's frames.
      precision_deg, smooth_precision_deg: the RMS step between samples, in the median window.
      data_loss: the share without a valid sample: `no_face`, `blinks`, and holes in the video.
      off_screen: the share of the valid points that lie beyond the screen's edges.
      rate_hz, valid_rate_hz: frames, and valid ones, a second by their own timestamps.
      longest_gap_s: without a valid sample.
    """

    accuracy_deg: float = math.nan
    accuracy_px: float = math.nan
    precision_deg: float = math.nan
    smooth_precision_deg: float = math.nan
    data_loss: float = math.nan
    no_face: float = math.nan
    blinks: float = math.nan
    off_screen: float = math.nan
    rate_hz: float = math.nan
    valid_rate_hz: float = math.nan
    longest_gap_s: float = math.nan
    duration_s: float = math.nan


@dataclasses.dataclass(frozen=True)
class Limits:
    """A recording beyond any of these is flagged as poor."""

    accuracy_deg: float = 3.0
    precision_deg: float = 2.0
    data_loss: float = 0.2
    rate_hz: float = 12.0

    @property
    def phrases(self) -> dict[str, str]:
        return {
            "accuracy_deg": f"accuracy worse than {self.accuracy_deg:g}°",
            "precision_deg": f"precision worse than {self.precision_deg:g}°",
            "data_loss": f"over {100 * self.data_loss:g}% of the data lost",
            "rate_hz": f"under {self.rate_hz:g} samples a second",
        }

    def exceeded(self, quality: Quality) -> dict[str, str]:
        """The `phrases` that are true of a recording."""
        beyond = {name: getattr(quality, name) > getattr(self, name) for name in self.phrases}
        beyond["rate_hz"] = round(quality.rate_hz, 1) < self.rate_hz
        return {name: phrase for name, phrase in self.phrases.items() if beyond[name]}


def read(path: pathlib.Path, on_screen: bool) -> Samples:
    points = ["yaw_deg", "pitch_deg", "smooth_yaw_deg", "smooth_pitch_deg"]
    if on_screen:
        points = ["screen_x_px", "screen_y_px", "smooth_x_px", "smooth_y_px"]
    names = ["time_s", "face", "blink", "valid", *points, *(f"origin_{a}_mm" for a in "xyz")]
    with path.open(encoding="utf-8", newline="") as file:
        rows = np.array([[float(row[k] or "nan") for k in names] for row in csv.DictReader(file)])
    times, face, blink, valid = rows[:, :4].T
    rows[valid != 1, 4:] = np.nan
    raw, smooth, origin = np.split(rows[:, 4:], [2, 4], axis=1)
    return Samples(times, np.isfinite(face), blink, valid == 1, raw, smooth, origin)


def measure(samples: Samples, screen: Screen | None) -> Quality:
    """All but the accuracy, which only a calibration can tell."""
    times, valid = samples.times, samples.valid
    period = np.diff(times)[~samples.holes].mean() if np.ptp(times) else math.nan
    duration = np.ptp(times) + period
    due = round(duration / period) if period > 0 else len(times)  # Frames, with those of holes.
    raw, smooth = (_steps(x, samples, screen) for x in (samples.raw, samples.smooth))
    off_screen = math.nan
    if screen and screen.size_px and valid.any():
        points = samples.raw[valid]
        off_screen = np.any((points < 0) | (points > screen.size_px), axis=1).mean()
    seen = np.r_[times[0] - period, times[valid], times[-1] + period]
    return Quality(
        precision_deg=_precision(raw, period),
        smooth_precision_deg=_precision(smooth, period),
        data_loss=1 - valid.sum() / due,
        no_face=np.sum(~samples.has_face) / due,
        blinks=np.sum(samples.blink == 1) / due if np.isfinite(samples.blink).any() else math.nan,
        off_screen=off_screen,
        rate_hz=len(times) / duration,
        valid_rate_hz=valid.sum() / duration,
        longest_gap_s=np.diff(seen).max() - period,
        duration_s=duration,
    )


def _steps(points: np.ndarray, samples: Samples, screen: Screen | None) -> np.ndarray:
    """Degrees from each valid sample to the next frame's, where that is valid too."""
    both = samples.valid[1:] & samples.valid[:-1] & ~samples.holes
    these, following = points[:-1][both], points[1:][both]
    if screen:
        return screen.degrees(samples.origin[1:][both], these, following)
    chords = to_vector(np.radians(following)) - to_vector(np.radians(these))
    return np.degrees(2 * np.arcsin(np.linalg.norm(chords, axis=1) / 2))


def _precision(steps: np.ndarray, period: float) -> float:
    if len(steps) < _FEWEST_STEPS or math.isnan(period):
        return math.nan
    count = min(max(_FEWEST_STEPS, round(_WINDOW_S / period)), len(steps))
    return float(np.sqrt(np.median(np.convolve(steps**2, np.ones(count) / count, "valid"))))
