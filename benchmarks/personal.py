"""What a few labels give each person of a dataset such as Columbia, whose gazes lie on a grid.

python benchmarks/personal.py DATASET [--model=M] [--cache=FILE.npy]

Errors are mean degrees on each person's other faces. The settings were chosen on every other
person, so the two halves are reported apart. For calibration the grid is a screen 60 cm away.
"""

import argparse
import pathlib

import numpy as np

from ruda_jax import data, models
from ruda_jax.adaptation.labels import correct, read_cuts
from ruda_jax.errors import UserError
from ruda_jax.faces.normalisation import to_vector
from ruda_jax.faces.screen import Looks
from ruda_jax.faces.screen_fit import fit_screen
from ruda_jax.runtime import devices

DISTANCE_MM, PIXEL_MM = 600, 0.25


def degrees(a, b):
    """The mean angle between `[N, 3]` directions."""
    return np.degrees(np.arctan2(np.linalg.norm(np.cross(a, b), axis=1), (a * b).sum(1))).mean()


def few_labels(cuts, labels, mirror, used):
    """The errors of an offset and of `ruda adapt --labelled`, and the error that it expects."""
    fit = correct(cuts[used], labels[used], mirror)
    gaze = cuts[:, 0, 1:3]
    offset = gaze + (labels - gaze)[used].mean(axis=0)
    ours = gaze + cuts[:, 0] @ fit.matrix
    errors = [degrees(to_vector(x[~used]), to_vector(labels[~used])) for x in (offset, ours)]
    return *errors, fit.error_deg


def calibration(cuts, labels, mirror, used, scored):
    """The same for least squares from the two angles to pixels, and for `ruda calibrate`."""
    gaze, features = cuts[:, 0, 1:3], cuts[:, 0, 3:]
    truth, origin = to_vector(labels), np.tile([0, 0, DISTANCE_MM], (len(gaze), 1))
    pixels = (truth[:, :2] / -truth[:, 2:] * DISTANCE_MM / PIXEL_MM).round()
    looks = Looks(origin, np.tile(np.eye(3), (len(gaze), 1, 1)), gaze, features)
    inputs = looks.inputs[:, :3]
    plain = inputs @ np.linalg.lstsq(inputs[used], pixels[used], rcond=None)[0]
    try:
        fit = fit_screen(looks.select(used), pixels[used], PIXEL_MM, mirror)
    except UserError:
        return np.nan, np.nan, np.nan
    seen = [np.insert(x * PIXEL_MM, 2, -DISTANCE_MM, 1) for x in (plain, fit.screen.locate(looks))]
    return *(degrees(x[scored], truth[scored]) for x in seen), fit.error_deg


def trials(cuts, labels, head, mirror, draws):
    """Each trial's name and results for one person."""
    person, rng = (cuts, labels, mirror), np.random.default_rng(0)

    def drawn(count):
        return rng.permutation(len(cuts)) < count

    for count in 9, 30:
        results = [few_labels(*person, drawn(count)) for _ in range(draws)]
        yield f"{count} labels, against an offset", np.mean(results, axis=0)
    edge, middle = np.abs(labels) > 0.99 * np.abs(labels).max(axis=0), np.abs(labels) < 0.01
    nine, five = (edge | middle).all(axis=1), edge.all(axis=1) | middle.all(axis=1)
    still, scattered = np.abs(head[:, 0]) < 0.01, drawn(44)
    for name, used, scored in [
        ("9 points, every head pose", nine, ~nine),
        ("5 points, every head pose", five, ~five),
        ("44 scattered frames", scattered, ~scattered),
        ("9 frames, still head", nine & still, ~nine & still),
        ("5 frames, still head", five & still, ~five & still),
    ]:
        yield f"{name}, against affine", calibration(*person, used, scored)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--model")
    parser.add_argument("--cache", type=pathlib.Path, help="keeps this model's reading")
    parser.add_argument("--draws", type=int, default=5)
    options = parser.parse_args()
    devices.set_up()
    dataset, model = data.open_dataset(options.dataset), models.load(options.model)
    if options.cache and options.cache.exists():
        cuts = np.load(options.cache)
    else:
        cuts = read_cuts(model, dataset)
        if options.cache:
            np.save(options.cache, cuts)

    subjects, results = np.array(dataset.subjects), {}
    for subject in np.unique(subjects):
        own = (x[subjects == subject] for x in (cuts, dataset.gazes, dataset.head_poses))
        for name, result in trials(*own, model.network.mirror, options.draws):
            results.setdefault(name, []).append(result)
    print(f"{'':42} baseline  ours  lower  expected  tuning half  other half  behind  refused")
    for name, rows in results.items():
        rows = np.array(rows)
        baseline, ours, expected = np.nanmean(rows, axis=0)
        print(
            f"{name:42} {baseline:8.2f} {ours:5.2f} {1 - ours / baseline:6.0%} {expected:9.2f} "
            f"{np.nanmean(rows[::2, 1]):12.2f} {np.nanmean(rows[1::2, 1]):11.2f} "
            f"{np.sum(rows[:, 1] > rows[:, 0] + 0.01):7} {np.isnan(rows[:, 1]).sum():8}"
        )


if __name__ == "__main__":
    main()
