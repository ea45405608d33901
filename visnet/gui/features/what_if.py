"""The actions for ablation, training-mode dropout, and applying one update."""

from visnet.gui.actions import Action
from visnet.gui.main_window import MainWindow
from visnet.workspace.what_if import WhatIfController


def install(window: MainWindow) -> None:
    workspace = window.workspace
    what_if = workspace.get_controller(WhatIfController)

    def toggle_ablation() -> None:
        if element := workspace.selection.value:
            what_if.toggle_ablation(element)

    def toggle_freezing() -> None:
        if element := workspace.selection.value:
            what_if.toggle_freezing(element)

    def is_dropout_enabled() -> bool:
        return workspace.dropout_seed.value is not None

    window.add_actions(
        "Network",
        50,
        Action(
            "Ablate",
            toggle_ablation,
            "Set the selected neuron's, filter's or head's output to 0",
            ("Ctrl+M",),
            is_enabled=lambda: what_if.can_ablate(workspace.selection.value),
            is_checked=lambda: what_if.is_ablated(workspace.selection.value),
            applies_to_selection=True,
        ),
        Action(
            "Freeze Tensor",
            toggle_freezing,
            "Keep the selected weight's or bias's whole tensor unchanged in updates and training",
            is_enabled=lambda: what_if.can_freeze(workspace.selection.value),
            is_checked=lambda: what_if.is_frozen(workspace.selection.value),
            applies_to_selection=True,
        ),
        Action(
            "Clear Ablations",
            what_if.clear_ablations,
            is_enabled=lambda: any(layer.ablated_units for layer in workspace.network.graph),
        ),
    )
    window.add_actions(
        "Step",
        60,
        Action(
            "Apply Update",
            what_if.apply_update,
            "Take one optimizer step on this sample",
            ("Ctrl+U",),
            is_enabled=lambda: what_if.can_apply,
        ),
        Action(
            "Dropout as in Training",
            lambda: what_if.set_dropout(not is_dropout_enabled()),
            "Zero units at random, and scale up the rest",
            is_enabled=lambda: any(what_if.is_dropout_layer(layer.name) for layer in workspace.network.graph),
            is_checked=is_dropout_enabled,
        ),
    )
