"""MAT-files in the layouts that courses publish, in version 5 and in version 7.3."""

import struct

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse

from visnet.data.open import is_data_file, open_data
from visnet.data.options import DataOptions
from visnet.errors import Cancelled, VisnetError

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(30, 4)).astype(np.float32).astype(float)
LABELS = np.arange(30) % 3
COLUMN = LABELS[:, None] + 1.0
V73_HEADER = b"MATLAB 7.0 MAT-file".ljust(124) + b"\0\2IM"


def add_v73_variable(group, name, value):
    if isinstance(value, dict):
        item, matlab_class = group.create_group(name), "struct"
        for field, child in value.items():
            add_v73_variable(item, field, child)
    elif isinstance(value, str):
        item, matlab_class = group.create_dataset(name, data=np.uint16([[ord(c)] for c in value])), "char"
    elif value.dtype == object:
        cells = group.file.require_group("#refs#")
        references = [[add_v73_variable(cells, str(len(cells)), cell).ref for cell in value.flat]]
        item, matlab_class = group.create_dataset(name, data=references, dtype=h5py.ref_dtype), "cell"
    else:
        item = group.create_dataset(name, data=value.T, compression="gzip")
        matlab_class = "double" if value.dtype == float else value.dtype.name
    item.attrs["MATLAB_class"] = np.bytes_(matlab_class)
    return item


def save_v73(path, variables, edit=lambda file: None):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            add_v73_variable(file, name, value)
        edit(file)
    with path.open("r+b") as stream:
        stream.write(V73_HEADER)
    return path


def save_v5(path, variables):
    scipy.io.savemat(path, variables, do_compression=True)
    return path


@pytest.fixture(params=[save_v5, save_v73])
def save(request, tmp_path):
    return lambda variables, name="data.mat": request.param(tmp_path / name, variables)


def assert_same_samples(dataset, inputs, labels):
    """In any order, since the split reorders the samples."""
    actual = {
        (sample.astype(float).tobytes(), dataset.class_names[target])
        for split in (dataset.train, dataset.test)
        for sample, target in zip(split.inputs, split.targets, strict=True)
    }
    pairs = zip(inputs.astype(float), labels, strict=True)
    assert actual == {(sample.tobytes(), str(label)) for sample, label in pairs}


@pytest.mark.parametrize(
    ("variables", "labels"),
    [
        ({"X": X, "y": COLUMN}, LABELS + 1),
        ({"data": X.T, "label": COLUMN.T - 1}, LABELS),
        ({"irisInputs": X.T, "irisTargets": np.eye(3)[LABELS].T}, LABELS),
        (
            {"meas": X, "species": np.array(["rye", "wheat", "oat"], object)[LABELS, None]},
            np.array(["rye", "wheat", "oat"])[LABELS],
        ),
    ],
    ids=["rows", "columns", "one-hot", "cell of strings"],
)
def test_samples_may_be_rows_or_columns(save, variables, labels):
    path = save(variables)
    assert is_data_file(path)
    assert_same_samples(open_data(path), X, labels)


def test_images_stacked_along_the_last_axis_keep_their_orientation(save):
    images = RANDOM.integers(256, size=(30, 30, 32, 3), dtype=np.uint8)
    labels = np.arange(30, dtype=np.uint8) % 10 + 1
    variables = {"X": np.moveaxis(images, 0, -1), "y": labels[:, None]}
    test = {"X": variables["X"][..., :5], "y": labels[:5, None]}
    dataset = open_data(save(variables), DataOptions(test_data=save(test, "test.mat")))
    np.testing.assert_array_equal(dataset.train.inputs, images, strict=True)
    assert [dataset.class_names[target] for target in dataset.test.targets] == ["1", "2", "3", "4", "5"]
    assert "10 usually stands for 0" in dataset.notes[-1]


@pytest.mark.parametrize(
    "variables",
    [
        {"X": X[:24], "y": COLUMN[:24], "Xval": X[24:], "yval": COLUMN[24:]},
        {"X": X[:24], "y": COLUMN[:24], "Xval": X, "yval": COLUMN, "Xtest": X[24:], "ytest": COLUMN[24:]},
        {
            "dataset": {
                "train": {"images": X[:24], "labels": COLUMN[:24]},
                "test": {"images": X[24:], "labels": COLUMN[24:]},
            }
        },
    ],
    ids=["validation", "test", "struct"],
)
def test_a_file_may_contain_a_test_split(save, variables):
    dataset = open_data(save(variables))
    np.testing.assert_array_equal(dataset.train.inputs, X[:24])
    np.testing.assert_array_equal(dataset.test.inputs, X[24:])


def test_class_names_follow_labels_counted_from_one(save):
    names = np.array([["low"], ["middle"], ["high"]], object)
    dataset = open_data(save({"X": X, "y": COLUMN, "class_names": names}))
    assert_same_samples(dataset, X, names[LABELS, 0])


def test_sparse_inputs_and_chosen_variables(tmp_path):
    path = save_v5(tmp_path / "data.mat", {"counts": scipy.sparse.csc_array(X), "topic": COLUMN})
    dataset = open_data(path, DataOptions(features=("counts",), target="topic"))
    assert_same_samples(dataset, X, LABELS + 1)


@pytest.mark.parametrize(
    "variables",
    [
        {"samples": np.hstack([X, COLUMN])},
        {"samples": np.hstack([X, COLUMN]).T},
        {**{f"measure{index}": X[:, [index]] for index in range(4)}, "grade": COLUMN},
    ],
    ids=["matrix", "transposed", "vectors"],
)
def test_one_matrix_is_a_table(tmp_path, variables):
    dataset = open_data(save_v5(tmp_path / "data.mat", variables))
    assert_same_samples(dataset, X, LABELS + 1)


def test_weights_are_rejected_as_data(save):
    with pytest.raises(VisnetError, match=r"contains Theta1 \(4x30\), Theta2 \(3x5\)"):
        open_data(save({"Theta1": X.T, "Theta2": np.ones((3, 5))}))


def test_a_truncated_file_is_refused(save):
    path = save({"X": X, "y": COLUMN})
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(VisnetError, match=r"Could not read data\.mat as a MATLAB file: \w"):
        open_data(path)


def test_declared_sizes_over_the_limit_are_rejected(tmp_path):
    def add_large_dataset(file):
        file.create_dataset("X", (10**5, 10**5), float, chunks=True).attrs["MATLAB_class"] = "double"

    scipy.io.savemat(v5 := tmp_path / "v5.mat", {"X": X})
    v5.write_bytes(v5.read_bytes().replace(struct.pack("<ii", *X.shape), struct.pack("<ii", 10**5, 10**5)))
    for path in (v5, save_v73(tmp_path / "v73.mat", {}, add_large_dataset)):
        with pytest.raises(VisnetError, match="limit of 4 GB"):
            open_data(path)


def save_v4(path, variables):
    scipy.io.savemat(path, variables, format="4")
    return path


def save_big_endian_v4(path, variables):
    with path.open("wb") as stream:
        for name, matrix in variables.items():
            stream.write(struct.pack(">5I", 1000, *matrix.shape, 0, len(name) + 1) + name.encode() + b"\0")
            stream.write(matrix.astype(">f8").tobytes("F"))
    return path


@pytest.mark.parametrize("save_file", [save_v4, save_big_endian_v4, save_v5, save_v73])
def test_variable_names_distinguish_weights_from_data(tmp_path, save_file):
    weights = {"b1": np.int16(COLUMN), "W1": X}
    assert not is_data_file(save_file(tmp_path / "weights.mat", weights))
    path = save_file(tmp_path / "data.mat", weights | {"X": X})
    assert is_data_file(path)
    path.write_bytes(path.read_bytes()[:30])
    assert is_data_file(path)


def test_version_73_rejects_external_references(tmp_path):
    (tmp_path / "other").write_bytes(bytes(960))

    def add_external_storage(file):
        dataset = file.create_dataset("X", (4, 30), float, external=[(tmp_path / "other", 0, 960)])
        dataset.attrs["MATLAB_class"] = "double"

    def add_link(file):
        file["X"] = h5py.ExternalLink(tmp_path / "other", "/")

    for edit in (add_external_storage, add_link):
        with pytest.raises(VisnetError, match="does not follow"):
            open_data(save_v73(tmp_path / "data.mat", {"y": COLUMN}, edit))


def test_reading_can_be_canceled(save):
    reports = []

    def cancel_second_report(*report):
        reports.append(report)
        if len(reports) == 2:
            raise Cancelled

    with pytest.raises(Cancelled):
        open_data(save({"X": X, "y": COLUMN}), progress=cancel_second_report)


def test_an_invalid_type_code_does_not_crash_the_process(tmp_path):
    scipy.io.savemat(path := tmp_path / "data.mat", {"X": X, "y": COLUMN})
    path.write_bytes(
        path.read_bytes().replace(struct.pack("<II", 9, X.nbytes), struct.pack("<II", 0, X.nbytes))
    )
    with pytest.raises(VisnetError, match="Could not read"):
        open_data(path)
