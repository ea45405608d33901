"""Each neuron's activation over the plane of a network's two inputs."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from visnet.analysis.decision_boundary import compute_plot_domain, has_decision_surface
from visnet.analysis.view_state import NETWORK_VIEW, ViewState
from visnet.arrays import Floats
from visnet.data.dataset import Dataset
from visnet.model.graph import Graph
from visnet.model.network import Network
from visnet.progress import Progress, ignore_progress
from visnet.training.evaluation import predict_in_chunks

RESPONSES_OPTION = "responses"
GRID_SIZE, EXPORT_GRID_SIZE = 48, 96
MAX_UNIT_COUNT, MAX_LAYER_COUNT = 20, 16
"""A longer column has neurons too small for an image."""


@dataclass(frozen=True, eq=False)
class NeuronResponses:
    activations: Mapping[str, Floats]
    """[unit, row, column] by layer, with the top row first."""
    logits: Mapping[str, Floats]
    """The same before the activation, for the output layer, whose neurons may display those."""


def has_responses(graph: Graph, dataset: Dataset | None) -> bool:
    return (
        dataset is not None
        and has_decision_surface(dataset)
        and graph.input_shape == (2,)
        and len(graph.inputs) == len(graph.outputs) == 1
        and graph.is_runnable
        and not graph.input_spec.is_integer
        and len(graph.layers) <= MAX_LAYER_COUNT
        and all(len(shape) == 1 and shape[0] <= MAX_UNIT_COUNT for shape in graph.shapes.values())
    )


def shows_responses(view_state: ViewState) -> bool:
    return view_state.options.get(NETWORK_VIEW, {}).get(RESPONSES_OPTION) is not False


def compute_responses(
    network: Network, dataset: Dataset, grid_size: int = GRID_SIZE, progress: Progress = ignore_progress
) -> NeuronResponses:
    """The plane is that of the decision boundary, with its default axes."""
    domain, output = compute_plot_domain(dataset, (0, 1)), network.graph.output.name
    grid = domain.build_grid(grid_size)

    def evaluate_layer(layer: str, *, pre_activation: bool = False) -> Floats:
        chunks = predict_in_chunks(network, grid, layer, progress, pre_activation=pre_activation)
        return np.concatenate(list(chunks)).T.reshape(-1, grid_size, grid_size)

    activations = {layer.name: evaluate_layer(layer.name) for layer in network.graph}
    return NeuronResponses(activations, {output: evaluate_layer(output, pre_activation=True)})
