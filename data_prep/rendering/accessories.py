"""What comes between the camera and the eyes: glasses and loose hair."""

import dataclasses

import cv2
import numpy as np

from ruda_jax.data_prep.rendering import relief
from ruda_jax.data_prep.rendering.canvas import Canvas, Patch, as_field, ramp


@dataclasses.dataclass(frozen=True)
class Glasses:
    """Lengths are mm in the head's frame, for the lens at +x.

    Attributes:
      centre: `[3]`, of the lens.
      radii: half its width and height.
      squareness: the exponent of its superellipse.
      taper: how much wider it is at the top.
      rims: the frame's thickness above and below the lens.
      wrap, tilt: how far back the lens leans per mm outwards, and per mm downwards.
      magnification: below 1 for the short-sighted.
    """

    centre: np.ndarray
    radii: tuple[float, float]
    squareness: float
    taper: float
    rims: tuple[float, float]
    wrap: float
    tilt: float
    magnification: float
    colour: np.ndarray

    @classmethod
    def random(cls, depth: np.ndarray, rng: np.random.Generator) -> "Glasses":
        uniform = rng.uniform
        width, height = uniform(22, 28), 11 + 12 * uniform() ** 1.5
        rim = uniform(0.6, 1.6) if rng.random() < 0.5 else uniform(2, 5.5)
        bridge = relief.surface_points(depth, np.array([-3j]))[0, 2]
        slipped = 8 * uniform() ** 2
        centre = [width + uniform(7, 10), uniform(-3, 4) + 0.4 * (height - 14) + slipped]
        return cls(
            centre=np.array([*centre, min(bridge, -14) - uniform(-1, 4) - 0.7 * slipped]),
            radii=(width, height),
            squareness=uniform(2, 5),
            taper=uniform(0, 0.15),
            rims=(rim, rim * uniform(0.6, 1) if rng.random() < 0.7 else 0.3),
            wrap=uniform(0.03, 0.16),
            tilt=uniform(-0.03, 0.22),
            magnification=1.03 - 0.2 * uniform() ** 1.5,
            colour=(0.03 + 0.9 * uniform() ** 4) * (1 - uniform(0, 0.35, 3) * (0.3, 0.8, 1)),
        )

    def frame(self, canvas: Canvas, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The shares of each pixel that are lens and frame, at places on the glasses' front."""
        (width, height), (middle, level, _) = self.radii, self.centre.tolist()
        down = (y - level) / height
        out = (np.abs(x) - middle) / width * (1 + self.taper * down.clip(-1, 1))
        radius = (np.abs(out) ** self.squareness + np.abs(down) ** self.squareness + 1e-6) ** (
            1 / self.squareness
        )
        beyond = (radius - 1) * np.hypot(out * width, down * height + 1e-3) / radius
        top, bottom = self.rims
        rim = canvas.between(beyond, 0, top + (bottom - top) * ramp(down + 0.6))
        bar = y - level + 0.5 * height - 0.02 * np.minimum(x * x, 100)
        joins = (beyond > 0) * canvas.inside(middle + width + 7 - np.abs(x))
        return canvas.inside(-beyond), np.maximum(rim, joins * canvas.between(bar, 0, top + 0.6))

    def meet(self, start: np.ndarray, rays: np.ndarray, behind: float = 0.0) -> np.ndarray:
        """The `[3, h, w]` points at which rays cross the front, or a surface `behind` it."""
        middle, level, z = self.centre.tolist()
        points = start + (z - start[2]) / rays[2] * rays
        lean = self.wrap * (np.abs(points[0]) - middle) + self.tilt * (points[1] - level)
        return points + (lean + behind) / rays[2] * rays


def draw_glasses(canvas: Canvas, face: Patch, glasses: Glasses, rng: np.random.Generator) -> None:
    (width, height), (middle, level, z) = glasses.radii, glasses.centre
    window = canvas.window_round(glasses.centre * (0, 1, 1), (middle + width + 9, height + 16, 9))
    patch, camera = face.within(window), as_field(canvas.origin)
    if canvas.to_lamp[2] < -0.3:
        shadow = glasses.frame(canvas, *glasses.meet(patch.points, as_field(canvas.to_lamp))[:2])[1]
        patch.pixels[...] *= 1 - rng.uniform(0, 0.5) * cv2.GaussianBlur(shadow, (0, 0), 1.3)

    front = glasses.meet(camera, patch.rays)
    lens, frame = glasses.frame(canvas, *front[:2])
    back = glasses.frame(canvas, *glasses.meet(camera, patch.rays, glasses.rims[0] + 1)[:2])[1]
    in_front = ramp(patch.points[2] - front[2] + 3)

    # A lens scales the view about its optical centre, which is often below the pupil.
    optical = canvas.project(np.array([[-32, level - 2, z], [32, level - 2, z]])).astype("f")
    rows, columns = np.mgrid[window].astype("f")
    x, y = np.where(front[0] < 0, as_field(optical[0]), as_field(optical[1]))
    x, y = x + (columns - x) / glasses.magnification, y + (rows - y) / glasses.magnification
    through = np.stack(
        [cv2.remap(c, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE) for c in face.pixels]
    )
    through = through * rng.uniform(0.8, 1) + _reflections(front[0], front[1] - float(level), rng)
    lens_edge = ramp(4 * cv2.GaussianBlur(frame + back, (0, 0), 0.8))
    through += rng.uniform(0, 0.5) ** 2 * lens_edge
    patch.pixels[...] += lens * in_front * (through - patch.pixels)

    edge, hinge = middle + width + 6, level - 0.5 * height + 1
    for side in (-1, 1):
        arm = np.array([[edge, hinge, z + glasses.wrap * width], [max(edge, 76), hinge, 75]])
        canvas.draw_rod(arm * (side, 1, 1), glasses.rims[0] + 1, glasses.colour, face.points[2])
    gleam = rng.uniform(0, 0.6) * ramp(_blotches(front[0], front[1], 8, rng) - 0.3)
    colour = as_field(glasses.colour) + gleam * ramp(2 * (frame - np.roll(frame, 1, axis=0)))
    patch.pixels[...] += np.maximum(frame, back) * in_front * (colour - patch.pixels)


def draw_fringe(canvas: Canvas, depth: np.ndarray, rng: np.random.Generator) -> None:
    """Locks that fall over the forehead, at times as far as the eyes."""
    locks, strands = rng.integers(3, 30), 24
    tips = rng.uniform(-75, 75, (locks, 1)) + 1j * rng.normal(rng.uniform(-42, -19), 6, (locks, 1))
    tips += 1j * ramp(np.abs(tips.real) / 20 - 2.6) * rng.uniform(0, 60)  # Longer at the temples.
    tips = tips + rng.normal(0, (2.5, 4), (locks, strands, 2)) @ [1, 1j]
    sweep = rng.normal(rng.normal(0, 15), 8, (locks, 1)) + rng.normal(0, 5, (locks, strands))
    share = np.linspace(1, 0, 6)
    paths = tips[..., None] + sweep[..., None] * share**1.6 - 60j * share
    points = relief.surface_points(depth, paths.ravel()).reshape(-1, len(share), 3)
    points[..., 2] = np.minimum.accumulate(points[..., 2], axis=1) - 4  # Hair hangs, from above.
    colour = (0.06 + 0.5 * rng.uniform() ** 3) * np.array([1, 0.8, 0.62])
    canvas.draw_strands(points, colour, 1.0)


def _reflections(x: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A veil and the images of windows or screens, alike in both lenses and tinted by a coating."""
    x = x - np.sign(x) * rng.uniform(22, 34)
    images = ramp((_blotches(x, y, rng.uniform(4, 14), rng) - rng.uniform(0.8, 2.6)) * 3)
    strength = 0.16 * rng.uniform() ** 2 + 0.6 * rng.uniform() ** 3 * images
    return as_field(rng.uniform(0.6, 1, 3)) * strength


def _blotches(x: np.ndarray, y: np.ndarray, mm: float, rng: np.random.Generator) -> np.ndarray:
    noise = rng.standard_normal((16, 16), np.float32)
    return cv2.remap(noise, x / mm, y / mm, cv2.INTER_CUBIC, borderMode=cv2.BORDER_WRAP)
