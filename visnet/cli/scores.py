"""A model's scores on its data, as JSON fields and as text, for `visnet train` and `visnet evaluate`."""

from typing import TYPE_CHECKING, Any

from visnet.cli.common import print_table

if TYPE_CHECKING:
    from visnet.data.dataset import Dataset
    from visnet.model.model import Model
    from visnet.training.evaluation import Evaluation, MultiOutputEvaluation

MAX_PRINTED_CLASSES = 20
LOWEST_RECALL_COUNT = 10
"""How many classes are listed when there are more than MAX_PRINTED_CLASSES."""


def build_score_fields(model: Model, dataset: Dataset, evaluation: Evaluation | None) -> dict[str, Any]:
    from visnet.training.evaluation import MultiOutputEvaluation, TokenEvaluation

    fields: dict[str, Any] = {
        "target": dataset.encoding.source_target,
        "features": dataset.encoding.source_features or dataset.feature_names,
        "classes": dataset.class_names,
        "train_samples": len(dataset.train),
    }
    if evaluation is None:
        return fields | {"held_out": False, "test_accuracy": None, "test_samples": 0}
    fields |= {
        "held_out": evaluation.held_out,
        "measured_on": evaluation.measured_on,
        "test_accuracy": evaluation.accuracy,
        "test_loss": evaluation.loss,
        "test_samples": len(evaluation.samples),
    }
    if isinstance(evaluation, MultiOutputEvaluation):
        parts = _list_outputs(model, dataset, evaluation)
        return fields | {"outputs": {name: build_score_fields(*part) for name, part in parts.items()}}
    if isinstance(evaluation, TokenEvaluation):
        return fields | {
            "majority_baseline": evaluation.majority_baseline,
            "test_tokens": evaluation.target_count,
            "test_perplexity": evaluation.perplexity,
            "test_sequence_accuracy": evaluation.correct_sequence_count / len(evaluation.samples),
        }
    if model.encoding.is_forecast:
        fields["last_value_rmse"] = evaluation.compute_last_value_error(model.encoding)
    if evaluation.classifies:
        return fields | {"majority_baseline": evaluation.majority_baseline, "recall": evaluation.recall}
    return fields | {"test_r2": evaluation.r_squared, "test_rmse": evaluation.typical_error(model.encoding)}


def print_scores(model: Model, dataset: Dataset, evaluation: Evaluation, *, confusion: bool = False) -> None:
    """The summary line and, for a classifier, the baseline and a table by class."""
    from visnet.training.evaluation import MultiOutputEvaluation, TokenEvaluation

    if isinstance(evaluation, MultiOutputEvaluation):
        print(f"Total loss {evaluation.loss:.4g}, on {evaluation.measured_on}.")
        for name, part in _list_outputs(model, dataset, evaluation).items():
            print(f"\n{name}: ", end="")
            print_scores(*part, confusion=confusion)
        return
    print(_format_summary(model, evaluation))
    if model.encoding.is_forecast:
        error = evaluation.compute_last_value_error(model.encoding)
        print(f'Baseline error {error:.5g} (always "same as the last value").')
    elif isinstance(evaluation, TokenEvaluation):
        print(f"Both are per token. Perplexity {evaluation.perplexity:.4g}.")
        if model.encoding.sequence_length:
            counts = f"{evaluation.correct_sequence_count:,} of {len(evaluation.samples):,}"
            print(f"{counts} sequences are entirely correct.")
    elif names := dataset.class_names:
        majority_class = names[evaluation.class_counts.argmax()]
        print(f"Majority baseline {evaluation.majority_baseline:.2%} (always {majority_class}).\n")
        _print_class_table(evaluation, names, confusion=confusion)


def _list_outputs(
    model: Model, dataset: Dataset, evaluation: MultiOutputEvaluation
) -> dict[str, tuple[Model, Dataset, Evaluation]]:
    from dataclasses import replace

    from visnet.data.packed_matching import select_output_data

    return {
        name: (
            model.select_output(name),
            select_output_data(model, dataset, name),
            replace(each, held_out=evaluation.held_out, data_title=evaluation.data_title),
        )
        for name, each in evaluation.outputs.items()
    }


def _format_summary(model: Model, evaluation: Evaluation) -> str:
    if evaluation.classifies:
        score = f"accuracy {evaluation.accuracy:.2%} ({evaluation.right:,} of {evaluation.target_count:,})"
    else:
        r_squared_text = "" if evaluation.r_squared is None else f", R² {evaluation.r_squared:.4f}"
        score = f"root mean square error {evaluation.typical_error(model.encoding):.5g}{r_squared_text}"
    score += f", loss {evaluation.loss:.4g}"
    if evaluation.held_out:
        return f"Test {score}, on {evaluation.data_title}."
    return f"Unverified {score}, on {evaluation.measured_on}."


def _print_class_table(evaluation: Evaluation, names: tuple[str, ...], *, confusion: bool) -> None:
    import numpy as np

    recall, counts, indices = evaluation.recall, evaluation.class_counts, np.arange(len(names))
    assert recall is not None
    header, cells = ["class", "correct", "samples"], np.column_stack([evaluation.correct_counts, counts])
    if len(names) > MAX_PRINTED_CLASSES:
        indices = np.argsort(recall, kind="stable")[: min(LOWEST_RECALL_COUNT, np.count_nonzero(counts))]
        print(f"The {len(indices)} of {len(names):,} classes with the lowest recall:")
    elif confusion:
        header, cells = ["true \\ predicted", *names], evaluation.confusion(indices)
    rows = [[names[i], *map(str, cells[i]), evaluation.format_recall(i)] for i in indices.tolist()]
    print_table([[*header, "recall"], *rows], "<" + ">" * len(header))
