"""The paper's recipe on a tiny network, and processes that start quickly to run it.

`python tests/tiny.py FOLDER` writes a set of fixtures in today's formats. When a format changes,
add a set beside the old ones, which later releases must still open.
"""

import atexit
import contextlib
import json
import multiprocessing
import os
import pathlib
import shutil
import sys
import tempfile

FIXTURES = pathlib.Path(__file__).parent / "fixtures"
FACES, MODEL = FIXTURES / "v1" / "faces", FIXTURES / "v1" / "model"
COUNT = 37  # A prime, so it divides among no devices.
LONG = bool(os.environ.get("RUDA_LONG"))

SETTINGS = {
    "source": str(FACES),
    "target": str(FACES),
    "precision": "float32",
    "model.architecture": "resnet8",
    "model.width": 4,
    "model.image_size": 16,
    "model.weights": "random",
    "train.batch_size": 10,  # 30 views: 8 and 16 devices must pad them, and mask BatchNorm.
    "train.views": 2,
    "train.steps": 6,
    "adapt.images": 23,
    "adapt.steps": 6,
    "adapt.report": False,
    "log_every": 1,
}


def config(**changes):
    """Keywords name fields as in `train__steps`."""
    from ruda_jax import configs

    result = configs.load("paper")
    result.update_from_flattened_dict(_settings(changes))
    return result


def command(verb, workdir, model=MODEL, **changes):
    settings = _settings(changes)
    if verb == "adapt" and "source" not in changes:
        del settings["source"]
    overrides = [f"--config.{name}={value}" for name, value in settings.items()]
    return [verb, "--config=paper", f"--workdir={workdir}", f"--model={model}", *overrides]


def _settings(changes):
    return SETTINGS | {name.replace("__", "."): value for name, value in changes.items()}


def quick_method(fault=lambda bias, step: 0):
    """Fits the head's bias alone, which compiles in a moment. `fault` is added to the loss."""
    import jax
    import optax

    from ruda_jax.training.step import Loss, Method

    def loss(context, batches):
        bias, faces = context.student.variables["params"]["head"]["bias"], batches["source"]
        noise = jax.random.uniform(context.key) * faces["image"].mean() / 255
        return Loss(((bias + noise - faces["gaze"]) ** 2).mean() + fault(bias, context.step))

    return Method(loss, {"source": 10}, optax.sgd(0.1, momentum=0.5))


def logged(workdir, name="loss"):
    return [json.loads(line)[name] for line in (workdir / "metrics.jsonl").read_text().splitlines()]


def weights(workdir):
    return (workdir / "model" / "weights.safetensors").read_bytes()


class Process:
    """Calls `function` in a process of its own, forked from one that has done the slow imports."""

    def __init__(self, folder, function, *arguments, devices=1):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(
            ["ruda_jax.adaptation.recipe", "ruda_jax.training.evaluation"]
        )
        folder.mkdir(parents=True, exist_ok=True)
        self._files = folder / "stdout", folder / "stderr"
        child = (*self._files, devices, function, arguments)
        self._process = context.Process(target=_child, args=child, daemon=True)
        self._process.start()
        self.alive = self._process.is_alive

    def signal(self, number):
        os.kill(self._process.pid, number)

    def wait(self):
        """Returns the exit code, and sets `stdout` and `stderr`."""
        self._process.join(600)
        hung = self.alive()
        self._process.kill()
        self.stdout, self.stderr = (f.read_text() if f.exists() else "" for f in self._files)
        assert not hung and "Traceback" not in self.stderr, self.stderr
        return self._process.exitcode


def _child(stdout, stderr, devices, function, arguments):
    import jax

    for descriptor, file in (1, stdout), (2, stderr):
        os.dup2(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), descriptor)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        del os.environ[name]  # Hosts talk over loopback only.
    cache = os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(_session(stdout) / "compiled"))
    jax.config.update("jax_compilation_cache_dir", cache)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    jax.config.update("jax_disable_most_optimizations", not LONG)  # Compiling is most of the time.
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", devices)
    try:
        function(*arguments)
    finally:
        atexit._run_exitfuncs()  # multiprocessing skips them, and JAX leaves its cluster in one.


def _session(file):
    """The folder above all of pytest's `tmp_path`s, so that their processes share one cache."""
    return next((p for p in file.parents if p.name.startswith("pytest-")), file.parent)


def ruda(*arguments):
    from ruda_jax.cli.main import main

    sys.argv = ["ruda", *map(str, arguments)]
    main()


def write_fixtures():
    """Rendered faces, a model trained on them, and an adaptation killed before its model."""
    import numpy as np

    from ruda_jax import data, training
    from ruda_jax.data_prep import synthetic

    data.write_dataset(synthetic.source(count=COUNT, size=32), "faces")
    settings = config(source="faces", target="faces")
    model = training.train(settings, "training")
    shutil.move("training/model", "model")
    shutil.rmtree("training")
    adapted = training.adapt(settings, "adaptation", model)
    for name in "model", "tensorboard":
        shutil.rmtree(f"adaptation/{name}")
    pathlib.Path("adaptation/.lock").unlink(missing_ok=True)
    faces = data.open_dataset("faces")
    images = np.stack([faces[index]["image"] for index in range(3)])
    expected = {
        "first_gazes": faces.gazes[:3].tolist(),
        "first_pixel_means": images.mean(axis=(1, 2, 3)).tolist(),
        "model_predicts": model.predict(images).tolist(),
        "adapted_predicts": adapted.predict(images).tolist(),
    }
    pathlib.Path("expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:  # Orbax notes where it wrote.
        with contextlib.chdir(scratch):
            write_fixtures()
        shutil.copytree(scratch, sys.argv[1])
