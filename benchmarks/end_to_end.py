"""How much of the bare steps' speed `ruda train` and `ruda adapt` keep, reading from disk.

    python benchmarks/end_to_end.py [--steps=500] [--config.FIELD=VALUE ...]

Compare the rates with `steps.py`. The defaults suit an accelerator.
"""

import argparse
import json
import pathlib
import statistics
import subprocess
import sys
import tempfile
import time


def ruda(*arguments: str) -> float:
    """Runs a verb, and returns its seconds."""
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "ruda_jax", *arguments], check=True)
    return time.perf_counter() - start


def milliseconds_per_step(workdir: pathlib.Path, phase: str) -> float:
    """The mean over all but the first logged stretch, which holds the compilation."""
    batch_size = json.loads((workdir / "config.json").read_text())[phase]["batch_size"]
    rows = map(json.loads, (workdir / "metrics.jsonl").read_text().splitlines()[1:])
    return 1000 * statistics.mean(batch_size / row["images_per_second"] for row in rows)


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
            seconds = ruda(phase, *shared, *arguments, *overrides)
            step = milliseconds_per_step(folder / phase, phase)
            print(f"ruda {phase}: {step:.1f} ms a step after compilation; {seconds:.0f} s in all")


if __name__ == "__main__":
    main()
