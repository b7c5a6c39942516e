"""A head as a relief: maps over its frontal view, how rays meet them, and how light falls on them.

Lengths are mm in the head's frame: x to the right of a frontal picture, y down, z into the skull,
from the middle of the four eye corners. A point of the frontal view is the complex `x + iy`.
"""

import cv2
import numpy as np

from ruda_jax.data_prep.rendering.canvas import Canvas, Light, ramp

LEFT, TOP, WIDTH, HEIGHT = -120.0, -110.0, 240.0, 260.0
CELL = 2.0  # Of every map but the photograph.
BACK = 95.0  # The depth of all that lies beyond the head's outline.

# Depths at which rays are tested: closely spaced where the nose can hide an eye.
_LEVELS = np.concatenate([np.arange(-60, 20, 4), np.linspace(20, BACK + 25, 9)]).astype("f")
_TO_CEILING = np.array([0, -0.85, -0.53], np.float32)


def places(cell: float = CELL) -> np.ndarray:
    """The middle of each cell of a map: complex `[HEIGHT / cell, WIDTH / cell]`."""
    rows, columns = np.ogrid[: round(HEIGHT / cell), : round(WIDTH / cell)]
    return (LEFT + (columns + 0.5) * cell + 1j * (TOP + (rows + 0.5) * cell)).astype(np.complex64)


def to_cells(points: np.ndarray, cell: float = CELL) -> np.ndarray:
    """The `[..., 2]` column and row of complex points."""
    return np.stack([points.real - LEFT, points.imag - TOP], axis=-1) / cell - 0.5


def look_up(chart: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Bilinear samples of a map, `[H, W]` or `[H, W, C]`, at `[h, w]` places."""
    scale = chart.shape[1] / WIDTH
    columns, rows = x * scale - (LEFT * scale + 0.5), y * scale - (TOP * scale + 0.5)
    return cv2.remap(chart, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def surface_points(depth: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Complex `[N]` points of the frontal view, as `[N, 3]` on the relief."""
    x, y = np.array([[points.real], [points.imag]], np.float32)
    return np.concatenate([x, y, look_up(depth, x, y)]).T


def blur(chart: np.ndarray, mm: float) -> np.ndarray:
    return cv2.GaussianBlur(chart, (0, 0), mm * chart.shape[1] / WIDTH)


def trace(canvas: Canvas, depth: np.ndarray) -> np.ndarray:
    """The `[3, h, w]` point at which each of the canvas's rays first meets the relief."""
    slope = canvas.rays[:2] / np.maximum(canvas.rays[2], 0.05)
    start = canvas.origin[:2, None, None].astype("f") - np.float32(canvas.origin[2]) * slope

    def clearance(z: np.ndarray) -> np.ndarray:
        return look_up(depth, *(start + z * slope)) - z

    levels = _LEVELS[np.searchsorted(_LEVELS, depth.min()).clip(1) - 1 :]
    passed, clear = np.zeros(slope.shape[1:], np.uint8), np.ones(slope.shape[1:], bool)
    for level in levels[1:-1]:
        clear &= clearance(level) > 0
        passed += clear
    near, gap = levels[passed], np.diff(levels)[passed]
    for _ in range(2):
        gap /= 2
        near += gap * (clearance(near + gap) > 0)
    before, after = clearance(near), clearance(near + gap)
    z = near + gap * ramp(before / np.maximum(before - after, 1e-3))
    return np.concatenate([start + z * slope, z[None]])


def illuminate(
    depth: np.ndarray,
    light: Light,
    to_lamp: np.ndarray,
    to_camera: np.ndarray,
    softness: float,
    overhead: float,
) -> np.ndarray:
    """`[H, W, 3]`: the ambient light, the lamp's light and the lamp's sheen on each cell.

    Args:
      to_lamp, to_camera: `[3]` unit vectors.
      softness: the width of a shadow's edge, as a slope.
      overhead: the share of the ambient light that comes from the ceiling.
    """
    down, right = np.gradient(depth, np.float32(CELL))
    normals = np.stack([right, down, -np.ones_like(depth)], axis=-1)
    normals /= np.sqrt(1 + right * right + down * down)[..., None]
    hollow = np.minimum(depth, 30)
    open_sky = 1 - 0.08 * (hollow - cv2.blur(hollow, (15, 15))).clip(-1, 7)
    from_ceiling = _unshadowed(depth, _TO_CEILING, 2.5) * ramp(0.8 * normals @ _TO_CEILING + 0.3)
    ambient = light.ambient * open_sky * (1 + overhead * (1.8 * from_ceiling - 1))

    halfway = (to_lamp + to_camera) / np.linalg.norm(to_lamp + to_camera)
    lamp = light.lamp * _unshadowed(depth, to_lamp, softness)
    diffuse = lamp * ramp(0.9 * normals @ to_lamp.astype("f") + 0.1)
    sheen = lamp * np.exp(22 * (normals @ halfway.astype("f") - 1))
    return np.stack([ambient, diffuse, sheen], axis=-1)


def _unshadowed(depth: np.ndarray, to_lamp: np.ndarray, softness: float) -> np.ndarray:
    """The share of the lamp that each cell sees over the brows and the nose."""
    sideways = np.hypot(*to_lamp[:2]) + 1e-6
    horizon = np.full_like(depth, -9)
    for reach in (4, 8, 13, 19, 27):
        shift = np.c_[np.eye(2), -reach / CELL * to_lamp[:2] / sideways]
        nearer = cv2.warpAffine(depth, shift, depth.shape[::-1], borderMode=cv2.BORDER_REPLICATE)
        np.maximum(horizon, (depth - nearer) / reach, out=horizon)
    return blur(ramp((float(-to_lamp[2] / sideways) - horizon) / softness + 0.5), 1.5)
