"""What a converter hands to the writer: a `Source`, made of `Unit`s that yield `Sample`s."""

import dataclasses
import functools
import math
import pathlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from ruda_jax.crop import Crop
from ruda_jax.errors import Unreadable
from ruda_jax.io.photos import Photo

DEFAULT_SPLIT = "train"
USUAL_SIZE = 224
_SMALLEST_UNIT, _MOST_UNITS = 250, 150
_Row = TypeVar("_Row")


@dataclasses.dataclass(frozen=True)
class Sample:
    """One face.

    Attributes:
      image: uint8 RGB `[H, W, 3]`, or an image file. The writer makes it square and resizes it.
      id: the source path or frame.
      subject: who it shows.
      gaze: `[yaw, pitch]` in radians. All samples of a split have it, or none.
      head_pose: `[yaw, pitch]` in radians.
      eye_opening: the gap between the lids over the eye's width, for the left of the image first.
    """

    image: np.ndarray | pathlib.Path | Photo
    id: str
    subject: str = "unknown"
    gaze: ArrayLike | None = None
    head_pose: ArrayLike | None = None
    eye_opening: ArrayLike | None = None


@dataclasses.dataclass(frozen=True)
class Skipped:
    """Rows or frames that give no sample, such as blinks. They are counted by reason."""

    reason: str
    count: int = 1


# A converter yields an `Unreadable`: the writer stops, or skips it if the user asked to.
Item = Sample | Skipped | Unreadable


@dataclasses.dataclass(frozen=True)
class Unit:
    """Work that one process does alone. It becomes one shard, and is redone whole after a kill.

    Attributes:
      read: yields the items. For several workers it must pickle, as a `functools.partial` of a
        module's function does.
      size: how many items to expect, if known; for the progress bar only.
    """

    read: Callable[[], Iterable[Item]]
    size: int | None = None
    split: str = DEFAULT_SPLIT


@dataclasses.dataclass(frozen=True)
class Source:
    """Everything to be written.

    Attributes:
      units: in the order of the records.
      settings: JSON values that are recorded in the dataset: the format and its options.
      inputs: files that decide the samples. A run resumes only if they and `settings` are the same.
      left_out: what was set aside before the work began.
      published: the sample count of each split in the complete dataset.
    """

    units: Sequence[Unit]
    image_size: int
    crop: Crop
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    inputs: Sequence[pathlib.Path] = ()
    left_out: Sequence[Skipped | Unreadable] = ()
    published: Mapping[str, int] = dataclasses.field(default_factory=dict)


def unit_size(total: int) -> int:
    """Rows per unit: enough units to keep cores busy, and few enough shards to keep open."""
    return max(_SMALLEST_UNIT, math.ceil(total / _MOST_UNITS))


def units_of(
    rows: Sequence[_Row], convert: Callable[[_Row], Item], split: str = DEFAULT_SPLIT
) -> list[Unit]:
    """Divides rows into units. `convert` turns one row into an item, and may raise `Unreadable`."""
    step = unit_size(len(rows))
    parts = [rows[start : start + step] for start in range(0, len(rows), step)]
    return [Unit(functools.partial(_each, part, convert), len(part), split) for part in parts]


def _each(rows: Sequence[_Row], convert: Callable[[_Row], Item]) -> Iterator[Item]:
    for row in rows:
        try:
            yield convert(row)
        except Unreadable as problem:
            yield problem
