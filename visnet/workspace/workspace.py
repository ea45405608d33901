"""The open model, dataset, sample and selection. Widgets observe them and call the workspace's methods."""

import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from psygnal import Signal

from visnet.arrays import Floats, Shape
from visnet.data.dataset import Dataset
from visnet.errors import VisnetError
from visnet.model import engine
from visnet.model.element import ElementRef
from visnet.model.graph import Graph
from visnet.model.model import Model
from visnet.model.network import Network
from visnet.model.recording import Recording
from visnet.progress import Progress
from visnet.training.metrics import truncate_curves
from visnet.workspace.changes import ChangeReason, ModelChanged
from visnet.workspace.jobs import JobQueue
from visnet.workspace.observable import Observable
from visnet.workspace.sample import InputSample, Split
from visnet.workspace.undo import UndoEntry, UndoStack

type _IoShapes = tuple[tuple[Shape, ...], tuple[Shape, ...]]
"""The shape of each input, and of each output."""


@dataclass(frozen=True, eq=False)
class Notification:
    """A message for the user, with an optional action as (label, callback)."""

    text: str
    is_error: bool = False
    action: tuple[str, Callable[[], object]] | None = None


@dataclass(frozen=True)
class _RewindState:
    document_model: Model
    last_entry: UndoEntry | None
    """The newest undo entry when the rewind began. Later entries are undone before the rewind is."""


class Workspace:
    """Call `open` after connecting listeners: it starts the first recording.

    `model` is what the views display, and `document_model` is what is saved. They are the same object
    except while the timeline is rewound, when `model` has the weights of an earlier checkpoint.
    """

    changed = Signal()
    """An observable of the workspace, or of one of its controllers, changed."""
    model_changed = Signal(ModelChanged)
    """For listeners that depend on the reason. The observables hold their new values, and emit after it."""
    opened = Signal()
    """Another model replaced the open one. The observables already hold their new values."""
    structure_changed = Signal()
    """The layers or their shapes changed, by opening or by editing."""
    branching = Signal(Model)
    """The document is about to continue from this earlier checkpoint, whose curves end at its step."""
    revealed = Signal(ElementRef)
    """The user asked to bring this element into view."""
    closing = Signal()
    closed = Signal()
    """After `closing`, once every job has ended."""

    def __init__(self, model: Model, dataset: Dataset | None = None) -> None:
        sample = InputSample.create_default(model, dataset)
        self._bound_model, self._unbound_model = model.bind_sample(sample.values), model
        self.model = self.create_observable(self._bound_model)
        """Its symbolic sizes are always those of the sample."""
        self.dataset: Observable[Dataset | None] = self.create_observable(dataset)
        """Always matched to the model: the network accepts its inputs."""
        self.sample = self.create_observable(sample)
        self.recording: Observable[Recording | None] = self.create_observable(None)
        """Recomputed in a job when the model or sample changes. None until it has the current structure."""
        self.selection: Observable[ElementRef | None] = self.create_observable(None)
        self.hover: Observable[ElementRef | None] = self.create_observable(None)
        self.dropout_seed: Observable[int | None] = self.create_observable(None)
        """With a seed, the recording applies dropout as in training."""
        self.decimals = self.create_observable(4)
        self.notification: Observable[Notification | None] = self.create_observable(None)
        self.source: Observable[Path | None] = self.create_observable(None)
        """The file that the model came from."""
        self.jobs = JobQueue(self.show_error)
        self._undo_stack = UndoStack()
        self._rewind: _RewindState | None = None
        self._controllers: dict[object, Any] = {}
        self._detached_datasets: dict[_IoShapes, Dataset] = {}
        """A dataset that an edit made incompatible, by the input and output shapes that reattach it."""
        self._gradient_requests: dict[object, frozenset[str]] = {}
        self._omitted_gradient_layers: frozenset[str] = frozenset()
        """The layers whose weight gradients the last recording job leaves out."""
        self._recording_request: tuple[object, ...] = ()
        self.sample.changed.connect(self._bind_to_sample)
        for observable in (self.model, self.sample, self.dropout_seed):
            observable.changed.connect(self._start_recording)
        self.selection.changed.connect(self._request_selected_gradients)

    def create_observable[T](self, value: T) -> Observable[T]:
        """Create an observable whose changes also emit `changed`."""
        observable = Observable(value)
        observable.changed.connect(self._emit_changed)
        return observable

    def get_controller[T](self, controller_type: Callable[[Workspace], T]) -> T:
        """Return the workspace's instance of `controller_type`, creating it on first use."""
        if controller_type not in self._controllers:
            self._controllers[controller_type] = controller_type(self)
        controller: T = self._controllers[controller_type]
        return controller

    @property
    def network(self) -> Network:
        return self.model.value.network

    @property
    def unbound_model(self) -> Model:
        """The displayed model, with its own symbolic sizes instead of the sample's."""
        return self._unbound_model

    @property
    def document_model(self) -> Model:
        return self._rewind.document_model if self._rewind else self._unbound_model

    @property
    def is_rewound(self) -> bool:
        return self._rewind is not None

    @property
    def next_undo(self) -> UndoEntry | None:
        """The change that `undo` reverts. A rewind counts as one, although it is not in the undo stack."""
        if self._rewind and self._rewind.last_entry is self._last_entry:
            return UndoEntry(ChangeReason.REWIND, "Rewind", self.document_model)
        return self._last_entry

    @property
    def next_redo(self) -> UndoEntry | None:
        return self._undo_stack.redo_entries[-1] if self._undo_stack.redo_entries else None

    @property
    def has_edits(self) -> bool:
        """Whether an undoable change was made since the model was opened, even if it was undone."""
        return bool(self._undo_stack.undo_entries or self._undo_stack.redo_entries)

    def list_undo_models(self) -> list[Model]:
        """Return the models that repeated `undo` calls restore, oldest first."""
        return [entry.model for entry in self._undo_stack.undo_entries]

    def open(
        self,
        model: Model,
        dataset: Dataset | None = None,
        source: Path | None = None,
        *,
        same_document: bool = False,
    ) -> None:
        """Replace the model and clear the undo stack. `dataset` must be matched to `model`."""
        change = self._create_change(ChangeReason.PAGE_TURN if same_document else ChangeReason.OPEN)
        self._undo_stack, self._rewind = UndoStack(), None
        self._detached_datasets = {}
        self.source.set(source)
        self.notification.set(None)
        self._set_atomically(change, model, dataset, InputSample.create_default(model, dataset))
        self._start_recording()
        self.opened.emit()

    def attach_dataset(self, model: Model, dataset: Dataset) -> None:
        """Use `dataset`, with the `model` that matching it returned."""
        change = self._create_change(ChangeReason.DATASET)
        self._display_with_data(change, self._commit_change(model), dataset)

    def replace_dataset(self, dataset: Dataset | None) -> None:
        """Use `dataset`, which must be matched to the model. The model and the sample do not change."""
        if dataset is not self.dataset.value:
            change = self._create_change(ChangeReason.DATASET)
            self._set_atomically(change, self._unbound_model, dataset, self.sample.value)

    def edit_synthetic_data(self, title: str, dataset: Dataset) -> None:
        """`replace_dataset` as an undoable edit. Consecutive edits with the same `title` are merged."""
        last, reason = self.next_undo, ChangeReason.SYNTHETIC_DATA
        if self.next_redo or last is None or (last.reason, last.title) != (reason, title):
            self._undo_stack.push(UndoEntry(reason, title, self.document_model, self.dataset.value))
        self._replace_rows(dataset)

    def edit(
        self,
        title: str,
        model: Model,
        dataset: Dataset | None = None,
        *,
        reason: ChangeReason = ChangeReason.EDIT,
    ) -> None:
        """Replace the model, and optionally the dataset, as an undoable edit. `title` follows "Undo"."""
        change = self._create_change(reason)
        self._undo_stack.push(UndoEntry(reason, title, self.document_model, dataset and self.dataset.value))
        self._display_edit(change, self._commit_change(model), dataset)

    def edit_network(self, title: str, network: Network) -> None:
        self.edit(title, replace(self.model.value, network=network))

    def set_weight(self, element: ElementRef, value: float) -> None:
        assert element.tensor is not None
        array = self.network.weights[element.layer][element.tensor].copy()
        array[element.index] = value
        self.edit_network(
            f"Edit of {element}", self.network.with_tensor(element.layer, element.tensor, array)
        )

    def get_input(self, name: str) -> Floats:
        """The raw values of input `name` in the sample."""
        return self.network.graph.input_packing.unpack(self.sample.value.values)[name]

    def replace_input(self, name: str, values: Floats) -> Floats:
        """Return the sample's values, with `values` for input `name`."""
        packing = self.network.graph.input_packing
        return packing.pack((packing.unpack(self.sample.value.values) | {name: values}).values())

    def set_input(self, index: tuple[int, ...], value: float, name: str | None = None) -> None:
        """Set one element of input `name`, by default the first."""
        name = name or self.network.graph.input.name
        values = self.get_input(name).copy()
        values[index] = value
        self.sample.set(InputSample(self.replace_input(name, values), self.sample.value.target))

    def show_row(self, split: Split, index: int) -> None:
        assert self.dataset.value is not None
        self.sample.set(InputSample.from_row(self.dataset.value, split, index))

    def set_model_without_undo(self, model: Model, reason: ChangeReason) -> None:
        """Replace the model without an undo entry, as a training run does after its first report."""
        change = self._create_change(reason)
        self._display_model(change, self._commit_change(model))

    def show_checkpoint(self, checkpoint: Model) -> None:
        """Display the weights and optimizer state of `checkpoint`. The document does not change."""
        change = self._create_change(ChangeReason.REWIND)
        self._rewind = self._rewind or _RewindState(self._unbound_model, self._last_entry)
        self._display_model(change, _with_weights(self.document_model, checkpoint))

    def show_latest(self) -> None:
        if rewind := self._rewind:
            change = self._create_change(ChangeReason.REWIND)
            self._rewind = None
            self._display_model(change, rewind.document_model)

    def restore_checkpoint(self) -> None:
        """Make the displayed checkpoint the document's model, as an edit that can be undone."""
        if self._rewind:
            change, model = self._create_change(ChangeReason.EDIT), self.model.value
            title = f"Restore of Step {model.state.step:,}"
            self._undo_stack.push(UndoEntry(change.reason, title, self.document_model))
            self._display_model(change, self._branch_from_checkpoint(model))

    def undo(self) -> None:
        if (entry := self.next_undo) and entry.reason is ChangeReason.REWIND:
            self.show_latest()
        else:
            entry = self._undo_stack.undo(self.document_model, self.dataset.value)
            self._apply_undo_entry(entry, ChangeReason.UNDO)

    def redo(self) -> None:
        entry = self._undo_stack.redo(self.document_model, self.dataset.value)
        self._apply_undo_entry(entry, ChangeReason.REDO)

    def reveal_element(self, element: ElementRef) -> None:
        """Select `element` and bring it into view, unless an edit has removed it."""
        if element.exists_in(self.network.graph):
            self.selection.set(element)
            self.revealed.emit(element)

    def show_info(self, text: str, action: tuple[str, Callable[[], object]] | None = None) -> None:
        self.notification.set(Notification(text, action=action))

    def show_error(self, error: VisnetError) -> None:
        self.notification.set(Notification(str(error), is_error=True))

    def close(self) -> None:
        self.closing.emit()
        self.jobs.close()
        self.closed.emit()

    @property
    def _last_entry(self) -> UndoEntry | None:
        return self._undo_stack.undo_entries[-1] if self._undo_stack.undo_entries else None

    def _create_change(self, reason: ChangeReason) -> ModelChanged:
        """Capture the current values. Call it before modifying `_rewind`, which defines `document_model`."""
        return ModelChanged(reason, self.model.value, self.document_model, self.dataset.value)

    def _commit_change(self, model: Model) -> Model:
        """Apply a change to the document, and return the model to display.

        While rewound, a change that leaves the displayed weights as they are, such as a new setting, is
        applied to the document's weights. Only a change to the displayed weights branches from them.
        """
        displayed = self.model.value
        if self._rewind is None:
            return model
        if _have_same_training(model, displayed):
            self._rewind = replace(self._rewind, document_model=_with_weights(model, self.document_model))
            return model
        if model.curves is displayed.curves and model.state.step < self.document_model.state.step:
            return self._branch_from_checkpoint(model)
        self._rewind = None
        return model

    def _branch_from_checkpoint(self, model: Model) -> Model:
        """End the rewind, and return `model` without the curve points that follow the displayed step."""
        checkpoint = replace(
            self.model.value, curves=truncate_curves(model.curves, self.model.value.state.step)
        )
        self._rewind = None
        self.branching.emit(checkpoint)
        return replace(model, curves=checkpoint.curves)

    def _apply_undo_entry(self, entry: UndoEntry, reason: ChangeReason) -> None:
        dataset = self.dataset.value
        if (
            entry.reason is ChangeReason.SYNTHETIC_DATA
            and entry.dataset
            and dataset
            and entry.dataset.name == dataset.name
        ):
            # The model stays, since a run may have continued through the edit.
            self._replace_rows(entry.dataset)
            return
        change, model = self._create_change(reason), entry.model
        if self._rewind and _have_same_training(model, self.document_model):
            self._rewind = replace(self._rewind, document_model=model)
            model = _with_weights(model, self.model.value)
        else:
            self._rewind = None
        self._display_edit(change, model, entry.dataset)

    def _replace_rows(self, dataset: Dataset) -> None:
        """The displayed row's index may be invalid in `dataset`, so the sample keeps only its values."""
        self.sample.set(replace(self.sample.value, row=None))
        self.replace_dataset(dataset)

    def _display_edit(self, change: ModelChanged, model: Model, dataset: Dataset | None) -> None:
        if dataset:
            self._detached_datasets = {}
            self._display_with_data(change, model, dataset)
        else:
            self._display_model(change, model)
        if change.reason is not ChangeReason.TRAINING:
            self._sync_class_names()

    def _sync_class_names(self) -> None:
        """The dataset's class indices match the model's, so it takes the model's names, after an undo too."""
        dataset, names = self.dataset.value, self.model.value.class_names
        if dataset and len(names) == len(dataset.class_names) and names != dataset.class_names:
            self.replace_dataset(replace(dataset, class_names=names))

    def _display_model(self, change: ModelChanged, model: Model) -> None:
        old_graph, new_graph = self.network.graph, model.network.graph
        dataset, sample = self.dataset.value, self.sample.value
        if (
            change.reason is not ChangeReason.ARCHITECTURE
            and new_graph.sizes.keys() == old_graph.sizes.keys()
        ):
            with suppress(VisnetError):
                new_graph = new_graph.bind(**old_graph.sizes)
        if _get_io_shapes(old_graph) != _get_io_shapes(new_graph):
            if dataset is not None:
                self._detached_datasets = {_get_io_shapes(old_graph): dataset}
            dataset = self._detached_datasets.get(_get_io_shapes(new_graph))
            same_input = old_graph.input_shape == new_graph.input_shape
            sample = InputSample(sample.values) if same_input else InputSample.create_default(model, dataset)
        self._set_atomically(change, model, dataset, sample)

    def _display_with_data(self, change: ModelChanged, model: Model, dataset: Dataset) -> None:
        sample = InputSample.create_default(replace(model, example=None), dataset)
        self._set_atomically(change, model, dataset, sample)

    def _bind_to_sample(self) -> None:
        """Another size changes only what is displayed, so `model_changed` is not emitted."""
        if (sample := self.sample.value).values.shape != self.network.graph.input_shape:
            self._set_atomically(None, self._unbound_model, self.dataset.value, sample)

    def _emit_changed(self) -> None:
        self.changed.emit()

    def _set_atomically(
        self, change: ModelChanged | None, model: Model, dataset: Dataset | None, sample: InputSample
    ) -> None:
        """Set all related observables before any emits, so that no listener sees a partial update."""
        if model is not self._unbound_model or sample.values.shape != self.network.graph.input_shape:
            self._bound_model, self._unbound_model = model.bind_sample(sample.values), model
        model = self._bound_model
        is_opening = change is not None and change.reason.is_opening
        structure_changed = is_opening or _differ_in_structure(self.network, model.network)
        if structure_changed:
            self.jobs.cancel("record")
            self._recording_request = ()
        with (
            self.sample.changed.paused(),
            self.dataset.changed.paused(),
            self.selection.changed.paused(),
            self.hover.changed.paused(),
            self.recording.changed.paused(),
            self.model.changed.paused(),
        ):
            self.model.set(model)
            self.dataset.set(dataset)
            self.sample.set(sample)
            if structure_changed:
                for observable in (self.recording, self.selection, self.hover):
                    observable.set(None)
                self.structure_changed.emit()
            if change:
                self.model_changed.emit(change)

    def request_weight_gradients(self, requester: object, layers: Iterable[str]) -> None:
        """Include the weight gradients of `layers` in the recording, until `requester` requests others."""
        self._gradient_requests[requester] = frozenset(layers)
        if self._gradient_requests[requester] & self._omitted_gradient_layers:
            self._start_recording()

    def _request_selected_gradients(self, element: ElementRef | None) -> None:
        self.request_weight_gradients(self.selection, [element.layer] if element and element.tensor else [])

    def _start_recording(self) -> None:
        model, sample, seed = self.model.value, self.sample.value, self.dropout_seed.value
        graph = model.network.graph
        target = sample.target if graph.is_runnable else None
        layers = frozenset(graph.shapes)
        is_large = target is not None and graph.count_parameters() > engine.MAX_EAGER_GRADIENT_PARAMETERS
        omitted = layers.difference(*self._gradient_requests.values()) if is_large else frozenset()
        self._omitted_gradient_layers = omitted
        # A sample of another size changes the model too, and each change calls this.
        request = weakref.ref(model), sample, seed, omitted
        if request == self._recording_request and self.jobs.is_busy("record"):
            return
        self._recording_request = request

        def compute_recording(progress: Progress) -> Recording:
            return engine.record(
                model.network,
                sample.values,
                target=target,
                loss=model.recipe.loss,
                dropout_seed=seed,
                weight_gradient_layers=layers - omitted,
                progress=progress,
            )

        self.jobs.submit("record", compute_recording, self.recording.set, cancel_running=False)


def _with_weights(model: Model, source: Model) -> Model:
    """Return `model` with the weights and optimizer state of `source`, which has the same layers."""
    return replace(model, network=replace(model.network, weights=source.network.weights), state=source.state)


def have_same_weights(one: Model, other: Model) -> bool:
    """Compare the weight arrays by identity, which an edit preserves for those it does not change."""
    return list(map(id, one.weights.values())) == list(map(id, other.weights.values()))


def _have_same_training(one: Model, other: Model) -> bool:
    return have_same_weights(one, other) and one.state.step == other.state.step and one.curves is other.curves


def _get_io_shapes(graph: Graph) -> _IoShapes:
    return tuple(graph.input_packing.shapes.values()), tuple(graph.output_packing.shapes.values())


def _differ_in_structure(one: Network, other: Network) -> bool:
    """Ablation and freezing do not change the structure."""
    first, second = (
        [(layer.name, layer.op, layer.inputs, layer.activation, layer.is_output) for layer in network.graph]
        for network in (one, other)
    )
    return first != second
