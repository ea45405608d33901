"""Unrolls a Loop whose number of iterations does not depend on the input, as tf2onnx writes recurrence."""

from collections.abc import Callable, Sequence

import numpy as np
import onnx

from visnet.errors import require
from visnet.formats.builder.graph import UnsupportedOpError
from visnet.formats.builder.movement import stack
from visnet.formats.builder.tensor import SymbolicTensor
from visnet.formats.builder.unrolling import convert_state
from visnet.formats.onnx.node import NodeValue, OnnxNode

MAX_UNROLLED_NODE_COUNT = 20_000


def unroll_loop(
    node: OnnxNode,
    run_body: Callable[[onnx.GraphProto, Sequence[NodeValue]], list[NodeValue]],
    model_input: SymbolicTensor,
) -> list[NodeValue]:
    """The final loop-carried values, then the scan outputs. `run_body` maps a graph's inputs to outputs."""
    body: onnx.GraphProto = node.get_attribute("body")
    if any(attribute.HasField("g") for each in body.node for attribute in each.attribute):
        raise UnsupportedOpError("with nested control flow")
    trip_count, condition = node.get_constant(0, np.inf), node.get_constant(1, np.array(True))
    carried = [value for value in node.inputs[2:] if value is not None]
    require(len(body.input) == 2 + len(carried) <= 1 + len(body.output), "its body takes other values")
    carried = [
        convert_state(value, model_input) if _is_initial_state(value) and first.name != last.name else value
        for value, first, last in zip(carried, body.input[2:], body.output[1:], strict=False)
    ]
    constants = {each.name: node.store.read_array(each) for each in body.initializer}
    scanned: list[list[NodeValue]] = []
    while len(scanned) < trip_count and (condition.item() or not node.has_input(1)):
        if (len(scanned) + 1) * (len(body.node) + 1) > MAX_UNROLLED_NODE_COUNT:
            raise UnsupportedOpError(f"that unrolls to over {MAX_UNROLLED_NODE_COUNT:,} nodes")
        condition, *outputs = run_body(
            body, [np.array(len(scanned)), condition, *carried, *constants.values()]
        )
        if isinstance(condition, SymbolicTensor):
            raise UnsupportedOpError("with a computed condition")
        carried = outputs[: len(carried)]
        scanned.append(outputs[len(carried) :])
    return [*carried, *map(_stack_steps, zip(*scanned, strict=True))]


def _is_initial_state(value: NodeValue) -> bool:
    return isinstance(value, np.ndarray) and value.ndim == 2 and value.dtype.kind == "f" and not value.any()


def _stack_steps(steps: Sequence[NodeValue]) -> NodeValue:
    tensors = [step for step in steps if isinstance(step, SymbolicTensor)]
    if len(tensors) < len(steps):
        raise UnsupportedOpError("with a constant scan output")
    return stack(tensors, 1).restore_order([1, 0, *range(2, tensors[0].rank + 1)])
