"""The connections in an element's sum, forward and backward, in stepping order."""

from dataclasses import dataclass, replace

from visnet.model.element import ElementRef
from visnet.model.graph import Graph, Layer
from visnet.ops import NO_INDEX, Dependencies, DependencyRole
from visnet.ops.base import ArrayKey


@dataclass(frozen=True)
class Connection:
    """One term of a sum: `source` × `weight` contributes to `target`."""

    source: ElementRef | None
    """None for padding, and for the constant that a bias multiplies."""
    weight: ElementRef | None
    target: ElementRef


@dataclass(frozen=True)
class LayerDependencies:
    """A set of dependencies of one layer's op."""

    layer: Layer
    dependencies: Dependencies

    def get_connection(self, graph: Graph, term: int) -> Connection:
        dependencies = self.dependencies
        source_key = dependencies.source_name or int(dependencies.input_index[term])
        target = self._get_element(graph, dependencies.target_name, int(dependencies.target[term]))
        assert target
        return Connection(
            self._get_element(graph, source_key, int(dependencies.source[term])),
            self._get_element(graph, dependencies.weight_key, int(dependencies.weight[term])),
            target,
        )

    def _get_element(self, graph: Graph, key: ArrayKey, flat_index: int) -> ElementRef | None:
        if flat_index == NO_INDEX:
            return None
        if isinstance(key, int):
            return ElementRef.from_flat_index(graph, self.layer.inputs[key], flat_index)
        return ElementRef.from_flat_index(graph, self.layer.name, flat_index, key)


def _find_groups(
    graph: Graph, layer: Layer, role: DependencyRole, key: ArrayKey, flat_index: int
) -> list[LayerDependencies]:
    groups = layer.op.find_dependency_groups(graph.get_input_shapes(layer), role, key, flat_index)
    return [LayerDependencies(layer, group) for group in groups]


def find_incoming_groups(graph: Graph, element: ElementRef) -> list[LayerDependencies]:
    """The dependencies whose terms sum to the neuron or intermediate `element`."""
    flat_index = element.to_flat_index(graph)
    return _find_groups(graph, graph[element.layer], DependencyRole.TARGET, element.tensor, flat_index)


def find_incoming(graph: Graph, element: ElementRef) -> LayerDependencies:
    """The first of `find_incoming_groups`, which is the only one unless the op is a `CompositeOp`."""
    return find_incoming_groups(graph, element)[0]


def find_outgoing(graph: Graph, element: ElementRef) -> list[LayerDependencies]:
    """The dependencies through which an element affects later values, and receives its gradient."""
    flat_index = element.to_flat_index(graph)
    if element.tensor is None:
        return [
            group
            for consumer in graph.find_consumers(element.layer)
            for input_index, source in enumerate(consumer.inputs)
            if source == element.layer
            for group in _find_groups(graph, consumer, DependencyRole.SOURCE, input_index, flat_index)
        ]
    role = DependencyRole.SOURCE if element.is_intermediate(graph) else DependencyRole.WEIGHT
    return _find_groups(graph, graph[element.layer], role, element.tensor, flat_index)


def find_gradient_terms(graph: Graph, element: ElementRef) -> list[LayerDependencies]:
    """As `find_outgoing`, but for a tied weight, in every runnable layer that uses it."""
    users = graph.get_users(element.layer, element.tensor) if element.tensor else []
    if len(users) < 2:
        return find_outgoing(graph, element)
    runnable = (layer.name for layer in graph.runnable_layers if layer.name in users)
    return [group for user in runnable for group in find_outgoing(graph, replace(element, layer=user))]


def find_connection(graph: Graph, groups: list[LayerDependencies], term: int) -> Connection | None:
    """The connection of `term`, indexed across all `groups`. None past the last term."""
    for group in groups:
        if term < len(group.dependencies):
            return group.get_connection(graph, term)
        term -= len(group.dependencies)
    return None


def list_trainable_tensors(graph: Graph, layer: Layer) -> list[str]:
    """The tensors of `layer` that the optimizer updates."""
    return [name for name in graph.weight_shapes[layer.name] if graph.is_trainable(layer.name, name)]
