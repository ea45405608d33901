"""The Attention map view: a vision transformer's attention and Grad-CAM, over its input image."""

from functools import partial

import numpy as np
from PySide6.QtCore import QRectF, QSizeF, Qt
from PySide6.QtGui import QPainter

from visnet.analysis.image_attention import MEAN, ROLLOUT, ImageAttention
from visnet.analysis.logit_target import compute_probability, get_logits
from visnet.analysis.token_labels import get_output_label
from visnet.analysis.transformer_structure import find_blocks
from visnet.analysis.view_input import ViewResult
from visnet.arrays import Array
from visnet.gui.analysis.plotting import LEFT, LINE_HEIGHT, RIGHT, format_short
from visnet.gui.analysis.sketch import draw_pixels, get_accent_color, get_text_color
from visnet.gui.inspector.attribution import render_sample
from visnet.gui.text.tokens import format_probability
from visnet.gui.theme import DARK, Theme
from visnet.gui.transformer.chart import FOOTER_HEIGHT, ChartGrid, TransformerChart
from visnet.model.element import ElementRef
from visnet.ops.attention import WEIGHTS

PANEL_GAP, CAPTION_HEIGHT, LEGEND_HEIGHT, MAX_STRIP_SIDE = 10, 18, 22, 56
OVERLAY_PIXELS, OVERLAY_OPACITY, MIN_SMOOTHED_WIDTH = 448, 0.7, 100
COLOR_MAP = DARK.activations
"""In both themes, since it dims the image where the values are low."""


class ImageAttentionFigure(TransformerChart):
    EXPORT_SIZE = QSizeF(700, 500)

    def __init__(self, result: ViewResult[ImageAttention]) -> None:
        super().__init__(result, result.value.recording)
        self.maps, block, head = result.value, self.options["block"], self.options["head"]
        self.block = None if block == ROLLOUT else int(block)
        self.head = None if head == MEAN else int(head)
        self.image = render_sample(self.maps.recording.sample.mean(-1, keepdims=True))

    def add_body(self, body: QRectF) -> None:
        maps, grid = self.maps, self.maps.grid
        probability = compute_probability(self.model, get_logits(maps.recording, 0), maps.class_index)
        name = get_output_label(self.model, maps.class_index)
        title = name if probability is None else f"{name}, {format_probability(probability)}"
        self.add_title(title, f"{grid.rows}×{grid.columns} patches")
        strip = [each.mean(0) for each in maps.heads] if self.block is None else list(maps.heads[self.block])
        side = min(body.width() / len(strip), MAX_STRIP_SIDE)
        panels = self._layout_panels(body.adjusted(0, 0, 0, FOOTER_HEIGHT - side - 2 * LINE_HEIGHT - 2))
        caption, attention = self._get_attention_map()
        query = "from the class token" if grid.first_token else "mean of the queries"
        self._add_panel(panels[0], f"{caption}, {query}", attention)
        self._add_panel(panels[1], f"Grad-CAM at {maps.grad_cam_layer}", maps.grad_cam)
        self._add_patch_links(panels, attention)
        self._add_strip(QRectF(0, panels[1].bottom() + LEGEND_HEIGHT, body.width(), side), strip)

    def _get_attention_map(self) -> tuple[str, Array]:
        if self.block is None:
            return "Rollout through all blocks", self.maps.rollout
        if self.head is None:
            return f"Block {self.block}, mean of the heads", self.maps.heads[self.block].mean(0)
        return f"Head {self.block}.{self.head}", self.maps.heads[self.block][self.head]

    def _layout_panels(self, body: QRectF) -> tuple[QRectF, QRectF]:
        """Side by side or stacked, whichever makes the images larger."""
        margin, keep_ratio = CAPTION_HEIGHT + LEGEND_HEIGHT, Qt.AspectRatioMode.KeepAspectRatio
        size = self.image.size().toSizeF()
        beside = size.scaled((body.width() - PANEL_GAP) / 2, body.height() - margin, keep_ratio)
        stacked = size.scaled(body.width(), body.height() / 2 - margin, keep_ratio)
        size = max(beside, stacked, key=QSizeF.width)
        first = QRectF(body.left(), body.top() + CAPTION_HEIGHT, size.width(), size.height())
        if size is beside:
            return first, first.translated(size.width() + PANEL_GAP, 0)
        return first, first.translated(0, size.height() + margin)

    def _add_panel(self, box: QRectF, caption: str, values: Array) -> None:
        image, overlay = self.image, COLOR_MAP.to_image(_scale_to_unit_range(values), 1)
        size = overlay.size() * max(1, OVERLAY_PIXELS // max(values.shape))
        overlay = overlay.scaled(size, mode=Qt.TransformationMode.SmoothTransformation)
        legend = QRectF(box.left(), box.bottom() + 3, box.width(), LINE_HEIGHT)
        ramp = COLOR_MAP.to_image(np.linspace(0, 1, 64)[None], 1)

        def paint(painter: QPainter, theme: Theme) -> None:
            painter.save()
            painter.setRenderHint(
                QPainter.RenderHint.SmoothPixmapTransform, image.width() > MIN_SMOOTHED_WIDTH
            )
            painter.drawImage(legend.adjusted(46, 4, -46, -4), ramp)
            painter.drawImage(box, image)
            painter.setOpacity(OVERLAY_OPACITY)
            painter.drawImage(box, overlay)
            painter.restore()

        self.sketch.add_item(paint)
        title = QRectF(box.left(), box.top() - CAPTION_HEIGHT, box.width(), LINE_HEIGHT)
        self.add_text(title, caption, get_text_color, LEFT)
        self.add_text(legend, format_short(float(values.min()), 2), align=LEFT)
        self.add_text(legend, format_short(float(values.max()), 2), align=RIGHT)

    def _add_patch_links(self, panels: tuple[QRectF, QRectF], attention: Array) -> None:
        """A patch selects the largest attention weight on it, or its largest feature."""
        maps, grid = self.maps, self.maps.grid
        layer = find_blocks(self.graph)[-1 if self.block is None else self.block].attention
        weights, features = (
            maps.recording.intermediates[layer][WEIGHTS],
            maps.recording.after[maps.grad_cam_layer],
        )
        for row, column in np.ndindex(grid.rows, grid.columns):
            token = grid.first_token + row * grid.columns + column
            query = 0 if grid.first_token else token
            head = int(weights[:, query, token].argmax()) if self.head is None else self.head
            elements = (
                ElementRef(layer, (head, query, token), WEIGHTS),
                ElementRef(maps.grad_cam_layer, (token, int(np.abs(features[token]).argmax()))),
            )
            for box, values, element in zip(panels, (attention, maps.grad_cam), elements, strict=True):
                cell, value = ChartGrid(box, *values.shape).get_cell(row, column), values.item(row, column)
                self.sketch.add_link(cell, {}, f"Token {token}: {format_short(value, 4)}", element)
                if element == self.frame.selection:
                    self.add_outline(cell)

    def _add_strip(self, area: QRectF, strip: list[Array]) -> None:
        """A small map of each block, or of each head of the chosen block. A click enlarges it."""
        key, side = "block" if self.block is None else "head", area.height()
        title = QRectF(area.left(), area.top(), area.width(), LINE_HEIGHT)
        self.add_text(
            title,
            "Each block's mean" if self.block is None else f"The heads of block {self.block}",
            align=LEFT,
        )
        if self.block is not None and self.is_interactive:
            self.add_text(title, "‹ All blocks", get_accent_color, RIGHT)
            self.sketch.add_link(
                title.adjusted(title.width() - 70, 0, 0, 0), {"block": ROLLOUT, "head": MEAN}, ""
            )
        for index, values in enumerate(strip):
            box = QRectF(area.left() + index * side, title.bottom() + 1, side - 2, side - 2)
            colors = COLOR_MAP.to_pixels(_scale_to_unit_range(values), 1)
            self.sketch.add_item(partial(_paint_map, box, colors))
            self.add_text(QRectF(box.left(), box.bottom() + 1, box.width(), LINE_HEIGHT), str(index))
            self.sketch.add_link(box, {"head": MEAN, key: str(index)}, f"Enlarge {key} {index}")
            if index == self.head:
                self.add_outline(box)


def _paint_map(box: QRectF, colors: Array, painter: QPainter, theme: Theme) -> None:
    draw_pixels(painter, box, colors)


def _scale_to_unit_range(values: Array) -> Array:
    return np.asarray((values - values.min()) / (np.ptp(values) or 1))
