"""transformers' ResNet, and the layers that timm's shares with it."""

from visnet.formats.huggingface.config import Config, Count
from visnet.formats.huggingface.heads import ModelHead, read_class_names, read_head
from visnet.formats.huggingface.layers import PIXEL_VALUES, LayerBuilder
from visnet.ops import LINEAR, Activation, Add, Conv, GlobalAvgPool, Input, MaxPool
from visnet.ops.tensor_spec import SymbolicSize

RELU = Activation("relu")
STEM_POOL = MaxPool((3, 3), (1, 1, 1, 1), (2, 2))


def create_image_input(channel_count: int) -> Input:
    """Of any size. The preprocessing settings then bind it."""
    return Input((SymbolicSize("H", 224), SymbolicSize("W", 224), channel_count))


def create_conv(filter_count: int, size: int, stride: int = 1, groups: int = 1) -> Conv:
    """Padded equally on all sides, which at a stride of 2 differs from `same`."""
    margin = size // 2
    padding = margin, margin, margin, margin
    return Conv(
        filter_count,
        (size, size),
        padding if margin else "valid",
        (stride, stride),
        groups=groups,
        bias=False,
    )


def build_resnet(config: Config, builder: LayerBuilder) -> ModelHead:
    head = read_head(config, "ResNet", ModelHead.NONE, ModelHead.IMAGE_CLASS)
    activation, width = config.get_activation("hidden_act", "relu"), config.get_count("embedding_size", 64)
    is_bottleneck = config.get_choice("layer_type", "bottleneck", {"basic": False, "bottleneck": True})
    widths = config.get("hidden_sizes", [256, 512, 1024, 2048], list[Count])
    depths = config.get("depths", [3, 4, 6, 3], list[Count])

    def add_conv_layer(scope: str, conv: Conv, activation: Activation, *inputs: str) -> str:
        builder.add_conv(f"{scope}.convolution", conv, *inputs)
        return builder.add_batch_norm(f"{scope}.normalization", activation)

    builder.add_layer(PIXEL_VALUES, create_image_input(config.get_count("num_channels", 3)))
    add_conv_layer("embedder.embedder", create_conv(width, 7, 2), activation)
    x = builder.add_layer("embedder.pooler", STEM_POOL)
    for stage, (output_width, depth) in enumerate(zip(widths, depths, strict=False)):
        for index in range(depth):
            block = f"encoder.stages.{stage}.layers.{index}"
            stride = 2 if index == 0 and (stage or config.get("downsample_in_first_stage", False)) else 1
            convs = [create_conv(output_width, 3, stride), create_conv(output_width, 3)]
            if is_bottleneck:
                first, second = (stride, 1) if config.get("downsample_in_bottleneck", False) else (1, stride)
                inner = output_width // 4
                convs = [
                    create_conv(inner, 1, first),
                    create_conv(inner, 3, second),
                    create_conv(output_width, 1),
                ]
            # transformers applies hidden_act only after the addition.
            for number, conv in enumerate(convs):
                y = add_conv_layer(f"{block}.layer.{number}", conv, LINEAR if conv is convs[-1] else RELU)
            if stride > 1 or width != output_width:
                x = add_conv_layer(f"{block}.shortcut", create_conv(output_width, 1, stride), LINEAR, x)
            x, width = builder.add_layer(f"{block}.add", Add(), x, y, activation=activation), output_width
    if head is ModelHead.IMAGE_CLASS:
        builder.add_layer("pooler", GlobalAvgPool())
        builder.add_linear("classifier.1", len(read_class_names(config)))
    return head
