"""Photos, videos or a webcam, as an unlabelled dataset of the faces in them."""

import functools
import math
import pathlib
from collections.abc import Iterator, Sequence

import numpy as np
from etils import epath

from ruda_jax.crop import XGAZE_CROP, Crop
from ruda_jax.data import Sample, Skipped, Source, Unit, Unreadable, layout, write_dataset
from ruda_jax.data.source import USUAL_SIZE, Item, unit_size
from ruda_jax.errors import UserError
from ruda_jax.faces.camera import Camera, FieldOfView
from ruda_jax.faces.detection import Detector
from ruda_jax.faces.finder import FaceFinder
from ruda_jax.io.media import Media, Photo, Recording, Webcam, find_media

WEBCAM_SECONDS = 60.0
_PROBED_FRAMES = 24
_MOST_FRAMES_PER_FACE = 10

Part = tuple[Recording, Sequence[int] | None]  # Some of its frames, or all.


def source(
    input: Media,
    detector: Detector | None = None,
    camera: Camera | FieldOfView | None = None,
    model: pathlib.Path | None = None,
    size: int | None = None,
    count: int | None = None,
    seconds: float | None = None,
) -> Source:
    """The faces in every frame, or about `count` of them from the whole of the media.

    Args:
      model: a saved model, whose crop and size to use; without one, ETH-XGaze's.
      seconds: how long a webcam records.
    """
    recordings = find_media(input, seconds, WEBCAM_SECONDS)
    crop, usual_size = XGAZE_CROP, USUAL_SIZE
    if model:
        from ruda_jax import models

        loaded = models.load(model)
        crop, usual_size = loaded.crop, loaded.network.image_size
    return _source(recordings, FaceFinder(detector, camera, crop, size or usual_size), count)


def write_spread(
    media: Media | list[Recording],
    path: epath.PathLike,
    count: int,
    crop: Crop,
    size: int,
    *,
    detector: Detector | None = None,
    camera: Camera | FieldOfView | None = None,
    seconds: float | None = None,
) -> None:
    """Writes about `count` faces, spread evenly over the media, unless they are there."""
    recordings = media if isinstance(media, list) else find_media(media, seconds, WEBCAM_SECONDS)
    finder = FaceFinder(detector, camera, crop, size)
    if not (epath.Path(path) / layout.MANIFEST).exists():
        write_dataset(_source(recordings, finder, count), path, skip_unreadable=len(recordings) > 1)
    elif layout.read_manifest(epath.Path(path))["settings"].get("request") != _request(
        recordings, finder, count
    ):
        raise UserError(
            f"{path} holds faces from other media, or cut with other options. "
            "Choose another --workdir."
        )


def _source(recordings: Sequence[Recording], finder: FaceFinder, count: int | None) -> Source:
    parts: list[Part] = [(recording, None) for recording in recordings]
    if count:
        parts = _spread(recordings, math.ceil(count / _faces_per_frame(recordings, finder)))
    groups: list[list[Part]] = [[]]
    filled, full = 0, unit_size(sum(map(_length, parts)))
    for part in parts:
        if filled >= full:
            groups.append([])
            filled = 0
        groups[-1].append(part)
        filled += _length(part)
    units = [
        Unit(functools.partial(_read, group, finder), sum(map(_length, group))) for group in groups
    ]
    settings = {"format": "media", "request": _request(recordings, finder, count)}
    return Source(units, finder.size, finder.crop, settings)


def _request(recordings: Sequence[Recording], finder: FaceFinder, count: int | None) -> str:
    """Identifies everything that decides the faces, wherever the files have been moved to."""
    media = [(r.name, r.seconds if isinstance(r, Webcam) else r.fingerprint) for r in recordings]
    return layout.digest(media, finder.camera.describe(), repr(finder.crop), finder.size, count)


def _length(part: Part) -> int:
    recording, indices = part
    return recording.length if indices is None else len(indices)


def _spread(recordings: Sequence[Recording], count: int) -> list[Part]:
    """Up to `count` frames at even steps through all the recordings, laid end to end."""
    # An unreadable video takes one place, so that it can be reported.
    starts = np.cumsum([0, *(recording.length or 1 for recording in recordings)])
    count = min(count, starts[-1])
    chosen = ((np.arange(count) + 0.5) * starts[-1] / count).astype(int)
    shares = np.split(chosen, np.searchsorted(chosen, starts[1:-1]))
    return [
        (recording, (share - start).tolist())
        for recording, share, start in zip(recordings, shares, starts[:-1], strict=True)
        if len(share)
    ]


def _faces_per_frame(recordings: Sequence[Recording], finder: FaceFinder) -> float:
    if isinstance(recordings[0], Webcam):
        return 1
    parts = _spread(recordings, _PROBED_FRAMES)
    found = sum(isinstance(item, Sample) for item in _read(parts, finder))
    return max(found / sum(map(_length, parts)), 1 / _MOST_FRAMES_PER_FACE)


def _read(parts: Sequence[Part], finder: FaceFinder) -> Iterator[Item]:
    for recording, indices in parts:
        try:
            frames = recording.frames(indices, seek=True)
            # Faces cannot be followed across the gaps of a spread.
            found = ((f, finder.find(f)) for f in frames) if indices else finder.follow(frames)
            for frame, faces in found:
                if not faces:
                    yield Skipped("no face")
                for face in faces:
                    if isinstance(recording, Photo):
                        folder = pathlib.PurePosixPath(frame.source).parent.name
                        yield Sample(face.image, f"{frame.source}#{face.id}", folder or "unknown")
                    else:
                        who = frame.source if indices else f"{frame.source}#{face.id}"
                        yield Sample(face.image, f"{frame.source}:{frame.index}#{face.id}", who)
        except Unreadable as problem:
            yield problem
