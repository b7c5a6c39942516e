"""The least time that a step's convolutions could take on this device, by arithmetic and by memory.

    python benchmarks/floors.py

The device's ceilings are measured: one large matrix product, and one large copy.
"""

import math

import jax
import jax.numpy as jnp
from steps import TASKS, milliseconds

from ruda_jax.models import Backend, Network


def forward_pass(network: Network) -> tuple[int, int]:
    """For one image: the convolutions' operations, and the numbers that they read and write."""
    image = jax.ShapeDtypeStruct((1, network.image_size, network.image_size, 3), jnp.uint8)
    program = jax.make_jaxpr(lambda v, x: network.apply(v, x, Backend()))(network.shapes(), image)
    operations = numbers = 0
    for equation in program.eqns:
        if equation.primitive.name == "conv_general_dilated":
            x, kernel, y = (v.aval for v in (*equation.invars, *equation.outvars))
            operations += 2 * y.size * math.prod(kernel.shape[:3])
            numbers += x.size + y.size
    return operations, numbers


def main() -> None:
    backend = Backend.default()
    on_cpu = backend.platform == "cpu"
    side = 2048 if on_cpu else 8192
    matrix = jax.random.normal(jax.random.key(0), (side, side), backend.dtype)
    block = jnp.tile(matrix, (16, 1))
    product, copy = backend.jit(jnp.dot), jax.jit(jnp.negative)
    rate = 2 * side**3 / milliseconds(lambda: product(matrix, matrix), jax.block_until_ready)
    bandwidth = 2 * block.nbytes / milliseconds(lambda: copy(block), jax.block_until_ready)
    print(f"Ceilings: {rate / 1e9:.3g} TFLOP/s and {bandwidth / 1e9:.3g} TB/s.\n")
    print("| task | network | arithmetic floor (ms) | memory floor (ms) |\n|---|---|---|---|")
    for architecture in ("resnet18", "resnet50"):
        operations, numbers = forward_pass(Network(architecture))
        for task, (*batches, views) in TASKS.items():
            # A backward pass costs two forward ones, and the teacher adds one.
            passes = batches[on_cpu] * {"rat": 3 * (views + 1), "cgda": 4 * views}.get(task, 1)
            memory = passes * numbers * matrix.itemsize / bandwidth
            print(f"| {task} | {architecture} | {passes * operations / rate:.1f} | {memory:.1f} |")


if __name__ == "__main__":
    main()
