"""Formats the dialog's title, summary and notes."""

import re
from pathlib import Path

from visnet.arrays import format_shape
from visnet.data.names import format_names
from visnet.data.open import BUILT_IN_TITLES
from visnet.formatting import format_count
from visnet.model.architecture_text import format_architecture
from visnet.workspace.data_import import DataPreview, DatasetLocation, SuggestedModel

_FLAGS = re.compile(r" \(--[a-z -]+\)")


def strip_cli_flags(message: str) -> str:
    """Remove command-line flags from `message`, since the dialog has a control for each."""
    return _FLAGS.sub("", message)


def format_title(source: DatasetLocation) -> str:
    return source.name if isinstance(source, Path) else BUILT_IN_TITLES.get(source, "Open Data")


def format_summary(preview: DataPreview) -> str:
    parts = []
    if dataset := preview.dataset:
        inputs = (
            format_count(dataset.shape[0], "token" if dataset.encoding.tokenizer else "input")
            if len(dataset.shape) == 1
            else format_shape(dataset.shape)
        )
        parts += [f"{len(dataset.train):,} samples to train on, {len(dataset.test):,} to test on", inputs]
    if preview.table_preview:
        parts.append(preview.table_preview.format_description)
    return " · ".join(parts)


def format_notes(preview: DataPreview, suggestion: SuggestedModel | None) -> str:
    if preview.dataset is None:
        return strip_cli_flags(preview.error)
    lines = []
    if preview.class_counts:
        pairs = zip(preview.dataset.class_names, preview.class_counts, strict=True)
        lines.append(f"Classes: {format_names([f'{name[:28]} ({count:,})' for name, count in pairs])}.")
    lines += suggestion.notes if suggestion else ()
    # A pretrained network reads the data again, at its own size.
    current = suggestion.dataset if suggestion and suggestion.kind == "fine-tuned" else preview.dataset
    lines += [note for note in preview.dataset.notes if note in current.notes]
    if preview.mismatch_reason:
        # The rest of the message is advice for the command line.
        lines.append(
            "The current network does not match this data. "
            f"{preview.mismatch_reason.split('. ')[0].rstrip('.')}."
        )
    return strip_cli_flags("\n".join(lines))


def format_suggestion(suggestion: SuggestedModel) -> str:
    match suggestion.kind:
        case "open":
            return f"Current network: {suggestion.model.title}"
        case "fine-tuned":
            class_count = len(suggestion.model.class_names)
            return f"Fine-tune: the current network, frozen, with a new head for {class_count:,} classes"
        case "reinitialized":
            return "Current architecture, with reinitialized weights"
        case "new":
            return f"New network: {format_architecture(suggestion.model.network.graph)}"
