"""Opening a prepared dataset, and choosing samples from it."""

import dataclasses
import functools
import pathlib
from collections.abc import Iterable, Mapping
from typing import Any, SupportsIndex

import numpy as np
from etils import epath
from numpy.typing import ArrayLike

from ruda_jax.crop import Crop
from ruda_jax.data import images, layout
from ruda_jax.data.reader import SplitReader, shard_names
from ruda_jax.errors import UserError
from ruda_jax.io import files

_MOST_LISTED = 20


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Faces of one split, read on demand. It is a Grain source: thread-safe and picklable.

    `dataset[i]` has `image` (uint8 RGB `[S, S, 3]`), `id`, `subject` and, where known, `gaze` and
    `head_pose` (float32 `[yaw, pitch]` in radians) and `eye_opening`. The properties `ids`,
    `subjects`, `gazes` and `head_poses` give whole columns without reading any image.

    Attributes:
      settings: the source format and the options it was prepared with.
      skipped: how many rows the conversion left out, by reason, over all splits.
      label_names: the labels that every sample has.
    """

    path: epath.Path
    split: str
    image_size: int
    crop: Crop
    settings: Mapping[str, Any]
    skipped: Mapping[str, int]
    _reader: SplitReader
    label_names: tuple[str, ...]
    _rows: np.ndarray | None = None  # None is the whole split, at no cost in memory.

    def __len__(self) -> int:
        return self._reader.entry["count"] if self._rows is None else len(self._rows)

    def __getitem__(self, index: SupportsIndex) -> dict[str, Any]:
        row = range(len(self))[index]
        features = self._reader.features(row if self._rows is None else self._rows.item(row))
        sample = {
            "image": images.decode(features["image"].bytes_list.value[0]),
            "id": features["id"].bytes_list.value[0].decode(),
            "subject": features["subject"].bytes_list.value[0].decode(),
        }
        for name in self.label_names:
            sample[name] = np.array(features[name].float_list.value[:], np.float32)
        return sample

    def __repr__(self) -> str:
        # Grain compares this when it resumes, so it must not depend on where the folder is.
        return f"Dataset(split={self.split!r}, count={len(self)}, fingerprint={self.fingerprint!r})"

    @property
    def labelled(self) -> bool:
        return "gaze" in self.label_names

    @property
    def has_head_pose(self) -> bool:
        return "head_pose" in self.label_names

    @functools.cached_property
    def fingerprint(self) -> str:
        """Identifies the content and the selection. An `unlabelled()` one ignores the labels."""
        entry = self._reader.entry
        labels = entry["labels_digest"] if self.label_names else None
        return layout.digest(entry["images_digest"], labels, self._rows)

    @property
    def ids(self) -> list[str]:
        return [name.decode() for name in self._column("id").tolist()]

    @property
    def subjects(self) -> list[str]:
        """The subject of each sample."""
        return [name.decode() for name in self._column("subject").tolist()]

    @property
    def gazes(self) -> np.ndarray:
        """float32 `[N, 2]`."""
        return self._column("gaze")

    @property
    def head_poses(self) -> np.ndarray:
        """float32 `[N, 2]`."""
        return self._column("head_pose")

    def select(self, indices: ArrayLike) -> "Dataset":
        """The samples at these positions, in this order; or those where a boolean mask is true."""
        indices = np.asarray(indices)
        rows = np.arange(len(self), dtype=np.int64) if self._rows is None else self._rows
        return dataclasses.replace(self, _rows=rows[indices] if indices.size else rows[:0])

    def without(self, ids: Iterable[str]) -> "Dataset":
        """Leaves out every sample with one of these ids. Ids that it lacks are ignored."""
        unwanted = np.isin(self._column("id"), _encoded(ids))
        return self.select(~unwanted) if unwanted.any() else self

    def unlabelled(self) -> "Dataset":
        """The same faces, with no way to get at their gaze or head pose."""
        return dataclasses.replace(self, label_names=())

    def _column(self, name: str) -> np.ndarray:
        if name in layout.LABELS and name not in self.label_names:
            raise UserError(f"split {self.split!r} of {self.path} has no {name} labels.")
        column = self._reader.labels[name]
        return np.array(column) if self._rows is None else column[self._rows]

    def _having(self, name: str, values: Iterable[str] | None) -> "Dataset":
        if values is None:
            return self
        if not len(wanted := _encoded(values)):
            raise UserError(f"the list of {name}s is empty. Name some, or leave it out for all.")
        column = self._column(name)
        if len(unknown := np.setdiff1d(wanted, column)):
            raise UserError(
                f"split {self.split!r} of {self.path} has no {name} {_listing(unknown)}. "
                f"It has {_listing(np.unique(column))}."
            )
        return self.select(np.isin(column, wanted))


def list_splits(path: epath.PathLike) -> list[str]:
    return list(layout.read_manifest(epath.Path(path))["splits"])


def open_dataset(
    path: epath.PathLike,
    split: str | None = None,
    *,
    subjects: Iterable[str] | None = None,
    ids: Iterable[str] | None = None,
) -> Dataset:
    """Opens what `ruda prepare` wrote. A remote split is first copied to the user's cache.

    Args:
      path: a local or `gs://` folder.
      split: not needed if there is only one.
      subjects: only their samples.
      ids: only these samples. The stored order is kept.
    """
    path = epath.Path(path)
    manifest = layout.read_manifest(path)
    splits = manifest["splits"]
    if not split and len(splits) == 1:
        (split,) = splits
    if not split or split not in splits:
        problem = f"has no split {split!r}" if split else "has several splits"
        raise UserError(f"{path} {problem}. Choose a split from: {', '.join(splits)}.")
    entry = splits[split]
    if files.is_remote(path):
        from ruda_jax.data.staging import stage

        names = [layout.offsets_name(split), layout.labels_name(split), *shard_names(split, entry)]
        folder = stage(path, names, layout.digest(split, entry))
    else:
        folder = pathlib.Path(path).absolute()
    try:
        crop = Crop(**manifest["crop"])
    except (TypeError, UserError) as error:
        raise UserError(f"{path / layout.MANIFEST} is damaged ({error}). Restore it.") from None
    dataset = Dataset(
        path,
        split,
        manifest["image_size"],
        crop,
        manifest["settings"],
        manifest["skipped"],
        SplitReader(folder, split, entry),
        tuple(name for name in entry["angles"] if name in layout.LABELS),
    )
    return dataset._having("subject", subjects)._having("id", ids)


def _encoded(names: Iterable[str]) -> np.ndarray:
    names = names if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    return np.array([str(name).encode(errors="backslashreplace") for name in names], np.bytes_)


def _listing(names: np.ndarray) -> str:
    shown = ", ".join(name.decode() for name in names[:_MOST_LISTED])
    return shown + (f" and {len(names) - _MOST_LISTED:,} more" if len(names) > _MOST_LISTED else "")
