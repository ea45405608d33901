"""Collapses the layers of a large graph into their scopes, and repeated scopes into one group."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

from visnet.model.graph import Graph, Layer
from visnet.model.scopes import list_scope_path
from visnet.ops import Quantize

MAX_FLAT_LAYER_COUNT = 24
"""A graph with at most this many layers is never collapsed."""
MAX_UNSCOPED_LAYER_COUNT = 32
"""A larger graph without scopes has its branching sections collapsed."""
MAX_COLLAPSED_FRACTION = 0.7
"""A scope with a larger fraction of the layers is always expanded, as it would hide the whole network."""


@dataclass(frozen=True)
class ScopeRun:
    """Consecutive layers in one scope. The last is its output."""

    scope: str
    layers: tuple[Layer, ...]


@dataclass(frozen=True)
class LayerGroup:
    """Consecutive layers that are drawn as one box."""

    scope: str
    """The scope that expanding the group opens. Of a repetition, the first."""
    layers: tuple[Layer, ...]
    blocks: tuple[ScopeRun, ...]
    """The parts whose outputs the box displays."""
    is_repetition: bool = False
    """Whether it is a chain of sibling scopes with the same structure, which are its `blocks`."""


@dataclass(frozen=True, eq=False)
class CollapsedGraph:
    """The nodes of a diagram. A group is represented by its last layer."""

    layers: tuple[Layer, ...]
    """In topological order."""
    groups: Mapping[str, LayerGroup]
    open_scopes: Mapping[str, str]
    """The innermost scope around each node that can be collapsed again, or an empty string."""

    @cached_property
    def node_names(self) -> dict[str, str]:
        """The node that displays each layer of the graph."""
        members = {layer.name: name for name, group in self.groups.items() for layer in group.layers}
        return {layer.name: layer.name for layer in self.layers} | members

    @cached_property
    def inputs(self) -> dict[str, tuple[str, ...]]:
        """The distinct nodes that each node reads."""
        inputs = {}
        for node in self.layers:
            members = self.groups[node.name].layers if node.name in self.groups else (node,)
            sources = dict.fromkeys(self.node_names[source] for layer in members for source in layer.inputs)
            inputs[node.name] = tuple(source for source in sources if source != node.name)
        return inputs

    def find_group(self, layer: str) -> LayerGroup | None:
        """The group that hides `layer`."""
        return self.groups.get(self.node_names.get(layer, ""))


def get_scopes(graph: Graph) -> Sequence[str]:
    """The scope of each layer in the diagram, which is empty throughout if the graph is never collapsed."""
    count, scopes = len(graph.layers), graph.scopes
    if count <= MAX_FLAT_LAYER_COUNT:
        return [""] * count
    is_sectioned = count > MAX_UNSCOPED_LAYER_COUNT and not any(scopes)
    return _add_quantization_scopes(graph, _find_branch_scopes(graph) if is_sectioned else scopes)


def get_layer_scope(graph: Graph, layer: str) -> str:
    return get_scopes(graph)[graph.get_index(layer)]


def is_collapsible(graph: Graph) -> bool:
    return any(get_scopes(graph))


def _find_branch_scopes(graph: Graph) -> list[str]:
    """Name each section from a branch to its merge, such as a residual block, `block1` and so on."""
    last_consumers = {source: index for index, layer in enumerate(graph) for source in layer.inputs}
    scopes: list[str] = []
    block_count = furthest_consumer = 0
    for index, layer in enumerate(graph):
        if furthest_consumer <= index:  # No edge passes this layer, so it ends a section.
            size = index + 1 - len(scopes)
            block_count += size > 1
            scopes += [f"block{block_count}" if size > 1 else ""] * size
        furthest_consumer = max(furthest_consumer, last_consumers.get(layer.name, 0))
    return scopes


def _add_quantization_scopes(graph: Graph, scopes: Sequence[str]) -> list[str]:
    """Give each layer and the Quantize layers that directly follow it a scope with that layer's name."""
    nested, start = list(scopes), 0
    for index, layer in enumerate(graph):
        if not (isinstance(layer.op, Quantize) and layer.inputs == (graph.layers[index - 1].name,)):
            start = index
        elif not (source := graph.layers[start]).op.is_input:
            prefix = f"{scopes[start]}." if scopes[start] else ""
            nested[start] = nested[index] = prefix + source.name.removeprefix(prefix).replace(".", "_")
    return nested


def collapse(graph: Graph, expanded_scopes: Collection[str] = ()) -> CollapsedGraph:
    """Replace each scope that neither is nor contains one of `expanded_scopes` with a group.

    Only consecutive layers are grouped, so the result has no cycle. Inputs and outputs are never hidden.
    """
    if not is_collapsible(graph):
        return CollapsedGraph(graph.layers, {}, {})
    nodes = list(_Collapser(graph, expanded_scopes).iterate_nodes(graph.layers, 0, ""))
    layers = tuple(node.layers[-1] if isinstance(node, LayerGroup) else node for node, _ in nodes)
    return CollapsedGraph(
        layers,
        {node.layers[-1].name: node for node, _ in nodes if isinstance(node, LayerGroup)},
        {layer.name: scope for layer, (_, scope) in zip(layers, nodes, strict=True)},
    )


class _Collapser:
    def __init__(self, graph: Graph, expanded_scopes: Collection[str]) -> None:
        self._graph = graph
        self._expanded = {each for scope in expanded_scopes for each in list_scope_path(scope)}
        endpoints = {layer.name for layer in (*graph.inputs, *graph.outputs)}
        self._paths = {
            layer.name: list_scope_path(scope) * (layer.name not in endpoints)
            for layer, scope in zip(graph, get_scopes(graph), strict=True)
        }

    def iterate_nodes(
        self, layers: Sequence[Layer], depth: int, open_scope: str
    ) -> Iterator[tuple[Layer | LayerGroup, str]]:
        """Yield the nodes for `layers`, which share their first `depth` scopes, each with its open scope."""
        for blocks in self._find_repetitions(self._split_blocks(layers, depth)):
            block, scope = blocks[0], blocks[0].scope
            if len(blocks) > 1:
                members = tuple(layer for each in blocks for layer in each.layers)
                yield LayerGroup(scope, members, tuple(blocks), is_repetition=True), open_scope
            elif not scope or len(block.layers) == 1:
                yield from ((layer, open_scope) for layer in block.layers)
            elif self._is_transparent(block, depth):
                yield from self.iterate_nodes(block.layers, depth + 1, open_scope)
            elif scope in self._expanded:
                yield from self.iterate_nodes(block.layers, depth + 1, scope)
            else:
                yield LayerGroup(scope, block.layers, self._list_previews(block, depth)), open_scope

    def _split_blocks(self, layers: Sequence[Layer], depth: int) -> list[ScopeRun]:
        """Split `layers` by their scope at `depth`, which is empty for those that have none."""
        runs = groupby(layers, lambda layer: "".join(self._paths[layer.name][depth : depth + 1]))
        return [ScopeRun(scope, tuple(run)) for scope, run in runs]

    def _find_repetitions(self, blocks: Sequence[ScopeRun]) -> list[list[ScopeRun]]:
        repetitions: list[list[ScopeRun]] = []
        for block in blocks:
            previous = repetitions[-1][-1] if repetitions else None
            if (
                previous
                and self._expanded.isdisjoint((previous.scope, block.scope))
                and self._repeats(previous, block)
            ):
                repetitions[-1].append(block)
            else:
                repetitions.append([block])
        return repetitions

    def _repeats(self, first: ScopeRun, second: ScopeRun) -> bool:
        """Whether `second` reads the output of `first`, and has the same ops and shapes."""
        graph = self._graph
        if not (first.scope and second.scope and len(first.layers) == len(second.layers) > 1):
            return False
        one, other = (
            [
                (type(layer.op), layer.activation, graph.shapes[layer.name], graph.weight_shapes[layer.name])
                for layer in block.layers
            ]
            for block in (first, second)
        )
        return one == other and any(first.layers[-1].name in layer.inputs for layer in second.layers)

    def _is_transparent(self, block: ScopeRun, depth: int) -> bool:
        """Whether `block` is most of the graph, or only wraps one scope or one repetition."""
        children = self._split_blocks(block.layers, depth + 1)
        is_wrapper = bool(children[0].scope) and all(map(self._repeats, children, children[1:], strict=False))
        return is_wrapper or len(block.layers) > MAX_COLLAPSED_FRACTION * len(self._graph.layers)

    def _list_previews(self, block: ScopeRun, depth: int) -> tuple[ScopeRun, ...]:
        """The numbered scopes that make up `block`, as in a stage of a ResNet, or else `block` itself."""
        children = self._split_blocks(block.layers, depth + 1)
        if len(children) == 1 and children[0].scope:
            return self._list_previews(children[0], depth + 1)
        return tuple(children) if all(child.scope[-1:].isdigit() for child in children) else (block,)
