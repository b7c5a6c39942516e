"""Rendered faces that look real enough to train on: portraits laid on morphable heads.

Every picture shows a new person, and is cut as `FaceFinder` would cut it from a frame.
"""

import functools
import pathlib
from collections.abc import Mapping, Sequence

import numpy as np

from ruda_jax.crop import XGAZE_CROP
from ruda_jax.data import Sample, Source, units_of
from ruda_jax.data_prep import synthetic
from ruda_jax.data_prep.rendering import filming, photographs, scene
from ruda_jax.data_prep.rendering import heads as morphable
from ruda_jax.data_prep.rendering.canvas import Canvas
from ruda_jax.data_prep.rendering.people import draw_person
from ruda_jax.errors import UserError

_SMALLEST_CANVAS = 160  # Pixels. Smaller faces are averaged down from this.
_MADE_FROM = [
    "ICT-FaceKit (Li et al. 2020), MIT",
    "Face Research Lab London Set (DeBruine and Jones 2017), CC BY 4.0",
]


def source(
    input: pathlib.Path,
    heads: pathlib.Path,
    count: int = 100_000,
    size: int = 160,
    seed: int = 0,
    without: Sequence[str] = (),
) -> Source:
    """The first `count` faces, for the dataset writer.

    Args:
      input: the London Set's portraits and their templates.
      heads: ICT-FaceKit.
      without: the numbers of people whose portraits are not to be used.
    """
    portraits, meshes = photographs.find(input), morphable.files(heads)
    left_out = {number.strip().zfill(3) for number in without}
    if unknown := sorted(left_out - portraits.keys()):
        raise UserError(f"--without names {unknown[0]}, of whom {input} has no portrait.")
    portraits = {number: path for number, path in portraits.items() if number not in left_out}
    if not portraits:
        raise UserError("--without leaves nobody. Name fewer people.")
    render = functools.partial(
        sample, portraits, heads, size=max(size, _SMALLEST_CANVAS), seed=seed
    )
    return Source(
        units_of(synthetic.indices(count), render),
        size,
        XGAZE_CROP,
        {"format": "portraits", "made_from": _MADE_FROM, "without": sorted(left_out), "seed": seed},
        inputs=[*portraits.values(), *meshes.values()],
    )


def sample(
    portraits: Mapping[str, pathlib.Path], heads: pathlib.Path, index: int, size: int, seed: int
) -> Sample:
    """One labelled face. The same arguments always give the same face."""
    rng = np.random.default_rng([seed, index])
    everyone = [photographs.load(path, heads) for path in portraits.values()]
    chosen = index % len(everyone)
    person = draw_person(everyone[chosen], everyone, morphable.load(heads), rng)
    shot = filming.draw_shot(person.landmarks(), size, rng)
    eyes = person.eyes((shot.target - shot.position) @ shot.rotation, filming.draw_blink(rng))
    room, light = filming.draw_room(size, rng), filming.draw_light(rng)
    canvas = Canvas(room, shot.intrinsics, shot.rotation, shot.position, light)
    scene.draw(canvas, person, eyes, rng)
    return Sample(
        image=filming.record(canvas, rng),
        id=f"portraits-{seed}/{index:07d}",
        subject=list(portraits)[chosen],
        gaze=shot.gaze,
        head_pose=shot.head_pose,
        eye_opening=[eye.lids.opening for eye in eyes],
    )
