"""Checks that a dataset is compatible with a model, and adapts each to the other."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from visnet.arrays import Array, format_shape
from visnet.data.axis_order import arrange_inputs, arrange_targets
from visnet.data.dataset import Dataset, make_numbered_names
from visnet.data.names import find_name_indices, format_names
from visnet.data.normalization import (
    format_normalization,
    get_read_normalization,
    normalize,
    with_pixel_input,
)
from visnet.data.packed_matching import match_packed_arrays
from visnet.data.readers.arrays import MIN_PIXEL_COUNT
from visnet.data.splits.holdout import restore_training_split
from visnet.data.text.matching import check_per_token_output, check_token_input
from visnet.data.training_statistics import (
    compute_typical_row,
    fit_image_encoding,
    fit_input_normalization,
    fit_target_normalization,
)
from visnet.errors import VisnetError, require
from visnet.model.model import Model
from visnet.model.network import NO_NORMALIZATION
from visnet.ops.tensor_spec import match_dims

POSITIONAL_MATCH_PREFIX = "By position"
"""The prefix of a note about names that could only be matched by position."""
_MIN_PIXEL_STD = 25
"""A normalization that divides by this much is meant for pixels in [0, 255]."""
_MAX_NORMALIZED_PIXEL = 3
_REINITIALIZE_ADVICE = "To train on this data instead, start from new weights (--fresh)."


def match_model_and_data(model: Model, dataset: Dataset, *, fresh: bool = False) -> tuple[Model, Dataset]:
    """Return `model` with the dataset's names, and `dataset` in the model's shape, class order and units.

    Inputs stay raw, since the network normalizes them. With `fresh`, the weights are untrained, so the model
    takes its columns, classes and normalization from the training split. Weights are never changed.
    """
    dataset = arrange_inputs(model, dataset)
    if model.encoding.follows_image_size:
        model = _bind_to_dataset(model, dataset)
    # Untrained weights accept any columns, but images and sequences must have the network's input size.
    if dataset.reload_for_model and (not fresh or len(dataset.shape) == 3 or dataset.encoding.context_length):
        reloaded = arrange_inputs(model, dataset.reload_for_model(model) or dataset)
        dataset = replace(reloaded, origin=dataset.origin, name=dataset.name)
    check_token_input(model, dataset)
    require(
        fresh or not (dataset.encoding.is_forecast and model.feature_names),
        f"The network reads {format_names(model.feature_names)}, and not a series. {_REINITIALIZE_ADVICE}",
    )
    model = _bind_to_dataset(model, dataset)
    model, dataset = match_packed_arrays(model, dataset, partial(_match_targets, fresh=fresh))
    if not fresh:
        dataset = _reorder_features(model, dataset)
    dataset = _match_targets(model, _reshape_inputs(model, dataset), fresh=fresh)
    dataset = restore_training_split(model, dataset)
    keeps_normalization = not fresh or _has_frozen_normalization(model)
    if model.network.graph.input_spec.is_integer:
        keeps_normalization = True
    elif keeps_normalization and dataset.train.inputs.dtype == np.uint8 and not is_preprocessed(dataset):
        model, dataset = _match_pixels(model, dataset)
    elif keeps_normalization:
        dataset = _check_pixel_range(model, dataset)
    model = _fit_metadata(model, dataset, keeps_normalization) if fresh else _merge_metadata(model, dataset)
    return model, _normalize_targets(model, dataset)


def _bind_to_dataset(model: Model, dataset: Dataset) -> Model:
    """Readers append a channel axis to a matrix, which may be a sequence in the framework's axis order."""
    dims, shape = model.network.graph.input_spec.dims, dataset.shape
    matrix_sizes = match_dims(model.axes.to_input_order(dims), shape[:-1]) if shape[-1] == 1 else None
    return model.bind(**match_dims(dims, shape) or matrix_sizes or {})


def _match_targets(model: Model, dataset: Dataset, *, fresh: bool) -> Dataset:
    if dataset.train.is_per_token:
        check_per_token_output(model, dataset)
    elif dataset.class_names:
        return _reorder_classes(model, dataset, fresh)
    else:
        _check_regression_outputs(model, dataset)
        return arrange_targets(model, dataset)
    return dataset


def is_preprocessed(dataset: Dataset) -> bool:
    """Whether the user's code preprocessed the inputs: arrays from Python, or a file of float tensors."""
    return dataset.origin is None or not (dataset.train.inputs.dtype == np.uint8 or dataset.feature_names)


def has_frozen_tensors(model: Model) -> bool:
    return any(layer.frozen or layer.frozen_tensors for layer in model.network.graph)


def _has_frozen_normalization(model: Model) -> bool:
    """Whether frozen layers depend on a normalization that the model records."""
    has_normalization = model.scaling_known or model.encoding.pixel_scaling is not None
    return has_normalization and has_frozen_tensors(model)


def _match_pixels(model: Model, dataset: Dataset) -> tuple[Model, Dataset]:
    """Normalize a dataset of pixels exactly as a single image file is normalized."""
    if not model.scaling_known:
        return with_pixel_input(model), dataset
    if (normalization := get_read_normalization(model)) == NO_NORMALIZATION:
        return model, dataset
    return model, dataset.with_inputs(lambda pixels: normalize(pixels, normalization))


def _check_pixel_range(model: Model, dataset: Dataset) -> Dataset:
    """Refuse a file of normalized pixels that the network would normalize again, to near black.

    Arrays from Python only get a note, so that their score agrees with `predict`.
    """
    normalization, inputs = model.network.normalization, dataset.train.inputs
    takes_pixels = (
        math.prod(dataset.shape) >= MIN_PIXEL_COUNT
        and len(normalization.deviation) <= 3
        and min(map(abs, normalization.deviation)) >= _MIN_PIXEL_STD
        and get_read_normalization(model) == NO_NORMALIZATION
    )
    if not (takes_pixels and inputs.dtype.kind == "f" and inputs.size):
        return dataset
    low, high = inputs.min(), inputs.max()
    if low == high or max(-low, high) > _MAX_NORMALIZED_PIXEL:
        return dataset
    diagnosis = (
        f"The network takes pixels of 0 to 255 and computes {format_normalization(normalization)}, "
        f"but the values of {dataset.title} run from {low:.3g} to {high:.3g}. Rescale them, or if they are "
        "already normalized that way, turn the network's normalization off (--normalize none)."
    )
    require(dataset.origin is None, diagnosis)
    return dataset.with_note(diagnosis)


def _reorder_features(model: Model, dataset: Dataset) -> Dataset:
    expected, actual = model.feature_names, dataset.feature_names
    if expected == actual or len(expected) != len(actual) or len(dataset.shape) != 1:
        return dataset
    order = [index for index in find_name_indices(expected, actual) if index is not None]
    if len(order) == len(expected):
        return replace(dataset.with_inputs(lambda inputs: inputs.take(order, axis=1)), feature_names=expected)
    return dataset.with_note(
        f"{POSITIONAL_MATCH_PREFIX}, {format_names(actual)} are read as the model's {format_names(expected)}."
    )


def _reshape_inputs(model: Model, dataset: Dataset) -> Dataset:
    expected = model.network.graph.input_shape
    if dataset.shape == expected:
        return dataset
    # Flat rows and sequences are in the order of the model's framework; images are already channels last.
    is_sequence = dataset.shape == (*model.axes.to_input_order(expected), 1)
    layout_model = model if len(dataset.shape) == 1 or is_sequence else Model(model.network)
    try:
        require(math.prod(dataset.shape) == math.prod(expected), "")
        return dataset.with_inputs(lambda inputs: np.ascontiguousarray(layout_model.to_batch(inputs)))
    except VisnetError:
        names = f" ({format_names(dataset.feature_names)})" if dataset.feature_names else ""
        raise VisnetError(
            f"The network takes {format_shape(expected)} inputs, but each sample of {dataset.title} has "
            f"{format_shape(dataset.shape)}{names}. "
            f"Choose other data, or a network that starts with: input {format_shape(dataset.shape)}"
        ) from None


def _reorder_classes(model: Model, dataset: Dataset, fresh: bool) -> Dataset:
    shape, actual = model.network.graph.output_shape, dataset.class_names
    count = max(2, math.prod(shape))
    model_names = (
        ()
        if fresh or len(model.class_names) != count or _is_other_built_in(model, dataset)
        else model.class_names
    )
    require(
        fresh or model.encoding.target_scaling == NO_NORMALIZATION,
        f"The network is a regression model, but {dataset.title} has classes. Read it as regression.",
    )
    require(
        len(actual) <= count and math.prod(shape) == shape[-1],
        f"The network has {format_shape(shape)} outputs, but {dataset.title} has {len(actual):,} classes "
        f"({format_names(actual)}). Choose another target, or a network that ends with: "
        f"dense {len(actual)} softmax",
    )
    require(
        model_names != make_numbered_names(10) or actual != make_numbered_names(11)[1:],
        f"The network's classes are 0 to 9, but the labels of {dataset.title} are 1 to 10. If 10 stands for "
        f"0, replace it by 0; if 1 does, subtract 1 from every label. {_REINITIALIZE_ADVICE}",
    )
    indices = find_name_indices(actual, model_names)
    if None in indices:
        indices = find_name_indices(actual, make_numbered_names(count))
    if None not in indices:
        names = model_names or make_numbered_names(count)
    elif model_names in ((), make_numbered_names(count)) or all(
        name.lstrip("-").isdigit() for name in actual
    ):
        require(
            len(actual) == count or fresh,
            f"The network has {count} classes, but {dataset.title} has {len(actual)} "
            f"({format_names(actual)}), and they cannot be matched. Load the network's class names. "
            f"{_REINITIALIZE_ADVICE}",
        )
        unused_names = tuple(f"unused {number}" for number in range(len(actual), count))
        names = (*actual, *unused_names) if model_names in ((), make_numbered_names(count)) else model_names
        note = f"{POSITIONAL_MATCH_PREFIX}, the network's outputs are read as {format_names(actual)}."
        return replace(dataset if fresh else dataset.with_note(note), class_names=names)
    else:
        raise VisnetError(
            f"The network's classes are {format_names(model_names)}, "
            f"but {dataset.title} has {format_names(actual)}. {_REINITIALIZE_ADVICE}"
        )
    renumbered = np.array(indices, np.int32)
    return replace(dataset.with_targets(lambda targets: renumbered[targets]), class_names=names)


def _is_other_built_in(model: Model, dataset: Dataset) -> bool:
    """Whether `model` was trained on another built-in dataset, such as MNIST for Fashion-MNIST."""
    names = {name.removesuffix("-sample") for name in (model.data_name, dataset.name) if name}
    return len(names) == 2


def _check_regression_outputs(model: Model, dataset: Dataset) -> None:
    graph = model.network.graph
    *positions, class_count = graph.output_shape
    require(
        not (positions and class_count > 1 and list(dataset.source_target_shape) == positions),
        f"{dataset.title} has one number for each position of the {format_shape(graph.output_shape)} output. "
        "If these are classes, give them one-hot in the output's shape, and choose cross-entropy (--loss).",
    )
    require(
        math.prod(graph.output_shape) == dataset.outputs,
        f"The network has {format_shape(graph.output_shape)} outputs, but the target of {dataset.title} is "
        f"continuous, of size {dataset.outputs}. Read it as classification, choose another target, "
        f"or use a network that ends with: dense {dataset.outputs}",
    )
    require(
        dataset.outputs > 1 or not graph.output.activation.spec.across_channels,
        "A softmax of one output is always 1. For regression, end the network with: dense 1",
    )


def _merge_metadata(model: Model, dataset: Dataset) -> Model:
    """Keep the trained model's metadata, and fill in the missing fields from `dataset`."""
    names = model.feature_names or (dataset.feature_names if len(dataset.shape) == 1 else ())
    columns = model.encoding.columns or (dataset.encoding.columns if names == dataset.feature_names else ())
    encoding = replace(
        model.encoding,
        columns=model.encoding.columns if model.feature_names else columns,
        reader_version=(model if model.encoding.columns else dataset).encoding.reader_version,
        context_length=model.encoding.context_length or dataset.encoding.context_length,
        sequence_columns=model.encoding.sequence_columns or dataset.encoding.sequence_columns,
        follows_image_size=False,
        image_bit_depth=dataset.encoding.image_bit_depth or model.encoding.image_bit_depth,
    )
    return replace(
        model,
        feature_names=names,
        class_names=dataset.class_names or model.class_names,
        data_name=dataset.name if _is_other_built_in(model, dataset) else model.data_name,
        encoding=encoding,
    )


def _fit_metadata(model: Model, dataset: Dataset, keeps_normalization: bool) -> Model:
    is_flat = len(dataset.shape) == 1
    return replace(
        model,
        network=model.network
        if keeps_normalization
        else replace(model.network, normalization=fit_input_normalization(model.network.graph, dataset)),
        feature_names=dataset.feature_names if is_flat else (),
        class_names=dataset.class_names,
        encoding=replace(
            fit_image_encoding(model.network.graph, dataset),
            target_scaling=fit_target_normalization(model.network.graph, dataset),
            pixel_scaling=model.encoding.pixel_scaling if keeps_normalization else None,
        ),
        scaling_known=True,
        example=None if model.network.graph.input_packing.is_packed else compute_typical_row(dataset),
        is_example_private=False,
        data_name=dataset.name,
    )


def _normalize_targets(model: Model, dataset: Dataset) -> Dataset:
    normalization = model.encoding.target_scaling
    if dataset.classifies or normalization == dataset.encoding.target_scaling:
        return dataset

    def convert_targets(targets: Array) -> Array:
        return model.encoding.encode_targets(dataset.encoding.decode_outputs(targets))

    return replace(
        dataset.with_targets(convert_targets),
        encoding=replace(dataset.encoding, target_scaling=normalization),
    )
