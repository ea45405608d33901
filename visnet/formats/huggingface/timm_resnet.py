"""timm's ResNet, Wide ResNet and ResNeXt. The architecture's name stands for the arguments of its class."""

import re
from typing import Any

from visnet.formats.huggingface.config import Config, Count
from visnet.formats.huggingface.heads import ModelHead, read_timm_class_count
from visnet.formats.huggingface.layers import PIXEL_VALUES, LayerBuilder
from visnet.formats.huggingface.resnet import RELU, STEM_POOL, create_conv, create_image_input
from visnet.ops import LINEAR, Add, AvgPool, Conv, GlobalAvgPool, GlobalMaxPool

_NAME = re.compile(
    r"(?P<wide>wide_)?res(net|next)(?P<depth>\d+)(?P<variant>[cdst]?)((?(wide)_2|_(\d+)x(\d+)d))?"
)
_LAYERS = {
    10: (1, 1, 1, 1),
    14: (1, 1, 1, 1),
    18: (2, 2, 2, 2),
    26: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
    200: (3, 24, 36, 3),
}
_BASIC_DEPTHS = 10, 18, 34
_VARIANTS: dict[str, dict[str, Any]] = {
    "": {},
    "c": {"stem_width": 32, "stem_type": "deep"},
    "d": {"stem_width": 32, "stem_type": "deep", "avg_down": True},
    "s": {"stem_width": 64, "stem_type": "deep"},
    "t": {"stem_width": 32, "stem_type": "deep_tiered", "avg_down": True},
}
_IMPLEMENTED_ARGUMENTS = {
    *("layers", "channels", "cardinality", "base_width", "stem_width", "stem_type", "avg_down"),
    *("in_chans", "num_classes", "global_pool", "drop_rate", "zero_init_last"),
}


def build_timm_resnet(config: Config, builder: LayerBuilder) -> ModelHead:
    arguments, is_bottleneck = _read_arguments(config)
    groups, base_width = arguments.get_count("cardinality", 1), arguments.get_count("base_width", 64)
    stage_widths = arguments.get("channels", [64, 128, 256, 512], list[Count])
    depths: list[int] = arguments.get("layers", [], list[Count])

    input_size = config.get_section("pretrained_cfg").get(
        "input_size", (3, 224, 224), tuple[Count, Count, Count]
    )
    builder.add_layer(PIXEL_VALUES, create_image_input(arguments.get_count("in_chans", input_size[0])))
    width = _add_stem(arguments, builder)
    x = builder.add_layer("maxpool", STEM_POOL)
    for stage, (planes, depth) in enumerate(zip(stage_widths, depths, strict=False), 1):
        for index in range(depth):
            block, stride = f"layer{stage}.{index}", 2 if index == 0 and stage > 1 else 1
            convs = [create_conv(planes, 3, stride), create_conv(planes, 3)]
            if is_bottleneck:
                inner = planes * base_width // 64 * groups
                convs = [
                    create_conv(inner, 1),
                    create_conv(inner, 3, stride, groups),
                    create_conv(4 * planes, 1),
                ]
            for number, conv in enumerate(convs, 1):
                builder.add_conv(f"{block}.conv{number}", conv)
                y = builder.add_batch_norm(f"{block}.bn{number}", LINEAR if conv is convs[-1] else RELU)
            if stride > 1 or width != conv.filters:
                x = _add_downsample(
                    arguments, builder, f"{block}.downsample", x, create_conv(conv.filters, 1, stride)
                )
            x, width = builder.add_layer(f"{block}.add", Add(), x, y, activation=RELU), conv.filters
    pools = {"avg": GlobalAvgPool(), "max": GlobalMaxPool()}
    config.get_choice("global_pool", "avg", pools)
    builder.add_layer(
        "global_pool", arguments.get_choice("global_pool", config.get("global_pool", "avg"), pools)
    )
    builder.add_dropout("dropout", arguments.get_rate("drop_rate", 0.0))
    if class_count := read_timm_class_count(config):
        builder.add_linear("fc", class_count)
    return ModelHead.IMAGE_CLASS if class_count else ModelHead.NONE


def _read_arguments(config: Config) -> tuple[Config, bool]:
    """The arguments of timm's ResNet class, and whether its blocks are bottlenecks."""
    match = _NAME.fullmatch(config.get("architecture", "").partition(".")[0])
    if not match or int(match["depth"]) not in _LAYERS:
        config.refuse("architecture", "Of timm's models, it implements resnet, wide_resnet and resnext.")
    depth, (groups, base_width) = int(match["depth"]), match.groups()[-2:]
    defaults = {
        "layers": _LAYERS[depth],
        "cardinality": int(groups or 1),
        "base_width": int(base_width or (128 if match["wide"] else 64)),
        **_VARIANTS[match["variant"]],
    }
    arguments = config.get_section("model_args")
    for key in sorted(arguments.values.keys() - _IMPLEMENTED_ARGUMENTS):
        arguments.require_defaults(**{key: {"output_stride": 32, "act_layer": "relu"}.get(key, 0)})
    arguments.values = defaults | dict(arguments.values)
    return arguments, depth not in _BASIC_DEPTHS


def _add_stem(arguments: Config, builder: LayerBuilder) -> int:
    """Returns its number of channels."""
    stem_type, width = arguments.get("stem_type", ""), arguments.get_count("stem_width", 64)
    if "deep" in stem_type:
        builder.add_conv("conv1.0", create_conv(3 * (width // 4) if "tiered" in stem_type else width, 3, 2))
        builder.add_batch_norm("conv1.1", RELU)
        builder.add_conv("conv1.3", create_conv(width, 3))
        builder.add_batch_norm("conv1.4", RELU)
        name, conv = "conv1.6", create_conv(2 * width, 3)
    else:
        name, conv = "conv1", create_conv(64, 7, 2)
    builder.add_conv(name, conv)
    builder.add_batch_norm("bn1", RELU)
    return conv.filters


def _add_downsample(arguments: Config, builder: LayerBuilder, scope: str, x: str, conv: Conv) -> str:
    is_pooled = arguments.get("avg_down", False)
    if is_pooled and conv.stride != (1, 1):
        # At this size and stride, `same` is PyTorch's ceil_mode.
        x, conv = builder.add_layer(f"{scope}.0", AvgPool((2, 2), "same"), x), create_conv(conv.filters, 1)
    builder.add_conv(f"{scope}.{int(is_pooled)}", conv, x)
    return builder.add_batch_norm(f"{scope}.{is_pooled + 1}")
