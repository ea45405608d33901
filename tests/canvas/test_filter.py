from dataclasses import replace

import numpy as np
import pytest
import torch
from PySide6.QtCore import QPointF, Qt

import visnet
from visnet.analysis.filters import FilterRef, compute_channel_terms
from visnet.analysis.view_state import ViewState
from visnet.explanation.steps import Granularity, Phase
from visnet.explanation.timeline import PlaybackPosition, Timeline
from visnet.gui.canvas.controls import ControlRow
from visnet.gui.canvas.hover import find_element
from visnet.gui.canvas.terms import get_displayed_terms
from visnet.gui.main_area.area import MainArea
from visnet.layout.geometry import Box, Camera
from visnet.layout.panels import TermKind, TermPanel
from visnet.model.element import ElementRef
from visnet.workspace.stepper import Stepper

LEFT = Qt.MouseButton.LeftButton
DEEP = "input 16x14x3 | a = conv 12 3x3 relu | b = conv 6 3x3 same tanh | flatten | dense 2"


def make_filter_state(selection=None, **options):
    return ViewState("filter", options={"filter": options}, selection=selection)


def find_term_panel(scene, layer, kind):
    panels = scene.diagram.layer_boxes[layer].panels
    return next(panel for panel in panels if isinstance(panel, TermPanel) and panel.kind is kind)


@pytest.mark.parametrize(
    ("settings", "arguments"),
    [("", {}), ("same dilation 2", {"padding": 2, "dilation": 2}), ("stride 2 groups 2", {"stride": 2})],
)
def test_each_term_is_pytorchs_convolution_of_one_channel(make_drawing, settings, arguments):
    recording = make_drawing(f"input 7x9x4 | a = conv 6 3x3 {settings}").recording
    terms, weights = compute_channel_terms(recording, FilterRef("a", 4)), recording.network.weights["a"]
    depth = weights["weight"].shape[2]
    image = torch.tensor(recording.after["input"][..., -depth:]).permute(2, 0, 1)
    slices = torch.tensor(weights["weight"][..., 4]).permute(2, 0, 1)[:, None]
    expected = torch.nn.functional.conv2d(image, slices, groups=depth, **arguments).permute(1, 2, 0)
    np.testing.assert_allclose(terms, expected, atol=1e-5)
    np.testing.assert_allclose(terms.sum(-1) + weights["bias"][4], recording.before["a"][..., 4], atol=1e-5)


def test_the_displayed_rows_and_the_others_add_up_to_the_sum(make_drawing):
    selection = ElementRef("b", (0, 0, 11, 2), "weight")
    scene = make_drawing(DEEP, view_state=make_filter_state(selection, layer="b", filter=2)).scene
    array = get_displayed_terms(scene, find_term_panel(scene, "b", TermKind.SUM)).new.array
    rows, others, total = (list(find_term_panel(scene, "b", kind).axes[0].order) for kind in TermKind)
    assert 11 in rows
    assert tuple(rows) == scene.diagram.find_value_panel("a").axes[0].order
    np.testing.assert_allclose(array[..., rows + others].sum(-1), array[..., total[0]], atol=1e-5)
    np.testing.assert_allclose(array[..., total[0]], scene.recording.before["b"][..., 2], atol=1e-5)


@pytest.mark.parametrize("size", [(804, 600), (400, 600), (1050, 400)])
@pytest.mark.parametrize(
    ("model", "options"),
    [
        (DEEP, {"layer": "b", "filter": 5}),
        (DEEP, {"layer": "b", "all": True}),
        (DEEP, {"layer": "missing", "filter": 99}),
        ("input 1x40x4 | conv 4 1x5 groups 4 nobias", {"filter": 3}),
        ("tiny-conv", {}),
    ],
)
def test_every_cell_leads_to_its_element_and_no_text_overlaps(make_drawing, painted, model, options, size):
    drawing = make_drawing(model, view_state=make_filter_state(**options), available_size=size)
    image, scene = drawing.to_image(), drawing.scene
    assert not painted.find_overlaps()
    assert not painted.find_outside(image.rect())
    layer, channel = scene.diagram.layout_input.filter_ref
    for panel in scene.diagram.layer_boxes[layer].panels:
        tile = Box(*panel.tile_boxes[-1])
        element = find_element(scene, Camera(), (tile.x + 0.01, tile.y + 0.01))
        assert (element.layer, element.tensor, element.index[-1]) == (layer, panel.tensor, channel)
        assert not any(element.index[:-1][:2])


def test_the_tiny_color_convolution_prints_every_term(make_drawing, painted):
    drawing = make_drawing("tiny-rgb-conv", view_state=make_filter_state(), available_size=(804, 600))
    drawing.to_image()
    numbers = [text for text in painted.texts if text.lstrip("−").isdigit()]
    assert len(numbers) == 3 * (25 + 9 + 9) + 3 * 9 + 1 + 4  # The last four are on the color bars.
    assert {"red", "green", "blue", "sum of 3 channels"} <= set(painted.texts)


def test_terms_appear_with_their_step(make_drawing):
    drawing = make_drawing("tiny-rgb-conv", view_state=make_filter_state(filter=1))
    timeline = Timeline(drawing.model.network.graph, with_gradients=False)
    step = timeline.find_step(ElementRef("conv", (1, 0, 1)), Phase.FORWARD)
    scene = replace(drawing, position=PlaybackPosition(timeline, step)).scene
    terms = get_displayed_terms(scene, find_term_panel(scene, "conv", TermKind.CHANNELS))
    assert terms.is_new(np.arange(9 * 5)).reshape(9, 5).all(axis=1).tolist() == [True] * 4 + [False] * 5


def test_the_export_shows_the_filter_of_the_given_node_or_options():
    assert "b, filter 4" in visnet.render_svg(DEEP, view="filter", node="b[1, 1, 4]")
    assert "b, filter 3" in visnet.render_svg(DEEP, view="filter", options={"layer": "b", "filter": "3"})
    with pytest.raises(visnet.VisnetError, match="model that the run started with"):
        visnet.render_svg(DEEP, view="kernels", options={"change": True})


def test_a_click_on_a_kernel_opens_its_filter_and_escape_returns(open_canvas, qtbot):
    window, workspace, canvas = open_canvas(DEEP)
    area, (kernels,) = window.findChild(MainArea), canvas.controller.scene.diagram.list_panels("b", "weight")
    point = QPointF(*canvas.camera.map_box(Box(*kernels.tile_boxes[1]))[:2]) + QPointF(2, 10)
    qtbot.mouseClick(canvas, LEFT, pos=point.toPoint())
    assert area.view_ids == ["filter"]
    channel, canvas = kernels.axes[0].displayed_indices[1], area.canvas
    assert canvas.controller.diagram.layout_input.filter_ref == ("b", channel)
    terms = find_term_panel(canvas.controller.scene, "b", TermKind.OTHERS)
    cell = terms.find_box((3 * 12 + 5) * 14 + 12)
    qtbot.mouseClick(canvas, LEFT, pos=QPointF(*canvas.camera.map_box(cell).center).toPoint())
    assert workspace.selection.value == ElementRef("b", (3, 5, channel))
    qtbot.keyClick(canvas, Qt.Key.Key_Escape)
    assert area.view_ids == ["graph"]


def test_the_change_mode_shows_the_weights_minus_those_at_the_start(open_canvas, qtbot, wait_until_idle):
    window, _workspace, _ = open_canvas("tiny-conv")
    area = window.findChild(MainArea)
    area.choose_view(0, "kernels")
    (check_box,) = area.canvas.findChild(ControlRow).fields["change"].widgets
    check_box.click()
    qtbot.mouseClick(
        area.canvas,
        LEFT,
        pos=area.canvas.locate_element(ElementRef("conv", (0, 2, 0, 0), "weight")).toPoint(),
    )
    qtbot.keyClick(area.canvas, Qt.Key.Key_4)
    qtbot.keyClick(area.canvas.editor, Qt.Key.Key_Return)
    wait_until_idle(window)
    expected = np.zeros((3, 3, 1, 2))
    expected[0, 2, 0, 0] = 4 - 1
    np.testing.assert_array_equal(area.canvas.controller.scene.get_weights("conv", "weight").array, expected)


def test_the_view_follows_the_filter_of_a_channel_step(open_canvas):
    window, workspace, _ = open_canvas("tiny-rgb-conv")
    area, stepper = window.findChild(MainArea), workspace.get_controller(Stepper)
    area.choose_view(0, "filter")
    step = stepper.timeline.find_step(ElementRef("conv", (0, 0, 1)), Phase.FORWARD)
    stepper.go_to(replace(step, granularity=Granularity.CHANNEL))
    assert area.canvas.controller.diagram.layout_input.filter_ref == ("conv", 1)
