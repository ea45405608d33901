"""One call of a Keras layer with its inputs and tensors: the argument of a translator."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

from visnet.arrays import Array
from visnet.errors import require
from visnet.formats.builder.graph import UnsupportedOpError
from visnet.formats.builder.tensor import SymbolicTensor
from visnet.formats.keras.masks import AttentionInput, PaddingMask

FROZEN_TENSORS = "frozen_tensors"
"""A setting that visnet adds for a live layer: its individually frozen tensors, by visnet's names."""
_IGNORED_SETTINGS = re.compile(
    "|".join(
        [
            # Metadata, and the settings that `translate.py` reads for every layer.
            r"name|trainable|frozen_tensors|training|dtype|autocast|seed|synchronized|fused|\w+_constraint",
            # Sizes that the tensors and the input shape imply.
            r"units|filters|kernel_size|nb_row|nb_col|depth_multiplier|shared_axes|batch_shape|input_\w+",
            r"dim_ordering|lora_rank|lora_alpha|renorm_momentum",
            # Initializers, which come from visnet's recipe, and what `training_settings.py` reads.
            r"init|\w+_init|\w+_initializer|\w+_regularizer",
        ]
    )
)


@dataclass(frozen=True)
class KerasVersion:
    """The Keras version and backend that wrote a file. Some layers' semantics depend on them."""

    major: int
    backend: str
    minor: int = 0
    has_minor: bool = True
    """False if the file records no version, so that only the major one could be inferred."""

    @classmethod
    def parse(cls, version: str, backend: str) -> Self:
        major, minor = map(int, [*re.findall(r"\d+", version), "0"][:2])
        return cls(major, backend, minor, "." in version)

    def is_at_least(self, major: int, minor: int) -> bool:
        return (self.major, self.minor) >= (major, minor)

    @property
    def keeps_inference_calls(self) -> bool:
        """Whether a call with `training=False` stays so in `fit`. Keras 3.0 to 3.15 override it."""
        return not (3, 0) <= (self.major, self.minor) < (3, 16)

    @property
    def passes_masks_through_time(self) -> bool | None:
        """Whether recurrent layers and TimeDistributed pass their mask on, as before Keras 3.16, if known."""
        return (self.major, self.minor) < (3, 16) if self.has_minor or self.major < 3 else None


@dataclass(frozen=True)
class LayerCall:
    config: dict[str, Any]
    """The layer's settings, with the keyword arguments of the call."""
    arguments: list[Any]
    """Tensors and constants."""
    tensors: list[Array]
    version: KerasVersion
    mask: PaddingMask | None = None
    attention_inputs: dict[str, AttentionInput] = field(default_factory=dict)
    """Of an attention layer, by the name of the argument."""
    read_keys: set[str] = field(default_factory=set)
    """The keys of `config` that the translator has read."""

    @property
    def x(self) -> SymbolicTensor:
        if len(self.arguments) != 1:
            raise UnsupportedOpError("with further arguments")
        x: SymbolicTensor = self.arguments[0]
        return x

    def get(self, key: str, default: Any = None) -> Any:
        self.read_keys.add(key)
        value = self.config.get(key)
        return default if value is None else value

    def get_required(self, key: str) -> Any:
        self.read_keys.add(key)
        return self.config[key]

    def check_settings(self) -> None:
        """Raise for a truthy setting that the translator did not read, as it might change the result."""
        for key, value in self.config.items():
            if value and key not in self.read_keys and not _IGNORED_SETTINGS.fullmatch(key):
                raise UnsupportedOpError(f"with the setting {key}")

    def translate_wrapped[T](
        self, translate: Callable[[Self], T], config: dict[str, Any], tensors: list[Array]
    ) -> T:
        """Translate a layer inside this one, whose settings for training become this call's as well."""
        inherited = {key: self.config[key] for key in ("training",) if key in self.config}
        inner = replace(self, config=config | inherited, tensors=tensors, read_keys=set())
        result = translate(inner)
        inner.check_settings()
        for key, value in config.items():
            if key.endswith(("_regularizer", "_constraint")):
                self.config[key] = self.config.get(key) or value
            elif key == "trainable" and value is False:
                self.config[key] = False
        return result

    def get_choice(self, key: str, *supported: Any) -> Any:
        """The value of `key`, which must be one of `supported`. The first is the default."""
        value = self.get(key, supported[0])
        if value not in supported:
            raise UnsupportedOpError(f"with {key} {value}")
        return value

    def unpack_weights(self, *present: bool) -> list[Any]:
        """The layer's tensors in order, with None wherever `present` is False."""
        if len(self.tensors) > sum(present):
            raise UnsupportedOpError("with quantized or extra tensors")
        require(len(self.tensors) == sum(present), "its weights are missing")
        remaining = iter(self.tensors)
        return [next(remaining) if is_present else None for is_present in present]


Translator = Callable[[LayerCall], SymbolicTensor]
MultiOutputTranslator = Callable[[LayerCall], SymbolicTensor | list[SymbolicTensor]]
