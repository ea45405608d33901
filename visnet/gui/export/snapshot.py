"""The input of an export: a lesson page, which holds a window's full state, and its computed values."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice

from visnet.analysis import neuron_responses
from visnet.analysis.view_input import RunPath, RunSummary, ViewInput
from visnet.analysis.view_state import ViewOptions, ViewState
from visnet.errors import require
from visnet.explanation.document import Explanation
from visnet.explanation.explainer import Explainer
from visnet.explanation.renaming import apply_textbook_names
from visnet.explanation.steps import Phase, Step
from visnet.explanation.timeline import PlaybackPosition, Timeline
from visnet.explanation.update import WeightUpdate, compute_weight_update
from visnet.formats.visnet.lesson import LessonPage, ModelWithData
from visnet.gui.analysis.plotting import Figure
from visnet.gui.canvas.drawing import Drawing
from visnet.gui.theme import LIGHT, Theme
from visnet.model import engine
from visnet.model.element import ElementRef
from visnet.model.model import Model
from visnet.model.network import Network
from visnet.model.recording import Recording

MAX_STEP_COUNT = 1000


@dataclass(frozen=True, eq=False)
class ExportSnapshot:
    page: LessonPage
    theme: Theme = LIGHT
    has_input: bool = True
    """If False, only the architecture and the weights can be shown."""
    start_network: Network | None = None
    """The weights at the start of the window's run."""
    requested_options: ViewOptions = field(default_factory=dict)
    """Values for the exported view's controls, which are validated and replace those of the page."""
    run_paths: tuple[RunPath, ...] = ()
    runs: tuple[RunSummary, ...] = ()
    figures: dict[str, tuple[Step | None, Figure]] = field(default_factory=dict, init=False)
    """Each view's last figure, with its step. The slides of a page share them."""

    @property
    def model(self) -> Model:
        return self.page.bound_model

    @property
    def view_state(self) -> ViewState:
        return self.page.state.view_state

    @property
    def decimals(self) -> int:
        return self.view_state.decimals

    @property
    def view_input(self) -> ViewInput:
        """Without a recording, and without any view's options."""
        return ViewInput(
            self.model,
            self.page.setup.dataset,
            values=self.page.values,
            target=self.page.target,
            run_paths=self.run_paths,
            runs=self.runs,
            textbook_names=self.view_state.textbook_names,
            selection=self.view_state.selection,
        )

    @cached_property
    def recording(self) -> Recording:
        require(self.has_input, "There is no input to compute from. Give one with --input.")
        page, model = self.page, self.model
        return engine.record(
            model.network,
            page.values,
            target=page.target,
            loss=model.recipe.loss,
            dropout_seed=page.state.dropout_seed,
        )

    @cached_property
    def timeline(self) -> Timeline:
        return Timeline(self.model.network.graph, self.recording.gradients is not None)

    @cached_property
    def step(self) -> Step | None:
        step_ref = self.page.state.step_ref
        return step_ref.find_step(self.timeline) if step_ref else None

    def list_steps(self) -> list[Step]:
        """List the steps that repeated Step Forward visits."""
        steps = list(
            islice(
                self.timeline.iterate_steps(self.timeline.first_step, self.page.state.granularity),
                MAX_STEP_COUNT + 1,
            )
        )
        require(
            len(steps) <= MAX_STEP_COUNT,
            f"That is over {MAX_STEP_COUNT:,} steps. Step by channel or by layer.",
        )
        return steps

    def apply_update(self) -> ExportSnapshot:
        """Return the snapshot with the weights and optimizer state that follow its update step."""
        model = replace(self.model, network=self._update.after.network, state=self._update.new_state)
        return replace(self, page=replace(self.page, setup=ModelWithData(model, self.page.setup.dataset)))

    def build_drawing(
        self,
        position: PlaybackPosition | None,
        view_state: ViewState,
        available_size: tuple[float, float] = Drawing.available_size,
    ) -> Drawing:
        updates = position and position.step.phase is Phase.UPDATE
        return Drawing(
            self.model,
            self.recording if self.has_input else None,
            position,
            view_state,
            self.theme,
            available_size,
            updated_network=self._update.after.network if updates else None,
            start_network=self.start_network,
            responses=self._responses if neuron_responses.shows_responses(view_state) else None,
        )

    def build_explanation(self, step: Step | None, element: ElementRef | None = None) -> Explanation:
        """Explain `element` if given, else `step`, else the network's output."""
        updates = (
            step.phase is Phase.UPDATE if step else element and element.tensor and self.recording.gradients
        )
        explainer = Explainer(self.model, self.recording, self._update if updates else None)
        if step and (element is None or element == step.element):
            explanation = explainer.explain_step(step)
        else:
            explanation = explainer.explain_selection(element, step, is_backward=self.view_state.is_backward)
        graph = self.model.network.graph
        return apply_textbook_names(explanation, graph) if self.view_state.textbook_names else explanation

    @cached_property
    def _responses(self) -> neuron_responses.NeuronResponses | None:
        network, dataset = self.model.network, self.page.setup.dataset
        if not (dataset and neuron_responses.has_responses(network.graph, dataset)):
            return None
        return neuron_responses.compute_responses(network, dataset, neuron_responses.EXPORT_GRID_SIZE)

    @cached_property
    def _update(self) -> WeightUpdate:
        return compute_weight_update(
            self.recording, self.model.recipe, self.model.state, self.page.state.dropout_seed
        )
