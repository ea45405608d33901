"""An output is displayed as an image, or as a mask over the input."""

import numpy as np
import pytest
from PySide6.QtCore import QRectF
from PySide6.QtGui import QColor, QImage, QPainter

import visnet
from visnet.analysis.output_image import choose_limits, is_image_generator
from visnet.analysis.view_input import ViewInput
from visnet.gui.theme import DARK
from visnet.model.element import ElementRef
from visnet.model.engine import record
from visnet.workspace.views import VIEWS

VIEW = next(view for view in VIEWS if view.id == "output")
AREA = QRectF(0, 0, 410, 240)
"""Holds two panels of 200 by 200, from y = 18."""


def compute_result(text, sample=None):
    model = visnet.load(text)
    sample = np.zeros(model.network.graph.input_shape) if sample is None else sample
    return VIEW.compute_result(ViewInput(model, recording=record(model.network, sample)))


def paint(result):
    figure, image = VIEW.load_painter()(result), QImage(410, 240, QImage.Format.Format_RGB32)
    image.fill(0)
    with QPainter(image) as painter:
        figure.paint(painter, AREA, DARK)
    return figure, image


@pytest.mark.parametrize(
    ("text", "style", "is_generator"),
    [
        ("input 4x4x3 | maxpool 2 | convtranspose 1 2x2 stride 2 sigmoid", "mask", True),
        ("input 4x4x1 | maxpool 2 | upsample 2 | conv 5 1x1", "mask", True),
        ("input 4x4x3 | conv 3 1x1 softmax", "mask", False),
        ("input 4x4x3 | conv 3 1x1", "image", False),
        ("input 4x4x1 | flatten | dense 2 | dense 16 sigmoid", "image", True),
        ("input 2 | dense 48 | reshape 4x4x3 tanh", "image", True),
    ],
)
def test_the_default_style(text, style, is_generator):
    result = compute_result(text)
    assert result.input.options["style"] == style
    assert is_image_generator(result.input.model.network.graph) == is_generator


@pytest.mark.parametrize(
    "text", ["input 4x4x1 | flatten | dense 3", "input 4x4x1 | conv 8 3x3", "input 5x3 | dense 3"]
)
def test_other_outputs_have_no_view(text):
    assert not VIEW.applies_to(ViewInput(visnet.load(text)))


@pytest.mark.parametrize(
    ("values", "expected"),
    [([0.4, 0.6], (0, 1)), ([-0.9, 0.2], (-1, 1)), ([3, 260], (0, 255)), ([-3, 5, np.nan], (-3, 5))],
)
def test_limits_are_a_usual_range_of_pixels(values, expected):
    assert choose_limits(np.array(values)) == expected


def test_an_image_is_not_stretched_to_full_contrast(qapp):
    _, image = paint(compute_result("input 2x2x1 | activation", np.float32([[[0.4], [0.6]]] * 2)))
    assert [image.pixelColor(x, 60).red() for x in (250, 350)] == [102, 153]


def test_a_mask_colors_each_pixel_by_its_class_and_a_click_selects_its_score(qapp):
    sample = np.zeros((2, 2, 4))
    sample[0, 1, 3] = sample[1, 0, 0] = 0.004
    figure, image = paint(compute_result("input 2x2x4 | scores = softmax", sample))
    expected = [0.55 * value for value in DARK.get_class_color(3).getRgb()[:3]]
    assert image.pixelColor(350, 60).getRgb()[:3] == pytest.approx(expected, abs=2)
    assert image.pixelColor(250, 160) == QColor("black")
    point = QRectF(340, 50, 20, 20).center()
    assert figure.find_element(AREA, point) == ElementRef("scores", (0, 1, 3))
    assert figure.format_tooltip_at(AREA, point).endswith("(class 3)")
