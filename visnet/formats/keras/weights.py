"""Finds each layer's tensors in the two layouts that Keras writes."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

import numpy as np

from visnet.arrays import Array
from visnet.errors import require
from visnet.formats.keras.config import LayerSpec
from visnet.formats.keras.hdf5 import Hdf5Entry, Hdf5File

_KERAS_1_ROLES = {"W": "kernel", "b": "bias", "running_mean": "moving_mean", "running_std": "moving_variance"}
_KERAS_1_NAME = re.compile(r"(.+?)_(W|b|gamma|beta|running_mean|running_std|alphas)")
_ROLES = {
    "dense": ("kernel", "bias"),
    "conv": ("kernel", "bias"),
    "depthwise_conv": ("depthwise_kernel", "bias"),
    "separable_conv": ("depthwise_kernel", "pointwise_kernel", "bias"),
    "batch_normalization": ("gamma", "beta", "moving_mean", "moving_variance"),
}

MAX_SAME_NAME_LAYER_COUNT = 32


class WeightStore(Protocol):
    """The tensors of one layer, or of a model and the layers inside it."""

    def read_tensors(self) -> dict[str, Array]:
        """By name, in the order in which the layer creates them."""

    def split_by_layer(self, layers: Sequence[LayerSpec]) -> list[WeightStore]:
        """One store for each of a model's `layers`."""


class NamedWeightStore:
    """The `.h5` layout: a group for each layer by name, which lists its tensors' paths."""

    def __init__(self, hdf5: Hdf5File, group: Hdf5Entry) -> None:
        self._hdf5 = hdf5
        self._layers = {
            name: ListedWeightStore(hdf5.read_array, _find_listed_entries(group, name))
            for name in group.read_strings("layer_names") or ()
        }
        self.backend = (
            group.read_string("backend") or hdf5.root.read_string("backend") or self._infer_keras_1_backend()
        )

    def _infer_keras_1_backend(self) -> str:
        """Keras 1 does not record its backend, but only TensorFlow ends names in `:0`."""
        paths = [path for layer in self._layers.values() for path in layer.entries]
        is_theano = all(_KERAS_1_NAME.fullmatch(path) for path in paths[:1])
        return "theano" if is_theano else "tensorflow"

    def read_tensors(self) -> dict[str, Array]:
        tensors = {}
        for name, layer in self._layers.items():
            owners = {_parse_weight_path(path)[0] for path in layer.entries}
            # A nested model lists its non-trainable tensors last, apart from the rest of their layers.
            for owner, paths in layer.group_by_owner().items():
                prefix = name if len(owners) == 1 else f"{name}/{owner}"
                for path in paths:
                    tensors[f"{prefix}/{_parse_weight_path(path)[1]}"] = self._hdf5.read_array(
                        layer.entries[path]
                    )
        return tensors

    def split_by_layer(self, layers: Sequence[LayerSpec]) -> list[WeightStore]:
        return [
            self._layers.get(layer.name, ListedWeightStore(self._hdf5.read_array, {})) for layer in layers
        ]


def _find_listed_entries(group: Hdf5Entry, name: str) -> dict[str, Hdf5Entry]:
    layer = group.find(name)
    paths = (layer and layer.read_strings("weight_names")) or ()
    entries = {path: entry for path in paths if layer and (entry := layer.find(path))}
    require(layer is not None and len(entries) == len(paths), f"tensors of the layer {name} are missing")
    return entries


def _parse_weight_path(path: str) -> tuple[str, str]:
    """`dense` and `kernel`, from `sequential/dense/kernel:0` or Keras 1's `dense_W`."""
    *scopes, name = path.partition(":")[0].split("/")
    if not scopes and (match := _KERAS_1_NAME.fullmatch(name)):
        return match[1], _KERAS_1_ROLES.get(match[2], match[2])
    return "/".join(scopes), name


class ListedWeightStore[Entry]:
    """A flat list of the tensors of a layer or a model, by paths such as `dense/kernel`."""

    def __init__(self, read_array: Callable[[Entry], Array], entries: dict[str, Entry]) -> None:
        self._read_array = read_array
        self.entries = entries

    def group_by_owner(self) -> dict[str, list[str]]:
        paths: dict[str, list[str]] = {}
        for path in self.entries:
            paths.setdefault(_parse_weight_path(path)[0], []).append(path)
        return paths

    def read_tensors(self) -> dict[str, Array]:
        roles = [_parse_weight_path(path)[1] for path in self.entries]
        names = roles if len(set(roles)) == len(roles) else list(self.entries)
        return {
            name: self._read_array(entry) for name, entry in zip(names, self.entries.values(), strict=True)
        }

    def split_by_layer(self, layers: Sequence[LayerSpec]) -> list[WeightStore]:
        """A nested model has one list for all its layers, so each path must name its layer."""
        layer_indices = {name: index for index, layer in enumerate(layers) for name in layer.list_names()}
        parts: list[dict[str, Entry]] = [{} for _ in layers]
        owners = self.group_by_owner()
        owner_indices = [_find_layer_index(owner, layer_indices) for owner in owners]
        if None in owner_indices:
            # TensorFlow 1 adds a numeric suffix to every name when a model is loaded and saved again.
            owner_indices = [
                _find_layer_index(re.sub(r"_\d+$", "", owner), layer_indices) for owner in owners
            ]
        for layer_index, (owner, paths) in zip(owner_indices, owners.items(), strict=True):
            require(layer_index is not None, f"the tensors of {owner} belong to no layer")
            parts[layer_index or 0].update({path: self.entries[path] for path in paths})
        return [ListedWeightStore(self._read_array, part) for part in parts]


def _find_layer_index(owner: str, layer_indices: dict[str, int]) -> int | None:
    """The index of the layer whose name, which may contain slashes, occurs last in the path `owner`."""
    parts = owner.split("/")[-8:]
    names = ("/".join(parts[start:end]) for end in range(len(parts), 0, -1) for start in range(end))
    return next((layer_indices[name] for name in names if name in layer_indices), None)


class NumberedWeightStore:
    """The `.keras` and `.weights.h5` layout: `layers/dense_1/vars/0` is in the second Dense."""

    backend = "tensorflow"

    def __init__(self, hdf5: Hdf5File, group: Hdf5Entry | None) -> None:
        self._hdf5 = hdf5
        self._group = group or Hdf5Entry(None, {})

    def read_tensors(self) -> dict[str, Array]:
        by_layer: dict[str, list[Hdf5Entry]] = {}
        for path, entry in self._group.iterate_datasets():
            layer, separator, _ = f"/{path}".rpartition("/vars/")
            if separator and not re.match(r"/(optimizer|_?metrics|_?compile)", layer):
                by_layer.setdefault(layer, []).append(entry)
        tensors = {}
        # HDF5 lists names alphabetically, but Keras writes the layers in order.
        for layer, entries in sorted(
            by_layer.items(), key=lambda item: max(each.address for each in item[1])
        ):
            prefix = re.sub(r"/(layers|_layer_checkpoint_dependencies)(?=/)", "", layer)[1:]
            kind = re.sub(r"(\dd(_transpose)?)?(_\d+)?$", "", prefix.rpartition("/")[2])
            roles = _ROLES.get(kind, ())
            if not len(roles) - (roles[-1:] == ("bias",)) <= len(entries) <= len(roles):
                roles = tuple(map(str, range(len(entries))))
            for role, entry in zip(roles, entries, strict=False):
                tensors[f"{prefix}/{role}".lstrip("/")] = self._hdf5.read_array(entry)
        return tensors

    def split_by_layer(self, layers: Sequence[LayerSpec]) -> list[WeightStore]:
        groups, counts = [], Counter[str]()
        for layer in layers:
            kind = _to_snake_case(layer.class_name)
            groups.append(self._find_layer_group(kind, counts[kind]))
            counts[kind] += 1
        return [NumberedWeightStore(self._hdf5, group) for group in groups]

    def _find_layer_group(self, kind: str, count: int) -> Hdf5Entry | None:
        if "layers" in self._group.children:
            return self._group.find(f"layers/{kind}_{count}" if count else f"layers/{kind}")
        # Keras 2.12 and 2.13 count some layers twice, so only the order of the numbers can be trusted.
        groups = (self._group.find("_layer_checkpoint_dependencies") or Hdf5Entry(None, {})).children
        names = [name for name in groups if re.fullmatch(rf"{re.escape(kind)}(_\d+)?", name)]
        names.sort(key=lambda name: (len(name), name))
        return groups[names[count]] if count < len(names) else None


def _to_snake_case(class_name: str) -> str:
    """Keras's conversion of class names: `conv2d_transpose`, `p_re_lu`."""
    words = re.sub(r"(.)([A-Z][a-z]+)", r"\1_\2", re.sub(r"\W+", "", class_name))
    return re.sub(r"([a-z])([A-Z])", r"\1_\2", words).lower()


def open_weight_store(hdf5: Hdf5File) -> NamedWeightStore | NumberedWeightStore:
    group = hdf5.root.find("model_weights") or hdf5.root
    return (
        NumberedWeightStore(hdf5, group)
        if group.read_strings("layer_names") is None
        else NamedWeightStore(hdf5, group)
    )


class SharedLayers:
    """A layer that several nested models share is described in each, but its tensors are saved only once."""

    def __init__(self, model: LayerSpec, store: WeightStore) -> None:
        self._by_name = defaultdict(list)
        self._tensors: dict[object, dict[str, Array]] = {}
        for layer, layer_store in _iterate_leaf_layers(model, store):
            self._by_name[layer.name].append((layer, layer_store))

    def read_tensors(self, layer: LayerSpec, store: WeightStore) -> dict[str, Array]:
        """The tensors of `layer`: the same arrays for each of its calls, in every model that shares it."""
        return self._read_cached(layer, store) or self._find_tensors(layer)

    def _read_cached(self, layer: LayerSpec, store: WeightStore) -> dict[str, Array]:
        key = layer.name, str(layer.json.get("shared_object_id") or id(layer))
        if not self._tensors.get(key):
            self._tensors[key] = store.read_tensors()
        return self._tensors[key]

    def _find_tensors(self, layer: LayerSpec) -> dict[str, Array]:
        """The tensors saved for a layer with the same name and settings. Empty if that is ambiguous."""
        same_name_layers = self._by_name[layer.name]
        if len(same_name_layers) > MAX_SAME_NAME_LAYER_COUNT:
            return {}
        matching_stores = (
            (other, store)
            for other, store in same_name_layers
            if _get_flat_settings(other) == _get_flat_settings(layer)
        )
        first, *others = [tensors for each in matching_stores if (tensors := self._read_cached(*each))] or [
            {}
        ]
        are_equal = all(
            all(map(np.array_equal, first.values(), other.values(), strict=False)) for other in others
        )
        return first if are_equal else {}


def _get_flat_settings(layer: LayerSpec) -> tuple[str, list[tuple[str, object]]]:
    """Excludes nested settings, in which Keras adds an object id only to repeated objects."""
    return layer.class_name, [item for item in layer.config.items() if not isinstance(item[1], dict)]


def _iterate_leaf_layers(spec: LayerSpec, store: WeightStore) -> Iterator[tuple[LayerSpec, WeightStore]]:
    if not spec.is_model:
        yield spec, store
        return
    for layer, layer_store in zip(spec.layers, store.split_by_layer(spec.layers), strict=True):
        yield from _iterate_leaf_layers(layer, layer_store)
