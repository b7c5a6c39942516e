"""What can be checked for a TPU without one: lowering, precision, and rotation without gathers."""

import json
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tiny
from scipy import ndimage

from ruda_jax import rotation, rotation_products


def lower_every_step():
    """Prints each step's device count and StableHLO, at the paper's batches and 224 px."""
    from ruda_jax import configs
    from ruda_jax.experiments import comparisons
    from ruda_jax.models import Backend, Network, model
    from ruda_jax.runtime import sharding
    from ruda_jax.training import compiled, methods, step

    mesh, backend = sharding.all_devices(), Backend("tpu", jnp.dtype("bfloat16"))
    network = Network("resnet18") if tiny.LONG else Network("resnet8", 8)
    variables, config, modules = network.shapes(), tiny.config(train__batch_size=80), {}
    config.train.views = 5

    def export(name, function, *arguments):
        exported = jax.export.export(function, platforms=["tpu"])(*arguments)
        modules[name] = exported.nr_devices, exported.mlir_module()

    def batch(size):
        rows = sharding.padded_size(size, mesh)
        labels = jax.ShapeDtypeStruct((rows, 2), jnp.float32)
        images = jax.ShapeDtypeStruct((rows, 224, 224, 3), jnp.uint8)
        return {"image": images, "gaze": labels, "head_pose": labels}

    zeros = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), variables)
    default = configs.load("default")
    rivals = {f"rival {n}": m for n, m in comparisons.METHODS.items() if n != "cgda"}
    for factories, settings in (
        (methods.TRAINING, config.train),
        ({"cgda": methods.cgda} | rivals, config.adapt),
        ({"default training": methods.supervised}, default.train),
        ({"default adaptation": methods.jitter}, default.adapt),
    ):
        for name, factory in factories.items():
            method = factory(settings, 100)
            state = compiled.initial_state(method, network, zeros, 0)
            batches = {role: batch(size) for role, size in method.batch_sizes.items()}
            for path in step.ROTATIONS if name == "cgda" or tiny.LONG else ["gather"]:
                function = compiled.make_step(method, network, backend, mesh, path)
                export(f"{name} {path}", function, state, batches)
    predict = model._compiled(network, backend, mesh)
    images = batch(2048)["image"].update(sharding=sharding.split(mesh))
    export("predict", predict, variables, images)
    print(json.dumps(modules))


@pytest.fixture(scope="module")
def lowered(tmp_path_factory):
    process = tiny.Process(tmp_path_factory.mktemp("tpu"), lower_every_step, devices=8)
    assert process.wait() == 0, process.stderr
    return json.loads(process.stdout)


def test_every_step_lowers_for_eight_chips(lowered):
    print(*lowered, sep=", ")
    assert {"supervised gather", "rat gather", "cgda gather", "cgda products"} < set(lowered)
    for devices, module in lowered.values():
        assert devices == 8 and '"batch"' in module
        assert re.search(r"stablehlo.convolution.*bf16", module)


def test_no_geometry_or_head_is_multiplied_in_bfloat16(lowered):
    for name, (_, module) in lowered.items():
        if name.startswith("rival"):  # Their discriminators need no such precision.
            continue
        products = re.findall(r"stablehlo\.(?:dot|convolution).*", module)
        rounded = [line for line in products if "HIGHEST" not in line]
        assert len(rounded) < len(products), "the head is a product at the highest precision"
        assert not [line for line in rounded if "xf32>" in line], name
        # Besides the trunk, only the three products that pick whole pixels for each network.
        picks = [line for line in rounded if "convolution" not in line]
        assert len(picks) <= (6 if "products" in name else 0), name


@pytest.mark.parametrize(
    ("shape", "dtype"), [((48, 48, 3), np.uint8), ((21, 37, 1), np.float32)], ids=["uint8", "float"]
)
def test_rotation_by_products_is_bilinear_and_has_no_gather(shape, dtype):
    rng = np.random.default_rng(0)
    images = rng.uniform(0, 256, (2, *shape)).astype(dtype)
    thetas = np.float32([0, np.pi / 4, -np.pi / 2, np.pi, *rng.uniform(-np.pi, np.pi, 12)])
    sources = rng.integers(0, 2, len(thetas))
    lowered = jax.jit(rotation_products.rotated_views).lower(images, sources, thetas)
    assert "stablehlo.gather" not in lowered.as_text()
    views = lowered.compile()(images, sources, thetas)
    gathered = jax.jit(rotation.rotated_views)(images, sources, thetas)
    np.testing.assert_allclose(views, gathered, atol=5e-3)
    for view, image, theta in zip(views, images[sources], thetas, strict=True):
        options = {"reshape": False, "order": 1, "mode": "grid-constant"}
        reference = ndimage.rotate(image.astype(float), -np.degrees(float(theta)), **options)
        np.testing.assert_allclose(view, reference, atol=5e-3)
