"""Runs a PyTorch module once, and translates each torch function call that depends on its input."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from visnet.arrays import Array, Shape
from visnet.errors import VisnetError, require
from visnet.formats.builder.errors import MALFORMED_FILE_ERRORS
from visnet.formats.builder.finalize import select_outputs
from visnet.formats.builder.graph import GraphBuilder, PendingLayer, TooLargeError, UnsupportedOpError
from visnet.formats.builder.inputs import SourceInput, add_inputs
from visnet.formats.builder.masks import convert_to_mask
from visnet.formats.builder.tensor import SymbolicTensor, add_placeholder
from visnet.formats.builder.ties import record_copied_constants
from visnet.formats.torch.attention import MASK_TRANSLATORS
from visnet.formats.torch.functions import MODE_DEPENDENT, RESHAPES, TRANSLATORS
from visnet.formats.torch.gradients import GradientFlow
from visnet.formats.torch.sampling import SampleMasks, draws_standard_normal
from visnet.ops import Noise, Pad

_READS_VALUES = {"item", "tolist", "numpy", "array", "bool", "int", "float", "index", "equal", "allclose"}
_DATA_ARGUMENT_COUNTS = dict.fromkeys(("to", "type_as", "expand_as", "view_as", "reshape_as"), 1)
_DATA_ARGUMENT_COUNTS |= dict.fromkeys(("new_zeros", "new_ones", "new_full", "zeros_like", "ones_like"), 0)
_DATA_ARGUMENT_COUNTS |= dict.fromkeys(("new_empty", "empty_like"), 0)
"""Of the tensors after these, the functions take only the type or the shape."""
_RANDOM = ("rand", "normal", "bernoulli", "uniform")
_KEYWORD_ALIASES = {"axis": "dim", "keepdims": "keepdim", "x": "input", "a": "input", "x1": "input"}
_KEYWORD_ALIASES |= {"x2": "other"}
"""NumPy's names, which torch's argument parser accepts for every built-in function."""
_COPIES = {"getitem", "transpose", "permute", "mT", "expand", "expand_as", "repeat", "repeat_interleave"}
_COPIES |= {"cat", "concat", "stack", "split", "chunk", "unbind", "contiguous", "clone", "detach", "cpu"}
"""These are translated for masks and ids as well."""
_CASTS = {"to", "type_as"}
_STALE = -1
"""The version of a tensor whose memory was written through another tensor."""


class _TensorBinding(NamedTuple):
    live: torch.Tensor
    """Retained so that its id is not reused."""
    version: int
    tensor: SymbolicTensor


@dataclass
class _TorchCall:
    """One call of a torch function, with its live tensors."""

    name: str
    args: list[Any]
    kwargs: dict[str, Any]

    @property
    def tensors(self) -> list[torch.Tensor]:
        return list(iterate_tensors([self.args, self.kwargs]))

    def get_named_arguments(self) -> dict[str, Any]:
        """By the names of its translator's parameters."""
        names = inspect.signature(TRANSLATORS[self.name]).parameters if self.name in TRANSLATORS else {}
        return dict(zip(names, self.args, strict=False)) | self.kwargs

    def replace_argument(self, name: str, value: Any) -> _TorchCall:
        names = list(inspect.signature(TRANSLATORS[self.name]).parameters)
        if name not in names[: len(self.args)]:
            return _TorchCall(self.name, self.args, self.kwargs | {name: value})
        args = [value if key == name else each for key, each in zip(names, self.args, strict=False)]
        return _TorchCall(self.name, args + self.args[len(names) :], self.kwargs)


class Tracer(TorchFunctionMode):
    """With `training`, dropout and batch norm are translated in the mode that the module calls them in,
    but run in inference mode, which a batch of one needs. Otherwise all of them are taken to train.
    """

    def __init__(self, module: torch.nn.Module, *, training: bool, keep_values: bool = False) -> None:
        super().__init__()
        self._module, self._training = module, training
        self._builder, self._gradients = GraphBuilder(), GradientFlow()
        self._names = {id(parameter): name for name, parameter in module.named_parameters()}
        self._module_paths = {id(submodule): path for path, submodule in module.named_modules()}
        self._cumulative_means = {
            id(submodule.running_mean)
            for submodule in module.modules()
            if getattr(submodule, "running_mean", None) is not None
            and getattr(submodule, "momentum", 0) is None
        }
        self._bindings: dict[int, _TensorBinding] = {}
        self._aliases: defaultdict[Any, dict[int, torch.Tensor]] = defaultdict(dict)
        """By storage, the bound tensors that share it."""
        self._stored_arrays: dict[int, Array] = {}
        self._storages = {_get_storage(each) for each in (*module.parameters(), *module.buffers())} - {None}
        self._storage_arrays: dict[tuple[Any, torch.dtype, int], Array] = {}
        """By storage, dtype and version, a flat copy of each of `_storages` that a call has read."""
        self._sample_masks = SampleMasks(self._builder, module)
        self._keep_values = keep_values
        self.results: list[SymbolicTensor] = []
        """The symbolic result of every call, in order."""
        self.values: list[Array] = []
        """With `keep_values`, what PyTorch computed for each of `results`."""
        self.epsilon = 0.0
        """The machine epsilon of the least precise result."""
        self.output_indices: list[int] = []
        """Among the tensors that the module returns, those that become the network's outputs."""

    def trace(
        self, inputs: Sequence[SourceInput], tensors: Sequence[torch.Tensor], call: Callable[..., Any]
    ) -> list[tuple[str, SymbolicTensor]]:
        """The names and values of the outputs of `call(*tensors)` that depend on `tensors`."""
        for live, tensor in zip(tensors, add_inputs(self._builder, inputs), strict=True):
            self._bind(live, tensor)
        with self:
            result = call(*tensors)
        returned, names = list(iterate_tensors(result)), _get_output_names(result)
        indices = [index for index, each in enumerate(returned) if self._depends_on_input(each)]
        require(bool(indices), "The module returns no tensor that depends on its input.")
        self._builder.stored_tensors = {
            name: self._convert_constant(each) for name, each in self._module.named_parameters()
        }
        symbolic: list[SymbolicTensor] = self._convert([returned[index] for index in indices])
        self.output_indices = [indices[index] for index in select_outputs(symbolic)]
        outputs = [returned[index] for index in self.output_indices]
        self._gradients.apply(self._builder.layers, outputs, symbolic[0].layer)
        return [
            (names.get(id(returned[index]), ""), each) for index, each in zip(indices, symbolic, strict=True)
        ]

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs, full_name = kwargs or {}, _get_function_name(function)
        call = _TorchCall(full_name.strip("_"), list(args), kwargs)
        tensors = call.tensors
        inputs = tensors[: _DATA_ARGUMENT_COUNTS.get(call.name)]
        if not (call.name.startswith(_RANDOM) or any(map(self._depends_on_input, inputs))):
            return function(*args, **kwargs)
        call.kwargs = {
            _KEYWORD_ALIASES.get(key, key): each for key, each in kwargs.items() if key != "inplace"
        }
        symbolic = _TorchCall(call.name, self._convert(call.args), self._convert(call.kwargs))
        if call.name == "set data":
            function(*args)
            self._assign_data(args[0], symbolic.args[1])
            return None
        executed = _TorchCall(call.name, call.args, kwargs)
        if self._training and call.name in MODE_DEPENDENT:
            executed = executed.replace_argument("training", False)
        versions = [each._version for each in tensors]
        detached = [each for each in inputs if not (each.requires_grad and torch.is_grad_enabled())]
        sources = [self._bindings[id(each)].tensor.layer for each in detached if id(each) in self._bindings]
        result = function(*executed.args, **executed.kwargs)
        written = [each for each, version in zip(tensors, versions, strict=True) if each._version != version]
        outputs = [args[0]] if call.name == "setitem" else list(iterate_tensors(result))
        if call.name in _READS_VALUES and not outputs:
            raise VisnetError(
                "The module reads its input's values into Python, so what it computes may differ from one "
                f"input to the next, and cannot be drawn as one network. Remove its call of {full_name}."
            )
        in_place = written or kwargs.get("inplace") or full_name.endswith("_")
        if not in_place and any(result is each for each in tensors):
            # Dropout returns the input object itself, whose other consumers must stay bound to the input.
            is_copy = self._training and call.name in MODE_DEPENDENT
            outputs = [result := result.clone() if is_copy else result.view_as(result)]
        if outputs:
            self._add_call(call, symbolic, outputs, sources)
        for tensor in written:
            self._update_aliases(tensor, symbolic)
        return result

    def _add_call(
        self,
        call: _TorchCall,
        symbolic: _TorchCall,
        outputs: list[torch.Tensor],
        detached: list[PendingLayer],
    ) -> None:
        stored = {self._names[id(each)]: each for each in call.tensors if id(each) in self._names}
        path = self._builder.module_path = self._find_module_path()
        # A tied parameter is named after only the first module that holds it.
        own_ids = set(map(id, self._module.get_submodule(path).parameters(recurse=False)))
        is_own = not own_ids.isdisjoint(map(id, stored.values()))
        self._builder.label = path if is_own else next(iter(stored), "").rpartition(".")[0]
        first_index = len(self._builder.layers)
        constants = {
            name: each
            for name, each in call.get_named_arguments().items()
            if isinstance(each, torch.Tensor) and not self._depends_on_input(each)
        }
        try:
            results = self._translate(call, symbolic, outputs)
        except TooLargeError:
            raise
        except (UnsupportedOpError, *MALFORMED_FILE_ERRORS) as error:
            reason = error if isinstance(error, UnsupportedOpError) else "with these arguments"
            kind = f"{call.name} {reason}".strip()
            inputs = [self._convert(each) for each in call.tensors if self._depends_on_input(each)]
            weights = self._get_stored_arrays(stored)
            results = [
                add_placeholder(self._builder, kind, inputs, tuple(each.shape), weights) for each in outputs
            ]
        leaves = (_iterate_leaves([each.args, each.kwargs]) for each in (call, symbolic))
        converted = [pair for pair in zip(*leaves, strict=False) if isinstance(pair[1], np.ndarray)]
        self._gradients.record_call(self._builder.layers[first_index:], constants, converted, detached)
        is_zero_state = call.name in ("cat", "concat") and isinstance(results[0].layer.op, Pad)
        states = [*iterate_tensors(call.tensors if is_zero_state else call.get_named_arguments().get("hx"))]
        arrays = [array for tensor, array in converted if not any(tensor is each for each in states)]
        record_copied_constants(self._builder.layers[first_index:], arrays)
        is_cumulative = id(constants.get("running_mean")) in self._cumulative_means
        if is_cumulative and "mean" not in results[0].layer.frozen_tensors:
            results[0].layer.untrainable = "batch norm with momentum=None"
        if any(each.requires_grad and not self._depends_on_input(each) for each in states):
            for result in results:
                result.layer.untrainable = "a learned initial state"
        for output, result in zip(outputs, results, strict=True):
            self._bind(output, result)
            self.results.append(result)
            self.values += [convert_to_array(output)] if self._keep_values else []
            if output.is_floating_point():
                self.epsilon = max(self.epsilon, torch.finfo(output.dtype).eps)

    def _find_module_path(self) -> str:
        """The innermost module on the call stack. Forward hooks would miss a direct call of `forward`."""
        frame = inspect.currentframe()
        while frame and id(frame.f_locals.get("self")) not in self._module_paths:
            frame = frame.f_back
        return self._module_paths[id(frame.f_locals["self"])] if frame else ""

    def _translate(
        self, call: _TorchCall, symbolic: _TorchCall, outputs: list[torch.Tensor]
    ) -> list[SymbolicTensor]:
        if draws_standard_normal(call.name, call.args, call.kwargs):
            return [self._add_noise(symbolic, tuple(outputs[0].shape))]
        if self._training and (
            masked := self._sample_masks.translate(call.name, symbolic.args, symbolic.kwargs)
        ):
            return [masked]
        if call.name in RESHAPES and outputs[0].dtype == call.tensors[0].dtype:
            x = symbolic.args[0] if symbolic.args else symbolic.kwargs["input"]
            return [x.reshape(outputs[0].shape)]
        if call.name in _CASTS and outputs[0].dtype == torch.bool:
            return [convert_to_mask(symbolic.args[0])]
        if call.name not in TRANSLATORS or not _has_exact_type(call, outputs[0]):
            raise UnsupportedOpError
        if call.name in MODE_DEPENDENT and not self._training:
            arguments = call.get_named_arguments()
            if arguments.get("training") and arguments.get("p") != 0:
                has_no_statistics = arguments.get("running_mean", ...) is None
                raise UnsupportedOpError(
                    "with no running statistics" if has_no_statistics else "in training mode"
                )
            symbolic = symbolic.replace_argument("training", True)
        translator = TRANSLATORS[call.name]
        parameters = inspect.signature(translator).parameters
        if not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
            for keyword in symbolic.kwargs.keys() - parameters.keys():
                raise UnsupportedOpError(f"with the argument {keyword}")
        results = translator(*symbolic.args, **symbolic.kwargs)
        results = results if isinstance(results, list) else [results]
        if [result.shape for result in results] != [tuple(output.shape) for output in outputs]:
            raise UnsupportedOpError("with these arguments")
        return results

    def _add_noise(self, symbolic: _TorchCall, shape: Shape) -> SymbolicTensor:
        """A noise layer takes its shape from an input: the call's argument, or the latest such tensor."""
        candidates = [*symbolic.args[:1], *(each.tensor for each in reversed(self._bindings.values()))]
        for x in candidates:
            if isinstance(x, SymbolicTensor) and x.shape == shape and x.is_batched and x.layer.runnable:
                return x.apply_elementwise(Noise())
        raise UnsupportedOpError("with the shape of no earlier tensor")

    def _get_stored_arrays(self, stored: Mapping[str, torch.Tensor]) -> dict[str, Array]:
        """By name within the call's module. A parameter is the same array at every call."""
        for parameter in stored.values():
            if id(parameter) not in self._stored_arrays:
                self._stored_arrays[id(parameter)] = np.atleast_1d(convert_to_array(parameter))
        return {
            name.removeprefix(f"{self._builder.label}.").replace(".", "_"): self._stored_arrays[id(parameter)]
            for name, parameter in stored.items()
        }

    def _bind(self, live: torch.Tensor, tensor: SymbolicTensor, version: int | None = None) -> None:
        tensor = replace(tensor, is_boolean=live.dtype == torch.bool)
        self._bindings[id(live)] = _TensorBinding(live, live._version if version is None else version, tensor)
        if (storage := _get_storage(live)) is not None:
            self._aliases[storage][id(live)] = live

    def _depends_on_input(self, live: torch.Tensor) -> bool:
        return id(live) in self._bindings or _get_storage(live) in self._aliases

    def _update_aliases(self, written: torch.Tensor, symbolic: _TorchCall) -> None:
        """`h.data` shares the memory of `h` but not its version counter, so aliases are found by storage."""
        if id(written) not in self._bindings:
            source = next(each for each in _iterate_leaves(symbolic.args) if isinstance(each, SymbolicTensor))
            self._bind(written, source, _STALE)
        _, version, tensor = self._bindings[id(written)]
        for alias in list(self._aliases.get(_get_storage(written), {}).values()):
            if alias is not written:
                is_current = version == written._version and alias.is_set_to(written)
                self._bind(alias, tensor, None if is_current else _STALE)

    def _assign_data(self, target: torch.Tensor, value: SymbolicTensor | Array) -> None:
        """After `target.data = value`."""
        for aliases in self._aliases.values():
            aliases.pop(id(target), None)
        if isinstance(value, SymbolicTensor):
            self._bind(target, value)
        else:
            self._bindings.pop(id(target), None)

    def _convert(self, value: Any) -> Any:
        """Replace each tensor in `value` by a SymbolicTensor if it depends on the input, else by an array."""
        if isinstance(value, Mapping):
            return {key: self._convert(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return (list if isinstance(value, list) else tuple)(map(self._convert, value))
        if not isinstance(value, torch.Tensor):
            return value
        if not self._depends_on_input(value):
            return self._convert_constant(value)
        if id(value) in self._bindings:
            _, version, tensor = self._bindings[id(value)]
            if version == value._version:
                return tensor
        else:  # A constant whose memory was written through a view.
            tensor = self._bindings[next(iter(self._aliases[_get_storage(value)]), id(value))].tensor
        return add_placeholder(
            self._builder, "change in place through a view", [tensor], tuple(value.shape), {}
        )

    def _convert_constant(self, tensor: torch.Tensor) -> Array:
        """The module's tensors that share memory become arrays that share memory, which identifies ties."""
        if tensor.dtype == torch.bool:
            return tensor.numpy(force=True).copy()
        storage = _get_storage(tensor)
        if storage is None or storage not in self._storages or not tensor.is_floating_point():
            return convert_to_array(tensor)
        key = storage, tensor.dtype, tensor._version
        if key not in self._storage_arrays:
            size = storage.nbytes() // tensor.element_size()
            self._storage_arrays[key] = convert_to_array(tensor.detach().as_strided((size,), (1,), 0))
        flat = self._storage_arrays[key][tensor.storage_offset() :]
        strides = [stride * flat.itemsize for stride in tensor.stride()]
        return np.lib.stride_tricks.as_strided(flat, tuple(tensor.shape), strides)


def _has_exact_type(call: _TorchCall, output: torch.Tensor) -> bool:
    """Whether computing in float32 gives `output`, whatever its type."""
    if call.name in MASK_TRANSLATORS:
        return output.dtype == torch.bool
    is_unchanged = call.name in _CASTS and output.dtype == call.tensors[0].dtype
    is_integer_result = call.name in ("sum", "rsub", "sub", "one_hot") and output.dtype == torch.int64
    return output.is_floating_point() or call.name in _COPIES or is_unchanged or is_integer_result


def _get_storage(tensor: torch.Tensor) -> torch.UntypedStorage | None:
    return tensor.untyped_storage() if tensor.layout is torch.strided and not tensor.is_nested else None


def _get_function_name(function: Any) -> str:
    """A property, such as `x.data`, arrives as its getter or setter."""
    prefix = {"__get__": "", "__set__": "set "}.get(function.__name__)
    return str(function.__name__ if prefix is None else prefix + function.__self__.__name__)


def _iterate_leaves(nest: Any) -> Iterator[Any]:
    if isinstance(nest, list | tuple | Mapping):
        for member in nest.values() if isinstance(nest, Mapping) else nest:
            yield from _iterate_leaves(member)
    else:
        yield nest


def _get_output_names(result: Any) -> dict[int, str]:
    """By id, the key of each tensor that is a member of a returned dict or named tuple."""
    members = result._asdict() if hasattr(result, "_asdict") else result
    return {id(each): str(key) for key, each in members.items()} if isinstance(members, Mapping) else {}


def iterate_tensors(nest: Any) -> Iterator[torch.Tensor]:
    return (leaf for leaf in _iterate_leaves(nest) if isinstance(leaf, torch.Tensor))


def convert_to_array(tensor: torch.Tensor) -> Array:
    """A copy with the negative bit resolved: float64 if the tensor is, and float32 otherwise."""
    dtype = torch.float64 if tensor.dtype == torch.float64 else torch.float32
    return tensor.detach().real.to("cpu", dtype, copy=True).numpy(force=True)
