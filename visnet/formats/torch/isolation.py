"""Runs a user's PyTorch module without leaving any change in it or in the random number generators."""

import copy
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from visnet.formats.torch.sampling import ZeroNoise


@contextmanager
def isolate_module(module: torch.nn.Module, *, training: bool) -> Iterator[None]:
    """Put `module` in a mode through its own `train` or `eval`, on a temporary copy of its state.

    An overridden `train` may rewrite weights, and `forward` may update buffers. `copy.deepcopy` would not
    do: it fails on pruned and weight-normalized modules, and closures would still refer to the original.
    """
    states = [(submodule, vars(submodule)) for submodule in module.modules()]
    devices = {each.device for each in module.parameters() if each.device.type == "cuda"}
    python_state, numpy_state = random.getstate(), np.random.get_state()
    uses_fast_path = torch.backends.mha.get_fastpath_enabled()
    validates_arguments = torch.distributions.Distribution._validate_args
    try:
        # A distribution checks its arguments in Python, which cannot be traced.
        torch.distributions.Distribution.set_default_validate_args(False)
        # The fast path of TransformerEncoder skips padding, and returns zeros there unlike every other path.
        torch.backends.mha.set_fastpath_enabled(False)
        with torch.inference_mode(False), torch.random.fork_rng(devices), torch.no_grad():
            copies: dict[int, Any] = {}
            for submodule, state in states:
                object.__setattr__(submodule, "__dict__", _copy_state(state, copies))
                vars(submodule).pop("_compiled_call_impl", None)  # Module.compile() would compile the tracer.
            if training:
                module.train()
            else:
                module.eval()
            with torch.set_grad_enabled(training), ZeroNoise():
                yield
    finally:
        for submodule, state in states:
            object.__setattr__(submodule, "__dict__", state)
        torch.backends.mha.set_fastpath_enabled(uses_fast_path)
        torch.distributions.Distribution.set_default_validate_args(validates_arguments)
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def _copy_state(value: Any, copies: dict[int, Any]) -> Any:
    """Copy tensors, generators and the containers that hold them. `copies` keeps shared objects shared."""
    if id(value) in copies:
        return copies[id(value)]
    match value:
        case torch.nn.Parameter():
            result: Any = copy.deepcopy(value)
            vars(result).update(vars(value))
        case torch.Tensor():
            result = value.detach().clone().requires_grad_(value.requires_grad)
        case torch.Generator() | np.random.Generator() | np.random.RandomState() | random.Random():
            result = copy.deepcopy(value)
        case dict() | list() | set() if type(value).__module__ in ("builtins", "collections"):
            result = copies[id(value)] = copy.copy(value)
            if not isinstance(value, set):
                for key, member in value.items() if isinstance(value, dict) else enumerate(value):
                    result[key] = _copy_state(member, copies)
        case _:
            return value
    copies[id(value)] = result
    return result
