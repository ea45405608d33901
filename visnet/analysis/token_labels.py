"""The labels of a sequence's positions, and of a network's outputs."""

from visnet.arrays import Floats
from visnet.model.model import Model
from visnet.model.recording import Recording


def find_token_ids(recording: Recording, layer: str) -> Floats | None:
    """The id at each time index of `layer`, if an input has one for each."""
    graph = recording.network.graph
    length = graph.shapes[graph[layer].inputs[0] if graph[layer].op.is_recurrent else layer][0]
    for source in graph.inputs:
        is_candidate = graph.get_spec(source.name).is_integer and graph.shapes[source.name] == (length,)
        if is_candidate and (len(graph.inputs) == 1 or source in graph.find_required_layers(layer)):
            return recording.before[source.name]
    return None


def list_token_labels(model: Model, recording: Recording, layer: str) -> list[str]:
    """The token at each time index of `layer`. Empty without `find_token_ids`."""
    if (ids := find_token_ids(recording, layer)) is None:
        return []
    return model.tokenizer.list_labels(ids) if model.tokenizer else [f"id {each:.0f}" for each in ids]


def list_position_labels(model: Model, recording: Recording, layer: str) -> list[str]:
    """The tokens of `layer`, or else its time indices."""
    length = recording.network.graph.shapes[layer][0]
    return list_token_labels(model, recording, layer) or list(map(str, range(length)))


def get_output_label(model: Model, index: int) -> str:
    """The name of an index on the last axis of the network's output."""
    graph, tokenizer = model.network.graph, model.tokenizer
    count = graph.shapes[graph.output.name][-1]
    if len(model.class_names) == count:
        return model.class_names[index]
    if tokenizer and index < tokenizer.vocabulary_size <= count:
        return tokenizer.get_label(index)
    return f"{'id' if graph.get_index_count(graph.input.name) == count else 'class'} {index}"
