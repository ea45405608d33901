"""BERT and DistilBERT. No token attends to padding, as with the attention mask of their tokenizers."""

from dataclasses import dataclass

import numpy as np

from visnet.formats.huggingface.config import Config
from visnet.formats.huggingface.heads import ModelHead, read_class_names, read_head
from visnet.formats.huggingface.layers import INPUT_IDS, LayerBuilder, TensorSource
from visnet.ops import Activation, Affine, Attention, Embedding, LearnedPositions, TokenTypes

_HEADS = (
    ModelHead.NONE,
    ModelHead.MASKED_TOKEN,
    ModelHead.SEQUENCE_CLASS,
    ModelHead.TOKEN_CLASS,
    ModelHead.ANSWER_SPAN,
)
_DISTILBERT_EPSILON = 1e-12


@dataclass(frozen=True)
class _Encoder:
    """The settings that the two families share under different keys."""

    width: int
    mlp_width: int
    attention: Attention
    activation: Activation
    dropout_rate: float

    def add_embeddings(self, config: Config, builder: LayerBuilder, tied_name: str) -> str | None:
        """Returns the layer to which the masked-word head is tied, if it is."""
        is_tied = config.get("tie_word_embeddings", True)
        builder.add_token_input()
        lookup = Embedding(config.get_count("vocab_size", 30522), self.width, _read_padding_id(config))
        embedding = builder.add_embedding(
            "embeddings.word_embeddings", lookup, tied_name if is_tied else None
        )
        positions = LearnedPositions(config.get_count("max_position_embeddings", 512))
        builder.add_module("embeddings.position_embeddings", positions)
        return embedding if is_tied else None

    def add_attention(self, builder: LayerBuilder, scope: str, *projection_names: str) -> None:
        x = builder.last_name
        projections = [builder.add_linear(f"{scope}.{name}", self.width, x) for name in projection_names]
        mask = [INPUT_IDS] * (self.attention.padding is not None)
        builder.add_layer(f"{scope}.heads", self.attention, *projections, *mask)


def _read_padding_id(config: Config) -> int | None:
    padding_id = config.get("pad_token_id", -1 if "pad_token_id" in config.values else 0)
    return padding_id if padding_id >= 0 else None


def _create_attention(
    config: Config, builder: LayerBuilder, head_count: int, dropout_rate: float
) -> Attention:
    """The mask follows the tokenizer. In multilingual MiniLM, pad_token_id=0 is the token <s>."""
    if builder.padding_id is None:
        builder.padding_id = _read_padding_id(config)
    return Attention(head_count, dropout=dropout_rate, padding=builder.padding_id)


def _add_token_types(config: Config, builder: LayerBuilder) -> None:
    """Unless the tokenizer gives a second text type 1, every token gets the table's first row."""
    name = "embeddings.token_type_embeddings"
    table, pair = f"{name}.weight", builder.tokenizer and builder.tokenizer.backend.encode("", "")
    if pair and pair.type_ids[-1] == 1 and config.get_count("type_vocab_size", 2) > 1:
        sources = {"weight": TensorSource(table, lambda array: array[:2])}
        builder.add_layer(name, TokenTypes(pair.ids[-1]), builder.last_name, INPUT_IDS, sources=sources)
    else:
        sources = {
            "weight": TensorSource(table, lambda array: np.ones_like(array[0])),
            "bias": TensorSource(table, lambda array: array[0]),
        }
        builder.add_layer(name, Affine(), sources=sources)


def build_bert(config: Config, builder: LayerBuilder) -> ModelHead:
    head = read_head(config, "Bert", *_HEADS, BertForPreTraining=ModelHead.MASKED_TOKEN)
    config.require_defaults(position_embedding_type="absolute", is_decoder=False, add_cross_attention=False)
    width, epsilon = config.get_count("hidden_size", 768), config.get("layer_norm_eps", 1e-12)
    encoder = _Encoder(
        width,
        config.get_count("intermediate_size", 3072),
        _create_attention(
            config,
            builder,
            config.get_count("num_attention_heads", 12),
            config.get_rate("attention_probs_dropout_prob", 0.1),
        ),
        config.get_activation("hidden_act", "gelu"),
        config.get_rate("hidden_dropout_prob", 0.1),
    )
    embedding = encoder.add_embeddings(config, builder, "cls.predictions.decoder")
    _add_token_types(config, builder)
    builder.add_layer_norm("embeddings.LayerNorm", epsilon)
    x = builder.add_dropout("embeddings.dropout", encoder.dropout_rate)

    def add_output(scope: str, skipped: str) -> str:
        builder.add_linear(f"{scope}.dense", width)
        builder.add_dropout(f"{scope}.dropout", encoder.dropout_rate)
        builder.add_residual(f"{scope}.add", skipped)
        return builder.add_layer_norm(f"{scope}.LayerNorm", epsilon)

    for index in range(config.get_count("num_hidden_layers", 12)):
        block = f"encoder.layer.{index}"
        encoder.add_attention(builder, f"{block}.attention.self", "query", "key", "value")
        x = add_output(f"{block}.attention.output", x)
        builder.add_linear(f"{block}.intermediate.dense", encoder.mlp_width, activation=encoder.activation)
        x = add_output(f"{block}.output", x)

    builder.ignore_tensors(r"(pooler|cls)\..*")
    if head is ModelHead.MASKED_TOKEN:
        builder.add_linear("cls.predictions.transform.dense", width, activation=encoder.activation)
        builder.add_layer_norm("cls.predictions.transform.LayerNorm", epsilon)
        # Untied, the decoder has a bias of its own. Tied, a checkpoint has either name.
        bias_name = "cls.predictions.decoder.bias"
        bias_name = bias_name if builder.has_tensor(bias_name) else "cls.predictions.bias"
        builder.add_unembedding(
            "cls.predictions.decoder", config.get_count("vocab_size", 30522), embedding, bias_name
        )
    elif head is ModelHead.ANSWER_SPAN:
        builder.add_linear("qa_outputs", 2)
    elif head is not ModelHead.NONE:
        if head is ModelHead.SEQUENCE_CLASS:
            builder.add_first_token("pooler", width)
            builder.add_linear("pooler.dense", width, activation=Activation("tanh"))
        builder.add_dropout("dropout", config.get_rate("classifier_dropout", encoder.dropout_rate))
        builder.add_linear("classifier", len(read_class_names(config)))
    return head


def build_distilbert(config: Config, builder: LayerBuilder) -> ModelHead:
    """With `sinusoidal_pos_embds` too, the checkpoint holds the table of positions."""
    head = read_head(config, "DistilBert", *_HEADS)
    width, epsilon = config.get_count("dim", 768), _DISTILBERT_EPSILON
    encoder = _Encoder(
        width,
        config.get_count("hidden_dim", 3072),
        _create_attention(
            config, builder, config.get_count("n_heads", 12), config.get_rate("attention_dropout", 0.1)
        ),
        config.get_activation("activation", "gelu"),
        config.get_rate("dropout", 0.1),
    )
    embedding = encoder.add_embeddings(config, builder, "vocab_projector")
    builder.add_layer_norm("embeddings.LayerNorm", epsilon)
    x = builder.add_dropout("embeddings.dropout", encoder.dropout_rate)
    for index in range(config.get_count("n_layers", 6)):
        block = f"transformer.layer.{index}"
        encoder.add_attention(builder, f"{block}.attention", "q_lin", "k_lin", "v_lin")
        builder.add_linear(f"{block}.attention.out_lin", width)
        builder.add_residual(f"{block}.add_1", x)
        x = builder.add_layer_norm(f"{block}.sa_layer_norm", epsilon)
        builder.add_linear(f"{block}.ffn.lin1", encoder.mlp_width, activation=encoder.activation)
        builder.add_linear(f"{block}.ffn.lin2", width)
        builder.add_dropout(f"{block}.ffn.dropout", encoder.dropout_rate)
        builder.add_residual(f"{block}.add_2", x)
        x = builder.add_layer_norm(f"{block}.output_layer_norm", epsilon)

    builder.ignore_tensors(r"vocab_.*")
    if head is ModelHead.MASKED_TOKEN:
        builder.add_linear("vocab_transform", width, activation=encoder.activation)
        builder.add_layer_norm("vocab_layer_norm", epsilon)
        builder.add_unembedding(
            "vocab_projector", config.get_count("vocab_size", 30522), embedding, "vocab_projector.bias"
        )
    elif head is ModelHead.ANSWER_SPAN:
        builder.add_dropout("dropout", config.get_rate("qa_dropout", 0.1))
        builder.add_linear("qa_outputs", 2)
    elif head is not ModelHead.NONE:
        dropout_rate = encoder.dropout_rate
        if head is ModelHead.SEQUENCE_CLASS:
            builder.add_first_token("pooler", width)
            builder.add_linear("pre_classifier", width, activation=Activation("relu"))
            dropout_rate = config.get_rate("seq_classif_dropout", 0.2)
        builder.add_dropout("dropout", dropout_rate)
        builder.add_linear("classifier", len(read_class_names(config)))
    return head
