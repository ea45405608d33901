"""The order in which the Transformer view lays out a block's tensors, or those around the blocks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from visnet.analysis.transformer import TransformerFrame
from visnet.analysis.transformer_location import BLOCK, EMBEDDING, list_embedding_layers, list_final_layers
from visnet.model.element import ElementRef
from visnet.ops.attention import WEIGHTS

Column = tuple[ElementRef, ...]
"""Arrays that are computed in parallel."""


@dataclass(frozen=True)
class Band:
    """One branch, from left to right."""

    name: str
    stream: tuple[str, ...]
    """The residual stream's tensors before the branch."""
    columns: tuple[Column, ...]
    result: tuple[str, ...] = ()
    """The residual stream's tensors after it, unless the next band has them."""


def list_bands(frame: TransformerFrame) -> list[Band]:
    graph, block, level = frame.graph, frame.block, frame.location.level
    if level != BLOCK:
        names = list_embedding_layers(graph) if level == EMBEDDING else list_final_layers(graph)
        return [Band("", (), _list_columns(frame, names))]
    bands: list[Band] = []
    stream: tuple[str, ...] = (block.source,)
    for branch in block.branches:
        has_attention = block.attention in branch.layers
        # The keys and values of cross-attention come from outside the branch.
        operands = graph[block.attention].inputs[:3] if has_attention else ()
        columns = _list_columns(frame, sorted({*branch.layers, *operands}, key=graph.get_index))
        result = branch.stream_layers if branch is block.branches[-1] else ()
        bands.append(Band("attention" if has_attention else "MLP", stream, columns, result))
        stream = branch.stream_layers
    return bands


def select_band(frame: TransformerFrame, bands: Sequence[Band]) -> Band:
    """For an area that fits one band: that of the step or the selection, or else the first."""
    focus, branches = frame.step or frame.selection, frame.block.branches
    indices = (
        index
        for index, each in enumerate(branches)
        if focus and focus.layer in each.layers + each.stream_layers
    )
    index = next(indices, 0)
    return replace(bands[index], result=branches[index].stream_layers)


def _is_displayed(frame: TransformerFrame, name: str) -> bool:
    """Outside training, a dropout layer only copies, so it appears only while it is stepped or selected."""
    is_copy = frame.graph[name].op.is_stochastic and name not in frame.recording.dropout
    is_current = any(each and each.layer == name for each in (frame.step, frame.selection))
    return len(frame.graph.shapes[name]) <= 2 and (is_current or not is_copy)


def _list_columns(frame: TransformerFrame, names: Sequence[str]) -> tuple[Column, ...]:
    """By depth. A tensor is repeated up to the column before its last consumer, so no arrow skips one."""
    depths: dict[str, int] = {}
    last_depths: dict[str, int] = {}
    for name in names:
        sources = [each for each in frame.graph[name].inputs if each in depths]
        depths[name] = last_depths[name] = max((depths[each] + 1 for each in sources), default=0)
        last_depths |= {each: max(last_depths[each], depths[name] - 1) for each in sources}
    attention, columns = frame.graph[frame.block.attention], list[Column]()
    displayed = [name for name in names if _is_displayed(frame, name)]
    displayed.sort(key=lambda name: attention.inputs.index(name) if name in attention.inputs else -1)
    for depth in range(max(depths.values()) + 1):
        if frame.location.level == BLOCK and depths.get(attention.name) == depth:
            columns.append((ElementRef(attention.name, (), WEIGHTS),))
        if members := [name for name in displayed if depths[name] <= depth <= last_depths[name]]:
            columns.append(tuple(map(ElementRef, members)))
    return tuple(columns) or ((ElementRef(names[-1]),),)
