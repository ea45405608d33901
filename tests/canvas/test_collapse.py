import threading
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PySide6.QtCore import QPointF, Qt

import visnet
from visnet.analysis.view_state import ViewState
from visnet.explanation.steps import Phase
from visnet.gui.canvas import controller
from visnet.gui.features.layer_tree import LayerTree
from visnet.layout.collapse import collapse
from visnet.model.element import ElementRef
from visnet.workspace.scopes import ScopeController
from visnet.workspace.stepper import Stepper


def build_residual_model(block_counts=(2, 5, 2)):
    """Stages `net.stageN` of blocks `net.stageN.M`. The first block of a stage also halves the maps."""
    lines, scopes, source = ["input 16x16x3", "stem = conv 4 3x3 same relu"], ["", "net"], "stem"
    for stage, block_count in enumerate(block_counts):
        for block in range(block_count):
            scope = f"net.stage{stage}.{block}"
            block_lines = [f"{scope}.pool = maxpool 2"] * (block == 0)
            source = f"{scope}.pool" if block == 0 else source
            block_lines += [
                f"{scope}.a = conv 4 3x3 same relu",
                f"{scope}.b = conv 4 3x3 same",
                f"{scope}.add = add from {source} {scope}.b",
            ]
            lines, scopes, source = lines + block_lines, scopes + [scope] * len(block_lines), f"{scope}.add"
    model = visnet.load(" | ".join([*lines, "flatten", "dense 3 softmax"]))
    graph = model.network.graph.with_scopes([*scopes, "", ""])
    return replace(model, network=replace(model.network, graph=graph))


MODEL = build_residual_model()
GRAPH = MODEL.network.graph


def test_a_layer_and_its_quantization_are_one_node():
    lines = [f"layer{width} = dense {width} | quantize 0.1 tanh | quantize 0.1" for width in range(1, 13)]
    graph = visnet.load(" | ".join(["input 2 | quantize 0.1", *lines, "dense 1"])).network.graph
    assert list_groups(collapse(graph)) == [(f"layer{width}", 1, False) for width in range(1, 13)]
    assert len(collapse(graph, ["layer3"]).layers) == len(collapse(graph).layers) + 2 == 17


def list_groups(collapsed):
    return [(group.scope, len(group.blocks), group.is_repetition) for group in collapsed.groups.values()]


def test_a_small_graph_is_not_collapsed():
    graph = build_residual_model((2, 2)).network.graph
    assert collapse(graph).layers == graph.layers


def test_the_scope_around_most_layers_is_open_and_its_stages_are_collapsed():
    collapsed = collapse(GRAPH)
    assert list_groups(collapsed) == [
        ("net.stage0", 2, False),
        ("net.stage1", 5, False),
        ("net.stage2", 2, False),
    ]
    assert collapsed.inputs["net.stage1.4.add"] == ("net.stage0.1.add",)
    assert not any(collapsed.open_scopes.values())


def test_identical_blocks_are_one_group_around_an_expanded_one():
    assert list_groups(collapse(GRAPH, ["net.stage1"]))[1:3] == [
        ("net.stage1.0", 1, False),
        ("net.stage1.1", 4, True),
    ]
    collapsed = collapse(GRAPH, ["net.stage1.2"])
    assert list_groups(collapsed)[2:4] == [("net.stage1.1", 1, False), ("net.stage1.3", 2, True)]
    assert collapsed.open_scopes["net.stage1.2.a"] == "net.stage1.2"


def test_a_graph_without_scopes_is_collapsed_into_its_residual_blocks():
    graph = GRAPH.with_scopes([""] * len(GRAPH.layers))
    expected = [("block1", 2, True), ("block3", 5, True), ("block8", 2, True)]
    assert list_groups(collapse(graph)) == expected
    assert [layer.name for layer in collapse(graph, ["block4"]).layers][6:9] == [
        f"net.stage1.1.{name}" for name in ("a", "b", "add")
    ]


@settings(max_examples=30, deadline=None, derandomize=True)
@given(
    st.lists(st.sampled_from(["", "a", "a.0", "a.1", "a.1.x", "b"]), min_size=17, max_size=17),
    st.sets(st.sampled_from(["a", "a.1", "b", "unknown"])),
)
def test_any_scopes_give_each_layer_one_node_and_no_cycle(scopes, expanded_scopes):
    graph = GRAPH.with_scopes([scope for scope in scopes for _ in range(2)])
    collapsed = collapse(graph, expanded_scopes)
    groups, order = collapsed.groups, list(collapsed.inputs)
    members = [groups[node.name].layers if node.name in groups else (node,) for node in collapsed.layers]
    assert sum(members, ()) == graph.layers
    assert all(order.index(source) < order.index(name) for name in order for source in collapsed.inputs[name])


@pytest.mark.parametrize(
    ("scopes", "expected"),
    [((), {"net.stage1", "5 blocks · 16 layers"}), (("net.stage1",), {"net.stage1.1–4"})],
)
def test_a_collapsed_diagram_fits_with_whole_labels(make_drawing, painted, scopes, expected):
    drawing = make_drawing(MODEL, view_state=ViewState(expanded_scopes=scopes), available_size=(804, 636))
    image = drawing.to_image()
    assert image.width() <= 804
    assert image.height() <= 636
    assert expected <= set(painted.texts)
    assert not painted.find_overlaps()
    assert not any("…" in text for text in painted.texts)


def double_click(qtbot, canvas, box):
    point = QPointF(*canvas.camera.map_box(box).center).toPoint()
    qtbot.mouseDClick(canvas, Qt.MouseButton.LeftButton, pos=point)


def test_double_clicks_and_keys_expand_and_collapse_scopes(open_canvas, qtbot):
    window, workspace, canvas = open_canvas(MODEL)
    tree = window.findChild(LayerTree)
    double_click(qtbot, canvas, canvas.controller.diagram.layer_boxes["net.stage1.4.add"].panels[2].box)
    assert "net.stage1.2.a" in canvas.controller.diagram.layer_boxes
    assert tree.scope_items["net.stage1.2"].isExpanded()
    bracket = next(each for each in canvas.controller.diagram.brackets if each.scope == "net.stage1.2")
    double_click(qtbot, canvas, bracket.box)
    assert "net.stage1.2.a" not in canvas.controller.diagram.layer_boxes
    workspace.selection.set(ElementRef("net.stage1.3.add"))
    qtbot.keyClick(canvas, Qt.Key.Key_E)
    assert "net.stage1.3.a" in canvas.controller.diagram.layer_boxes
    for _ in range(2):
        qtbot.keyClick(canvas, Qt.Key.Key_E, Qt.KeyboardModifier.ShiftModifier)
    assert len(canvas.controller.diagram.layer_boxes) == 7
    tree.scope_items["net"].setExpanded(True)
    tree.scope_items["net.stage0"].setExpanded(True)
    assert "net.stage0.0.add" in canvas.controller.diagram.layer_boxes


def test_selecting_or_stepping_into_a_hidden_layer_expands_its_scope(open_canvas):
    _, workspace, canvas = open_canvas(MODEL)
    stepper, element = workspace.get_controller(Stepper), ElementRef("net.stage2.1.a", (1, 1, 3))
    stepper.go_to(stepper.timeline.find_step(element, Phase.FORWARD))
    assert canvas.locate_element(element)
    stepper.go_to(None)
    assert not canvas.locate_element(element)
    workspace.selection.set(element)
    assert canvas.locate_element(element)


def test_a_large_layout_is_computed_on_a_worker_thread(open_canvas, monkeypatch, qtbot):
    _, workspace, canvas = open_canvas(MODEL)
    threads, compute_layout = [], controller.compute_layout
    monkeypatch.setattr(
        controller,
        "compute_layout",
        lambda *arguments: threads.append(threading.current_thread()) or compute_layout(*arguments),
    )
    for scope in set(GRAPH.scopes):
        workspace.get_controller(ScopeController).expand_scope(scope)
    assert len(canvas.controller.diagram.layer_boxes) == 7
    workspace.reveal_element(element := ElementRef("net.stage2.1.a", (1, 1, 3)))
    qtbot.waitUntil(lambda: canvas.find_element(QPointF(*canvas.viewport.center)) == element, timeout=20_000)
    assert threads
    assert threading.main_thread() not in threads


def test_the_camera_zooms_to_an_expanded_scope_of_a_large_diagram(open_canvas, qtbot):
    window, workspace, canvas = open_canvas(MODEL)
    camera_controller = canvas.controller.camera_controller
    for index in range(5):
        workspace.get_controller(ScopeController).expand_scope(f"net.stage1.{index}")
    window.grab()
    qtbot.waitUntil(lambda: not (window.workspace.jobs.is_busy() or camera_controller.is_animating))
    assert camera_controller.fitted_camera.zoom < controller.MIN_READABLE_ZOOM <= canvas.camera.zoom
    box = canvas.controller.diagram.layer_boxes["net.stage1.4.a"].box
    assert canvas.viewport.contains_box(canvas.camera.map_box(box))
