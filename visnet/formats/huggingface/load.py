"""A model directory as a `Model`: its family's layers, its preprocessing and its labels."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from visnet.arrays import format_shape
from visnet.data.images.imagenet import with_example_photo
from visnet.errors import require
from visnet.formats.huggingface.bert import build_bert, build_distilbert
from visnet.formats.huggingface.config import Config
from visnet.formats.huggingface.directory import CONFIG_NAME, get_title, read_json
from visnet.formats.huggingface.gpt2 import build_gpt2
from visnet.formats.huggingface.heads import (
    ModelHead,
    infer_architectures,
    read_class_names,
    read_timm_class_names,
)
from visnet.formats.huggingface.layers import INPUT_IDS, LayerBuilder
from visnet.formats.huggingface.llama import build_llama
from visnet.formats.huggingface.preprocessing import read_image_processor, read_timm_preprocessing
from visnet.formats.huggingface.resnet import build_resnet
from visnet.formats.huggingface.sentence_modules import (
    add_modules,
    apply_text_settings,
    list_modules,
    remove_head,
)
from visnet.formats.huggingface.tensors import list_tensors
from visnet.formats.huggingface.timm_resnet import build_timm_resnet
from visnet.formats.huggingface.tokenizer import read_tokenizer
from visnet.formats.huggingface.vit import build_vit
from visnet.formats.readers import translate_read_errors
from visnet.model.encoding import Encoding
from visnet.model.graph import Graph
from visnet.model.model import AxisOrder, Model
from visnet.model.recipe import Recipe
from visnet.model.tokenizer import Tokenizer
from visnet.progress import Progress

Adapter = Callable[[Config, LayerBuilder], ModelHead]

ADAPTERS: dict[str, Adapter] = {
    "bert": build_bert,
    "distilbert": build_distilbert,
    "gpt2": build_gpt2,
    "llama": build_llama,
    "mistral": build_llama,
    "qwen2": build_llama,
    "resnet": build_resnet,
    "vit": build_vit,
}
"""By the config's `model_type`."""

_KEY_ALIASES = {
    "gpt2": {
        "hidden_size": "n_embd",
        "max_position_embeddings": "n_positions",
        "num_attention_heads": "n_head",
        "num_hidden_layers": "n_layer",
    },
    "distilbert": {"hidden_size": "dim", "num_attention_heads": "n_heads", "num_hidden_layers": "n_layers"},
}
"""transformers' `attribute_map`. An alias overrides the family's own key."""
_EXAMPLE_TEXTS = {
    ModelHead.NONE: "The cat sat on the mat.",
    ModelHead.NEXT_TOKEN: "To be or not to be, that is the",
    ModelHead.MASKED_TOKEN: "The capital of France is {mask}.",
    ModelHead.SEQUENCE_CLASS: "A warm, funny and moving film.",
    ModelHead.TOKEN_CLASS: "Marie Curie moved from Warsaw to Paris.",
    ModelHead.ANSWER_SPAN: "Where did Curie move? {separator} Marie Curie moved from Warsaw to Paris.",
}
_RECIPES = {
    "single_label_classification": Recipe(),
    "multi_label_classification": Recipe(loss="binary-cross-entropy"),
    "regression": Recipe(loss="squared-error"),
}
"""By `problem_type`. The loss also says how the logits become probabilities."""


def read_config(directory: Path) -> Config:
    values = read_json(directory, CONFIG_NAME)
    aliases = _KEY_ALIASES.get(str(values.get("model_type")), {})
    return Config(
        values | {key: values[alias] for alias, key in aliases.items() if alias in values}, CONFIG_NAME
    )


def is_timm(config: Config) -> bool:
    return "pretrained_cfg" in config.values


def is_supported(directory: Path) -> bool:
    """Whether the directory's family has an adapter."""
    with translate_read_errors(directory):
        config = read_config(directory)
    if is_timm(config):
        return config.get("architecture", "").startswith(("resnet", "resnext", "wide_resnet"))
    return config.get("model_type", "") in ADAPTERS


def check_config(config: Config) -> Graph:
    """Refuse what visnet does not implement, or what will not fit in memory, without any weights."""
    builder = LayerBuilder(None)
    _get_adapter(config)(config, builder)
    return builder.build_graph()


def _get_adapter(config: Config) -> Adapter:
    if config.values.get("auto_map"):
        config.refuse("auto_map", "It names code in the directory, and visnet runs none.")
    config.require_defaults(quantization_config=None, pruned_heads={}, per_layer_config={})
    return build_timm_resnet if is_timm(config) else config.get_choice("model_type", "", ADAPTERS)


def read_model_directory(directory: Path, progress: Progress) -> Model:
    progress(f"Opening {get_title(directory)}", None)
    with translate_read_errors(directory):
        config, modules = read_config(directory), list_modules(directory)
        config = remove_head(config) if modules else config
        is_text = check_config(config).input_spec.is_integer
        tokenizer = read_tokenizer(directory, config) if is_text else None
        readers = list_tensors(directory)
        config = config if modules or is_timm(config) else infer_architectures(config, readers)
        builder = LayerBuilder(readers, tokenizer)
        head = _get_adapter(config)(config, builder)
        add_modules(directory, modules, builder)
        model = _add_labels(Model(builder.build_network(progress), get_title(directory)), config, head)
        if not is_text:
            return _add_preprocessing(model, directory, config)
        model = _add_tokenizer(model, tokenizer, config, head)
        return apply_text_settings(model, directory) if modules else model


def _add_labels(model: Model, config: Config, head: ModelHead) -> Model:
    if head is ModelHead.TOKEN_CLASS:
        return replace(model, encoding=Encoding(token_classes=read_class_names(config)))
    if head is ModelHead.ANSWER_SPAN:
        return replace(model, encoding=Encoding(answers_questions=True))
    if head not in (ModelHead.SEQUENCE_CLASS, ModelHead.IMAGE_CLASS):
        return model
    names = read_timm_class_names(config) if is_timm(config) else read_class_names(config)
    recipe = config.get_choice("problem_type", "single_label_classification", _RECIPES)
    # One output is a score, such as a reranker's.
    has_classes = len(names) > 1 and recipe.loss != "squared-error"
    return replace(model, class_names=names if has_classes else (), recipe=recipe)


def _add_tokenizer(model: Model, tokenizer: Tokenizer | None, config: Config, head: ModelHead) -> Model:
    is_gpt2 = config.get("model_type", "") == "gpt2"
    length = (
        config.get_count("n_positions", 1024) if is_gpt2 else config.get_count("max_position_embeddings", 512)
    )
    ids = np.arange(1, 9)
    if tokenizer:
        mask = "" if tokenizer.mask_id is None else tokenizer.get_text(tokenizer.mask_id)
        separator = "" if tokenizer.separator_id is None else tokenizer.get_text(tokenizer.separator_id)
        ids = tokenizer.encode(_EXAMPLE_TEXTS[head].format(mask=mask, separator=separator))
        tokenizer = tokenizer if head is ModelHead.MASKED_TOKEN else replace(tokenizer, mask_id=None)
    ids = ids[ids < (model.network.graph.get_index_count(INPUT_IDS) or 0)][:length]
    example = (ids if len(ids) else np.zeros(1)).astype(np.float32)
    encoding = replace(model.encoding, tokenizer=tokenizer, context_length=length)
    return replace(model.bind_sample(example), encoding=encoding, example=example)


def _add_preprocessing(model: Model, directory: Path, config: Config) -> Model:
    """The raw input stays the framework's normalized tensor, so pixels are normalized as they are read."""
    graph = model.network.graph
    axes = AxisOrder(input_channels_first=True, output_channels_first=len(graph.output_shape) == 3)
    model_type = config.get("model_type", "")
    preprocessing = (
        read_timm_preprocessing(config) if is_timm(config) else read_image_processor(directory, model_type)
    )
    if preprocessing is None:
        return with_example_photo(replace(model, axes=axes, scaling_known=False))
    (transform, normalization), (height, width, channel_count) = preprocessing, graph.input_shape
    require(
        normalization.matches_channels(channel_count),
        f"The image mean and standard deviation must have 1 or {channel_count} values.",
    )
    if transform and graph.sizes:
        model = model.bind(H=transform.size[0], W=transform.size[1])
    elif transform:
        require(
            transform.size == (height, width),
            f"preprocessor_config.json gives images of {format_shape(transform.size)}, "
            f"but config.json has an image_size of {height}x{width}.",
        )
    encoding = Encoding(
        pixel_scaling=normalization,
        image_transform=transform,
        follows_image_size=transform is None,
        light_on_dark=False,
    )
    return with_example_photo(replace(model, axes=axes, encoding=encoding))
