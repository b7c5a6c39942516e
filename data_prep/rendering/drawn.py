"""Renders a 3D face with exactly known gaze through any pinhole camera, from no assets.

Each iris is a flat disc at right angles to the gaze, `eyeball_radius` from the centre of its
eyeball. The eyes are parallel. Heads may turn about 35 degrees from the camera and roll freely.
"""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from ruda_jax.data_prep.rendering.canvas import (
    Canvas,
    Ellipsoid,
    Light,
    Patch,
    Vector,
    as_field,
    dot,
    ramp,
    unit,
)
from ruda_jax.data_prep.rendering.identity import EYE_LEVEL, Identity

_SCLERA = (0.97, 0.95, 0.93)
_BLACK = (0.04, 0.03, 0.03)
_GLINT = (1.2, 1.2, 1.2)
_SHADOW = (0.62, 0.5, 0.48)  # Multiplies the skin's colour; shadows on skin are warm.
_BLUSH = (1.0, 0.78, 0.8)
_MIRROR = np.array([[-1, 1, 1], [1, 1, 1]])


class Landmarks(NamedTuple):
    """Camera-frame points in mm. Pairs are `[2, 3]`, left in an upright picture first."""

    eyes: np.ndarray  # The middle of each opening.
    eyeballs: np.ndarray  # The centres about which they turn.
    nose_tip: np.ndarray
    mouth_corners: np.ndarray


@dataclasses.dataclass(frozen=True)
class Face:
    """A person in front of a camera (x right, y down, z forward).

    Attributes:
      identity: who it is.
      rotation: `[3, 3]`, head to camera; the unit matrix faces the camera.
      position: `[3]` mm, the face centre.
      gaze: `[3]` unit vector.
    """

    identity: Identity
    rotation: np.ndarray
    position: np.ndarray
    gaze: np.ndarray

    def landmarks(self) -> Landmarks:
        person, nose = self.identity, self.identity.nose_ball
        in_head = (
            _MIRROR * person.eye,
            _MIRROR * person.eyeball,
            np.array(nose.front(*nose.centre[:2])),
            _MIRROR * person.mouth_corner,
        )
        return Landmarks(*(points @ self.rotation.T + self.position for points in in_head))


def orientation(yaw: float, pitch: float) -> np.ndarray:
    """The rotation of a head without roll that faces along these gaze angles, its own -z."""
    cos_y, sin_y, cos_p, sin_p = math.cos(yaw), math.sin(yaw), math.cos(pitch), math.sin(pitch)
    turn = np.array([[cos_y, 0, sin_y], [0, 1, 0], [-sin_y, 0, cos_y]])
    return turn @ np.array([[1, 0, 0], [0, cos_p, sin_p], [0, -sin_p, cos_p]])


def render(face: Face, intrinsics: np.ndarray, background: np.ndarray, light: Light) -> np.ndarray:
    """Draws a face over a picture.

    Args:
      face: what to draw.
      intrinsics: `[3, 3]` camera matrix; pixel centres are at whole numbers, as in OpenCV.
      background: uint8 `[H, W, 3]` RGB, which also sets the size.
      light: what falls on the face.

    Returns:
      uint8 `[H, W, 3]` RGB.
    """
    person = face.identity
    canvas = Canvas(background, intrinsics, face.rotation, face.position, light)
    hair = _draw_hair_behind(canvas, person)
    _draw_body(canvas, person)
    _draw_ears(canvas, person)
    head = canvas.add(person.head)
    head.paint(person.skin)
    _draw_contours(head, person)
    _draw_brows(canvas, head, person)
    _draw_eyes(canvas, head, person, face.gaze @ face.rotation)
    _draw_mouth(canvas, head, person)
    _draw_nose(canvas, person)
    _draw_hair_in_front(canvas, hair, person)
    return canvas.photograph()


def _spot(x: np.ndarray, y: np.ndarray, width: float, height: float) -> np.ndarray:
    """A soft mound that is 1 at the origin and ends on an ellipse with these radii."""
    return np.maximum(1 - (x / width) ** 2 - (y / height) ** 2, 0) ** 2


def _tint(colour: Vector, factor: Vector | float) -> np.ndarray:
    return np.multiply(colour, factor)


def _draw_hair_behind(canvas: Canvas, person: Identity) -> Patch:
    """Draws all the hair as a backdrop, and returns the shell round the skull for its fringe."""
    width, height, _ = person.head.radii
    shadowed = _tint(person.hair, 0.75)
    if person.hair_length:
        reach = (person.hair_length + 90) / 2
        mane = Ellipsoid((0, EYE_LEVEL - 90 + reach, 100), (width + 17, reach, 62))
        canvas.add(mane, solid=False).paint(shadowed)
    shell = canvas.add(Ellipsoid((0, -46, 74), (width + 10, height - 18, 88)), solid=False)
    shell.paint(shadowed)
    return shell


def _draw_body(canvas: Canvas, person: Identity) -> None:
    canvas.add(Ellipsoid((0, 235, 85), (200, 125, 95))).paint(person.shirt)
    neck = canvas.add(Ellipsoid((0, 85, 72), (0.66 * person.head.radii[0], 110, 46)))
    neck.paint(person.skin)
    neck.paint(_tint(person.skin, _SHADOW), 0.7 * ramp((125 - neck.points[1]) / 50))


def _draw_ears(canvas: Canvas, person: Identity) -> None:
    width = person.head.radii[0]
    for side in (-1, 1):
        ear = canvas.add(Ellipsoid((side * (width + 2), -6, 66), (10, 24, 14), lean=0.15))
        ear.paint(person.skin)
        hollow = _spot(side * ear.points[0] - width - 5, ear.points[1] + 6, 8, 20)
        ear.paint(_tint(person.skin, _SHADOW), 0.7 * hollow)


def _draw_contours(head: Patch, person: Identity) -> None:
    """Paints the hollows and cheeks that one ellipsoid lacks."""
    x, y = np.abs(head.points[0]), head.points[1]
    sockets = _spot(x - person.eye_x + 4, y - EYE_LEVEL + 2, 27, 21)
    under_nose = _spot(x, y - person.nose_ball.centre[1] - 6, 24, 11)
    under_lip = _spot(x, y - person.mouth_y - person.lip_height - 3, 20, 7)
    head.paint(_tint(person.skin, _BLUSH), 0.4 * _spot(x - 40, y - 12, 28, 28))
    head.paint(_tint(person.skin, _SHADOW), 0.42 * sockets + 0.6 * under_nose + 0.3 * under_lip)


def _draw_brows(canvas: Canvas, head: Patch, person: Identity) -> None:
    level = EYE_LEVEL - person.brow_height
    patch = head.rows_between(level - 5, level + 9)
    along = (np.abs(patch.points[0]) - person.eye_x - 2) / 21  # -1 by the nose, 1 at the temple.
    below = patch.points[1] - level - person.brow_arch * (along + 0.15) ** 2
    half = person.brow_thickness / 2 * np.sqrt(ramp(4 * (1 + along)) * ramp(1.1 * (1 - along)))
    patch.paint(_tint(person.hair, 0.7), 0.9 * canvas.between(below, -half, half))


def _draw_eyes(canvas: Canvas, head: Patch, person: Identity, gaze: np.ndarray) -> None:
    """Draws both eyes at once. `gaze` is in the head's frame."""
    size = person.eye_size
    patch = head.rows_between(EYE_LEVEL - 18, EYE_LEVEL + 15)
    outwards = np.abs(patch.points[0]) - person.eye_x
    height = EYE_LEVEL - patch.points[1] - person.eye_slant * outwards
    along = outwards / (16.5 * size)
    arch = np.maximum(1 - along * along, 0)
    raised = -float(gaze[1]) * person.eyeball_radius
    upper = (6.5 * size * person.eye_opening + 0.62 * raised) * arch**0.75 * (1 - 0.12 * along)
    lower = (-6.4 * size * person.eye_opening + 0.38 * raised) * arch * (1 + 0.15 * along)
    ends = ramp(4 * (1.1 - np.abs(along)))

    crease = 0.75 * upper + 4.8 * ends
    lines = canvas.between(height, crease, crease + 0.9 * ends)
    lines += canvas.between(height, lower - 0.8 * ends, lower)
    patch.paint(_tint(person.skin, _SHADOW), 0.7 * lines)

    eyeballs = patch._replace(pixels=as_field(_SCLERA) * (0.45 + 0.55 * patch.light))
    _draw_irises(canvas, eyeballs, person, gaze)
    shade = (0.78 + 0.22 * arch) * (0.75 + 0.25 * ramp((upper - height) / 3.5))
    opening = patch.visible * canvas.between(height, lower, upper)
    patch.pixels[...] += opening * (eyeballs.pixels * shade - patch.pixels)
    patch.paint(_BLACK, 0.9 * canvas.between(height, upper, upper + ends * (1.3 + 0.5 * along)))


def _draw_irises(canvas: Canvas, patch: Patch, person: Identity, gaze: np.ndarray) -> None:
    radius = 6.9 * person.eye_size
    left, right = _MIRROR * person.eyeball + person.eyeball_radius * gaze - canvas.origin
    to_iris = np.where(patch.points[0] < 0, as_field(left), as_field(right))
    normal = as_field(gaze)
    distance = (to_iris * normal).sum(0) / np.minimum((patch.rays * normal).sum(0), -0.05)
    offset = distance * patch.rays - to_iris
    from_centre = np.sqrt(dot(offset, offset))
    patch.paint(_tint(person.iris, 0.5), canvas.inside(radius - from_centre))
    patch.paint(person.iris, canvas.inside(0.84 * radius - from_centre))
    patch.paint(_BLACK, canvas.inside(0.42 * radius - from_centre))

    # The cornea mirrors the lamp where it faces halfway between the lamp and the camera.
    halfway = unit(canvas.to_lamp + unit(canvas.origin))
    to_glint = to_iris + as_field(5 * (halfway - gaze))
    miss = to_glint - dot(to_glint, patch.rays) * patch.rays
    spread = 0.9 + canvas.pixel_mm**2 / 3  # Wider and fainter when it is smaller than a pixel.
    patch.paint(_GLINT, 0.9 / spread * np.exp(-np.minimum(dot(miss, miss) / spread, 20)))


def _draw_mouth(canvas: Canvas, head: Patch, person: Identity) -> None:
    patch = head.rows_between(person.mouth_y - 9, person.mouth_y + 10)
    along = patch.points[0] / person.mouth_x
    arch = np.maximum(1 - along * along, 0)
    below = patch.points[1] - person.mouth_y + person.smile * along * along
    cupids_bow = 1 - 0.25 * ramp(1 - 5 * np.abs(along))
    upper, lower = -0.75 * person.lip_height * arch * cupids_bow, person.lip_height * arch**0.8
    patch.paint(person.lips, canvas.between(below, upper, lower))
    patch.paint(person.skin, 0.4 * _spot(along, below - 0.5 * person.lip_height, 0.5, 2.5))
    gap = 0.6 * ramp(8 * (1.1 - np.abs(along)))
    patch.paint(_tint(person.lips, 0.4), canvas.between(below, -gap, gap))


def _draw_nose(canvas: Canvas, person: Identity) -> None:
    size, ball = person.nose_size, person.nose_ball
    _, y, z = ball.centre
    bridge = Ellipsoid((0, y - 16, z + 10), (11.5 * size, 29, 13 * size), lean=0.42)
    wings = Ellipsoid((0, y + 1.5, z + 4), (17 * size, 8 * size, 11))
    canvas.add(bridge, merge_mm=13).paint(person.skin)
    patch = canvas.add(wings, merge_mm=5)
    patch.paint(person.skin)
    across, down = np.abs(patch.points[0]) - 9 * size, patch.points[1] - y - 6.5 * size
    patch.paint(_tint(person.lips, 0.35), 0.8 * _spot(across, down, 6, 3.2))
    canvas.add(ball, merge_mm=4).paint(person.skin)


def _draw_hair_in_front(canvas: Canvas, shell: Patch, person: Identity) -> None:
    x, y, z = shell.points
    from_parting = x - person.parting_x
    sweep = from_parting / (np.copysign(person.head.radii[0], from_parting) - person.parting_x)
    hairline = EYE_LEVEL - person.fringe * (1 - 0.25 * sweep - 0.5 * np.minimum(sweep**2, 1) ** 2)
    hairline += 0.8 * np.maximum(z - 75, 0)
    phase = 60 * np.arctan2(from_parting, y + 125)
    strands = np.sin(phase) * np.sin(0.37 * phase) / max(canvas.pixel_mm, 1)
    shiny = shell._replace(light=shell.light * (1 + 0.16 * strands))
    shiny.paint(person.hair, canvas.inside(0.7 * (hairline - y)))
