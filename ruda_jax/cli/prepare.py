"""Converts a dataset, as it was downloaded, into checked TFRecords.

usage: ruda prepare FORMAT --input=PATH --output=DIR

formats:
  synthetic      rendered faces; needs no --input
  portraits      rendered faces that look real, from the London Set and --heads
  gazehub        GazeHub's Image/ and Label/ folders
  xgaze          ETH-XGaze's face patches (HDF5)
  gaze360        Gaze360's metadata.mat and imgs/
  mpiifacegaze   MPIIFaceGaze, raw or normalised
  eyediap        EYEDIAP's videos
  columbia       the Columbia Gaze Data Set's photographs
  csv            your own faces, listed with their yaw and pitch
  faces          a folder of faces that are already cut, without labels
  media          the faces in a photo, a video, a folder of them or webcam --input=0

If a conversion is interrupted, the same command finishes it.
"""

import importlib
import inspect
import logging
import pathlib
from typing import Any

from absl import flags

from ruda_jax.cli import media_flags
from ruda_jax.cli.model_flag import ModelFlag
from ruda_jax.errors import UserError

TAKES_ARGUMENTS = True

# Format: module in data_prep. Its `source(...)` receives the options that it names as parameters.
FORMATS = {
    "synthetic": "synthetic",
    "portraits": "portraits",
    "gazehub": "gazehub",
    "xgaze": "xgaze",
    "gaze360": "gaze360",
    "mpiifacegaze": "mpiifacegaze",
    "eyediap": "eyediap",
    "columbia": "columbia",
    "csv": "own_csv",
    "faces": "cut_faces",
    "media": "media",
}

_OUTPUT = flags.DEFINE_string("output", None, "The new dataset's folder, local or gs://.")
_WORKERS = flags.DEFINE_integer("workers", None, "Processes; one per core by default.", 1)
_LOSSLESS = flags.DEFINE_bool("lossless", False, "Store images as PNG instead of JPEG.")
_SKIP = flags.DEFINE_bool("skip_unreadable", False, "Leave out missing and corrupt files.")
_MODEL = ModelFlag("media are cut as for the bundled model, but stored at 224 px")

# Their defaults are those of each format's `source`.
_PATH_OPTIONS: list[flags.FlagHolder] = [
    flags.DEFINE_string("input", None, "The downloaded folder; for csv or media, also a file."),
    _MODEL.flag,
    flags.DEFINE_string(
        "sample_list", None, "mpiifacegaze: MPIIGaze's folder of 3,000-per-subject lists."
    ),
    flags.DEFINE_string("heads", None, "portraits: the folder of ICT-FaceKit."),
    flags.DEFINE_string("annotations", None, "eyediap: the folder of gaze state annotations."),
]
_OPTIONS: list[flags.FlagHolder] = [
    flags.DEFINE_integer("size", None, "Side of the stored faces, in pixels.", 8, 2048),
    flags.DEFINE_enum(
        "labels",
        None,
        ["rotated", "scaled"],
        "mpiifacegaze, eyediap, gazehub: labels as in Zhang 2018 (the default) or Sugano 2014.",
    ),
    flags.DEFINE_enum(
        "order", None, ["yaw,pitch", "pitch,yaw"], "gazehub: the order of the two gaze angles."
    ),
    flags.DEFINE_enum(
        "crop",
        None,
        ["camera", "box", "unknown"],
        "gazehub, csv, faces: how the faces were cut; camera is ETH-XGaze's normalisation.",
    ),
    flags.DEFINE_enum("units", None, ["degrees", "radians"], "csv: the unit of yaw and pitch."),
    flags.DEFINE_list("targets", None, "eyediap: any of DS, CS and FT; DS,CS by default."),
    flags.DEFINE_integer("stride", None, "eyediap: take every Nth frame; 15 by default.", 1),
    flags.DEFINE_enum(
        "states", None, ["ok", "any"], "eyediap: keep frames annotated OK (the default), or any."
    ),
    flags.DEFINE_enum("domain", None, ["source", "target"], "synthetic: the camera and light."),
    flags.DEFINE_integer("count", None, "synthetic, portraits, media: how many faces.", 1),
    media_flags.define_seconds("media; default: 60"),
    flags.DEFINE_integer("seed", None, "synthetic, portraits: the random seed.", 0),
    flags.DEFINE_list("without", None, "portraits: the numbers of people to leave out."),
]


def main(argv: list[str]) -> None:
    name = argv[1].lower() if len(argv) == 2 else None
    if name not in FORMATS:
        raise UserError(f"name one format, as in `ruda prepare gazehub`: {', '.join(FORMATS)}.")
    if not _OUTPUT.value:
        raise UserError("--output is missing. Name a folder for the new dataset.")

    from ruda_jax.data import write_dataset

    source = importlib.import_module(f"ruda_jax.data_prep.{FORMATS[name]}").source
    options = _options(name, inspect.signature(source))
    faces = source(**options)
    if faces.crop.kind == "unknown" and "crop" not in options:
        logging.getLogger(__name__).warning(
            "Nothing says how these faces were cut, and a model trained on them needs that to "
            "predict. If you know, pass --crop=camera (normalised) or --crop=box."
        )
    write_dataset(
        faces,
        _OUTPUT.value,
        workers=_WORKERS.value,
        lossless=_LOSSLESS.value,
        skip_unreadable=_SKIP.value,
    )


def _options(name: str, signature: inspect.Signature) -> dict[str, Any]:
    """The options that were given, checked against those that the format takes."""
    given = {flag.name: flag.value for flag in _OPTIONS if flag.value is not None}
    for flag in _PATH_OPTIONS:
        if "://" in (flag.value or ""):
            raise UserError(f"--{flag.name} must be local. Download or mount {flag.value}.")
        if flag.value:
            given[flag.name] = pathlib.Path(flag.value)
    for option in given.keys() - signature.parameters.keys():
        raise UserError(f"--{option} does not apply to {name}. Leave it out.")
    for option, parameter in signature.parameters.items():
        if parameter.default is parameter.empty and option not in given:
            raise UserError(f"{name} needs --{option}. See `ruda prepare --help`.")
    if name == "media":
        _MODEL.add_backbone()
        return given | media_flags.resolve(given["input"])
    if "detector" in signature.parameters:
        media_flags.refuse(name, media_flags.CAMERA, media_flags.FIELD_OF_VIEW)
        return given | {"detector": media_flags.resolve(given["input"])["detector"]}
    media_flags.refuse_for(name)
    return given
