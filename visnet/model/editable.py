"""An architecture being edited. It may be invalid, and it tracks the original layer of each row."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from typing import Self

from visnet.model.architecture_text import (
    TENSOR_NAMES,
    assign_names,
    format_layer,
    format_layers,
    generate_default_names,
    link_layers,
    parse_layers,
)
from visnet.model.graph import Graph, Layer, Tie
from visnet.model.initializers import initialize_network
from visnet.model.model import Model
from visnet.model.network import NO_NORMALIZATION, Network, Normalization, combine_normalizations
from visnet.model.recipe import TrainingState
from visnet.model.scopes import fill_scopes


@dataclass(frozen=True)
class EditableLayer:
    layer: Layer
    """It has a name, but no inputs if its only input is the previous row."""
    origin: str | None = None
    """The name of the layer whose weights it keeps, as long as their shapes match."""


@dataclass(frozen=True)
class EditableArchitecture:
    rows: tuple[EditableLayer, ...]

    @classmethod
    def from_graph(cls, graph: Graph) -> Self:
        rows = []
        for previous, layer in zip((graph.input, *graph), graph, strict=False):
            is_sequential = layer.inputs == (previous.name,)
            rows.append(EditableLayer(replace(layer, inputs=()) if is_sequential else layer, layer.name))
        return cls(tuple(rows))

    @property
    def layers(self) -> list[Layer]:
        return [row.layer for row in self.rows]

    def to_text(self) -> str:
        return format_layers(self.layers, "\n")

    def to_graph(self, length: int | None = None) -> Graph:
        """The graph of the first `length` rows, or of all. Raises LayerError for the first invalid one."""
        return link_layers(self.layers[:length])

    def count_parameters(self, graph: Graph, network: Network) -> dict[str, int]:
        """By layer of `graph`. An unsupported layer has those of its origin in `network`."""
        counts = {layer.name: graph.count_owned_parameters(layer.name) for layer in graph}
        for row in self.rows[: len(counts)]:
            if not row.layer.op.is_supported and row.origin in network.weights:
                counts[row.layer.name] = network.count_parameters(row.origin)
        return counts

    def with_text(self, text: str) -> Self:
        layers = assign_names(parse_layers(text))
        matches = {new: self.rows[old] for old, new in _match_layers(self.layers, layers)}
        previous = [matches.get(index) for index in range(len(layers))]
        scopes = fill_scopes(
            [
                layer.scope or (row.layer.scope if row else None)
                for layer, row in zip(layers, previous, strict=True)
            ]
        )
        return type(self)(
            tuple(
                EditableLayer(replace(layer, scope=scope), row.origin if row else None)
                for layer, scope, row in zip(layers, scopes, previous, strict=True)
            )
        )

    def replace_layer(self, index: int, layer: Layer) -> Self:
        rows = list(self.rows)
        rows[index] = replace(rows[index], layer=replace(layer, scope=rows[index].layer.scope))
        return type(self)(_rename_layers(rows, {self.rows[index].layer.name: layer.name}, sources_only=True))

    def insert_layer(self, index: int, layer: Layer) -> Self:
        scopes = [row.layer.scope for row in self.rows]
        row = EditableLayer(
            replace(layer, scope=fill_scopes([*scopes[:index], None, *scopes[index:]])[index])
        )
        return self._renumber_layers([*self.rows[:index], row, *self.rows[index:]])

    def remove_layer(self, index: int) -> Self:
        """The consumers of the removed layer are connected to its first input. Its tied layers stay tied."""
        removed = self.rows[index].layer
        bypass = {removed.name: removed.inputs[0] if removed.inputs else self.rows[index - 1].layer.name}
        rows = [*self.rows[:index], *_transfer_ties(removed, self.rows[index + 1 :])]
        if removed.inputs and index < len(rows) and not rows[index].layer.inputs:
            rows[index] = replace(rows[index], layer=replace(rows[index].layer, inputs=(removed.name,)))
        return self._renumber_layers(_rename_layers(rows, bypass, sources_only=True))

    def move_layer(self, index: int, destination: int) -> Self:
        rows = list(self.rows)
        rows.insert(destination, rows.pop(index))
        return self._renumber_layers(rows)

    def apply_to(self, model: Model) -> Model:
        """Return `model`, which the origins refer to, with this architecture. Resized layers reinitialize."""
        graph, old = self.to_graph(), model.network
        weights = {}
        for row in self.rows:
            if (
                row.origin
                and _are_weights_compatible(old.graph, row.origin, graph, row.layer.name)
                # A new initializer applies at once, unless that would discard weights that matter.
                and (not model.untrained or row.layer.initializer == old.graph[row.origin].initializer)
            ):
                weights[row.layer.name] = old.weights[row.origin]
        same_input, same_output = (
            list(new.shapes.values()) == list(previous.shapes.values())
            for new, previous in (
                (graph.input_packing, old.graph.input_packing),
                (graph.output_packing, old.graph.output_packing),
            )
        )
        normalization, recipe = _adapt_normalization(old, graph), model.recipe
        network = initialize_network(
            graph,
            normalization,
            initializer=recipe.initialiser,
            scale=recipe.init_scale,
            seed=recipe.seed,
            fixed_weights=weights,
        )
        state = TrainingState(provenance=model.state.provenance)
        result = replace(
            model,
            network=network,
            state=state,
            curves={},
            initial_network=network if model.untrained else None,
        )
        if not same_input:
            pixel_scaling = model.encoding.pixel_scaling
            keeps_pixel_scaling = pixel_scaling and pixel_scaling.matches_channels(graph.input_shape[-1])
            encoding = replace(
                result.encoding, columns=(), pixel_scaling=pixel_scaling if keeps_pixel_scaling else None
            )
            result = replace(result, feature_names=(), example=None, data_name=None, encoding=encoding)
        if len(graph.inputs) != len(old.graph.inputs):
            result = replace(result, axes=replace(result.axes, input_channels_first=False, inputs=()))
            result = replace(result, encoding=replace(result.encoding, input_pixel_ranges=()))
        if not same_output:
            encoding = replace(result.encoding, target_scaling=NO_NORMALIZATION, output_classes=())
            is_channels_first = result.axes.output_channels_first and len(graph.outputs) == 1
            axes = replace(
                result.axes, output_channels_first=is_channels_first, output_shape=None, outputs=()
            )
            result = replace(result, class_names=(), data_name=None, encoding=encoding, axes=axes)
        return result

    def _renumber_layers(self, rows: Sequence[EditableLayer]) -> Self:
        """Regenerate default layer names for the new order. Custom names are kept."""
        custom_names = {layer.name for layer in self.layers} - set(generate_default_names(self.layers))
        layers = [row.layer for row in rows]
        unnamed = [layer if layer.name in custom_names else replace(layer, name="") for layer in layers]
        names = {old.name: new.name for old, new in zip(layers, assign_names(unnamed), strict=True)}
        return type(self)(_rename_layers(rows, names))


def _adapt_normalization(old: Network, graph: Graph) -> Normalization:
    """Each input keeps the normalization of the old input at its index, if that still applies."""
    parts = [NO_NORMALIZATION] * len(graph.inputs)
    for index, (layer, previous) in enumerate(zip(graph.inputs, old.graph.inputs, strict=False)):
        spec, normalization = graph.get_spec(layer.name), old.get_normalization(previous.name)
        has_channels = spec.shape == old.graph.shapes[previous.name] or spec.axis_roles[-1] == "channels"
        has_channels |= spec.is_sequence and old.graph.get_spec(previous.name).is_sequence
        if not spec.is_integer and normalization.matches_channels(spec.shape[-1] if has_channels else 1):
            parts[index] = normalization
    return combine_normalizations(parts)


def _rename_layers(
    rows: Sequence[EditableLayer], names: dict[str, str], *, sources_only: bool = False
) -> tuple[EditableLayer, ...]:
    def rename(layer: Layer) -> Layer:
        name = layer.name if sources_only else names[layer.name]
        ties = tuple(Tie(names.get(tie.layer, tie.layer), tie.tensors) for tie in layer.ties)
        return replace(
            layer, name=name, inputs=tuple(names.get(each, each) for each in layer.inputs), ties=ties
        )

    return tuple(replace(row, layer=rename(row.layer)) for row in rows)


def _transfer_ties(removed: Layer, rows: Sequence[EditableLayer]) -> Iterator[EditableLayer]:
    """Redirect the ties to `removed`: to the layer that it is tied to, or else to a tensor's next user."""
    owners = {tensor: tie.layer for tie in removed.ties for tensor in tie.tensors or TENSOR_NAMES}
    for row in rows:
        ties = [tie for tie in row.layer.ties if tie.layer != removed.name]
        for tie in (tie for tie in row.layer.ties if tie.layer == removed.name):
            by_owner = defaultdict(set)
            for tensor in tie.tensors or TENSOR_NAMES:
                by_owner[owners.setdefault(tensor, row.layer.name)].add(tensor)
            ties += [
                Tie(owner, tie.tensors if len(by_owner) == 1 else frozenset(tensors))
                for owner, tensors in by_owner.items()
                if owner != row.layer.name
            ]
        yield replace(row, layer=replace(row.layer, ties=tuple(ties)))


def _match_layers(old: Sequence[Layer], new: Sequence[Layer]) -> list[tuple[int, int]]:
    """Pair old and new layer indices of each op type: by custom name, by order or by text."""
    pairs: list[tuple[int, int]] = []
    for keyword in {layer.op.keyword for layer in old}:
        old_indices, new_indices = (
            [i for i, each in enumerate(part) if each.op.keyword == keyword] for part in (old, new)
        )
        if len(old_indices) == len(new_indices):
            pairs += zip(old_indices, new_indices, strict=True)
            continue
        texts = [format_layer(old[i]) for i in old_indices], [format_layer(new[i]) for i in new_indices]
        for _, start, stop, new_start, new_stop in SequenceMatcher(None, *texts, False).get_opcodes():
            pairs += zip(old_indices[start:stop], new_indices[new_start:new_stop], strict=False)
    default_names = set(generate_default_names(old))
    custom_names = {layer.name: i for i, layer in enumerate(old) if layer.name not in default_names}
    by_name = {custom_names[layer.name]: i for i, layer in enumerate(new) if layer.name in custom_names}
    return [*(pair for pair in pairs if pair[0] not in by_name), *by_name.items()]


def _are_weights_compatible(old: Graph, origin: str, new: Graph, name: str) -> bool:
    old_op, new_op = old[origin].op, new[name].op
    if not old_op.is_supported:
        return old_op == new_op
    return type(old_op) is type(new_op) and old.weight_shapes[origin] == new.weight_shapes[name]
