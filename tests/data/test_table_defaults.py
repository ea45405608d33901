"""What a table's cells and columns mean by default: categories, totals, features and the target."""

import numpy as np
import pytest

from visnet.data.open import open_data
from visnet.data.options import DataOptions
from visnet.data.tables.preview import AmbiguousTargetError
from visnet.errors import VisnetError
from visnet.formats.save import save_model
from visnet.workspace.preparation import prepare_model_and_data

ROW_COUNT = 120


def make_measurements(seed, digits=3):
    return np.random.default_rng(seed).normal(5, 2, ROW_COUNT).round(digits)


def repeat_values(*values):
    return np.resize(np.array(values, object), ROW_COUNT)


def draw_values(seed, *values):
    return np.random.default_rng(seed).choice(np.array(values, object), ROW_COUNT)


A, B, C, D = map(make_measurements, range(4))
YES_NO, BINARY = draw_values(5, "yes", "no"), draw_values(6, 0, 1)
CODES = np.random.default_rng(7).permutation(900_000)[:ROW_COUNT] + 100_000
ROW_NUMBERS = np.arange(ROW_COUNT) + 1


@pytest.fixture
def read_columns(tmp_path):
    """Takes a dict of columns, or a list of them for a file without a header."""

    def write_table(name, columns):
        has_header = isinstance(columns, dict)
        rows = [columns] * has_header + [*zip(*(columns.values() if has_header else columns), strict=True)]
        (tmp_path / name).write_text("\n".join(",".join(map(str, row)) for row in rows))
        return tmp_path / name

    def read_columns(columns, test=None, **options):
        test_path = test and write_table("test.csv", test)
        return open_data(write_table("table.csv", columns), DataOptions(test_data=test_path, **options))

    return read_columns


def count_rows(dataset):
    return len(dataset.train) + len(dataset.test)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["AA", "Aa", "aa", "BB"], ("AA", "Aa", "aa", "BB")),
        (["RR"] * 36 + ["Rr"] * 3 + ["rr"], ("RR", "Rr", "rr")),
        (["AABB", "AaBb", "aabb"], ("AABB", "AaBb", "aabb")),
        (["mW", "MW", "kW"], ("kW", "MW", "mW")),
        (["M"] * 60 + ["F"] * 59 + ["m"], ("F", "M")),
        (["Male", "Male", "male", "MALE.", "Female"], ("Female", "Male")),
        (["yes", "yes", "Yes", "no", "no", "NO"], ("no", "yes")),
        (["1.1", "1.2", "1.10"], ("1.1", "1.10", "1.2")),
        (["1", "1.0", "2"], ("1", "2")),
        (["EU", "NA", "AS"], ("AS", "EU", "NA")),
        (["Asia", "Europe", "NA", "SA"], ("Asia", "Europe", "NA", "SA")),
        (["K", "Na", "Ca"], ("Ca", "K", "Na")),
        (["0", "1", "2", "3+"], ("0", "1", "2", "3+")),
    ],
)
def test_classes_are_merged_only_on_evidence(read_columns, labels, expected):
    dataset = read_columns({"a": A, "b": B, "c": repeat_values(*labels)})
    assert (dataset.class_names, count_rows(dataset)) == (expected, ROW_COUNT)


@pytest.mark.parametrize("labels", [("yes", "no"), ("YES", "NO"), ("M", "F"), ("1", "2")])
def test_na_is_missing_among_other_kinds_of_value(read_columns, labels):
    dataset = read_columns({"a": A, "b": B, "c": repeat_values(*labels, "NA")})
    assert (len(dataset.class_names), count_rows(dataset)) == (2, 80)


def test_test_data_is_read_with_the_training_categories(read_columns):
    training = {"a": A, "area": draw_values(0, "EU", "NA", "AS"), "pay": repeat_values("<=5k", ">5k")}
    test = {"a": [1.5, 2.5], "area": ["NA", "NA"], "pay": [">5k.", "<=5k."]}
    dataset = read_columns(training, test)
    assert dataset.class_names == ("<=5k", ">5k")
    assert dataset.test.targets.tolist() == [1, 0]
    assert dataset.test.inputs[:, 1:].tolist() == [[0, 0, 1]] * 2
    with pytest.raises(VisnetError, match=r"test\.csv has the classes high, low, but the training data has"):
        read_columns(training, test | {"pay": ["high", "low"]})


@pytest.mark.parametrize("category", ["Subtotal", "Total", "Grand total", "Average", "Max"])
def test_a_category_named_like_a_total_is_kept(read_columns, category):
    ages = draw_values(0, *range(40, 50))
    dataset = read_columns({"age": ages, "surgery": repeat_values("Biopsy", category), "alive": YES_NO})
    assert count_rows(dataset) == ROW_COUNT
    assert f"surgery = {category}" in dataset.feature_names


@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        ("age", ROW_NUMBERS - 1, ""),
        ("timestamp", ROW_NUMBERS + 1_700_000_000, ""),
        ("children", draw_values(0, "0", "1", "2", "3+"), ""),
        ("student", draw_values(0, "Yes", "No"), ""),
        ("city name", draw_values(0, "New York", "Oslo", "San Jose"), ""),
        ("Sample", ROW_NUMBERS, "identifies rows"),
        ("", ROW_NUMBERS - 1, "identifies rows"),
        ("voucher", [f"QX {code}" if code % 4 == 0 else code for code in CODES], "identifies rows"),
        ("price", [f"{'$€'[index % 2]}{index}.5" for index in range(ROW_COUNT)], "mixes numbers"),
        ("patient", draw_values(0, "Ada", "Bo", "Cy"), "identifies people"),
        ("LastName", draw_values(0, "Ada", "Bo"), "identifies people"),
        ("Nachname", draw_values(0, "Noether", "Gauß"), "identifies people"),
        ("subject", draw_values(0, "Emmy", "Carl", "Ada"), "identifies people"),
        ("subject", draw_values(0, "Algebra", "History", "Art"), ""),
        ("cited", draw_values(0, "Ada Lovelace", "Alan Turing", "Grace Hopper"), "identifies people"),
        ("region", draw_values(0, "North America", "West Africa"), ""),
        ("room", draw_values(0, "Private Room", "Shared Room"), ""),
        ("sender", draw_values(0, "a@example.org", "b@example.org"), "identifies people"),
        ("phone", draw_values(0, *CODES[:9]), "identifies people"),
        ("seen by", draw_values(0, *(f"Ab{end} Cd{end}" for end in "abcdefghijkl")), "identifies people"),
        ("copy", np.where(YES_NO == "yes", "kept", "lost"), "duplicates sold"),
        ("copy", (YES_NO == "yes") * 1, "duplicates sold"),
    ],
)
def test_default_features(read_columns, name, values, reason):
    dataset = read_columns({name: values, "a": A, "sold": YES_NO})
    assert dataset.encoding.source_features == (("a",) if reason else (name, "a"))
    assert not reason or f"is excluded: it {reason}" in " ".join(dataset.notes)


@pytest.mark.parametrize("suffix", [".visnet", ".onnx", ".safetensors"])
def test_personal_names_are_not_saved(read_columns, tmp_path, suffix):
    columns = {"a": A, "ward": draw_values(1, "Westward", "Eastward"), "ill": YES_NO}
    model, _ = prepare_model_and_data(
        None, read_columns(columns | {"patient": draw_values(0, "Zebedee", "Yolanda")})
    )
    save_model(model, path := tmp_path / f"model{suffix}")
    assert b"Westward" in path.read_bytes()
    assert b"Zebedee" not in path.read_bytes()


@pytest.mark.parametrize(("cell", "problem"), [("3.2x", "not a number"), ("1e60", "too large")])
def test_an_invalid_cell_counts_as_missing_and_is_reported(read_columns, cell, problem):
    columns = {"a": [cell, *A[1:]], "b": B, "sold": YES_NO}
    dataset = read_columns(columns, columns)
    assert dataset.train.inputs[:2, 0] == pytest.approx([np.median(A[1:]), A[1]])
    assert f"row 2, column a: '{cell}' is {problem}, so it counts as missing." in " ".join(dataset.notes)


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"a": A, "b": B, "c": C}, "c"),
        ({"x": A, "y": B, "z": C}, "z"),
        ({"Class": BINARY, "a": A, "b": B}, "Class"),
        ({"a": A, "kind": YES_NO, "b": B, "target": BINARY}, "target"),
        ({"target": BINARY, "a": A, "target_name": np.where(BINARY == 1, "p", "q")}, "target_name"),
        ({"Survived": BINARY, "Sex": draw_values(0, "m", "f"), "a": A, "Port": YES_NO}, "Survived"),
        ({"a": A, "rock": YES_NO, "b": B, "c": C}, "rock"),
        ({"a": A, "sex": YES_NO, "b": B, "c": C}, "c"),
        ({"a": A, "cut": YES_NO, "b": B, "price": C}, "price"),
        ({"a": A, "drug": YES_NO, "b": B, "better": BINARY}, "better"),
        ({"a": A, "b": B, "id": CODES, "constant": repeat_values(1)}, "b"),
        ([CODES, YES_NO, A, B, C], 2),
        ([np.sort(BINARY), A, B, C, D], 1),
        ([A, B, C, BINARY], 4),
    ],
)
def test_default_target(read_columns, columns, expected):
    assert read_columns(columns).encoding.source_target == expected


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"label": BINARY, "a": A, "class": YES_NO}, ("label", "class")),
        ({"class": BINARY, "a": A, "b": B, "color": YES_NO}, ("class", "color")),
        ([YES_NO, A, B, C, CODES % 50], ("column 1", "column 5")),
        ([BINARY, A, B, C, D], ("column 1", "column 5")),
        (
            [draw_values(9, "p", "e"), *(draw_values(seed, *"pegx") for seed in range(4))],
            ("column 1", "column 5"),
        ),
    ],
)
def test_conflicting_evidence_names_the_candidates(read_columns, columns, expected):
    with pytest.raises(AmbiguousTargetError, match=f"could be {' or '.join(expected)}"):
        read_columns(columns)
    assert read_columns(columns, target=expected[0]).encoding.target_name == expected[0]


def test_long_numbers_in_an_unnamed_first_column_are_ids_only_if_unrelated(read_columns):
    assert read_columns([CODES, A, YES_NO]).encoding.source_features == (2,)
    assert read_columns([CODES, CODES / 1e5 + A, YES_NO]).encoding.source_features == (1, 2)


@pytest.mark.parametrize("has_header", [True, False])
@pytest.mark.parametrize("is_label_first", [True, False])
def test_pixel_columns_are_an_image(read_columns, has_header, is_label_first):
    images = np.random.default_rng(0).choice([0, 255], (ROW_COUNT, 8, 8, 1))
    pixels = {f"pixel{index}": column for index, column in enumerate(images.reshape(ROW_COUNT, -1).T)}
    labels = {"what": repeat_values(0, 1, 2)}
    columns = labels | pixels if is_label_first else pixels | labels
    columns = columns if has_header else [*columns.values()]
    dataset = read_columns(columns, columns)
    np.testing.assert_array_equal(dataset.train.inputs, images)
    assert dataset.train.targets.tolist() == labels["what"].tolist()
    with pytest.raises(VisnetError, match="only pixel columns"):
        read_columns(pixels)


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 3, 1, 2)], ids=["interleaved", "planar"])
def test_color_pixel_columns(read_columns, axes):
    random = np.random.default_rng(0)
    images = random.integers(100, size=(ROW_COUNT, 1, 8, 3)) + 20 * np.arange(8).reshape(8, 1, 1)
    columns = [repeat_values(0, 1), *images.transpose(axes).reshape(ROW_COUNT, -1).T]
    np.testing.assert_array_equal(read_columns(columns, columns).train.inputs, images)
