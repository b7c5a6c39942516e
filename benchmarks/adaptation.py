"""What the default adaptation does to a model's error on a labelled dataset.

    python benchmarks/adaptation.py DATASET WORKDIR [--model=M] [--alone] [--scored a b c]

It adapts on 100 faces of some people, and is scored on the others: by default every second one.
With --alone, each of those people is adapted to by themselves, and scored on all their faces.
The figure in brackets is after an affine fit to the labels, which shrinking cannot lower.
"""

import argparse
import pathlib

import numpy as np

from ruda_jax import angular_error, configs, data, models, training
from ruda_jax.adaptation import guard
from ruda_jax.runtime import devices


def score(model, faces):
    """The error, the error after an affine fit, and the slopes of yaw and pitch."""
    gaze, labels = training.evaluate(model, faces).predictions, faces.gazes
    design = np.column_stack([gaze, np.ones(len(gaze))])
    fitted = design @ np.linalg.lstsq(design, labels)[0]
    errors = (angular_error(each, labels).mean() for each in (gaze, fitted))
    return np.array([*errors, *(np.polyfit(labels[:, i], gaze[:, i], 1)[0] for i in (0, 1))])


def left_out(config, workdir, start, adapted):
    """The models that the guard turned down, by stage."""
    entry = adapted.history[-1]
    used = data.open_dataset(config.target, ids=entry["ids"]).unlabelled()
    stages = {stage["stage"] for stage in entry["evidence"]["stages"] if not stage["kept"]}
    if "refresh" in stages:
        yield "refresh", training.statistics.refresh_statistics(start, used, config.adapt), start
    if "training" in stages:
        trained = training.load_checkpoint(workdir)
        yield "training", guard.with_same_mean_pitch(adapted, trained, used), adapted


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("workdir", type=pathlib.Path)
    parser.add_argument("--model")
    parser.add_argument("--alone", action="store_true")
    parser.add_argument("--scored", nargs="+")
    parser.add_argument("--seeds", type=int, default=3, help="how many")
    options = parser.parse_args()

    devices.set_up()
    start, config = models.load(options.model), configs.load("default")
    everyone = sorted(set(data.open_dataset(options.dataset).subjects))
    scored = options.scored or everyone[1::2]
    others = [name for name in everyone if name not in scored]
    cases = [([name], [name]) for name in scored] if options.alone else [(others, scored)]
    rows, line = [], "{:.2f} ({:.2f}), slopes {:.2f} and {:.2f}".format
    for index, (seen, tested) in enumerate(cases):
        faces = data.open_dataset(options.dataset, subjects=tested)
        before = score(start, faces)
        for seed in range(options.seeds):
            config.update(seed=seed, target=options.dataset, target_subjects=",".join(seen))
            workdir = options.workdir / f"{index}-{seed}"
            adapted = training.adapt(config, workdir, start)
            rows.append((before, after := score(adapted, faces)))
            print(f"{tested[0]}, seed {seed}: {line(*before)} -> {line(*after)}", flush=True)
            for stage, refused, kept in left_out(config, workdir, start, adapted):
                change = score(refused, faces)[0] - (before if kept is start else after)[0]
                print(f"  the {stage} was left out, and would have changed it by {change:+.2f}")
    before, after = np.swapaxes(rows, 0, 1)
    print(f"mean: {line(*before.mean(0))} -> {line(*after.mean(0))}")
    print(f"worst change: {(after - before)[:, 0].max():+.2f}")


if __name__ == "__main__":
    main()
