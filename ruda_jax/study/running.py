"""Adapting, calibrating and predicting for each participant, so that a rerun does only the rest."""

import contextlib
import copy
import dataclasses
import hashlib
import logging
import logging.handlers
import os
import pathlib
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tqdm
from etils import epath
from ml_collections import ConfigDict

import ruda_jax
from ruda_jax import models, prediction
from ruda_jax.data import layout
from ruda_jax.errors import Interrupted, Unreadable, UserError
from ruda_jax.io import encoding, files, folders, signals
from ruda_jax.io.video import Video
from ruda_jax.models import Model, storage
from ruda_jax.prediction import Predictor, annotation, table
from ruda_jax.study import charts, participants, quality, report
from ruda_jax.study.participants import Participant
from ruda_jax.study.quality import Limits
from ruda_jax.study.report import Person, Result

_logger = logging.getLogger(__name__)
REPORT, SUMMARY = "report.html", "summary.csv"
_FOLDERS = _GAZE, _CALIBRATIONS, _MODELS, _ANNOTATED = "gaze", "calibrations", "models", "annotated"
_CROWDED = 0.1  # Of the frames.
_NOBODY = -1  # As a face's id.


def run(
    predictor: Predictor,
    study: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    adapt: ConfigDict | None = None,
    annotated: bool = False,
    limits: Limits = Limits(),  # noqa: B008
) -> list[Person]:
    """Writes what docs/study.md lays out. One recording's failure does not stop the others.

    Args:
      predictor: its model, detector and camera serve everybody.
      adapt: a config with which to adapt the model to each person first.
    """
    if files.is_remote(study) or files.is_remote(output):
        raise UserError("a study and its results must be local. Download or mount them.")
    study, output = (pathlib.Path(path).expanduser().absolute() for path in (study, output))
    if output.resolve() == study.resolve() or output.is_file():
        raise UserError(f"--output={output} must be a folder for the results alone.")
    everyone, finder = participants.find(study), predictor.finder
    detector = getattr(finder.detector, "path", None)
    record = {
        participants.MARK: 1,
        "study": study.resolve().name,  # Another's recordings may have the same names.
        "version": ruda_jax.__version__,
        "model": layout.digest(storage.fingerprint(predictor.model), repr(predictor.model)),
        "detector": detector and _stamp([detector]),
        "camera": finder.camera.describe(),
        "uncertainty": predictor.uncertainty,
        "adapt": adapt and {"seed": adapt.seed, **adapt.adapt.to_dict()},
    }
    file, fix = epath.Path(output / participants.RECORD), "Choose another --output."
    work = _Work(predictor, study, output, adapt, annotated, limits)
    try:
        with (
            folders.claim(file, record, _FOLDERS, reserved=[REPORT, SUMMARY], fix=fix),
            signals.interrupting(*signals.SIGNALS),
        ):
            for folder in _GAZE, _ANNOTATED:
                for draft in list((output / folder).rglob(".partial-*")):  # Of a killed run.
                    draft.unlink()
            people = [work.person(participant) for participant in everyone]
            _name_leftovers(output / _GAZE, everyone)
            _write(output / SUMMARY, report.summary(people))
            _write(output / REPORT, report.page(study.resolve().name, people, limits))
    except folders.InUse:
        raise UserError(f"another run is writing {output}. {fix}") from None
    except Interrupted as stop:
        raise Interrupted(stop.received, "The same command skips what is finished.") from None
    return people


def _name_leftovers(folder: pathlib.Path, everyone: Sequence[Participant]) -> None:
    """They are not removed, since their videos may be gone for good."""
    wanted = {folder / f"{video.name}.csv" for each in everyone for video in each.recordings}
    for path in sorted(set(folder.rglob("*.csv")) - wanted):
        _logger.warning("%s is of no recording now in the study, and is not in the report.", path)


@dataclasses.dataclass(frozen=True)
class _Work:
    predictor: Predictor
    study: pathlib.Path
    output: pathlib.Path
    adapt: ConfigDict | None
    annotated: bool
    limits: Limits

    def person(self, participant: Participant) -> Person:
        person, predictor = Person(participant.name), copy.copy(self.predictor)
        predictor.screen = None
        if not participant.recordings:
            _logger.warning("%s holds no videos.", participant.path)
            person.results.append(Result(f"{person.name}/", failure="this folder holds no videos"))
            return person
        if self.adapt:
            with self._flagging(person, "adaptation"):
                predictor.model = self._adapted(participant, self.adapt)
        stamp = storage.fingerprint(predictor.model)
        if participant.calibration:
            with self._flagging(person, "calibration"):
                stamp += self._calibrate(participant, predictor, person, stamp)
        for video in participant.recordings:
            try:
                result = self._result(video, predictor, person, stamp)
            except UserError as error:
                result = Result(video.name, failure=self._relative(error, video))
                _logger.warning("%s failed: %s.", video.name, result.failure)
            person.results.append(result)
        return person

    def _adapted(self, participant: Participant, config: ConfigDict) -> Model:
        """It is made once, so recordings that come later do not change the earlier results."""
        from ruda_jax import training  # Slow to import.
        from ruda_jax.data_prep.media import write_spread
        from ruda_jax.experiments import comparisons

        start, finder = self.predictor.model, self.predictor.finder
        workdir = self.output / _MODELS / participant.name
        faces, saved = workdir / "target", workdir / "model"
        shutil.rmtree(faces, ignore_errors=True)  # Of a killed run.
        if not storage.exists(epath.Path(saved)):
            _logger.info("Adapting to %s.", participant.name)
            config = copy.deepcopy(config)
            config.target, count = str(faces), 2 * config.adapt.images
            cut = participant.videos, faces, count, start.crop, start.network.image_size
            try:
                write_spread(*cut, detector=finder.detector, camera=finder.camera)
                training.adapt(config, workdir, start, comparisons.find(config.adapt.method))
            finally:
                shutil.rmtree(faces, ignore_errors=True)  # So that the results can be shared.
        return models.load(saved, start.precision)

    def _calibrate(
        self, participant: Participant, predictor: Predictor, person: Person, model: str
    ) -> str:
        """Gives `predictor` its screen and `person` its accuracy. Returns a mark of that screen."""
        path = self.output / _CALIBRATIONS / f"{participant.name}.json"

        def fit() -> dict[str, Any]:
            _logger.info("Calibrating %s.", participant.name)
            fitted = prediction.calibrate(predictor, participant.path)
            prediction.save_screen(fitted, predictor, path)
            figures = (fitted.validation or fitted.left_out).figures
            figures |= {"validated": bool(fitted.validation), "sized": fitted.true_degrees}
            return figures | {"shape": _shape(Video(participant.calibration[0], ""))}

        made = self._once([path], model + _stamp(participant.calibration), fit)
        predictor.screen = prediction.load_screen(path, predictor)
        person.accuracy = {name: made[name] for name in ("accuracy_deg", "accuracy_px")}
        person.accuracy_on = "validation dots" if made["validated"] else "dots left out of the fit"
        person.notes += made["warnings"]
        person.shape = made["shape"]
        if not made["sized"]:
            person.notes.append("the screen's size was not given, so degrees may be too low")
        return _stamp([path])

    def _result(self, video: Video, predictor: Predictor, person: Person, stamp: str) -> Result:
        path, screen = self.output / _GAZE / f"{video.name}.csv", predictor.screen
        ending = "" if video.name.endswith(encoding.WRITABLE) else encoding.WRITABLE[0]
        drawn = self.output / _ANNOTATED / (video.name + ending)

        def predict() -> dict[str, Any]:
            _logger.info("Predicting %s.", video.name)
            return _predict(predictor, video, path, drawn if self.annotated else None)

        needed = [path, drawn] if self.annotated else [path]
        made = self._once([path, drawn], stamp + _stamp([video.path]), predict, needed)
        if made["failure"]:
            raise UserError(made["failure"])
        try:
            samples = quality.read(path, on_screen=bool(screen))
        except (LookupError, TypeError, ValueError):
            raise UserError(f"{path} has been changed. Remove it, and it is made again") from None
        figures = dataclasses.replace(quality.measure(samples, screen), **person.accuracy)
        flags = self.limits.exceeded(figures) | person.flags
        if made["warnings"]:
            flags["file"] = self._relative("; ".join(made["warnings"]), video)
        if made["crowded"] > _CROWDED:
            flags["faces"] = f"another face in {made['crowded']:.0%} of the frames"
        if screen and abs(made["shape"] / person.shape - 1) > 0.02:
            flags["shape"] = "not the shape of the calibration video: its points may be off"
        axes = charts.Axes.of(samples, bool(screen), screen.size_px if screen else None)
        pictures = charts.trace(samples, axes), charts.heatmap(samples, axes)
        return Result(video.name, figures, flags, pictures)

    def _once(
        self,
        paths: Sequence[pathlib.Path],
        stamp: str,
        make: Callable[[], dict[str, Any]],
        needed: Sequence[pathlib.Path] = (),
    ) -> dict[str, Any]:
        """What `make` returned, with its `warnings`, when it wrote `paths` from this input.

        It runs again if `stamp` has changed, or if a `needed` path, by default any, is gone.
        """
        note = self.output / ".finished" / f"{paths[0].relative_to(self.output)}.done"
        made = files.read_json(note) if note.exists() else {}
        whole = made.get("failure") or all(path.exists() for path in needed or paths)
        if made.get("stamp") != stamp or not whole:
            for path in note, *paths:
                path.unlink(missing_ok=True)
            with _warnings() as logged:
                made = make() | {"stamp": stamp}
            made["warnings"] = [self._relative(each.getMessage()) for each in logged]
            files.write_json(note, made)
        return made

    @contextlib.contextmanager
    def _flagging(self, person: Person, stage: str) -> Iterator[None]:
        """If a stage fails, the person's recordings are made without it."""
        try:
            yield
        except UserError as error:
            person.flags[stage] = f"{stage} failed: {self._relative(error)}"
            _logger.warning("%s: %s.", person.name, person.flags[stage])

    def _relative(self, message: object, about: Video | None = None) -> str:
        """A report is passed on, and should not show where the study is kept."""
        text = str(message).replace(f"{self.output}{os.sep}", "")
        text = text.replace(f"{self.study}{os.sep}", "").rstrip(".")
        return text.replace(f"{pathlib.Path(about.name)} ", "the file ") if about else text


def _predict(
    predictor: Predictor, video: Video, path: pathlib.Path, drawn: pathlib.Path | None
) -> dict[str, Any]:
    """Writes the participant's row for each frame, unless no frame has a face."""
    columns, predictions = table.media_columns(predictor), predictor.frames(video.frames())
    if drawn:
        predictions = annotation.saving(predictions, [video], {video.name: drawn}, predictor.screen)
    bar = tqdm.tqdm(predictions, None, video.length, leave=False, unit=" frames", disable=None)
    # Only the whole video tells whose face is whose. Until then, each frame has a line for each.
    widths, lines = [], []
    with contextlib.closing(predictions):  # type: ignore[type-var]
        for each in bar:
            widths.append({gaze.face.id: gaze.face.detection.size[0] for gaze in each.gazes})
            rows = dict(zip(widths[-1], table.media_rows(each), strict=False))
            rows[_NOBODY] = table.frame_cells(each.frame) | {"valid": "0"}
            lines.append({face: table.encode([row], columns) for face, row in rows.items()})
    if not (own := participants.own_faces(widths)):
        return {"failure": "no face was found in any frame"}
    kept = (line[min(own.intersection(line), default=_NOBODY)] for line in lines)
    _write(path, table.header(columns) + b"".join(kept))
    crowded = sum(not own.issuperset(faces) for faces in widths) / len(widths)
    return {"failure": None, "crowded": crowded, "shape": _shape(video)}


def _shape(video: Video) -> float:
    """Width over height. A webcam changes that by cropping, which a calibration cannot follow."""
    (frame,) = video.frames([0])
    return frame.image.shape[1] / frame.image.shape[0]


def _stamp(paths: Sequence[pathlib.Path]) -> str:
    """Changes with the content of these files, and not when they are moved or copied."""
    digest = hashlib.sha256()
    for path in paths:
        try:
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        except OSError as error:
            raise Unreadable(f"{path} cannot be read ({error.strerror})") from None
    return digest.hexdigest()[:16]


@contextlib.contextmanager
def _warnings() -> Iterator[list[logging.LogRecord]]:
    handler, logger = logging.handlers.BufferingHandler(sys.maxsize), logging.getLogger("ruda_jax")
    handler.setLevel(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield handler.buffer
    finally:
        logger.removeHandler(handler)


def _write(path: pathlib.Path, content: bytes) -> None:
    with files.atomic(path) as new:
        new.write_bytes(content)
