"""Loss selection, target validation, and emission of the loss into a plan."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from visnet.arrays import Array, Floats, format_shape, merge_windows
from visnet.errors import VisnetError, require
from visnet.kernels.class_weights import scale_losses
from visnet.kernels.gather import make_gatherable
from visnet.kernels.losses import compute_loss
from visnet.kernels.memory import allocate
from visnet.kernels.token_loss import compute_token_loss
from visnet.model.engine.plan_builder import PlanBuilder
from visnet.model.graph import Graph
from visnet.model.packing import Packing
from visnet.model.recipe import Loss, Recipe

IGNORED_TARGET = -1
"""In per-token targets: the position, such as padding, has no loss."""


class OutputTargets(NamedTuple):
    loss: Loss
    targets: Array
    """A result of `validate_targets`."""


def are_class_indices(targets: Array) -> bool:
    return targets.ndim == 1 and targets.dtype.kind in "iub"


def are_token_targets(graph: Graph, targets: Array) -> bool:
    """Whether `targets` has a class index for each position of the output, as [sample, time] does."""
    *positions, class_count = graph.output_shape
    return targets.dtype.kind in "iu" and class_count > 1 and list(targets.shape[1:]) == positions != []


def infer_loss(graph: Graph, targets: ArrayLike) -> Loss:
    """The default loss for `targets`: class indices, for each sample or position, or target outputs."""
    if graph.output.loss:
        return graph.output.loss
    if are_token_targets(graph, np.asarray(targets)):
        return "cross-entropy"
    activation = graph.output.activation.name
    if not are_class_indices(np.asarray(targets)):
        return "squared-error"
    if activation == "sigmoid" or (activation == "linear" and math.prod(graph.output_shape) == 1):
        return "binary-cross-entropy"
    return "cross-entropy" if activation in ("softmax", "logsoftmax", "linear") else "squared-error"


def validate_targets(graph: Graph, targets: ArrayLike, loss: Loss) -> Array:
    """Return `targets` as int32 class indices, or as float32 in the output's shape."""
    array, shape = np.asarray(targets), graph.output_shape
    output_count = math.prod(shape)
    require(
        loss != "cross-entropy" or shape[-1] > 1,
        "Cross-entropy needs an output for each class. For a single output, choose binary cross-entropy.",
    )
    if are_token_targets(graph, array):
        require(loss == "cross-entropy", f"A class for each position needs cross-entropy, not {loss}.")
        classes = merge_windows(array)
        for extreme in (int(classes.min()), int(classes.max())):
            require(
                IGNORED_TARGET <= extreme < shape[-1],
                f"There is no output for class {extreme}: this network's classes are 0 to {shape[-1] - 1}, "
                f"and {IGNORED_TARGET} ignores a position.",
            )
        return make_gatherable(array, np.int32)
    if are_class_indices(array):
        require(
            output_count == shape[-1],
            f"Class labels need a flat output, but its shape is {format_shape(shape)}.",
        )
        lowest, highest, class_count = int(array.min()), int(array.max()), max(2, output_count)
        require(
            lowest >= 0 and highest < class_count,
            f"There is no output for class {lowest if lowest < 0 else highest}: "
            f"this network's classes are 0 to {class_count - 1}.",
        )
        return np.ascontiguousarray(array, np.int32)
    require(
        array[0].size == output_count,
        f"Each target has {array[0].size} values, but the network has {output_count} outputs.",
    )
    target_values = np.ascontiguousarray(array, np.float32).reshape(len(array), *shape)
    require(
        loss != "cross-entropy" or np.allclose(target_values.sum(-1), 1, atol=1e-3),
        "Cross-entropy needs classes, or targets that add up to 1. For other targets, choose squared error.",
    )
    return target_values


def resolve_class_weights(graph: Graph, targets: Array, recipe: Recipe) -> Floats | None:
    """The weight of each class. "balanced" is samples / (classes × its samples), as in scikit-learn."""
    if recipe.class_weights is None:
        return None
    require(are_class_indices(targets), "Class weights need one class for each sample. Turn them off.")
    require(recipe.batch > 1, "Class weights compare the samples of a batch, so its size must be at least 2.")
    class_count = max(2, graph.output_shape[-1])
    if recipe.class_weights == "balanced":
        counts = np.bincount(targets, minlength=class_count)
        return np.array(len(targets) / (np.count_nonzero(counts) * np.maximum(counts, 1)), np.float32)
    require(
        len(recipe.class_weights) == class_count,
        f"There are {len(recipe.class_weights)} class weights for {class_count} classes.",
    )
    return np.array(np.divide(recipe.class_weights, max(recipe.class_weights)).clip(1e-30), np.float32)


def split_targets(graph: Graph, targets: ArrayLike, loss: Loss | None) -> dict[str, OutputTargets]:
    """Each output's loss and validated targets. If `loss` is None, each output has its own default."""
    packing, array = graph.output_packing, np.asarray(targets)
    if not packing.is_packed:
        loss = loss or infer_loss(graph, array)
        return {graph.output.name: OutputTargets(loss, validate_targets(graph, array, loss))}
    require(
        array.shape[1:] == packing.shape,
        f"The network's outputs are {', '.join(packing.shapes)}. Give a target for each.",
    )
    result: dict[str, OutputTargets] = {}
    for name, values in packing.unpack(array).items():
        single = graph.select_output(name)
        try:
            result |= split_targets(single, _decode_one_hot(single, values, loss), loss)
        except VisnetError as error:
            raise VisnetError(f"Output {name}: {error}") from None
    return result


def _decode_one_hot(graph: Graph, values: Array, loss: Loss | None) -> Array:
    """Convert one output's part of packed targets to class indices, if it is a classifier's one-hot rows."""
    loss = loss or graph.output.loss
    if values.ndim > 2 or loss == "squared-error" or not ((values == 0) | (values == 1)).all():
        return values
    if values.shape[1] == 1:
        return values[:, 0].astype(np.int32) if loss or graph.output.activation.name == "sigmoid" else values
    return values.argmax(axis=1) if (values.sum(axis=1) == 1).all() else values


def takes_logits(loss: Loss) -> bool:
    """Whether `loss` takes the logits, which avoids the logarithm of a rounded probability."""
    return loss != "squared-error"


def list_logit_outputs(losses: Mapping[str, Loss]) -> list[str]:
    return [name for name, loss in losses.items() if takes_logits(loss)]


def emit_losses(
    builder: PlanBuilder,
    losses: Mapping[str, Loss],
    targets: Mapping[str, Floats],
    factors: Floats | None = None,
) -> tuple[Floats, dict[str, Floats]]:
    """Emit each output's loss, and the backward pass of their sum. `factors` multiplies each sample's loss.

    Per-token `targets` lack the output's last axis. Their loss is a mean over the batch's tokens, so their
    buffer must be pinned, and be complete before the first micro-batch.

    Return (loss, 1 if correct) for each row of the outputs: as one array, and by output.
    """
    plan, shapes, gradients = builder.plan, builder.graph.shapes, {}
    packing = Packing({name: (plan.batch_size, *shapes[name][:-1], 2) for name in losses})
    all_scores = allocate(packing.shape)
    scores = packing.unpack(all_scores)
    for name, loss in losses.items():
        values = (builder.pre_activations if takes_logits(loss) else builder.activations)[name]
        gradient = gradients[name] = plan.allocate_buffer(shapes[name])
        for samples in plan.iter_micro_batches():
            if targets[name].ndim < values.ndim:
                compute_token_loss(plan, scores[name], gradient, values, targets[name], samples)
                continue
            results = scores[name][samples], gradient[samples]
            compute_loss(plan, loss, *results, values[samples], targets[name][samples])
            if factors is not None:
                scale_losses(plan, *results, factors[samples])
    builder.backward(gradients, pre_activation_layers=list_logit_outputs(losses))
    return all_scores, scores
