from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pytest
from PySide6.QtCore import QRectF
from PySide6.QtGui import QPolygonF
from PySide6.QtWidgets import QApplication

import visnet
from visnet.gui.canvas import painter
from visnet.gui.canvas.drawing import Drawing
from visnet.gui.canvas.painter import measure_text
from visnet.gui.canvas.widget import Canvas
from visnet.model import engine


@dataclass
class PaintedText:
    text: str
    outline: QPolygonF


class PaintedTexts(list):
    """Every painted string, with its bounding polygon in device coordinates."""

    @property
    def texts(self):
        return [each.text for each in self]

    def find_overlaps(self):
        return [(a.text, b.text) for a, b in combinations(self, 2) if a.outline.intersects(b.outline)]

    def find_outside(self, rect):
        return [each.text for each in self if not QRectF(rect).contains(each.outline.boundingRect())]


@pytest.fixture
def painted(qapp, monkeypatch):
    recorded, draw_text = PaintedTexts(), painter.CanvasPainter.draw_text

    def record_text(self, x, y, text, size, color, align=painter.CENTER, bold=False):
        width = measure_text(text, size, bold)
        bounds = QPolygonF(QRectF(x - align * width, y - size * 0.45, width, size * 0.9))
        if text:
            recorded.append(PaintedText(text, self.qpainter.transform().map(bounds)))
        draw_text(self, x, y, text, size, color, align, bold)

    monkeypatch.setattr(painter.CanvasPainter, "draw_text", record_text)
    return recorded


@pytest.fixture
def make_drawing(qapp, to_valid_input):
    """Build a Drawing of any model, for its example input or else a random one."""

    def make_drawing(model, target=None, dropout_seed=None, **options):
        model = visnet.load(model) if isinstance(model, str) else model
        noise = np.random.default_rng(0).normal(size=model.network.graph.input_shape)
        sample = to_valid_input(model, noise).astype(np.float32) if model.example is None else model.example
        recording = engine.record(model.network, sample, target=target, dropout_seed=dropout_seed)
        return Drawing(model, recording, **options)

    return make_drawing


@pytest.fixture
def open_canvas(open_window):
    def open_canvas(model="iris"):
        window = open_window(model)
        window.resize(1366, 768)
        QApplication.processEvents()
        return window, window.workspace, window.findChild(Canvas)

    return open_canvas
