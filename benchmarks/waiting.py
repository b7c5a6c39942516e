"""How long a user waits before work starts: help, imports, and a first and second short run.

python benchmarks/waiting.py
"""

import os
import subprocess
import sys
import tempfile
import time


def seconds(*arguments: str, repeats: int = 1) -> float:
    """The best of several runs of Python with these arguments."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
        times.append(time.perf_counter() - start)
    return min(times)


def main() -> None:
    print(f"ruda --help: {seconds('-m', 'ruda_jax', '--help', repeats=5):.2f} s")
    for code in "import jax", "import ruda_jax", "from ruda_jax import distribution_loss":
        print(f"{code}: {seconds('-c', code, repeats=5):.2f} s")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["JAX_COMPILATION_CACHE_DIR"] = f"{folder}/empty-cache"
        ruda = ("-m", "ruda_jax")
        seconds(*ruda, "prepare", "synthetic", "--count=64", "--size=96", f"--output={folder}/data")
        train = (*ruda, "train", "--config=cpu", f"--config.source={folder}/data")
        train += ("--config.model.weights=random", "--config.train.steps=2")
        for run in "first", "second":
            taken = seconds(*train, f"--workdir={folder}/{run}")
            print(f"two steps of `cpu`, {run} run: {taken:.1f} s")


if __name__ == "__main__":
    main()
