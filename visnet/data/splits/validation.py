"""Keeps a model's validation samples apart from the samples that its weights were trained on."""

from dataclasses import replace

from visnet.data.dataset import Dataset, Samples
from visnet.data.splits.assignment import hash_multiset
from visnet.data.splits.bloom import build_filter, contains_all
from visnet.data.splits.holdout import identify_train_split, is_training_data
from visnet.errors import require
from visnet.model.model import Model
from visnet.model.provenance import UNTRAINED, Provenance


def verify_validation(model: Model, dataset: Dataset, validation: Samples) -> bool:
    """Whether the weights are known not to have been trained on `validation`. Raises if they were."""
    provenance = model.state.provenance
    if not len(validation):
        return False
    if provenance.validation_filter and contains_all(provenance.validation_filter, hash_multiset(validation)):
        return provenance.is_validation_unseen
    require(
        not is_training_data(model, dataset),
        "These weights were already trained on the rows that would be set aside for validation, and would "
        "score too well. Start from new weights with no layer frozen (Reset, or --fresh), or go on without "
        "validation and early stopping (--validation-fraction 0).",
    )
    if provenance.built_in_splits == UNTRAINED.built_in_splits:
        return True
    return provenance.built_in_splits is not None and identify_train_split(dataset) is not None


def record_validation(provenance: Provenance, validation: Samples, *, is_unseen: bool) -> Provenance:
    """`provenance` after a run that sets `validation` aside, and trains on every other training sample."""
    validation_filter = build_filter(hash_multiset(validation)) if len(validation) else None
    return replace(provenance, validation_filter=validation_filter, is_validation_unseen=is_unseen)
