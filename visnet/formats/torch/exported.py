"""Loads a torch.export archive (.pt2): a JSON graph of ATen operators, and a raw file for each storage."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from visnet.arrays import Array, Shape
from visnet.errors import require
from visnet.formats.builder.errors import MALFORMED_FILE_ERRORS, convert_read_errors
from visnet.formats.builder.finalize import build_model
from visnet.formats.builder.graph import GraphBuilder, TooLargeError, UnsupportedOpError
from visnet.formats.builder.inputs import SourceInput, add_inputs, is_likely_channels_first
from visnet.formats.builder.masks import convert_to_mask
from visnet.formats.builder.tensor import SymbolicTensor, add_placeholder
from visnet.formats.builder.ties import record_copied_constants
from visnet.formats.checkpoints.archive import open_archive, read_member
from visnet.formats.checkpoints.checkpoint import SizeBudget
from visnet.formats.checkpoints.nested import decode_json
from visnet.formats.torch import aten
from visnet.formats.torch.attention import MASK_TRANSLATORS
from visnet.formats.torch.load import TensorRebuilder
from visnet.model.model import Model
from visnet.progress import Progress

MAX_NODE_COUNT = 50_000
_DTYPES = {
    1: "uint8",
    2: "int8",
    3: "int16",
    4: "int32",
    5: "int64",
    6: "float16",
    7: "float32",
    8: "float64",
}
_DTYPES |= {12: "bool", 13: "bfloat16"}
_STRIDED_LAYOUT = 7
_STORED_NAME_KEYS = {
    "parameter": "parameter_name",
    "buffer": "buffer_name",
    "tensor_constant": "tensor_constant_name",
}
_IMAGE_OPERATORS = ("conv", "pool", "batch_norm", "upsample")

type _Json = dict[str, Any]


def read_exported_program(path: Path, progress: Progress) -> Model:
    with open_archive(path) as archive:
        root = archive.namelist()[0].partition("/")[0]
        require(
            f"{root}/data/weights/model_weights_config.json" in archive.namelist(),
            f"{path.name} is a .pt2 archive with compiled code only, or from an older PyTorch. "
            "Save the program again with torch.export.save.",
        )

        def read(name: str) -> bytes:
            return read_member(archive, f"{root}/{name}")

        module = decode_json(read("models/model.json"))["graph_module"]
        stored, frozen = _read_tensors(read)
    with convert_read_errors(path, "a torch.export program"):
        return build_model(_ProgramTranslator(module, stored, frozen).translate(progress), path.stem)


def _read_tensors(read: Callable[[str], bytes]) -> tuple[dict[str, Array], list[Array]]:
    """The parameters, buffers and constants by name, and the parameters with requires_grad=False."""
    rebuilder = TensorRebuilder(read, ">" if read("byteorder") == b"big" else "<")
    tensors, frozen = {}, []
    for kind in ("weights", "constants"):
        for name, entry in decode_json(read(f"data/{kind}/model_{kind}_config.json"))["config"].items():
            meta = entry["tensor_meta"]
            require(
                not entry["use_pickle"] and meta["dtype"] in _DTYPES and meta["layout"] == _STRIDED_LAYOUT,
                f"{name} is a quantized or sparse tensor, or a Python object. Export float weights.",
            )
            shape, strides = (list(map(_get_number, meta[key])) for key in ("sizes", "strides"))
            key, offset = f"data/{kind}/{entry['path_name']}", _get_number(meta["storage_offset"])
            tensors[name] = rebuilder.create_view(key, _DTYPES[meta["dtype"]], offset, shape, strides)
            frozen += [tensors[name]] * (entry["is_param"] and not meta["requires_grad"])
    return tensors, frozen


def _get_number(symbolic: _Json) -> Any:
    """A symbolic size has the value that it had for the example input."""
    ((kind, value),) = symbolic.items()
    if kind == "as_expr" and not value.get("hint"):
        raise UnsupportedOpError("with a size that depends on the input's values")
    return _get_number(value["hint"]) if kind == "as_expr" else value


def _list_tensor_names(argument: _Json) -> list[str]:
    tensors = [argument["as_tensor"]] if "as_tensor" in argument else argument.get("as_tensors", ())
    return [each["name"] for each in tensors]


class _ProgramTranslator:
    def __init__(self, module: _Json, stored: dict[str, Array], frozen: list[Array]) -> None:
        self._graph, self._signature, self._frozen = module["graph"], module["signature"], frozen
        self._stored_names = {
            spec["arg"]["name"]: spec[_STORED_NAME_KEYS[kind]]
            for entry in self._signature["input_specs"]
            for kind, spec in entry.items()
            if kind in _STORED_NAME_KEYS
        }
        self._values: dict[str, SymbolicTensor | Array] = {
            name: stored[source] for name, source in self._stored_names.items()
        }
        self._aliases: defaultdict[str, set[str]] = defaultdict(set)
        """For each tensor, the tensors that may share its memory. They all refer to one set."""
        self._stale: set[str] = set()
        """The tensors that were changed in place through an alias."""
        self._builder = GraphBuilder()
        self._builder.stored_tensors = {name: each for name, each in stored.items() if each.ndim > 1}
        self._budget = SizeBudget()

    def translate(self, progress: Progress) -> list[tuple[str, SymbolicTensor]]:
        nodes, names = self._graph["nodes"], list(self._list_ports("input"))
        if len(nodes) > MAX_NODE_COUNT:
            raise TooLargeError(f"visnet supports exported programs of up to {MAX_NODE_COUNT:,} operators")
        require(bool(names), "its graph has no input")
        batch_sizes = {self._get_shape(name)[:1] for name in names}
        if len(batch_sizes) > 1 or any(len(self._get_shape(name)) < 2 for name in names[:1]):
            raise UnsupportedOpError("whose inputs do not all start with one batch axis")
        (self._builder.batch_size,) = batch_sizes.pop()
        for name, x in zip(
            names, add_inputs(self._builder, list(map(self._describe_input, names))), strict=True
        ):
            self._values[name] = replace(x, is_boolean=self._get_dtype(name) == "bool")
        for index, node in enumerate(nodes):
            if index % 50 == 0:
                progress("Reading the graph", index / len(nodes))
            self._add_node(node)
        outputs = [
            ("", x) for x in map(self._get_value, self._list_ports("output")) if isinstance(x, SymbolicTensor)
        ]
        require(bool(outputs), "no output depends on its input")
        return outputs

    def _list_ports(self, kind: str) -> Iterator[str]:
        for entry in self._signature[f"{kind}_specs"]:
            yield from _list_tensor_names(entry.get(f"user_{kind}", {}).get("arg", {}))

    def _describe_input(self, name: str) -> SourceInput:
        shape = self._get_shape(name)[1:]
        readers = (
            node["target"]
            for node in self._graph["nodes"]
            if any(name in _list_tensor_names(each["arg"]) for each in node["inputs"])
        )
        is_image = len(shape) > 1 and any(kind in target for target in readers for kind in _IMAGE_OPERATORS)
        is_integer = self._get_dtype(name) in ("int32", "int64")
        return SourceInput(name, shape, is_image or is_likely_channels_first(shape), is_integer)

    def _get_shape(self, name: str) -> Shape:
        return tuple(map(_get_number, self._graph["tensor_values"][name]["sizes"]))

    def _get_dtype(self, name: str) -> str:
        return _DTYPES.get(self._graph["tensor_values"][name]["dtype"], "unknown")

    def _get_value(self, name: str) -> SymbolicTensor | Array:
        value = self._values[name]
        if name not in self._stale:
            return value
        inputs = [value] if isinstance(value, SymbolicTensor) else []
        return add_placeholder(self._builder, "change in place through a view", inputs, value.shape, {})

    def _decode_argument(self, argument: _Json) -> Any:
        ((kind, value),) = argument.items()
        match kind:
            case "as_tensor":
                return self._get_value(value["name"])
            case "as_tensors":
                return [self._get_value(each["name"]) for each in value]
            case "as_sym_int":
                return _get_number(
                    self._graph["sym_int_values"][value["as_name"]] if "as_name" in value else value
                )
            case "as_sym_ints":
                return [self._decode_argument({"as_sym_int": each}) for each in value]
            case "as_float":  # JSON has no infinity, so that is a string.
                return float(value)
            case "as_none":
                return None
            case "as_graph" | "as_sym_float" | "as_sym_bool" | "as_optional_tensors":
                raise UnsupportedOpError
        return value

    def _add_node(self, node: _Json) -> None:
        outputs = [name for each in node["outputs"] for name in _list_tensor_names(each)]
        if not outputs:  # It computes a size, or asserts something.
            return
        operator = node["target"].removeprefix("torch.ops.").removeprefix("aten.").rpartition(".")[0]
        operator = node["target"].rpartition(".")[2] if operator == "higher_order" else operator
        name, builder = operator.strip("_"), self._builder
        sources = [source for each in node["inputs"] for source in _list_tensor_names(each["arg"])]
        stored = {
            self._stored_names[each]: self._values[each] for each in sources if each in self._stored_names
        }
        # Each entry of the stack is `key,path,class`.
        module_path = "".join(node["metadata"].get("nn_module_stack", "").rpartition(";")[2].split(",")[1:2])
        has_weights = any(isinstance(self._values[each], np.ndarray) for each in sources)
        builder.label = next(iter(stored), "").rpartition(".")[0] or module_path * has_weights
        builder.module_path, first_index, reason = module_path, len(builder.layers), "with a second output"
        results: list[Any] = []
        try:
            arguments = {each["name"]: self._decode_argument(each["arg"]) for each in node["inputs"]}
            results = self._apply_operator(name, arguments, sources, outputs)
        except TooLargeError:
            raise
        except (UnsupportedOpError, *MALFORMED_FILE_ERRORS) as error:
            reason = str(error) if isinstance(error, UnsupportedOpError) else "with these arguments"
        for output in outputs[len(results) :]:
            inputs = [x for x in map(self._get_value, sources) if isinstance(x, SymbolicTensor)]
            weights = {
                key.rpartition(".")[2]: each
                for key, each in stored.items()
                if isinstance(each, np.ndarray) and each.ndim
            }
            results.append(
                add_placeholder(
                    builder, f"{name} {reason}".strip()[:200], inputs, self._get_shape(output), weights
                )
            )
        self._values.update(zip(outputs, results, strict=True))
        self._record_training_state(first_index, sources)
        self._track_aliases(operator, sources, outputs)

    def _apply_operator(
        self, name: str, arguments: _Json, sources: list[str], outputs: list[str]
    ) -> list[Any]:
        shape, dtype = self._get_shape(outputs[0]), self._get_dtype(outputs[0])
        first: Any = next(iter(arguments.values()), None)
        keeps_type = bool(sources) and dtype == self._get_dtype(sources[0])
        if (
            name in aten.IDENTITIES
            and dtype == "bool"
            and isinstance(first, SymbolicTensor)
            and not keeps_type
        ):
            result: Any = convert_to_mask(first)
        elif name in aten.IDENTITIES | aten.ATEN_RESHAPES and (
            keeps_type or (name in aten.IDENTITIES and "float" in dtype)
        ):
            result = first.reshape(shape)
        else:
            if not any(isinstance(self._values[each], SymbolicTensor) for each in sources):
                self._budget.reserve(shape)
            result = aten.evaluate_constant(name, arguments, shape)
            if isinstance(result, np.ndarray | np.generic):
                result = np.asarray(result, "float32" if "float" in dtype else dtype)
            elif result is None:
                is_exact = (
                    "float" in dtype
                    or (dtype == "bool" and name in MASK_TRANSLATORS)
                    or (keeps_type and name in aten.VIEWS)
                )
                if not is_exact:
                    raise UnsupportedOpError(f"with a result of the type {dtype}")
                result = aten.apply_operator(name, arguments)
        results = result if isinstance(result, list) else [result]
        if [each.shape for each in results] != [self._get_shape(each) for each in outputs[: len(results)]]:
            raise UnsupportedOpError("with these arguments")
        return [
            replace(each, is_boolean=dtype == "bool") if isinstance(each, SymbolicTensor) else each
            for each in results
        ]

    def _record_training_state(self, first_index: int, sources: list[str]) -> None:
        layers = self._builder.layers[first_index:]
        record_copied_constants(
            layers, [each for name in sources if isinstance(each := self._values[name], np.ndarray)]
        )
        for layer in layers:
            for name, array in layer.weights.items():
                if any(np.may_share_memory(array, each) for each in self._frozen):
                    layer.frozen_tensors.add(name)

    def _track_aliases(self, operator: str, sources: list[str], outputs: list[str]) -> None:
        """After an in-place operator, the graph reads its result. Any other alias holds outdated values."""
        is_in_place = operator.endswith("_") and not operator.endswith("__")
        if not sources or not (is_in_place or operator.strip("_") in aten.VIEWS):
            return
        aliases = self._aliases[sources[0]]
        aliases.add(sources[0])
        if is_in_place:
            self._stale |= aliases
        aliases.update(outputs)
        self._aliases.update(dict.fromkeys(outputs, aliases))
