"""What each ingredient of the default recipe adds, on rendered faces seen through four cameras.

    python benchmarks/ablation.py --workdir=runs/ablation [--config=cpu] [--jobs=1]

Every source run makes the same number of passes. Run it again to resume.
"""

import argparse
import concurrent.futures
import dataclasses
import multiprocessing
import pathlib
import sys
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np

from ruda_jax import configs, data
from ruda_jax.crop import XGAZE_CROP
from ruda_jax.data_prep import synthetic

SEEDS = range(3)
_ROWS = np.linspace(0, 1, 96)[:, None, None]


def _jpeg(image: np.ndarray) -> np.ndarray:
    return cv2.imdecode(cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 10])[1], 1)


# What each does to the built-in target. `degrade` imitates neither of the last two.
CAMERAS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "target": lambda image: image,
    "dark": lambda image: (image * [0.4, 0.3, 0.2]).astype(np.uint8),
    "jpeg": _jpeg,
    "bands": lambda image: (image * (0.8 + 0.2 * np.sin(50 * _ROWS))).astype(np.uint8),
}

_SUPERVISED = {"train.method": "supervised"}
# Row: changes to the config. Rows that change nothing under `train` share the first one's model.
VARIANTS: dict[str, dict[str, Any]] = {
    "default": {},
    "default, source seed 1": {"seed": 1},
    "default, float32": {"precision": "float32"},
    "paper": {},
    "supervised": {**_SUPERVISED, "train.mirror": False, "train.degrade": 0.0},
    "supervised, same augmentation": _SUPERVISED,
    "training: no degradation": {"train.degrade": 0.0},
    "training: no mirror": {"train.mirror": False},
    "training: no ramp": {"train.ramp": (0.0, 0.0)},
    "training: 90 degrees": {"train.max_angle_deg": 90.0},
    "adaptation: no refresh": {"adapt.refresh": 0.0},
    "adaptation: no anchor": {"adapt.anchor": 0.0},
    "adaptation: no mirror": {"adapt.mirror": False},
    "adaptation: EMA 0.99": {"adapt.ema": 0.99},
}


def render(workdir: pathlib.Path) -> None:
    if not (workdir / "source").exists():
        data.write_dataset(synthetic.source("source", 6000, 96), workdir / "source", workers=None)
    faces = [synthetic.sample(synthetic.TARGET, index, 96, 0) for index in range(500)]
    for name, camera in CAMERAS.items():
        if not (workdir / name).exists():
            seen = [dataclasses.replace(face, image=camera(face.image)) for face in faces]
            data.write_samples(seen, workdir / name, crop=XGAZE_CROP, lossless=True)


def row(name: str, base: str, workdir: pathlib.Path) -> str:
    """Trains, adapts to each camera with each seed, and returns the table's line."""
    from filelock import FileLock

    from ruda_jax import training
    from ruda_jax.training import devices

    devices.set_up()
    config, changes = configs.load("cpu_paper" if name == "paper" else base), VARIANTS[name]
    config.update_from_flattened_dict({"source": str(workdir / "source"), **changes})
    config.checkpoint_every = 10**6
    config.adapt.report = False
    if config.train.method == "supervised":
        config.train.steps *= config.train.views + 1
    source = "default" if name.startswith("adaptation") else name
    with FileLock(workdir / f"{source}.lock"):
        model = training.train(config, workdir / "train" / source)

    targets = {camera: data.open_dataset(workdir / camera) for camera in CAMERAS}
    before = [training.evaluate(model, faces).mean_error_deg for faces in targets.values()]
    print(f"{name}, before adaptation: {np.round(before, 2)}", file=sys.stderr)
    after = []
    for camera, faces in targets.items():
        config.target = str(faces.path)
        for config.seed in SEEDS:
            adapted = training.adapt(config, workdir / name / f"{camera}-{config.seed}", model)
            after.append(training.evaluate(adapted, faces).mean_error_deg)
    errors = np.reshape(after, (len(CAMERAS), -1))
    cells = [*errors.mean(axis=1), np.mean(before), errors.mean()]
    worst = np.max(errors.T - before)
    return f"| {name} | {' | '.join(f'{cell:.2f}' for cell in cells)} | {worst:+.2f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir", type=pathlib.Path, required=True)
    parser.add_argument("--config", default="cpu")
    parser.add_argument("--jobs", type=int, default=1, help="processes that share the device")
    options = parser.parse_args()

    render(options.workdir)
    print(
        "| recipe |", *(f"{camera} |" for camera in CAMERAS), "mean before | mean after | worst |"
    )
    print("|---" * (len(CAMERAS) + 4) + "|", flush=True)
    spawn = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(options.jobs, spawn) as pool:
        rows = [pool.submit(row, name, options.config, options.workdir) for name in VARIANTS]
        for finished in concurrent.futures.as_completed(rows):
            print(finished.result(), flush=True)


if __name__ == "__main__":
    main()
