"""What a model computes from its base model's output."""

from collections.abc import Collection
from enum import Enum
from typing import Annotated

import msgspec

from visnet.data.images.imagenet import read_imagenet_names
from visnet.data.normalization import IMAGENET_CLASS_COUNT
from visnet.formats.huggingface.config import Config
from visnet.formats.huggingface.directory import CONFIG_NAME

MAX_CLASS_COUNT = 1_000_000
_CLASS_PREFIXES = {
    "bert": "Bert",
    "distilbert": "DistilBert",
    "gpt2": "GPT2",
    "resnet": "ResNet",
    "vit": "ViT",
}


class ModelHead(Enum):
    """Each value is the suffix of the transformers class."""

    NONE = "Model"
    NEXT_TOKEN = "ForCausalLM"
    MASKED_TOKEN = "ForMaskedLM"
    SEQUENCE_CLASS = "ForSequenceClassification"
    TOKEN_CLASS = "ForTokenClassification"
    ANSWER_SPAN = "ForQuestionAnswering"
    IMAGE_CLASS = "ForImageClassification"


def read_head(config: Config, prefix: str, *heads: ModelHead, **aliases: ModelHead) -> ModelHead:
    """The head of the class in `architectures`. If the config names none, the first of `heads`."""
    choices = {prefix + head.value: head for head in heads} | aliases
    name, *_ = config.get("architectures", [], list[str]) or choices
    if name not in choices:
        config.refuse("architectures", f"It implements: {', '.join(choices)}.")
    return choices[name]


def infer_architectures(config: Config, tensor_names: Collection[str]) -> Config:
    """If `config` lacks `architectures`, name the class whose head has tensors in the checkpoint."""
    family = config.get("model_type", "")
    if config.values.get("architectures") or not (head := _infer_head(config, tensor_names)):
        return config
    class_name = _CLASS_PREFIXES.get(family, family.capitalize()) + head.value
    return Config({**config.values, "architectures": [class_name]}, CONFIG_NAME)


def _infer_head(config: Config, tensor_names: Collection[str]) -> ModelHead | None:
    modules = {name.partition(".")[0] for name in tensor_names}
    if "qa_outputs" in modules:
        return ModelHead.ANSWER_SPAN
    if modules & {"score", "pre_classifier"}:
        return ModelHead.SEQUENCE_CLASS
    if "classifier" not in modules:
        return None
    if config.get("model_type", "") in ("resnet", "vit"):
        return ModelHead.IMAGE_CLASS
    # Older BERT token classifiers hold an unused pooler.
    has_span_tags = any(name.startswith(("B-", "I-")) for name in read_class_names(config))
    return ModelHead.SEQUENCE_CLASS if "pooler" in modules and not has_span_tags else ModelHead.TOKEN_CLASS


def read_class_names(config: Config) -> tuple[str, ...]:
    """With transformers' placeholders for a config that gives only their number, or nothing."""
    labels: dict[str, str | int] = config.get("id2label", {}, dict[str, str | int])
    count = len(labels) or config.get_count("num_labels", 2)
    if count > MAX_CLASS_COUNT:
        config.refuse("num_labels", f"The limit is {MAX_CLASS_COUNT:,}.")
    return tuple(str(labels.get(str(index), f"LABEL_{index}")) for index in range(count))


def read_timm_class_count(config: Config) -> int:
    """0 for a model without a classifier."""
    count = 1000
    for section in (config.get_section("pretrained_cfg"), config, config.get_section("model_args")):
        count = section.get("num_classes", count, Annotated[int, msgspec.Meta(ge=0, le=MAX_CLASS_COUNT)])
    return count


def read_timm_class_names(config: Config) -> tuple[str, ...]:
    """A config that has none may name ImageNet-1k in its tag. Otherwise the classes are numbered."""
    count, settings = read_timm_class_count(config), config.get_section("pretrained_cfg")
    name_type, description_type = list[str] | dict[str, str], dict[str, str]
    names: list[str] | dict[str, str] = config.get(
        "label_names", settings.get("label_names", [], name_type), name_type
    )
    descriptions: dict[str, str] = config.get("label_descriptions", {}, description_type)
    if not names and count == IMAGENET_CLASS_COUNT and "in1k" in settings.get("tag", ""):
        return read_imagenet_names()
    by_index = names if isinstance(names, dict) else {str(index): name for index, name in enumerate(names)}
    labels = (by_index.get(str(index), str(index)) for index in range(count))
    return tuple(descriptions.get(label, label) for label in labels)
