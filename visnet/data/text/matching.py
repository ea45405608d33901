"""Matches a model to token data: the data takes a trained model's vocabulary, and a new model the data's."""

from collections.abc import Callable
from dataclasses import replace

from visnet.arrays import format_shape
from visnet.data.dataset import Dataset
from visnet.data.options import DataOptions
from visnet.errors import require
from visnet.model.graph import Graph
from visnet.model.initializers import initialize_network
from visnet.model.language import get_context_length, is_language_model
from visnet.model.model import Model
from visnet.model.tokenizer import Tokenizer
from visnet.ops import Dense, Embedding, Unembedding


def attach_reloader(
    dataset: Dataset, build_for: Callable[[Tokenizer, int], Dataset], options: DataOptions
) -> Dataset:
    """`build_for` encodes the same text with another tokenizer and context length."""

    def reload_for_model(model: Model) -> Dataset | None:
        graph = model.network.graph
        if model.tokenizer is None or len(graph.input_shape) != 1:
            return None
        length = options.context if options.context and graph.sizes else get_context_length(model)
        if (model.tokenizer, (length,)) == (dataset.encoding.tokenizer, dataset.shape):
            return None
        return attach_reloader(build_for(model.tokenizer, length), build_for, options)

    return replace(dataset, reload_for_model=reload_for_model)


def adopt_vocabulary(model: Model, dataset: Dataset) -> Model:
    """For a model that is about to be reinitialized. Layers sized for another vocabulary are resized."""
    tokenizer, network = dataset.encoding.tokenizer, model.network
    if tokenizer is None or not network.graph.input_spec.is_integer:
        return model
    if model.tokenizer and tokenizer.vocabulary_size != _count_indices(network.graph):
        graph = _resize_vocabulary(network.graph, tokenizer.vocabulary_size, is_language_model(model))
        model = replace(model, network=initialize_network(graph))
    length = get_context_length(model)
    if tokenizer.padding_id is not None:  # More than the longest sample would only be padding.
        length = min(length, dataset.shape[0])
    encoding = replace(model.encoding, tokenizer=tokenizer, context_length=length)
    return replace(model, encoding=encoding, example=None)


def _resize_vocabulary(graph: Graph, size: int, resizes_output: bool) -> Graph:
    layers = [
        replace(layer, op=replace(layer.op, vocabulary_size=size))
        if isinstance(layer.op, Embedding) and layer.inputs[0] == graph.input.name
        else layer
        for layer in graph
    ]
    match layers[-1].op:
        case Dense() as dense if resizes_output:
            layers[-1] = replace(layers[-1], op=replace(dense, units=size))
        case Unembedding() as unembedding if resizes_output:
            layers[-1] = replace(layers[-1], op=replace(unembedding, vocabulary_size=size))
    return Graph(tuple(layers))


def _count_indices(graph: Graph) -> int | None:
    return graph.get_index_count(graph.input.name)


def check_token_input(model: Model, dataset: Dataset) -> None:
    """Raise VisnetError unless `model` takes the token ids of `dataset`, if it has any."""
    if (tokenizer := dataset.encoding.tokenizer) is None:
        return
    graph, size = model.network.graph, tokenizer.vocabulary_size
    layers = f"input T={dataset.shape[0]} int | embedding {size} 32"
    require(
        graph.input_spec.is_integer,
        f"{dataset.title} is text, but the network takes no token ids. Use one that starts with: {layers}",
    )
    require(
        model.tokenizer == tokenizer,
        f"The network {'has another vocabulary than' if model.tokenizer else 'has no tokenizer for'} "
        f"{dataset.title}. To train on it, start from new weights (--fresh).",
    )
    count = _count_indices(graph) or size
    require(
        size <= count,
        f"The network embeds {count:,} tokens, but {dataset.title} has {size:,}. Start it with: {layers}",
    )


def check_per_token_output(model: Model, dataset: Dataset) -> None:
    shape, count = model.network.graph.output_shape, dataset.outputs
    require(
        shape[:-1] == dataset.train.targets.shape[1:] and shape[-1] >= count,
        f"The network has {format_shape(shape)} outputs, but {dataset.title} needs "
        f"{format_shape((*dataset.train.targets.shape[1:], count))}: one for each token at each position. "
        f"Keep the time axis, and end the network with: dense {count} softmax",
    )
