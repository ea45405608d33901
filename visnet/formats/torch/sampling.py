"""The random numbers that a module draws itself: standard normal noise, and stochastic depth."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from visnet.formats.builder.arithmetic import apply_dropout, rescale
from visnet.formats.builder.graph import GraphBuilder, PendingLayer
from visnet.formats.builder.tensor import SymbolicTensor, add_placeholder


def draws_standard_normal(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """`name` is the function's, without underscores around it. `rsample` calls `Tensor.normal_()`."""
    return name in ("randn", "randn_like") or (name == "normal" and len(args) == 1 and not kwargs)


class ZeroNoise(TorchFunctionMode):
    """Makes a module compute what visnet predicts, in which the noise is 0."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **kwargs or {})
        if draws_standard_normal(function.__name__.strip("_"), args, kwargs or {}):
            with torch.no_grad():
                result.zero_()
        return result


class SampleMasks:
    """Recognizes stochastic depth: x times one Bernoulli draw for each sample, which may be scaled first.

    A mask is a placeholder layer, so any other use of it is reported as unsupported.
    """

    def __init__(self, builder: GraphBuilder, module: torch.nn.Module) -> None:
        self._builder = builder
        # For a batch of one, torchvision's mask for the whole batch has the shape of a sample's.
        self._is_per_sample = all(getattr(each, "mode", None) != "batch" for each in module.modules())
        self._masks: dict[PendingLayer, tuple[float, float]] = {}
        """The probability that a mask is not 0, and its value then."""

    def translate(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> SymbolicTensor | None:
        """None if the call neither draws, scales nor applies a mask."""
        match name, *args:
            case _ if kwargs or not self._is_per_sample:
                return None
            case "bernoulli", np.ndarray(size=1, shape=shape), float(probability) if shape:
                return self._add_mask(shape, probability, 1)
            case "div" | "truediv", SymbolicTensor() as mask, float(divisor) if mask.layer in self._masks:
                probability, value = self._masks[mask.layer]
                return self._add_mask(mask.shape, probability, value / divisor)
            case "mul", SymbolicTensor() as x, SymbolicTensor() as mask if mask.layer in self._masks:
                probability, value = self._masks[mask.layer]
                dropped = apply_dropout(x, 1 - probability, (1,) * (x.rank - 1))
                return rescale(dropped, round(probability * value, 9), 0)
        return None

    def _add_mask(self, shape: tuple[int, ...], probability: float, value: float) -> SymbolicTensor:
        mask = add_placeholder(self._builder, "bernoulli", [], shape, {})
        self._masks[mask.layer] = probability, value
        return mask
