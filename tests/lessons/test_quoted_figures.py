import re
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from PySide6.QtGui import QColor

from visnet.formats.gallery import GUIDED_LESSONS, get_guided_lesson_path
from visnet.gui.export.slides import ExportSlide
from visnet.gui.export.snapshot import ExportSnapshot
from visnet.gui.export.svg import render_svg
from visnet.gui.lessons.notes import prepare_notes
from visnet.workspace.loading import load_document

FIGURE = re.compile(r"−?\d+(?:\.\d+)?(?:e[−-]?\d+|%)|−?\d+\.\d+")
"""A decimal fraction, a percentage or a number with an exponent."""
UNDISPLAYED_FIGURES = {
    "A step can be too long": {"0.1"},
    "The same rule again": {"0.25"},
    "A higher rate zigzags": {"0.085"},
    "From noise to words": {"4.17"},
    "Your turn": {"0.8"},
}
"""Page title → its mathematical constants, values for the reader to type, and settings of other pages."""


def list_displayed_figures(page):
    """Those of the page's views and arithmetic, and the training settings."""
    page = replace(page, state=replace(page.state, title="", notes=""))
    snapshot = ExportSnapshot(page)
    slide = ExportSlide(snapshot, page.state.find_initial_step(snapshot.timeline), is_lesson=True)
    texts = ElementTree.fromstring(render_svg(slide.to_renderable())).itertext()
    recipe = page.setup.model.recipe
    return FIGURE.findall(" ".join((*texts, f"{recipe.learning_rate:g} {recipe.init_scale:g}")))


@pytest.mark.parametrize("name", GUIDED_LESSONS)
def test_each_figure_in_the_notes_is_displayed_on_its_page(qapp, name):
    missing = {}
    for page in load_document(get_guided_lesson_path(name)).lesson:
        text = prepare_notes(page.state, 14, QColor("black"), 1).markdown
        assert "$" not in text, f"{page.state.title} has a formula that cannot be typeset"
        quoted = set(FIGURE.findall(text)) - UNDISPLAYED_FIGURES.get(page.state.title, set())
        if quoted and (figures := quoted.difference(list_displayed_figures(page))):
            missing[page.state.title] = figures
    assert not missing
