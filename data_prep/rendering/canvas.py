"""A small ray caster: ellipsoids seen through a pinhole camera, and paint laid on them.

Everything is in the head's frame, in mm. Edges fade over one pixel, so one ray per pixel is enough.
Arrays are channels first and cover only the pixels a shape can reach, which keeps NumPy fast.
"""

import dataclasses
import itertools
import math
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike

Vector = tuple[float, float, float]
Window = tuple[slice, slice]

_FAR = 1e6
_BOX = np.array(list(itertools.product((-1, 1), repeat=3)))


@dataclasses.dataclass(frozen=True)
class Light:
    """One soft lamp and an even glow. `direction` points at the lamp, in the camera frame."""

    direction: Vector = (0.0, -0.4, -1.0)
    lamp: float = 0.5
    ambient: float = 0.55


@dataclasses.dataclass(frozen=True)
class Ellipsoid:
    """Upright, except that it shears `lean` mm forwards (-z) for each mm downwards."""

    centre: Vector
    radii: Vector
    lean: float = 0.0

    def front(self, x: float, y: float) -> Vector:
        """The point of the forward-facing surface at `(x, y)`."""
        across, down = x - self.centre[0], y - self.centre[1]
        bulge = (1 - (across / self.radii[0]) ** 2 - (down / self.radii[1]) ** 2) ** 0.5
        return x, y, self.centre[2] - self.radii[2] * bulge - self.lean * down

    def to_unit_sphere(self) -> np.ndarray:
        """The `[3, 3]` matrix that takes offsets from the centre onto a unit sphere."""
        x, y, z = self.radii
        return np.array([[1 / x, 0, 0], [0, 1 / y, 0], [0, self.lean / z, 1 / z]], np.float32)


class Patch(NamedTuple):
    """What a rectangle of pixels sees of one surface.

    Attributes:
      pixels: `[3, h, w]`, a view into the canvas.
      rays: `[3, h, w]` unit directions.
      points: `[3, h, w]` where the rays meet the surface, or pass nearest to it.
      light: `[h, w]` brightness there.
      visible: `[h, w]` share of each pixel that shows the surface.
    """

    pixels: np.ndarray
    rays: np.ndarray
    points: np.ndarray
    light: np.ndarray
    visible: np.ndarray

    def paint(self, colour: ArrayLike, opacity: np.ndarray | float = 1.0) -> None:
        """Lays an RGB colour on the surface, in the light that falls there."""
        change = as_field(colour) * self.light
        change -= self.pixels
        change *= self.visible * opacity
        self.pixels[...] += change

    def rows_between(self, top: float, bottom: float) -> "Patch":
        """The rows of pixels that show the surface from height `top` down to `bottom`."""
        heights = self.points[1]
        found = ((heights > top) & (heights < bottom) & (self.visible > 0)).any(1).nonzero()[0]
        rows = slice(max(found[0] - 1, 0), found[-1] + 2) if found.size else slice(0)
        return self.within((rows, slice(None)))

    def within(self, window: Window) -> "Patch":
        return Patch(*(field[..., *window] for field in self))


class Canvas:
    """An image with a depth buffer.

    Attributes:
      pixels: `[3, H, W]` RGB, on which 1 is white.
      rays: `[3, H, W]` unit directions.
      origin: `[3]`, where the camera is.
      to_lamp: `[3]` unit vector.
      pixel_mm: the width of a pixel at the face.
    """

    def __init__(
        self,
        background: np.ndarray,
        intrinsics: np.ndarray,
        rotation: np.ndarray,
        position: np.ndarray,
        light: Light,
    ) -> None:
        """Starts from uint8 `[H, W, 3]`. `rotation` and `position` take head to camera."""
        height, width = background.shape[:2]
        self.pixels = background.transpose(2, 0, 1).astype(np.float32, order="C") / 255
        self.origin = -position @ rotation
        self.to_lamp = unit(light.direction @ rotation)
        self.pixel_mm = float(position[2] / intrinsics[0, 0])
        self.light = light
        self._projection = intrinsics @ rotation
        self._depth = np.full((height, width), _FAR, np.float32)
        grid = np.ones((3, height, width), np.float32)
        grid[0], grid[1] = np.arange(width), np.arange(height)[:, None]
        rays = _transform(np.linalg.inv(self._projection).astype(np.float32), grid)
        self.rays = rays / np.sqrt(dot(rays, rays))

    def inside(self, margin: np.ndarray) -> np.ndarray:
        """The share of each pixel within an edge, from how many mm within it its centre is."""
        return ramp(margin / self.pixel_mm + 0.5)

    def between(self, value: np.ndarray, low: ArrayLike, high: ArrayLike) -> np.ndarray:
        """The share of each pixel in a stripe. One thinner than a pixel fades, and never breaks."""
        return np.maximum(self.inside(value - low) - self.inside(value - high), 0)

    def add(self, shape: Ellipsoid, merge_mm: float = 2.0, solid: bool = True) -> Patch:
        """Places a shape, not yet painted.

        Args:
          shape: where it is.
          merge_mm: the depth over which it melts into earlier shapes.
          solid: whether it hides later shapes that lie behind it.
        """
        window = self._window(shape)
        rays, depth = self.rays[:, *window], self._depth[window]
        matrix = shape.to_unit_sphere()
        start, steps = as_field(matrix @ (self.origin - shape.centre)), _transform(matrix, rays)
        step_squared = dot(steps, steps)
        to_nearest = -(start * steps).sum(0) / step_squared
        nearest = start + to_nearest * steps
        miss_squared = dot(nearest, nearest)
        half_chord = np.sqrt(np.maximum(1 - miss_squared, 0) / step_squared)
        distance = to_nearest - half_chord
        normals = _transform(matrix.T, nearest - half_chord * steps)
        steepness = np.sqrt(dot(normals, normals))
        visible = self.inside((1 - np.sqrt(miss_squared)) / steepness)
        visible *= ramp((depth - distance) / merge_mm)
        if solid:
            np.copyto(depth, distance, where=visible > 0.5)
        facing = (as_field(self.to_lamp) * normals).sum(0) / steepness
        # The lamp wraps a little way round the shape, as a large one does.
        light = self.light.ambient + self.light.lamp * ramp(0.8 * facing + 0.2)
        points = as_field(self.origin) + distance * rays
        return Patch(self.pixels[:, *window], rays, points, light, visible)

    def project(self, points: np.ndarray) -> np.ndarray:
        """The `[..., 2]` column and row of `[..., 3]` points."""
        pixels = (points - self.origin) @ self._projection.T
        return pixels[..., :2] / pixels[..., 2:]

    def window_round(self, centre: np.ndarray, radii: ArrayLike) -> Window:
        """The rows and columns that an upright box covers; at least one of each."""
        return self._window_of(self.project(centre + _BOX * radii))

    def draw_strands(self, paths: np.ndarray, colour: ArrayLike, opacity: float) -> None:
        """Draws `[N, K, 3]` hairs over everything, each a quarter of a pixel wide."""
        pixels = self.project(paths)
        rows, columns = window = self._window_of(pixels.reshape(-1, 2))
        height, width = self._depth[window].shape
        fine = np.zeros((4 * height, 4 * width), np.uint8)
        lines = 4 * (pixels - (columns.start, rows.start)) + 2
        cv2.polylines(fine, list(lines.astype(np.int32)), False, 255)
        cover = cv2.resize(fine, (width, height), interpolation=cv2.INTER_AREA)
        view = self.pixels[:, *window]
        view += cover * np.float32(opacity / 255) * (as_field(colour) - view)

    def draw_rod(self, ends: np.ndarray, mm: float, colour: ArrayLike, surface: np.ndarray) -> None:
        """Draws a rod between `[2, 3]` ends, where it is in front of the `[H, W]` surface's z."""
        window = self._window_of(self.project((ends[:, None] + mm * _BOX).reshape(-1, 3)))
        rays, start, axis = self.rays[:, *window], ends[0] - self.origin, ends[1] - ends[0]

        def across(vector: np.ndarray) -> np.ndarray:
            return as_field(vector) - (as_field(vector) * rays).sum(0) * rays

        miss, step = across(start), across(axis)
        share = ramp(-dot(miss, step) / (dot(step, step) + 1e-6))
        miss += share * step
        cover = self.inside(mm / 2 - np.sqrt(dot(miss, miss)))
        cover *= surface[window] > ends[0, 2] + share * axis[2]
        view = self.pixels[:, *window]
        view += cover * (as_field(colour) - view)

    def photograph(self) -> np.ndarray:
        """The picture so far, as uint8 `[H, W, 3]`."""
        return (ramp(self.pixels) * 255 + 0.5).transpose(1, 2, 0).astype(np.uint8, order="C")

    def _window_of(self, pixels: np.ndarray) -> Window:
        last = np.subtract(self._depth.shape[::-1], 1)
        left, top = pixels.min(axis=0).clip(0, last).astype(int)
        right, bottom = (pixels.max(axis=0) + 1).clip(0, last).astype(int)
        return slice(top, bottom + 1), slice(left, right + 1)

    def _window(self, shape: Ellipsoid) -> Window:
        """The rows and columns that a shape covers, from the dual conic of its outline."""
        x, y, z = shape.radii
        axes = self._projection @ [[x, 0, 0], [0, y, 0], [0, -shape.lean * y, z]]
        centre = self._projection @ (shape.centre - self.origin)
        conic = (centre[:, None] * centre - axes @ axes.T).tolist()
        scale = conic[2][2]
        if scale <= 0:  # The shape reaches behind the camera, so its outline is unbounded.
            return slice(None), slice(None)

        def span(axis: int) -> slice:
            middle = conic[axis][2] / scale
            half = math.sqrt(middle**2 - conic[axis][axis] / scale)
            return slice(max(int(middle - half), 0), max(int(middle + half) + 2, 0))

        return span(1), span(0)


def as_field(vector: ArrayLike) -> np.ndarray:
    """Shapes one vector or colour to broadcast against `[3, h, w]`."""
    return np.asarray(vector, np.float32)[:, None, None]


def dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The scalar product of two `[3, h, w]` fields."""
    return np.einsum("chw,chw->hw", a, b)


def ramp(values: np.ndarray) -> np.ndarray:
    """Clips to [0, 1], without the overhead of `np.clip`."""
    return np.minimum(np.maximum(values, 0), 1)


def unit(vector: np.ndarray) -> np.ndarray:
    return vector / np.sqrt(vector @ vector)


def _transform(matrix: np.ndarray, field: np.ndarray) -> np.ndarray:
    return np.einsum("ij,jhw->ihw", matrix, field)
