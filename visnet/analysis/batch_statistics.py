"""What a batch normalization layer computes for one channel of a training batch."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from visnet.analysis.view_input import ViewInput
from visnet.arrays import Array, Floats, Indices
from visnet.errors import require
from visnet.model.graph import Graph
from visnet.model.network import Network
from visnet.ops import BatchNorm
from visnet.progress import Progress
from visnet.training.evaluation import predict_in_chunks

MAX_BATCH_SIZE, MAX_BATCH_COUNT = 256, 20


@dataclass(frozen=True, eq=False)
class BatchStatistics:
    layer: str
    channel: int
    rows: Indices
    """[sample]: the batch's rows in the training split."""
    inputs: Array
    """[sample, position]: x. A vector has one position, and a feature map one for each pixel."""
    mean: float
    variance: float
    """The batch's, divided by the number of values."""
    normalized: Array
    """x̂ = (x − μ) / √(σ² + ε)"""
    outputs: Array
    """z = γ x̂ + β"""
    is_frozen: bool
    """Whether the layer normalizes by its running statistics in training too."""
    parameters: dict[str, float]
    """The channel's weight (γ), bias (β), and running mean and variance."""


def list_batch_norm_layers(graph: Graph) -> list[str]:
    return [layer.name for layer in graph.runnable_layers if isinstance(layer.op, BatchNorm)]


def get_last_channel(view_input: ViewInput) -> int:
    return view_input.model.network.graph.shapes[str(view_input.options["layer"])][-1] - 1


def apply_batch_statistics(
    network: Network, layers: Sequence[str], batch: Array, progress: Progress
) -> Network:
    """Give batch norms the statistics of `batch` as running ones, so that they predict as they train."""
    for name in layers:
        if not network.graph.is_frozen(name, "mean"):
            statistics = _compute_moments(_iter_inputs(network, batch, name, progress))
            network = replace(
                network, weights={**network.weights, name: {**network.weights[name], **statistics}}
            )
    return network


def compute_batch_statistics(view_input: ViewInput, progress: Progress) -> BatchStatistics:
    """The batch is a seeded draw of the recipe's batch size. Dropout is off."""
    assert view_input.dataset
    model, samples, options = view_input.model, view_input.dataset.train, view_input.options
    network, name, channel = model.network, str(options["layer"]), int(options["channel"])
    graph, rng = network.graph, np.random.default_rng([model.recipe.seed, int(options["batch"])])
    rows = rng.choice(len(samples), min(model.recipe.batch, len(samples), MAX_BATCH_SIZE), replace=False)
    batch, required = samples.inputs[rows], {layer.name for layer in graph.find_required_layers(name)}
    earlier = [each for each in list_batch_norm_layers(graph) if each in required - {name}]
    network = apply_batch_statistics(network, earlier, batch, progress)
    inputs = np.concatenate(
        [each[..., channel].astype(np.float64) for each in _iter_inputs(network, batch, name, progress)]
    )
    parameters = {tensor: float(array[channel]) for tensor, array in network.weights[name].items()}
    op, is_frozen = graph[name].op, graph.is_frozen(name, "mean")
    assert isinstance(op, BatchNorm)
    mean, variance = float(inputs.mean()), float(inputs.var())
    center, spread = (parameters["mean"], parameters["variance"]) if is_frozen else (mean, variance)
    with np.errstate(all="ignore"):
        normalized = (inputs - center) / np.sqrt(spread + op.epsilon)
    outputs = parameters["weight"] * normalized + parameters["bias"]
    require(bool(np.isfinite(outputs).all()), f"Layer {name} has values that are not finite for this batch.")
    return BatchStatistics(
        name, channel, rows, inputs, mean, variance, normalized, outputs, is_frozen, parameters
    )


def _iter_inputs(network: Network, batch: Array, layer: str, progress: Progress) -> Iterator[Floats]:
    """Yield chunks of [sample, position, channel]. A whole batch of feature maps can take gigabytes."""
    source = network.graph[layer].inputs[0]
    for chunk in predict_in_chunks(network, batch, source, lambda *_: progress("", None)):
        yield chunk.reshape(len(chunk), -1, chunk.shape[-1])


@np.errstate(all="ignore")
def _compute_moments(chunks: Iterable[Floats]) -> dict[str, Floats]:
    """Each channel's mean and variance, from those of each chunk by the law of total variance."""
    moments = [(len(each), each.mean((0, 1), np.float64), each.var((0, 1), np.float64)) for each in chunks]
    counts, means, variances = map(np.array, zip(*moments, strict=True))
    mean = np.average(means, 0, counts)
    variance = np.average(variances + (means - mean) ** 2, 0, counts)
    return {"mean": mean.astype(np.float32), "variance": variance.astype(np.float32)}
