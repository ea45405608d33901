import json
import shutil
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import visnet
from visnet.analysis.view_state import ViewState
from visnet.data.builtin.bundled import load_version_1_mnist_sample
from visnet.errors import VisnetError
from visnet.explanation.timeline import Timeline
from visnet.formats.gallery import GUIDED_LESSONS, get_guided_lesson_path
from visnet.formats.visnet.archive import LESSON, MANIFEST
from visnet.formats.visnet.lesson import LessonPage, ModelWithData, StepRef
from visnet.formats.visnet.lesson_archive import write_lesson
from visnet.model.element import ElementRef
from visnet.workspace.loading import load_document

FIXTURE = Path(__file__).parents[1] / "formats" / "versions" / "1-lesson.visnet"


def test_a_version_1_lesson_loads_completely():
    iris, prices, xor = load_document(FIXTURE).lesson
    assert (iris.state.title, iris.state.notes, iris.target) == ("One term", "Some **notes**.", 1)
    assert iris.state.step_ref == StepRef("backward", "hidden", grain="term", rank=1, term=2)
    assert np.array_equal(iris.values, iris.setup.dataset.test.inputs[12])
    assert prices.setup.dataset.feature_names == ("size", "colour = green", "colour = red")
    assert (len(prices.setup.dataset.train), len(prices.setup.dataset.test)) == (24, 6)
    assert prices.state.dropout_seed == 7
    assert prices.state.view_state == ViewState(
        "kernels",
        all_channels=True,
        region=(0.1, 0.2, 0.5, 0.5),
        selection=ElementRef("hidden", (1, 0), "weight"),
    )
    assert xor.setup.model.predict(xor.values).tolist() == [[0]]


def test_a_lesson_is_also_the_model_of_its_first_page():
    assert visnet.load(FIXTURE).class_names == ("setosa", "versicolor", "virginica")


def test_a_saved_copy_embeds_the_gallery_weights(tmp_path):
    write_lesson(load_document(FIXTURE).lesson, tmp_path / "copy.visnet")
    assert "lesson/model2/weights.safetensors" in zipfile.ZipFile(tmp_path / "copy.visnet").namelist()


def test_a_saved_copy_keeps_the_version_1_keys_and_values_of_its_pages(tmp_path):
    def read_page_states(path):
        return [page["staging"] for page in json.loads(zipfile.ZipFile(path).read(LESSON))["pages"]]

    write_lesson(load_document(FIXTURE).lesson, tmp_path / "copy.visnet")
    for saved, original in zip(
        read_page_states(tmp_path / "copy.visnet"), read_page_states(FIXTURE), strict=True
    ):
        saved["look"] = {key: saved["look"][key] for key in original["look"]}
        assert {key: saved[key] for key in original} == original


def test_loading_with_other_data_keeps_the_pages():
    first, second, _ = load_document(FIXTURE, replace(visnet.load_data("iris"), title="Mine")).lesson
    assert (first.setup.dataset.title, second.setup.model.title) == ("Mine", "Prices")


def test_notes_over_the_length_limit_are_rejected_on_save(tmp_path):
    page = load_document(FIXTURE).lesson[0]
    with pytest.raises(VisnetError, match="several pages"):
        write_lesson(
            (replace(page, state=replace(page.state, notes="a" * 30_000)),), tmp_path / "long.visnet"
        )


@pytest.mark.parametrize("name", GUIDED_LESSONS)
def test_each_guided_page_has_notes_and_its_step_exists(name):
    lesson = load_document(get_guided_lesson_path(name)).lesson
    assert len(lesson) >= 4
    for page in lesson:
        timeline = Timeline(page.setup.model.network.graph, page.target is not None)
        assert page.state.notes
        assert page.state.step_ref is None or page.state.step_ref.find_step(timeline)
        assert page.state.question is None or page.state.find_answer_step(timeline)


def test_a_plain_model_never_overwrites_a_lesson(cli, tmp_path):
    path = shutil.copy(FIXTURE, tmp_path / "lesson.visnet")
    for command in (["train", path, "--data", "iris", "--steps", 10**9], ["convert", "iris"]):
        code, _, message = cli(*command, "--out", path)
        assert code
        assert "would lose its pages" in message
    with pytest.raises(VisnetError, match="is a lesson"):
        visnet.save(visnet.load(path), path)
    assert path.read_bytes() == FIXTURE.read_bytes()


def test_a_lesson_keeps_float64_rows_and_inputs_exactly(tmp_path):
    table = tmp_path / "times.csv"
    table.write_text("t,y\n" + "".join(f"{1_700_000_000 + i / 4},{i * 0.37}\n" for i in range(60)))
    loaded = load_document(None, table)
    inputs = loaded.dataset.train.inputs
    write_lesson(
        (LessonPage(ModelWithData(loaded.model, loaded.dataset), inputs[5]),), tmp_path / "lesson.visnet"
    )
    (page,) = load_document(tmp_path / "lesson.visnet").lesson
    assert inputs.dtype == np.float64
    assert np.array_equal(page.setup.dataset.train.inputs, inputs) and np.array_equal(page.values, inputs[5])


def test_a_version_1_lesson_keeps_the_sample_digits_that_it_was_written_with(tmp_path):
    loaded, path, old_path = load_document("mnist-dense"), tmp_path / "2.visnet", tmp_path / "1.visnet"
    write_lesson(
        (LessonPage(ModelWithData(loaded.model, loaded.dataset), loaded.dataset.test.inputs[0]),), path
    )
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(old_path, "w") as copy:
        for name in source.namelist():
            content = source.read(name)
            copy.writestr(
                name, json.dumps(json.loads(content) | {"version": 1}) if name == MANIFEST else content
            )
    old_inputs, inputs = (load_document(each).dataset.test.inputs for each in (old_path, path))
    assert np.array_equal(old_inputs, load_version_1_mnist_sample().test.inputs)
    assert np.array_equal(inputs, loaded.dataset.test.inputs) and not np.array_equal(inputs, old_inputs)
