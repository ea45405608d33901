"""Inferring the architecture of a weights-only file. Nothing opens until the user confirms it."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from visnet.data.compatibility import match_model_and_data
from visnet.data.dataset import Dataset
from visnet.data.normalization import with_normalization
from visnet.data.options import DEFAULT_OPTIONS, DataOptions
from visnet.errors import Cancelled, VisnetError
from visnet.formats.checkpoints.checkpoint import Checkpoint
from visnet.formats.inference.assign import WeightAssignment, assign_weights
from visnet.formats.inference.normalization import infer_normalization
from visnet.formats.inference.proposal import ArchitectureProposal
from visnet.formats.inference.rank import EvaluationSet, Ranking, ScoredCandidate
from visnet.formats.inference.search import rank_architectures
from visnet.formats.open import MissingArchitectureError, load_checkpoint_weights
from visnet.formats.readers import read_model_file
from visnet.model.architecture_text import format_architecture
from visnet.model.model import Model
from visnet.model.network import Normalization
from visnet.progress import Progress
from visnet.workspace.documents import DocumentController
from visnet.workspace.input_normalization import NormalizationController
from visnet.workspace.loading import DataSource, LoadedDocument, open_data_source
from visnet.workspace.observable import Observable
from visnet.workspace.workspace import Workspace

FIT_JOB, SCORE_JOB, RANK_JOB, LOAD_WEIGHTS_JOB = (
    "assign weights",
    "score architecture",
    "rank architectures",
    "load weights",
)


@dataclass(frozen=True, eq=False)
class ArchitectureChoice:
    """An architecture and an input normalization for the file."""

    text: str = ""
    normalization: Normalization | None = None
    """None until the user or a ranking has chosen one."""
    proposal: ArchitectureProposal | None = None
    """The proposal before any editing, which lists the guessed parts of `text`."""
    is_user_edited: bool = False
    """If set, a ranking does not replace this choice."""
    class_names: tuple[str, ...] = ()
    """Set if a ranking guessed another order of the classes than the data's."""


class InferenceController:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._jobs = workspace, workspace.jobs
        self.request: Observable[MissingArchitectureError | None] = workspace.create_observable(None)
        self.is_review = False
        """Whether the file is the open model's own, so that no prompt about unsaved work was shown yet."""
        self.choice = workspace.create_observable(ArchitectureChoice())
        self.assignment: Observable[WeightAssignment | VisnetError | None] = workspace.create_observable(None)
        self.score: Observable[ScoredCandidate | VisnetError | None] = workspace.create_observable(None)
        """The score of `choice` on the dataset."""
        self.dataset: Observable[Dataset | None] = workspace.create_observable(None)
        """As loaded, before matching to any model."""
        self.ranking: Observable[Ranking | VisnetError | None] = workspace.create_observable(None)
        self.loaded_model: Observable[Model | None] = workspace.create_observable(None)
        """The open model with the file's weights, if their shapes match."""
        workspace.opened.connect(self.dismiss)

    @property
    def checkpoint(self) -> Checkpoint:
        assert self.request.value is not None
        return self.request.value.checkpoint

    def open_request(self, request: MissingArchitectureError) -> None:
        proposal, model = request.proposal, self._workspace.model.value
        self._start_request(
            request, ArchitectureChoice(proposal.to_text("\n") if proposal else "", None, proposal), False
        )
        self._jobs.submit(
            LOAD_WEIGHTS_JOB,
            lambda _: load_checkpoint_weights(model, request.checkpoint),
            self.loaded_model.set,
            on_error=lambda _: None,
        )

    def review_file(self, path: Path) -> None:
        """Reopen the inference for the open model's file, starting from its current architecture."""
        model, dataset = self._workspace.model.value, self._workspace.dataset.value
        text = (model.given_architecture or format_architecture(model.network.graph)).replace(" | ", "\n")
        normalization = model.network.normalization if model.scaling_known else None

        def read_request(progress: Progress) -> MissingArchitectureError:
            content = read_model_file(path, progress)
            if isinstance(content, Model):
                raise VisnetError(f"{path.name} now holds its own architecture. Open it again.")
            return MissingArchitectureError(content)

        def show_request(request: MissingArchitectureError) -> None:
            self._start_request(
                request, ArchitectureChoice(text, normalization, request.proposal, is_user_edited=True), True
            )
            if dataset is not None:
                self.attach_dataset(dataset)

        self._jobs.submit("open", read_request, show_request, activity="Opening")

    def dismiss(self) -> None:
        for key in (FIT_JOB, SCORE_JOB, RANK_JOB, LOAD_WEIGHTS_JOB):
            self._jobs.cancel(key)
        for observable in (
            self.request,
            self.assignment,
            self.score,
            self.dataset,
            self.ranking,
            self.loaded_model,
        ):
            observable.set(None)

    def set_text(self, text: str) -> None:
        self._apply_choice(replace(self.choice.value, text=text, is_user_edited=True))

    def set_normalization(self, normalization: Normalization) -> None:
        self._apply_choice(replace(self.choice.value, normalization=normalization, is_user_edited=True))

    def select_candidate(self, candidate: ScoredCandidate) -> None:
        assert candidate.proposal is not None
        ranking = self.ranking.value
        is_reordered = isinstance(ranking, Ranking) and ranking.data_order_score is not None
        self._apply_choice(
            ArchitectureChoice(
                candidate.proposal.to_text("\n"),
                candidate.model.network.normalization,
                candidate.proposal,
                class_names=candidate.model.class_names if is_reordered else (),
            )
        )

    def attach_dataset(self, data: DataSource, options: DataOptions = DEFAULT_OPTIONS) -> None:
        """Open labeled data, and rank the candidate architectures on it."""
        read = partial(open_data_source, data, options)
        self._jobs.submit(
            RANK_JOB, read, self._start_ranking, activity="Opening data", on_error=self.ranking.set
        )

    def confirm(self) -> None:
        checkpoint, choice, dataset = self.checkpoint, self.choice.value, self.dataset.value

        def build_document(progress: Progress) -> LoadedDocument:
            loaded = LoadedDocument(
                _build_model(checkpoint, assign_weights(checkpoint, choice.text), choice),
                path=checkpoint.path.resolve(),
            )
            if dataset is None:
                return loaded
            try:
                model, matched = match_model_and_data(loaded.model, dataset)
            except VisnetError as error:
                return replace(loaded, notes=(f"Its data was not opened. {error}",))
            return replace(loaded, model=model, dataset=matched, notes=matched.notes)

        self._jobs.submit(
            "open",
            build_document,
            self._workspace.get_controller(DocumentController).replace_document,
            activity="Opening",
        )

    def load_into_open_model(self) -> None:
        if model := self.loaded_model.value:
            self.dismiss()
            self._workspace.get_controller(NormalizationController).load_weights(model)

    def _start_request(
        self, request: MissingArchitectureError, choice: ArchitectureChoice, is_review: bool
    ) -> None:
        self.dismiss()
        self.is_review = is_review
        self._workspace.notification.set(None)
        self.request.set(request)
        self._apply_choice(choice)

    def _apply_choice(self, choice: ArchitectureChoice) -> None:
        checkpoint = self.checkpoint
        self._jobs.cancel(SCORE_JOB)
        self.choice.set(choice)
        self.score.set(None)
        self._jobs.submit(
            FIT_JOB,
            lambda _: assign_weights(checkpoint, choice.text),
            self._on_weights_assigned,
            on_error=self.assignment.set,
        )

    def _on_weights_assigned(self, assignment: WeightAssignment) -> None:
        self.assignment.set(assignment)
        checkpoint, choice, dataset = self.checkpoint, self.choice.value, self.dataset.value
        if dataset is None:
            return

        def score_choice(progress: Progress) -> ScoredCandidate:
            model, matched = match_model_and_data(_build_model(checkpoint, assignment, choice), dataset)
            model, _ = infer_normalization(model, matched, progress)
            return ScoredCandidate(
                model, EvaluationSet(matched, assignment.graph).evaluate_model(model, progress), "", 0
            )

        self._jobs.submit(SCORE_JOB, score_choice, self.score.set, on_error=self.score.set)

    def _start_ranking(self, dataset: Dataset) -> None:
        checkpoint = self.checkpoint
        self.ranking.set(None)
        self.dataset.set(dataset)
        self._apply_choice(self.choice.value)

        def on_cancelled() -> None:
            if self.dataset.value is dataset:
                self.ranking.set(VisnetError("The ranking was stopped. Choose the data again to restart it."))

        def compute_ranking(progress: Progress) -> Ranking:
            try:
                return rank_architectures(checkpoint, dataset, progress)
            except Cancelled:
                self._jobs.post(on_cancelled)
                raise

        self._jobs.submit(
            RANK_JOB,
            compute_ranking,
            self._on_ranked,
            activity="Ranking architectures",
            on_error=self.ranking.set,
        )

    def _on_ranked(self, ranking: Ranking) -> None:
        self.ranking.set(ranking)
        if ranking.best.beats_chance and not self.choice.value.is_user_edited:
            self.select_candidate(ranking.best)


def _build_model(checkpoint: Checkpoint, assignment: WeightAssignment, choice: ArchitectureChoice) -> Model:
    model = assignment.build_model(checkpoint.title)
    if len(choice.class_names) == max(2, model.network.graph.output_shape[-1]):
        model = replace(model, class_names=choice.class_names)
    return model if choice.normalization is None else with_normalization(model, choice.normalization)
