"""Small PyTorch networks as people write them, each beside its import."""

import cv2
import jax
import numpy as np
import pytest
from random_weights import random_faces, torchvision_input, torchvision_resnet

from ruda_jax import models
from ruda_jax.crop import XGAZE_CROP, Crop
from ruda_jax.errors import UserError
from ruda_jax.io import hub
from ruda_jax.models import pretrained

pytestmark = pytest.mark.peers
torch = pytest.importorskip("torch")
torchvision = pytest.importorskip("torchvision")
nn = torch.nn

FACES = random_faces(4, 32)
PIXELS = torch.from_numpy(FACES).permute(0, 3, 1, 2) / 255
STANDARDISED = torchvision_input(FACES)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def unsettled(net):
    """In eval mode, with norms that are not the identity."""
    for layer in net.modules():
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d | nn.LayerNorm):
            layer.weight.uniform_(0.5, 1), layer.bias.normal_(0, 0.2)
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            layer.running_mean.normal_(0, 0.2), layer.running_var.uniform_(0.3, 0.8)
    return net.eval()


def resnet(fc=None):
    """Three stages of one block."""
    net = torchvision.models.ResNet(torchvision.models.resnet.BasicBlock, [1] * 4)
    net.layer4, net.fc = nn.Identity(), fc or nn.Identity()
    return unsettled(net)


def joined(**modules):
    return unsettled(nn.ModuleDict(modules))


def check(tmp_path, net, expected, faces=FACES, **options):
    """`expected` is `[yaw, pitch]` in radians."""
    torch.save(net.state_dict(), tmp_path / "net.pt")
    imported = models.import_weights(tmp_path / "net.pt", image_size=faces.shape[1], **options)
    models.save(imported, tmp_path / "model")
    model = models.load(tmp_path / "model", "float32")
    expected = np.degrees(np.asarray(expected))
    assert np.ptp(expected, axis=0).min() > 0.05 and np.ptp(expected, axis=1).max() > 0.05
    difference = np.abs(np.degrees(model.predict(faces)) - expected).max()
    print(f"{difference:.1g} degrees from PyTorch")
    assert difference < 0.01
    return model


def test_yakhyos_resnet34(tmp_path):
    net = torchvision_resnet("resnet34", outputs=1)
    net.fc, net.fc_yaw, net.fc_pitch = nn.Identity(), nn.Linear(512, 90), nn.Linear(512, 90)
    chances = torch.stack([head(net(STANDARDISED)) for head in (net.fc_yaw, net.fc_pitch)], 1)
    degrees = (chances.softmax(2) * torch.arange(90)).sum(2) * 4 - 180
    model = check(tmp_path, net, degrees.deg2rad())
    assert (model.network.architecture, model.crop) == ("resnet34", Crop("box"))
    assert model.history[0]["layout"] == "yakhyo (Gaze360)"


def decoder():
    return nn.ModuleDict({"deconv": nn.Sequential(resnet().layer1, nn.Conv2d(16, 3, 1))})


def test_puregaze(tmp_path):
    net = joined(feature=resnet(), gazeEs=joined(fc=nn.Linear(256, 2)), deconv=decoder())
    gaze = net.gazeEs.fc(net.feature(PIXELS.flip(1)))
    assert check(tmp_path, net, gaze.flip(1)).crop == XGAZE_CROP


def test_puregaze_with_two_layers(tmp_path):
    head = joined(fc1=nn.Linear(256, 1000), fc2=nn.Linear(1000, 2))
    net = joined(feature=resnet(), gazeEs=head, deconv=decoder())
    gaze = head.fc2(head.fc1(net.feature(PIXELS.flip(1))).relu())
    assert check(tmp_path, net, gaze, order="yaw,pitch").history[0]["layout"] == "PureGaze"


def test_one_channel_with_a_bias(tmp_path):
    net = resnet(nn.Linear(256, 2))
    net.conv1 = nn.Conv2d(1, 64, 7, 2, 3)
    net.conv1.weight *= 5
    grey = np.stack([cv2.cvtColor(np.float32(face / 255), cv2.COLOR_RGB2GRAY) for face in FACES])
    gaze = net((torch.from_numpy(grey)[:, None] - 0.4) / 0.2)
    check(tmp_path, net, gaze, order="yaw,pitch", mean=[0.4], std=[0.2])


def test_any_name_in_degrees_from_scaled_bgr_beside_an_unused_classifier(tmp_path):
    net = joined(backbone=resnet(), regressor=nn.Linear(256, 2, bias=False))
    net.regressor.weight *= 50
    mean, std = [0.3, 0.5, 0.7], [0.2, 0.3, 0.4]
    scaled = torchvision.transforms.Normalize(mean, std)(PIXELS.flip(1))
    pitch, yaw = net.regressor(net.backbone(scaled)).deg2rad().T
    net.backbone.fc = nn.Linear(256, 1000)
    options = {"mean": mean, "std": std, "channels": "bgr", "units": "degrees"}
    check(tmp_path, net, torch.stack([-yaw, pitch], 1), order="pitch,-yaw", **options)


def test_an_mlp_on_numbered_children_with_a_spare_output(tmp_path):
    first = nn.Linear(256, 32), nn.BatchNorm1d(32), nn.GELU(), nn.Dropout()
    head = nn.Sequential(*first, nn.Linear(32, 32), nn.GELU(), nn.Linear(32, 3))
    head[-1].weight *= 20
    net = joined(features=nn.Sequential(*list(resnet().children())[:-1]), head=head)
    gaze = head(net.features(STANDARDISED).flatten(1))[:, :2]
    check(tmp_path, net, gaze, order="yaw,pitch,_", activation="gelu")


@pytest.mark.parametrize(("order", "signs"), [(None, [1, 1, 1]), ("-x,-y,z", [-1, -1, 1])])
def test_a_vector(tmp_path, order, signs):
    net = resnet(nn.Linear(256, 3))
    x, y, z = (nn.functional.normalize(net(STANDARDISED)) * torch.tensor(signs)).T
    check(tmp_path, net, torch.stack([torch.atan2(-x, -z), torch.asin(-y)], 1), order=order)


def test_a_layer_for_each_angle(tmp_path):
    net = joined(base=resnet(), pitch_out=nn.Linear(256, 1), yaw_out=nn.Linear(256, 1))
    features = net.base(STANDARDISED)
    check(tmp_path, net, torch.cat([net.yaw_out(features), net.pitch_out(features)], 1))


def vit(**options):
    timm = pytest.importorskip("timm")
    return timm.models.VisionTransformer(**options)


SMALL_VIT = {"img_size": 32, "patch_size": 8, "embed_dim": 24, "depth": 2, "num_heads": 3}


def test_unigaze(tmp_path):
    net = joined(vit=vit(**SMALL_VIT), gaze_fc=nn.Linear(24, 2))
    for parameter in net.vit.parameters():
        parameter += 0.2 * torch.randn_like(parameter)
    gaze = net.gaze_fc(net.vit.forward_features(STANDARDISED)[:, 0])
    assert check(tmp_path, net, gaze.flip(1), heads=3).network.architecture == "vit_2_3_8"
    with pytest.raises(UserError, match="--heads=N"):
        models.import_weights(tmp_path / "net.pt")


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"init_values": 0.1}, "ls1.gamma"),
        ({"global_pool": "avg"}, "lack norm"),
        ({"qk_norm": True}, "k_norm"),
        ({"reg_tokens": 1}, "square of patches"),
    ],
)
def test_a_vit_that_computes_otherwise_is_refused(tmp_path, option, message):
    net = joined(vit=vit(**SMALL_VIT, **option), gaze_fc=nn.Linear(24, 2))
    torch.save(net.state_dict(), tmp_path / "net.pt")
    with pytest.raises(UserError, match=message):
        models.import_weights(tmp_path / "net.pt", heads=3)


def test_unigaze_b_on_googles_weights(tmp_path):
    import safetensors.torch

    file = hub.File(
        "google/vit-base-patch16-224", revision="3f49326eb077187dfe1c2a2bb15fbd74e6ab91e3"
    )
    try:
        theirs = safetensors.torch.load_file(hub.download(file, "skip this test"))
    except UserError as error:
        pytest.skip(str(error))
    layers = {"patch_embed.proj": ["vit.embeddings.patch_embeddings.projection"]}
    layers |= {"norm": ["vit.layernorm"], "head": ["classifier"]}
    for index in range(12):
        for ours, parts in {
            "norm1": ["layernorm_before"],
            "attn.qkv": [f"attention.attention.{part}" for part in ("query", "key", "value")],
            "attn.proj": ["attention.output.dense"],
            "norm2": ["layernorm_after"],
            "mlp.fc1": ["intermediate.dense"],
            "mlp.fc2": ["output.dense"],
        }.items():
            layers[f"blocks.{index}.{ours}"] = [f"vit.encoder.layer.{index}.{p}" for p in parts]
    state = {
        f"{name}.{leaf}": torch.cat([theirs[f"{part}.{leaf}"] for part in parts])
        for name, parts in layers.items()
        for leaf in ("weight", "bias")
    }
    state["cls_token"] = theirs["vit.embeddings.cls_token"]
    state["pos_embed"] = theirs["vit.embeddings.position_embeddings"]
    with torch.device("meta"):
        trunk = vit()
    trunk.load_state_dict(state, assign=True)
    net = nn.ModuleDict({"vit": trunk, "gaze_fc": nn.Linear(768, 2)}).eval()
    faces = np.stack([cv2.resize(face, (224, 224)) for face in FACES[:2]])
    gaze = net.gaze_fc(net.vit.forward_features(torchvision_input(faces))[:, 0])

    model = check(tmp_path, net, gaze.flip(1), faces=faces)

    assert (model.network.architecture, model.network.width) == ("vit_b16", 64)


@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_a_torchscript_program_is_named(tmp_path):
    torch.jit.trace(nn.Linear(2, 2), torch.zeros(2)).save(tmp_path / "a.pt")
    with pytest.raises(UserError, match="TorchScript"):
        models.import_weights(tmp_path / "a.pt")


def test_a_new_vit_starts_from_imagenet_at_any_size():
    try:
        file = pretrained.imagenet_file(models.Network("vit_ti16"))
    except UserError as error:
        pytest.skip(str(error))
    theirs = vit(embed_dim=192, num_heads=3)
    theirs.load_state_dict(pytest.importorskip("safetensors.torch").load_file(file))
    theirs.set_input_size(img_size=(16, 32))  # timm resizes positions by the same cubic.
    model = models.new("vit_ti16", image_size=32, window=(0, 0.5, 0, 1))
    apply = jax.jit(model.network.apply)
    expected = theirs.eval().forward_features(PIXELS[:, :, :16])[:, 0]
    np.testing.assert_allclose(apply(model.variables, FACES)[1], expected, atol=1e-3)
