"""The two files by which `tfds.builder_from_directory` knows a dataset.

TFDS could write them, but would add a quarter of a gigabyte to every install.
"""

from collections.abc import Mapping
from typing import Any

from etils import epath

from ruda_jax.io import files


def write_metadata(path: epath.Path, image_size: int, splits: Mapping[str, Any]) -> None:
    """Describes the records. `splits` has each split's entry in the manifest."""
    text = _feature("text_feature.Text", text={})
    image = _feature("image_feature.Image", image=_array("uint8", image_size, image_size, 3))
    pair = _feature("tensor_feature.Tensor", tensor=_array("float32", 2) | {"encoding": "none"})
    labels = sorted({name for split in splits.values() for name in split["angles"]})
    features = {"image": image, "id": text, "subject": text} | dict.fromkeys(labels, pair)
    record = _feature("features_dict.FeaturesDict", featuresDict={"features": features})
    files.write_json(path / "features.json", record)
    about = {
        "name": "faces",
        "version": "1.0.0",
        "description": "RGB faces. Angles are [yaw, pitch] in radians, and NaN where unknown.",
        "fileFormat": "tfrecord",
        "splits": [
            {
                "name": name,
                "filepathTemplate": "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}",
                "shardLengths": [str(length) for length in split["shard_lengths"]],
                "numBytes": str(sum(split["shard_bytes"])),
            }
            for name, split in splits.items()
        ],
    }
    files.write_json(path / "dataset_info.json", about)


def _feature(kind: str, **fields: Any) -> dict[str, Any]:
    return {"pythonClassName": f"tensorflow_datasets.core.features.{kind}", **fields}


def _array(dtype: str, *shape: int) -> dict[str, Any]:
    return {"dtype": dtype, "shape": {"dimensions": [str(side) for side in shape]}}
