"""Translates a JAX function of one batch into an ONNX graph, primitive by primitive."""

import itertools
import string
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import onnx
from jax.extend.core import JaxprEqn, Literal, Var
from onnx import helper, numpy_helper

from ruda_jax.errors import UserError

OPSET = 18
# The function is traced at this prime batch size, so a length is a multiple of it only if it
# grows with the batch.
_BATCH = 10_007
_END = 2**62  # Beyond any axis, whatever the batch.
_ELEMENTWISE = {
    **{name: name.title() for name in ["abs", "add", "and", "cos", "div", "erf", "exp", "floor"]},
    **{name: name.title() for name in ["log", "max", "min", "mul", "neg", "not", "or", "pow"]},
    **{name: name.title() for name in ["sign", "sin", "sqrt", "sub", "tanh"]},
    "copy": "Identity",
    "eq": "Equal",
    "ge": "GreaterOrEqual",
    "gt": "Greater",
    "le": "LessOrEqual",
    "logistic": "Sigmoid",
    "lt": "Less",
    "stop_gradient": "Identity",
}
_REDUCTIONS = {"reduce_max": "ReduceMax", "reduce_min": "ReduceMin", "reduce_sum": "ReduceSum"}
_CALLS = ("jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "checkpoint", "remat2")


def convert(
    function: Callable[[jax.Array], jax.Array], row: jax.ShapeDtypeStruct, names: tuple[str, str]
) -> onnx.ModelProto:
    """`function` takes any number of arrays like `row`. `names` are its input's and output's."""
    traced = jax.make_jaxpr(function)(jax.ShapeDtypeStruct((_BATCH, *row.shape), row.dtype))
    graph = _Graph(names[0])
    graph.nodes.append(helper.make_node("Identity", graph.inline(traced, names[:1]), names[1:]))
    first, last = (
        helper.make_tensor_value_info(name, _type(x.dtype), ["batch", *x.shape[1:]])
        for name, x in zip(names, [*traced.in_avals, *traced.out_avals], strict=True)
    )
    return helper.make_model_gen_version(
        helper.make_graph(graph.nodes, "ruda_jax", [first], [last], graph.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
    )


class _Graph:
    """Values are known by name. The methods give the name of what they add."""

    def __init__(self, batch: str) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._batch = batch

    def constant(self, value: Any, dtype: Any = np.int64) -> str:
        name = f"constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"{kind}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    def reshape(self, x: str, shape: Sequence[int]) -> str:
        return self.op("Reshape", x, self.constant([n if n % _BATCH else -1 for n in shape]))

    def expand(self, x: str, shape: Sequence[int]) -> str:
        per_row, fixed = np.divmod(shape, _BATCH)
        rows = self.op("Mul", self.op("Shape", self._batch, end=1), self.constant(per_row))
        return self.op("Expand", x, self.op("Add", rows, self.constant(fixed)))

    def transpose(self, x: str, order: Any) -> str:
        return self.op("Transpose", x, perm=[int(axis) for axis in order])

    def slice(self, x: str, *starts_ends_axes_steps: Sequence[int]) -> str:
        return self.op("Slice", x, *map(self.constant, starts_ends_axes_steps))

    def inline(self, program: Any, inputs: Sequence[str]) -> list[str]:
        jaxpr = getattr(program, "jaxpr", program)  # With its constants, or having none.
        constants = zip(jaxpr.constvars, getattr(program, "consts", ()), strict=True)
        names = {var: self.constant(value, var.aval.dtype) for var, value in constants}
        names |= dict(zip(jaxpr.invars, inputs, strict=True))

        def name(var: Any) -> str:
            return names[var] if isinstance(var, Var) else self.constant(var.val, var.aval.dtype)

        for step in _needed(jaxpr):
            results = _translate(self, step, *map(name, step.invars))
            results = [results] if isinstance(results, str) else results
            names |= dict(zip(step.outvars, results, strict=True))
        return [name(var) for var in jaxpr.outvars]


def _needed(jaxpr: Any) -> list[JaxprEqn]:
    """The steps that lead to an output. Runtimes would compute the others too."""
    wanted, steps = {var for var in jaxpr.outvars if isinstance(var, Var)}, []
    for step in reversed(jaxpr.eqns):
        if wanted.intersection(step.outvars):
            wanted.update(var for var in step.invars if isinstance(var, Var))
            steps.append(step)
    return steps[::-1]


def _translate(graph: _Graph, step: JaxprEqn, *inputs: str) -> str | list[str]:
    kind, given, op = step.primitive.name, step.params, graph.op
    x, shapes = next(iter(inputs), ""), [var.aval.shape for var in step.invars]  # type: ignore[attr-defined]
    result: Any = step.outvars[0].aval

    def number(value: float) -> str:
        return graph.constant(value, result.dtype)

    match kind:
        case "max" if isinstance(step.invars[1], Literal) and step.invars[1].val == 0:
            return op("Relu", x)  # Which runtimes fuse into the convolution before it.
        case _ if kind in _ELEMENTWISE:
            return op(_ELEMENTWISE[kind], *inputs)
        case _ if kind in _REDUCTIONS:
            axes = graph.constant(given["axes"])
            return op(_REDUCTIONS[kind], x, axes, keepdims=0, noop_with_empty_axes=1)
        case _ if kind in _CALLS:
            return graph.inline(given.get("jaxpr") or given["call_jaxpr"], inputs)
        case "rsqrt":
            return op("Reciprocal", op("Sqrt", x))
        case "square" | "integer_pow":
            return op("Pow", x, number(given.get("y", 2)))
        case "erfc":
            return op("Sub", number(1), op("Erf", x))
        case "expm1":
            return op("Sub", op("Exp", x), number(1))
        case "log1p":
            return op("Log", op("Add", x, number(1)))
        case "ne":
            return op("Not", op("Equal", *inputs))
        case "atan2":
            below, behind = (op("Less", value, number(0)) for value in inputs)
            turn = op("Where", behind, op("Where", below, number(-np.pi), number(np.pi)), number(0))
            return op("Add", op("Atan", op("Div", *inputs)), turn)
        case "select_n" if len(inputs) == 3:
            return op("Where", x, inputs[2], inputs[1])
        case "convert_element_type":
            return op("Cast", x, to=_type(result.dtype))
        case "reshape" | "squeeze" if kind == "squeeze" or not given["dimensions"]:
            return graph.reshape(x, result.shape)
        case "broadcast_in_dim":
            lengths = dict(zip(given["broadcast_dimensions"], shapes[0], strict=True))
            shape = tuple(lengths.get(axis, 1) for axis in range(result.ndim))
            x = graph.reshape(x, shape)
            return x if shape == result.shape else graph.expand(x, result.shape)
        case "transpose":
            return graph.transpose(x, given["permutation"])
        case "slice":
            ends = [n if n % _BATCH else _END for n in given["limit_indices"]]
            steps = given["strides"] or [1] * result.ndim
            return graph.slice(x, given["start_indices"], ends, range(result.ndim), steps)
        case "rev" if all(result.shape[axis] % _BATCH for axis in given["dimensions"]):
            for axis in given["dimensions"]:  # OpenCV 4 cannot slice backwards.
                x = op("Gather", x, graph.constant(range(result.shape[axis])[::-1]), axis=axis)
            return x
        case "split" | "unstack":
            axis = given["axis"]
            edges = np.cumsum([0, *given.get("sizes", [1] * shapes[0][axis])])
            parts = [graph.slice(x, [a], [b], [axis]) for a, b in itertools.pairwise(edges)]
            return parts if kind == "split" else [graph.reshape(p, result.shape) for p in parts]
        case "concatenate":
            return op("Concat", *inputs, axis=given["dimension"])
        case "stack":
            parts = [op("Unsqueeze", part, graph.constant([given["axis"]])) for part in inputs]
            return op("Concat", *parts, axis=given["axis"])
        case "pad" if not any(inner for _, _, inner in given["padding_config"]):
            return op("Pad", x, graph.constant(_pads(given["padding_config"])), inputs[1])
        case "dot_general":
            return _dot(graph, inputs, [len(shape) for shape in shapes], given["dimension_numbers"])
        case "conv_general_dilated" if {*given["lhs_dilation"], given["batch_group_count"]} == {1}:
            *orders, output = given["dimension_numbers"]
            y = op(
                "Conv",
                *map(graph.transpose, inputs, orders),
                kernel_shape=[shapes[1][axis] for axis in orders[1][2:]],
                strides=given["window_strides"],
                pads=_pads(given["padding"]),
                dilations=given["rhs_dilation"],
                group=given["feature_group_count"],
            )
            return graph.transpose(y, np.argsort(output))
        case "reduce_window_max" | "reduce_window_sum" if result.ndim == 4:
            window = given["window_dimensions"][1:3]
            options = {} if kind == "reduce_window_max" else {"count_include_pad": 1}
            y = op(
                "AveragePool" if options else "MaxPool",
                graph.transpose(x, (0, 3, 1, 2)),
                kernel_shape=window,
                strides=given["window_strides"][1:3],
                pads=_pads(given["padding"][1:3]),
                **options,
            )
            y = op("Mul", y, number(np.prod(window))) if options else y
            return graph.transpose(y, (0, 2, 3, 1))
    raise UserError(
        f"the backbone uses JAX's `{kind}` in a way that the export cannot translate. Write that "
        "step with arithmetic, slices, reshapes, products, convolutions or pooling."
    )


def _dot(graph: _Graph, inputs: Sequence[str], ranks: list[int], axes: Any) -> str:
    (summed, other_summed), (batch, other_batch) = (map(tuple, pair) for pair in axes)
    lead = tuple(range(ranks[1] - 2))
    as_matrices = (summed, other_summed) == ((ranks[0] - 1,), (len(lead),))
    if as_matrices and batch == other_batch == lead and (not lead or ranks[0] == ranks[1]):
        return graph.op("MatMul", *inputs)
    left, right = string.ascii_lowercase[: ranks[0]], list(string.ascii_lowercase[-ranks[1] :])
    for axis, other in zip(summed + batch, other_summed + other_batch, strict=True):
        right[other] = left[axis]
    kept = [left[axis] for axis in batch] + [
        c for c in (*left, *right) if (c in left) != (c in right)
    ]
    return graph.op("Einsum", *inputs, equation=f"{left},{''.join(right)}->{''.join(kept)}")


def _pads(padding: Sequence[Sequence[int]]) -> list[int]:
    return [int(sides[end]) for end in (0, 1) for sides in padding]


def _type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
