"""A dense layer as matrix products: z = W x + b, and the two products of its backward pass.

W has a row for each neuron, as textbooks write it. The stored weight is its transpose.
"""

import numpy as np

from visnet.arrays import Array
from visnet.explanation.document import (
    ExplanationBlock,
    Formula,
    Matrices,
    Note,
    NumberGrid,
    NumberRole,
    Section,
)
from visnet.explanation.steps import Phase
from visnet.explanation.terms import get_array
from visnet.model.element import ElementRef
from visnet.model.graph import Graph
from visnet.model.recording import Recording
from visnet.ops import LINEAR

MAX_MATRIX_SIDE = 6
"""A layer with more inputs or neurons gets the formulas without their numbers."""


def has_matrix_form(graph: Graph, layer: str) -> bool:
    return graph[layer].op.is_fully_connected and len(graph.shapes[layer]) == 1


def explain_matrix_form(recording: Recording, array_ref: ElementRef, phase: Phase | None) -> list[Section]:
    """For a dense layer or its weight tensor. Empty for any other array, and for the update."""
    graph = recording.network.graph
    if array_ref.tensor not in (None, "weight") or not has_matrix_form(graph, array_ref.layer):
        return []
    if phase is Phase.UPDATE:
        return []
    input_count, unit_count = graph.weight_shapes[array_ref.layer]["weight"]
    is_small = max(input_count, unit_count) <= MAX_MATRIX_SIDE
    explain = _explain_backward if phase is Phase.BACKWARD else _explain_forward
    note = Note(f"W is {unit_count:,} × {input_count:,}, with a row for each neuron.")
    return [Section("Matrix form", (*explain(recording, array_ref, is_small), note))]


def _explain_forward(recording: Recording, array_ref: ElementRef, is_small: bool) -> list[ExplanationBlock]:
    layer = recording.network.graph[array_ref.layer]
    has_bias = "bias" in recording.network.weights[layer.name]
    blocks: list[ExplanationBlock] = [Formula("z = W x" + " + b" * has_bias)]
    if is_small:
        grids = [
            _read_grid(recording, "W", ElementRef(layer.name, (), "weight"), transposed=True),
            _read_grid(recording, "x", ElementRef(layer.inputs[0])),
            *([_read_grid(recording, "b", ElementRef(layer.name, (), "bias"))] if has_bias else []),
            _build_grid("z", "value", recording.before[layer.name], ElementRef(layer.name)),
        ]
        blocks.append(Matrices(tuple(grids), ("·", *"+" * has_bias, "=")))
    return blocks if layer.activation == LINEAR else [*blocks, Formula(f"a = {layer.activation.name}(z)")]


def _explain_backward(recording: Recording, array_ref: ElementRef, is_small: bool) -> list[ExplanationBlock]:
    graph = recording.network.graph
    layer = graph[array_ref.layer]
    source, weight_ref = ElementRef(layer.inputs[0]), ElementRef(layer.name, (), "weight")
    deltas = get_array(recording, ElementRef(layer.name), gradient=True)
    delta_grid = _build_grid("δ", "gradient", deltas, ElementRef(layer.name)) if is_small else None
    blocks: list[ExplanationBlock] = [Formula("∂L/∂W = δ xᵀ")]
    if delta_grid:
        inputs = _read_grid(recording, "xᵀ", source, transposed=True)
        product = NumberGrid("∂L/∂W", "gradient", delta_grid.values @ inputs.values)
        blocks.append(Matrices((delta_grid, inputs, product), ("·", "=")))
    if array_ref.tensor is None:
        blocks += [Formula("∂L/∂b = δ")] * ("bias" in graph.weight_shapes[layer.name])
        blocks.append(Formula("∂L/∂x = Wᵀ δ"))
        if delta_grid:
            weights = _read_grid(recording, "Wᵀ", weight_ref)
            product = NumberGrid("∂L/∂x", "gradient", weights.values @ delta_grid.values)
            blocks.append(Matrices((weights, delta_grid, product), ("·", "=")))
    if len(graph.get_users(layer.name, "weight")) > 1 or len(graph.find_consumers(source.layer)) > 1:
        blocks.append(Note("Other layers use W or x too, and add their own terms to these gradients."))
    return blocks


def _read_grid(
    recording: Recording, title: str, origin: ElementRef, *, transposed: bool = False
) -> NumberGrid:
    role: NumberRole = "weight" if origin.tensor else "value"
    return _build_grid(title, role, get_array(recording, origin), origin, transposed=transposed)


def _build_grid(
    title: str, role: NumberRole, array: Array, origin: ElementRef, *, transposed: bool = False
) -> NumberGrid:
    """A vector becomes a column, or a row if `transposed`."""
    values = array.reshape(len(array), -1)
    indices = np.array(list(np.ndindex(array.shape))).reshape(*values.shape, array.ndim)
    if transposed:
        values, indices = values.T, indices.swapaxes(0, 1)
    return NumberGrid(title, role, values, origin, indices)
