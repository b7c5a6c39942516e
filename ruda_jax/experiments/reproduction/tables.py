"""Tables 1 to 6 and Figure 4: how each row's model is made, and what the paper reports for it."""

import dataclasses
import pathlib
from collections.abc import Mapping, Sequence
from typing import Any

from ml_collections import ConfigDict

Changes = Mapping[str, Any]

FINE_TUNE, SPREAD = "fine-tune", "spread"
SUPERVISED = {"method": "supervised"}
PAPER: Changes = {}

# The order of each row's published errors.
PAPER_TASKS = [
    ("ETH-XGaze", "MPIIFaceGaze"),
    ("ETH-XGaze", "EYEDIAP"),
    ("Gaze360", "MPIIFaceGaze"),
    ("Gaze360", "EYEDIAP"),
]


@dataclasses.dataclass(frozen=True)
class Row:
    """A way to get a model, as changes to the paper's config.

    Attributes:
      train: changes to its `train` section.
      adapt: changes to its `adapt` section, or None to evaluate the source model. Besides any
        adaptation method, `method` may be `FINE_TUNE`, or `SPREAD` for Figure 4's measurement.
      published: the paper's errors in degrees, if it gives them for this backbone.
      resnet50: in place of the config's backbone.
    """

    label: str
    train: Changes
    adapt: Changes | None = None
    published: tuple[float, ...] = ()
    resnet50: bool = False


@dataclasses.dataclass(frozen=True)
class Table:
    name: str
    caption: str
    rows: list[Row]
    measure: str = "angular error"


# These three stand in several tables.
_BASELINE = Row("Baseline", SUPERVISED, None, (8.20, 7.16, 7.74, 7.64))
_RAT = Row("RAT", PAPER, None, (7.92, 7.44, 7.60, 7.10))
_RUDA = Row("RUDA", PAPER, PAPER, (5.70, 6.29, 6.20, 5.86))


def tables(config: ConfigDict, own_methods: Sequence[str] = ()) -> dict[str, Table]:
    """By the name that `--table` takes. `own_methods` are files, and join Table 2."""
    everything = {
        "1": _backbones(config.model.architecture),
        "2": _rivals(config.adapt.images, own_methods),
        "3": _losses(),
        "4": _ranges(),
        "figure4": _spreads(),
        "5": _counts(),
        "6": _consistencies(),
    }
    if config.model.architecture != "resnet18":
        for table in everything.values():
            table.rows[:] = [
                row if row.resnet50 else dataclasses.replace(row, published=())
                for row in table.rows
            ]
    return everything


def backbone_name(architecture: str) -> str:
    return architecture.replace("resnet", "ResNet-")


def _called(label: str, row: Row) -> Row:
    return dataclasses.replace(row, label=label)


def _backbones(architecture: str) -> Table:
    name = backbone_name(architecture)
    first = [
        _called(name, _BASELINE),
        _called(f"{name} + RAT", _RAT),
        _called(f"{name} + RUDA", _RUDA),
    ]
    second = [
        Row("ResNet-50", SUPERVISED, None, (7.15, 6.43, 8.35, 7.86), resnet50=True),
        Row("ResNet-50 + RAT", PAPER, None, (7.40, 6.91, 7.69, 7.08), resnet50=True),
        Row("ResNet-50 + RUDA", PAPER, PAPER, (5.78, 5.10, 6.88, 6.73), resnet50=True),
    ]
    return Table("Table 1", "Backbones", second if architecture == "resnet50" else first + second)


def _rivals(images: int, own_methods: Sequence[str]) -> Table:
    more = {"images": 5 * images}  # The paper gives two of them 500 faces instead of 100.
    rows = [
        _BASELINE,
        Row("Fine-tune (with labels)", SUPERVISED, {"method": FINE_TUNE}, (5.12, 5.50, 5.36, 5.22)),
        Row("ADDA", SUPERVISED, {"method": "adda", **more}, (8.55, 10.63, 8.59, 16.68)),
        Row("DAGEN", SUPERVISED, {"method": "dagen", **more}, (7.53, 8.46, 9.31, 12.05)),
        Row("GazeAdv", SUPERVISED, {"method": "gazeadv"}, (8.48, 7.70, 9.15, 11.15)),
        Row("Gaze360", SUPERVISED, {"method": "gaze360"}, (7.15, 6.87, 7.45, 9.73)),
        Row("RSD", SUPERVISED, {"method": "rsd"}, (8.74, 7.46, 9.17, 10.61)),
        _RUDA,
        *(Row(pathlib.Path(file).stem, SUPERVISED, {"method": file}) for file in own_methods),
    ]
    return Table("Table 2", "Other adaptation methods, as we approximate them", rows)


def _losses() -> Table:
    l1, l2 = {"loss": "l1"}, {"loss": "l2"}
    rows = [
        _BASELINE,
        Row("R(L1)", l1, None, (7.46, 7.17, 9.11, 7.60)),
        Row("R(L2)", l2, None, (8.10, 8.09, 7.69, 7.08)),
        _called("R(LD)", _RAT),
        Row("DA(LD)", SUPERVISED, PAPER, (5.73, 6.58, 7.55, 7.27)),
        Row("R(L1) + DA(LD)", l1, PAPER, (6.01, 6.03, 8.67, 5.93)),
        Row("R(L2) + DA(LD)", l2, PAPER, (6.89, 7.10, 6.58, 6.03)),
        Row("R(LD) + DA(L1)", PAPER, l1, (6.96, 6.68, 6.06, 6.33)),
        Row("R(LD) + DA(L2)", PAPER, l2, (6.38, 6.74, 6.20, 6.48)),
        _called("R(LD) + DA(LD)", _RUDA),
    ]
    return Table("Table 3", "Losses in rotation-augmented training (R) and adaptation (DA)", rows)


# Degrees: the published errors before and after adaptation.
_RANGES = {
    15: ((8.44, 7.31, 8.45, 8.11), (8.18, 6.65, 8.24, 8.18)),
    40: ((8.22, 6.62, 8.71, 7.67), (7.63, 6.93, 7.52, 7.11)),
    65: ((7.93, 8.59, 8.09, 7.73), (6.68, 6.81, 6.72, 7.62)),
    90: (_RAT.published, _RUDA.published),
}


def _ranges() -> Table:
    rows = []
    for degrees, (before, after) in _RANGES.items():
        limit = {"max_angle_deg": degrees}
        rows += [
            Row(f"±{degrees}°, RAT", limit, None, before),
            Row(f"±{degrees}°, RUDA", limit, limit, after),
        ]
    return Table("Table 4", "Range of rotation in both phases", rows)


def _spreads() -> Table:
    rows = [
        Row(f"±{degrees}°", limit := {"max_angle_deg": degrees}, {"method": SPREAD, **limit})
        for degrees in _RANGES
    ]
    caption = "Rotated-back predictions of the RAT model on the faces drawn for adaptation"
    return Table("Figure 4", caption, rows, "spread")


def _counts() -> Table:
    published = {
        10: (6.18, 6.71, 6.31, 5.78),
        15: (6.40, 6.23, 6.24, 5.60),
        20: _RUDA.published,
        25: (6.21, 6.49, 6.24, 5.98),
    }
    rows = [Row(f"K = {k}", PAPER, {"views": k}, errors) for k, errors in published.items()]
    return Table("Table 5", "Number of rotations in adaptation", rows)


def _consistencies() -> Table:
    geometry, noise = {"consistency": "geometry"}, {"consistency": "noise"}
    rows = [
        _BASELINE,
        Row("Geometry + RAT", geometry, None, (9.75, 8.50, 7.88, 7.41)),
        Row("Geometry + RUDA", geometry, geometry, (9.71, 10.17, 7.40, 7.33)),
        Row("Noise + RAT", noise, None, (8.70, 8.12, 7.80, 7.65)),
        Row("Noise + RUDA", noise, noise, (9.02, 7.43, 6.94, 8.40)),
        _called("Rotation + RAT", _RAT),
        _called("Rotation + RUDA", _RUDA),
    ]
    return Table("Table 6", "Other kinds of consistency", rows)
