"""The Attribution tab: a unit's saliency, Grad-CAM and top activating samples."""

from functools import partial

import numpy as np
from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QImage, QPainter, QShowEvent
from PySide6.QtWidgets import QWidget

from visnet.analysis.attribution import find_attributed_embedding, find_attributed_input
from visnet.arrays import Array
from visnet.explanation.document import Number, Table, TableRow
from visnet.explanation.loss import get_output_label
from visnet.explanation.terms import select_largest
from visnet.formatting import format_number
from visnet.gui.inspector.page_view import PageView, create_scroll_area
from visnet.gui.main_window import MainWindow
from visnet.gui.theme import DARK
from visnet.gui.theme.colors import ColorMap
from visnet.gui.typesetting.document import add_heading, add_note, add_title
from visnet.gui.typesetting.figures import CAPTION
from visnet.gui.typesetting.page import FontStyle, HitRegion, TypesetPage
from visnet.gui.typesetting.tables import add_table
from visnet.gui.widgets import create_column_layout
from visnet.model.element import ElementRef
from visnet.workspace.attribution import AttributionController, AttributionResult, TopSampleSearch
from visnet.workspace.sample import InputSample
from visnet.workspace.training import TrainingController

SAMPLES_PER_ROW = 4
MAX_LISTED_FEATURES = 12

GAP = 8
GRAD_CAM_OPACITY, GRAD_CAM_PIXELS = 0.75, 256


class AttributionTab(QWidget):
    def __init__(self, window: MainWindow) -> None:
        super().__init__()
        self._window, self._workspace = window, window.workspace
        self._attribution = window.workspace.get_controller(AttributionController)
        self.view = PageView(window, "Attribution", self._build_page)
        for state in (self._attribution.result, self._attribution.search, self._workspace.dataset):
            state.changed.connect(self.view.refresh)
        for observable in (
            self._workspace.recording,
            self._workspace.selection,
            self._workspace.get_controller(TrainingController).status,
        ):
            observable.changed.connect(self._refresh_if_visible)
        create_column_layout(self).addWidget(create_scroll_area(self.view))

    def showEvent(self, event: QShowEvent) -> None:
        self._attribution.refresh()

    def _refresh_if_visible(self) -> None:
        if self.isVisible():
            self._attribution.refresh()

    def _build_page(self, width: float) -> TypesetPage:
        page = TypesetPage(width, self._window.theme.value, self._workspace.decimals.value)
        result, search = self._attribution.result.value, self._attribution.search.value
        if result is None:
            add_note(page, "Select a class, a neuron or a feature map element to see what it responds to.")
            return page
        model, element = self._workspace.model.value, result.element
        is_output = element.layer in model.network.graph.output_packing.shapes
        name = get_output_label(model.select_output(element.layer), element) if is_output else str(element)
        add_title(
            page,
            f"Attribution: {'class ' * name.isdecimal()}{name}",
            f"For the pre-activation z of {element}",
        )
        add_heading(page, "In this input")
        if is_image(result.sample):
            add_attribution_maps(page, result)
        else:
            self._add_features(page, result)
        add_heading(page, "Top activating samples")
        if self._workspace.dataset.value is None:
            add_note(page, "Open a data set to search it.")
        elif search and search.matches(element, self._workspace.dataset.value):
            self._add_top_samples(page, search)
        else:
            add_note(page, "Searching…")
        return page

    def _add_features(self, page: TypesetPage, result: AttributionResult) -> None:
        model, saliency = self._workspace.model.value, result.attribution.saliency.ravel()
        graph, names, rows = model.network.graph, model.feature_names, []
        is_embedded = find_attributed_embedding(graph, result.element.layer) is not None
        if model.tokenizer:
            names = tuple(
                f"{index}  {label}" for index, label in enumerate(model.tokenizer.list_labels(result.sample))
            )
        for flat_index in map(int, select_largest(np.abs(saliency), MAX_LISTED_FEATURES)):
            element = ElementRef.from_flat_index(
                graph, find_attributed_input(graph, result.element.layer), flat_index
            )
            numbers = (Number(float(result.sample.flat[flat_index])), Number(float(saliency[flat_index])))
            rows.append(
                TableRow(
                    names[flat_index] if len(names) == len(saliency) else str(element),
                    numbers[is_embedded:],
                    element,
                )
            )
        add_table(page, Table(("∂z/∂e · e",) if is_embedded else ("value", "∂z/∂x"), tuple(rows)))
        is_truncated = len(rows) < len(saliency)
        truncation_note = f" These are the {len(rows)} largest of {len(saliency):,}." * is_truncated
        definition = (
            "the gradient of z for each token's embedding e, times that embedding"
            if is_embedded
            else "the gradient of z for each input x, after input normalization"
        )
        add_note(page, f"Saliency: {definition}.{truncation_note}")

    def _add_top_samples(self, page: TypesetPage, search: TopSampleSearch) -> None:
        dataset = search.dataset
        top_samples = list(
            zip(search.top_samples.rows.tolist(), search.top_samples.pre_activations.tolist(), strict=True)
        )
        side = (page.width - GAP * (SAMPLES_PER_ROW - 1)) / SAMPLES_PER_ROW
        for index, (row, pre_activation) in enumerate(top_samples):
            sample, target, top = dataset.train.inputs[row], dataset.train.targets[row], page.height + 4
            if is_image(sample):
                area = QRectF(index % SAMPLES_PER_ROW * (side + GAP), top, side, side)
                add_image(page, area, render_sample(sample))
                page.add_text(
                    area.center().x(),
                    area.bottom() + 13,
                    format_number(pre_activation, 2),
                    FontStyle(11),
                    align=0.5,
                )
                ends_line = (index + 1) % SAMPLES_PER_ROW == 0 or index + 1 == len(top_samples)
                page.height += (side + 22) * ends_line
            else:
                area = QRectF(-5, top - 4, page.width + 10, 22)
                name = f" · {dataset.class_names[target]}" if dataset.class_names and not target.ndim else ""
                add_table(
                    page, Table(("",), (TableRow(f"sample {row + 1:,}{name}", (Number(pre_activation),)),))
                )
            show = partial(self._workspace.sample.set, InputSample.from_row(dataset, "train", row))
            page.regions.append(HitRegion(area, None, framed=is_image(sample), action=show))
        scope = "the first" if search.searched_count < len(dataset.train) else "all"
        add_note(
            page,
            f"The largest z among {scope} {search.searched_count:,} training samples. Click one to run it.",
        )


def is_image(sample: Array) -> bool:
    return sample.ndim == 3 and min(sample.shape[:2]) > 1


def add_attribution_maps(page: TypesetPage, result: AttributionResult) -> None:
    attribution, theme, image = result.attribution, page.theme, render_sample(result.sample)
    side, top = (page.width - GAP) / 2, page.height + 20
    left, right = QRectF(0, top, side, side), QRectF(side + GAP, top, side, side)
    channels = np.abs(attribution.saliency).argmax(-1, keepdims=True)
    saliency = np.take_along_axis(attribution.saliency, channels, -1)[..., 0]
    limit = float(np.quantile(np.abs(saliency), 0.995) or np.abs(saliency).max())
    page.add_text(0, top - 6, "Saliency", CAPTION, theme.muted)
    add_image(page, left, theme.gradients.to_image(saliency, limit))
    _add_color_bar(page, left, theme.gradients, -1, ("lowers z", "raises z"))
    caption = f"Grad-CAM at {attribution.heat_layer}" if attribution.heat_layer else "Input"
    page.add_text(right.left(), top - 6, CAPTION.elide_text(caption, side), CAPTION, theme.muted)
    add_image(page, right, image)
    note = "Saliency is the gradient of z for each pixel."
    if attribution.heat is not None:
        color_map = DARK.activations  # The input image is equally dark in both themes.
        add_image(page, right, _render_grad_cam(attribution.heat, color_map), GRAD_CAM_OPACITY)
        _add_color_bar(page, right, color_map, 0, ("0", "max"))
        note += " Grad-CAM sums the last convolution's feature maps, each weighted by its mean gradient."
        note += "" if attribution.heat.any() else " Here it is 0 at every position."
    page.height = left.bottom() + 28
    add_note(page, note)


def _render_grad_cam(grad_cam: Array, color_map: ColorMap) -> QImage:
    """Color-map `grad_cam` and upscale it with smooth interpolation."""
    image = color_map.to_image(grad_cam, float(grad_cam.max()))
    size = image.size() * max(1, GRAD_CAM_PIXELS // max(grad_cam.shape))
    return image.scaled(size, mode=Qt.TransformationMode.SmoothTransformation)


def _add_color_bar(
    page: TypesetPage, above: QRectF, color_map: ColorMap, start: float, labels: tuple[str, str]
) -> None:
    bar = QRectF(above.left(), above.bottom() + 4, above.width(), 5)
    image = color_map.to_image(np.linspace(start, 1, 64)[None], 1)
    page.add_drawing(lambda painter: painter.drawImage(bar, image))
    page.add_text(bar.left(), bar.bottom() + 13, labels[0], CAPTION, page.theme.muted)
    page.add_text(bar.right(), bar.bottom() + 13, labels[1], CAPTION, page.theme.muted, align=1)


def add_image(page: TypesetPage, bounds: QRectF, image: QImage, opacity: float = 1) -> None:
    area = QRectF(
        bounds.topLeft(), image.size().toSizeF().scaled(bounds.size(), Qt.AspectRatioMode.KeepAspectRatio)
    )
    area.moveCenter(bounds.center())

    def draw(painter: QPainter) -> None:
        painter.setOpacity(opacity)
        painter.drawImage(area, image)
        painter.setOpacity(1)

    page.add_drawing(draw)
    page.add_frame(area, page.theme.line)


def render_sample(sample: Array, limits: tuple[float, float] | None = None) -> QImage:
    """`limits`, by default the extremes, are black and white. Channels other than RGB are averaged."""
    values = (
        sample.astype(np.float32) if sample.shape[-1] == 3 else sample.mean(-1, keepdims=True).repeat(3, -1)
    )
    low, high = limits or (values.min(), values.max())
    levels = np.nan_to_num((values - low) * (255 / (high - low or 1))).clip(0, 255)
    pixels = np.ascontiguousarray(levels, np.uint8)
    height, width, _ = pixels.shape
    return QImage(pixels.data, width, height, 3 * width, QImage.Format.Format_RGB888).copy()
