"""Activation patching: run a corrupted prompt, with one activation taken from the clean prompt's run."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from visnet.analysis.heads import count_heads
from visnet.analysis.logit_lens import compute_lens_logits, find_output_layers
from visnet.analysis.logit_target import LogitTarget, get_last_position, get_logits, resolve_target
from visnet.analysis.transformer_structure import find_blocks, list_stream_layers
from visnet.analysis.view_input import ViewInput
from visnet.arrays import Array, Floats, Indices
from visnet.data.text.prompts import encode_text_input, strip_padding
from visnet.errors import require
from visnet.formatting import format_count
from visnet.model import engine
from visnet.model.graph import Graph, Layer
from visnet.model.model import Model
from visnet.model.network import Network
from visnet.model.recording import Recording
from visnet.ops import Identity, Input
from visnet.progress import Progress, ignore_progress, scale_progress

STREAM, ATTENTION, MLP, HEADS = SITES = "stream", "attention", "mlp", "heads"
MAX_TOKEN_COUNT = 128
MAX_BATCH_ROWS = 512
"""The tokens of all the runs between two progress reports."""
MIN_RELATIVE_GAP = 1e-4
"""A smaller difference between the two prompts' targets, relative to the logits, may be rounding error."""


@dataclass(frozen=True, eq=False)
class Patching:
    site: str
    target: LogitTarget
    clean: Recording
    corrupted: Recording
    clean_logit: float
    corrupted_logit: float
    """The target's value for each prompt, at the last position."""
    layers: tuple[str, ...]
    recovery: Array
    """[layer, token or head]: (patched - corrupted) / (clean - corrupted)."""


def list_sites(graph: Graph) -> list[str]:
    has_mlps = all(len(block.branches) > 1 for block in find_blocks(graph))
    return [site for site in SITES if site != MLP or has_mlps]


def _list_patched_layers(graph: Graph, site: str) -> list[str]:
    blocks = find_blocks(graph)
    if site == STREAM:
        return list_stream_layers(blocks)
    if site == HEADS:
        return [block.attention for block in blocks]
    return [block.branches[-1 if site == MLP else 0].layers[-1] for block in blocks]


def patch_activations(
    model: Model,
    clean_sample: Floats,
    corrupted_sample: Floats,
    site: str = STREAM,
    answer: str | int = "",
    versus: str | int = "",
    progress: Progress = ignore_progress,
) -> Patching:
    """Without `versus`, it is the corrupted prompt's prediction, unless that is the answer too."""
    sites = list_sites(model.network.graph)
    require(site in sites, f"The site '{site}' must be one of: {', '.join(sites)}.")
    require(
        clean_sample.shape == corrupted_sample.shape,
        f"The input has {format_count(len(clean_sample), 'token')} and the corrupted prompt has "
        f"{len(corrupted_sample):,}. Patching needs the same number in both.",
    )
    require(
        not np.array_equal(clean_sample, corrupted_sample),
        "Change a word of the corrupted prompt below, so that the answer changes, and press Enter.",
    )
    graph = model.bind_sample(clean_sample).network.graph
    layers, position = _list_patched_layers(graph, site), get_last_position(graph)
    length = max(graph.shapes[name][0] for name in layers)
    require(
        site == HEADS or length <= MAX_TOKEN_COUNT,
        f"Patching by token takes up to {MAX_TOKEN_COUNT} tokens, and the input has {length:,}.",
    )
    clean, corrupted = (
        engine.record(model.network, sample, progress=progress) for sample in (clean_sample, corrupted_sample)
    )
    clean_logits, corrupted_logits = get_logits(clean, position), get_logits(corrupted, position)
    target = resolve_target(model, clean_logits, answer, versus)
    if target.versus is None and corrupted_logits.argmax() != target.answer:
        target = replace(target, versus=int(corrupted_logits.argmax()))
    high, low = float(target.evaluate(clean_logits)), float(target.evaluate(corrupted_logits))
    require(
        abs(high - low) > MIN_RELATIVE_GAP * float(np.abs(clean_logits).max()),
        f"The {target.format_name(model)} is {high:.4g} for both prompts, so there is nothing to recover.",
    )
    head_counts = count_heads(graph)
    recovery = np.zeros((len(layers), max(head_counts) if site == HEADS else length))
    for row, name in enumerate(layers):
        token_count, width = graph.shapes[name]
        column_indices = (
            np.arange(width) * head_counts[row] // width if site == HEADS else np.arange(token_count)[:, None]
        )
        row_progress = scale_progress(progress, "Patching activations", row / len(layers), 1 / len(layers))
        for columns, logits in _iter_patched_logits(clean, corrupted, name, column_indices, row_progress):
            recovery[row, columns] = (target.evaluate(logits) - low) / (high - low)
    return Patching(site, target, clean, corrupted, high, low, tuple(layers), recovery)


def _iter_patched_logits(
    clean: Recording, corrupted: Recording, layer: str, column_indices: Indices, progress: Progress
) -> Iterator[tuple[Indices, Floats]]:
    """Yield batches of columns, with the last position's logits when each is patched in `layer`.

    `column_indices` broadcasts to each element's column. Those that are equal in both runs are skipped.
    """
    source, destination = clean.after[layer], corrupted.after[layer]
    changed = np.unique(np.broadcast_to(column_indices, source.shape)[source != destination])
    network = _extract_downstream_network(corrupted.network, layer)
    graph, has_output_layers = network.graph, bool(find_output_layers(corrupted.network.graph))
    other_inputs = [corrupted.after[each.name] for each in graph.inputs[1:]]
    batch_size = max(1, min(MAX_BATCH_ROWS // len(source), len(changed)))
    for start in range(0, len(changed), batch_size):
        batch_progress = scale_progress(progress, "", start / len(changed), 0)
        batch_progress("", None)
        columns = changed[start : start + batch_size]
        variants = (np.where(column_indices == column, source, destination) for column in columns)
        batch = np.stack([graph.input_packing.pack((values, *other_inputs)) for values in variants])
        outputs = engine.predict(
            network, batch, pre_activation=not has_output_layers, progress=batch_progress
        )
        rows = outputs.reshape(len(batch), -1, outputs.shape[-1])[:, -1]
        yield columns, compute_lens_logits(corrupted.network, rows) if has_output_layers else rows


def _extract_downstream_network(network: Network, start: str) -> Network:
    """The layers that depend on `start`, with an input for it and for each other layer that they read.

    It ends before any position-wise output layers, which need to run for one position only.
    """
    graph, changed = network.graph, {start}
    end = find_blocks(graph)[-1].output if find_output_layers(graph) else graph.output.name
    layers: list[Layer] = []
    for layer in graph.find_required_layers(end):
        if changed.intersection(layer.inputs):
            changed.add(layer.name)
            layers.append(replace(layer, ties=()))
    layers = layers or [Layer(f"{start} copy", Identity(), (start,))]
    sources = {source for layer in layers for source in layer.inputs} - changed
    inputs = (Layer(name, Input(graph.shapes[name])) for name in (start, *sorted(sources)))
    return Network(Graph((*inputs, *layers)), {name: network.weights[name] for name in changed - {start}})


def format_sample_text(view_input: ViewInput) -> str:
    """The sample as a text that gives the same ids, with its special tokens if those are needed."""
    model, tokenizer = view_input.model, view_input.model.require_tokenizer()
    if view_input.values is None:
        return ""
    ids = strip_padding(model, view_input.values)
    complete = str(tokenizer.backend.decode(ids.tolist(), skip_special_tokens=False))
    text = complete if np.array_equal(tokenizer.encode(complete), ids) else tokenizer.decode(ids)
    return text.replace("\n", "↵")


def compute_patching(view_input: ViewInput, progress: Progress) -> Patching:
    model, options, clean = view_input.model, view_input.options, view_input.values
    assert clean is not None
    text, notes = str(options["corrupted"]).replace("↵", "\n"), list[str]()
    corrupted = encode_text_input(model, text, notes.append).astype(np.float32) if text else clean
    require(not notes, " ".join(notes))
    answer, versus = str(options["answer"]), str(options["versus"])
    return patch_activations(model, clean, corrupted, str(options["site"]), answer, versus, progress)
