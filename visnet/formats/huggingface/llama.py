"""Llama, and Mistral and Qwen2, which differ from it in their defaults and biases."""

from dataclasses import replace

from visnet.formats.huggingface.config import Config
from visnet.formats.huggingface.heads import ModelHead, read_class_names, read_head
from visnet.formats.huggingface.layers import LayerBuilder
from visnet.ops import Attention, Embedding, Multiply, RMSNorm, RotaryPositions


def build_llama(config: Config, builder: LayerBuilder) -> ModelHead:
    family = config.get("model_type", "")
    head = read_head(
        config,
        family.capitalize(),
        ModelHead.NEXT_TOKEN,
        ModelHead.SEQUENCE_CLASS,
        ModelHead.NONE,
        LLaMAForCausalLM=ModelHead.NEXT_TOKEN,
    )
    _refuse_sliding_window(config, family)
    width, vocabulary_size = config.get_count("hidden_size", 4096), config.get_count("vocab_size", 32000)
    mlp_width, activation = (
        config.get_count("intermediate_size", 11008),
        config.get_activation("hidden_act", "silu"),
    )
    norm, is_tied = RMSNorm(config.get("rms_norm_eps", 1e-6)), config.get("tie_word_embeddings", False)
    mlp_bias = family == "llama" and config.get("mlp_bias", False)
    padding_id = config.get("pad_token_id", -1)

    builder.add_token_input()
    lookup = Embedding(vocabulary_size, width, padding_id if padding_id >= 0 else None)
    x = embedding = builder.add_embedding("embed_tokens", lookup, "lm_head" if is_tied else None)
    for index in range(config.get_count("num_hidden_layers", 32)):
        block = f"layers.{index}"
        builder.add_module(f"{block}.input_layernorm", norm)
        _add_attention(config, builder, f"{block}.self_attn", family, width)
        x = builder.add_residual(f"{block}.add_1", x)
        y = builder.add_module(f"{block}.post_attention_layernorm", norm)
        gate = builder.add_linear(f"{block}.mlp.gate_proj", mlp_width, bias=mlp_bias, activation=activation)
        up = builder.add_linear(f"{block}.mlp.up_proj", mlp_width, y, bias=mlp_bias)
        builder.add_layer(f"{block}.mlp.product", Multiply(), gate, up)
        builder.add_linear(f"{block}.mlp.down_proj", width, bias=mlp_bias)
        x = builder.add_residual(f"{block}.add_2", x)
    builder.add_module("norm", norm)
    if head is ModelHead.NEXT_TOKEN:
        builder.add_unembedding("lm_head", vocabulary_size, embedding if is_tied else None)
    elif head is ModelHead.SEQUENCE_CLASS:
        builder.add_last_token_classifier(len(read_class_names(config)), padding_id)
    return head


def _add_attention(config: Config, builder: LayerBuilder, scope: str, family: str, width: int) -> None:
    head_count = config.get_count("num_attention_heads", 32)
    head_width = config.get_count("head_dim", width // head_count)
    key_width = head_width * config.get_count("num_key_value_heads", head_count)
    output_bias = family == "llama" and config.get("attention_bias", False)
    x, bias = builder.last_name, output_bias or family == "qwen2"
    q = builder.add_linear(f"{scope}.q_proj", head_width * head_count, x, bias=bias)
    k, v = (builder.add_linear(f"{scope}.{role}_proj", key_width, x, bias=bias) for role in "kv")
    rotation = _read_rotation(config, head_width)
    q, k = (
        builder.add_layer(f"{scope}.q_rotary", rotation, q),
        builder.add_layer(f"{scope}.k_rotary", rotation, k),
    )
    attention = Attention(head_count, causal=True, dropout=config.get_rate("attention_dropout", 0.0))
    builder.add_layer(f"{scope}.heads", attention, q, k, v)
    builder.add_linear(f"{scope}.o_proj", width, bias=output_bias)


def _read_rotation(config: Config, head_width: int) -> RotaryPositions:
    """transformers 5 moved `rope_theta` and `rope_scaling` into `rope_parameters`."""
    config.require_defaults(rope_interleaved=False, partial_rotary_factor=1)
    rope = config.get_section("rope_scaling" if config.values.get("rope_scaling") else "rope_parameters")
    rope.require_defaults(partial_rotary_factor=1)
    type_key = "rope_type" if rope.values.get("rope_type") else "type"
    rope_type = rope.get_choice(type_key, "default", {name: name for name in ("default", "linear", "llama3")})
    rotation = RotaryPositions(head_width, rope.get("rope_theta", config.get("rope_theta", 10_000.0)))
    if rope_type == "default":
        return rotation
    rotation = replace(rotation, factor=rope.get_positive("factor"))
    if rope_type == "linear":
        return rotation
    key = "original_max_position_embeddings"
    length = config.get_count(key, rope.get_count(key, config.get_count("max_position_embeddings", 2048)))
    band = (length / rope.get_positive(f"{end}_freq_factor") for end in ("high", "low"))
    return replace(rotation, wavelengths=tuple(band))


def _refuse_sliding_window(config: Config, family: str) -> None:
    """A window that spans the whole context has no effect. Here null disables it, and is not the default."""
    is_enabled = family == "mistral" or (family == "qwen2" and config.get("use_sliding_window", False))
    window = config.get_count("sliding_window", 0 if "sliding_window" in config.values else 4096)
    if is_enabled and 0 < window < config.get_count("max_position_embeddings", 2**31):
        config.refuse("sliding_window")
