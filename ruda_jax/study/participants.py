"""Who is in a study's folder, and which face in a frame is theirs."""

import collections
import dataclasses
import pathlib
import statistics
from collections.abc import Sequence

from ruda_jax.errors import UserError
from ruda_jax.io import files, video
from ruda_jax.io.media import Recording
from ruda_jax.io.video import Video

RECORD, MARK = "study.json", "study_format"  # Of a folder of results, which may lie in the study.
_BYSTANDER = 0.6  # Of the participant's usual width.


@dataclasses.dataclass(frozen=True)
class Participant:
    """One person, or one loose video.

    Attributes:
      path: their folder, or that video.
      recordings: named by their paths in the study.
      calibration: the files that their screen is fitted from, if any; the video first.
    """

    name: str
    path: pathlib.Path
    recordings: list[Video]
    calibration: list[pathlib.Path]

    @property
    def videos(self) -> list[Recording]:
        """With the calibration's."""
        dots = [Video(path, path.name) for path in self.calibration if _is_dots_video(path)]
        return list({each.path: each for each in dots + self.recordings}.values())


def find(study: pathlib.Path) -> list[Participant]:
    """Each folder in `study` is a person, and so is any other that `ruda record` wrote.

    A calibration in `study` itself holds only for the videos beside it.
    """
    if not study.is_dir():
        raise UserError(f"--input={study} is not a folder. Give one with a folder for each person.")
    found = files.walk(study)
    results = {path.parent for path in found if _is_record(path)} - {study}
    recorded = {path.parent for path in found if _is_dots_video(path)}
    recorded &= {path.parent for path in found if path.name == "points.csv"}
    owned = collections.defaultdict(list)
    for path in found:
        if results.isdisjoint(path.parents):
            top = study / path.relative_to(study).parts[0]
            folders = (each for each in path.parents if each != study or path == top)
            owned[next(filter(recorded.__contains__, folders), top)].append(path)
    people = [_participant(study, path, own) for path, own in owned.items()]
    if not any(person.recordings for person in people):
        raise UserError(f"{study} holds no videos, such as .mp4 or .webm files. Check --input.")
    # A folder without videos is kept, to be reported, unless it only groups other people's.
    groups = {folder for person in people for folder in person.path.parents}
    return [p for p in people if p.recordings or (p.path.is_dir() and p.path not in groups)]


def _participant(study: pathlib.Path, path: pathlib.Path, own: list[pathlib.Path]) -> Participant:
    dots = [file for file in own if file.parent == path and _is_dots_video(file)]
    tables = [file for file in (path / "points.csv", path / "screen.json") if file in own]
    videos = [file for file in own if video.SUFFIX.match(file.suffix) and file not in dots]
    recordings = [Video(file, file.relative_to(study).as_posix()) for file in videos or dots]
    calibration = dots + tables if dots or path / "points.csv" in tables else []
    name = study.resolve().name if path == study else path.relative_to(study).as_posix()
    return Participant(name, path, recordings, calibration)


def _is_record(path: pathlib.Path) -> bool:
    return path.name == RECORD and path.is_file() and MARK.encode() in path.read_bytes()


def _is_dots_video(path: pathlib.Path) -> bool:
    return path.stem == "calibration" and bool(video.SUFFIX.match(path.suffix))


def own_faces(widths: Sequence[dict[int, float]]) -> set[int]:
    """The participant's ids, given the width of each id's face in each frame.

    Theirs is the face that is most often the largest. It gets a new id when it has been away, so
    any other is theirs too, unless it is seen beside them or stays far off.
    """
    largest = [max(faces.items(), key=lambda face: face[1]) for faces in widths if faces]
    if not largest:
        return set()
    least = _BYSTANDER * statistics.median(width for _, width in largest)
    own: set[int] = set()
    for face, _ in collections.Counter(face for face, _ in largest).most_common():
        frames = [faces for faces in widths if face in faces]
        if any(faces[face] > least for faces in frames) and all(map(own.isdisjoint, frames)):
            own.add(face)
    return own
