"""Judging a run before it ends, and going on after it has."""

import contextlib
import json
import shutil

import jax
import numpy as np
import optax
import pytest
import tiny

import ruda_jax
from ruda_jax import data, models, training
from ruda_jax.adaptation import preparation
from ruda_jax.data.batches import shuffled_batches
from ruda_jax.errors import UserError
from ruda_jax.training import methods, step

FACES, START = data.open_dataset(tiny.FACES), models.load(tiny.MODEL, "float32")


def assert_same(a, b):
    jax.tree.map(np.testing.assert_array_equal, a.variables, b.variables)


@pytest.fixture
def train(monkeypatch):
    def quick(settings, steps, method=tiny.quick_method()):  # noqa: B008
        return method

    monkeypatch.setitem(methods.TRAINING, "rat", quick)
    return lambda folder, **changes: training.train(tiny.config(**changes), folder, START)


def test_a_finished_run_continues_and_keeps_its_result(train, tmp_path):
    run = tmp_path / "run"
    short = train(run, train__steps=3)
    (run / "model" / "exported").mkdir()
    train(run, train__steps=5)
    assert (run / "model" / "exported").exists()
    long = train(run, train__steps=8)
    assert_same(long, train(tmp_path / "unbroken", train__steps=8))
    assert tiny.logged(run) == tiny.logged(tmp_path / "unbroken")
    assert_same(models.load(run / "steps-3"), short)
    assert models.load(run / "steps-5").history[-1]["steps"] == 5
    assert models.load(run).history[-1]["continued_from"] == [3, 5]

    for changes, message in [({"train__steps": 5}, "steps is 8, not 5"), ({"seed": 1}, "seed")]:
        with pytest.raises(UserError, match=message):
            train(run, **{"train__steps": 9} | changes)
    shutil.rmtree(run / "checkpoints")
    with pytest.raises(UserError, match="cannot be continued"):
        train(run, train__steps=9)
    assert_same(train(run, train__steps=8), long)


def test_a_checkpoint_is_the_model_of_that_step(train, tmp_path):
    run = tmp_path / "run"
    finished = train(run, train__steps=4, checkpoint_every=2)
    shutil.rmtree(run / "model")
    assert_same(training.load_checkpoint(run), finished)
    earlier = training.load_checkpoint(shutil.copytree(run / "checkpoints/2", tmp_path / "copy"))
    assert_same(earlier, train(tmp_path / "short", train__steps=2))
    assert (earlier.crop, earlier.history[-1]["checkpoint"]) == (FACES.crop, 2)
    shutil.rmtree(run / "checkpoints")
    with pytest.raises(UserError, match="nor a checkpoint yet"):
        training.load_checkpoint(run)


def test_evaluate_takes_an_unfinished_version_1_folder(tmp_path):
    folder = tiny.FIXTURES / "v1"
    arguments = "evaluate", f"--model={folder / 'adaptation'}", f"--data={tiny.FACES}", "--json"
    process = tiny.Process(tmp_path, tiny.ruda, *arguments, "--ids=" + ",".join(FACES.ids[:3]))
    assert process.wait() == 0 and "checkpoint of step 6" in process.stderr
    predicts = json.loads((folder / "expected.json").read_text())["adapted_predicts"]
    error = ruda_jax.angular_error(np.array(predicts), FACES.gazes[:3]).mean()
    assert json.loads(process.stdout)["mean_error_deg"] == pytest.approx(float(error), abs=1e-2)


def test_a_setting_that_version_1_lacked_is_compared_with_what_it_did(tmp_path):
    run = shutil.copytree(tiny.FIXTURES / "v1" / "adaptation", tmp_path / "run")
    with pytest.raises(UserError, match=r"its refresh is 0\.0, not 0\.5"):
        training.adapt(tiny.config(adapt__refresh=0.5), run, START)
    training.adapt(tiny.config(), run, START)
    assert json.loads((run / "run.json").read_text())["format_version"] == 2


def test_the_library_gives_the_verbs_weights(tmp_path):
    process = tiny.Process(tmp_path, compare_with_library, tmp_path / "run")
    assert process.wait() == 0, process.stderr


def compare_with_library(folder):
    with contextlib.suppress(SystemExit):
        tiny.ruda(*tiny.command("adapt", folder, seed=3, adapt__steps=3))
    adapted = models.load(folder)

    def apply(params, images):
        variables = {**START.variables, "params": params}
        return START.network.apply(variables, images, models.Backend.default("float32"))[0]

    init, update = ruda_jax.cgda(apply, optax.adam(1e-4, 0.5, 0.95))
    state = init(START.variables["params"], seed=3)
    faces = data.open_dataset(tiny.FACES, ids=adapted.history[-1]["ids"])
    for batch in shuffled_batches(faces, 10, 16, rows=range(10), steps=range(3), seed=3):
        state, _ = update(state, batch["image"])
    ours, theirs, start = (
        np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])
        for tree in (state.params, adapted.variables["params"], START.variables["params"])
    )
    print("they differ by", np.abs(ours - theirs).max())
    assert np.linalg.norm(ours - theirs) < 1e-3 * np.linalg.norm(theirs - start)


def test_an_adaptation_is_prepared_once(tmp_path, monkeypatch):
    def adapt(steps):
        config = tiny.config(adapt__steps=steps, adapt__refresh=0.5, adapt__filter=True)
        return training.adapt(config, tmp_path, START, lambda *_: method)

    def loss(context, _):
        return step.Loss(context.student.variables["params"]["head"]["bias"].sum())

    method = step.Method(loss, {"target": 2}, optax.sgd(0.1))
    monkeypatch.setattr(preparation, "refreshed", lambda model, *_: model)
    grey = preparation.desaturated(START, 0).variables["params"]["stem"]["kernel"]
    monkeypatch.setattr(preparation, "FILTERS", {"grey": 0.0})
    monkeypatch.setattr(preparation.guard, "against_filter", lambda _: None)
    adapt(1)
    monkeypatch.delattr(preparation, "prepare")
    model = adapt(2)
    np.testing.assert_array_equal(model.variables["params"]["stem"]["kernel"], grey)
    assert len(model.history) == len(START.history) + 1
    assert (model.history[-1]["refresh"], model.history[-1]["filter"]) == (0.5, "grey")


@pytest.mark.peers
def test_tensorflow_reads_the_events(train, tmp_path):
    tf = pytest.importorskip("tensorflow")
    train(tmp_path, train__steps=130)
    (file,) = (tmp_path / "tensorboard").iterdir()
    version, start, *events = tf.compat.v1.train.summary_iterator(str(file))
    assert (version.file_version, start.session_log.status) == ("brain.Event:2", 1)
    assert [event.step for event in events] == list(range(1, 131))
    losses = [{v.tag: v.simple_value for v in event.summary.value}["loss"] for event in events]
    assert losses == pytest.approx(tiny.logged(tmp_path))
