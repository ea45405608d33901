"""The text of the diagram's labels. LabelVariants are alternatives for one label, longest first."""

import re

from visnet.arrays import Shape
from visnet.formatting import format_count
from visnet.model.graph import Layer

LabelVariants = tuple[str, ...]
CONVOLUTION_SIGN = "∗"
PRE_ACTIVATION_HEADING = ("pre-activation", "pre-act.", "z")

ABBREVIATIONS = {
    "concatenate": "concat",
    "dropout": "drop",
    "global_average_pooling2d": "gap",
    "maxpooling2d": "pool",
    "normalization": "norm",
    "pooling2d": "pool",
    "separable_conv2d": "sep",
}


def format_dimensions(shape: Shape) -> str:
    return f"{shape[0]:,}" if len(shape) == 1 else "×".join(map(str, shape))


def format_shape_list(shape: Shape) -> str:
    return f"[{', '.join(map(str, shape))}]"


def format_kernel_heading(shape: Shape, has_bias: bool) -> LabelVariants:
    """Spell out a [height, width, depth, filters] `shape`, as in "32 kernels of 5×5×1"."""
    kernels = format_count(shape[-1], "kernel")
    text = f"{kernels} of {format_dimensions(shape[:-1])}"
    return (f"{text}, and {'biases' if shape[-1] > 1 else 'its bias'}", text, kernels, "kernels")[
        not has_bias :
    ]


def describe_kernel_shape(shape: Shape) -> str:
    height, width, depth, filter_count = shape
    sizes = f"{height} high, {width} wide, {format_count(depth, 'channel')} deep"
    return f"{format_shape_list(shape)} = {sizes}, {format_count(filter_count, 'filter')}"


def format_title(layer: Layer, is_node_link: bool, open_scope: str = "") -> LabelVariants:
    """The title omits `open_scope`, which the bracket above the layer displays."""
    if is_node_link and (default_name := re.fullmatch(r"(input|features|hidden|output)(\d*)", layer.name)):
        word, number = default_name[1].title(), default_name[2]
        return f"{word} layer {number}".replace("Features", "Feature").strip(), f"{word} {number}".strip()
    name = layer.name.removeprefix(f"{open_scope}.") if open_scope else layer.name
    names = list_path_suffixes(layer.name if name.isdigit() else name)
    return tuple(dict.fromkeys([*names, *_abbreviate(names[-1])]))


def list_path_suffixes(path: str) -> LabelVariants:
    """`path`, and then its last three, two and one parts, unless that is only a number."""
    parts = re.split(r"[/.]", path)
    suffixes = (path[-len(".".join(parts[-count:])) :] for count in (3, 2, 1) if parts[-1])
    return tuple(dict.fromkeys([path, *(suffix for suffix in suffixes if not suffix.isdigit())]))


def _abbreviate(name: str) -> LabelVariants:
    """Keras names a layer after its class: max_pooling2d_1 becomes max_pool_1, and then pool_1."""
    short = re.sub("|".join(ABBREVIATIONS), lambda word: ABBREVIATIONS[word[0]], name)
    return (short, re.sub(r"^([a-z]+_)+(?=[a-z])", "", short)) if short != name else ()


def format_footer(shape: Shape, displayed_count: int) -> LabelVariants:
    """The layer's shape and, if some are omitted, how many of its channels or units are displayed."""
    if displayed_count == shape[-1]:
        return (format_dimensions(shape),)
    part = f"{displayed_count} of {shape[-1]:,}"
    return (
        f"{format_dimensions(shape)} · {displayed_count} shown",
        f"{format_dimensions(shape)} · {displayed_count}/{shape[-1]}",
        part,
    )
