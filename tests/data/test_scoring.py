"""Predicting tables and image directories that have no labels."""

import csv
import io
import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFileDialog

import visnet

NEW_ROWS = "id,color,mass\n007,red,1.5\n=1+1,blue,\nNA,green,9\n-5,blue,8\n"
ENCODED_IDS = ["007", "'=1+1", "NA", "-5"]


@pytest.fixture(scope="module")
def training_table(tmp_path_factory):
    mass = np.random.default_rng(0).uniform(0, 10, 60).round(2)
    frame = pd.DataFrame({"mass": mass, "color": ["red", "blue"] * 30})
    frame["size"] = np.where(mass > 5, "@large", "small")
    frame.to_csv(path := tmp_path_factory.mktemp("scoring") / "train.csv", index=False)
    return path


@pytest.fixture(scope="module")
def model_path(training_table):
    model = visnet.train(None, training_table, steps=500)
    visnet.save(model, path := training_table.with_name("model.visnet"))
    return path


@pytest.fixture
def table(tmp_path):
    (path := tmp_path / "new.csv").write_text(NEW_ROWS)
    return path


@pytest.fixture
def image_directory(tmp_path):
    (directory := tmp_path / "images" / "nested").mkdir(parents=True)
    pixels = visnet.load_data("mnist-sample").test.inputs[:3].reshape(3, 28, 28)
    for name, image in zip(("../=a.png", "../c.png", "d.png"), pixels, strict=True):
        Image.fromarray(image).save(directory / name)
    return directory.parent


def read_columns(text):
    return {name: cells for name, *cells in zip(*csv.reader(io.StringIO(text)), strict=True)}


def test_each_row_is_encoded_by_name_and_identified(cli, model_path, table, tmp_path):
    output_path = tmp_path / "out.csv"
    code, _, notes = cli("predict", model_path, "--input", table, "--out", output_path, "--layer", "hidden")
    columns, model = read_columns(output_path.read_text()), visnet.load(model_path)
    assert code == 0 and "training median" in notes and "no training row" in notes
    assert (columns["row"], columns["id"]) == (["2", "3", "4", "5"], ENCODED_IDS)
    assert [columns["prediction"][index] for index in (0, 3)] == ["small", "'@large"]
    samples = [[1.5, 0, 1], [model.encoding.columns[0].fill, 1, 0], [9, 0, 0], [8, 1, 0]]
    np.testing.assert_array_equal(np.float32(columns["probability[small]"]), model.predict(samples)[:, 1])
    activations = [visnet.record(model, sample).after["hidden"][2] for sample in samples]
    np.testing.assert_allclose(np.float32(columns["hidden.activation[2]"]), activations, atol=1e-6)


def test_npz_and_json_keep_text_unchanged(cli, model_path, table, tmp_path):
    visnet.predict(model_path, table, top=1, out=tmp_path / "out.npz")
    arrays = np.load(tmp_path / "out.npz")
    result = json.loads(cli("predict", model_path, "--input", table, "--json")[1])
    assert arrays["id"].tolist() == result["identifiers"]["id"] == ["007", "=1+1", "NA", "-5"]
    assert arrays["top_class"][:, 0].tolist() == arrays["prediction"].tolist() == result["class"]


def test_a_regression_is_in_the_units_of_its_target(tmp_path):
    frame = pd.DataFrame({"kind": list("ab") * 20, "price": [1000.5, 3000.5] * 20})
    model = visnet.train(None, visnet.load_data(frame, target="price", task="regression"), steps=500)
    (path := tmp_path / "new.csv").write_text("kind\nb\na\n")
    np.testing.assert_allclose(visnet.predict(model, path)["prediction"], [[3000.5], [1000.5]], rtol=0.01)


def test_a_row_with_only_an_id_is_predicted(model_path, table):
    table.write_text("id,color,mass\ncust1,red,1\ncust2,,\ncust3,blue,9\nSource: a survey,,\n")
    assert visnet.predict(model_path, table)["id"].tolist() == ["cust1", "cust2", "cust3"]


def test_a_row_that_equals_the_sum_of_the_others_is_predicted(tmp_path):
    (path := tmp_path / "new.csv").write_text("".join(f"{x},{x},{x},{x}\n" for x in (1, 2, 3, 4, 10)))
    assert visnet.predict("iris", path)["row"].tolist() == [1, 2, 3, 4, 5]


def test_the_input_is_never_overwritten(cli, model_path, table, tmp_path):
    (link := tmp_path / "link.csv").hardlink_to(table)
    for path in (table, link):
        assert "would be lost" in cli("predict", model_path, "--input", table, "--out", path)[2]
        with pytest.raises(visnet.VisnetError, match="would be lost"):
            visnet.predict(model_path, table).save(path)
    assert table.read_text() == NEW_ROWS


@pytest.mark.parametrize(
    ("text", "message"),
    [("id,mass\n1,2\n", "no column color"), ("mass,color\n1,red\n2,red\nx,red\n", "row 4")],
)
def test_an_invalid_table_writes_nothing(cli, model_path, table, tmp_path, text, message):
    table.write_text(text)
    code, _, error = cli("predict", model_path, "--input", table, "--out", tmp_path / "out.csv")
    assert code == 1 and message in error and not (tmp_path / "out.csv").exists()


def test_each_image_has_a_row_even_if_it_is_unreadable(cli, image_directory):
    (image_directory / "b.png").write_bytes(b"damaged")
    columns = read_columns(cli("predict", "mnist-cnn", "--input", image_directory)[1])
    assert columns["file"] == ["'=a.png", "b.png", "c.png", "nested/d.png"]
    assert [bool(cell) for cell in columns["error"]] == [False, True, False, False]
    assert columns["prediction"][1] == columns["probability[0]"][1] == ""
    model = visnet.load("mnist-cnn")
    expected = model.predict(image_directory / "nested" / "d.png")[0]
    np.testing.assert_allclose(
        [float(columns[f"probability[{k}]"][3]) for k in range(10)], expected, atol=1e-5
    )
    with pytest.raises(visnet.VisnetError, match=r"b\.png"):
        model.predict(image_directory)


def test_predict_and_record_take_batches_datasets_and_paths(model_path, training_table):
    model, frame = visnet.load(model_path), pd.read_csv(training_table)
    expected = model.predict(frame)
    for source in (frame, training_table, str(training_table), visnet.load_data(training_table, seed=3)):
        np.testing.assert_allclose(model.predict(source), expected, atol=1e-6)
        np.testing.assert_allclose(visnet.predict(model, source)["probability"], expected, atol=1e-6)
        batch = visnet.record(model, source, label=frame["size"])
        single = visnet.record(model, frame[7:8], label=frame["size"][7])
        assert len(batch) == 60 and batch[7].loss == single.loss
        for name in single.after:
            np.testing.assert_allclose(batch.before[name][7], single.before[name], atol=1e-5)
            np.testing.assert_allclose(batch.after[name][7], single.after[name], atol=1e-5)


def test_the_window_writes_the_file(open_window, wait_until_idle, qtbot, model_path, table, tmp_path):
    from visnet.gui.scoring_dialog import ScoringDialog

    def select_file(path):
        dialog = next(each for each in window.findChildren(QFileDialog) if each.isVisible())
        dialog.fileSelected.emit(str(path))
        dialog.close()

    window = open_window(model_path)
    assert not window.bound_actions["Directory of Images…"].isEnabled()
    window.bound_actions["Rows of a Table…"].trigger()
    select_file(table)
    dialog = window.findChild(ScoringDialog)
    dialog.layer.setCurrentIndex(dialog.layer.findData("hidden"))
    qtbot.mouseClick(dialog.save_button, Qt.MouseButton.LeftButton)
    select_file(tmp_path / "out.csv")
    wait_until_idle(window)
    columns = read_columns((tmp_path / "out.csv").read_text())
    assert columns["id"] == ENCODED_IDS and "hidden.activation[0]" in columns
    assert window.workspace.notification.value.text.startswith("Saved 4 rows to out.csv.")
