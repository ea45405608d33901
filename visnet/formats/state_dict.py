"""Writes weights back under the names and axes of the PyTorch state dict that they were imported from.

An axis order is accepted only if it turns the imported tensor into exactly the source's. So nothing here
repeats an importer's rules, and a tensor that an importer split or fused is refused instead of guessed.
"""

import copy
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from visnet.arrays import Array
from visnet.data.names import format_names
from visnet.errors import VisnetError, require
from visnet.files import write_atomically
from visnet.formats.huggingface.directory import find_model_directory, is_hub_name
from visnet.formats.huggingface.tensors import list_source_tensors
from visnet.formats.live import import_live_model
from visnet.formats.open import open_model
from visnet.model.graph import Graph, ParameterName
from visnet.model.model import Model
from visnet.model.network import Network
from visnet.progress import Progress, ignore_progress

Conversion = Callable[[Array], Array]
PROBE_NOISE = 0.01
_TENSOR_NAMES = {"running_mean": "mean", "running_var": "variance", "gamma": "weight", "beta": "bias"}


def convert_changed_tensors(
    trained: Network, imported: Network, source: Mapping[str, Array], progress: Progress = ignore_progress
) -> dict[str, Array]:
    """The entries of `source` that differ in `trained`. `imported` is `source` as visnet opens it."""
    require(
        trained.parameters.keys() == imported.parameters.keys(),
        "The model and its source have different tensors: "
        f"{format_names(sorted(map(str, trained.parameters.keys() ^ imported.parameters.keys())))}.",
    )
    changed = {
        name
        for name, array in trained.parameters.items()
        if not np.array_equal(array, imported.parameters[name])
    }
    result, converted = {}, set()
    for index, (key, expected) in enumerate(source.items()):
        progress("Converting the weights", index / len(source))
        if (match := _find_conversion(imported, key, expected)) and match[0] in changed:
            name, convert = match
            result[key] = np.array(convert(trained.parameters[name]), order="C")
            converted.add(name)
    require(
        changed <= converted,
        f"{format_names(sorted(map(str, changed - converted)))} cannot be written back, since the source "
        "stores them in another form. Export the model as ONNX.",
    )
    return result


def _find_conversion(network: Network, key: str, expected: Array) -> tuple[ParameterName, Conversion] | None:
    """Among the layers named after the tensor's module, or else among all, if only one has its values."""
    module, _, tensor = key.rpartition(".")
    tensor, graph = _TENSOR_NAMES.get(tensor, tensor), network.graph
    layers = [name for name, tensors in graph.parameter_names.items() if tensor in tensors]
    for candidates in ([name for name in layers if f".{module}".endswith(f".{name}")], layers):
        matches: dict[ParameterName, Conversion] = {}
        for layer in candidates:
            array = network.parameters[name := graph.parameter_names[layer][tensor]]
            for convert in _iter_conversions(graph, layer, array.ndim) if array.size == expected.size else ():
                if name not in matches and np.array_equal(convert(array), expected):
                    matches[name] = convert
        if len(matches) == 1:
            return matches.popitem()
    return None


def _iter_conversions(graph: Graph, name: str, axis_count: int) -> Iterator[Conversion]:
    """PyTorch's usual order comes first, for a tensor whose values are the same in several."""
    layer = graph[name]
    if axis_count > 2:
        yield lambda kernel: np.moveaxis(kernel, (-1, -2), (0, 1))
        yield lambda kernel: np.moveaxis(kernel, (-2, -1), (0, 1))
    elif axis_count == 2 and layer.op.is_fully_connected:
        source = graph[layer.inputs[0]]
        while len(graph.shapes[source.name]) == 1 and len(source.inputs) == 1:
            source = graph[source.inputs[0]]
        shape = graph.shapes[source.name]
        if len(shape) > 1 and np.prod(shape) == graph.weight_shapes[name]["weight"][0]:
            yield partial(_flatten_channels_first, shape[-1])
        yield np.transpose
    yield np.asarray


def _flatten_channels_first(channel_count: int, weight: Array) -> Array:
    """[position x channel, unit] → [unit, channel x position]"""
    unit_count = weight.shape[1]
    return weight.reshape(-1, channel_count, unit_count).transpose().reshape(unit_count, -1)


def build_module_state_dict(model: Model, module: Any, example_input: Any) -> dict[str, Any]:
    """`module.state_dict()` with the values of `model`. `module` is not changed."""
    # Newly initialized tensors can be equal, such as two batch norms'. Noise tells them apart.
    probe, rng = copy.deepcopy(module), np.random.default_rng(0)
    tensors = {key: each for key, each in probe.state_dict().items() if each.is_floating_point()}
    for tensor in tensors.values():
        tensor.add_(tensor.new_tensor(rng.uniform(0, PROBE_NOISE, tuple(tensor.shape))))
    imported = import_live_model(probe, example_input).network
    source = {key: tensor.float().numpy(force=True) for key, tensor in tensors.items()}
    changed = convert_changed_tensors(model.network, imported, source)
    return dict(module.state_dict()) | {key: tensors[key].new_tensor(array) for key, array in changed.items()}


def build_directory_state_dict(
    model: Model, directory: Path, progress: Progress = ignore_progress
) -> dict[str, Array]:
    """Every tensor of a Hugging Face or timm directory, with the values of `model`."""
    imported = open_model(directory, progress=progress).network
    tensors = {key: read() for key, read in list_source_tensors(directory)}
    return tensors | convert_changed_tensors(model.network, imported, tensors, progress)


def resolve_source_directory(source: str | Path, progress: Progress = ignore_progress) -> Path:
    if is_hub_name(source):
        from visnet.formats.huggingface.download import download_model

        source = download_model(str(source), progress)
    if (directory := find_model_directory(Path(source).expanduser())) is None:
        raise VisnetError(f"{source} is not a Hugging Face or timm directory.")
    return directory


def write_state_dict(
    model: Model, source: str | Path, path: Path, progress: Progress = ignore_progress
) -> None:
    import safetensors.numpy

    require(path.suffix.lower() == ".safetensors", f"A state dict is a .safetensors file, not {path.name}.")
    directory = resolve_source_directory(source, progress)
    require(
        not (path.exists() and any(each.exists() and path.samefile(each) for each in directory.iterdir())),
        f"{path.name} belongs to the source, and would be lost. Write to another directory.",
    )
    tensors = build_directory_state_dict(model, directory, progress)
    with write_atomically(path) as stream:
        contiguous = {key: np.asarray(array, order="C") for key, array in tensors.items()}
        stream.write(safetensors.numpy.save(contiguous, {"format": "pt"}))
