"""`ruda reproduce`: the plan of every table, a few real runs, and the report."""

import base64
import csv
import html.parser
import shutil
import xml.etree.ElementTree

import jax
import numpy as np
import pytest
import tiny

from ruda_jax import configs, data, models
from ruda_jax.data import layout
from ruda_jax.errors import UserError
from ruda_jax.experiments.reproduction import estimate, plan, report, running
from ruda_jax.experiments.reproduction.tables import FINE_TUNE, SPREAD, SUPERVISED, Row, Table
from ruda_jax.io import files
from ruda_jax.training import loop

SMALL = {"adapt__images": 10, "train__steps": 3, "adapt__steps": 3}


def dataset(path, **settings):
    """The fixture's faces, as if `ruda prepare` had read them from another format."""
    shutil.copytree(tiny.FACES, path)
    manifest = files.read_json(path / layout.MANIFEST)
    files.write_json(path / layout.MANIFEST, manifest | {"settings": settings})
    return str(path)


@pytest.fixture
def public(tmp_path):
    for name in "xgaze", "gaze360", "eyediap":
        dataset(tmp_path / "data" / name, format=name)
    dataset(tmp_path / "data" / "mpii", format="gazehub", header="MPIIFaceGaze")
    return tmp_path / "data"


def pretend(study, table, degrees=lambda run: 4.0 + run.config.seed):
    for run in study.runs([table]):
        files.write_json(run.result_file, {"degrees": degrees(run), "faces": 27})
    report.write(study, [table])


def cells(study):
    with (study.workdir / "report.csv").open("r") as file:
        return list(csv.DictReader(file))


def test_every_table_is_planned_with_each_distinct_run_once(public, tmp_path):
    study = plan.open_study(configs.load("paper"), tmp_path / "w", data=public)
    runs = study.runs(study.tables.values())
    actions = [run.action for run in runs]
    # ResNet-18: baseline, RAT, two losses, three ranges, two consistencies. ResNet-50: two.
    assert actions.count("train") == 2 * 11
    # RUDA twice, five rivals, and the five, three, three and two other rows of Tables 3 to 6.
    assert actions.count("adapt") == 4 * 5 * (2 + 5 + 5 + 3 + 3 + 2)
    assert [actions.count(a) for a in ("evaluate", FINE_TUNE, SPREAD)] == [4 * 11, 4 * 5, 4 * 5 * 4]
    assert all(runs.index(run.start) < index for index, run in enumerate(runs) if run.start)
    described = {(run.action, run.config.to_json()) for run in runs}
    assert len(described) == len(runs)
    for run in runs:
        configs.validate(run.config)


def test_cells_run_the_papers_method_at_the_configs_size(tmp_path):
    recipe = {"train__mirror": True, "train__degrade": 0.5, "adapt__views": 3, "adapt__ema": 0.5}
    study = plan.open_study(tiny.config(**recipe, train__learning_rate=0.01), tmp_path, seeds=2)
    (task,), paper = study.tasks, configs.load("paper")
    rows = {row.label: row for table in study.tables.values() for row in table.rows}
    first, second = (run.config for run in study.cell(rows["RUDA"], task))
    assert (first.seed, second.seed) == (0, 1)
    size = {"steps": 6, "images": 37 // 2, "report": False}
    assert first.adapt.to_dict() == paper.adapt.to_dict() | size
    size = {"steps": 6, "batch_size": 10, "learning_rate": 0.01}
    assert first.train.to_dict() == paper.train.to_dict() | size

    def config(label):
        return study.cell(rows[label], task)[0].config

    assert (config("R(L2) + DA(LD)").train.loss, config("R(LD) + DA(L1)").adapt.loss) == (
        "l2",
        "l1",
    )
    assert config("DA(LD)").train.method == config("RSD").train.method == "supervised"
    assert (
        config("±40°, RUDA").train.max_angle_deg == config("±40°, RUDA").adapt.max_angle_deg == 40
    )
    assert (config("K = 25").train.views, config("K = 25").adapt.views) == (5, 25)
    assert config("Noise + RUDA").adapt.consistency == "noise"
    assert config("ResNet-50 + RUDA").model.architecture == "resnet50"


def test_absent_datasets_are_listed_and_may_be_added_later(public, tmp_path):
    def opened():
        return plan.open_study(configs.load("paper"), tmp_path / "w", data=public, seeds=1)

    (public / "eyediap").rename(tmp_path / "later")
    study = opened()
    assert [t.name for t in study.tasks] == ["ETH-XGaze → MPIIFaceGaze", "Gaze360 → MPIIFaceGaze"]
    pretend(study, study.tables["5"])
    assert "Gaze360 → EYEDIAP is not run" in (tmp_path / "w" / "report.md").read_text()

    (tmp_path / "later").rename(public / "eyediap")
    study = opened()
    assert {r.task.target.name for r in study.runs([study.tables["5"]]) if not r.finished} == {
        "eyediap"
    }
    shutil.rmtree(public)
    with pytest.raises(UserError, match="holds none of the paper's tasks"):
        opened()


@pytest.mark.parametrize("source", ["xgaze", "gaze360"])
@pytest.mark.parametrize("target", ["mpii", "eyediap"])
def test_a_task_config_is_one_of_the_four_tasks(public, tmp_path, monkeypatch, source, target):
    monkeypatch.chdir(tmp_path)
    one = plan.open_study(configs.load(f"{source}_{target}"), "w")
    four = plan.open_study(configs.load("paper"), "w", data=public)
    assert set(one.runs(one.tables.values())) < set(four.runs(four.tables.values()))
    assert (one.tasks[0].source.name, one.tasks[0].target.name) == (source, target)


def test_a_work_folder_keeps_to_its_settings_and_data(tmp_path):
    study = plan.open_study(tiny.config(), tmp_path / "w", seeds=1)
    files.write_json(study.runs([study.tables["1"]])[0].result_file, {})
    with pytest.raises(UserError, match=r"its settings\.train\.steps is 6, not 7"):
        plan.open_study(tiny.config(train__steps=7), tmp_path / "w")
    with pytest.raises(UserError, match=r"its datasets\.target faces"):
        plan.open_study(tiny.config(target_subjects="source-0-001,source-0-002"), tmp_path / "w")
    plan.open_study(tiny.config(log_every=3), tmp_path / "w")

    (tmp_path / "report.md").write_text("mine")
    with pytest.raises(UserError, match="already holds other results"):
        plan.open_study(tiny.config(), tmp_path)
    with pytest.raises(UserError, match="or neither"):
        plan.open_study(tiny.config(target=""), tmp_path / "other")


def test_an_own_method_joins_table_2_and_an_edit_runs_it_again(tmp_path):
    file, folders = tmp_path / "mine.py", []
    for rival in "rsd", "adda":
        file.write_text(f"from ruda_jax.experiments.comparisons.{rival} import method\n")
        study = plan.open_study(tiny.config(), tmp_path / "w", own_methods=[str(file)])
        row = study.tables["2"].rows[-1]
        folders.append(study.cell(row, study.tasks[0])[0].folder)
    assert row.label == "mine" and folders[0] != folders[1]


def test_the_rendered_pair_needs_no_data(tmp_path):
    config = tiny.config(source="", target="", train__steps=1, adapt__images=1)
    first, again = (plan.open_study(config, tmp_path).tasks[0] for _ in range(2))
    assert first.name == again.name == "rendered source → rendered target"
    assert not set(first.source.faces.subjects) & set(first.target.faces.subjects)


@pytest.fixture
def quick_compiles():
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


def test_real_runs_resume_share_compilations_and_skip_the_faces_they_saw(
    tmp_path, monkeypatch, quick_compiles
):
    study = plan.open_study(tiny.config(**SMALL), tmp_path, seeds=2)
    changes = {"plain": None, "tuned": {"method": FINE_TUNE}, "adapted": {"views": 2}}
    changes |= {f"±{r}": {"method": SPREAD, "max_angle_deg": r} for r in (0, 90)}
    rows = [Row(label, SUPERVISED, adapt) for label, adapt in changes.items()]
    table = study.tables["test"] = Table("Test", "A row of each kind", rows)
    fitted, fit = [], loop.fit

    def stopping_once(run, *arguments):
        fitted.append(run.method)
        if len(fitted) == 5:
            raise KeyboardInterrupt
        return fit(run, *arguments)

    monkeypatch.setattr(loop, "fit", stopping_once)
    with pytest.raises(KeyboardInterrupt):
        running.run_tables(study, [table])
    before = {file: file.read_bytes() for file in tmp_path.rglob("result.json")}
    listing = estimate.describe(study, [table])
    assert len(before) == listing.count(" finished  ") == 5 and "The 5 unfinished" in listing

    running.run_tables(study, [table])
    assert all(file.read_bytes() == content for file, content in before.items())
    assert len(fitted) == 6 and fitted[1] is fitted[2] and fitted[3] is fitted[4]
    assert not list(tmp_path.rglob("checkpoints"))

    plain, tuned, adapted, still, turned = cells(study)
    assert [cell["faces"] for cell in (plain, tuned, adapted)] == ["37", "27 27", "27 27"]
    assert float(still["mean_deg"]) < 0.01 < float(turned["mean_deg"])
    tuning, adaptation = (study.cell(row, study.tasks[0])[1].folder for row in rows[1:3])
    seen = models.load(adaptation).history[-1]["ids"]
    assert (tuning / "ids.txt").read_text().split() == seen
    unseen = data.open_dataset(tiny.FACES).without(seen)
    images = [unseen[index]["image"] for index in range(len(unseen))]
    (yaw, pitch), (y, p) = models.load(adaptation).predict(images, 20).T, unseen.gazes.T
    errors = np.arccos(np.sin(pitch) * np.sin(p) + np.cos(pitch) * np.cos(p) * np.cos(yaw - y))
    reported = float(adapted["values_deg"].split()[1])
    assert reported == pytest.approx(np.degrees(errors).mean(), abs=0.01)


def test_a_failed_run_costs_only_its_own_cells(tmp_path, monkeypatch):
    def diverge(*_):
        raise UserError("training diverged")

    study = plan.open_study(tiny.config(), tmp_path, seeds=1)
    table = study.tables["figure4"]
    for run in study.runs([table]):
        if run.config.train.max_angle_deg != 15:
            files.write_json(run.result_file, {"degrees": 2.0, "faces": 9})
    monkeypatch.setattr("ruda_jax.training.train", diverge)
    with pytest.raises(UserError, match=r"1 of the runs failed.*deg-15: training diverged"):
        running.run_tables(study, [table])
    assert "| ±15° | failed |\n| ±40° | 2.00 |" in (tmp_path / "report.md").read_text()


def test_the_papers_figures_stand_only_beside_its_own_tasks(public, tmp_path):
    shutil.rmtree(public / "xgaze")
    shutil.copytree(tiny.FACES, public / "xgaze")  # Rendered, whatever the folder is called.
    study = plan.open_study(configs.load("paper"), tmp_path / "w", data=public, seeds=3)
    pretend(study, study.tables["5"])
    row = [cell for cell in cells(study) if cell["row"] == "K = 15"]
    assert [cell["paper_deg"] for cell in row] == ["", "", "6.24", "5.6"]
    assert {(cell["mean_deg"], cell["std_deg"]) for cell in row} == {("5.0", "1.0")}
    ours = "5.00 ± 1.00"
    markdown = (tmp_path / "w" / "report.md").read_text()
    assert f"| K = 15 | {ours} | {ours} | {ours} | 6.24 | {ours} | 5.60 |" in markdown
    assert "evaluated on 37 faces of eyediap (split train, 37 subjects" in markdown
    assert r"K = 15 & 5.00 $\pm$ 1.00 & " in (tmp_path / "w" / "report.tex").read_text()


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_a_datasets_name_stays_text_in_every_format(tmp_path):
    name = r"=1+1 <script>alert(1) a|b $\input{x}$ 5% [c](d)"
    config = tiny.config(target=dataset(tmp_path / name, format="csv"))
    study = plan.open_study(config, tmp_path / "w", seeds=2)
    pretend(study, study.tables["5"])
    text = {file.suffix: file.read_text() for file in (tmp_path / "w").glob("report.*")}

    page = Page(text[".html"])
    assert "script" not in page.tags and name in page.text
    ((kind, content),) = (source.split(",") for source in page.sources)
    assert kind == "data:image/svg+xml;base64"
    plot = xml.etree.ElementTree.fromstring(base64.b64decode(content))
    assert not plot.findall(".//{*}script")
    assert r"&lt;script&gt;alert(1) a\|b \$\\input{x}\$ 5% \[c\](d)" in text[".md"]
    assert r"a$|$b \$\textbackslash{}input\{x\}\$ 5\%" in text[".tex"]
    assert cells(study)[0]["target"] == f"'{name}"


def test_an_unknown_table_is_refused(ruda, tmp_path):
    result = ruda("reproduce", "--table=7", f"--workdir={tmp_path}", fails=True)
    assert "--table takes all, or any of 1, 2" in result.stderr


@pytest.mark.skipif(not tiny.LONG, reason="compiles some thirty steps; set RUDA_LONG=1")
def test_every_table_from_the_command_line(ruda, tmp_path):
    settings = {"model.width": 4, "model.image_size": 16, "adapt.images": 4}
    settings |= {"train.steps": 2, "adapt.steps": 2}
    overrides = [f"--config.{name}={value}" for name, value in settings.items()]
    ruda("reproduce", "--config=demo", "--seeds=2", f"--workdir={tmp_path}", *overrides)
    rows = list(csv.DictReader((tmp_path / "report.csv").read_text().splitlines()))
    assert len(rows) == 6 + 8 + 10 + 8 + 4 + 4 + 7
    assert all(0 < float(row["mean_deg"]) < 180 for row in rows)
