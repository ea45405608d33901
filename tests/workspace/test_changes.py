"""Each change of the model has a reason, and controllers act on it, never on an undo title."""

from dataclasses import replace

from visnet.workspace.architecture import ArchitectureController
from visnet.workspace.changes import ChangeReason
from visnet.workspace.synthetic_data import SyntheticDataController
from visnet.workspace.what_if import WhatIfController


def test_each_action_emits_its_reason_once(driver):
    workspace = driver.workspace
    driver.finish_training()
    assert set(driver.reasons) == {ChangeReason.TRAINING}
    for action, expected in [
        (lambda: driver.trainer.rewind(0), ChangeReason.REWIND),
        (workspace.undo, ChangeReason.REWIND),
        (driver.edit_weight, ChangeReason.EDIT),
        (workspace.undo, ChangeReason.UNDO),
        (workspace.redo, ChangeReason.REDO),
        (workspace.get_controller(WhatIfController).apply_update, ChangeReason.OPTIMIZER_STEP),
        (lambda: workspace.get_controller(SyntheticDataController).set_noise(0.3), ChangeReason.DATASET),
        (lambda: workspace.open(driver.loaded.model, same_document=True), ChangeReason.PAGE_TURN),
        (lambda: workspace.open(driver.loaded.model), ChangeReason.OPEN),
    ]:
        driver.reasons.clear()
        action()
        driver.wait_until_idle()
        assert driver.reasons == [expected]


def test_the_event_has_the_previous_values_and_precedes_the_observables_signals(driver):
    workspace, trained, events = driver.workspace, driver.finish_training(), []
    driver.trainer.rewind(0)
    displayed, dataset = workspace.model.value, workspace.dataset.value
    workspace.model.changed.connect(lambda: events.append("observable"))
    workspace.model_changed.connect(lambda change: events.extend([change, driver.model]))
    workspace.open(driver.loaded.model)
    change, *remaining = events
    assert remaining == [driver.loaded.model, "observable"]
    assert (change.previous_model, change.previous_document_model) == (displayed, trained)
    assert change.previous_dataset is dataset and workspace.dataset.value is None


def test_an_entry_keeps_its_reason_and_title_through_undo_and_redo(driver):
    workspace, expected = driver.workspace, (ChangeReason.TRAINING, "Training")
    driver.finish_training()
    workspace.undo()
    assert workspace.next_undo is None and workspace.has_edits
    assert (workspace.next_redo.reason, workspace.next_redo.title) == expected
    workspace.redo()
    assert workspace.next_redo is None
    assert (workspace.next_undo.reason, workspace.next_undo.title) == expected


def test_the_update_notification_undoes_no_other_edit_with_the_same_title(driver):
    workspace = driver.workspace
    workspace.get_controller(WhatIfController).apply_update()
    driver.wait_until_idle()
    _, undo_update = workspace.notification.value.action
    workspace.edit(workspace.next_undo.title, edited := replace(driver.model, title="Edited"))
    undo_update()
    assert driver.model is edited
    workspace.undo()
    undo_update()
    assert driver.model is driver.loaded.model


def test_drafts_keep_the_weights_of_the_model_before_the_first_draft(driver, have_same_weights):
    trained, editor = driver.finish_training(), driver.workspace.get_controller(ArchitectureController)
    for text in (trained.architecture.replace("dense 8", "dense 1", 1), trained.architecture):
        editor.set_text(text)
        driver.wait_until_idle()
        assert driver.model.architecture == text and driver.reasons[-1] is ChangeReason.ARCHITECTURE
    assert have_same_weights(driver.model, trained)
    driver.workspace.undo()
    assert editor.draft.value.to_graph() == driver.model.network.graph != trained.network.graph


def test_the_dataset_takes_the_class_names_of_an_edit_and_of_its_undo(driver):
    workspace, original = driver.workspace, driver.model.class_names
    workspace.edit("Class Names", replace(driver.model, class_names=("inner", "outer")))
    assert workspace.dataset.value.class_names == ("inner", "outer")
    workspace.undo()
    assert workspace.dataset.value.class_names == original


def test_undo_reverts_a_slider_drag_and_keeps_the_training_that_continued(driver):
    workspace, data = driver.workspace, driver.workspace.get_controller(SyntheticDataController)
    original = workspace.dataset.value
    driver.start_training()
    for sample_count in (200, 100, 50):
        data.set_sample_count(sample_count)
    driver.wait_until(lambda: not driver.trainer.active)
    trained, changed = driver.model, workspace.dataset.value
    assert workspace.next_undo.title == "Change of Samples"
    workspace.undo()
    assert workspace.dataset.value is original and driver.model is trained
    workspace.redo()
    assert workspace.dataset.value is changed and driver.model is trained
