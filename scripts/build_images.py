"""Draws the README's images into docs/pictures, and the gallery's thumbnails into resources/thumbnails.

    python scripts/build_images.py [readme] [thumbnails]

The screenshots are of the real window, which needs no display. Run scripts/build_lessons.py first.
"""

import os
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from PIL import Image, ImageQt
from PySide6.QtCore import QSizeF, Qt
from PySide6.QtTest import QTest

import visnet
from visnet.analysis.transformer_location import get_default_view
from visnet.formats.gallery import GALLERY, get_guided_lesson_path
from visnet.formats.visnet.lesson import LessonPage, ModelWithData
from visnet.gui.application import get_application
from visnet.gui.canvas import legend
from visnet.gui.export.figures import build_figure
from visnet.gui.export.snapshot import ExportSnapshot
from visnet.gui.lessons.gallery import THUMBNAIL_SIZE, get_thumbnail_path
from visnet.gui.theme import THEMES
from visnet.model.element import ElementRef
from visnet.workspace.loading import load_document
from visnet.workspace.sample import InputSample
from visnet.workspace.text_input import TextInputController
from visnet.workspace.training import TrainingController
from visnet.workspace.view_definition import ViewKind
from visnet.workspace.view_state import ViewStateController
from visnet.workspace.views import get_exportable_view

IMAGE_DIRECTORY = Path(__file__).parents[1] / "docs" / "pictures"
WINDOW_SIZE, WIDE_WINDOW_SIZE, PIXEL_RATIO, WAIT_MS = (1366, 768), (1600, 900), 2, 600
LESSON_THUMBNAILS = {
    "forward": (3, "graph"),
    "backpropagation": (6, "graph"),
    "descent": (3, "loss-surface"),
    "batchnorm": (1, "batch"),
    "optimizers": (3, "loss-surface"),
    "initialization": (4, "layers"),
    "convolution": (3, "graph"),
    "pooling": (2, "graph"),
    "overfitting": (2, "boundary"),
    "recurrence": (7, "cell"),
    "embeddings": (5, "embedding"),
    "attention": (5, "transformer"),
    "transformer": (3, "transformer"),
    "language": (4, "generation"),
    "mnist": (5, "maps"),
}
"""The page number, from 1, and the view of each lesson's thumbnail."""


def save_image(image, path):
    """Quantize to a palette, which reduces the file to a third of its size."""
    path.parent.mkdir(exist_ok=True)
    pixels = ImageQt.fromqimage(image).convert("RGB")
    pixels.quantize(method=Image.Quantize.MEDIANCUT, kmeans=1, dither=Image.Dither.NONE).save(
        path, optimize=True
    )


def take_screenshot(name, model, prepare, size=WINDOW_SIZE):
    window = visnet.show(model, block=False)
    window.resize(*size)
    for action in (lambda _: None, prepare):
        action(window.workspace)
        QTest.qWait(WAIT_MS)
        while window.workspace.jobs.is_busy():
            QTest.qWait(WAIT_MS)
    window.workspace.notification.set(None)
    QTest.qWait(WAIT_MS)
    save_image(window.grab().toImage(), IMAGE_DIRECTORY / f"{name}.png")
    window.close_guards.clear()
    window.close()


def select_max_activation(workspace, layer):
    first_channel = workspace.recording.value.after[layer][..., 0]
    row, column = divmod(int(first_channel.argmax()), first_channel.shape[1])
    workspace.selection.set(ElementRef(layer, (row, column, 0)))


def open_attention_head(workspace):
    workspace.get_controller(TextInputController).set_text("To be, or")
    workspace.get_controller(ViewStateController).update(options={"transformer": {"level": "head"}})


def build_readme_images():
    take_screenshot("iris", "iris", lambda workspace: workspace.selection.set(ElementRef("hidden", (0,))))
    take_screenshot(
        "mnist-cnn",
        "mnist-cnn",
        lambda workspace: select_max_activation(workspace, "conv1"),
        WIDE_WINDOW_SIZE,
    )
    take_screenshot(
        "training", "spiral", lambda workspace: workspace.get_controller(TrainingController).train()
    )
    take_screenshot("transformer", "char-gpt", open_attention_head)
    visnet.render("iris", IMAGE_DIRECTORY / "stepping.gif")


def list_thumbnail_pages():
    for name, (number, view) in LESSON_THUMBNAILS.items():
        yield f"lesson-{name}", load_document(get_guided_lesson_path(name)).lesson[number - 1], view
    for name in GALLERY:
        loaded = load_document(name)
        yield (
            name,
            LessonPage(
                ModelWithData(loaded.model, loaded.dataset),
                InputSample.create_default(loaded.model, loaded.dataset).values,
            ),
            "unrolled" if name == "tiny-rnn" else get_default_view(loaded.model.network.graph),
        )


def build_thumbnails():
    for name, page, view in list_thumbnail_pages():
        for theme in THEMES.values():
            renderable = build_figure(ExportSnapshot(page, theme), get_exportable_view(view))
            if get_exportable_view(view).kind is ViewKind.DIAGRAM:
                renderable = replace(renderable, size=renderable.size - QSizeF(0, legend.HEIGHT))
            thumbnail = renderable.to_image(1).scaled(
                THUMBNAIL_SIZE * 2,
                Qt.AspectRatioMode.KeepAspectRatio,
                Qt.TransformationMode.SmoothTransformation,
            )
            save_image(thumbnail, get_thumbnail_path(name, theme))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as state:
        os.environ |= {
            "VISNET_STATE": state,
            "QT_QPA_PLATFORM": "offscreen",
            "QT_SCALE_FACTOR": str(PIXEL_RATIO),
        }
        get_application()
        for job in sys.argv[1:] or ("readme", "thumbnails"):
            {"readme": build_readme_images, "thumbnails": build_thumbnails}[job]()
