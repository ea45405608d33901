"""Parsing and formatting a target: a class index or name, or the expected output values."""

import math
import re
from collections.abc import Sequence

import numpy as np

from visnet.data.dataset import make_numbered_names
from visnet.data.inputs import parse_number, split_named_values
from visnet.data.names import find_name_index, format_names
from visnet.errors import VisnetError
from visnet.formatting import shorten_float32
from visnet.model.engine import split_targets
from visnet.model.engine.loss import validate_targets
from visnet.model.model import Model
from visnet.model.packing import to_one_hot
from visnet.model.recording import Target


def parse_target(text: str, model: Model) -> Target:
    """A class name takes precedence over an index, for classes named 1, 2, 3. Values are in data units."""
    graph, text = model.network.graph, text.strip()
    if graph.output_packing.is_packed:
        texts = split_named_values(text, list(graph.output_packing.shapes), "outputs")
        return pack_targets(
            model, [parse_target(each, model.select_output(name)) for name, each in texts.items()]
        )
    output_count = math.prod(graph.output_shape)
    if (class_index := find_name_index(text, model.class_names)) is not None:
        return class_index
    classifies = bool(model.class_names) or graph.output.activation.name == "sigmoid" or output_count > 1
    is_regression = output_count == 1 and not model.class_names and model.recipe.loss == "squared-error"
    class_count = max(output_count, 2)
    if (
        re.fullmatch(r"[0-9]{1,9}", text)
        and classifies
        and not is_regression
        and len(graph.output_shape) == 1
    ):
        if int(text) >= class_count:
            raise VisnetError(f"There is no class {text}: this network's classes are 0 to {class_count - 1}.")
        return int(text)
    unbracketed = text.strip("[]()")
    fields = (
        [unbracketed]
        if output_count == 1
        else re.split(r"\s*[;\t]\s*" if re.search("[;\t]", unbracketed) else r"\s*,\s*|\s+", unbracketed)
    )
    positions = graph.output_shape[:-1]
    is_per_position = bool(positions) and len(fields) == math.prod(positions) < output_count
    if is_per_position and all(re.fullmatch(r"-?[0-9]{1,9}", field) for field in fields):
        classes = np.array(fields, np.int32).reshape(1, *positions)
        return np.asarray(validate_targets(graph, classes, "cross-entropy")[0])
    if len(fields) != output_count:
        names = f" ({format_names(model.class_names)})" if model.class_names else ""
        raise VisnetError(
            f"'{text[:40]}' is not a target. Give a class from 0 to {class_count - 1}{names}, "
            f"or {output_count:,} values with commas between them."
        )
    values = np.array([parse_number(field, "A target") for field in fields], np.float32)
    return model.encoding.encode_targets(values.reshape(graph.output_shape))


def pack_targets(model: Model, targets: Sequence[Target]) -> Target:
    """The target of `model`, from one for each output."""
    packing = model.network.graph.output_packing
    if not packing.is_packed:
        return targets[0]
    return packing.pack(
        (
            to_one_hot(target, shape[-1]) if np.asarray(target).dtype.kind == "i" else np.asarray(target)
        ).reshape(shape)
        for target, shape in zip(targets, packing.shapes.values(), strict=True)
    )


def format_target(target: Target | None, model: Model) -> str:
    graph = model.network.graph
    if isinstance(target, np.ndarray) and graph.output_packing.is_packed:
        texts = []
        for name, (_, targets) in split_targets(graph, target[None], model.recipe.loss).items():
            single = model.select_output(name)
            names = single.class_names or make_numbered_names(max(2, graph.shapes[name][-1]))
            texts.append(
                f"{name}={names[targets[0]] if targets.ndim == 1 else format_target(targets[0], single)}"
            )
        return "; ".join(texts)
    if target is None or isinstance(target, int):
        return "" if target is None else str(target)
    if target.dtype.kind == "i":
        return ", ".join(map(str, target.ravel().tolist()))
    return ", ".join(
        f"{shorten_float32(value):.9g}" for value in model.encoding.decode_outputs(target).ravel().tolist()
    )
