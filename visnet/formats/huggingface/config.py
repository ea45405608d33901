"""Typed access to a config file. A value that visnet does not implement is refused by name."""

import json
from collections.abc import Mapping
from typing import Annotated, Any, NoReturn, cast

import msgspec

from visnet.errors import VisnetError, require
from visnet.ops import Activation

Count = Annotated[int, msgspec.Meta(ge=1, lt=2**31)]
Rate = Annotated[float, msgspec.Meta(ge=0, lt=1)]

ACTIVATIONS = {
    **{
        name: name
        for name in ("gelu", "hardswish", "linear", "mish", "relu", "relu6", "sigmoid", "silu", "tanh")
    },
    **dict.fromkeys(
        ("gelu_new", "gelu_fast", "gelu_accurate", "gelu_pytorch_tanh", "gelu_python_tanh"), "gelutanh"
    ),
    "gelu_python": "gelu",
    "leaky_relu": "leakyrelu",
    "swish": "silu",
}
"""transformers' name → visnet's."""


class Config:
    """Each default that a caller passes is the framework's. A null value also selects the default."""

    def __init__(self, values: Mapping[str, Any], file_name: str, prefix: str = "") -> None:
        self.values, self._file_name, self._prefix = values, file_name, prefix

    def get[T](self, key: str, default: T, value_type: Any = None) -> T:
        """`value_type` defaults to the type of `default`."""
        if self.values.get(key) is None:
            return default
        try:
            return cast(T, msgspec.convert(self.values[key], value_type or type(default)))
        except msgspec.ValidationError as error:
            raise VisnetError(f"{self._describe(key)}, which is invalid: {error}.") from None

    def get_count(self, key: str, default: int) -> int:
        return self.get(key, default, Count)

    def get_rate(self, key: str, default: float) -> float:
        return self.get(key, default, Rate)

    def get_positive(self, key: str) -> float:
        """A number that has no default."""
        require(self.values.get(key) is not None, f"{self._file_name} lacks {self._prefix}{key}.")
        return self.get(key, 1.0, Annotated[float, msgspec.Meta(gt=0)])

    def get_pair(self, key: str, default: int) -> tuple[int, int]:
        """Height and width, from one number or two."""
        # msgspec 0.23 crashes on a union of these two types.
        if isinstance(self.values.get(key), list):
            return self.get(key, (default, default), tuple[Count, Count])
        size = self.get_count(key, default)
        return size, size

    def get_section(self, key: str) -> Config:
        return Config(self.get(key, {}), self._file_name, f"{self._prefix}{key}.")

    def get_choice[K, V](self, key: str, default: K, choices: Mapping[K, V]) -> V:
        value = self.get(key, default)
        if value not in choices:
            self.refuse(key, f"It implements: {', '.join(sorted(map(str, choices)))}.")
        return choices[value]

    def get_activation(self, key: str, default: str) -> Activation:
        return Activation(self.get_choice(key, default, ACTIVATIONS))

    def require_defaults(self, **defaults: object) -> None:
        """Refuse any other value of these keys."""
        for key, default in defaults.items():
            if self.values.get(key) not in (None, default):
                self.refuse(key)

    def refuse(self, key: str, hint: str = "") -> NoReturn:
        raise VisnetError(f"{self._describe(key)}, which visnet does not implement. {hint}".rstrip())

    def _describe(self, key: str) -> str:
        text = json.dumps(self.values.get(key))
        return f"{self._file_name} has {self._prefix}{key}={text[:120]}{'…' * (len(text) > 120)}"
