"""The shapes and colours that make one rendered person differ from the next.

Lengths are mm in the head's frame: x to the right of a frontal picture, y down, z into the skull.
Its origin is the face centre that normalisation aims at, among the eye and mouth corners.
"""

import dataclasses

import numpy as np

from ruda_jax.data_prep.rendering.canvas import Ellipsoid, Vector

EYE_LEVEL = -23.0

# Each palette is a path through RGB, and a person takes any point along it.
_SKINS = [(242, 208, 188), (232, 186, 154), (214, 162, 120), (168, 114, 80), (116, 76, 56)]
_HAIRS = [(24, 21, 22), (44, 32, 28), (84, 54, 36), (146, 78, 42), (204, 164, 100), (176, 172, 168)]
_IRISES = [(52, 32, 22), (84, 50, 26), (116, 84, 40), (78, 108, 66), (70, 112, 150)]


@dataclasses.dataclass(frozen=True)
class Identity:
    """One person. Colours are RGB in [0, 1].

    Attributes:
      head: the skull and jaw.
      eye_x: from the midline to the middle of each eye.
      eye_size: scales the eyeball, iris and lids together.
      eye_opening: scales the gap between the lids.
      eye_slant: how far the outer corner rises, per mm.
      brow_height: above the eyes.
      nose_size: scales the nose.
      mouth_y: the height of the line between the lips.
      mouth_x: from the midline to each corner.
      smile: how far the corners rise.
      lip_height: of the lower lip.
      fringe: how far above the eyes the hair starts.
      parting_x: where the hair is parted.
      hair_length: how far below the eyes it hangs behind the head; 0 for short hair.
    """

    skin: Vector
    lips: Vector
    hair: Vector
    iris: Vector
    shirt: Vector
    head: Ellipsoid
    eye_x: float
    eye_size: float
    eye_opening: float
    eye_slant: float
    brow_height: float
    brow_thickness: float
    brow_arch: float
    nose_size: float
    mouth_y: float
    mouth_x: float
    smile: float
    lip_height: float
    fringe: float
    parting_x: float
    hair_length: float

    @classmethod
    def random(cls, rng: np.random.Generator) -> "Identity":
        """Draws a person."""
        uniform = rng.uniform
        tone = uniform()
        skin = _along(_SKINS, tone)
        rouge = uniform(0.6, 0.78)
        return cls(
            skin=skin,
            lips=(0.88 * skin[0], rouge * 0.92 * skin[1], rouge * skin[2]),
            hair=_along(_HAIRS, uniform() * (1 - 0.6 * tone)),
            iris=_along(_IRISES, uniform() * (1 - 0.6 * tone)),
            shirt=(uniform(0.1, 0.7), uniform(0.2, 0.6), uniform(0.2, 0.8)),
            head=Ellipsoid((0, -18, 61), (uniform(65, 73), uniform(100, 110), 70), lean=0.14),
            eye_x=uniform(29.5, 33),
            eye_size=uniform(0.93, 1.07),
            eye_opening=uniform(0.88, 1.1),
            eye_slant=uniform(-0.02, 0.1),
            brow_height=uniform(17, 22),
            brow_thickness=uniform(3, 6),
            brow_arch=uniform(2, 4.5),
            nose_size=uniform(0.88, 1.12),
            mouth_y=uniform(41, 46),
            mouth_x=uniform(21, 26),
            smile=uniform(2, 6),
            lip_height=uniform(6, 9),
            fringe=uniform(38, 66),
            parting_x=uniform(-35, 35),
            hair_length=uniform(70, 140) if uniform() < 0.5 else 0.0,
        )

    @property
    def eyeball_radius(self) -> float:
        """From the centre about which an eye turns to the centre of its iris."""
        return 13.0 * self.eye_size

    @property
    def eye(self) -> Vector:
        """The middle of the eye opening at +x. The other eye mirrors it."""
        return self.head.front(self.eye_x, EYE_LEVEL)

    @property
    def eyeball(self) -> Vector:
        """The centre of the eyeball at +x."""
        x, y, z = self.eye
        return x, y, z + self.eyeball_radius

    @property
    def nose_ball(self) -> Ellipsoid:
        """The rounded end of the nose."""
        x, y, z = self.head.front(0, self.mouth_y - 29)
        size = self.nose_size
        return Ellipsoid((x, y, z - 4), (11 * size, 8.5 * size, 12.5 * size))

    @property
    def mouth_corner(self) -> Vector:
        """The corner at +x."""
        return self.head.front(self.mouth_x, self.mouth_y - self.smile)


def _along(palette: list[tuple[int, int, int]], share: float) -> Vector:
    stops = np.linspace(0, 1, len(palette))
    red, green, blue = (float(np.interp(share, stops, c)) for c in np.transpose(palette) / 255)
    return red, green, blue
