"""The views answer clicks and typing, lead to the arithmetic, and export."""

import gc
import weakref

import numpy as np
import pytest
from PySide6.QtCore import QPointF, Qt

import visnet
from visnet.analysis.heads import Head, find_head, list_ablated_heads
from visnet.analysis.view_input import ViewInput
from visnet.gui.analysis.figure_view import get_scale
from visnet.gui.main_area.area import MainArea
from visnet.model import engine
from visnet.workspace.sample import InputSample
from visnet.workspace.text_input import TextInputController
from visnet.workspace.transformer import TransformerNavigator
from visnet.workspace.views import list_main_area_views

VIT = (
    "input 8x12x3 | conv 8 4x4 stride 4 | reshape 6x8 | classtoken | transformer 8 heads 2 repeat 2"
    " | layernorm | slice 0,0 1,8 | flatten | dense 3 softmax"
)
VIEW_IDS = {"heads", "contributions", "patching", "attention-map"}
PROMPT = "To be or not to b"


@pytest.fixture
def click_link(qtbot, wait_until_idle):
    """Clicks the first point of a view's figure whose tooltip starts with `tooltip`."""

    def click_link(widget, tooltip):
        view = widget.view
        points = (
            QPointF(x, y)
            for y in range(9, int(view.area.bottom()), 9)
            for x in range(9, int(view.area.right()), 21)
        )
        point = next(
            each for each in points if view.figure.format_tooltip_at(view.area, each).startswith(tooltip)
        )
        qtbot.mouseClick(view, Qt.MouseButton.LeftButton, pos=(point * get_scale(view)).toPoint())
        wait_until_idle(widget.main_window)
        widget.main_window.findChild(MainArea).refresh()

    return click_link


@pytest.fixture
def window(open_window, wait_until_idle):
    window = open_window("char-gpt")
    window.resize(1366, 768)
    window.workspace.get_controller(TextInputController).set_text(PROMPT)
    wait_until_idle(window)
    return window


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("iris", set()),
        ("char-lstm", set()),
        ("tiny-attention", set()),
        ("char-gpt", {"heads", "contributions", "patching"}),
        (VIT, {"heads", "contributions", "attention-map"}),
    ],
)
def test_a_view_is_offered_only_where_it_applies(model, expected):
    assert (
        VIEW_IDS.intersection(list_main_area_views(ViewInput(visnet.load(model), quality="screen")))
        == expected
    )


def test_a_thumbnail_opens_its_head_on_the_repeated_tokens(window, show_view, click_link, qtbot):
    widget, workspace = show_view(window, "heads"), window.workspace
    (box,) = widget.fields["repeated"].widgets
    qtbot.mouseClick(box, Qt.MouseButton.LeftButton, pos=QPointF(8, box.height() / 2).toPoint())
    qtbot.waitUntil(lambda: widget.view.figure.pattern == "induction")
    assert len(workspace.sample.value.values) == len(PROMPT)
    click_link(widget, "Head 2.1")
    location, ids = workspace.get_controller(TransformerNavigator).location, workspace.sample.value.values
    assert window.findChild(MainArea).view_ids == ["transformer"]
    assert (location.level, location.block, location.head) == ("head", 2, 1)
    assert find_head(workspace.network.graph, workspace.selection.value) == Head(2, 1)
    np.testing.assert_array_equal(ids[1:18], ids[18:])


def test_ablating_a_head_reports_the_change_and_is_undone(window, show_view, click_link):
    widget, workspace = show_view(window, "contributions"), window.workspace
    click_link(widget, "Head 3.2")
    click_link(widget, "Set its output to 0")
    assert list_ablated_heads(workspace.network.graph) == [Head(3, 2)]
    model = visnet.load("char-gpt")
    ablated = visnet.ablate_heads(model, "3.2")
    before, after = (each.predict(model.tokenize(PROMPT)[None])[0, -1] for each in (model, ablated))
    change = " → ".join(f"{each[before.argmax()]:.1%}" for each in (before, after))
    assert change in workspace.notification.value.text
    assert widget.result.value.contributions.heads[3, 2] == 0
    window.bound_actions["Undo"].trigger()
    assert not list_ablated_heads(workspace.network.graph)
    assert workspace.notification.value is None
    window.bound_actions["Ablate"].trigger()
    assert list_ablated_heads(workspace.network.graph) == [Head(3, 2)]


def test_a_typed_prompt_is_patched(window, show_view, click_link, qtbot):
    widget = show_view(window, "patching")
    editor = widget.fields["corrupted"].widgets[1]
    assert (editor.text(), widget.view.placeholder[:13]) == (PROMPT, "Change a word")
    editor.selectAll()
    qtbot.keyClicks(editor, "To be or not to s")
    qtbot.keyClick(editor, Qt.Key.Key_Return)
    qtbot.waitUntil(lambda: widget.view.figure is not None, timeout=60_000)
    np.testing.assert_allclose(widget.result.value.recovery[:, -1], 1, atol=1e-4)
    click_link(widget, "block.1.add2 at token 16")
    selection = window.workspace.selection.value
    assert (selection.layer, selection.index[0]) == ("block.1.add2", 16)


def test_a_patch_selects_the_attention_weight_on_it(open_window, show_view, click_link):
    window = open_window(VIT)
    widget = show_view(window, "attention-map")
    for tooltip in ("Enlarge block 0", "Enlarge head 1", "Token 5"):
        click_link(widget, tooltip)
    assert str(window.workspace.selection.value) == "block.0.attention.heads.weights[1, 0, 5]"


def test_typing_records_once_and_frees_the_last_recording(window, show_view, wait_until_idle, monkeypatch):
    widget, record, lengths = show_view(window, "transformer"), engine.record, []
    widget.grab()
    recording = weakref.ref(window.workspace.recording.value)

    def count_recordings(network, sample, **options):
        lengths.append(len(sample))
        return record(network, sample, **options)

    monkeypatch.setattr(engine, "record", count_recordings)
    monkeypatch.setattr(gc, "collect", lambda generation=2: 0)
    window.workspace.get_controller(TextInputController).set_text("To be")
    wait_until_idle(window)
    window.findChild(MainArea).refresh()
    assert (lengths, recording()) == ([5], None)


@pytest.mark.parametrize(
    ("view", "options", "expected"),
    [
        ("heads", {"repeated": True, "hide-first": True}, "35 repeated random tokens"),
        ("contributions", {"answer": "e", "versus": "y"}, "Logit of e − y"),
        ("patching", {"corrupted": "To be or not to s", "site": "heads"}, "clean head"),
    ],
)
def test_a_language_model_view_exports(view, options, expected):
    assert expected in visnet.render_svg("char-gpt", PROMPT, view=view, options=options)


def test_the_attention_map_exports():
    image, options = np.random.default_rng(0).random((8, 12, 3)), {"block": 1, "head": 0, "class": "#2"}
    assert "Head 1.0" in visnet.render_svg(VIT, image, view="attention-map", options=options)


def test_a_text_too_long_to_record_is_refused_in_place(window, wait_until_idle, monkeypatch):
    monkeypatch.setattr(engine.recorder, "MAX_ATTENTION_WEIGHTS", 16 * 20**2)
    controller = window.workspace.get_controller(TextInputController)
    controller.set_text("a" * 21)
    wait_until_idle(window)
    assert "At most 20 tokens" in controller.note.value
    assert len(window.workspace.recording.value.sample) == len(PROMPT)


def test_a_figure_stays_while_the_length_of_the_text_changes(window, show_view, qtbot):
    widget = show_view(window, "heads")
    window.workspace.sample.set(InputSample(np.ones(3, np.float32)))
    assert window.workspace.recording.value is None
    assert len(widget.result.value.recording.sample) == len(PROMPT)
    qtbot.waitUntil(lambda: len(widget.result.value.recording.sample) == 3)


def test_canceled_patching_says_so(window, show_view, qtbot):
    widget = show_view(window, "patching")
    widget.set_options({"corrupted": PROMPT.lower(), "site": "heads"})
    window.workspace.jobs.cancel("view patching")
    qtbot.waitUntil(lambda: widget.view.placeholder.startswith("Canceled"))
