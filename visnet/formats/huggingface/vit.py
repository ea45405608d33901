"""The vision transformer, under the names that its checkpoints use."""

import numpy as np

from visnet.formats.huggingface.config import Config
from visnet.formats.huggingface.heads import ModelHead, read_class_names, read_head
from visnet.formats.huggingface.layers import PIXEL_VALUES, LayerBuilder, TensorSource
from visnet.ops import Attention, ClassToken, Conv, Input, LearnedPositions, Reshape


def build_vit(config: Config, builder: LayerBuilder) -> ModelHead:
    head = read_head(config, "ViT", ModelHead.NONE, ModelHead.IMAGE_CLASS)
    width, epsilon = config.get_count("hidden_size", 768), config.get("layer_norm_eps", 1e-12)
    dropout_rate, has_bias = config.get_rate("hidden_dropout_prob", 0.0), config.get("qkv_bias", True)
    mlp_width, activation = (
        config.get_count("intermediate_size", 3072),
        config.get_activation("hidden_act", "gelu"),
    )
    attention = Attention(
        config.get_count("num_attention_heads", 12),
        dropout=config.get_rate("attention_probs_dropout_prob", 0.0),
    )
    attention_width = attention.heads * config.get_count("head_dim", width // attention.heads)

    _add_embeddings(config, builder, width)
    x = builder.add_dropout("embeddings.dropout", dropout_rate)
    for index in range(config.get_count("num_hidden_layers", 12)):
        block = f"encoder.layer.{index}"
        y = builder.add_layer_norm(f"{block}.layernorm_before", epsilon)
        projections = [
            builder.add_linear(f"{block}.attention.attention.{role}", attention_width, y, bias=has_bias)
            for role in ("query", "key", "value")
        ]
        builder.add_layer(f"{block}.attention.attention.heads", attention, *projections)
        builder.add_linear(f"{block}.attention.output.dense", width)
        builder.add_dropout(f"{block}.attention.output.dropout", dropout_rate)
        x = builder.add_residual(f"{block}.add", x)
        builder.add_layer_norm(f"{block}.layernorm_after", epsilon)
        builder.add_linear(f"{block}.intermediate.dense", mlp_width, activation=activation)
        builder.add_linear(f"{block}.output.dense", width)
        builder.add_dropout(f"{block}.output.dropout", dropout_rate)
        x = builder.add_residual(f"{block}.output.add", x)
    builder.add_layer_norm("layernorm", epsilon)
    builder.ignore_tensors(r"pooler\..*")
    if head is ModelHead.IMAGE_CLASS:
        builder.add_first_token("pooler", width)
        builder.add_linear("classifier", len(read_class_names(config)))
    return head


def _add_embeddings(config: Config, builder: LayerBuilder, width: int) -> None:
    size, patch = config.get_pair("image_size", 224), config.get_pair("patch_size", 16)
    patch_count = (size[0] // patch[0]) * (size[1] // patch[1])
    builder.add_layer(PIXEL_VALUES, Input((*size, config.get_count("num_channels", 3))))
    builder.add_conv("embeddings.patch_embeddings.projection", Conv(width, patch, stride=patch))
    builder.add_layer("embeddings.patch_embeddings.flatten", Reshape((patch_count, width)))
    name = "embeddings.cls_token"
    builder.add_layer(name, ClassToken(), sources={"weight": TensorSource(name, np.ravel)})
    name = "embeddings.position_embeddings"
    table = TensorSource(name, lambda array: array.squeeze(0))
    builder.add_layer(name, LearnedPositions(patch_count + 1), sources={"weight": table})
