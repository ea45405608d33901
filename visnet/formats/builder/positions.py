"""Recognizes position encodings: an added table, learned or sinusoidal, and rotary arithmetic."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from visnet.arrays import Array
from visnet.formats.builder.evaluation import (
    collect_region,
    create_probe,
    evaluate_region,
    has_no_shift,
    is_close,
    is_copy,
    is_scalar,
)
from visnet.formats.builder.graph import GraphBuilder, PendingLayer
from visnet.ops import (
    Add,
    Affine,
    Attention,
    Embedding,
    LearnedPositions,
    MatMul,
    Reshape,
    RotaryPositions,
    SinusoidalPositions,
    Slice,
)
from visnet.ops.positions import DEFAULT_THETA, compute_angles

_GENERATED_NAME = re.compile(r".*(::|/).*|[a-z]+_\d+")
"""As ONNX exporters name a folded constant."""
_MIN_TOLERANCE = 1e-5
_TOLERANCE_PER_POSITION = 4e-7
"""Sources compute their angles in float32, so the error grows with the position."""


def fuse_added_positions(layers: Sequence[PendingLayer], stored_tensors: Mapping[str, Array]) -> None:
    """Turn each addition of a [time, features] constant into a positions layer, in place."""
    has_tokens = any(isinstance(layer.op, Attention | Embedding | MatMul) for layer in layers)
    for layer in layers:
        if not (isinstance(layer.op, Affine) and len(layer.shape) == 2 and _adds_vectors(layer)):
            continue
        rows = np.broadcast_to(layer.weights["bias"], layer.shape)
        if layer.op.per_element and not layer.has_learned_constants and (op := _match_sinusoidal(rows)):
            layer.replace_op(op, layer.inputs)
        elif layer.has_learned_constants or (has_tokens and _has_no_score_input(layer)):
            name, table = _find_table(layer, rows, stored_tensors)
            if table is None and layer.op.per_element and np.ptp(rows, 1).any():
                table = rows
            if table is not None and np.isfinite(table).all():
                is_frozen = "bias" in layer.frozen_tensors
                layer.replace_op(LearnedPositions(len(table)), layer.inputs, {"weight": table})
                layer.frozen_tensors = {"weight"} if is_frozen else set()
                layer.label = "" if _GENERATED_NAME.fullmatch(name) else name.removesuffix(".weight")


def _adds_vectors(layer: PendingLayer) -> bool:
    weight, bias = layer.weights["weight"], layer.weights["bias"]
    return is_scalar(weight) and weight.flat[0] == 1 and not is_scalar(bias)


def _has_no_score_input(layer: PendingLayer) -> bool:
    """A constant that is added to attention scores is a mask."""
    region = collect_region(layer, lambda each: isinstance(each.op, Affine) or is_copy(each))
    return not any(isinstance(source.op, MatMul) for source in region.sources)


def _find_table(layer: PendingLayer, rows: Array, stored: Mapping[str, Array]) -> tuple[str, Array | None]:
    """The stored matrix that starts with `rows`. Only its memory identifies one whose rows are all equal."""
    matches = []
    for name, tensor in stored.items():
        table = tensor.squeeze()
        if table.ndim == 2 and np.array_equal(table[0], rows[0]) and np.array_equal(table[: len(rows)], rows):
            if any(np.may_share_memory(table, each) for each in layer.copied_constants):
                return name, table
            matches.append((name, table))
    return matches[0] if matches and (rows != rows[0]).any() else ("", None)


def _match_sinusoidal(rows: Array) -> SinusoidalPositions | None:
    length, width = rows.shape
    for halves in (False, True) if length > 1 else ():
        _, is_cosine = SinusoidalPositions(halves=halves).map_features(width)
        for theta in _list_thetas(rows[1, is_cosine == 0], width):
            op = SinusoidalPositions(theta, halves)
            if is_close(rows, op.build_table(length, width), _get_tolerance(length)):
                return op
    return None


def _list_thetas(sines: Array, width: int) -> Iterator[float]:
    """Candidates, roundest first, given the sine of each pair's angle at position 1."""
    yield DEFAULT_THETA
    if len(sines) > 1 and 1e-12 < sines[-1] <= math.sin(1):
        theta = math.asin(sines[-1]) ** (-width / (2 * (len(sines) - 1)))
        yield from (float(f"{theta:.{digits}g}") for digits in (3, 7))


def _get_tolerance(length: int) -> float:
    return _MIN_TOLERANCE + _TOLERANCE_PER_POSITION * length


def fuse_rotations(builder: GraphBuilder, layers: Sequence[PendingLayer]) -> None:
    """Turn the arithmetic that rotates an attention layer's queries or keys into a rotary layer, in place."""
    for layer in layers:
        if isinstance(layer.op, Attention):
            head_width = layer.op.get_head_width([each.shape for each in layer.inputs])
            for end in dict.fromkeys(layer.inputs[:2]):
                _fuse_rotation(builder, end, head_width)


def _is_linear(layer: PendingLayer) -> bool:
    is_constant_factor = has_no_shift(layer) and not layer.has_learned_constants
    return not layer.untrainable and (is_copy(layer) or is_constant_factor or isinstance(layer.op, Add))


def _fuse_rotation(builder: GraphBuilder, end: PendingLayer, head_width: int) -> None:
    region, (length, width) = collect_region(end, _is_linear), end.shape
    if len(region.sources) > 1 or head_width % 2 or length < 2 or all(map(is_copy, region.layers)):
        return
    (source,) = region.sources
    if source.shape[0] != length:
        return

    def evaluate(rows: Array) -> Array:
        return evaluate_region(region, {source: rows.reshape(source.shape)})

    # Position 0 is not rotated, so it shows which features of a joint projection the region takes.
    probe = create_probe((length, math.prod(source.shape[1:])))
    actual = evaluate(probe)
    start = int(np.abs(probe[0] - actual[0, 0]).argmin())
    x = probe[:, start : start + width]
    for is_interleaved in (False, True) if x.shape == end.shape else ():
        pairs, partners, signs = RotaryPositions(head_width, interleaved=is_interleaved).map_features(
            np.arange(width)
        )
        partner_terms = signs * x[:, partners]
        products = actual[1] * partner_terms[1]
        sines = (products + products[partners]) / (x[1] ** 2 + x[1, partners] ** 2)
        for theta in _list_thetas(sines[signs < 0][: head_width // 2], head_width):
            op = RotaryPositions(head_width, theta, is_interleaved)
            angles = compute_angles(np.arange(length), head_width, theta)[:, pairs]
            if is_close(actual, x * np.cos(angles) + partner_terms * np.sin(angles), _get_tolerance(length)):
                if len(source.shape) > 2:
                    source = builder.insert_layer(Reshape(probe.shape), source, end)
                if x.shape != probe.shape:
                    source = builder.insert_layer(Slice((0, start), (length, start + width)), source, end)
                end.replace_op(op, [source])
                return
