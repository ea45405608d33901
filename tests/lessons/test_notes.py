import json
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageQt
from PySide6.QtCore import Qt
from PySide6.QtGui import QColor, QTextDocument
from PySide6.QtTest import QTest

import visnet
from visnet.errors import VisnetError
from visnet.formats.gallery import get_guided_lesson_path
from visnet.formats.visnet.archive import LESSON
from visnet.formats.visnet.lesson import PageState, Question, StepRef
from visnet.formats.visnet.lesson_archive import write_lesson
from visnet.formats.visnet.note_images import MAX_IMAGE_SIDE, compute_image_name, import_image
from visnet.gui.export.slides import build_lesson_slides
from visnet.gui.export.snapshot import ExportSnapshot
from visnet.gui.lessons.banner import LessonBanner
from visnet.gui.lessons.gallery import GalleryDialog
from visnet.gui.lessons.notes import prepare_notes
from visnet.workspace.documents import DocumentController
from visnet.workspace.lessons import LessonController
from visnet.workspace.loading import load_document

VERSION_1_LESSON = Path(__file__).parents[1] / "formats" / "versions" / "1-lesson.visnet"
OBJECT = "\N{OBJECT REPLACEMENT CHARACTER}"


def render_text(state):
    document = QTextDocument()
    prepare_notes(state, 14, QColor("black"), 1).fill_document(document)
    return document.toRawText().replace("\N{WORD JOINER}", "")


def rewrite_first_page(source_path, path, **changes):
    with zipfile.ZipFile(source_path) as source, zipfile.ZipFile(path, "w") as copy:
        manifest = json.loads(source.read(LESSON))
        manifest["pages"][0]["staging"] |= changes
        for name in source.namelist():
            copy.writestr(name, json.dumps(manifest) if name == LESSON else source.read(name))
    return path


@pytest.mark.parametrize(
    ("notes", "expected"),
    [
        (r"So $a_1 * b_2 * c$ and $$\frac{1}{2}$$.", f"So {OBJECT} and {OBJECT}."),
        (
            r"$\begin{bmatrix} 1 & 2 \\ 3 & 4 \end{bmatrix} \left(\frac{x - \mu}{\sqrt{\sigma^2}}\right)$",
            OBJECT,
        ),
        (
            r"$\operatorname{softmax}\left(\frac{Q K^\top}{\sqrt{d_k}}\right) \text{ if }$",
            OBJECT,
        ),
        (
            r"$$\begin{aligned} a &= e^{-\frac{(x-\mu)^2}{2\sigma^2}} \\ b &= w \end{aligned}$$",
            OBJECT,
        ),
        ("From $5 to $6.", "From $5 to $6."),
        (r"\$x\$ and `$y$`", "$x$ and $y$"),
        ("    $x$", "$x$"),
        ("$x^$", None),
        (r"$\unknown x$", None),
        ("$" + r"\sqrt{" * 40 + "x" + "}" * 40 + "$", None),
        (r"$\left(\rule{1em}{999999em}\right)$", None),
        (r"$\newcommand{\a}{\a\a}\a$", None),
    ],
)
def test_only_valid_mathematics_is_typeset(qapp, notes, expected):
    assert render_text(PageState(notes=notes)) == (expected or notes)


def test_version_1_notes_keep_their_dollar_signs_after_saving(qapp, tmp_path):
    lesson = load_document(
        rewrite_first_page(VERSION_1_LESSON, tmp_path / "1.visnet", notes="US$ or A$.")
    ).lesson
    first = replace(lesson[0], state=replace(lesson[0].state, notes="$x$"))
    write_lesson((first, lesson[1]), tmp_path / "2.visnet")
    with_dollars, without_dollars = (page.state for page in load_document(tmp_path / "2.visnet").lesson)
    assert render_text(with_dollars) == "$x$" and without_dollars.has_math


def test_a_version_2_lesson_keeps_its_formula_image_and_question(qapp):
    (page,) = load_document(VERSION_1_LESSON.with_name("2-lesson.visnet")).lesson
    assert render_text(page.state).count(OBJECT) == 2
    assert page.state.question == Question(StepRef("forward", "hidden", grain="node", rank=1), 0.01)


def test_notes_never_read_a_path(qapp, tmp_path):
    Image.new("RGB", (8, 8)).save(path := tmp_path / "a.png")
    notes = f"![a]({path}) ![b]({path.as_uri()}) <img src='{path}'> ![c](image-0123456789ab)"
    assert OBJECT not in render_text(PageState(notes=notes))


def test_an_imported_photo_is_upright_small_and_without_metadata(tmp_path):
    exif = Image.Exif()
    exif[0x0112], exif[0x013B] = 6, "The photographer"
    Image.new("RGB", (2400, 600)).save(tmp_path / "a.jpg", exif=exif)
    (tmp_path / "b.jpg").write_bytes(content := import_image(tmp_path / "a.jpg"))
    assert Image.open(tmp_path / "b.jpg").size == (300, MAX_IMAGE_SIDE) and b"photographer" not in content


def test_a_16_bit_image_keeps_its_shades(tmp_path):
    Image.fromarray(np.full((4, 4), 257 * 100, np.uint16)).save(tmp_path / "a.png")
    (tmp_path / "b.png").write_bytes(import_image(tmp_path / "a.png"))
    assert Image.open(tmp_path / "b.png").getpixel((0, 0)) == (100, 100, 100)


def test_an_oversized_image_is_rejected(tmp_path):
    Image.new("1", (MAX_IMAGE_SIDE + 1, 1)).save(tmp_path / "a.png")
    content, page = (tmp_path / "a.png").read_bytes(), load_document(VERSION_1_LESSON).lesson[0]
    state = PageState(
        notes=f"![]({compute_image_name(content)})", images={compute_image_name(content): content}
    )
    with pytest.raises(VisnetError, match="pixels a side"):
        write_lesson((replace(page, state=state),), tmp_path / "a.visnet")


def test_an_inserted_image_is_saved_and_appears_in_the_window_and_on_slides(
    open_window, wait_until_idle, tmp_path
):
    def count_magenta_pixels(image):
        return (np.asarray(ImageQt.fromqimage(image).convert("RGB")) == (255, 0, 255)).all(axis=-1).sum()

    Image.new("RGB", (60, 40), "magenta").save(image_path := tmp_path / "a.png")
    window = open_window()
    window.bound_actions["Add Page"].trigger()
    banner = window.findChild(LessonBanner)
    QTest.keyClicks(banner.notes_field, "See $x^2$")
    banner.insert_image(image_path)
    wait_until_idle(window)
    window.workspace.get_controller(DocumentController).save(path := tmp_path / "a.visnet")
    wait_until_idle(window)
    image_path.unlink()

    reader = open_window(path)
    QTest.qWait(1)
    assert count_magenta_pixels(reader.findChild(LessonBanner).grab().toImage()) == 60 * 40
    lesson = load_document(path).lesson
    (slide,) = build_lesson_slides(ExportSnapshot(lesson[0]), lesson)
    assert count_magenta_pixels(slide.to_renderable().to_image(1)) >= 58 * 38
    visnet.render(path, tmp_path / "a.pdf", view="lesson")
    assert b"/Subtype /Image" in (tmp_path / "a.pdf").read_bytes()


def test_the_overview_opens_a_page(open_window, wait_until_idle):
    window = open_window(get_guided_lesson_path("forward"))
    QTest.mouseClick(window.findChild(LessonBanner).count, Qt.MouseButton.LeftButton)
    wait_until_idle(window)
    QTest.mouseClick(window.findChild(GalleryDialog).cards[3], Qt.MouseButton.LeftButton)
    assert window.workspace.get_controller(LessonController).page_index.value == 3


def test_the_first_launch_links_to_the_lessons_until_one_is_opened(open_window, wait_until_idle):
    def find_links(window):
        children = window.statusBar().children()
        return [each for each in children if each.property("role") == "link" and each.isVisible()]

    window = open_window()
    QTest.mouseClick(find_links(window)[0], Qt.MouseButton.LeftButton)
    QTest.mouseClick(window.findChild(GalleryDialog).cards[0], Qt.MouseButton.LeftButton)
    wait_until_idle(window)
    assert window.findChild(LessonBanner).isVisible()
    assert not find_links(window) and not find_links(open_window())
