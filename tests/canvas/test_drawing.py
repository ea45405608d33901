from dataclasses import replace

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import visnet
from visnet.analysis.view_state import ViewState
from visnet.explanation.steps import Phase, Step
from visnet.explanation.timeline import PlaybackPosition, Timeline
from visnet.formats.gallery import GALLERY
from visnet.formatting import format_number
from visnet.gui.canvas.painter import CanvasPainter, format_short_number
from visnet.gui.canvas.window_overlay import paint_argmax_rings
from visnet.gui.theme import DARK
from visnet.layout.geometry import Camera
from visnet.layout.inputs import ViewMode
from visnet.layout.panels import ActivationStage
from visnet.model.element import ElementRef

CANVAS_SIZES = [(804, 370), (804, 417), (804, 668)]
"""Canvas sizes in a 1366x768 window, with and without the training panel."""
BRANCHING = (
    "input 6x5x3 | a = conv 2 3x3 same relu | batchnorm | b = conv 2 2x2 same tanh | add from a b"
    " | maxpool 2 | flatten | dropout 0.3 | dense 3 softmax"
)


def paint_and_check(painted, drawing):
    painted.clear()
    image = drawing.to_image()
    assert not painted.find_overlaps()
    assert not painted.find_outside(image.rect())
    return painted.texts


def format_parameters(model):
    return [format_number(value) for *_, array in model.network.iter_tensors() for value in array.ravel()]


def get_pixel_color(drawing, box):
    bounds, image = drawing.scene.diagram.box, drawing.to_image(3)
    x = box.x + box.width * 0.15 - bounds.x + (drawing.size.width() - bounds.width) / 2
    return image.pixelColor(int(3 * x), int(3 * (box.y + box.height * 0.15 - bounds.y)))


@pytest.mark.parametrize("size", CANVAS_SIZES)
def test_iris_is_the_textbook_figure(painted, make_drawing, size):
    drawing = make_drawing("iris", available_size=size)
    texts = paint_and_check(painted, drawing)
    values = ["6.9000", "0.1880", "1.0000", "−0.0631", "0.8913", "−1.6238", "0.2627", "0.6822", "0.0552"]
    words = ["Input layer", "Hidden layer", "Output layer", "logits", "sepal length", "versicolor"]
    assert len(format_parameters(drawing.model)) == 19
    assert {*format_parameters(drawing.model), *values, *words} <= set(texts)
    assert drawing.size.width() <= size[0] + 1
    assert drawing.size.height() <= size[1] + 1


@settings(max_examples=25, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(st.lists(st.integers(1, 7), min_size=2, max_size=4), st.booleans(), st.sampled_from(CANVAS_SIZES))
def test_a_small_dense_network_labels_every_parameter_or_reports_the_omission(
    painted, make_drawing, sizes, softmax, size
):
    text = " | ".join([f"input {sizes[0]}", *(f"dense {size} tanh" for size in sizes[1:])])
    drawing = make_drawing(text + " | dense 2 softmax" * (softmax and len(sizes) < 4), available_size=size)
    texts = paint_and_check(painted, drawing)
    weights = {each for each in format_parameters(drawing.model) if each != "0.0000"}
    assert weights <= set(texts) or "Not every weight is labeled" in texts
    assert weights <= set(texts) or max(sizes) > 3


@pytest.mark.parametrize("name", GALLERY)
def test_no_text_overlaps_in_the_gallery(painted, make_drawing, name):
    drawing = make_drawing(name, available_size=CANVAS_SIZES[1], theme=DARK)
    for view in ViewMode:
        assert paint_and_check(painted, replace(drawing, view_state=ViewState(view.value)))


def test_the_tiny_convolution_shows_every_number(painted, make_drawing):
    drawing = make_drawing("tiny-conv", available_size=CANVAS_SIZES[0])
    recording, texts = drawing.recording, paint_and_check(painted, drawing)
    arrays = [
        *recording.after.values(),
        recording.before["conv"],
        *recording.network.weights["conv"].values(),
    ]
    numbers, counts = np.unique(np.concatenate([array.ravel() for array in arrays]), return_counts=True)
    assert all(
        texts.count(format_number(n + 0.0, 0)) >= count for n, count in zip(numbers, counts, strict=True)
    )
    assert "[3, 3, 1, 2] · valid" in texts


def test_a_cell_has_the_color_of_its_value_under_the_limit_of_its_block(make_drawing):
    drawing = make_drawing("tiny-conv")
    diagram, recording = drawing.scene.diagram, drawing.recording
    limit = np.abs(recording.before["conv"]).max()
    for layer, stage, values in [
        ("conv", ActivationStage.PRE_ACTIVATION, recording.before),
        ("conv", ActivationStage.ACTIVATION, recording.after),
        ("output", ActivationStage.ACTIVATION, recording.after),
    ]:
        expected = drawing.theme.activations.to_color(values[layer].ravel()[6], limit)
        assert get_pixel_color(drawing, diagram.find_value_panel(layer, stage).find_box(6)) == expected


def test_a_value_is_displayed_only_after_its_step(painted, make_drawing):
    drawing = make_drawing("iris", target=1)
    timeline = Timeline(drawing.model.network.graph, with_gradients=True)

    def paint_texts(element, phase, progress):
        painted.clear()
        replace(
            drawing, position=PlaybackPosition(timeline, timeline.find_step(element, phase), progress)
        ).to_image()
        return painted.texts

    neuron = ElementRef("hidden", (0,))
    assert "0.1880" not in paint_texts(neuron, Phase.FORWARD, 0.85)
    assert "4.2090" in painted.texts  # The token for 6.9 × 0.61.
    assert "0.1880" in paint_texts(neuron, Phase.FORWARD, 1)
    assert "0.8913" not in painted.texts
    gradient = format_number(drawing.recording.gradients.before["hidden"][0])
    assert gradient not in paint_texts(neuron, Phase.BACKWARD, 0.85)
    assert {"3.2200", "0.8458", "0.3825"} <= set(painted.texts)  # 0.8458 = 0.2627 × 3.22.
    assert gradient in paint_texts(neuron, Phase.BACKWARD, 1)


@pytest.mark.parametrize(("model", "target"), [("backprop", 1), (BRANCHING, 2)])
def test_every_kind_of_step_is_a_function_of_the_playback_position(make_drawing, model, target):
    drawing = make_drawing(model, target=target, dropout_seed=1, available_size=(700, 300))
    timeline = Timeline(drawing.model.network.graph, with_gradients=True)
    steps = [
        Step(stage, granularity)
        for stage in timeline.stages
        for granularity in timeline.list_granularities(stage)
    ]
    images = [replace(drawing, position=PlaybackPosition(timeline, step, 0.5)).to_image() for step in steps]
    assert drawing.to_image() not in images
    for step, image in list(zip(steps, images, strict=True))[::-9]:
        assert replace(drawing, position=PlaybackPosition(timeline, step, 0.5)).to_image() == image


def test_argmax_rings_mark_the_elements_with_a_nonzero_gradient(make_drawing, monkeypatch):
    drawing = make_drawing(
        "input 6x6x1 | conv 2 3x3 tanh | pool = maxpool 2 | flatten | dense 2 softmax", target=0
    )
    rings = set()
    monkeypatch.setattr(
        CanvasPainter, "draw_box", lambda painter, box, *_, **__: rings.add(tuple(np.round(box.center, 3)))
    )
    paint_argmax_rings(
        CanvasPainter(None, Camera(), drawing.scene.diagram.box), drawing.scene, ElementRef("pool")
    )
    indices = {drawing.scene.diagram.find_value_panel("conv").hit_test(*center) for center in rings}
    assert indices == set(np.flatnonzero(drawing.recording.gradients.after["conv"]))


def test_dropout_marks_dropped_units_and_reports_the_scale_factor(painted, make_drawing):
    drawing = make_drawing(
        "input 8 | dropout 0.2 | dense 1",
        dropout_seed=4,
        view_state=ViewState(selection=ElementRef("dropout", (0,))),
    )
    dropped_count = int((drawing.recording.dropout["dropout"] == 0).sum())
    drawing.to_image()
    assert painted.texts.count("off") == dropped_count > 0
    assert f"{dropped_count} of 8 are dropped, and the rest are multiplied by 1.25" in painted.texts


def test_the_legend_reports_omissions(painted, make_drawing):
    drawing = make_drawing("mnist-cnn")
    assert "no pre-activations or large weights" in paint_and_check(painted, drawing)[-1]
    texts = paint_and_check(
        painted, replace(drawing, view_state=ViewState(selection=ElementRef("hidden", (5,))))
    )
    assert "Top 24 of 3,136 inputs, by value × weight" in texts


def test_names_stay_plain_text_on_one_line(painted, make_drawing):
    names = ("<b>a</b> &amp;", "two\nlines", "%s {0}", "long " * 5000)
    texts = paint_and_check(painted, make_drawing(replace(visnet.load("iris"), feature_names=names)))
    assert {"<b>a</b> &amp;", "two lines", "%s {0}"} <= set(texts)


@pytest.mark.parametrize("model", ["iris", BRANCHING])
def test_numbers_that_are_not_finite_are_drawn(painted, make_drawing, model):
    model = visnet.load(model)
    weights = model.network.weights["output"]["weight"].copy()
    weights.flat[:3] = np.nan, np.inf, -3e38
    drawing = make_drawing(replace(model, network=model.network.with_tensor("output", "weight", weights)))
    assert "NaN" in paint_and_check(painted, replace(drawing, available_size=(1200, 600)))


@given(st.floats(width=32, allow_nan=False, allow_infinity=False), st.integers(0, 8), st.integers(3, 10))
def test_a_shortened_number_is_rounded_and_never_truncated(value, decimals, character_count):
    text = format_short_number(value, decimals, character_count).replace("−", "-")
    assert len(text) <= character_count
    assert not text.lstrip("-").startswith(".")
    if text != "…":
        digits, _, exponent = text.partition("e")
        resolution = 10.0 ** (int(exponent or 0) - len(digits.partition(".")[2]))
        # A float32 is formatted from its shortest decimal, which is within half an ULP of it.
        assert abs(float(text) - value) <= 0.5001 * resolution + 2**-24 * abs(value)


def test_the_weights_of_a_small_dense_network_are_drawn_as_full_matrices(painted, make_drawing):
    drawing = make_drawing("iris", view_state=ViewState("kernels"))
    assert {*format_parameters(drawing.model), "weights [4, 2] and biases"} <= set(
        paint_and_check(painted, drawing)
    )
