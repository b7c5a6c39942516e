"""The one writer behind every converter: parallel, resumable, and complete or not at all."""

import collections
import contextlib
import dataclasses
import logging
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import PIL.Image
from etils import epath

from ruda_jax.crop import Crop
from ruda_jax.data import layout, tfds
from ruda_jax.data.shards import Receipt, ShardJob, tally
from ruda_jax.data.source import DEFAULT_SPLIT, Sample, Source, Unit
from ruda_jax.data.workers import run_jobs, usable_cores
from ruda_jax.errors import UserError
from ruda_jax.io import files, folders

_logger = logging.getLogger(__name__)
_IMAGE_SIZES = range(8, 2049)


def write_dataset(
    source: Source,
    path: epath.PathLike,
    *,
    workers: int | None = 1,
    lossless: bool = False,
    skip_unreadable: bool = False,
) -> None:
    """Writes a dataset, or finishes one that the same call began. It never replaces one.

    Args:
      source: what to write.
      path: a new or empty folder, local or `gs://`.
      workers: processes; None for one per core. They are spawned, so a script that asks for
        several needs `if __name__ == "__main__"`. The records do not depend on their number.
      lossless: store new images as PNG.
      skip_unreadable: count missing and corrupt files instead of stopping at the first.
    """
    path = epath.Path(path)
    _check(source)
    skipped: collections.Counter[str] = collections.Counter()
    for item in source.left_out:
        tally(skipped, item, skip_unreadable)
    splits = _plan(source, path, lossless, skip_unreadable)
    with _claim(path, _identity(source, lossless)):
        jobs = [job for split in splits.values() for job in split]
        to_do = [job for job in jobs if not job.receipt_path.exists()]
        if len(to_do) < len(jobs):
            _logger.info("Resuming: %d of %d shards are done.", len(jobs) - len(to_do), len(jobs))
        run_jobs(to_do, workers or usable_cores())
        entries = {name: _index(path, name, split, skipped) for name, split in splits.items()}
        written = {name: entry for name, entry in entries.items() if entry}
        if written:
            tfds.write_metadata(path, source.image_size, written)
            manifest = {
                "format_version": layout.FORMAT_VERSION,
                "image_size": source.image_size,
                "crop": dataclasses.asdict(source.crop),
                "settings": {**source.settings, "lossless": lossless},
                "skipped": dict(+skipped),
                "splits": written,
            }
            files.write_json(path / layout.MANIFEST, manifest)
    (path / layout.PROGRESS).rmtree()
    _report(source, path, {name: entry["count"] for name, entry in written.items()}, +skipped)


def write_samples(
    samples: Iterable[Sample] | Mapping[str, Iterable[Sample]],
    path: epath.PathLike,
    *,
    crop: Crop | None = None,
    lossless: bool = False,
) -> None:
    """Writes samples held in memory, or a mapping of splits to them, at the first image's size."""
    by_split = samples if isinstance(samples, Mapping) else {DEFAULT_SPLIT: samples}
    splits = {name: [*map(_with_array, split)] for name, split in by_split.items()}
    units = [Unit(split.__iter__, len(split), name) for name, split in splits.items()]
    everything = [sample for split in splits.values() for sample in split]
    arrays = [sample.image for sample in everything if isinstance(sample.image, np.ndarray)]
    if not arrays or len(arrays) < len(everything):
        raise UserError("write_samples needs at least one sample, and arrays as images")
    # With no input files to compare, this keeps other samples from resuming an interrupted call.
    labels = [repr((s.id, s.subject, s.gaze, s.head_pose, s.eye_opening)) for s in everything]
    settings = {"content": layout.digest(labels, *arrays)}
    source = Source(units, max(arrays[0].shape[:2]), crop or Crop(), settings)
    write_dataset(source, path, lossless=lossless)


def _with_array(sample: Sample) -> Sample:
    if isinstance(sample.image, PIL.Image.Image):
        return dataclasses.replace(sample, image=np.asarray(sample.image.convert("RGB")))
    return sample


def _check(source: Source) -> None:
    if source.image_size not in _IMAGE_SIZES:
        raise UserError(
            f"faces of {source.image_size} px cannot be stored. "
            f"Choose a --size from {_IMAGE_SIZES[0]} to {_IMAGE_SIZES[-1]}."
        )
    for split in {unit.split for unit in source.units}:
        if split == "all" or not re.fullmatch(r"\w+", split, re.ASCII):  # TFDS's rules.
            raise UserError(
                f"a split cannot be called {split!r}. Use letters, digits and _, and not 'all'."
            )


def _plan(
    source: Source, path: epath.Path, lossless: bool, skip_unreadable: bool
) -> dict[str, list[ShardJob]]:
    counts = collections.Counter(unit.split for unit in source.units)
    splits: dict[str, list[ShardJob]] = {name: [] for name in counts}
    for unit in source.units:
        jobs = splits[unit.split]
        shard = path / layout.shard_name(unit.split, len(jobs), counts[unit.split])
        jobs.append(ShardJob(unit, shard, source.image_size, lossless, skip_unreadable))
    return splits


def _identity(source: Source, lossless: bool) -> str:
    """What must be unchanged for finished shards to be kept."""
    inputs = [(str(f.resolve()), f.stat().st_size, f.stat().st_mtime_ns) for f in source.inputs]
    units = [(unit.split, unit.size) for unit in source.units]
    settings = (dict(source.settings), source.image_size, repr(source.crop), lossless)
    return layout.digest(layout.FORMAT_VERSION, settings, inputs, units)


@contextlib.contextmanager
def _claim(path: epath.Path, identity: str) -> Iterator[None]:
    """Takes an empty folder, or an unfinished run of the same conversion."""
    progress = path / layout.PROGRESS
    if (path / layout.MANIFEST).exists():
        raise UserError(f"{path} already holds a dataset. Remove it or choose another --output.")
    if not progress.exists():
        files.refuse_existing(path)
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(folders.claim(progress / "input.json", {"id": identity}, ["*.npz"]))
        except folders.InUse:
            raise UserError(f"another conversion is writing {path}. Let it finish.") from None
        except folders.Taken:
            raise UserError(
                f"{path} holds an unfinished conversion of other input or with other options. "
                "Remove it or choose another --output."
            ) from None
        for file in list(path.iterdir()):
            ours = re.fullmatch(r"\.partial-.*|faces-\w+\.tfrecord-\d+-of-\d+", file.name)
            if ours and not (progress / f"{file.name}.npz").exists():
                file.unlink()
        yield


def _index(
    path: epath.Path, split: str, jobs: Sequence[ShardJob], skipped: collections.Counter[str]
) -> dict[str, Any] | None:
    """Writes a split's index files. Returns its entry in the manifest, or None if it is empty."""
    receipts = [Receipt.load(job.receipt_path) for job in jobs]
    for receipt in receipts:
        skipped.update(receipt.skipped)
    columns = {
        name: np.concatenate([receipt.columns[name] for receipt in receipts])
        for name in ("id", "subject", *layout.LABELS)
    }
    if not len(columns["id"]):
        for job in jobs:
            job.path.unlink(missing_ok=True)
        return None
    if len(columns["eye_opening"]) < len(columns["id"]):
        del columns["eye_opening"]
    known = {name: ~np.isnan(columns[name][:, 0]) for name in layout.LABELS if name in columns}
    if known["gaze"].any() and not known["gaze"].all():
        odd = columns["id"][known["gaze"].argmin()].decode()
        raise UserError(f"{odd} has no gaze, unlike others in {split!r}. Give it its own split.")

    lengths = [receipt.columns["length"].astype(np.uint64) for receipt in receipts]
    offsets = np.empty(len(columns["id"]), layout.OFFSETS)
    offsets["shard"] = np.repeat(range(len(lengths)), [len(shard) for shard in lengths])
    offsets["length"] = np.concatenate(lengths)
    offsets["offset"] = np.concatenate([np.cumsum(shard) - shard for shard in lengths])
    labels = np.empty(len(offsets), [(name, c.dtype, c.shape[1:]) for name, c in columns.items()])
    for name, column in columns.items():
        labels[name] = column
    for name, table in {
        layout.offsets_name(split): offsets,
        layout.labels_name(split): labels,
    }.items():
        with files.atomic(path / name) as temporary, temporary.open("wb") as file:
            np.save(file, table)
    return {
        "count": len(offsets),
        "angles": [name for name in known if known[name].all()],
        "shard_lengths": [len(shard) for shard in lengths],
        "shard_bytes": [int(shard.sum()) for shard in lengths],
        "images_digest": layout.digest([r.images_digest for r in receipts], columns["id"]),
        "labels_digest": layout.digest(labels),
    }


def _report(
    source: Source, path: epath.Path, counts: Mapping[str, int], skipped: Mapping[str, int]
) -> None:
    reasons = ", ".join(f"{count:,} ({reason})" for reason, count in sorted(skipped.items()))
    if not counts:
        left_out = f" Left out: {reasons}." if reasons else ""
        raise UserError(f"the input gave no samples. Check --input and the options.{left_out}")
    for split, count in counts.items():
        published = source.published.get(split, 0)
        verdict = "as published" if count == published else f"but {published:,} are published"
        _logger.info("%s: %s faces%s.", split, f"{count:,}", f", {verdict}" if published else "")
    if reasons:
        _logger.info("Left out: %s.", reasons)
    _logger.info("Wrote %s.", path)
