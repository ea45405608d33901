"""What an op declares about each of its tensors."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal, NamedTuple

from visnet.arrays import Shape

Initializer = Literal["auto", "glorot", "he", "normal", "gaussian", "zero"]


class LayerInitializer(NamedTuple):
    """A layer's replacement for the recipe's initializer and scale."""

    name: Initializer | None = None
    """None keeps the recipe's initializer, and multiplies its scale."""
    scale: float = 1.0


class RecipeInitializer(Enum):
    """Selects the part of the recipe's initializer that fills a tensor."""

    WEIGHT = auto()
    BIAS = auto()


@dataclass(frozen=True)
class ParameterSpec:
    shape: Shape
    initializer: float | RecipeInitializer = 0.0
    """A number is the initial value of every element."""
    trainable: bool = True
    """Whether it has a gradient, with which the optimizer updates it unless it is frozen."""
    decayed: bool = False
    """Whether the L1 and L2 penalties apply to it."""
    running_statistic: bool = False
    """Whether the op's forward pass updates it in training, unless it is frozen."""


def declare_projection(weight_shape: Shape, *, bias: bool) -> dict[str, ParameterSpec]:
    """A matrix or kernel whose last axis is the output channel and, with `bias`, one offset per channel."""
    specs = {"weight": ParameterSpec(weight_shape, RecipeInitializer.WEIGHT, decayed=True)}
    return specs | ({"bias": ParameterSpec(weight_shape[-1:], RecipeInitializer.BIAS)} if bias else {})
