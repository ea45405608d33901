"""The Export dialog: a list of views, a preview of the selected one, and Save or Copy."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import batched

from PySide6.QtCore import QSize, Qt
from PySide6.QtGui import QImage, QPixmap
from PySide6.QtWidgets import (
    QCheckBox,
    QDialog,
    QGridLayout,
    QHBoxLayout,
    QListWidget,
    QPlainTextEdit,
    QStackedLayout,
    QVBoxLayout,
    QWidget,
)

from visnet.analysis.view_state import ViewOptions
from visnet.errors import VisnetError
from visnet.formatting import format_count
from visnet.gui.analysis.option_fields import OptionField, create_control_layout, create_option_field
from visnet.gui.export.figures import build_figure
from visnet.gui.export.output import Export
from visnet.gui.export.slides import build_numbered_slide
from visnet.gui.main_window import MainWindow
from visnet.gui.widgets import create_button, create_column_layout, create_label
from visnet.progress import Progress
from visnet.workspace.view_definition import View, ViewKind
from visnet.workspace.view_state import ViewStateController
from visnet.workspace.views import FILE_TYPES

PREVIEW_SIZE, LIST_WIDTH, JOB_KEY = QSize(720, 430), 190, "preview"
MAX_PREVIEW_CHARACTERS, FIELDS_PER_ROW = 20_000, 5
ExportPreview = tuple[QImage | str, str]
"""The preview image or text, and a description of the export's size."""


class ExportDialog(QDialog):
    """`create_export` takes a view and whether to use the dark theme."""

    def __init__(
        self,
        window: MainWindow,
        views: list[View],
        create_export: Callable[[View, bool], Export],
        save: Callable[[Export], object],
        copy: Callable[[Export], object],
    ) -> None:
        super().__init__(window)
        self.setWindowTitle("Export")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self._jobs, self._views, self._create_export = window.workspace.jobs, views, create_export
        self.list, self.dark, self.summary_label = (
            QListWidget(),
            QCheckBox("Dark background"),
            create_label(role="muted"),
        )
        self.image_label, self.text = create_label(role="muted", wrap=True), QPlainTextEdit(readOnly=True)
        self.dark.setToolTip("Draw it in the dark theme, as for dark slides")
        self.copy_button = create_button(
            "Copy", partial(self._accept_export, copy), tip="Put it on the clipboard"
        )
        self.save_button = create_button(
            "Save…", partial(self._accept_export, save), "primary", tip="Choose a file and its format"
        )
        self._view_controller = window.workspace.get_controller(ViewStateController)
        self.fields = {
            view.id: {
                control.key: create_option_field(control, self._set_options) for control in view.controls
            }
            for view in views
            if view.kind is ViewKind.DOCUMENT
        }
        """The main area has the controls of the other views."""
        self._option_panels = {
            view_id: _create_option_panel(fields) for view_id, fields in self.fields.items()
        }
        self._stack = QStackedLayout()
        self._build_layout()
        self.list.addItems([view.title for view in views])
        self.list.currentRowChanged.connect(self._refresh)
        self.list.itemDoubleClicked.connect(self.save_button.click)
        self.dark.toggled.connect(self._refresh)
        self.finished.connect(lambda: self._jobs.cancel(JOB_KEY))

    def select_view(self, view_id: str) -> None:
        self.list.setCurrentRow([view.id for view in self._views].index(view_id))

    @property
    def _export(self) -> Export:
        view = self._views[self.list.currentRow()]
        export = self._create_export(view, self.dark.isChecked() and view.id not in self.fields)
        if view.id in self.fields:
            state = export.snapshot.page.state.with_view_state(options=self._view_controller.state.options)
            return replace(
                export, snapshot=replace(export.snapshot, page=replace(export.snapshot.page, state=state))
            )
        return export

    def _set_options(self, changes: ViewOptions) -> None:
        """The window keeps them, so that an answer key is exported with the options of its questions."""
        self._view_controller.set_options(self._export.view.id, changes)
        self._refresh()

    def _build_layout(self) -> None:
        self.list.setAccessibleName("What to export")
        self.list.setFixedWidth(LIST_WIDTH)
        self.list.setSpacing(2)
        self.image_label.setMinimumWidth(PREVIEW_SIZE.width())
        self.list.setMinimumHeight(PREVIEW_SIZE.height())
        self.image_label.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.text.setAccessibleName("Preview")
        self.save_button.setDefault(True)
        self._stack.addWidget(self.image_label)
        self._stack.addWidget(self.text)
        bottom = QHBoxLayout()
        bottom.addWidget(self.summary_label, 1)
        for each in (create_button("Cancel", self.reject), self.copy_button, self.save_button):
            bottom.addWidget(each)
        preview = QVBoxLayout()
        preview.addLayout(self._stack, 1)
        for panel in self._option_panels.values():
            preview.addWidget(panel)
        grid = QGridLayout(self)
        grid.setSpacing(12)
        grid.addWidget(self.list, 0, 0)
        grid.addLayout(preview, 0, 1)
        grid.addWidget(self.dark, 1, 0)
        grid.addLayout(bottom, 1, 1)

    def _refresh(self) -> None:
        export = self._export
        self.save_button.setEnabled(True)
        self.copy_button.setEnabled(not export.has_slides)
        self.dark.setEnabled(not export.is_text)
        for view_id, panel in self._option_panels.items():
            panel.setVisible(view_id == export.view.id)
        for field in self.fields.get(export.view.id, {}).values():
            field.refresh(export.view_input)
        self._show_message("Drawing…")
        work = partial(_render_preview, export, self.devicePixelRatioF())
        self._jobs.submit(JOB_KEY, work, self._show_preview, on_error=self._show_error)

    def _show_preview(self, preview: ExportPreview) -> None:
        content, size = preview
        export = self._export
        parts = [size, ", ".join(FILE_TYPES[suffix] for suffix in export.view.suffixes)]
        if export.snapshot.page.target is None and (export.is_text or export.view.id == "steps"):
            parts.append("a target adds the backward pass")
        self.summary_label.setText(" · ".join(parts))
        if isinstance(content, str):
            self.text.setPlainText(content)
            self._stack.setCurrentWidget(self.text)
        else:
            self.image_label.setPixmap(QPixmap.fromImage(content))

    def _show_error(self, error: VisnetError) -> None:
        self._show_message(str(error))
        self.save_button.setEnabled(False)
        self.copy_button.setEnabled(False)

    def _show_message(self, text: str) -> None:
        self.image_label.setText(text)
        self.summary_label.clear()
        self._stack.setCurrentWidget(self.image_label)

    def _accept_export(self, handler: Callable[[Export], object]) -> None:
        export = self._export
        self.accept()
        handler(export)


def _create_option_panel(fields: dict[str, OptionField]) -> QWidget:
    panel = QWidget()
    column = create_column_layout(panel)
    for row in batched(fields.values(), FIELDS_PER_ROW, strict=False):
        column.addLayout(create_control_layout([widget for field in row for widget in field.widgets]))
    return panel


def _render_preview(export: Export, pixel_ratio: float, progress: Progress) -> ExportPreview:
    if export.is_text:
        text = export.encode_markdown(progress)
        return text[:MAX_PREVIEW_CHARACTERS], format_count(text.count("\n"), "line")
    if export.has_slides:
        slides = export.build_slides()
        figure, size = (
            build_numbered_slide(slides, int(export.view.id == "steps")),
            format_count(len(slides), "slide"),
        )
    else:
        figure = build_figure(export.snapshot, export.view)
        size = f"{figure.size.width():,.0f} × {figure.size.height():,.0f}"
    scale = min(PREVIEW_SIZE.width() / figure.size.width(), PREVIEW_SIZE.height() / figure.size.height(), 1.5)
    image = figure.to_image(scale * pixel_ratio)
    image.setDevicePixelRatio(pixel_ratio)
    return image, size
