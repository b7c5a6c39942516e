"""How much of the bare steps' speed `ruda train` and `ruda adapt` keep, reading from disk.

    python benchmarks/end_to_end.py [--steps=500] [--config.FIELD=VALUE ...]

The defaults suit an accelerator. The bare step follows changes to the architecture, image size
and batch size only.
"""

import argparse
import json
import pathlib
import statistics
import subprocess
import sys
import tempfile
import time

from steps import Case, in_new_process, measure


def ruda(*arguments: str) -> float:
    """Runs a verb, and returns its seconds."""
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "ruda_jax", *arguments], check=True)
    return time.perf_counter() - start


def step_times(workdir: pathlib.Path, phase: str) -> tuple[float, float]:
    """Milliseconds for a step of the run, after the stretch that compiles, and for a bare step."""
    config = json.loads((workdir / "config.json").read_text())
    model, settings = config["model"], config[phase]
    case = Case(
        settings["method"], model["architecture"], model["image_size"], settings["batch_size"]
    )
    rows = map(json.loads, (workdir / "metrics.jsonl").read_text().splitlines()[1:])
    seconds = statistics.mean(case.batch / row["images_per_second"] for row in rows)
    return 1000 * seconds, in_new_process(measure, case, "ours")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--faces", type=int, default=2000)
    options, overrides = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = pathlib.Path(scratch)
        faces = folder / "faces"
        ruda("prepare", "synthetic", f"--count={options.faces}", f"--output={faces}")
        phases = {
            "train": [f"--config.source={faces}", f"--config.train.steps={options.steps}"],
            "adapt": [f"--config.target={faces}", f"--model={folder / 'train'}"],
        }
        for phase, arguments in phases.items():
            shared = ["--config=paper", "--config.log_every=10", f"--workdir={folder / phase}"]
            shared.append("--config.model.weights=random")  # As fast, and needs no download.
            seconds = ruda(phase, *shared, *arguments, *overrides)
            step, bare = step_times(folder / phase, phase)
            print(
                f"ruda {phase}: {step / 10:.2f} s for 100 steps after compilation, "
                f"{bare / step:.0%} of the bare step's rate; {seconds:.0f} s in all"
            )


if __name__ == "__main__":
    main()
