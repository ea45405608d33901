"""Edits of a multilayer perceptron that keep every weight whose two neurons remain.

In a trained network, a new feature or neuron starts with outgoing weights of 0, so no prediction changes.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from visnet.errors import require
from visnet.model.editable import EditableArchitecture, EditableLayer
from visnet.model.graph import Graph, Layer
from visnet.model.model import Model
from visnet.model.network import NO_NORMALIZATION
from visnet.model.provenance import UNTRAINED
from visnet.ops import LINEAR, Activation, Dense, Dropout
from visnet.ops.features import Features, FeatureTerm

DEFAULT_HIDDEN_LAYER = Layer("", Dense(4), activation=Activation("tanh"))


def is_plain_mlp(graph: Graph) -> bool:
    """Whether `graph` is a chain of dense and dropout layers on a vector, or on its derived features."""
    return (
        len(graph.input_shape) == len(graph.outputs) == 1
        and all(layer.inputs == (source.name,) and not layer.ties for source, layer in pairwise(graph))
        and all(isinstance(layer.op, Dense | Dropout) for layer in graph.layers[1 + _has_features(graph) :])
        and isinstance(graph.output.op, Dense)
    )


def list_hidden_layers(graph: Graph) -> list[Layer]:
    return [layer for layer in graph.layers[1:-1] if isinstance(layer.op, Dense)]


def get_feature_terms(graph: Graph) -> tuple[FeatureTerm, ...]:
    """The terms of the features layer that follows the input. Without one, they are the inputs."""
    op = graph.layers[1].op if _has_features(graph) else None
    return op.terms if isinstance(op, Features) else _list_input_terms(graph)


def set_feature_terms(model: Model, terms: Sequence[FeatureTerm]) -> Model:
    """The features layer is added or removed, as `terms` differ from the inputs or equal them."""
    require(bool(terms), "The network needs at least one feature. Switch another one on first.")
    graph = model.network.graph
    draft = EditableArchitecture.from_graph(graph)
    if _has_features(graph):
        draft = draft.remove_layer(1)
    if tuple(terms) != _list_input_terms(graph):
        draft = draft.insert_layer(1, Layer("", Features(tuple(terms))))
    return _apply_draft(model, draft)


def set_unit_count(model: Model, name: str, unit_count: int) -> Model:
    graph = model.network.graph
    draft, index = EditableArchitecture.from_graph(graph), graph.get_index(name)
    return _apply_draft(model, draft.replace_layer(index, _resize_layer(draft.layers[index], unit_count)))


def add_hidden_layer(model: Model) -> Model:
    """Insert a layer before the output, with the size and the activation of the last hidden layer."""
    graph = model.network.graph
    template = [DEFAULT_HIDDEN_LAYER, *list_hidden_layers(graph)][-1]
    layer = Layer("", template.op, activation=template.activation)
    return _apply_draft(
        model, EditableArchitecture.from_graph(graph).insert_layer(len(graph.layers) - 1, layer)
    )


def remove_hidden_layer(model: Model) -> Model:
    """Remove the last hidden layer, and the dropout that follows it."""
    graph = model.network.graph
    draft, index = EditableArchitecture.from_graph(graph), graph.get_index(list_hidden_layers(graph)[-1].name)
    for _ in graph.layers[index:-1]:
        draft = draft.remove_layer(index)
    return _apply_draft(model, draft)


def replace_output_layer(model: Model, class_count: int) -> Model:
    """A new softmax layer or, for a `class_count` of 0, one linear unit for regression."""
    draft = EditableArchitecture.from_graph(model.network.graph)
    activation = Activation("softmax") if class_count else LINEAR
    layer = Layer(draft.layers[-1].name, Dense(class_count or 1), activation=activation)
    result = _apply_draft(model, EditableArchitecture((*draft.rows[:-1], EditableLayer(layer))))
    encoding = replace(result.encoding, target_scaling=NO_NORMALIZATION)
    return replace(result, recipe=replace(result.recipe, loss=None), class_names=(), encoding=encoding)


def _has_features(graph: Graph) -> bool:
    return any(isinstance(layer.op, Features) for layer in graph.layers[1:2])


def _list_input_terms(graph: Graph) -> tuple[FeatureTerm, ...]:
    return tuple(FeatureTerm((index,)) for index in range(graph.input_shape[0]))


def _resize_layer(layer: Layer, unit_count: int) -> Layer:
    assert isinstance(layer.op, Dense)
    ablated_units = frozenset(unit for unit in layer.ablated_units if unit < unit_count)
    return replace(layer, op=replace(layer.op, units=unit_count), ablated_units=ablated_units)


def _list_weight_rows(graph: Graph, name: str) -> Sequence[FeatureTerm | int]:
    """What each row of dense layer `name`'s weight multiplies: a feature, or a hidden unit by its index."""
    is_first = name == next(layer.name for layer in graph if isinstance(layer.op, Dense))
    return get_feature_terms(graph) if is_first else range(graph.weight_shapes[name]["weight"][0])


def _apply_draft(model: Model, draft: EditableArchitecture) -> Model:
    """`apply_to` reinitializes a resized layer, so copy back the part that remains."""
    result, old = draft.apply_to(model), model.network
    network, is_trained = result.network, not (model.untrained or model.state.provenance == UNTRAINED)
    for row in draft.rows:
        if not (row.origin and isinstance(row.layer.op, Dense)):
            continue
        name, old_tensors = row.layer.name, old.weights[row.origin]
        old_rows = {key: index for index, key in enumerate(_list_weight_rows(old.graph, row.origin))}
        rows = _list_weight_rows(network.graph, name)
        if not any(key in old_rows for key in rows):
            continue
        tensors = {tensor: np.array(array) for tensor, array in network.weights[name].items()}
        units = slice(min(row.layer.op.units, old.graph.shapes[row.origin][0]))
        for index, key in enumerate(rows):
            if key in old_rows:
                tensors["weight"][index, units] = old_tensors["weight"][old_rows[key], units]
            elif is_trained:
                tensors["weight"][index] = 0
        if "bias" in tensors:
            tensors["bias"][units] = old_tensors["bias"][units]
        for tensor, array in tensors.items():
            network = network.with_tensor(name, tensor, array)
    return replace(result, network=network, initial_network=network if model.untrained else None)
