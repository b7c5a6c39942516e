"""The Face Research Lab London Set (DeBruine and Jones 2017), as skins to lay on a relief."""

import dataclasses
import functools
import pathlib

import cv2
import numpy as np
from scipy.interpolate import RBFInterpolator

from ruda_jax.data_prep.rendering import heads, lids, relief
from ruda_jax.errors import UserError
from ruda_jax.io.photos import read_photo

_TEMPLATE_POINTS = 189
# The template's points for the eye on the left of the picture and the other, as `lids` lists them.
_EYES = [
    [22, 18, 21, 20, 19, 30, 29, 28, 36, 0, 4, 8],
    [23, 27, 24, 25, 26, 31, 32, 33, 41, 1, 16, 12],
]
_FACE_OUTLINE = [*range(109, 115), *range(125, 145)]
_NOSE_AND_MOUTH = [[54, 60], [87, 87], [93, 93]]
_CHEEKS = [165, 166, 168, 169]
_EYE_DISTANCE_MM = 63.0
_GLINT_ABOVE_PUPIL_MM = 1.27  # On average, from circles fitted to the irises.
_TEXEL_MM = 0.5


@dataclasses.dataclass(frozen=True)
class Photograph:
    """A person who looks into the lens. Colours are RGB in [0, 1], and points are complex mm.

    Attributes:
      texture: uint8 `[H, W, 4]` map: the face without its eyeballs, and how opaque it is.
      on_head: float32 `[H, W, 2]` map of the matching x and y on the mean head.
      eyes: `[2, 12]`, as `lids` describes them.
      nose_and_mouth: the tip of the nose and the two corners.
    """

    texture: np.ndarray
    on_head: np.ndarray
    eyes: np.ndarray
    nose_and_mouth: np.ndarray
    skin: np.ndarray
    lid: np.ndarray
    iris: np.ndarray
    sclera: np.ndarray

    @functools.cached_property
    def outlines(self) -> list[lids.Lids]:
        return [lids.Lids.of(eye) for eye in self.eyes]


def find(folder: pathlib.Path) -> dict[str, pathlib.Path]:
    """Each person's portrait by their number, in webmorphR.stim's folder or `neutral_front`."""
    if (folder / "inst" / "neutral_front").is_dir():
        folder /= "inst/neutral_front"
    paths = [path for path in folder.glob("[0-9]*.jpg") if path.with_suffix(".tem").is_file()]
    if not paths:
        raise UserError(
            f"{folder} has no portraits with templates, such as 001_03.jpg and 001_03.tem. "
            "--input names a copy of github.com/debruine/webmorphR.stim."
        )
    return {path.stem.split("_")[0]: path for path in sorted(paths)}


@functools.cache
def load(path: pathlib.Path, head_folder: pathlib.Path) -> Photograph:
    photo, pixels = read_photo(path), _template(path.with_suffix(".tem"))
    left, right = (pixels[eye[:2]].mean() for eye in _EYES)
    middle, step = (left + right) / 2, (right - left) / _EYE_DISTANCE_MM
    marks = (pixels - middle) / step
    sources = (relief.places(_TEXEL_MM) * step + middle).astype(np.complex64)
    texture = cv2.remap(
        cv2.GaussianBlur(photo, (0, 0), 0.2 * abs(step)),
        *(sources.real.copy(), sources.imag.copy(), cv2.INTER_LINEAR),
        borderMode=cv2.BORDER_REPLICATE,
    )

    def colour(points: np.ndarray) -> np.ndarray:
        columns, rows = np.rint(relief.to_cells(points.ravel(), _TEXEL_MM)).astype(int).T
        return np.median(texture[rows, columns], axis=0).astype(np.float32) / 255

    eyes = marks[_EYES]
    eyes[:, lids.PUPIL] = [_pupil(texture, marked) for marked in eyes[:, lids.PUPIL]]
    pupils = eyes[:, lids.PUPIL, None]
    return Photograph(
        texture=np.dstack([_without_eyeballs(texture, eyes), _opacity(texture, marks)]),
        on_head=_onto_head(marks, heads.load(head_folder).landmarks),
        eyes=np.abs(eyes.real) + 1j * eyes.imag,
        nose_and_mouth=marks[_NOSE_AND_MOUTH].mean(axis=1),
        skin=colour(marks[_CHEEKS]),
        lid=colour(eyes[:, lids.CREASE, None] + np.linspace(-6, 6, 9) - 2.5j),
        iris=colour(pupils + 3.8 * np.exp(1j * np.linspace(0, np.pi, 9))),
        sclera=colour(pupils + np.array([-8.5, -7.5, 7.5, 8.5]) + 1.2j),
    )


def _template(path: pathlib.Path) -> np.ndarray:
    try:
        points = np.loadtxt(path, skiprows=1, max_rows=_TEMPLATE_POINTS)
        return points.reshape(_TEMPLATE_POINTS, 2) @ [1, 1j]
    except ValueError:
        raise UserError(
            f"{path} does not list {_TEMPLATE_POINTS} points. Download it again."
        ) from None


def _pupil(texture: np.ndarray, marked: complex) -> complex:
    """The flash's glint tells a pupil's height better than the template: 1 mm is 5 degrees."""
    steps = np.linspace(-1.5, 1.5, 16)
    near = (marked + steps + 1j * (steps[:, None] - _GLINT_ABOVE_PUPIL_MM)).astype(np.complex64)
    light = relief.look_up(texture, near.real, near.imag).min(axis=-1) + 1.0
    return marked + 1j * np.average(steps, weights=((light / light.max()) ** 8).sum(axis=1))


def _mask(outline: np.ndarray) -> np.ndarray:
    corners = np.rint(16 * relief.to_cells(outline, _TEXEL_MM)).astype(np.int32)
    mask = np.zeros(relief.places(_TEXEL_MM).shape, np.uint8)
    return cv2.fillConvexPoly(mask, cv2.convexHull(corners), 255, shift=4)


def _without_eyeballs(texture: np.ndarray, eyes: np.ndarray) -> np.ndarray:
    """Continues the lids inwards, so that no edge of the old iris shows beside the new one."""
    along = np.linspace(lids.CARUNCLE, 0.97, 16)
    openings = [_mask(np.concatenate(lids.Lids.of(eye).margins(along))) for eye in eyes]
    return cv2.inpaint(texture, openings[0] | openings[1], 2, cv2.INPAINT_TELEA)


def _opacity(texture: np.ndarray, marks: np.ndarray) -> np.ndarray:
    """Opaque on the face, and wherever hair, ears or neck differ from the studio's grey wall."""
    darkest, lightest = texture.min(axis=-1).astype(int), texture.max(axis=-1).astype(int)
    unlike_wall = np.maximum(8 * (165 - lightest), 20 * (lightest - darkest - 12))
    return np.maximum(unlike_wall.clip(0, 255).astype(np.uint8), _mask(marks[_FACE_OUTLINE]))


def _onto_head(marks: np.ndarray, on_head: np.ndarray) -> np.ndarray:
    def pairs(points: np.ndarray) -> np.ndarray:
        return np.stack([points.real, points.imag], axis=-1).reshape(-1, 2)

    crown = np.array([-70 - 60j, -90j, 70 - 60j])  # Hair hides the skull, so it stays as it is.
    matched = [marks[list(points)].mean() for points in heads.LANDMARKS.values()]
    spline = RBFInterpolator(
        pairs(np.r_[matched, crown]), pairs(np.r_[on_head, crown]), smoothing=5
    )
    grid = relief.places()
    return spline(pairs(grid)).reshape(*grid.shape, 2).astype(np.float32)
