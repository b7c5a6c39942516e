"""Where a model's error on labelled faces comes from: slope, bias, head pose and person.

python benchmarks/real_faces.py DATASET [MODEL]
"""

import sys

import numpy as np

from ruda_jax import angular_error, data, models, training


def main(path: str, model: str | None = None) -> None:
    dataset = data.open_dataset(path)
    result = training.evaluate(models.load(model), dataset)
    errors = np.asarray(angular_error(result.predictions, dataset.gazes))
    predicted, true = np.degrees([result.predictions, dataset.gazes])
    constant = angular_error(dataset.gazes.mean(axis=0), dataset.gazes).mean()
    print(f"mean error {errors.mean():.2f} degrees; a constant guess has {constant:.2f}")

    subjects = np.array(dataset.subjects)
    biases = np.array([(predicted - true)[subjects == name].mean(0) for name in result.subjects])
    for axis, name in enumerate(("yaw", "pitch")):
        slope, bias = np.polyfit(true[:, axis], predicted[:, axis], 1)[0], biases[:, axis]
        print(f"{name}: slope {slope:.2f}, bias {bias.mean():+.2f} +- {bias.std():.2f} over people")
    if dataset.has_head_pose:
        turns = 15 * np.rint(np.degrees(dataset.head_poses[:, 0]) / 15).astype(int)
        for turn in np.unique(turns):
            print(f"head yaw {turn:+d}: {errors[turns == turn].mean():.2f}")
    ranked = sorted((person["mean_error_deg"], name) for name, person in result.subjects.items())
    print("people, worst first:", ", ".join(f"{name} {error:.1f}" for error, name in ranked[::-1]))


if __name__ == "__main__":
    main(*sys.argv[1:])
