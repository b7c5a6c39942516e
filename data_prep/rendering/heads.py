"""ICT-FaceKit's morphable head (Li et al. 2020), as reliefs."""

import dataclasses
import functools
import pathlib

import cv2
import numpy as np

from ruda_jax.data_prep.rendering import relief
from ruda_jax.errors import UserError

IDENTITIES = [f"identity{index:03d}" for index in range(40)]
EXPRESSIONS = {
    "smile": ["mouthSmile_L", "mouthSmile_R", "cheekRaiser_L", "cheekRaiser_R"],
    "raised brows": ["browInnerUp_L", "browInnerUp_R", "browOuterUp_L", "browOuterUp_R"],
    "frown": ["browDown_L", "browDown_R"],
    "sneer": ["noseSneer_L", "noseSneer_R"],
    "open jaw": ["jawOpen"],
    "pucker": ["mouthPucker"],
}
# Landmark vertices from ICT-FaceKit's README, and the London template's points at the same places.
LANDMARKS = {
    **{1507: (18,), 1528: (22,), 3742: (23,), 3721: (27,)},  # Eye corners.
    **{1542: (19, 20), 1537: (20, 21), 3751: (24, 25), 3756: (25, 26)},  # Upper lids.
    **{1511: (28, 29), 1518: (29, 30), 3732: (31, 32), 3725: (32, 33)},  # Lower lids.
    **{1914: (73, 74), 1401: (76, 75), 3615: (77, 78), 4114: (79, 80)},  # Brows.
    **{978: (51, 57), 1140: (64,), 1147: (55,), 3360: (69,)},  # Nose.
    **{5708: (87,), 0: (90,), 6213: (93,), 5518: (106,)},  # Mouth.
    **{1225: (109,), 367: (125,), 1722: (127,), 966: (129,)},  # Jaw.
    **{3927: (131,), 2608: (133,), 3443: (112,)},
}
_MEAN = "generic_neutral_mesh"
_VERTEX_COUNT = 26_719
_OUTER_PARTS = np.r_[:11248, 13294:14062, 21451:22221, 23021:23791]  # Skin, sockets and scleras.


@dataclasses.dataclass(frozen=True)
class Heads:
    """Maps over the mean head's frontal view, in mm.

    Attributes:
      depth: `[H, W]` of the mean head.
      identities: `[M, H, W]` changes of depth, each one standard deviation.
      expressions: `[E, H, W, 3]` movements of the skin, in the order of `EXPRESSIONS`.
      landmarks: complex, in the order of `LANDMARKS`.
    """

    depth: np.ndarray
    identities: np.ndarray
    expressions: np.ndarray
    landmarks: np.ndarray


def files(folder: pathlib.Path) -> dict[str, pathlib.Path]:
    """The meshes that are used, by name, in ICT-FaceKit's folder or its `FaceXModel`."""
    if (folder / "FaceXModel").is_dir():
        folder /= "FaceXModel"
    names = [_MEAN, *IDENTITIES, *(name for parts in EXPRESSIONS.values() for name in parts)]
    paths = {name: folder / f"{name}.obj" for name in names}
    for path in paths.values():
        if not path.is_file():
            raise UserError(
                f"{path} is missing. --heads names a copy of github.com/ICT-VGL/ICT-FaceKit."
            )
    return paths


@functools.cache
def load(folder: pathlib.Path) -> Heads:
    paths = files(folder)
    mean = _vertices(paths[_MEAN])
    centred = mean - mean[list(LANDMARKS)[:4]].mean(axis=0)
    corners, weights = _frontal_view(centred, _triangles(paths[_MEAN]))
    covered = weights.sum(axis=-1)

    def chart(values: np.ndarray) -> np.ndarray:
        return np.einsum("hwv,hwvc->hwc", weights, values[corners])

    def change(name: str) -> np.ndarray:
        return relief.blur(chart(_vertices(paths[name]) - mean), 2)

    depth = np.minimum(chart(centred)[..., 2] + relief.BACK * (1 - covered), relief.BACK)
    mouth = np.abs(relief.places() - 68j) < 15  # The lips are parted, and the teeth left out.
    depth[mouth] = cv2.erode(depth, np.ones((5, 1)))[mouth]
    return Heads(
        depth=relief.blur(depth, 1.4),
        identities=np.stack([change(name)[..., 2] for name in IDENTITIES]),
        expressions=np.stack([sum(map(change, parts)) for parts in EXPRESSIONS.values()]),
        landmarks=centred[list(LANDMARKS), :2] @ [1, 1j],
    )


def _statements(path: pathlib.Path, keyword: str) -> list[str]:
    lines = path.read_text(errors="replace").splitlines()
    return [line[2:] for line in lines if line.startswith(f"{keyword} ")]


def _vertices(path: pathlib.Path) -> np.ndarray:
    rows = _statements(path, "v")
    if len(rows) != _VERTEX_COUNT:
        raise UserError(f"{path} is cut short, or is not ICT-FaceKit's. Download it again.")
    return np.loadtxt(rows, np.float32) * np.array([10, -10, -10], np.float32)  # From cm, y up.


def _triangles(path: pathlib.Path) -> np.ndarray:
    polygons = ([int(c.split("/")[0]) - 1 for c in row.split()] for row in _statements(path, "f"))
    fans = np.array([(p[0], p[i], p[i + 1]) for p in polygons for i in range(1, len(p) - 1)])
    return fans[np.isin(fans, _OUTER_PARTS).all(axis=1)]


def _frontal_view(vertices: np.ndarray, triangles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The `[H, W, 3]` vertices round each cell, and their weights: zero beyond the head."""
    fineness, grid = 5, relief.places()
    points = vertices[:, :2] @ [1, 1j]
    cells = np.rint(relief.to_cells(points, relief.CELL / fineness)).astype(np.int32)
    nearest = np.full(np.multiply(grid.shape, fineness), -1, np.int32)
    for index in np.argsort(-vertices[triangles, 2].mean(axis=1)).tolist():
        cv2.fillConvexPoly(nearest, cells[triangles[index]], index)
    nearest = nearest[fineness // 2 :: fineness, fineness // 2 :: fineness]
    corners = triangles[nearest]
    spokes = points[corners] - grid[..., None]
    areas = (np.roll(spokes, 1, axis=-1).conj() * np.roll(spokes, 2, axis=-1)).imag
    areas = np.maximum(areas * np.sign(areas.sum(axis=-1, keepdims=True)), 1e-9)
    weights = areas / areas.sum(axis=-1, keepdims=True) * (nearest >= 0)[..., None]
    return corners, weights.astype(np.float32)
