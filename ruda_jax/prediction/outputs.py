"""From recordings or a dataset to the files of `ruda predict`."""

import collections
import contextlib
import logging
import os
import pathlib
import shutil
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import tqdm

from ruda_jax.data import Dataset
from ruda_jax.errors import Unreadable
from ruda_jax.io import files
from ruda_jax.io.media import Photo, Recording, Webcam, until_interrupted
from ruda_jax.models import Model
from ruda_jax.prediction import annotation, journal, table
from ruda_jax.prediction.predictor import BATCH_SIZE, Prediction, Predictor

_logger = logging.getLogger(__name__)
_FACES_PER_PIECE = 8192


def write_dataset(
    model: Model, dataset: Dataset, output: str, request: dict[str, Any], uncertainty: bool
) -> None:
    """`request` has the options that must be the same for a stopped run to go on."""
    columns = table.dataset_columns(uncertainty, model.network.cues)
    with tqdm.tqdm(None, "predict", len(dataset), unit=" faces", delay=1) as bar:

        def run(faces: Dataset, write: table.Write) -> None:
            for row in table.dataset_rows(model, faces, uncertainty):
                write(row)
                bar.update()

        if output == "-":
            with table.writing(output, columns) as write:
                return run(dataset, write)
        pieces = {
            str(start): dataset.select(range(len(dataset))[start : start + _FACES_PER_PIECE])
            for start in range(0, len(dataset), _FACES_PER_PIECE)
        }
        stamps = {name: faces.fingerprint for name, faces in pieces.items()}
        with journal.resuming(output, columns, request, stamps) as book:
            for name, faces in pieces.items():
                if book.has(name):
                    bar.total -= len(faces)
                    continue
                with book.piece(name) as write:
                    run(faces, write)


def write_media(
    predictor: Predictor,
    recordings: Sequence[Recording],
    output: str,
    request: dict[str, Any],
    annotated: pathlib.Path | None = None,
    skip_unreadable: bool = False,
) -> None:
    """`request` has the options that must be the same for a stopped run to go on."""
    columns, live = table.media_columns(predictor), isinstance(recordings[0], Webcam)
    if output == "-" or live:
        predictions = predictor.media(list(recordings), skip_unreadable=skip_unreadable)
        if live:
            predictions = until_interrupted(predictions)
        if annotated:
            paths = annotation.plan(recordings, annotated)
            predictions = annotation.saving(predictions, recordings, paths, predictor.screen)
        with _Tally(recordings) as tally, table.writing(output, columns) as write:
            return tally.write(predictions, write)

    stamps = {recording.name: _stamp(recording) for recording in recordings}
    with journal.resuming(output, columns, request, stamps) as book:
        resumed = any(book.has(name) or book.is_stale(name) for name in stamps)
        paths = annotation.plan(recordings, annotated, resumed) if annotated else {}
        to_do = list(_unfinished(recordings, book, paths))
        if done := len(recordings) - len(to_do):
            _logger.info(f"Resuming: {done:,} of {len(recordings):,} files are done.")
        with _Tally(to_do) as tally:
            for recording in to_do:
                try:
                    _write_one(predictor, recording, book, paths.get(recording.name), tally)
                except Unreadable as problem:
                    problem.skip_or_stop(skip_unreadable)


def _stamp(recording: Any) -> str:
    """Changes when a file is replaced. A missing one is left for its reader to report."""
    status = os.stat(recording.path, follow_symlinks=recording.path.exists())
    return f"{status.st_size}-{status.st_mtime_ns}"


def _unfinished(
    recordings: Sequence[Recording], book: journal.Journal, paths: dict[str, pathlib.Path]
) -> Iterator[Recording]:
    for recording in recordings:
        drawn = paths.get(recording.name)
        if drawn and book.is_stale(recording.name):
            drawn.unlink(missing_ok=True)
        if not book.has(recording.name) or (drawn and not drawn.exists()):
            yield recording


def _write_one(
    predictor: Predictor,
    recording: Recording,
    book: journal.Journal,
    drawn: pathlib.Path | None,
    tally: "_Tally",
) -> None:
    # No batch spans two files, so a file's rows do not depend on where a run began.
    batch_size = 1 if isinstance(recording, Photo) else BATCH_SIZE
    predictions = predictor.frames(recording.frames(), batch_size)
    if drawn:
        files.refuse_existing(drawn)
        draft = book.scratch / f"annotated{drawn.suffix}"
        paths = {recording.name: draft}
        predictions = annotation.saving(predictions, [recording], paths, predictor.screen)
    with contextlib.closing(predictions), book.piece(recording.name) as write:  # type: ignore[type-var]
        tally.write(predictions, write)
    if drawn:  # Last, so that one which is there without its rows is another run's.
        with files.atomic(drawn, replace=False) as new:
            shutil.move(draft, new)


class _Tally:
    """Shows progress, and at the end how many faces were found."""

    def __init__(self, recordings: Sequence[Recording]) -> None:
        total = sum(recording.length for recording in recordings) or None
        self._bar = tqdm.tqdm(None, "predict", total, unit=" frames", delay=1)
        self._frames: collections.Counter[int] = collections.Counter()  # By number of faces.
        self._sharing_a_screen = 0

    def write(self, predictions: Iterable[Prediction], write: table.Write) -> None:
        for prediction in predictions:
            for row in table.media_rows(prediction):
                write(row)
            self._frames[len(prediction.gazes)] += 1
            self._sharing_a_screen += sum(gaze.pixel is not None for gaze in prediction.gazes) > 1
            self._bar.update()

    def __enter__(self) -> "_Tally":
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self._bar.close()
        if not failure:
            faces, frames = sum(self._frames.elements()), self._frames.total()
            _logger.info(
                f"This run found {faces:,} faces in {frames:,} frames, "
                f"and no face in {self._frames[0]:,} of them."
            )
        if self._sharing_a_screen:
            _logger.warning(
                f"--screen holds for one person, but {self._sharing_a_screen:,} frames show "
                "several. Use only that person's screen points: the `face` column tells them apart."
            )
