"""Putting one picture together: skin, eyes, light and accessories on a canvas."""

import numpy as np

from ruda_jax.data_prep.rendering import accessories, lids, relief
from ruda_jax.data_prep.rendering.canvas import Canvas, Patch, as_field, unit
from ruda_jax.data_prep.rendering.eyes import Eye, draw_eyeball, draw_lashes
from ruda_jax.data_prep.rendering.people import Person
from ruda_jax.data_prep.rendering.shading import Shading

_WITH_GLASSES, _WITH_FRINGE = 0.35, 0.2


def draw(canvas: Canvas, person: Person, eyes: list[Eye], rng: np.random.Generator) -> None:
    """Draws a person. `rng` chooses their skin's gloss, their accessories and the light's tint."""
    points = relief.trace(canvas, person.depth)
    lighting = relief.illuminate(
        person.depth,
        canvas.light,
        canvas.to_lamp,
        unit(canvas.origin),
        *rng.uniform((0.3, 0), (2, 0.85)).tolist(),
    )
    ambient, lamp, sheen = relief.look_up(lighting, *points[:2]).transpose(2, 0, 1)
    warmth = as_field(1 + rng.normal(0, 0.1) * np.array([1, 0, -1]))
    light = (ambient / warmth + lamp * warmth) ** rng.uniform(0.45, 1)  # The camera's gamma.

    windows = [canvas.window_round(eye.centre - (0, 4, 11), (25, 22, 6)) for eye in eyes]
    skin, opacity = _skin(person, eyes, points, windows, rng)
    face = Patch(canvas.pixels, canvas.rays, points, light, opacity)
    face.pixels[...] += opacity * (skin * light + 0.3 * rng.uniform() ** 2 * sheen - face.pixels)
    for eye, window in zip(eyes, windows, strict=True):
        draw_eyeball(canvas, face.within(window), eye, person.look)
        draw_lashes(canvas, person.depth, eye, person.look, rng)
    if rng.random() < _WITH_FRINGE:
        accessories.draw_fringe(canvas, person.depth, rng)
    if rng.random() < _WITH_GLASSES:
        accessories.draw_glasses(canvas, face, accessories.Glasses.random(person.depth, rng), rng)


def _skin(
    person: Person,
    eyes: list[Eye],
    points: np.ndarray,
    windows: list[tuple[slice, slice]],
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """The `[3, h, w]` colour and `[h, w]` opacity of the head at `[3, h, w]` points."""
    photograph = person.photograph
    x, y = points[:2] + relief.look_up(person.skin_shift, *points[:2]).transpose(2, 0, 1)
    unfolded, shading = np.zeros_like(x), Shading.random(rng)
    brightness = shading.of_face(*points[:2])
    for eye, photographed, window in zip(eyes, photograph.outlines, windows, strict=True):
        places = eye.side * points[0][window], points[1][window]
        outwards, downwards, hidden = lids.skin_source(eye.lids, photographed, *places)
        brightness[window] += shading.of_lids(eye.lids, eye.lowered_mm, *places)
        x[window] += eye.side * outwards
        y[window] += downwards
        unfolded[window] += hidden
    texels = relief.look_up(photograph.texture, x, y).transpose(2, 0, 1).astype("f", "C") / 255
    skin = texels[:3]
    skin += unfolded * (as_field(photograph.lid * rng.uniform(0.95, 1.2)) - skin)
    # Brows, lashes and creases stand out more on some people than on others.
    plain = as_field(photograph.skin)
    skin = plain * ((skin + 0.01) / plain) ** rng.uniform(0.7, 1.35)
    # So do dark rings round the eyes, and make-up.
    from_ring = ((np.abs(x) - 30) / 22) ** 2 + ((y - rng.normal(-1, 4)) / rng.uniform(9, 16)) ** 2
    brightness += (0.25 - 0.9 * rng.uniform() ** 2.5) * np.exp(-(from_ring**2))
    return skin * np.exp(brightness) * as_field(person.tone), texels[3]
