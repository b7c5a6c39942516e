"""Rendered faces: a studio to train on, and other people before another camera to adapt to."""

import dataclasses
import functools
import zlib

import numpy as np

from ruda_jax.crop import XGAZE_CROP
from ruda_jax.data import Sample, Source, units_of
from ruda_jax.data_prep.rendering.canvas import Light
from ruda_jax.data_prep.rendering.drawn import Face, orientation, render
from ruda_jax.data_prep.rendering.identity import Identity
from ruda_jax.data_prep.rendering.studio import DISTANCE_MM, WIDTH_MM, Sensor, backdrop
from ruda_jax.errors import UserError

Degrees = tuple[float, float]  # Yaw, then pitch.

_MOST_FACES = 10_000_000


@dataclasses.dataclass(frozen=True)
class Domain:
    """Who is filmed, where they look, and by what. Each range is uniform, plus or minus.

    Attributes:
      name: seeds the people and poses, so domains with different names share nobody.
      people: how many take turns.
      gaze_range: about `gaze_centre`.
      gaze_centre: the mean gaze.
      head_follows: the share of the gaze by which the head turns too.
      head_range: about that direction.
      light: the mean lighting.
      light_range: added to the x and y of the light's direction.
      sensor: the camera's response.
    """

    name: str
    people: int
    gaze_range: Degrees
    head_range: Degrees
    gaze_centre: Degrees = (0.0, 0.0)
    head_follows: float = 0.45
    light: Light = dataclasses.field(default_factory=Light)
    light_range: float = 0.25
    sensor: Sensor = dataclasses.field(default_factory=Sensor)


SOURCE = Domain("source", people=200, gaze_range=(35, 35), head_range=(16, 12))
TARGET = Domain(
    "target",
    people=20,
    gaze_range=(25, 25),
    head_range=(12, 9),
    light=Light(direction=(-0.7, -0.3, -1.0), lamp=0.6, ambient=0.45),
    sensor=Sensor(cast=(0.94, 1.0, 1.08), gain=0.95, haze=0.2, blur_mm=1.0, noise=3.0),
)
DOMAINS = {domain.name: domain for domain in (SOURCE, TARGET)}


def source(
    domain: Domain | str = "source", count: int = 2000, size: int = 224, seed: int = 0
) -> Source:
    """The first `count` faces of a domain, for the dataset writer."""
    if isinstance(domain, str):
        if domain not in DOMAINS:
            raise UserError(f"there is no --domain={domain}. Choose from: {', '.join(DOMAINS)}.")
        domain = DOMAINS[domain]
    return Source(
        units_of(indices(count), functools.partial(sample, domain, size=size, seed=seed)),
        size,
        XGAZE_CROP,
        {"format": "synthetic", "domain": dataclasses.asdict(domain), "seed": seed},
    )


def indices(count: int) -> range:
    """The numbers of the faces to render."""
    if not 1 <= count <= _MOST_FACES:
        raise UserError(f"cannot render {count:,} faces. Choose a --count up to {_MOST_FACES:,}.")
    return range(count)


def sample(domain: Domain, index: int, size: int, seed: int = 0) -> Sample:
    """One labelled face, `size` pixels square. The same arguments always give the same face."""
    person = index % domain.people
    rng = _generator(seed, domain.name, "picture", index)
    gaze = np.radians(domain.gaze_centre + rng.uniform(-1, 1, 2) * domain.gaze_range)
    head_pose = domain.head_follows * gaze + np.radians(rng.uniform(-1, 1, 2) * domain.head_range)
    face = Face(
        identity(domain.name, person, seed),
        rotation=orientation(*head_pose),
        position=np.array([0, 0, DISTANCE_MM]),
        gaze=-orientation(*gaze)[:, 2],
    )
    x, y, z = domain.light.direction
    right, down = domain.light_range * rng.uniform(-1, 1, 2)
    light = dataclasses.replace(domain.light, direction=(x + right, y + down, z))
    image = render(face, _virtual_camera(size), backdrop(size, rng), light)
    return Sample(
        image=domain.sensor.record(image, rng),
        id=f"{domain.name}-{seed}/{index:06d}",
        subject=f"{domain.name}-{seed}-{person:03d}",
        gaze=gaze,
        head_pose=head_pose,
    )


@functools.lru_cache(maxsize=1024)
def identity(domain_name: str, person: int, seed: int = 0) -> Identity:
    """One of a domain's people. Another seed gives other people."""
    return Identity.random(_generator(seed, domain_name, "person", person))


def _generator(seed: int, domain_name: str, purpose: str, number: int) -> np.random.Generator:
    return np.random.default_rng([seed, zlib.crc32(f"{domain_name}/{purpose}".encode()), number])


def _virtual_camera(size: int) -> np.ndarray:
    """Its axis meets the pixel about which images are turned, so turning them is exact."""
    focal, middle = size * DISTANCE_MM / WIDTH_MM, (size - 1) / 2
    return np.array([[focal, 0, middle], [0, focal, middle], [0, 0, 1]])
