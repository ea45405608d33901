"""`visnet predict`: a model's output for an input."""

import argparse
import sys
from functools import cache, partial
from pathlib import Path

import numpy as np

from visnet.analysis.class_probabilities import (
    RankedClass,
    compute_class_probabilities,
    get_class_label,
    is_classifier,
    rank_classes,
)
from visnet.analysis.predictions import validate_output_path
from visnet.analysis.token_predictions import predict_tokens, predicts_tokens
from visnet.arrays import Array, Floats
from visnet.cli.common import (
    add_class_names_option,
    add_input_arguments,
    add_model_arguments,
    apply_class_names,
    load_model_argument,
    print_json,
    print_notes,
    print_table,
    read_input_argument,
    require_distinct_paths,
    show_progress_bar,
)
from visnet.cli.data_options import add_table_options, build_data_options
from visnet.data.images.imagenet import has_imagenet_output
from visnet.data.text.prompts import encode_text_input
from visnet.data.text.vocabulary import pad_sequences
from visnet.data.unlabeled import is_sample_collection
from visnet.errors import require
from visnet.formatting import format_count, shorten_float32
from visnet.model.answers import describe_pair_format, is_question_answerer, rank_answers
from visnet.model.language import (
    get_context_length,
    is_language_model,
    is_masked_word_model,
    reads_later_tokens,
)
from visnet.model.model import Model
from visnet.model.network import NO_NORMALIZATION
from visnet.workspace.scoring import concatenate_samples, number_samples, open_samples, score_samples

MAX_PRINTED_CLASSES = 20
"""A classifier with more classes lists only this many, the most probable first."""
DEFAULT_TOP_COUNT = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    add_input_arguments(parser)
    add_class_names_option(parser)
    parser.add_argument("--top", type=int, metavar="K", help="list the K most probable classes or tokens")
    parser.add_argument("--decimals", type=int, choices=range(10), default=3, metavar="N", help="default: 3")
    group = parser.add_argument_group("many samples", "X may also be a table or a directory of images.")
    group.add_argument(
        "--out", type=Path, metavar="FILE", help="write a row for each sample, as .csv or .npz"
    )
    group.add_argument(
        "--layer", action="append", default=[], metavar="NAME", help="also write its activations; repeatable"
    )
    add_table_options(group)


def run(arguments: argparse.Namespace) -> None:
    require(arguments.top is None or arguments.top >= 1, "--top must be at least 1.")
    require(
        not (arguments.json and (arguments.out or arguments.layer)), "--json takes neither --out nor --layer."
    )
    if arguments.out:
        require_distinct_paths(arguments, "out", "model", "input", "class_names")
        validate_output_path(arguments.out.expanduser())
    model = apply_class_names(load_model_argument(arguments), arguments.class_names)
    if arguments.out or arguments.layer or (arguments.input and is_sample_collection(arguments.input)):
        _report_samples(model, arguments)
        return
    if arguments.text is not None and is_language_model(model) and not model.network.graph.sizes:
        _report_fixed_length_prediction(model, arguments)
        return
    _report_batch(*read_input_argument(arguments, model), arguments)


def _report_samples(model: Model, arguments: argparse.Namespace) -> None:
    """Write a row for each sample to --out, or else as CSV to standard output."""
    warn = cache(print_notes)  # Prints each note once.
    with show_progress_bar() as progress:
        if arguments.text is None:
            options = build_data_options(arguments)
            model, samples = open_samples(model, arguments.input, warn, options, progress)
        else:
            model, batch = read_input_argument(arguments, model)
            samples = number_samples(batch)
        if arguments.json:
            batch = concatenate_samples(samples)
            _report_batch(model.bind_sample(batch[0]), batch, arguments, {"identifiers": samples.identifiers})
            return
        predictions = score_samples(
            model, samples, layers=arguments.layer, top=arguments.top, progress=progress
        )
        if arguments.out:
            predictions.save(arguments.out, progress)
    print_notes(*predictions.notes)
    if arguments.out:
        print_notes(f"Saved {format_count(len(predictions), 'row')} to {arguments.out}.")
    else:
        predictions.write_csv(sys.stdout.buffer)


def _report_batch(
    model: Model, batch: Array, arguments: argparse.Namespace, json_fields: dict[str, object] | None = None
) -> None:
    if predicts_tokens(model):
        _report_tokens(model, batch, arguments)
        return
    if is_question_answerer(model):
        _report_answers(model, batch, arguments)
        return
    results, is_single = {}, len(model.network.graph.outputs) == 1
    for name, outputs in model.predict_outputs(batch).items():
        single = model.select_output(name)
        top_count = arguments.top if is_single or is_classifier(single) else None
        results[name] = single, outputs, _rank_outputs(single, outputs, top_count)
    if arguments.json:
        fields = {name: _build_json_fields(*result) for name, result in results.items()}
        result_fields: dict[str, object] = fields.popitem()[1] if is_single else {"outputs": fields}
        print_json((json_fields or {}) | result_fields)
        return
    for index, (name, result) in enumerate(results.items()):
        print(end="" if is_single else "\n" * (index > 0) + f"{name}:\n")
        _print_output(*result, arguments)


def _report_fixed_length_prediction(model: Model, arguments: argparse.Namespace) -> None:
    """A shorter text is padded at its end, which changes no earlier output of a causal model."""
    ids = encode_text_input(model, arguments.text, print_notes, allow_shorter=not reads_later_tokens(model))
    batch = pad_sequences([ids], get_context_length(model), 0)
    outputs = model.predict_batch(batch).take(range(len(ids)), 1 + model.axes.output_channels_first)
    result = model, outputs, _rank_outputs(model, outputs, arguments.top)
    if arguments.json:
        print_json(_build_json_fields(*result))
    else:
        _print_output(*result, arguments)


def _report_answers(model: Model, batch: Array, arguments: argparse.Namespace) -> None:
    outputs, count = model.predict_batch(batch), arguments.top or DEFAULT_TOP_COUNT
    rankings = [rank_answers(model, ids, row, count) for ids, row in zip(batch, outputs, strict=True)]
    if arguments.json:
        print_json({"output": outputs, "answers": [[each._asdict() for each in row] for row in rankings]})
        return
    require(all(rankings), describe_pair_format(model))
    for index, answers in enumerate(rankings):
        print(end="\n" * (index > 0))
        print_table([(each.text, f"{each.probability:.{arguments.decimals}f}") for each in answers], "<>")


def _report_tokens(model: Model, batch: Array, arguments: argparse.Namespace) -> None:
    """A masked-word model's replacements for each mask, or a token classifier's class of each token."""
    tokenizer, is_masked, outputs = (
        model.require_tokenizer(),
        is_masked_word_model(model),
        model.predict_batch(batch),
    )
    count = arguments.top or (DEFAULT_TOP_COUNT if is_masked or arguments.json else 1)
    samples = [(ids, predict_tokens(model, ids, row, count)) for ids, row in zip(batch, outputs, strict=True)]
    if arguments.json:
        tokens = [
            [
                {
                    "position": each.position,
                    "token": tokenizer.get_text(ids[each.position]),
                    "top": [_to_json(model, ranked) for ranked in each.ranking],
                }
                for each in predictions
            ]
            for ids, predictions in samples
        ]
        first_masks = {"top": [row[0]["top"] if row else [] for row in tokens]} if is_masked else {}
        print_json({"output": outputs, "tokens": tokens} | first_masks)
        return
    for index, (ids, predictions) in enumerate(samples):
        missing = "token" if tokenizer.mask_id is None else tokenizer.get_text(tokenizer.mask_id)
        require(bool(predictions), f"The input has no {missing}, so there is nothing to predict.")
        labels = tokenizer.list_labels(ids)
        rows = [
            (
                "" if rank else labels[each.position],
                ranked.name,
                f"{ranked.probability:.{arguments.decimals}f}",
            )
            for each in predictions
            for rank, ranked in enumerate(each.ranking)
        ]
        print(end="\n" * (index > 0))
        print_table(rows, "<<>")


def _build_json_fields(model: Model, outputs: Floats, rankings: list[list[RankedClass]]) -> dict[str, object]:
    classes = _get_predicted_classes(model, outputs.reshape(len(outputs), -1))
    fields = {"class": classes, "top": [[_to_json(model, each) for each in row] for row in rankings]}
    return {"output": outputs} | {key: value for key, value in fields.items() if value}


def _print_output(
    model: Model, outputs: Floats, rankings: list[list[RankedClass]], arguments: argparse.Namespace
) -> None:
    rows = outputs.reshape(len(outputs), -1)
    classes = _get_predicted_classes(model, rows)
    if rankings and (arguments.top or _is_ranked_by_default(model)):
        for index, ranking in enumerate(rankings):
            print(end="\n" * (index > 0))
            print_table([(each.name, f"{each.probability:.{arguments.decimals}f}") for each in ranking], "<>")
    elif len(rows) == 1 and len(model.class_names) == rows.shape[1]:
        _print_classes(model, rows[0], arguments.decimals)
    else:
        for index, row in enumerate(rows):
            numbers = ", ".join(f"{shorten_float32(value):.{arguments.decimals}f}" for value in row)
            print(f"{numbers}  {classes[index]}" if classes else numbers)


def _is_ranked_by_default(model: Model) -> bool:
    """For models of text or photos, the top probabilities say more than the raw outputs."""
    return (
        model.tokenizer is not None
        or model.encoding.image_transform is not None
        or has_imagenet_output(model)
    )


def _rank_outputs(model: Model, outputs: Floats, count: int | None) -> list[list[RankedClass]]:
    """Empty for a regression. Giving a `count` declares that unnamed linear outputs are logits."""
    shape, encoding = model.network.graph.output_shape, model.encoding
    may_be_logits = outputs[0].size == shape[-1] > 1 and encoding.target_scaling == NO_NORMALIZATION
    if is_language_model(model) and model.axes.output_channels_first:
        outputs = np.moveaxis(outputs, 1, -1)
    has_classes = is_classifier(model) or is_language_model(model) or (count and may_be_logits)
    distributions = [compute_class_probabilities(model, row) for row in outputs] if has_classes else []
    rankings = [
        rank_classes(each, count or DEFAULT_TOP_COUNT, partial(get_class_label, model))
        for each in distributions
        if each is not None
    ]
    require(bool(rankings) or not count, "--top needs outputs that are class probabilities or logits.")
    return rankings


def _to_json(model: Model, ranked: RankedClass) -> dict[str, object]:
    """Programs get a token's own text, and not its label."""
    is_token = is_language_model(model) or is_masked_word_model(model)
    name = model.require_tokenizer().get_text(ranked.index) if is_token else ranked.name
    return {"index": ranked.index, "class": name, "probability": ranked.probability}


def _get_predicted_classes(model: Model, rows: Floats) -> list[str]:
    if not model.class_names:
        return []
    threshold = 0.5 if model.network.graph.output.activation.name == "sigmoid" else 0
    class_indices = rows.argmax(axis=1) if rows.shape[1] > 1 else (rows[:, 0] > threshold).astype(int)
    return [model.class_names[index] for index in class_indices]


def _print_classes(model: Model, row: Floats, decimals: int) -> None:
    indices = range(len(row)) if len(row) <= MAX_PRINTED_CLASSES else np.argsort(-row)[:MAX_PRINTED_CLASSES]
    table = [
        (
            model.class_names[i],
            f"{shorten_float32(row[i]):.{decimals}f}",
            "<- predicted" if i == row.argmax() else "",
        )
        for i in indices
    ]
    print_table(table, "<><")
