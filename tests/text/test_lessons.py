import numpy as np
import pytest

import visnet
from tests.text.test_series import MONTHS, VALUES
from tests.text.test_text_data import make_names, make_prose
from visnet.formats.visnet.lesson import LessonPage, ModelWithData
from visnet.formats.visnet.lesson_archive import write_lesson
from visnet.workspace.loading import load_document
from visnet.workspace.preparation import prepare_model_and_data
from visnet.workspace.sample import InputSample

FILES = {
    "prose.txt": make_prose(),
    "names.txt": "\n".join(make_names()),
    "series.csv": "\n".join(f"{month},{value}" for month, value in zip(MONTHS, VALUES, strict=True)),
    "notes.tsv": "\n".join(f"{'ab'[i % 2]}\t{line}" for i, line in enumerate(make_prose().splitlines())),
}


@pytest.mark.parametrize("name", [*FILES, "shakespeare"])
def test_a_lesson_keeps_its_sequence_data(tmp_path, name):
    if name in FILES:
        (tmp_path / name).write_text(FILES[name])
    model, dataset = prepare_model_and_data(
        None, visnet.load_data(tmp_path / name if name in FILES else name)
    )
    sample = InputSample.from_row(dataset, "test", 0)
    write_lesson(
        (LessonPage(ModelWithData(model, dataset), sample.values, sample.target),), tmp_path / "a.visnet"
    )
    reopened = load_document(tmp_path / "a.visnet").dataset
    assert (type(reopened.train), reopened.task) == (type(dataset.train), dataset.task)
    assert (reopened.time_labels, reopened.train.inputs.strides) == (
        dataset.time_labels,
        dataset.train.inputs.strides,
    )
    for field in ("inputs", "targets"):
        np.testing.assert_array_equal(
            getattr(reopened.train, field)[-99:], getattr(dataset.train, field)[-99:]
        )
