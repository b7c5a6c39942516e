"""ETH-XGaze's face patches, in the 224 and the 448 px release."""

import pathlib

from ruda_jax.data import Source
from ruda_jax.data.source import DEFAULT_SPLIT
from ruda_jax.data_prep import folders, patches
from ruda_jax.io import files

TRAIN_COUNT = 756_540
_KEYS = patches.Keys("face_patch", gaze=("face_gaze", 0), head_pose=("face_head_pose", 0))
_SPLIT = r"train|val|test\w*"


def source(input: pathlib.Path, *, size: int | None = None) -> Source:
    """Reads each split's folder, a plain folder of subjects, or the one file that `input` names."""
    if input.is_file() and input.suffix.lower() == ".h5":
        root, splits = input.parent, {DEFAULT_SPLIT: [input]}
    else:
        root = folders.locate(input, lambda folder: bool(_splits(folder)), "train/subject*.h5")
        splits = _splits(root)
        _add_listed(root, splits)
    settings = {"format": "xgaze", "labels": "rotated"}
    return patches.source(root, splits, _KEYS, size, settings, {"train": TRAIN_COUNT})


def _splits(root: pathlib.Path) -> dict[str, list[pathlib.Path]]:
    places = {folder.name.lower(): folder for folder in folders.matching(root, _SPLIT)}
    if not places and root not in folders.matching(root.parent, _SPLIT):
        places = {DEFAULT_SPLIT: root}
    found = {split: folders.matching(folder, r".*\.h5") for split, folder in places.items()}
    return {split: paths for split, paths in found.items() if paths}


def _add_listed(root: pathlib.Path, splits: dict[str, list[pathlib.Path]]) -> None:
    """Adds the files that the release says a split has, so that missing ones are noticed."""
    listing = root / "train_test_split.json"
    listed = files.read_json(listing) if listing.exists() else {}
    for split, paths in splits.items():
        expected = (paths[0].with_name(name) for name in listed.get(split, []))
        splits[split] = folders.in_order({*paths, *expected})
