"""The pages, models and samples that several lessons are built from."""

import re

import numpy as np

from visnet.analysis.view_input import ViewInput
from visnet.analysis.view_state import ViewState
from visnet.data.compatibility import match_model_and_data
from visnet.data.open import open_data
from visnet.explanation.update import compute_weight_update
from visnet.formats.visnet.lesson import (
    GalleryRef,
    LessonPage,
    ModelWithData,
    PageState,
    Question,
)
from visnet.formats.visnet.lesson_archive import load_gallery_ref
from visnet.formats.visnet.note_images import compute_image_name
from visnet.model import engine
from visnet.model.element import ElementRef
from visnet.workspace.sample import InputSample
from visnet.workspace.views import get_exportable_view

ARITHMETIC, WITH_INPUT, TRAINING = ("Inspector",), ("Input", "Inspector"), ("Training",)
TRAIN, CNN = "Press **Ctrl+T**", "mnist-cnn"


def build_page(
    setup,
    title,
    notes,
    *,
    sample=None,
    at=None,
    select=None,
    panels=ARITHMETIC,
    dropout_seed=None,
    ask=None,
    tolerance=0.001,
    images=(),
    **view_options,
):
    """`ask` is the StepRef of a question. `images` are PNG files' contents, which precede the notes."""
    sample = sample or InputSample.create_default(setup.model, setup.dataset)
    selection = select and ElementRef.parse(select, setup.model.network.graph)
    view_state = ViewState(panels=panels, selection=selection, **view_options)
    notes = re.sub(r"(?<=[μσ²]) = ", "\N{NO-BREAK SPACE}=\N{NO-BREAK SPACE}", notes)
    named_images = {compute_image_name(content): content for content in images}
    page_state = PageState(
        title,
        "".join(f"![]({name})" for name in named_images) + notes,
        sample.row,
        at,
        dropout_seed=dropout_seed,
        view_state=view_state,
        images=named_images,
        question=ask and Question(ask, tolerance),
    )
    return LessonPage(setup, sample.values, sample.target, page_state)


def load_setup(name, data=None, trained=True):
    reference = GalleryRef(name, trained)
    model = load_gallery_ref(reference)
    return (
        ModelWithData(*match_model_and_data(model, open_data(data)), reference)
        if data
        else ModelWithData(model, None, reference)
    )


def get_unlabeled_sample(setup):
    return InputSample(InputSample.create_default(setup.model, setup.dataset).values)


def find_max_activation(setup, layer, dropout_seed=None):
    """Name the largest activation of `layer`, within the first 3 channels if it has feature maps."""
    network, sample = setup.model.network, InputSample.create_default(setup.model, setup.dataset)
    values = engine.record(network, sample.values, dropout_seed=dropout_seed).after[layer]
    values = values[..., :3] if values.ndim > 1 else values
    return str(ElementRef(layer, tuple(map(int, np.unravel_index(values.argmax(), values.shape)))))


def compute_update(model, sample):
    recording = engine.record(model.network, sample.values, target=sample.target, loss=model.recipe.loss)
    return compute_weight_update(recording, model.recipe, model.state)


def compute_page_view(page):
    """Return the value of the page's main view, so that its notes quote the figures that it shows."""
    view_state = page.state.view_state
    view_input = ViewInput(
        page.setup.model,
        page.setup.dataset,
        values=page.values,
        target=page.target,
        selection=view_state.selection,
        options=view_state.options.get(view_state.view, {}),
    )
    return get_exportable_view(view_state.view).compute_result(view_input).value


def build_view_page(setup, title, format_notes, **page_options):
    """`format_notes` receives the value of the page's main view."""
    value = compute_page_view(build_page(setup, title, "", **page_options))
    return build_page(setup, title, format_notes(value), **page_options)
