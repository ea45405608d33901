"""Arranges named arrays of inputs and targets for a model with several inputs or outputs."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from visnet.arrays import Array, Shape
from visnet.data.dataset import Dataset, Samples, make_numbered_names
from visnet.data.readers.arrays import is_pixel_data
from visnet.data.readers.packed_arrays import PackedDataset
from visnet.errors import VisnetError, require
from visnet.model.engine import infer_loss, split_targets
from visnet.model.model import Model
from visnet.model.packing import Packing, to_one_hot
from visnet.model.samples import order_by_names

_ADVICE = "Give an .npz file with arrays of those names, or in Python a dict of them."

type TargetMatcher = Callable[[Model, Dataset], Dataset]
"""Matches the targets of a dataset to the only output of a model."""


def match_packed_arrays(
    model: Model, dataset: Dataset, match_targets: TargetMatcher
) -> tuple[Model, Dataset]:
    """Return `dataset` packed as `model` packs, and `model` with the data's sizes and each output's loss."""
    inputs = model.network.graph.input_packing
    has_named_inputs = isinstance(dataset, PackedDataset) and dataset.input_packing is not None
    require(
        has_named_inputs or not inputs.is_packed or dataset.shape == inputs.shape,
        f"The network's inputs are {', '.join(inputs.shapes)}, but {dataset.title} has one. {_ADVICE}",
    )
    if isinstance(dataset, PackedDataset):
        input_packing, target_packing = dataset.input_packing, dataset.target_packing
        target_shapes, dataset = dataset.source_target_shapes, dataset.to_plain_dataset()
        if input_packing:
            model, dataset = _match_inputs(model, dataset, input_packing)
        if target_packing:
            return _match_outputs(model, dataset, target_packing, target_shapes, match_targets)
    names = model.network.graph.output_packing.shapes
    require(
        len(dataset.encoding.output_classes) == (len(names) if len(names) > 1 else 0),
        f"The network's outputs are {', '.join(names)}, but {dataset.title} does not have a target for each. "
        f"{_ADVICE}",
    )
    return model, dataset


def select_output_data(model: Model, dataset: Dataset, name: str) -> Dataset:
    """The matched `dataset` with the targets of output `name` only."""
    graph, single = model.network.graph, model.select_output(name)
    class_names = single.class_names
    if (
        not class_names
        and split_targets(graph, dataset.train.targets[:1], model.recipe.loss)[name].targets.ndim == 1
    ):
        class_names = make_numbered_names(max(2, graph.shapes[name][-1]))
    selected = _select_targets(dataset, graph.output_packing, name, class_names)
    return replace(selected, encoding=single.encoding)


def _select_targets(dataset: Dataset, packing: Packing, name: str, class_names: tuple[str, ...]) -> Dataset:
    def select(packed: Array) -> Array:
        rows = packed[:, packing.slices[name]]
        if not class_names:
            return rows
        return (rows.argmax(axis=1) if rows.shape[1] > 1 else rows[:, 0]).astype(np.int32)

    return replace(dataset.with_targets(select), class_names=class_names)


def _order_names(packing: Packing, names: Iterable[str], kind: str) -> list[str]:
    """The name in `packing` of each of the network's `names`."""
    given = list(packing.shapes)
    is_positional = given == [str(index) for index in range(len(given))]
    return order_by_names(given if is_positional else {name: name for name in given}, list(names), kind)


def _match_inputs(model: Model, dataset: Dataset, packing: Packing) -> tuple[Model, Dataset]:
    names = list(model.network.graph.input_packing.shapes)
    order = dict(zip(names, _order_names(packing, names, "inputs"), strict=True))

    def convert(packed: Array) -> dict[str, Array]:
        arrays = packing.unpack(packed)
        return {name: _to_framework_order(model.select_input(name), arrays[order[name]]) for name in names}

    first_rows = convert(dataset.train.inputs[:256])
    bound, _ = model.bind_inputs(first_rows)
    dataset = dataset.with_inputs(lambda packed: bound.to_batch(convert(packed)))
    for name, values in first_rows.items():
        part = model.select_input(name)
        if not (part.scaling_known or part.untrained) and is_pixel_data(values):
            dataset = dataset.with_note(
                f"The model records no normalization of {name}, so its pixels of 0 to 255 are used as given. "
                "To normalize them, give --normalize."
            )
    return bound, dataset


def _to_framework_order(model: Model, batch: Array) -> Array:
    """Images with the channels at the other end than the framework's are accepted too."""
    if batch.ndim != 4 or _accepts(model, batch):
        return batch
    moved = np.moveaxis(batch, -1, 1) if model.axes.input_channels_first else np.moveaxis(batch, 1, -1)
    return moved if _accepts(model, moved) else batch


def _accepts(model: Model, batch: Array) -> bool:
    try:
        model.to_batch(batch[:1])
    except VisnetError:
        return False
    return True


def _match_outputs(
    model: Model,
    dataset: Dataset,
    packing: Packing,
    source_shapes: Mapping[str, Shape],
    match_targets: TargetMatcher,
) -> tuple[Model, Dataset]:
    graph, parts = model.network.graph, {}
    names = list(graph.output_packing.shapes)
    classes = dict(zip(packing.shapes, dataset.encoding.output_classes, strict=True))
    for name, source in zip(names, _order_names(packing, names, "outputs"), strict=True):
        single, part = model.select_output(name), _select_targets(dataset, packing, source, classes[source])
        part = _restore_numbers(single, part)
        part = replace(part, title=f"{dataset.title} ({name})", source_target_shape=source_shapes[source])
        try:
            part = parts[name] = match_targets(single, part)
        except VisnetError as error:
            raise VisnetError(f"Output {name}: {error}") from None
        # Packed targets do not show whether they are classes, so the layer keeps the loss that follows.
        graph = graph.with_layer(name, loss=infer_loss(single.network.graph, part.train.targets))
    train = _pack_targets(graph.output_packing, [part.train for part in parts.values()])
    test = _pack_targets(graph.output_packing, [part.test for part in parts.values()])
    output_classes = tuple(part.class_names for part in parts.values())
    notes = tuple(dict.fromkeys(note for part in parts.values() for note in part.notes))
    network = replace(model.network, graph=graph)
    model = replace(
        model,
        network=network,
        encoding=replace(model.encoding, output_classes=output_classes),
        initial_network=network if model.untrained else model.initial_network,
    )
    encoding = replace(dataset.encoding, output_classes=output_classes)
    return model, replace(dataset, train=train, test=test, encoding=encoding, notes=notes)


def _restore_numbers(model: Model, dataset: Dataset) -> Dataset:
    """Integers that were read as classes, such as ratings, are values for a regression output."""
    graph, names = model.network.graph, dataset.class_names
    is_regression = len(names) > 2 or (graph.output.loss == "squared-error" and not model.class_names)
    are_integers = bool(names) and all(name.removeprefix("-").isdecimal() for name in names)
    if not (is_regression and are_integers and math.prod(graph.output_shape) == 1):
        return dataset
    values = np.array(names, np.float32)
    return replace(dataset.with_targets(lambda classes: values[classes, None]), class_names=())


def _pack_targets(packing: Packing, parts: Sequence[Samples]) -> Samples:
    """`parts` have the same inputs, and the targets of one output each."""
    arrays = []
    for part, shape in zip(parts, packing.shapes.values(), strict=True):
        rows = to_one_hot(part.targets, math.prod(shape)) if part.targets.ndim == 1 else part.targets
        arrays.append(rows.reshape(len(rows), *shape))
    return Samples(parts[0].inputs, packing.pack(arrays))
