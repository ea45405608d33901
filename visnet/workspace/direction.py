"""The Forward and Backward switch."""

import numpy as np

from visnet.analysis.view_state import NETWORK_VIEW
from visnet.arrays import Floats
from visnet.model.engine.loss import IGNORED_TARGET
from visnet.model.language import is_language_model
from visnet.model.model import Model
from visnet.model.recording import Recording, Target
from visnet.ops import Activation
from visnet.workspace.stepper import Stepper
from visnet.workspace.targets import format_target, pack_targets
from visnet.workspace.view_state import ViewStateController
from visnet.workspace.what_if import WhatIfController
from visnet.workspace.workspace import Workspace

MAX_LISTED_VALUES = 6


class DirectionController:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._stepper = workspace.get_controller(Stepper)
        self._view_controller = workspace.get_controller(ViewStateController)
        workspace.sample.changed.connect(self._on_sample_changed)

    @property
    def can_show_backward(self) -> bool:
        recording = self._workspace.recording.value
        return recording is not None and recording.network.graph.is_runnable

    def show_forward(self) -> None:
        """Show every value."""
        self._view_controller.update(direction="forward")
        self._stepper.go_to_end()

    def show_backward(self) -> None:
        """Show every gradient. A sample without a target gets one, and a notification names it."""
        workspace = self._workspace
        if workspace.sample.value.target is None and (recording := workspace.recording.value):
            model = workspace.model.value
            target = choose_target(model, recording)
            workspace.get_controller(WhatIfController).set_target(target)
            name = _describe_target(model, target)
            has_target_node = NETWORK_VIEW in self._view_controller.state.view_ids
            hint = "Click Target to change it." if has_target_node else "Change it in the Network view."
            workspace.show_info(f"This input had no target, so it is now {name}. {hint}")
        self._view_controller.update(direction="backward")
        self._stepper.go_to_end()

    def _on_sample_changed(self) -> None:
        if self._workspace.sample.value.target is None:
            self._view_controller.update(direction="forward")


def choose_target(model: Model, recording: Recording) -> Target:
    """A language model's target is each next token. Several outputs each get their own, packed."""
    graph = recording.network.graph
    if is_language_model(model) and len(recording.sample) > 1:
        return np.append(recording.sample[1:], IGNORED_TARGET).astype(np.int32)
    views = (
        (model.select_output(name), recording.select_output(name)) for name in graph.output_packing.shapes
    )
    return pack_targets(model, [_choose_output_target(*view) for view in views])


def _choose_output_target(model: Model, recording: Recording) -> Target:
    """A classifier's target is its predicted class, at each position if its output has several."""
    output = recording.network.graph.output
    outputs = recording.after[output.name]
    classifies = model.class_names or output.activation.spec.across_channels
    if not (classifies or model.recipe.loss == "cross-entropy"):
        return _choose_output_values(outputs, output.activation)
    if outputs.ndim == 1:
        return int(outputs.argmax() if outputs.size > 1 else recording.before[output.name].item() > 0)
    if outputs.shape[-1] > 1 and model.recipe.loss in (None, "cross-entropy"):
        return np.asarray(outputs.argmax(axis=-1), np.int32)
    return _choose_output_values(outputs, output.activation)


def _choose_output_values(outputs: Floats, activation: Activation) -> Floats:
    """One-hot for probabilities. Otherwise 0, or 1 if the outputs are all 0 and would give no gradient."""
    if activation.spec.across_channels or activation.name == "sigmoid":
        return np.asarray(np.arange(outputs.shape[-1]) == outputs.argmax(-1)[..., None], np.float32)
    return np.full(outputs.shape, not outputs.any(), np.float32)


def _describe_target(model: Model, target: Target) -> str:
    if isinstance(target, int):
        return f"the predicted class, {model.class_names[target] if model.class_names else target}"
    if target.dtype.kind == "i":
        return "each next token" if target.flat[-1] == IGNORED_TARGET else "each position's predicted class"
    if len(model.network.graph.outputs) > 1:
        return format_target(target, model)[:80]
    if target.size <= MAX_LISTED_VALUES:
        return format_target(target, model)
    return f"all {target.flat[0]:g}" if np.ptp(target) == 0 else "one-hot at the largest outputs"
