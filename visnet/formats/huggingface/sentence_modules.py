"""The modules that sentence-transformers runs after a base model: pooling, dense layers and normalization."""

import math
import re
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
from tokenizers import normalizers

from visnet.errors import VisnetError, require
from visnet.formats.huggingface.config import Config, Count
from visnet.formats.huggingface.directory import CONFIG_NAME, read_json, read_text
from visnet.formats.huggingface.layers import INPUT_IDS, LayerBuilder
from visnet.formats.huggingface.tensors import list_tensors
from visnet.formats.huggingface.tokenizer import TOKENIZER_SETTINGS_NAME
from visnet.model.model import Model
from visnet.model.tokenizer import Tokenizer
from visnet.ops import Activation, Divide, Function, Reduce, TimeMean

MODULES_NAME = "modules.json"
BASE_SETTINGS_NAME, MODEL_SETTINGS_NAME = "sentence_bert_config.json", "config_sentence_transformers.json"
_KINDS = "Pooling", "Dense", "Normalize"
_LEGACY_POOLING_MODES = {"pooling_mode_cls_token": "cls", "pooling_mode_mean_tokens": "mean"}
_ACTIVATIONS = {"Identity": "linear", "Tanh": "tanh", "ReLU": "relu", "GELU": "gelu", "Sigmoid": "sigmoid"}
_NORM_EPSILON = 1e-12


@dataclass(frozen=True)
class SentenceModule:
    """An entry of modules.json."""

    type: str
    path: str = ""

    @property
    def kind(self) -> str:
        return self.type.rpartition(".")[2] if self.type.startswith("sentence_transformers.") else self.type


def list_modules(directory: Path) -> list[SentenceModule]:
    """The modules after the base model. Empty if `directory` has no modules.json."""
    try:
        modules = msgspec.json.decode(read_text(directory, MODULES_NAME) or "[]", type=list[SentenceModule])
    except msgspec.DecodeError as error:
        raise VisnetError(f"{MODULES_NAME} is not a list of modules: {error}.") from None
    for module in modules[1:]:
        require(
            module.kind in _KINDS,
            f"{MODULES_NAME} has the module {module.type[:120]}, which visnet does not implement. "
            f"It implements: {', '.join(_KINDS)}.",
        )
        require(
            bool(re.fullmatch(r"\w+", module.path)) and not (directory / module.path).is_symlink(),
            f"{MODULES_NAME} has path={module.path[:120]!r}, which is not a subdirectory.",
        )
    return modules[1:]


def remove_head(config: Config) -> Config:
    """The modules read the base model, whichever class saved it."""
    class_names: list[str] = config.get("architectures", [], list[str])
    names = [re.sub(r"(For\w+|LMHeadModel)$", "Model", name) for name in class_names]
    return Config({**config.values, "architectures": names}, CONFIG_NAME)


def add_modules(directory: Path, modules: list[SentenceModule], builder: LayerBuilder) -> None:
    for module in modules:
        path, scope = directory / module.path, module.kind.lower() + module.path.partition("_")[0]
        settings = Config(read_json(path, CONFIG_NAME), f"{module.path}/{CONFIG_NAME}")
        require(
            bool(settings.values) or module.kind == "Normalize",
            f"{MODULES_NAME} needs {module.path}/{CONFIG_NAME}, which the directory lacks.",
        )
        settings.require_defaults(
            module_input_name="sentence_embedding",
            module_output_name="sentence_embedding",
            use_residual=False,
        )
        if module.kind == "Pooling":
            _add_pooling(settings, builder, scope)
        elif module.kind == "Dense":
            builder.include_tensors(scope, list_tensors(path))
            _add_dense(settings, builder, scope)
        else:
            _add_normalization(builder, scope)


def _add_pooling(settings: Config, builder: LayerBuilder, scope: str) -> None:
    legacy_keys = [key for key, value in settings.values.items() if key.startswith("pooling_mode_") and value]
    for index, key in enumerate(legacy_keys):
        if index or key not in _LEGACY_POOLING_MODES:
            settings.refuse(key, "It pools by either the mean or the first token.")
    default = _LEGACY_POOLING_MODES[legacy_keys[0]] if legacy_keys else "mean"
    if settings.get_choice("pooling_mode", default, {"cls": True, "mean": False}):
        width = settings.get_count("embedding_dimension", settings.get_count("word_embedding_dimension", 1))
        builder.add_first_token(scope, width)
    else:
        mask = [INPUT_IDS] * (builder.padding_id is not None)
        builder.add_layer(f"{scope}.mean", TimeMean(builder.padding_id), builder.last_name, *mask)


def _add_dense(settings: Config, builder: LayerBuilder, scope: str) -> None:
    name = settings.get("activation_function", "torch.nn.Tanh")
    activation = name.startswith("torch.nn.") and _ACTIVATIONS.get(name.rpartition(".")[2])
    if not activation:
        settings.refuse("activation_function", f"It implements: {', '.join(_ACTIVATIONS)}.")
    units, has_bias = settings.get_count("out_features", 1), settings.get("bias", True)
    builder.add_linear(f"{scope}.linear", units, bias=has_bias, activation=Activation(activation))


def _add_normalization(builder: LayerBuilder, scope: str) -> None:
    """x / max(‖x‖, ε)"""
    x = builder.last_name
    builder.add_layer(f"{scope}.norm", Reduce("norm", keep_axes=True))
    norm = builder.add_layer(f"{scope}.clip", Function("clip", (_NORM_EPSILON, math.inf)))
    builder.add_layer(f"{scope}.divide", Divide(), x, norm)


def apply_text_settings(model: Model, directory: Path) -> Model:
    """sentence-transformers' own length limit and lowercasing."""
    model_settings = Config(read_json(directory, MODEL_SETTINGS_NAME), MODEL_SETTINGS_NAME)
    model_settings.require_defaults(default_prompt_name=None, truncate_dim=None)
    settings = Config(read_json(directory, BASE_SETTINGS_NAME), BASE_SETTINGS_NAME)
    tokenizer, length = model.tokenizer, model.encoding.context_length or 1
    if tokenizer and settings.get("do_lower_case", False):
        backend = Tokenizer(tokenizer.definition).backend
        backend.normalizer = normalizers.Sequence(
            [normalizers.Lowercase(), *filter(None, [backend.normalizer])]
        )
        tokenizer = replace(tokenizer, definition=backend.to_str())
    # Recent versions save the limit with the tokenizer, where 1e30 stands for none.
    limit = Config(read_json(directory, TOKENIZER_SETTINGS_NAME), TOKENIZER_SETTINGS_NAME).get(
        "model_max_length", math.inf
    )
    length = int(min(length, settings.get("max_seq_length", limit, Count)))
    return replace(model, encoding=replace(model.encoding, tokenizer=tokenizer, context_length=length))
