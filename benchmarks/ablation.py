"""What each ingredient of the default recipe adds, on rendered faces seen through five cameras.

    python benchmarks/ablation.py --workdir=runs/ablation [--full] [--rows default paper]

The network is a narrow ResNet-8 at 32 px that makes 48,000 passes, or with --full that of the
`cpu` config. Each seed has its own. Run it again to resume.
"""

import argparse
import dataclasses
import pathlib
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from ml_collections import ConfigDict

from ruda_jax import configs, data, training
from ruda_jax.crop import XGAZE_CROP
from ruda_jax.data_prep import synthetic
from ruda_jax.runtime import devices

STUDIO = dataclasses.replace(synthetic.SOURCE, name="other people", people=20)
ASIDE = dataclasses.replace(STUDIO, gaze_centre=(18, 12), gaze_range=(15, 15))


def _jpeg(image: np.ndarray) -> np.ndarray:
    return cv2.imdecode(cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 10])[1], 1)


def _bands(image: np.ndarray) -> np.ndarray:
    return np.uint8(image * (0.8 + 0.2 * np.sin(np.linspace(0, 30, len(image))))[:, None, None])


# Who looks where, and what the camera then does. `degrade` imitates none of the last three.
CAMERAS: dict[str, tuple[synthetic.Domain, Callable[[np.ndarray], np.ndarray]]] = {
    "webcam": (synthetic.TARGET, np.copy),
    "dark": (ASIDE, lambda image: np.uint8(image * [0.4, 0.3, 0.2])),
    "JPEG": (synthetic.TARGET, _jpeg),
    "bands": (STUDIO, _bands),
    "false colour": (STUDIO, lambda image: np.roll(image, 1, axis=-1)),
}

_TURNED = {"train.method": "rat", "train.steps": 1500}
# Row: changes to the config. Rows that differ only in `adapt` share their source models.
ROWS: dict[str, dict[str, Any]] = {
    "default": {},
    "paper": {},
    "plain": {"train.mirror": False, "model.mirror": False, "train.degrade": 0.0},
    "train: no ramp": {"train.ramp": (0.0, 0.0)},
    "train: a turned view too": _TURNED,
    "weak": {"train.steps": 300},
    "adapt: no refresh": {"adapt.refresh": 0.0},
    "adapt: no filter": {"adapt.filter": False},
    "adapt: no jitter": {"adapt.method": "cgda"},
    "adapt: no guard": {"adapt.guard": False, "adapt.max_angle_deg": 0.0},
    "adapt: moving teacher": {"adapt.ema": 0.99},
    "adapt: 400 faces": {"adapt.images": 400, "adapt.epochs": 1},
}


def configured(row: str, full: bool) -> ConfigDict:
    config = configs.load("cpu_paper" if row == "paper" else "cpu")
    if not full:  # Random first weights need a higher rate, and it is the same for the paper's.
        small = configs.load("small_tables")
        config.model.update(small.model, mirror=config.model.mirror)
        for field in "learning_rate", "schedule", "betas":
            config.train[field] = small.train[field]
    config.update(precision="float32", checkpoint_every=10**6, log_every=500)
    config.adapt.report = False
    config.update_from_flattened_dict(ROWS[row])
    config.train.steps //= 1 if full else 2
    return config


def render(workdir: pathlib.Path, size: int) -> None:
    for name, domain, count in ("source", synthetic.SOURCE, 6000), ("studio", STUDIO, 400):
        if not (workdir / name).exists():
            faces = synthetic.source(domain, count, size)
            data.write_dataset(faces, workdir / name, workers=None, lossless=True)
    for name, (domain, camera) in CAMERAS.items():
        if not (workdir / name).exists():
            faces = (synthetic.sample(domain, index, 2 * size) for index in range(400))
            seen = [dataclasses.replace(face, image=camera(face.image)) for face in faces]
            data.write_samples(seen, workdir / name, crop=XGAZE_CROP, lossless=True)


def measure(row: str, config: ConfigDict, seeds: range, workdir: pathlib.Path) -> str:
    """Trains with each seed, adapts to each camera, and returns the table's line."""
    sources = workdir / "train" / ("default" if row.startswith("adapt") else row)
    config.source = str(workdir / "source")
    models = [training.train(config, sources / str(config.seed)) for config.seed in seeds]

    def error(model: Any, camera: str) -> float:
        return training.evaluate(model, data.open_dataset(workdir / camera)).mean_error_deg

    def adapted(seed: int, camera: str) -> Any:
        config.update(seed=seed, target=str(workdir / camera))
        return training.adapt(config, workdir / "adapt" / row / f"{camera} {seed}", models[seed])

    studio = np.array([error(model, "studio") for model in models])
    before = np.array([[error(model, camera) for camera in CAMERAS] for model in models])
    after = np.array([[error(adapted(s, camera), camera) for camera in CAMERAS] for s in seeds])
    cells = [
        *(f"{x.mean():.2f} ± {x.std(ddof=1):.2f}" for x in (studio, before.mean(1), after.mean(1))),
        *(f"{x:.1f}" for x in after.mean(0)),
        f"{np.max(after - before):+.1f}",
    ]
    return f"| {row} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir", type=pathlib.Path, required=True)
    parser.add_argument("--full", action="store_true")
    parser.add_argument("--seeds", type=int, default=3, help="how many")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    options = parser.parse_args()

    devices.set_up()
    render(options.workdir, configured("default", options.full).model.image_size)
    print("| recipe | studio | before | after |", *(f"{name} |" for name in CAMERAS), "worst |")
    print("|---" * (len(CAMERAS) + 5) + "|")
    for row in options.rows:
        config = configured(row, options.full)
        print(measure(row, config, range(options.seeds), options.workdir), flush=True)


if __name__ == "__main__":
    main()
