"""Section 4.3 of the paper, exactly. Every other config changes a few fields of this one."""

from ml_collections import ConfigDict, config_dict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.seed = 0
    # Of the convolutions. `auto` is bfloat16 on GPU and TPU, and float32 on CPU.
    config.precision = "auto"
    # `products` gives the same turned images without gathers; see benchmarks/rotation.py on TPU.
    config.rotation = "gather"

    # Folders written by `ruda prepare`: the labelled faces, and those of the new camera.
    # A split is needed only where there are several. Subjects and ids narrow a dataset; each is a
    # comma-separated list, or @FILE with one to a line.
    for role in ("source", "target"):
        config[role] = ""
        config[f"{role}_split"] = ""
        config[f"{role}_subjects"] = ""
        config[f"{role}_ids"] = ""

    # The network to train. It is not read when a run starts from a saved model.
    config.model = model = ConfigDict()
    model.architecture = "resnet18"  # Or resnet50, or the shallow resnet14, resnet10 and resnet8.
    model.width = 64  # Channels of the first stage.
    model.image_size = 224
    model.window = (0.0, 1.0, 0.0, 1.0)  # The part of the face it sees: top, bottom, left, right.
    model.cues = False  # Also learn the head's pose and the eyes' opening; `augmented` only.
    model.mirror = False  # Predict the mean over each face and its mirror image, at twice the cost.
    model.weights = "imagenet"  # Or `random`, or a safetensors file with torchvision's names.
    model.standardise = False  # Pixels stay in [0, 1]; True applies ImageNet's mean and deviation.

    config.train = train = _phase(batch_size=80, views=5)
    train.method = "rat"  # Or `supervised`, or `augmented`: one changed view of each face.
    train.degrade = 0.0  # The share of faces that are seen through a random, worse camera.
    train.occlude = 0.0  # The share whose margins are hidden; `augmented` only.
    train.ramp = (0.0, 0.0)  # The part of the run over which angles and `degrade` grow from zero.

    config.adapt = adapt = _phase(batch_size=10, views=20)
    adapt.method = "cgda"  # Or `jitter`: a teacher on the faces as they are, and shifted views.
    adapt.images = 100  # Drawn at random from the target.
    adapt.ema = 0.99  # The teacher's momentum, alpha of Eq. 8.
    adapt.refresh = 0.0  # The target's share in the first layers' BatchNorm statistics.
    adapt.filter = False  # Build in a filter that takes out colour, if that makes the views agree.
    # Turn faces no further than the model was trained to, and leave out each stage that the
    # evidence speaks against.
    adapt.guard = False
    adapt.report = True  # Gather that evidence even without the guard.

    # In steps. These three may change when a run is resumed.
    config.log_every = 50
    config.checkpoint_every = 2000
    config.checkpoints_kept = 3
    return config


def _phase(batch_size: int, views: int) -> ConfigDict:
    """The fields that training and adaptation share."""
    phase = ConfigDict()
    phase.batch_size = batch_size  # Images per step over all devices, before rotation.
    phase.views = views  # K, the turned copies of each image.
    phase.max_angle_deg = 90.0
    phase.loss = "distribution"  # Or Table 3's `l1` and `l2`.
    phase.consistency = "rotation"  # Or Table 6's `geometry` and `noise`.
    phase.mirror = False  # Flip every other view: a second exact symmetry.
    phase.epochs = 10
    phase.steps = config_dict.placeholder(int)  # When set, replaces `epochs`.
    phase.learning_rate = 1e-4
    phase.schedule = "constant"  # Or `cosine`: warm up for a tenth of the run, then fall to zero.
    phase.betas = (0.5, 0.95)  # Adam's.
    return phase
