from dataclasses import replace

import numpy as np
import pytest
from PySide6.QtGui import QColor

import visnet
from visnet.analysis.channel_ranking import compute_channel_scores, select_channels
from visnet.analysis.view_state import ViewState
from visnet.explanation.steps import Granularity, Step
from visnet.explanation.timeline import PlaybackPosition, Timeline
from visnet.gui.canvas.hover import find_element
from visnet.gui.canvas.legend import format_readout
from visnet.gui.canvas.scene import build_scene
from visnet.layout.arrange import compute_layout
from visnet.layout.geometry import Camera
from visnet.layout.inputs import LayoutInput, ViewMode
from visnet.layout.panels import ActivationStage, Heatmap
from visnet.model import engine
from visnet.model.element import ElementRef

CNN = "input 16x16x3 | a = conv 20 3x3 relu | pool = maxpool 2 | b = conv 12 3x3 relu | flatten | dense 4"
SIZE = (804, 640)


def get_order(scene, layer, tensor=None):
    return scene.diagram.list_panels(layer, tensor)[0].axes[0].order


@pytest.mark.parametrize("flatten", ["flatten", "flatten chw"])
def test_a_channel_scores_only_if_it_varies_and_the_next_layer_reads_it(flatten):
    network = visnet.load(f"input 2x2x3 | {flatten} | dense 1").network
    sample = np.dstack([[[1, -1], [1, -1]], np.full((2, 2), 9), [[5, -5], [5, -5]]]).astype(np.float32)
    weights = engine.record(network, np.broadcast_to(np.float32([3, 3, 0]), (2, 2, 3))).after["flatten"]
    recording = engine.record(network.with_tensor("output", "weight", weights[:, None]), sample)
    np.testing.assert_allclose(compute_channel_scores(recording, "input"), [6, 0, 0])


def test_a_displayed_channel_keeps_its_tile_until_it_is_clearly_outranked():
    assert select_channels(np.array([1.0, 5, 3, 2]), 2) == (1, 2)
    assert select_channels(np.array([1.0, 5, 6, 7]), 2, previous=(1, 2)) == (1, 2)
    assert select_channels(np.array([1.0, 4, 6, 7]), 2, previous=(1, 2)) == (3, 2)


def test_kernels_maps_and_pooled_maps_show_the_same_top_channels(make_drawing, painted):
    drawing = make_drawing(CNN, available_size=SIZE)
    scene, order = drawing.scene, get_order(drawing.scene, "a")
    assert 3 <= len(order) <= 6
    assert order == tuple(np.argsort(-compute_channel_scores(drawing.recording, "pool"))[: len(order)])
    assert (
        order == get_order(scene, "pool") == get_order(scene, "a", "weight") == get_order(scene, "a", "bias")
    )
    maps = scene.diagram.find_value_panel("a")
    assert min(maps.tile_size) > 60
    for channel in order:
        element = ElementRef("a", (5, 9, channel))
        assert find_element(scene, Camera(), scene.diagram.find_box(element).center) == element
    drawing.to_image()
    assert {f"#{channel}" for channel in order} <= set(painted.texts)


def test_the_selected_channel_takes_the_last_tile(make_drawing):
    drawing = make_drawing(CNN, available_size=SIZE)
    order = get_order(drawing.scene, "a")
    omitted = min(set(range(20)) - set(order))
    scene = replace(drawing, view_state=ViewState(selection=ElementRef("pool", (0, 0, omitted)))).scene
    assert get_order(scene, "a") == (*order[:-1], omitted)


def test_a_channel_step_displays_its_channel(make_drawing):
    drawing = make_drawing(CNN, available_size=SIZE)
    omitted = min(set(range(20)) - set(get_order(drawing.scene, "a")))
    timeline = Timeline(drawing.model.network.graph, with_gradients=False)
    step = Step(timeline.stages[1], Granularity.CHANNEL, omitted * 14 * 14)
    assert omitted in get_order(replace(drawing, position=PlaybackPosition(timeline, step)).scene, "a")


def test_a_slightly_different_input_keeps_the_channels(make_drawing):
    drawing = make_drawing(CNN, available_size=SIZE)
    first, network, rng = drawing.scene, drawing.model.network, np.random.default_rng(1)
    recording = engine.record(network, first.recording.before["input"] + rng.normal(0, 0.3, (16, 16, 3)))
    arguments = first.channel_selection.overview, network, recording, ViewState(), first.theme
    assert get_order(build_scene(*arguments), "a") != get_order(first, "a")
    assert build_scene(*arguments, previous=first).diagram is first.diagram


def test_a_stack_shows_the_slice_of_largest_norm(make_drawing):
    scene = make_drawing(CNN, available_size=SIZE).scene
    (kernels,), filter_index = scene.diagram.list_panels("b", "weight"), get_order(scene, "b")[0]
    x, y, _, height = kernels.tile_boxes[0]
    norms = np.linalg.norm(scene.network.weights["b"]["weight"][..., filter_index], axis=(0, 1))
    expected = ElementRef("b", (2, 0, norms.argmax(), filter_index), "weight")
    assert find_element(scene, Camera(), (x + 1, y + height - 1)) == expected


@pytest.mark.parametrize("view_state", [ViewState(), ViewState(all_channels=True), ViewState("kernels")])
def test_no_weights_are_drawn_with_cells_too_small_to_see(make_drawing, view_state):
    diagram = make_drawing("mnist-cnn", available_size=SIZE, view_state=view_state).scene.diagram
    panels = [
        panel for box in diagram.layer_boxes.values() for panel in box.panels if panel.tensor == "weight"
    ]
    assert panels
    assert all(
        isinstance(each, Heatmap) and (each.cell_size > 1.5 or each.shows_summary(1)) for each in panels
    )


def test_the_channels_of_a_color_input_are_red_green_and_blue(make_drawing):
    model = replace(visnet.load(CNN), example=np.ones((16, 16, 3), np.float32))
    image = make_drawing(model).scene.get_values("input", ActivationStage.ACTIVATION).new
    colors = [QColor.fromRgb(int(color)).toTuple()[:3] for color in image.get_colors(np.arange(3))]
    assert np.argmax(colors, axis=1).tolist() == [0, 1, 2]


def test_pointing_at_a_convolution_explains_its_shape(make_drawing):
    lines = format_readout(make_drawing(CNN).scene, ElementRef("a"))
    assert "[3, 3, 3, 20] = 3 high, 3 wide, 3 channels deep, 20 filters" in lines


@pytest.mark.parametrize("size", [(948, 490), (1050, 560), (1360, 560)])
def test_a_cnn_s_single_row_fits_a_wide_area(size):
    layout_input = LayoutInput.from_model(visnet.load("lenet"), ViewMode.GRAPH)
    assert compute_layout(layout_input, *size).box.width <= 1.03 * size[0]
