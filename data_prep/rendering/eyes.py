"""Eyeballs with an exact gaze, ray-traced behind their lids, and the lashes before them."""

import dataclasses

import numpy as np

from ruda_jax.data_prep.rendering import relief
from ruda_jax.data_prep.rendering.canvas import Canvas, Patch, as_field, dot, ramp, unit
from ruda_jax.data_prep.rendering.lids import Lids

# A schematic eye, in mm along the optical axis from the centre of rotation.
LIMBUS_MM = 10.5
_CORNEA_CENTRE_MM, _CORNEA_RADIUS_MM, _IRIS_MM = 5.5, 7.8, 9.8
_CORNEA_INDEX = 1.376


@dataclasses.dataclass(frozen=True)
class EyeLook:
    """What a person's two eyes share. Colours are RGB in [0, 1], and lengths are mm.

    Attributes:
      rim: the colour of the lids' wet edges.
      rim_mm: how much of the lower one shows from the front.
      ring: how much darker the iris is at its edge.
      limbus: the width over which the iris fades into the sclera.
      shadow: how dark the eyeball is just under the upper lid.
      shadow_mm: how far down that shadow reaches when the eye is at rest.
      veil: how brightly the lower cornea mirrors the cheek and the room.
      lash_lift: how far above straight ahead the lashes of an open eye point, in radians.
      glints: `[G, 5]`: each reflected lamp's direction, angular radius and brightness.
    """

    iris: np.ndarray
    sclera: np.ndarray
    rim: np.ndarray
    rim_mm: float
    iris_radius: float
    pupil_radius: float
    ring: float
    limbus: float
    shadow: float
    shadow_mm: float
    veil: float
    lash_length: float
    lash_lift: float
    lash_opacity: float
    glints: np.ndarray


@dataclasses.dataclass(frozen=True)
class Eye:
    """One eye at one moment, in the head's frame.

    Attributes:
      side: -1 on the left of a frontal picture, 1 on the right.
      centre: `[3]`, about which it turns.
      axis: `[3]` unit vector through the middle of the iris.
      lowered_mm: how far the upper lid is below its place at rest.
    """

    side: int
    centre: np.ndarray
    axis: np.ndarray
    lids: Lids
    lowered_mm: float


def draw_eyeball(canvas: Canvas, patch: Patch, eye: Eye, look: EyeLook) -> None:
    """Fills the opening between the lids, in a patch of the face round one eye."""
    along = eye.lids.along(eye.side * patch.points[0])
    (upper, lower), y = eye.lids.heights(along), patch.points[1]
    opening = canvas.between(y, upper, lower) * ramp((along - eye.lids.caruncle) / 0.07 + 0.8)

    origin = canvas.origin - eye.centre
    hit = _meet_sphere(origin, patch.rays, float(np.hypot(LIMBUS_MM, look.iris_radius)))
    colour, glint = _colour(canvas, origin, patch.rays, hit, eye.axis, look)

    # The opening includes the lids' wet edges, and shows more of one from above or below.
    height = hit[1] + float(eye.centre[1])
    on_rim = 1 - canvas.between(height, upper + 0.3 * look.rim_mm, lower - look.rim_mm)
    colour += on_rim * (as_field(look.rim) - colour)
    reach = look.shadow_mm * np.exp(0.12 * eye.lowered_mm).clip(0.5, 2).item()
    under_lid = np.exp(-np.maximum(height - upper, 0) / reach)
    shade = (1 - look.shadow * under_lid) * (1 - 0.55 * ramp((along - 0.72) / 0.28) ** 2)
    colour = colour * (shade * patch.light) + glint * (1 - on_rim) * (1 - under_lid)
    patch.pixels[...] += opening * (colour - patch.pixels)


def draw_lashes(
    canvas: Canvas, depth: np.ndarray, eye: Eye, look: EyeLook, rng: np.random.Generator
) -> None:
    """The upper lashes, which swing down with their lid and then hide part of the eye."""
    along = rng.uniform(0.15, 1, 60)
    margin = eye.lids.margins(along)[0]
    roots = relief.surface_points(depth, eye.side * margin.real + 1j * (margin.imag - 0.3))
    lift = look.lash_lift - eye.lowered_mm / LIMBUS_MM + rng.normal(0, 0.15, (len(along), 1))
    lift = lift + np.array([0, -0.35, 0, 0.45])  # They leave the lid low, and curl up.
    fan = eye.side * (1.3 * along[:, None] - 0.5 + rng.normal(0, 0.15, (len(along), 1)))
    steps = np.stack([np.sin(fan) + 0 * lift, -np.sin(lift), -np.cos(lift) * np.cos(fan)], axis=-1)
    lengths = look.lash_length * np.sin(2.3 * along) * rng.uniform(0.6, 1.1, len(along))
    steps *= lengths[:, None, None] * np.array([0, 1, 1, 1])[:, None] / 3
    canvas.draw_strands(roots[:, None] + steps.cumsum(axis=1), 0.25 * look.rim, look.lash_opacity)


def _meet_sphere(origin: np.ndarray, rays: np.ndarray, radius: float) -> np.ndarray:
    """Where rays meet a sphere about zero, or pass nearest to it."""
    start = as_field(origin)
    nearest = start - (start * rays).sum(axis=0) * rays
    return nearest - np.sqrt(np.maximum(radius**2 - dot(nearest, nearest), 0)) * rays


def _colour(
    canvas: Canvas,
    origin: np.ndarray,
    rays: np.ndarray,
    hit: np.ndarray,
    axis: np.ndarray,
    look: EyeLook,
) -> tuple[np.ndarray, np.ndarray]:
    """The eyeball's `[3, h, w]` colour, and the `[h, w]` light that its cornea mirrors."""
    forwards = as_field(axis)
    ahead = (hit * forwards).sum(axis=0)
    off_axis = np.sqrt(np.maximum(dot(hit, hit) - np.maximum(ahead, 0) ** 2, 0))
    on_iris = ramp((look.iris_radius - off_axis) / max(look.limbus, canvas.pixel_mm) + 0.5)

    # The cornea bends each ray before it reaches the iris, which shifts and enlarges the pupil.
    cornea = _meet_sphere(origin - _CORNEA_CENTRE_MM * axis, rays, _CORNEA_RADIUS_MM)
    normals = cornea / np.sqrt(dot(cornea, cornea))
    cosine, ratio = -dot(normals, rays), 1 / _CORNEA_INDEX
    bent = ratio * rays + (ratio * cosine - np.sqrt(1 - ratio**2 * (1 - cosine**2))) * normals
    cornea += (_CORNEA_CENTRE_MM - _IRIS_MM) * forwards
    onward = np.minimum((bent * forwards).sum(axis=0), -0.1)
    seen = cornea - (cornea * forwards).sum(axis=0) / onward * bent
    radius = np.sqrt(dot(seen, seen))

    # Focused by the cornea, the light gathers on the side of the iris away from the lamp.
    lit = 1 - 0.05 * (seen * as_field(canvas.to_lamp)).sum(axis=0).clip(-6, 6)
    lit *= 1 - look.ring * ramp((off_axis - look.iris_radius) / 1.5 + 1.2)
    iris = as_field(look.iris) * lit
    iris += canvas.inside(look.pupil_radius - radius) * (0.06 - iris)
    sclera = as_field(look.sclera)

    mirrored = rays + 2 * cosine * normals
    glint = look.veil * ramp(mirrored[1] + 0.5)
    blur = (canvas.pixel_mm / _CORNEA_RADIUS_MM) ** 2  # Fainter and wider below a pixel.
    for *direction, size, brightness in look.glints.tolist():
        miss = 1 - (mirrored * as_field(unit(np.array(direction)))).sum(axis=0)
        spread = size**2 / 2 + blur
        glint += brightness * size**2 / 2 / spread * np.exp(-(np.minimum(miss / spread, 5) ** 2))
    return sclera + on_iris * (iris - sclera), glint * on_iris
