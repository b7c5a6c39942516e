"""GazeHub's `Image/` and `Label/` folders, for all four datasets, and the PnP-GA variant."""

import collections
import dataclasses
import itertools
import logging
import math
import os
import pathlib
import re

import numpy as np

from ruda_jax.crop import CROPS
from ruda_jax.data import Source
from ruda_jax.data.shards import check_angles
from ruda_jax.data.source import DEFAULT_SPLIT
from ruda_jax.data_prep import folders, listed
from ruda_jax.errors import UserError
from ruda_jax.faces.normalisation import scale_gaze
from ruda_jax.io import files
from ruda_jax.io.tables import Table

_logger = logging.getLogger(__name__)
_SPLIT = re.compile(r"(train|val|valid|validation|test|unused)(_\w+)?", re.ASCII | re.IGNORECASE)
_COLUMNS = {
    "gaze": "2dgaze|gaze2d|gaze",
    "head": "2dhead|head2d|head",
    "scale": "smat|svec",
    "origin": "origin",
}
_ROUNDING = 1e-3


@dataclasses.dataclass(frozen=True)
class _Flavour:
    """What a header says about its dataset. `labels` is the form in which they are stored."""

    name: str
    crop: str
    labels: str
    published: dict[str, int]


_MPII = _Flavour("MPIIFaceGaze", "camera", "scaled", {DEFAULT_SPLIT: 45_000})
_EYEDIAP = _Flavour("EyeDiap", "camera", "rotated", {DEFAULT_SPLIT: 16_674})
_GAZE360 = _Flavour("Gaze360", "box", "given", {"train": 84_902, "val": 11_318, "test": 16_031})
_ETH = _Flavour("ETH-XGaze", "camera", "rotated", {"train": 756_540})
_UNORDERED = _Flavour("unknown", "unknown", "given", {})
_VARIANT = _Flavour("PnP-GA", "unknown", "given", {})


@dataclasses.dataclass
class _LabelFile:
    """The columns of one file; `numbers` has those of gaze, head and scale that it holds."""

    path: pathlib.Path
    split: str
    flavour: _Flavour
    names: list[str]
    subjects: list[str]
    numbers: dict[str, np.ndarray]


def source(
    input: pathlib.Path,
    *,
    size: int | None = None,
    crop: str | None = None,
    order: str | None = None,
    labels: str | None = None,
) -> Source:
    """Reads every label file of a dataset, or the one that `input` names.

    Args:
      size: by default that of the images.
      crop: a key of `crop.CROPS`; by default what the header implies.
      order: `yaw,pitch` or `pitch,yaw`, where neither header nor values settle it.
      labels: `rotated` (the default where the form is known) or `scaled`.
    """
    root, paths = _find(input)
    tables = [_read(path) for path in paths]
    flavour = tables[0].flavour
    if odd := next((table for table in tables if table.flavour != flavour), None):
        raise UserError(f"{odd.path} and {paths[0]} have different headers. Move one away.")
    _refuse_overlap(tables)
    order = _gaze_order(tables, order)
    labels = labels or ("given" if flavour.labels == "given" else "rotated")
    if labels != flavour.labels and flavour not in (_MPII, _EYEDIAP):
        raise UserError(f"{paths[0]} has no scale column, so --labels={labels} cannot apply.")
    if flavour == _MPII and labels == "rotated":
        _logger.info("Undoing the scale in GazeHub's labels. --labels=scaled keeps it.")
    head_order = _head_order(tables, order)

    splits: dict[str, list[listed.Face]] = collections.defaultdict(list)
    for table in tables:
        columns = (_gazes(table, order, labels), _heads(table, head_order))
        folder = _image_folder(root, table)
        rows = zip(table.names, table.subjects, *columns, strict=True)
        splits[table.split] += (listed.Face(folder, *row) for row in rows)
    return Source(
        listed.units(splits),
        size or listed.own_size(itertools.chain(*splits.values())),
        CROPS[crop or flavour.crop],
        {"format": "gazehub", "header": flavour.name, "order": order, "labels": labels},
        inputs=paths,
        published=flavour.published,
    )


def _label_files(root: pathlib.Path) -> list[pathlib.Path]:
    label_folders = folders.matching(root, "labels?")
    found = (path for folder in label_folders if folder.is_dir() for path in files.walk(folder))
    return folders.in_order(path for path in found if path.suffix.lower() == ".label")


def _find(input: pathlib.Path) -> tuple[pathlib.Path, list[pathlib.Path]]:
    if input.is_file():
        roots = [up for up in input.absolute().parents[:3] if folders.matching(up, "images?")]
        return (roots[0] if roots else input.parent), [input]
    root = folders.locate(input, lambda f: bool(_label_files(f)), "Image/ and Label/*.label")
    return root, _label_files(root)


def _flavour(table: Table) -> _Flavour:
    headings = table.headings
    if "scale" in headings:
        return _MPII if headings["scale"] == "smat" else _EYEDIAP
    if "camera" in headings:
        return _ETH
    if "gaze" not in headings:
        raise UserError(
            f"{table.path} has no gaze column. Head it gaze2d, for yaw,pitch in radians."
        )
    if headings["gaze"] == "2dgaze" and "head" not in headings and "origin" in headings:
        return _GAZE360
    return _UNORDERED if headings["gaze"] == "gaze" else _VARIANT


def _read(path: pathlib.Path) -> _LabelFile:
    table = Table(path, {"face": "face"}, {**_COLUMNS, "camera": "cam_index"})
    flavour = _flavour(table)
    hints = (path.stem.lower(), path.parent.name.lower())
    split = next((hint for hint in hints if _SPLIT.fullmatch(hint)), DEFAULT_SPLIT)
    widths = {c: n for c, n in {"gaze": 2, "head": 2, "scale": 3}.items() if c in table.headings}
    if flavour == _MPII:
        widths.pop("head", None)  # Scaled, and wrong on mirrored rows.
    values: dict[str, list[float]] = {column: [] for column in widths}
    names, subjects = [], []
    for row in table:
        for column, width in widths.items():
            values[column] += row.numbers(column, width)
        if "gaze" in widths:
            # Their order is settled later; either way the larger could only be a yaw.
            check_angles(sorted(values["gaze"][-2:], key=abs, reverse=True), row.where)
        names.append(row.cells["face"].replace("\\", "/"))
        # Gaze360 does not identify people, so its recordings stand in for them.
        place = row.cells["origin"].replace("\\", "/") if flavour == _GAZE360 else names[-1]
        parts = [
            part for part in place.split("/")[:-1] if part != "." and not _SPLIT.fullmatch(part)
        ]
        named = parts and parts[0].lower() not in ("", "face", "image")
        subjects.append(parts[0] if named else path.stem)
    numbers = {column: np.reshape(values[column], (-1, n)) for column, n in widths.items()}
    return _LabelFile(path, split, flavour, names, subjects, numbers)


def _refuse_overlap(tables: list[_LabelFile]) -> None:
    """A copy of a label file, or the same rows regrouped, would count every face twice."""
    seen: dict[str, dict[str, pathlib.Path]] = collections.defaultdict(dict)
    for table in tables:
        for name in table.names:
            if (other := seen[table.split].setdefault(name, table.path)) is not table.path:
                raise UserError(f"{other} and {table.path} both list {name}. Move one away.")


def _image_folder(root: pathlib.Path, table: _LabelFile) -> pathlib.Path:
    images = next(iter(folders.matching(root, "images?")), root)
    candidates = [images / table.split, images, root]  # ETH-XGaze's paths leave out the split.
    found = (c for name in table.names[:100] for c in candidates if os.path.exists(c / name))
    return next(found, images)


def _evident_order(tables: list[_LabelFile], column: str) -> str | None:
    """No pitch exceeds 90 degrees, so a column that does is yaw."""
    pairs = [table.numbers[column] for table in tables if column in table.numbers]
    first, second = np.abs(np.vstack([[0, 0], *pairs])).max(axis=0) > math.pi / 2 + _ROUNDING
    return None if first == second else "yaw,pitch" if first else "pitch,yaw"


def _gaze_order(tables: list[_LabelFile], asked: str | None) -> str | None:
    path, evident = tables[0].path, _evident_order(tables, "gaze")
    if not any("gaze" in table.numbers for table in tables):
        return asked
    stated = asked or (None if tables[0].flavour in (_ETH, _UNORDERED) else "yaw,pitch")
    if stated and evident and stated != evident:
        raise UserError(
            f"read as {stated}, the labels in {path.parent} have a pitch beyond 90 degrees. "
            f"Pass --order={evident} if they are radians in that order."
        )
    if not (stated or evident):
        raise UserError(
            f"neither the header nor the values of {path} show which angle comes first. Pass "
            "--order=pitch,yaw (as GazeHub's script writes ETH-XGaze) or --order=yaw,pitch."
        )
    if not stated:
        _logger.info("The labels are %s: only a yaw can exceed 90 degrees.", evident)
    return stated or evident


def _head_order(tables: list[_LabelFile], gaze_order: str | None) -> str | None:
    """None if it cannot be known: some people reorder ETH-XGaze's gaze and not its head pose."""
    same = tables[0].flavour not in (_ETH, _UNORDERED) or gaze_order == "pitch,yaw"
    return _evident_order(tables, "head") or (gaze_order if same else None)


def _gazes(table: _LabelFile, order: str | None, labels: str) -> list:
    if "gaze" not in table.numbers:
        return [None] * len(table.names)
    gaze = table.numbers["gaze"][:, :: 1 if order == "yaw,pitch" else -1]
    if labels != table.flavour.labels:
        scale = table.numbers["scale"][:, 2]
        if (scale <= 0).any():
            raise UserError(f"{table.path}: the scale of {table.names[scale.argmin()]} is not > 0.")
        gaze = scale_gaze(gaze, scale if labels == "scaled" else 1 / scale)
    return gaze.tolist()


def _heads(table: _LabelFile, order: str | None) -> list:
    if "head" not in table.numbers or not order or not table.names:
        return [None] * len(table.names)
    yaw, pitch = table.numbers["head"].T[:: 1 if order == "yaw,pitch" else -1]
    # EyeDiap's head frame points the other way, which leaves every yaw near 180 degrees.
    backwards = table.flavour == _VARIANT and np.median(np.abs(yaw)) > 0.75 * math.pi
    if table.flavour == _EYEDIAP or backwards:
        yaw, pitch = yaw - np.copysign(math.pi, yaw), -pitch
    return np.column_stack([yaw, pitch]).tolist()
