"""How many shut eyes are found in single pictures, and how many open ones are taken for shut.

python benchmarks/blinks.py --input=PORTRAITS --heads=ICT [--open_eyes=DATASET] [--choose]

It renders people whom the model never saw. --choose tries other rules, on other renders.
"""

import argparse
import itertools
import pathlib
from unittest import mock

import numpy as np

from ruda_jax import data, models
from ruda_jax.data_prep import portraits
from ruda_jax.data_prep.rendering import filming, photographs
from ruda_jax.prediction import blinks

DOWNWARD_DEG = 20  # In the head.


def rendered(options, closure):
    unseen = models.load().history[1]["dataset"]["without"]
    paths = {number: photographs.find(options.input)[number] for number in unseen}
    seed = 300 + closure + 2 * options.choose
    with mock.patch.object(filming, "draw_blink", lambda rng: closure):
        return [portraits.sample(paths, options.heads, i, 160, seed) for i in range(options.count)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--input", type=pathlib.Path, required=True, help="the London Set")
    parser.add_argument("--heads", type=pathlib.Path, required=True, help="ICT-FaceKit")
    parser.add_argument("--open_eyes", help="a prepared dataset in which nobody blinks")
    parser.add_argument("--model")
    parser.add_argument("--count", type=int, default=2000, help="of shut faces, and of open ones")
    parser.add_argument("--choose", action="store_true")
    options = parser.parse_args()

    model, rules = models.load(options.model), [(blinks.LIMIT, blinks.PER_DEGREE)]
    if options.choose:
        rules = itertools.product((0.15, 0.17, 0.18, 0.19, 0.2, 0.21), (0, 0.002, 0.003))
    samples = rendered(options, 1), rendered(options, 0)
    shut, opened = (model.read([face.image for face in faces]) for faces in samples)
    down = np.degrees([face.head_pose[1] - face.gaze[1] for face in samples[1]]) > DOWNWARD_DEG
    for rule in rules:
        found, false = blinks.are_shut(shut, *rule), blinks.are_shut(opened, *rule)
        print(
            f"limit {rule[0]}, less {rule[1]} a degree: {found.mean():.1%} of {len(found)} found, "
            f"{false.mean():.1%} false, {false[down].mean():.1%} of {down.sum()} downward looks"
        )
    if options.open_eyes:
        dataset = data.open_dataset(options.open_eyes)
        false = blinks.are_shut(model.read([dataset[i]["image"] for i in range(len(dataset))]))
        subjects = np.array(dataset.subjects)
        worst = max(false[subjects == name].mean() for name in set(subjects))
        print(f"real faces: {false.mean():.1%} of {len(false)} false; worst person {worst:.1%}")


if __name__ == "__main__":
    main()
