"""Prepares a trained network for new classes: a frozen backbone, and a new head."""

from dataclasses import replace

from visnet.data.dataset import Dataset
from visnet.errors import require
from visnet.model.graph import Graph, Layer
from visnet.model.initializers import initialize_network
from visnet.model.model import Model
from visnet.model.network import NO_NORMALIZATION
from visnet.model.recipe import Recipe, TrainingState
from visnet.ops import Activation, Dense
from visnet.ops.parameters import LayerInitializer

FINE_TUNING_RECIPE = Recipe(learning_rate=0.003, steps=1000, schedule="cosine")


def replace_head(model: Model, dataset: Dataset) -> Model:
    """`model` with its last dense layer replaced by one for the classes of `dataset`, and the rest frozen.

    The head starts at zero, since logistic regression on fixed features has no symmetry to break.
    """
    require(not model.untrained, f"{model.title} is untrained, so it has no features to keep.")
    require(bool(dataset.class_names), f"Fine-tuning needs classes, and {dataset.title} has none.")
    graph = model.network.graph
    old_head = _find_head(graph)
    backbone = [
        replace(layer, op=layer.op.without_dropout(), frozen=bool(graph.weight_shapes[layer.name]))
        for layer in graph.find_required_layers(old_head.inputs[0])
    ]
    require(any(layer.frozen for layer in backbone), f"{model.title} has no weights before {old_head.name}.")
    keeps_activation = old_head is graph.output and old_head.activation.name in ("linear", "logsoftmax")
    head = Layer(
        old_head.name,
        Dense(len(dataset.class_names)),
        old_head.inputs,
        old_head.activation if keeps_activation else Activation("softmax"),
        initializer=LayerInitializer("zero"),
        scope=old_head.scope,
    )
    network = initialize_network(
        Graph((*backbone, head)),
        model.network.normalization,
        fixed_weights={layer.name: model.network.weights[layer.name] for layer in backbone},
    )
    network.graph.require_trainable()
    return replace(
        model,
        network=network,
        title=f"{model.title} for {dataset.title}",
        class_names=dataset.class_names,
        axes=replace(model.axes, output_channels_first=False, output_shape=None),
        encoding=replace(
            model.encoding, target_scaling=NO_NORMALIZATION, target_name=dataset.encoding.target_name
        ),
        data_name=dataset.name,
        recipe=FINE_TUNING_RECIPE,
        state=TrainingState(provenance=model.state.provenance),
        curves={},
        initial_network=None,
    )


def _find_head(graph: Graph) -> Layer:
    require(len(graph.outputs) == 1, "Fine-tuning needs a network with one output.")
    graph.require_runnable()
    layers = [layer for layer in graph.find_required_layers() if graph.weight_shapes[layer.name]]
    require(
        bool(layers) and layers[-1].op.is_fully_connected and len(graph.shapes[layers[-1].name]) == 1,
        "Fine-tuning replaces the last layer with weights, which must be a dense layer on a vector. "
        "Edit the architecture text, and freeze the layers to keep (--freeze).",
    )
    return layers[-1]
