"""A dataset of one sample, on which training repeats the update of a worked exercise."""

import numpy as np

from visnet.arrays import Floats
from visnet.data.dataset import Dataset, Samples
from visnet.errors import require
from visnet.model.graph import Graph
from visnet.model.model import Model
from visnet.model.recording import Target


def find_batch_dependent_layer(graph: Graph) -> str | None:
    """A layer that in training normalizes a vector by the batch's variance, which is 0 for one sample."""
    for layer in graph:
        is_batch_norm = "variance" in graph.weight_shapes[layer.name]
        if (
            is_batch_norm
            and len(graph.shapes[layer.name]) == 1
            and not graph.is_frozen(layer.name, "variance")
        ):
            return layer.name
    return None


def require_sample_training(graph: Graph) -> None:
    layer = find_batch_dependent_layer(graph)
    require(
        layer is None,
        f"Layer {layer} normalizes by the batch's variance, which is 0 for a single sample. "
        f"Freeze {layer}.variance, or train on a dataset.",
    )


def build_sample_dataset(model: Model, values: Floats, target: Target) -> Dataset:
    """`values` is raw and `target` is in the network's units, so the result is already matched to `model`."""
    is_class = isinstance(target, int)
    samples = Samples(np.array([values]), np.array([target], np.int32 if is_class else None))
    return Dataset(
        "one sample",
        samples,
        samples.take(slice(0)),
        model.feature_names,
        model.class_names if is_class else (),
        model.encoding,
    )
