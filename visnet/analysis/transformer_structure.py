"""The blocks of a transformer, found from the edges of its graph. Layer names play no part."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import takewhile

from visnet.model.graph import Graph, Layer
from visnet.ops import Add, Attention
from visnet.ops.layer_norm import RowNorm


@dataclass(frozen=True)
class Branch:
    """Layers that read the residual stream at `source`, and whose result is added to it."""

    source: str
    layers: tuple[str, ...]
    """In topological order."""
    stream_layers: tuple[str, ...] = ()
    """The addition and, in a post-norm block, its norm. Empty for attention without a skip connection."""

    @property
    def output(self) -> str:
        return (self.layers + self.stream_layers)[-1]


@dataclass(frozen=True)
class Block:
    """The branch of one attention layer, and the branches without attention that follow it."""

    attention: str
    branches: tuple[Branch, ...]

    @property
    def source(self) -> str:
        return self.branches[0].source

    @property
    def output(self) -> str:
        return self.branches[-1].output

    @cached_property
    def layers(self) -> tuple[str, ...]:
        return tuple(name for branch in self.branches for name in branch.layers + branch.stream_layers)

    def get_title(self, graph: Graph) -> str:
        """The innermost scope that contains all of its layers, or else the attention layer's name."""
        levels = zip(*(graph[name].scope.split(".") for name in self.layers), strict=False)
        shared = takewhile(lambda names: len(set(names)) == 1, levels)
        return ".".join(names[0] for names in shared) or self.attention


def list_attention_layers(graph: Graph) -> list[Layer]:
    return [layer for layer in graph.runnable_layers if isinstance(layer.op, Attention)]


def find_blocks(graph: Graph) -> tuple[Block, ...]:
    """One block for each attention layer that can run, in topological order."""
    return _find_blocks(graph) if list_attention_layers(graph) else ()


@lru_cache(maxsize=8)
def _find_blocks(graph: Graph) -> tuple[Block, ...]:
    attention_names = [layer.name for layer in list_attention_layers(graph)]
    ancestors: dict[str, set[str]] = {}
    for layer in graph:
        ancestors[layer.name] = {layer.name}.union(*(ancestors[source] for source in layer.inputs))
    residual_branches = [
        branch for layer in graph.runnable_layers if (branch := _find_branch(graph, layer, ancestors))
    ]
    mlp_branches = {
        branch.source: branch
        for branch in residual_branches
        if set(branch.layers).isdisjoint(attention_names)
    }
    blocks = []
    for name in attention_names:
        enclosing = (
            each for each in residual_branches if set(each.layers).intersection(attention_names) == {name}
        )
        branches = [next(enclosing, None) or _find_attention_branch(graph, graph[name], ancestors)]
        while following := mlp_branches.get(branches[-1].output):
            branches.append(following)
        blocks.append(Block(name, tuple(branches)))
    return tuple(blocks)


def list_stream_layers(blocks: tuple[Block, ...]) -> list[str]:
    """The residual stream before the first block, and after each."""
    return [blocks[0].source, *(block.output for block in blocks)]


def _list_layers_between(graph: Graph, start: str, end: str, ancestors: dict[str, set[str]]) -> list[str]:
    """The layers on the paths from `start` to `end`, without `start`."""
    names = (name for name in ancestors[end] - ancestors[start] if start in ancestors[name])
    return sorted(names, key=graph.get_index)


def _find_branch(graph: Graph, layer: Layer, ancestors: dict[str, set[str]]) -> Branch | None:
    """The branch that ends in `layer`, if that adds a sequence to results that were computed from it."""
    if not isinstance(layer.op, Add) or len(graph.shapes[layer.name]) != 2:
        return None
    source = min(layer.inputs, key=graph.get_index)
    layers = _list_layers_between(graph, source, layer.name, ancestors)[:-1]
    if not layers or graph.shapes[source] != graph.shapes[layer.name]:
        return None
    consumers = graph.find_consumers(layer.name)
    is_pre_norm = isinstance(graph[layers[0]].op, RowNorm)
    is_post_norm = not is_pre_norm and len(consumers) == 1 and isinstance(consumers[0].op, RowNorm)
    return Branch(source, tuple(layers), (layer.name, consumers[0].name) if is_post_norm else (layer.name,))


def _find_attention_branch(graph: Graph, layer: Layer, ancestors: dict[str, set[str]]) -> Branch:
    """From the last sequence that the queries, keys and values all depend on, or else from the queries."""
    queries, length = layer.inputs[0], graph.shapes[layer.name][0]
    shared = set.intersection(*(ancestors[name] for name in layer.inputs[:3]))
    sequences = (name for name in shared if graph.shapes[name][:-1] == (length,))
    source = max(sequences, key=graph.get_index, default=queries)
    return Branch(source, tuple(_list_layers_between(graph, source, layer.name, ancestors)))
