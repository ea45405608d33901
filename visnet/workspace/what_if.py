"""Interventions on the open network: a target, one optimizer step, edited weights, ablation, dropout."""

import random
from dataclasses import replace
from typing import Any

import numpy as np

from visnet.analysis.heads import Head, find_head, remove_ablations, set_head_ablation
from visnet.analysis.logit_target import (
    format_prediction_change,
    get_last_position,
    has_logits,
    predict_logits,
)
from visnet.arrays import Floats
from visnet.explanation.steps import Phase
from visnet.explanation.update import WeightUpdate, compute_weight_update
from visnet.model import engine
from visnet.model.element import ElementRef
from visnet.model.engine.loss import validate_targets
from visnet.model.recipe import Loss
from visnet.model.recording import Target
from visnet.workspace.changes import ChangeReason
from visnet.workspace.observable import Observable
from visnet.workspace.stepper import Stepper
from visnet.workspace.workspace import Notification, Workspace

MAX_AUTO_UPDATE_PARAMETERS = 10_000
"""Up to this many parameters, selecting a weight computes the update."""


class WhatIfController:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._stepper = workspace.get_controller(Stepper)
        self.update: Observable[WeightUpdate | None] = workspace.create_observable(None)
        """The optimizer's step for this sample. It is computed only while it is displayed."""
        workspace.recording.changed.connect(self._refresh_update)
        workspace.selection.changed.connect(self._refresh_update)
        self._stepper.stepped.connect(self._refresh_update)
        self._ablation_report: Notification | None = None
        workspace.model.changed.connect(self._dismiss_ablation_report)
        workspace.sample.changed.connect(self._dismiss_ablation_report)

    @property
    def can_apply(self) -> bool:
        recording = self._workspace.recording.value
        return (
            recording is not None
            and recording.gradients is not None
            and self._workspace.network.graph.count_parameters() > 0
        )

    def apply_update(self) -> None:
        """Apply one optimizer step on the current sample, unless the model or sample changes meanwhile."""
        workspace = self._workspace
        model, sample, seed = workspace.model.value, workspace.sample.value, workspace.dropout_seed.value

        def compute_update(_: object) -> WeightUpdate:
            recording = engine.record(
                model.network, sample.values, target=sample.target, loss=model.recipe.loss, dropout_seed=seed
            )
            return compute_weight_update(recording, model.recipe, model.state, seed)

        def on_computed(update: WeightUpdate) -> None:
            if workspace.model.value is not model or workspace.sample.value is not sample:
                workspace.show_info(
                    "The network or the sample changed meanwhile, so the update was not applied."
                )
                return
            updated = replace(model, network=update.after.network, state=update.new_state)
            workspace.edit("Update", updated, reason=ChangeReason.OPTIMIZER_STEP)
            self._stepper.go_to_end()
            before, after = update.format_losses(workspace.decimals.value)
            message = f"Updated. The loss on this sample went from {before} to {after}."
            workspace.show_info(message, ("Undo", self._undo_update))

        workspace.jobs.submit("apply update", compute_update, on_computed)

    def set_target(self, target: Target | None) -> None:
        self._validate_target(target, self._workspace.model.value.recipe.loss)
        self._workspace.sample.set(replace(self._workspace.sample.value, target=target, row=None))

    def set_loss(self, loss: Loss | None) -> None:
        self._validate_target(self._workspace.sample.value.target, loss)
        self.set_recipe(loss=loss)

    def set_recipe(self, **changes: Any) -> None:
        """Replace fields of the recipe, which training uses too, without an undo entry."""
        model = self._workspace.model.value
        if (recipe := replace(model.recipe, **changes)) != model.recipe:
            self._workspace.set_model_without_undo(replace(model, recipe=recipe), ChangeReason.EDIT)

    def set_values(self, element: ElementRef, values: Floats, title: str) -> None:
        """Replace the tensor, or the input, that contains `element`."""
        workspace, model = self._workspace, self._workspace.model.value
        if element.tensor:
            network = model.network.with_tensor(element.layer, element.tensor, values)
            # The values may come from a network that was trained on any samples.
            state = replace(model.state, provenance=model.state.provenance.keep_only_holdouts())
            workspace.edit(f"{title} {element}", replace(model, network=network, state=state))
        else:
            workspace.sample.set(
                replace(
                    workspace.sample.value, values=workspace.replace_input(element.layer, values), row=None
                )
            )

    def can_ablate(self, element: ElementRef | None) -> bool:
        if element is None or not element.index:
            return False
        graph = self._workspace.network.graph
        is_neuron = element.tensor is None and element.layer not in graph.input_packing.shapes
        return is_neuron or find_head(graph, element) is not None

    def is_ablated(self, element: ElementRef | None) -> bool:
        graph = self._workspace.network.graph
        if head := find_head(graph, element):
            return head.is_ablated(graph)
        return (
            element is not None
            and self.can_ablate(element)
            and element.index[-1] in graph[element.layer].ablated_units
        )

    def toggle_ablation(self, element: ElementRef) -> None:
        """Ablate or restore the unit, filter or attention head of `element`."""
        network = self._workspace.network
        if head := find_head(network.graph, element):
            self.toggle_head_ablation(head)
            return
        graph = network.graph.with_layer(
            element.layer, ablated_units=network.graph[element.layer].ablated_units ^ {element.index[-1]}
        )
        title = f"{'Restoration' if self.is_ablated(element) else 'Ablation'} of {element}"
        self._workspace.edit_network(title, replace(network, graph=graph))

    def toggle_head_ablation(self, head: Head) -> None:
        """Ablate or restore `head`, and report how the prediction at the last position changes."""
        workspace, model, sample = self._workspace, self._workspace.model.value, self._workspace.sample.value
        graph, was_ablated = model.network.graph, head.is_ablated(model.network.graph)
        edited = set_head_ablation(model.network, head, is_ablated=not was_ablated)
        workspace.edit_network(f"{'Restoration' if was_ablated else 'Ablation'} of Head {head}", edited)
        edited_model = workspace.model.value

        def describe_change(_: object) -> str:
            networks, position = (model.network, edited), get_last_position(graph)
            before, after = (predict_logits(each, sample.values, position) for each in networks)
            return format_prediction_change(model, before, after)

        def show_change(text: str) -> None:
            if workspace.model.value is edited_model and workspace.sample.value is sample:
                workspace.show_info(
                    f"{'Restored' if was_ablated else 'Ablated'} head {head}: {text}",
                    ("Undo", workspace.undo),
                )
                self._ablation_report = workspace.notification.value

        if has_logits(graph):
            workspace.jobs.submit("head ablation", describe_change, show_change)

    def _dismiss_ablation_report(self) -> None:
        """It holds for one model and sample only."""
        if self._ablation_report and self._workspace.notification.value is self._ablation_report:
            self._workspace.notification.set(None)

    def clear_ablations(self) -> None:
        self._workspace.edit_network("Clearing of Ablations", remove_ablations(self._workspace.network))

    def can_freeze(self, element: ElementRef | None) -> bool:
        graph = self._workspace.network.graph
        return element is not None and element.tensor in graph.weight_shapes[element.layer]

    def is_frozen(self, element: ElementRef | None) -> bool:
        graph = self._workspace.network.graph
        return bool(element and element.tensor and graph.is_frozen(element.layer, element.tensor))

    def toggle_freezing(self, element: ElementRef) -> None:
        """Freeze or unfreeze the whole tensor that contains `element`."""
        name, frozen = str(replace(element, index=())), not self.is_frozen(element)
        model = self._workspace.model.value.with_frozen(name, frozen=frozen)
        self._workspace.edit(f"{'Freezing' if frozen else 'Unfreezing'} of {name}", model)

    def is_dropout_layer(self, layer: str) -> bool:
        graph = self._workspace.network.graph
        return layer in graph and graph[layer].op.is_stochastic

    def set_dropout(self, enabled: bool) -> None:
        """Enable dropout as in training, with a new random mask on each call, or disable it."""
        self._workspace.dropout_seed.set(random.getrandbits(31) if enabled else None)

    def _validate_target(self, target: Target | None, loss: Loss | None) -> None:
        """Raise VisnetError if `target` is invalid for `loss`, before the recording can become stale."""
        if loss and target is not None:
            validate_targets(self._workspace.network.graph, np.asarray(target)[None], loss)

    def _undo_update(self) -> None:
        if (entry := self._workspace.next_undo) and entry.reason is ChangeReason.OPTIMIZER_STEP:
            self._workspace.undo()
        self._workspace.notification.set(None)

    def _refresh_update(self) -> None:
        workspace, step = self._workspace, self._stepper.step
        recording, model = workspace.recording.value, workspace.model.value
        is_weight_selected = self.can_freeze(workspace.selection.value)
        is_small = model.network.graph.count_parameters() <= MAX_AUTO_UPDATE_PARAMETERS
        is_required = (step is not None and step.phase is Phase.UPDATE) or (is_weight_selected and is_small)
        if not (is_required and recording and recording.has_all_weight_gradients):
            workspace.jobs.cancel("plan update")
            self.update.set(None)
        elif self.update.value is None or self.update.value.before is not recording:
            seed = workspace.dropout_seed.value
            workspace.jobs.submit(
                "plan update",
                lambda _: compute_weight_update(recording, model.recipe, model.state, seed),
                self.update.set,
                cancel_running=False,
            )
