"""A user's own faces, listed in a CSV of image, yaw, pitch and optionally subject and split."""

import collections
import dataclasses
import itertools
import math
import pathlib
import re

from ruda_jax.crop import CROPS
from ruda_jax.data import Source
from ruda_jax.data.shards import check_angles
from ruda_jax.data.source import DEFAULT_SPLIT
from ruda_jax.data_prep import folders, listed
from ruda_jax.errors import UserError
from ruda_jax.io.tables import Row, Table

_UNIT = "(_(in_)?(deg|degs|degrees?|rad|rads|radians?))?"
_REQUIRED = {
    "image": "(image|img|face)(_?(file_?name|file|path|name))?|file(_?(name|path))?|path",
    "yaw": f"(gaze_?)?yaw{_UNIT}",
    "pitch": f"(gaze_?)?pitch{_UNIT}",
}
_OPTIONAL = {"subject": "(subject|person|participant)(_?id)?", "split": "split"}
_FULL_TURN = 360


def source(
    input: pathlib.Path, *, units: str | None = None, size: int | None = None, crop: str = "unknown"
) -> Source:
    """Reads a CSV whose image paths are absolute, or relative to its own folder.

    Args:
      units: `degrees` or `radians`, unless the headings say it, as `yaw_deg` does.
      size: by default that of the images.
      crop: a key of `crop.CROPS`.
    """
    table = Table(_find(input), _REQUIRED, _OPTIONAL)
    units, folder = _units(table, units), table.path.absolute().parent
    splits: dict[str, list[listed.Face]] = collections.defaultdict(list)
    spellings: dict[str, str] = {}  # Bob and bob are one person.
    for row in table:
        for column in ("image", "split"):
            if row.cells.get(column) == "":
                raise UserError(f"{row.where} has no {column}. Fill it in or remove that row.")
        name, subject = row.cells["image"].replace("\\", "/"), row.cells.get("subject") or "unknown"
        subject = spellings.setdefault(subject.casefold(), subject)
        split = re.sub(r"[\s-]+", "_", row.cells.get("split", DEFAULT_SPLIT).lower())
        splits[split].append(listed.Face(folder, name, subject, _gaze(row, units)))

    faces = list(itertools.chain(*splits.values()))
    largest = max((abs(angle) for face in faces for angle in face.gaze or ()), default=0)
    if units == "degrees" and 0 < math.degrees(largest) <= math.pi:
        raise UserError(
            f"no angle in {table.path} exceeds {math.degrees(largest):.2f} degrees, so they look "
            "like radians. Pass --units=radians, and take any unit out of the headings."
        )
    return Source(
        listed.units(splits),
        size or listed.own_size(faces),
        CROPS[crop],
        {"format": "csv", "units": units},
        inputs=[table.path],
    )


def _find(input: pathlib.Path) -> pathlib.Path:
    if input.is_file():
        return input
    pattern = r".*\.[ct]sv"
    folder = folders.locate(input, lambda f: bool(folders.matching(f, pattern)), "a .csv file")
    first, *others = folders.matching(folder, pattern)
    if others:
        raise UserError(f"{folder} holds {first.name} and {others[0].name}. Name one as --input.")
    return first


def _units(table: Table, asked: str | None) -> str:
    headings = f"{table.headings['yaw']} {table.headings['pitch']}"
    stated = {unit for unit in ("degrees", "radians") if f"_{unit[:3]}" in headings}
    stated |= {asked} if asked else set()
    if len(stated) > 1:
        raise UserError(f"the headings of {table.path} and --units name different units. Keep one.")
    if not stated:
        raise UserError(
            f"{table.path} does not say what unit its angles have. Pass --units=degrees or "
            "--units=radians, or use headings such as yaw_deg and pitch_deg."
        )
    return stated.pop()


def _gaze(row: Row, units: str) -> tuple[float, float]:
    if units == "degrees":
        cells = {name: text.removesuffix("\N{DEGREE SIGN}") for name, text in row.cells.items()}
        row = dataclasses.replace(row, cells=cells)
    yaw, pitch = (row.number(column, largest=_FULL_TURN) for column in ("yaw", "pitch"))
    if units == "radians":
        return check_angles((yaw, pitch), row.where)
    if abs(yaw) > 180 or abs(pitch) > 90:
        raise UserError(
            f"{row.where}: yaw {yaw:g} and pitch {pitch:g} must be within 180 and 90 degrees of "
            "zero, which looks into the camera."
        )
    return math.radians(yaw), math.radians(pitch)
