"""Training, adaptation and evaluation as a user meets them, on a tiny network."""

import dataclasses
import json
import shutil

import jax
import numpy as np
import pytest
import tiny
from test_geometry import vectors

from ruda_jax import configs, data, models, training
from ruda_jax.data.batches import ordered_batches, shuffled_batches
from ruda_jax.errors import UserError
from ruda_jax.training import evaluation, selection

FACES = data.open_dataset(tiny.FACES)


def default_recipe(target):
    config = configs.load("default")
    config.target, config.precision = str(target), "float32"
    config.adapt.update(images=20, steps=3, views=2)
    return config


def relabelled(folder, gazes):
    samples = [
        data.Sample(id=face["id"], subject=face["subject"], image=face["image"], gaze=gaze)
        for face, gaze in zip((FACES[i] for i in range(len(FACES))), gazes, strict=True)
    ]
    data.write_samples(samples, folder, lossless=True)
    return folder


@pytest.fixture(scope="module")
def adapted(tmp_path_factory):
    """The default recipe's work folder, on a target that is beside it."""
    folder = tmp_path_factory.mktemp("adapted")
    config = default_recipe(relabelled(folder / "target", FACES.gazes))
    training.adapt(config, folder / "work", models.load(tiny.MODEL))
    return folder / "work"


def test_scrambled_labels_give_identical_weights(adapted, tmp_path):
    scrambled = relabelled(tmp_path / "target", -FACES.gazes[::-1])
    training.adapt(default_recipe(scrambled), tmp_path / "work", models.load(tiny.MODEL))
    assert tiny.weights(tmp_path / "work") == tiny.weights(adapted)
    assert tiny.logged(tmp_path / "work") == tiny.logged(adapted)
    assert tiny.logged(adapted)[0] > 0


def test_adaptation_leaves_its_record(adapted):
    entry = models.load(adapted).history[-1]
    assert len(set(entry["ids"])) == 20 and set(entry["ids"]) < set(FACES.ids)
    report = json.loads((adapted / "report.json").read_text())
    assert report == entry["evidence"]
    assert (report["faces"], report["unseen"]) == (tiny.COUNT - 20, True)
    assert (adapted / "report.png").read_bytes().startswith(b"\x89PNG")
    assert json.loads((adapted / "config.json").read_text())["adapt"]["views"] == 2
    assert tiny.logged(adapted, "images_per_second")[0] > 0
    assert any(file.stat().st_size for file in (adapted / "tensorboard").iterdir())


def test_the_guard_undoes_a_harmful_run(adapted, tmp_path, monkeypatch):
    start = models.load(tiny.MODEL)
    params = jax.tree.map(np.copy, start.variables["params"])
    params["head"] = jax.tree.map(lambda x: 50 * x, params["head"])
    history = (*start.history, {"action": "adapt"})
    ruined = dataclasses.replace(
        start, variables={**start.variables, "params": params}, history=history
    )
    monkeypatch.setattr("ruda_jax.training.loop.fit", lambda *_: ruined)
    config = default_recipe(adapted.parent / "target")
    config.adapt.update(refresh=0.0, filter=False)

    guarded = training.adapt(config, tmp_path / "guarded", start)
    assert guarded.history[-1]["evidence"]["kept"] == "starting"
    assert tiny.weights(tmp_path / "guarded") == tiny.weights(tiny.MODEL.parent)

    config.adapt.guard = False
    report = training.adapt(config, tmp_path / "unguarded", start).history[-1]["evidence"]
    assert report["harm"] and report["kept"] == "adapted"


def test_training_learns_and_compiles_once(tmp_path, caplog):
    config = tiny.config(train__steps=400, train__learning_rate=1e-2, train__method="supervised")
    config.log_every, config.train.schedule = 50, "cosine"
    with jax.log_compiles():
        model = training.train(config, tmp_path)
    compilations = caplog.text.count("Finished XLA compilation of jit(step)")
    caplog.clear()
    assert compilations == 1
    constant = np.degrees(np.arccos(-vectors(FACES.gazes)[:, 2])).mean()
    assert training.evaluate(model, FACES).mean_error_deg < 0.5 * constant
    assert model.history[-1]["max_angle_deg"] == 0


def test_the_default_recipe_lowers_the_error_on_a_hazy_camera(tmp_path):
    config = tiny.config(train__steps=400, train__learning_rate=1e-2, train__method="supervised")
    config.log_every, config.train.schedule = 50, "cosine"
    model = training.train(config, tmp_path / "trained")
    faces = (FACES[index] for index in range(len(FACES)))
    hazy = [data.Sample(**f | {"image": np.uint8(0.8 * f["image"] + (20, 35, 50))}) for f in faces]
    data.write_samples(hazy, tmp_path / "hazy", lossless=True)
    adapted = training.adapt(default_recipe(tmp_path / "hazy"), tmp_path / "adapted", model)
    unseen = data.open_dataset(tmp_path / "hazy").without(adapted.history[-1]["ids"])
    before, after = (training.evaluate(m, unseen).mean_error_deg for m in (model, adapted))
    assert after < 0.92 * before


def test_the_bundled_config_teaches_the_cues(tmp_path):
    faces = (FACES[index] for index in range(8))
    data.write_samples(
        [data.Sample(**f, eye_opening=(0.3, 0.3)) for f in faces], tmp_path / "faces"
    )
    config = configs.load("bundled")
    config.source = str(tmp_path / "faces")
    config.model.update(architecture="resnet8", width=4, image_size=16, weights="random")
    config.train.update(steps=2, batch_size=5)  # Odd, so that the signs of L1 cannot cancel.
    process = tiny.Process(tmp_path, training.train, config, tmp_path / "run")
    assert process.wait() == 0, process.stderr
    assert models.load(tmp_path / "run").variables["params"]["cues"]["bias"].all()


def test_evaluation_counts_every_face_once():
    model = models.load(tiny.MODEL, "float32")
    faces = FACES.select(np.arange(len(FACES)))
    predictions = model.predict(np.stack([faces[i]["image"] for i in range(len(faces))]))
    cosines = np.sum(vectors(predictions) * vectors(faces.gazes), axis=1)
    errors = np.degrees(np.arccos(cosines))
    result = training.evaluate(model, faces)
    assert (result.count, result.mean_error_deg) == (37, pytest.approx(errors.mean(), abs=1e-2))
    bias = np.degrees(predictions - faces.gazes).mean(axis=0)
    assert [result.yaw_bias_deg, result.pitch_bias_deg] == pytest.approx(bias, abs=1e-2)
    for name, subject in result.subjects.items():
        own = errors[np.array(faces.subjects) == name]
        assert subject == pytest.approx({"mean_error_deg": own.mean(), "count": len(own)}, abs=1e-2)
    with pytest.raises(UserError, match="no face"):
        evaluation.evaluate(model, faces.without(faces.ids))


def test_evaluate_can_leave_out_the_adaptation_faces(ruda, adapted, tmp_path):
    target = adapted.parent / "target"
    result = ruda(
        "evaluate", f"--model={adapted}", f"--data={target}", "--json", "--exclude_adapted"
    )
    assert json.loads(result.stdout)["count"] == tiny.COUNT - 20
    assert len(selection.adaptation_ids(models.load(adapted), FACES)) == 20  # Stored as JPEG.
    # The same ids in another dataset are other faces.
    others = [FACES[row - 1]["image"] for row in range(len(FACES))]
    data.write_samples(map(data.Sample, others, FACES.ids), tmp_path)
    assert not selection.adaptation_ids(models.load(adapted), data.open_dataset(tmp_path))


def test_batches_cover_each_epoch_and_ignore_how_they_are_split():
    def gazes(rows, steps, seed=0):
        batches = shuffled_batches(FACES, 10, 16, rows=rows, steps=steps, seed=seed)
        return np.array([batch["gaze"] for batch in batches])

    whole = gazes(range(10), range(8))
    first, second = np.split(whole.reshape(-1, 2)[:74], 2)
    assert sorted(first.tolist()) == sorted(second.tolist()) == sorted(FACES.gazes.tolist())
    assert not np.array_equal(first, second)
    assert not np.array_equal(whole, gazes(range(10), range(8), seed=1))
    last_host = gazes(range(8, 16), range(5, 8))
    np.testing.assert_array_equal(last_host[:, :2], whole[5:, 8:])
    assert not last_host[:, 2:].any()

    ordered = [batch["gaze"] for batch in ordered_batches(FACES, 16, 16, rows=range(16))]
    np.testing.assert_array_equal(np.concatenate(ordered)[:37], FACES.gazes)


def test_names_come_from_a_list_or_a_file(tmp_path):
    file = tmp_path / "ids.txt"
    file.write_text(f"\ufeff{FACES.ids[3]} \r\n\r\n{FACES.ids[1]}\r\n")
    for ids in f"@{file}", f"{FACES.ids[3]}, {FACES.ids[1]}":
        assert selection.select(str(tiny.FACES), ids=ids).ids == [FACES.ids[1], FACES.ids[3]]


@pytest.mark.parametrize("name", configs.shipped())
def test_shipped_configs_are_valid_and_locked(name):
    config = configs.load(name)
    configs.validate(config)
    with pytest.raises(AttributeError):
        config.train.batchsize = 1


def test_paper_is_section_4_3():
    config = configs.load("paper")
    train, adapt = config.train, config.adapt
    assert (config.model.architecture, config.model.image_size) == ("resnet18", 224)
    assert (train.views, adapt.views, train.batch_size, adapt.batch_size) == (5, 20, 80, 10)
    assert (adapt.images, adapt.ema) == (100, 0.99)
    assert not any((adapt.guard, adapt.refresh, adapt.filter))
    for phase in train, adapt:
        assert (phase.epochs, phase.learning_rate, phase.betas) == (10, 1e-4, (0.5, 0.95))
        assert (phase.schedule, phase.mirror, train.degrade) == ("constant", False, 0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"train__batch_size": 0}, "train.batch_size must be from 1"),
        ({"train__learning_rate": float("nan")}, "learning_rate must be above 0"),
        ({"train__method": "rta"}, "train.method must be one of supervised, rat"),
        ({"model__architecture": "vgg"}, "architecture"),
        ({"model__weights": "imagenet"}, "weights=random"),
        ({"train__ramp": ("a", "b")}, "train.ramp must be"),
        ({"model__cues": True}, "rat does not learn"),
        ({"model__cues": True, "train__method": "augmented"}, "needs eye_opening labels"),
        ({"source": ""}, "--config.source=DIR"),
    ],
)
def test_a_bad_config_stops_before_any_work(change, message, tmp_path):
    with pytest.raises(UserError, match=message):
        training.train(tiny.config(**change), tmp_path / "work")
    assert not (tmp_path / "work").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["trian"], "no verb 'trian'"),
        (["train"], "--workdir is required"),
        (["train", "--workdir=w", "--config=papr"], "cpu_paper"),
        (["train", "--workdir=w", "--config.train.stepz=1"], "no such field: 'stepz' Did you mean"),
        (["train", "--workdir=w", "--config.seed=x"], "--config.seed=x"),
        (["train", "--workdir=w", "paper"], "unexpected argument 'paper'"),
    ],
)
def test_a_mistyped_command_gets_one_line(ruda, arguments, message):
    (line,) = ruda(*arguments, fails=True).stderr.splitlines()
    assert message in line


@pytest.mark.parametrize("name", ["config.json", "report.png", "model.json"])
def test_a_users_own_files_are_never_replaced(name, tmp_path):
    (tmp_path / name).write_text("mine")
    with pytest.raises(UserError, match=name):
        training.train(tiny.config(), tmp_path)
    assert (tmp_path / name).read_text() == "mine"


def test_another_tools_run_json_is_not_taken_for_ours(tmp_path):
    (tmp_path / "run.json").write_text(theirs := '{"seed": 1, "format_version": 1}')
    with pytest.raises(UserError, match=r"other results \(run\.json\)"):
        training.train(tiny.config(), tmp_path)
    assert (tmp_path / "run.json").read_text() == theirs


def test_a_tilde_after_the_equals_sign_is_home(ruda, tmp_path):
    result = ruda(
        "train", "--workdir=w", "--config=~/mine.py", fails=True, env={"HOME": str(tmp_path)}
    )
    assert f"{tmp_path}/mine.py" in result.stderr


def test_help_does_not_load_jax(ruda):
    for verb in [], ["train"], ["adapt"], ["evaluate"]:
        result = ruda(*verb, "--help", env={"PYTHONPROFILEIMPORTTIME": "1"})
        assert "usage: ruda" in result.stdout and "jaxlib" not in result.stderr


def test_a_different_crop_is_reported(caplog):
    model = dataclasses.replace(models.load(tiny.MODEL), crop=type(FACES.crop)("box"))
    selection.report_differences(model, FACES)
    assert "a plain box" in caplog.text and "a virtual camera" in caplog.text


def test_a_trained_model_records_scaled_labels(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("ruda_jax.training.loop.fit", lambda run, start, *_: start)
    source = shutil.copytree(tiny.FACES, tmp_path / "faces")
    manifest = json.loads((source / "ruda_dataset.json").read_text())
    manifest["settings"]["labels"] = "scaled"
    (source / "ruda_dataset.json").write_text(json.dumps(manifest))
    config = configs.load("cpu")
    config.source = str(source)
    config.train.update(method="supervised", steps=1, batch_size=4)
    training.train(config, tmp_path / "run", models.load(tiny.MODEL))
    assert "has learnt rotated labels" in caplog.text
    assert models.load(tmp_path / "run").labels == "scaled"
