"""Shows what a dataset holds: counts, subjects and ranges, and a picture of faces with arrows.

usage: ruda inspect --data=DIR [--model=DIR]

With a model, it also says if the labels look swapped, negated or in the wrong unit.
"""

from absl import flags

from ruda_jax.cli.model_flag import ModelFlag
from ruda_jax.errors import UserError

_DATA = flags.DEFINE_string("data", None, "A folder written by `ruda prepare`.")
_SPLIT = flags.DEFINE_string("split", None, "Only this split.")
_SUBJECTS = flags.DEFINE_string("subjects", "", "Only these: a,b,c or @FILE with one to a line.")
_IDS = flags.DEFINE_string("ids", "", "Only these faces, listed in the same way.")
_MODEL = ModelFlag("the labels are not checked")
_OUTPUT = flags.DEFINE_string(
    "output", None, "The picture, a PNG; by default in the current folder, named after the data."
)


def main(argv: list[str]) -> None:
    if not _DATA.value:
        raise UserError("--data is missing. Give a folder written by `ruda prepare`.")
    if _OUTPUT.value and not _OUTPUT.value.lower().endswith(".png"):
        raise UserError(f"--output={_OUTPUT.value} must end in .png.")

    from etils import epath

    from ruda_jax.data import layout, list_splits, open_dataset
    from ruda_jax.experiments import overview
    from ruda_jax.io import files

    if _OUTPUT.value:
        files.require_new_file(_OUTPUT.value, "faces.png")
    if _SPLIT.value or _SUBJECTS.value or _IDS.value:
        from ruda_jax.training import selection

        datasets = [selection.select(_DATA.value, _SPLIT.value, _SUBJECTS.value, _IDS.value)]
    else:
        datasets = [open_dataset(_DATA.value, split) for split in list_splits(_DATA.value)]
    predict = None
    if _MODEL.value:
        from ruda_jax.runtime import devices

        devices.set_up()
        predict = _MODEL.load().predict
    overviews = [overview.survey(dataset, predict) for dataset in datasets]
    print(overview.describe_origin(datasets[0]), *map(overview.describe, overviews), sep="\n")

    # The name follows the content, so a picture is only ever replaced by the same one.
    content = layout.digest(*(part for o in overviews for part in (repr(o.dataset), o.predictions)))
    picture = epath.Path(_OUTPUT.value or f"{datasets[0].path.name or 'faces'}-{content[:6]}.png")
    overview.save_picture(overviews, picture)
    print(f"Picture: {picture}")
