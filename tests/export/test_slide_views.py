"""A lesson's slides draw the views of its pages."""

import gc
import weakref

import numpy as np
import pytest

import visnet
from visnet.analysis.view_state import ViewState
from visnet.formats.visnet.lesson import LessonPage, ModelWithData, PageState
from visnet.gui.export.slides import build_page_thumbnail
from visnet.gui.export.snapshot import ExportSnapshot
from visnet.gui.export.svg import render_svg


def create_snapshot(view):
    model, state = visnet.load("backprop"), PageState(view_state=ViewState(view))
    return ExportSnapshot(LessonPage(ModelWithData(model), model.example, np.float32([1, 0]), state))


@pytest.mark.parametrize(
    ("view", "expected"), [("descent", "tangent"), ("loss-surface", "Loss on this sample")]
)
def test_a_slide_draws_a_view_that_needs_the_target(qapp, view, expected):
    assert expected in render_svg(build_page_thumbnail(create_snapshot(view)))


def test_a_drawn_slide_does_not_keep_its_snapshot_alive(qapp):
    snapshot = create_snapshot("descent")
    render_svg(build_page_thumbnail(snapshot))
    reference = weakref.ref(snapshot)
    del snapshot
    gc.collect()
    assert reference() is None
