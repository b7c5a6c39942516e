"""EYEDIAP's VGA videos, with screen or ball targets, normalised as GazeHub does it."""

import functools
import logging
import pathlib
from collections.abc import Iterator, Sequence

from ruda_jax.crop import XGAZE_CROP
from ruda_jax.data import Skipped, Source, Unit, Unreadable
from ruda_jax.data.source import DEFAULT_SPLIT, USUAL_SIZE, Item
from ruda_jax.data_prep import eyediap_tracks, folders
from ruda_jax.errors import UserError
from ruda_jax.io.video import Video

_logger = logging.getLogger(__name__)
SCREEN_SAMPLES = 16_674  # DS and CS, every 15th frame, whatever the gaze state.
_TARGETS, _SCREEN, _STRIDE = ("DS", "CS", "FT"), ("CS", "DS"), 15
_RECORDING = r"\d+_[AB]_(DS|CS|FT)_[SM]"
_VIDEO = "rgb_vga.mov"
# A video may end this many frames before its tracking does, and before its own header says.
_SLACK_TO_TRACKING, _SLACK_TO_HEADER = 30, 2


def source(
    input: pathlib.Path,
    *,
    size: int = USUAL_SIZE,
    labels: str = "rotated",
    targets: Sequence[str] = _SCREEN,
    stride: int = _STRIDE,
    states: str | None = None,
    annotations: pathlib.Path | None = None,
) -> Source:
    """Reads the recordings under `Data/`.

    Args:
      labels: `rotated` or `scaled`.
      targets: any of DS (jumping point), CS (moving point) and FT (floating ball).
      stride: takes frames 0, `stride`, `2 * stride` and so on.
      states: `ok` drops blinks and glances away, and is the default if annotations are found;
        `any` keeps them. DS recordings have no annotations and are always kept whole.
      annotations: the gaze state annotations, if they are not in or beside the dataset.
    """
    targets = sorted({target.strip().upper() for target in targets})
    if not targets or not set(targets) <= set(_TARGETS):
        raise UserError(f"--targets={','.join(targets)}: choose from {', '.join(_TARGETS)}.")
    data = folders.locate(input, lambda f: bool(_recordings(f)), f"Data/1_A_CS_M/{_VIDEO}")
    recordings = [folder for folder in _recordings(data) if _target(folder) in targets]
    if not recordings:
        raise UserError(f"{data} has no {' or '.join(targets)} recordings. Choose other --targets.")
    state_files = {} if states == "any" else _find_states(data, annotations)
    if states != "any" and not state_files and any(_target(f) != "DS" for f in recordings):
        if states or annotations:
            raise UserError(
                f"found no gaze_state.txt in {annotations or data.parent}. Give their folder as "
                "--annotations, or keep blinks with --states=any."
            )
        _logger.warning(
            "Found no gaze states, so blinks are kept. --annotations names their folder."
        )

    units, inputs = [], []
    left_out: list[Skipped | Unreadable] = []
    for folder in recordings:
        try:
            state_file = state_files.get(folder.name)
            if state_files and not state_file and _target(folder) != "DS":
                raise Unreadable(f"the gaze_state.txt of {folder.name} is missing")
            tracks = eyediap_tracks.read(folder, _target(folder) == "FT", stride, state_file)
            _check(video := Video(folder / _VIDEO, folder.name, strict=True), tracks.resolution)
        except Unreadable as problem:
            left_out.append(problem)
            continue
        read = functools.partial(_read, video, tracks, size, labels)
        units.append(Unit(read, len(tracks.scenes)))
        inputs += tracks.files
        left_out += tracks.left_out
    protocol = {"targets": targets, "stride": stride, "states": "ok" if state_files else "any"}
    usual = protocol == {"targets": list(_SCREEN), "stride": _STRIDE, "states": "any"}
    settings = {"format": "eyediap", "labels": labels, **protocol}
    published = {DEFAULT_SPLIT: SCREEN_SAMPLES} if usual else {}
    return Source(units, size, XGAZE_CROP, settings, inputs, left_out, published)


def _recordings(data: pathlib.Path) -> list[pathlib.Path]:
    """The annotations have folders of the same names, with nothing but gaze states in them."""
    found = [folder for folder in folders.matching(data, _RECORDING) if folder.is_dir()]
    return found if any(folders.matching(f, r"rgb_vga.*|head_pose\.txt") for f in found) else []


def _target(recording: pathlib.Path) -> str:
    return recording.name.split("_")[2].upper()


def _find_states(data: pathlib.Path, annotations: pathlib.Path | None) -> dict[str, pathlib.Path]:
    nearby = [data, *(f for up in data.parents[:2] for f in folders.matching(up, ".*annotations"))]
    places = [annotations] if annotations else nearby
    found = (path for place in places for path in place.rglob("gaze_state.txt"))
    return {path.parent.name: path for path in folders.in_order(found)}


def _check(video: Video, resolution: tuple[int, int]) -> None:
    if not video.path.is_file():
        raise Unreadable(f"{video.path} is missing")
    (first,) = video.frames([0])
    if (actual := first.image.shape[1::-1]) != resolution:
        raise Unreadable(f"{video.path} has frames of {actual}, but is calibrated for {resolution}")


def _read(video: Video, tracks: eyediap_tracks.Tracks, size: int, labels: str) -> Iterator[Item]:
    needed = max(video.length - _SLACK_TO_HEADER, tracks.length - _SLACK_TO_TRACKING, 1) - 1
    reached = 0
    try:
        for frame in video.frames(sorted({*tracks.scenes, needed})):
            reached = frame.index
            if scene := tracks.scenes.get(frame.index):
                yield scene.sample(frame.image, size, labels)
    except Unreadable as problem:
        yield problem
        return
    if reached < needed:
        length = sum(1 for _ in Video(video.path, video.name).frames())
        expected = max(video.length, tracks.length)
        yield Unreadable(f"{video.path} is cut short, at frame {length} of {expected}")
    yield from (Skipped("after the video's end") for index in tracks.scenes if index > reached)
