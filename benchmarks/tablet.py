"""Renders people who hold their head still near a tablet, and so always look far down.

    python benchmarks/tablet.py OUTPUT --input=PORTRAITS --heads=ICT

Every other person sits in dim light, before a poor camera.
"""

import argparse
import pathlib

import numpy as np

from ruda_jax import data
from ruda_jax.crop import XGAZE_CROP
from ruda_jax.data_prep.rendering import filming, heads, people, photographs, scene, studio
from ruda_jax.data_prep.rendering.canvas import Canvas
from ruda_jax.data_prep.rendering.drawn import orientation
from ruda_jax.faces.normalisation import to_vector

UNSEEN = ["010", "031", "101", "120", "129", "173"]  # The bundled model never saw these portraits.
POOR = studio.Sensor(cast=(1.1, 1.0, 0.75), gain=0.4, haze=0.1, blur_mm=1.1, noise=5.0)
SIZE, DISTANCE_MM, FACES = 160, 280, 200
GAZES_DEG = (-15, -39), (15, -6)


def faces(number, portraits, morphable, sensor):
    rng = np.random.default_rng(int(number))
    person = people.draw_person(portraits[number], list(portraits.values()), morphable, rng)
    room, light, pose = filming.draw_room(SIZE, rng), filming.draw_light(rng), rng.normal(0, 0.1, 2)
    focal, centre = SIZE * DISTANCE_MM / studio.WIDTH_MM, np.array([0, 0, DISTANCE_MM])
    intrinsics = np.array([[focal, 0, SIZE / 2], [0, focal, SIZE / 2], [0, 0, 1]])
    for index in range(FACES):
        rotation = orientation(*(pose + rng.normal((0, -0.1), 0.02)))
        position = centre - rotation @ person.landmarks().mean(axis=0) * (1, 0.8, 0)
        position += rng.normal(0, (1, 1, 4))
        gaze = np.radians(rng.uniform(*GAZES_DEG))
        canvas = Canvas(room, intrinsics, rotation, position, light)
        eyes = person.eyes((centre + DISTANCE_MM * to_vector(gaze) - position) @ rotation)
        scene.draw(canvas, person, eyes, np.random.default_rng(int(number)))
        image = sensor.record(canvas.photograph(), rng)
        yield data.Sample(image, id=f"{number}/{index}", subject=number, gaze=gaze)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in "output", "--input", "--heads":
        parser.add_argument(name, type=pathlib.Path)
    options = parser.parse_args()
    paths, morphable = photographs.find(options.input), heads.load(options.heads)
    portraits = {number: photographs.load(paths[number], options.heads) for number in UNSEEN}
    samples = [
        face
        for number, sensor in zip(UNSEEN, [studio.Sensor(), POOR] * 3, strict=True)
        for face in faces(number, portraits, morphable, sensor)
    ]
    data.write_samples(samples, options.output, crop=XGAZE_CROP)


if __name__ == "__main__":
    main()
