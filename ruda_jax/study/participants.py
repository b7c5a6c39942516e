"""Who is in a study's folder, and which face in a frame is theirs."""

import collections
import dataclasses
import pathlib
from collections.abc import Iterable, Iterator

from ruda_jax.errors import UserError
from ruda_jax.io import files, video
from ruda_jax.io.video import Video
from ruda_jax.prediction import Gaze, Prediction

RECORD = "study.json"  # Marks a folder of results, which may lie inside the study.
_FAVOUR = 1.25  # Another face must be this much wider to take the participant's place.
_BYSTANDER = 0.6  # Of the participant's width. A narrower face does not, even while they are away.


@dataclasses.dataclass(frozen=True)
class Participant:
    """One person, or one loose video.

    Attributes:
      path: their folder, or that video.
      recordings: named by their paths in the study.
      calibration: the files that their screen is fitted from; none if they have no calibration.
    """

    name: str
    path: pathlib.Path
    recordings: list[Video]
    calibration: list[pathlib.Path]


def find(study: pathlib.Path) -> list[Participant]:
    """Each folder is a person, unless `study` is itself one that `ruda record` wrote."""
    if not study.is_dir():
        raise UserError(f"--input={study} is not a folder. Give one with a folder for each person.")
    found = files.walk(study)
    results = {path.parent for path in found if path.name == RECORD} - {study}
    owned = collections.defaultdict(list)
    for path in found:
        if results.isdisjoint(path.parents):
            owned[study / path.relative_to(study).parts[0]].append(path)
    if study / "points.csv" in owned and any(map(_is_dots_video, owned)):
        owned = collections.defaultdict(list, {study: [p for each in owned.values() for p in each]})
    people = [_participant(study, path, own) for path, own in owned.items()]
    if not any(person.recordings for person in people):
        raise UserError(f"{study} holds no videos, such as .mp4 or .webm files. Check --input.")
    return [person for person in people if person.recordings or person.path.is_dir()]


def _participant(study: pathlib.Path, path: pathlib.Path, own: list[pathlib.Path]) -> Participant:
    dots = [file for file in own if file.parent == path and _is_dots_video(file)]
    tables = [file for file in (path / "points.csv", path / "screen.json") if file in own]
    videos = [file for file in own if video.SUFFIX.match(file.suffix) and file not in dots]
    recordings = [Video(file, file.relative_to(study).as_posix()) for file in videos or dots]
    calibration = dots + tables if dots or path / "points.csv" in tables else []
    name = study.resolve().name if path == study else path.name
    return Participant(name, path, recordings, calibration)


def _is_dots_video(path: pathlib.Path) -> bool:
    return path.stem == "calibration" and bool(video.SUFFIX.match(path.suffix))


class Follower:
    """Keeps one face in each frame: the largest, with a liking for the one that it had.

    Attributes:
      frames, faces, crowded: how many frames it saw, and how many had that face, and another.
    """

    def __init__(self) -> None:
        self.frames = self.faces = self.crowded = 0
        self._id, self._width = -1, 0.0

    def follow(self, predictions: Iterable[Prediction]) -> Iterator[Prediction]:
        for prediction in predictions:
            chosen = sorted(prediction.gazes, key=self._claim)[-1:]
            if chosen and (face := chosen[0].face):
                if face.id == self._id or face.detection.size[0] > _BYSTANDER * self._width:
                    self._id, self._width = face.id, face.detection.size[0]
                else:
                    chosen = []
            self.frames += 1
            self.faces += len(chosen)
            self.crowded += len(prediction.gazes) > len(chosen)
            yield dataclasses.replace(prediction, gazes=chosen)

    def _claim(self, gaze: Gaze) -> float:
        return gaze.face.detection.size[0] * (_FAVOUR if gaze.face.id == self._id else 1)
