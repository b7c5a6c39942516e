"""Drawing a person: one portrait's skin, with a head, eyes and colouring of their own."""

import dataclasses
from collections.abc import Sequence

import cv2
import numpy as np

from ruda_jax.data_prep.rendering import lids, relief
from ruda_jax.data_prep.rendering.canvas import unit
from ruda_jax.data_prep.rendering.drawn import orientation
from ruda_jax.data_prep.rendering.eyes import LIMBUS_MM, Eye, EyeLook
from ruda_jax.data_prep.rendering.heads import Heads
from ruda_jax.data_prep.rendering.lids import Lids
from ruda_jax.data_prep.rendering.photographs import Photograph

SIDES = (-1, 1)

_PLACES = relief.places()
_FROM_EYE = np.hypot((np.abs(_PLACES.real) - 32) / 1.4, _PLACES.imag + 2)
_SOCKETS = np.exp(-((_FROM_EYE / 15) ** 2))
_BROWS = np.exp(-(((_PLACES.imag + 25) / 13) ** 2) - (_PLACES.real / 55) ** 4)
_BRIDGE = np.exp(-((_PLACES.real / 11) ** 2) - ((_PLACES.imag - 3) / 24) ** 2)
_OVER_EYES, _UNDER_EYES = (
    np.exp(-(((_PLACES.imag - y) / 3.5) ** 2) - ((np.abs(_PLACES.real) - 32) / 16) ** 2)
    for y in (-12, 11)
)
# A fold of the upper lid that covers the inner corner. Few of the portraits have one.
_EPICANTHUS = np.array([2.4 + 0.9j, -0.3j, 0.6 + 0.2j, 0.3j, 0.2j, 0.6, -0.3j, -0.4j, 0, 0, 0, 0])
_AWAY_FROM_EYES = np.clip(_FROM_EYE / 10 - 1, 0, 1)[..., None]


@dataclasses.dataclass(frozen=True)
class Person:
    """Somebody with an expression. Lengths are mm, and pairs start on the left of the picture.

    Attributes:
      depth: `[H, W]`, the relief of the head.
      skin_shift: `[H, W, 2]`, from each place to its skin in the photograph.
      tone: `[3]`, multiplies the photograph's colours.
      lids: while looking straight ahead.
      eyeballs: `[2, 3]`, the centres about which they turn.
      kappa: how far outwards of its line of sight each eye's optical axis points, in radians.
      lid_gains: the shares of the iris's rise or fall that the upper and the lower lid follow.
    """

    photograph: Photograph
    depth: np.ndarray
    skin_shift: np.ndarray
    tone: np.ndarray
    lids: list[Lids]
    eyeballs: np.ndarray
    kappa: float
    lid_gains: tuple[float, float]
    look: EyeLook

    def eyes(self, target: np.ndarray, blink: float = 0.0) -> list[Eye]:
        """Both eyes, fixed on a `[3]` point and closed by the share `blink`."""
        eyes = []
        for side, centre, rest in zip(SIDES, self.eyeballs, self.lids, strict=True):
            sight = unit(target - centre)
            outwards, fall = LIMBUS_MM * sight[:2] * (side, 1)
            upper, lower = np.multiply(self.lid_gains, fall)
            moved = rest.moved(upper if fall > 0 else 0.8 * upper, lower, outwards).closed(blink)
            axis = orientation(-side * self.kappa, 0) @ sight
            eyes.append(Eye(side, centre, axis, moved, float((moved.upper - rest.upper)[16])))
        return eyes

    def landmarks(self) -> np.ndarray:
        """`[5, 3]`, in the order of `FIVE_POINT_FACE`."""
        middles = [
            s * (e.inner + e.outer) / 2 - 1.5j for s, e in zip(SIDES, self.lids, strict=True)
        ]
        return relief.surface_points(self.depth, np.r_[middles, self.photograph.nose_and_mouth])


def draw_person(
    photograph: Photograph, others: Sequence[Photograph], heads: Heads, rng: np.random.Generator
) -> Person:
    """A new person in the skin of `photograph`, who takes after some of the `others` too."""
    expression = rng.uniform(0, 1, len(heads.expressions)) ** 4 * [1, 1, 0.9, 0.5, 0.5, 0.6]
    epicanthus = rng.uniform(0.3, 1.2) if rng.random() < 0.3 else 0.0
    depth, skin_shift = _head(photograph, heads, expression.astype("f"), epicanthus, rng)
    relative, stranger, donor = (others[i] for i in rng.integers(len(others), size=3))
    eyes = photograph.eyes + rng.uniform(0, 0.6) * (relative.eyes - photograph.eyes)
    eyes += rng.uniform(0, 0.6) * (stranger.eyes - donor.eyes)
    eyes += rng.uniform(0, 1) * (eyes.mean(axis=0) - eyes)  # Part of an asymmetry is only noise.
    eyes += epicanthus * _EPICANTHUS

    kappa = np.radians(rng.normal(4, 1.5))
    pupils = eyes[:, lids.PUPIL].real * SIDES + 1j * eyes[:, lids.PUPIL].imag
    eyeballs = relief.surface_points(depth, pupils + rng.normal(0, 0.12, (2, 2)) @ [1, 1j])
    eyeballs[:, 0] -= np.multiply(SIDES, LIMBUS_MM * np.sin(kappa))
    eyeballs[:, 2] += rng.uniform(12.6, 14)

    tone = (donor.skin / photograph.skin) ** rng.uniform(0, 0.8) * rng.uniform(0.55, 1.15) ** 0.7
    iris_radius = 0.49 * np.abs(np.diff(eyes[:, lids.IRIS])).mean()
    return Person(
        photograph,
        depth,
        skin_shift,
        tone.astype(np.float32),
        _lids_at_rest(eyes, expression, epicanthus, rng),
        eyeballs,
        kappa,
        lid_gains=(rng.uniform(0.6, 1.1), rng.uniform(0.3, 0.75)),
        look=_look(photograph, relative, tone, float(iris_radius), rng),
    )


def _head(
    photograph: Photograph,
    heads: Heads,
    expression: np.ndarray,
    epicanthus: float,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    identity = rng.standard_normal(len(heads.identities), np.float32)
    shape = np.einsum("e,ehwc->hwc", expression, heads.expressions)
    shape[..., 2] += heads.depth + np.einsum("m,mhw->hw", identity, heads.identities)
    shape = relief.look_up(shape, photograph.on_head[..., 0], photograph.on_head[..., 1])

    # A smooth warp keeps a network from learning the proportions of a hundred faces by heart.
    knots = 1.3 * rng.standard_normal((9, 8, 2), np.float32)
    warp = cv2.resize(knots, _PLACES.shape[::-1], interpolation=cv2.INTER_CUBIC)
    warp[..., 1] += rng.normal(2 * epicanthus - 0.5, 2.2) * _BROWS
    skin_shift = (warp - shape[..., :2]) * _AWAY_FROM_EYES
    # Or from telling where the lids are by how far their skin is stretched.
    skin_shift[..., 1] += rng.normal(0, 1.2) * _OVER_EYES + rng.normal(0, 1) * _UNDER_EYES
    source = _PLACES + skin_shift @ np.array([1, 1j], np.complex64)
    depth = relief.look_up(shape[..., 2].copy(), source.real, source.imag)
    # Nobody's head was quite level in their portrait, and eyes lie deeper in some than in others.
    depth += rng.normal(0, 0.05) * _PLACES.imag.clip(-60, 60) + rng.normal(0.3, 2.3) * _SOCKETS
    depth += epicanthus * (rng.uniform(2, 8) * _BRIDGE + rng.uniform(0, 4) * _BROWS)
    return depth, skin_shift


def _lids_at_rest(
    eyes: np.ndarray, expression: np.ndarray, epicanthus: float, rng: np.random.Generator
) -> list[Lids]:
    """Portraits show alert eyes. Others are hooded, tired, narrowed by a smile, or staring."""
    smile, raised_brows, frown, sneer = expression[:4]
    hooded = rng.random() < 0.2 + 0.5 * epicanthus
    droop = rng.normal(0.3, 0.55) + hooded * rng.uniform(0, 1.3) + 0.7 * frown - raised_brows
    squint = rng.normal(0, 0.4) + 1.5 * smile + 2 * sneer + 0.5 * frown
    fold = rng.uniform(0, 0.5) if hooded else rng.uniform(0.5, 1.5)
    rest = [Lids.of(eye).moved(droop + rng.normal(0, 0.2), -squint) for eye in eyes]
    caruncle = lids.CARUNCLE * max(1 - 1.3 * epicanthus, 0)
    return [
        dataclasses.replace(eye, fold=fold * eye.fold - hooded * droop, caruncle=caruncle)
        for eye in rest
    ]


def _look(
    photograph: Photograph,
    relative: Photograph,
    tone: np.ndarray,
    iris_radius: float,
    rng: np.random.Generator,
) -> EyeLook:
    uniform = rng.uniform
    glints = [
        [*rng.normal((0, -0.25), 0.45), -1, size, uniform(0, 1) ** 2 * 0.22 / size**1.1]
        for size in np.exp(uniform(np.log(0.08), np.log(0.7), rng.integers(1, 4)))
    ]
    return EyeLook(
        iris=relative.iris * uniform(0.2, 1.05),
        sclera=(photograph.sclera + relative.sclera) / 2 * uniform(0.7, 1.45) * tone.mean() ** 0.4,
        rim=photograph.lid * tone * (1.05, 0.9, 0.92) * uniform(0.75, 1.15),
        rim_mm=uniform(0.1, 0.9),
        iris_radius=iris_radius * uniform(0.96, 1.03),
        pupil_radius=uniform(1.1, 3),
        ring=uniform(0.1, 0.6),
        limbus=uniform(0.6, 1.4),
        shadow=uniform(0.4, 1),
        shadow_mm=uniform(1.2, 4),
        veil=0.12 * uniform() ** 2,
        lash_length=uniform(4, 9),
        lash_lift=uniform(-0.5, 0.7),
        lash_opacity=uniform(0.2, 0.9),
        glints=np.array(glints),
    )
