"""The Transformer and Embedding views show recorded numbers, follow the steps, and answer clicks and keys."""

from dataclasses import replace

import numpy as np
import pytest
from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QImage, QPainter

import visnet
from visnet.analysis.embedding_projection import compute_embedding_projection
from visnet.analysis.transformer import compute_attention_color_limit, compute_row_color_limit, select_window
from visnet.analysis.transformer_location import LEVELS, Location, resolve_location
from visnet.analysis.view_input import ViewInput
from visnet.analysis.view_state import NETWORK_VIEW
from visnet.explanation.explainer import Explainer
from visnet.explanation.steps import Granularity, Phase
from visnet.explanation.timeline import PlaybackPosition, Timeline
from visnet.formats.gallery import get_guided_lesson_path
from visnet.gui.analysis.figure_view import get_scale
from visnet.gui.main_area.area import MainArea
from visnet.gui.theme import THEMES
from visnet.gui.transformer.block import BlockLayout
from visnet.model import engine
from visnet.model.element import ElementRef
from visnet.progress import ignore_progress
from visnet.workspace.direction import DirectionController
from visnet.workspace.documents import DocumentController
from visnet.workspace.stepper import Stepper
from visnet.workspace.training import TrainingController
from visnet.workspace.transformer import TransformerNavigator
from visnet.workspace.view_state import ViewStateController
from visnet.workspace.views import get_exportable_view

AREA = QRectF(0, 0, 560, 390)
TWO_BLOCKS = "input T=4 int | embedding 5 4 | transformer 4 heads 2 causal mlp 6 repeat 2 | dense 5"
ARCHITECTURES = (
    TWO_BLOCKS,
    "input 5 int | embedding 9 8 | transformer 8 heads 4 keyheads 2 rotary gated rms dropout 0.1 | dense 9",
    "input 1 int | embedding 3 2 | transformer 2 heads 1 postnorm padding 0 | timemean | dense 2 softmax",
    "x = input 3x4 | memory = input 5x6 | q = dense 4 from x | k = dense 4 from memory"
    " | v = dense 2 from memory | attention 2 from q k v",
    "x = input 3x2 | attention 1 from x x x",
)


def click_where(qtbot, widget, find, expected):
    """Click the first point at which the figure's method `find` returns `expected`."""
    view = widget.view
    rows, columns = range(2, int(view.area.bottom()), 7), range(2, int(view.area.right()), 9)
    points = (QPointF(x, y) for y in rows for x in columns)
    point = next(each for each in points if getattr(view.figure, find)(view.area, each) == expected)
    qtbot.mouseClick(view, Qt.MouseButton.LeftButton, pos=(point * get_scale(view)).toPoint())


def wait_for_location(qtbot, widget, *fields):
    qtbot.waitUntil(lambda: widget.view.figure.frame.location == Location(*fields))


def compute_result(model, values, target=None, **options):
    recording = engine.record(model.network, values, target=target)
    view_input = ViewInput(replace(model, network=recording.network), recording=recording, options=options)
    return get_exportable_view("transformer").compute_result(view_input)


def build_figure(result):
    return get_exportable_view("transformer").load_painter()(result)


def paint_figure(figure, width=560, height=390):
    image = QImage(width, height, QImage.Format.Format_RGB32)
    with QPainter(image) as painter:
        figure.paint(painter, QRectF(image.rect()), THEMES["light"])


def test_clicks_and_keys_go_down_and_up_the_levels(open_window, show_view, qtbot):
    window = open_window(TWO_BLOCKS)
    assert window.findChild(MainArea).view_ids == ["transformer"]
    widget = show_view(window, "transformer")
    click_where(qtbot, widget, "find_options", {"level": "block", "block": 1, "token": 2})
    wait_for_location(qtbot, widget, "block", 1, 0, 2)
    click_where(qtbot, widget, "find_options", {"level": "head", "head": 1})
    wait_for_location(qtbot, widget, "head", 1, 1, 2)
    element = ElementRef("block.1.attention.query", (3, 2))
    click_where(qtbot, widget, "find_element", element)
    qtbot.waitUntil(lambda: widget.view.figure.frame.selection == element)
    for key in (Qt.Key.Key_U, Qt.Key.Key_T, Qt.Key.Key_T):
        qtbot.keyClick(widget, key)
    qtbot.keyClick(widget, Qt.Key.Key_L, Qt.KeyboardModifier.ShiftModifier)
    wait_for_location(qtbot, widget, "block", 0, 1, 3)
    click_where(qtbot, widget, "find_options", {"level": "model"})
    wait_for_location(qtbot, widget, "model", 0, 1, 3)


def test_the_view_follows_a_step_until_the_user_navigates(open_window, show_view, qtbot):
    window = open_window(TWO_BLOCKS)
    widget, stepper = show_view(window, "transformer"), window.workspace.get_controller(Stepper)
    stepper.run_to(ElementRef("block.1.attention.heads", (1, 2, 0), "scores"))
    wait_for_location(qtbot, widget, "head", 1, 1, 2)
    has_value = widget.view.figure.frame.get_array(
        ElementRef("block.1.attention.heads", (), "scores")
    ).has_value
    assert has_value.sum() == 16 + 2 * 4 + 1
    window.workspace.get_controller(TransformerNavigator).go_up()
    wait_for_location(qtbot, widget, "block", 1, 1, 2)
    stepper.step_forward()
    wait_for_location(qtbot, widget, "head", 1, 1, 2)


def test_the_view_goes_to_a_value_that_is_selected_elsewhere(open_window, show_view, qtbot):
    window = open_window(TWO_BLOCKS)
    widget = show_view(window, "transformer")
    window.workspace.selection.set(ElementRef("block.1.attention.heads", (1, 2, 0), "weights"))
    wait_for_location(qtbot, widget, "head", 1, 1, 2)
    window.workspace.selection.set(ElementRef("block.0.mlp.hidden"))
    wait_for_location(qtbot, widget, "block", 0, 1, 2)


def test_a_weight_of_tiny_attention_can_be_typed_in(open_window, show_view, qtbot):
    window = open_window("tiny-attention")
    widget = show_view(window, "transformer")
    qtbot.keyClick(widget, Qt.Key.Key_D)
    wait_for_location(qtbot, widget, "block", 0, 0, 2)
    click_where(qtbot, widget, "find_element", ElementRef("query", (1, 1), "weight"))
    field = window.panels["Inspector"].widget().tabs["Arithmetic"].controls.weight
    qtbot.waitUntil(field.isVisible)
    field.selectAll()
    qtbot.keyClicks(field, "0")
    qtbot.keyClick(field, Qt.Key.Key_Return)
    weights = ElementRef("attention", (), "weights")
    qtbot.waitUntil(lambda: np.allclose(widget.view.figure.frame.get_array(weights).values[0, 2], 1 / 3))


def test_tiny_attention_tells_the_banks_apart_with_every_number_in_view(qapp):
    model = visnet.load("tiny-attention")
    assert visnet.generate(model, "the savings bank", tokens=1, temperature=0).endswith("lends")
    assert visnet.generate(model, "the river bank", tokens=1, temperature=0).endswith("floods")
    numeric = set()
    for level in LEVELS:
        sketch = build_figure(compute_result(model, model.example, level=level)).build_sketch(AREA.size())
        numeric |= {grid.array_ref for grid in sketch._grids if sketch.shows_numbers(grid.box, grid.indices)}
    assert numeric == {
        *(ElementRef(layer.name) for layer in model.network.graph.layers[1:]),
        *(ElementRef(layer, (), tensor) for layer, tensor in model.network.parameters),
        *(ElementRef("attention", (), name) for name in ("scores", "scaled", "weights")),
    }


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_every_level_paints_and_every_stage_is_in_view(architecture, qapp):
    model = visnet.load(architecture)
    graph = model.network.graph
    values, target = np.ones(graph.input_shape), np.zeros(graph.output_shape, np.float32)
    for level in LEVELS:
        result = replace(compute_result(model, values, target, level=level, head=9), is_backward=True)
        for size in ((560, 390), (620, 150), (90, 60)):
            paint_figure(build_figure(result), *size)
    timeline = Timeline(graph, with_gradients=True)
    for stage in timeline.stages:
        op = graph[stage.layer].op
        step = timeline.get_step(stage, stage.size - 1, Granularity.TERM)
        figure = build_figure(replace(result, position=PlaybackPosition(timeline, step)))
        is_drawn = (
            stage.phase is not Phase.LOSS and not op.is_input and (not stage.tensor or op.reads_sequence)
        )
        assert not is_drawn or figure.contains_element(AREA, step.element), stage


def test_a_softmax_output_shows_its_logits_while_they_are_computed(qapp):
    model, output = visnet.load("tiny-attention"), ElementRef("output")
    timeline = Timeline(model.network.graph)
    position = PlaybackPosition(timeline, timeline.find_step(ElementRef("output", (2, 5))))
    frame = build_figure(replace(compute_result(model, model.example), position=position)).frame
    assert frame.get_array(output).has_value.sum() == 2 * 7 + 6
    assert frame.get_array(output).values[2, 5] == pytest.approx(2 * 1.696 + 2 * 0.626, abs=2e-3)


def test_a_transformer_opens_on_its_view_after_a_lesson(open_window, wait_until_idle):
    window = open_window(get_guided_lesson_path("forward"))
    window.workspace.get_controller(DocumentController).open("tiny-attention")
    wait_until_idle(window)
    assert window.findChild(MainArea).view_ids == ["transformer"]


def test_a_long_input_is_windowed_and_says_so(tmp_path):
    architecture = "input T=512 int | embedding 3 4 | transformer 4 heads 1 causal | dense 3"
    path = tmp_path / "head.svg"
    visnet.render(
        architecture,
        path,
        input=np.zeros(512, int),
        view="transformer",
        options={"level": "head", "all": True},
    )
    omitted = np.mean(384 / np.arange(385, 513))  # Equal tokens attend uniformly.
    assert f"Tokens 384–511 of 512. Other keys get {omitted:.0%} of the weight." in path.read_text()


def test_a_window_contains_its_focus():
    for focus in range(3, 26):
        window = select_window(range(3, 26), 5, focus)
        assert focus in window
        assert len(window) == 5


def test_an_outlier_position_does_not_set_the_color_limit():
    values = np.random.default_rng(0).uniform(-1, 1, (4, 30))
    values[0] *= 3000
    assert 0.9 < compute_row_color_limit(values) <= 2.5


def test_an_attention_sink_does_not_set_the_color_limit():
    weights = np.full((20, 20), 0.1 / 19)
    weights[:, 0] = 0.9
    weights[7, [0, 3]] = 0.6, 0.3
    assert compute_attention_color_limit(weights, 20) == 0.3


def project_table(table, previous=None, quality="screen", values=None):
    model = visnet.load(f"input T=2 int | embedding {table.shape[0]} {table.shape[1]}")
    model = replace(
        model, network=model.network.with_tensor(name := model.network.graph.output.name, "weight", table)
    )
    view_input = ViewInput(
        model, quality=quality, values=values, options={"layer": name}, previous_value=previous
    )
    return compute_embedding_projection(view_input, ignore_progress)


def test_the_projection_is_the_principal_plane_and_does_not_flip():
    table = np.random.default_rng(0).normal(size=(30, 5)) * (3, 2.9, 1, 0.5, 0.1)
    first, eigenvalues = project_table(table), np.linalg.eigvalsh(np.cov(table.T))
    assert first.variance_fraction == pytest.approx(eigenvalues[-2:].sum() / eigenvalues.sum())
    turned = replace(first, basis=first.basis[:, ::-1] * (1, -1))
    for quality in ("draft", "screen"):
        points = project_table(table * (1.02, 0.98, 1, 1, 1), turned, quality).points
        np.testing.assert_allclose(points, first.points[:, ::-1] * (1, -1), atol=0.25)


def test_a_large_vocabulary_shows_the_sample_and_its_neighbors():
    table = np.random.default_rng(0).normal(size=(1000, 16))
    table[777] = 2 * table[900]
    projection = project_table(table, values=np.array([900, 5], np.float32))
    ids = projection.token_ids.tolist()
    assert 5 in ids
    assert ids[projection.list_neighbors(ids.index(900))[0]] == 777


def test_attention_and_the_embedding_change_during_training(open_window, show_view, qtbot):
    window = open_window("sort-gpt")
    transformer, embedding = show_view(window, "transformer"), show_view(window, "embedding", 1)
    weights = ElementRef("block.0.attention.heads", (), "weights")
    before = transformer.view.figure.frame.get_array(weights).values, embedding.view.figure.projection.points
    window.bound_actions["Train"].trigger()
    qtbot.waitUntil(
        lambda: (
            transformer.result.input.quality == embedding.result.input.quality == "draft"
            and not np.array_equal(transformer.view.figure.frame.get_array(weights).values, before[0])
            and not np.array_equal(embedding.view.figure.projection.points, before[1])
        ),
        timeout=60_000,
    )
    window.workspace.get_controller(TrainingController).stop()


def test_a_rendered_node_selects_its_level_and_head(tmp_path):
    architecture = "input 3 int | embedding 3 4 | b = transformer 4 heads 2 causal repeat 2 | dense 3"
    settings = {"input": [0, 1, 2], "view": "transformer", "node": "b.1.attention.heads.weights[1, 2, 0]"}
    visnet.render(architecture, tmp_path / "node.png", **settings)
    visnet.render(
        architecture, tmp_path / "head.png", options={"level": "head", "block": 1, "head": 1}, **settings
    )
    assert (tmp_path / "node.png").read_bytes() == (tmp_path / "head.png").read_bytes()


def test_the_location_follows_a_norm_statistic_and_the_loss():
    graph = visnet.load(TWO_BLOCKS).network.graph
    timeline = Timeline(graph, with_gradients=True)
    step = timeline.find_step(ElementRef("block.1.norm1", (2,), "variance"))
    assert resolve_location(graph, {}, step) == Location("block", 1, 0, 2)
    loss = next(stage for stage in timeline.stages if stage.phase is Phase.LOSS)
    assert resolve_location(graph, {}, timeline.get_step(loss, 0)).level == "output"


def test_a_layer_step_of_attention_shows_the_head_that_it_explains(open_window, show_view):
    window = open_window(TWO_BLOCKS)
    workspace, widget = window.workspace, show_view(window, "transformer")
    stepper, heads = workspace.get_controller(Stepper), set()
    explainer = Explainer(workspace.model.value, workspace.recording.value)
    for stage in (each for each in stepper.timeline.stages if len(each.shape) == 3):
        stepper.go_to(step := stepper.timeline.get_step(stage, 0, Granularity.LAYER))
        widget.refresh()
        location = widget.view.figure.frame.location
        prefix = f"{step.element}[{location.head}, {location.token}, "
        assert any(prefix in each.heading for each in explainer.explain_step(step).sections)
        heads.add(location.head)
    assert heads == {0, 1}


def test_the_legend_says_values_at_the_loss_step(open_window, show_view, qtbot, wait_until_idle):
    window = open_window(TWO_BLOCKS)
    widget, stepper = show_view(window, "transformer"), window.workspace.get_controller(Stepper)
    window.workspace.get_controller(DirectionController).show_backward()
    wait_until_idle(window)
    qtbot.waitUntil(lambda: widget.view.figure.frame.is_backward)
    loss = next(each for each in stepper.timeline.stages if each.phase is Phase.LOSS)
    stepper.go_to(stepper.timeline.get_step(loss, 0))
    widget.refresh()
    assert BlockLayout(widget.view.figure.frame, AREA.size()).get_legend()[0] == "values −"


@pytest.mark.parametrize(
    ("view_id", "expected"), [("transformer", "in the Network view"), (NETWORK_VIEW, "Click Target")]
)
def test_the_target_notice_names_a_displayed_control(view_id, expected, open_window, monkeypatch):
    workspace, messages = open_window(TWO_BLOCKS).workspace, []
    workspace.get_controller(ViewStateController).choose_views([view_id])
    monkeypatch.setattr(workspace, "show_info", messages.append)
    workspace.get_controller(DirectionController).show_backward()
    assert expected in messages[0]
