"""Typed text as the current sample."""

import numpy as np

from visnet.arrays import Array
from visnet.data.text.prompts import encode_text_input, strip_padding
from visnet.data.text.vocabulary import pad_sequences
from visnet.errors import VisnetError
from visnet.model.engine import MAX_EAGER_GRADIENT_PARAMETERS
from visnet.model.engine.loss import IGNORED_TARGET
from visnet.model.engine.recorder import require_recordable
from visnet.model.language import get_context_length, is_language_model
from visnet.model.model import Model
from visnet.model.recording import Target
from visnet.progress import Progress
from visnet.workspace.sample import InputSample
from visnet.workspace.workspace import Workspace

JOB = "text input"


class TextInputController:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self.note = workspace.create_observable("")
        """What tokenizing the typed text changed, or why it is not the sample."""
        self.text = ""
        """The text of the last `set_text`."""
        self._typed_sample: InputSample | None = None
        workspace.sample.changed.connect(self._on_sample_changed)

    @property
    def is_typed(self) -> bool:
        """Whether the sample comes from the last `set_text`."""
        return self._workspace.sample.value is self._typed_sample

    def set_text(self, text: str) -> None:
        self.text, model, target = text, self._workspace.unbound_model, self._workspace.sample.value.target

        def tokenize(progress: Progress) -> tuple[InputSample, list[str]]:
            notes: list[str] = []
            ids = encode_text_input(model, text, notes.append)
            require_recordable(model.bind_sample(ids).network.graph)
            return _create_sample(model, ids, target), notes

        def apply_sample(result: tuple[InputSample, list[str]]) -> None:
            self._typed_sample, notes = result
            self._workspace.sample.set(result[0])
            self.note.set(" ".join(notes))

        def show_error(error: VisnetError) -> None:
            self.note.set(str(error))

        self._workspace.jobs.submit(JOB, tokenize, apply_sample, on_error=show_error)

    def append_token(self, token_id: int) -> None:
        """Beyond the context length, the first token is dropped."""
        model = self._workspace.model.value
        ids = np.append(strip_padding(model, self._workspace.sample.value.values), token_id)
        length = get_context_length(model)
        if len(ids) < length and not model.network.graph.sizes:
            ids = np.pad(
                ids, (0, length - len(ids)), constant_values=model.require_tokenizer().padding_id or 0
            )
        self._workspace.sample.set(_create_sample(model, ids[-length:], None))

    def replace_token(self, position: int, token_id: int) -> None:
        ids = self._workspace.sample.value.values.astype(np.int32)
        if position < len(ids):  # The text may have changed since the position was chosen.
            ids[position] = token_id
            self._workspace.sample.set(_create_sample(self._workspace.model.value, ids, None))

    def _on_sample_changed(self) -> None:
        if not self.is_typed:
            self._workspace.jobs.cancel(JOB)
            self.note.set("")


def _create_sample(model: Model, ids: Array, target: Target | None) -> InputSample:
    """The targets of a small language model are the text's own next tokens, for the backward pass."""
    if is_language_model(model):
        is_small = model.network.graph.count_parameters() <= MAX_EAGER_GRADIENT_PARAMETERS
        next_ids = pad_sequences([strip_padding(model, ids)[1:]], len(ids), IGNORED_TARGET)[0]
        target = next_ids if is_small and not model.encoding.sequence_length and next_ids.max() >= 0 else None
    return InputSample(ids.astype(np.float32), target)
