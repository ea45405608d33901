"""Which part of a transformer is displayed: what the view's options name, or where the current step is."""

from dataclasses import asdict, dataclass, replace

from visnet.analysis.transformer_structure import Block, find_blocks, list_attention_layers
from visnet.analysis.view_state import NETWORK_VIEW, OptionValue, ViewOptions
from visnet.explanation.explainer import find_step_example
from visnet.explanation.steps import Granularity, Phase, Step
from visnet.model.element import ElementRef
from visnet.model.graph import Graph
from visnet.model.recording import Recording
from visnet.ops import Attention

TRANSFORMER_VIEW = "transformer"
MODEL, EMBEDDING, BLOCK, HEAD, OUTPUT = LEVELS = "model", "embedding", "block", "head", "output"
STEP_OPTION = "step"
"""The key of the step at which the user chose the other options. Any other step overrides them."""


@dataclass(frozen=True)
class Location:
    level: str
    block: int
    head: int
    token: int

    def to_options(self) -> dict[str, OptionValue]:
        return asdict(self)


def get_default_view(graph: Graph) -> str:
    """The id of the view that a network opens on."""
    return TRANSFORMER_VIEW if graph.is_runnable and list_attention_layers(graph) else NETWORK_VIEW


def format_step_key(step: Step) -> str:
    return f"{step.phase.name} {step.element} {step.granularity.name} {step.order_index}"


def get_attention(graph: Graph, block: Block) -> Attention:
    op = graph[block.attention].op
    assert isinstance(op, Attention)
    return op


def list_embedding_layers(graph: Graph) -> list[str]:
    """The sequences of vectors that lead to the first block."""
    layers = graph.find_required_layers(find_blocks(graph)[0].source)
    return [layer.name for layer in layers if len(graph.shapes[layer.name]) == 2]


def list_final_layers(graph: Graph) -> list[str]:
    """The last block's result, and the vectors and sequences that are computed from it."""
    names = [find_blocks(graph)[-1].output]
    for layer in graph.runnable_layers:
        if set(layer.inputs).intersection(names):
            names.append(layer.name)
    return [name for name in names if len(graph.shapes[name]) <= 2]


def resolve_location(
    graph: Graph,
    options: ViewOptions,
    step: Step | None = None,
    recording: Recording | None = None,
    selection: ElementRef | None = None,
) -> Location:
    """Indices are clamped to `graph`, which must have blocks.

    The default token is the last or, for an encoder that classifies the whole sequence, the first.
    With `recording`, a layer step of attention gives the head and token of the inspector's example.
    """
    blocks = find_blocks(graph)

    def read_index(key: str, count: int, default: int = 0) -> int:
        value = options.get(key)
        return max(0, min(value, count - 1)) if isinstance(value, int) else default

    block = blocks[index := read_index("block", len(blocks))]
    level, length = str(options.get("level")), graph.shapes[block.attention][0]
    is_pooled_encoder = len(graph.output_shape) == 1 and not get_attention(graph, block).causal
    location = Location(
        level if level in LEVELS else MODEL,
        index,
        read_index("head", get_attention(graph, block).heads),
        read_index("token", length, 0 if is_pooled_encoder else length - 1),
    )
    if step is None or step.layer not in graph or options.get(STEP_OPTION) == format_step_key(step):
        return location
    if step.phase is Phase.LOSS:
        return replace(location, level=OUTPUT)
    element = step.element
    is_whole_attention = step.granularity is Granularity.LAYER and isinstance(graph[step.layer].op, Attention)
    if is_whole_attention and recording and recording.network.graph == graph:
        element = find_step_example(recording, step, selection) or element
    return locate_element(graph, location, element, step.row_index)


def locate_element(
    graph: Graph, location: Location, element: ElementRef, row_index: tuple[int, ...] | None = None
) -> Location:
    """The location that displays `element`, or its row `row_index`, and otherwise differs least."""
    if element.index and not element.is_parameter(graph):
        is_token_statistic = len(element.index) < len(graph.shapes[element.layer])
        row_index = element.index if is_token_statistic else element.index[:-1]
    options = location.to_options() | ({"token": row_index[-1]} if row_index else {})
    is_final = element.layer in list_final_layers(graph)
    options["level"] = (
        EMBEDDING if element.layer in list_embedding_layers(graph) else OUTPUT if is_final else MODEL
    )
    for index, block in enumerate(find_blocks(graph)):
        is_key_or_value = options["level"] == MODEL and element.layer in graph[block.attention].inputs[1:3]
        if element.layer == block.attention:
            options |= {"level": HEAD, "block": index}
            if row_index and len(row_index) == 2:
                options["head"] = row_index[0]
            elif element.index:
                heads = get_attention(graph, block).heads
                options["head"] = element.index[1] * heads // graph.shapes[element.layer][1]
        elif element.layer in block.layers or is_key_or_value:
            options |= {"level": BLOCK, "block": index}
    return resolve_location(graph, options)
