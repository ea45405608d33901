"""The event that says why the workspace's model changed."""

from dataclasses import dataclass
from enum import Enum, auto

from visnet.data.dataset import Dataset
from visnet.model.model import Model


class ChangeReason(Enum):
    OPEN = auto()
    """Another document replaced the open one."""
    PAGE_TURN = auto()
    """Another model of the same lesson replaced the open one."""
    DATASET = auto()
    """The dataset was replaced. The model was matched to it, created for it, or left as it is."""
    SYNTHETIC_DATA = auto()
    """Of undo entries only: a setting of a synthetic dataset changed. The event's reason is DATASET."""
    RELOAD = auto()
    """The model's file changed on disk."""
    NORMALIZATION_INFERENCE = auto()
    TRAINING = auto()
    """A training run reported a model."""
    REWIND = auto()
    """Another checkpoint, or the latest weights, are displayed. The document did not change."""
    EDIT = auto()
    """A change by the user that has no more specific reason."""
    ARCHITECTURE = auto()
    """The architecture editor applied its draft."""
    OPTIMIZER_STEP = auto()
    """The user applied one update for the displayed sample."""
    UNDO = auto()
    REDO = auto()

    @property
    def is_opening(self) -> bool:
        """Whether the new model starts with an empty undo stack."""
        return self in (ChangeReason.OPEN, ChangeReason.PAGE_TURN)

    @property
    def is_undo_or_redo(self) -> bool:
        return self in (ChangeReason.UNDO, ChangeReason.REDO)


@dataclass(frozen=True, eq=False)
class ModelChanged:
    """The reason for a change, and the values before it. The workspace holds the new ones."""

    reason: ChangeReason
    previous_model: Model
    """The model that was displayed."""
    previous_document_model: Model
    previous_dataset: Dataset | None
