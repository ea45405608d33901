"""GPT-2. Its Conv1D modules store weights as [input, output], as visnet does."""

from functools import partial

import numpy as np

from visnet.arrays import Array
from visnet.formats.huggingface.config import Config
from visnet.formats.huggingface.heads import ModelHead, read_class_names, read_head
from visnet.formats.huggingface.layers import LayerBuilder, TensorSource
from visnet.ops import Attention, Dense, Embedding, LearnedPositions


def build_gpt2(config: Config, builder: LayerBuilder) -> ModelHead:
    head = read_head(
        config,
        "GPT2",
        ModelHead.NEXT_TOKEN,
        ModelHead.TOKEN_CLASS,
        ModelHead.SEQUENCE_CLASS,
        ModelHead.NONE,
        GPT2LMHeadModel=ModelHead.NEXT_TOKEN,
    )
    config.require_defaults(add_cross_attention=False)
    width, vocabulary_size = config.get_count("n_embd", 768), config.get_count("vocab_size", 50257)
    epsilon, is_tied = config.get("layer_norm_epsilon", 1e-5), config.get("tie_word_embeddings", True)
    dropout_rate = config.get_rate("resid_pdrop", 0.1)

    builder.add_token_input()
    embedding = builder.add_embedding(
        "wte", Embedding(vocabulary_size, width), "lm_head" if is_tied else None
    )
    builder.add_module("wpe", LearnedPositions(config.get_count("n_positions", 1024)))
    x = builder.add_dropout("drop", config.get_rate("embd_pdrop", 0.1))
    for index in range(config.get_count("n_layer", 12)):
        block = f"h.{index}"
        builder.add_layer_norm(f"{block}.ln_1", epsilon)
        projections = _add_projections(builder, f"{block}.attn", width)
        builder.add_layer(f"{block}.attn.heads", _create_attention(config, width, index), *projections)
        builder.add_module(f"{block}.attn.c_proj", Dense(width), bias=True)
        builder.add_dropout(f"{block}.attn.resid_dropout", dropout_rate)
        x = builder.add_residual(f"{block}.add_1", x)
        builder.add_layer_norm(f"{block}.ln_2", epsilon)
        builder.add_module(
            f"{block}.mlp.c_fc",
            Dense(config.get_count("n_inner", 4 * width)),
            bias=True,
            activation=config.get_activation("activation_function", "gelu_new"),
        )
        builder.add_module(f"{block}.mlp.c_proj", Dense(width), bias=True)
        builder.add_dropout(f"{block}.mlp.dropout", dropout_rate)
        x = builder.add_residual(f"{block}.add_2", x)
    builder.add_layer_norm("ln_f", epsilon)
    if head is ModelHead.NEXT_TOKEN:
        builder.add_unembedding("lm_head", vocabulary_size, embedding if is_tied else None)
    elif head is ModelHead.TOKEN_CLASS:
        builder.add_dropout(
            "dropout", config.get_rate("classifier_dropout", config.get_rate("hidden_dropout", 0.1))
        )
        builder.add_linear("classifier", len(read_class_names(config)))
    elif head is ModelHead.SEQUENCE_CLASS:
        builder.add_last_token_classifier(len(read_class_names(config)), config.get("pad_token_id", -1))
    return head


def _add_projections(builder: LayerBuilder, scope: str, width: int) -> list[str]:
    """The query, the key and the value, each from a third of `c_attn`."""

    def select_third(array: Array, index: int) -> Array:
        return np.split(array, 3, axis=-1)[index]

    x, names = builder.last_name, []
    for index, role in enumerate(("query", "key", "value")):
        convert = partial(select_third, index=index)
        sources = {tensor: TensorSource(f"{scope}.c_attn.{tensor}", convert) for tensor in ("weight", "bias")}
        names.append(builder.add_layer(f"{scope}.{role}", Dense(width), x, sources=sources))
    return names


def _create_attention(config: Config, width: int, block_index: int) -> Attention:
    head_count = config.get_count("n_head", 12)
    scale = None if config.get("scale_attn_weights", True) else 1.0
    if config.get("scale_attn_by_inverse_layer_idx", False):
        scale = (scale or (width / head_count) ** -0.5) / (block_index + 1)
    return Attention(head_count, causal=True, scale=scale, dropout=config.get_rate("attn_pdrop", 0.1))
