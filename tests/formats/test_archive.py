import json
import random
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import visnet
from visnet.errors import VisnetError
from visnet.formats.gallery import GALLERY
from visnet.formats.visnet.archive import MANIFEST, write_visnet
from visnet.formats.visnet.manifest import VERSION
from visnet.model.model import AxisOrder
from visnet.model.network import Normalization

FIXTURES = Path(__file__).parent / "versions"


def make_samples(model):
    return np.random.default_rng(0).uniform(0, 255, (3, *model.network.graph.input_shape))


def rewrite_manifest(path, **changes):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members[MANIFEST] = json.dumps(json.loads(members[MANIFEST]) | changes)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


@pytest.fixture
def saved(tmp_path):
    write_visnet(visnet.load("iris"), tmp_path / "iris.visnet")
    return tmp_path / "iris.visnet"


@pytest.mark.parametrize("name", GALLERY)
def test_predictions_are_bit_identical_after_reopening(name, tmp_path, to_valid_input):
    model = visnet.load(name)
    write_visnet(model, tmp_path / "model.visnet")
    reopened = visnet.load(tmp_path / "model.visnet")
    samples = to_valid_input(model, make_samples(model))
    assert reopened.predict(samples).tobytes() == model.predict(samples).tobytes()
    for field in ("title", "encoding", "feature_names", "class_names", "recipe", "data_name"):
        assert getattr(reopened, field) == getattr(model, field)


def test_preprocessing_and_axis_order_are_saved(tmp_path):
    model = visnet.load("input 3x3x3 | conv 2 2x2 muted 1")
    normalization = Normalization((0.1, 0.2, 0.3), (3.0, 5.0, 7.0))
    model = replace(
        model, network=replace(model.network, normalization=normalization), axes=AxisOrder(True, True)
    )
    write_visnet(model, tmp_path / "model.visnet")
    assert np.array_equal(
        visnet.load(tmp_path / "model.visnet").predict(make_samples(model)),
        model.predict(make_samples(model)),
    )


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_every_format_version_loads_completely(version):
    model = visnet.load(FIXTURES / f"{version}.visnet")
    expected = json.loads((FIXTURES / f"{version}.json").read_text(encoding="utf-8"))
    np.testing.assert_allclose(model.predict(expected["input"]), expected["output"], rtol=1e-5)
    assert list(model.class_names) == expected["classes"]
    assert model.state.step == expected["step"]
    assert sorted(model.state.arrays) == expected["optimizer"]
    assert sorted(model.curves) == expected["curves"]


def test_the_untrained_flag_is_saved(saved, tmp_path):
    write_visnet(visnet.load("input 2 | dense 2"), tmp_path / "new.visnet")
    assert visnet.load(tmp_path / "new.visnet").untrained
    assert not visnet.load(saved).untrained


def test_a_newer_format_version_is_rejected(saved):
    with pytest.raises(VisnetError, match="format version 99"):
        visnet.load(rewrite_manifest(saved, version=99, recipe="changed beyond recognition"))


@pytest.mark.parametrize(
    "changes",
    [
        {"architecture": "input 4 | dense 3 tanh | dense 3 softmax"},
        {"architecture": "input 4 | dense 2 tanh"},
        {"class_names": ["one"]},
        {"scaling": {"mean": [1, 2], "deviation": [1]}},
        {"scaling": {"mean": [0], "deviation": [0]}},
        {"recipe": {"batch": 0}},
    ],
)
def test_an_inconsistent_manifest_is_rejected(saved, changes):
    with pytest.raises(VisnetError, match=r"iris\.visnet"):
        visnet.load(rewrite_manifest(saved, **changes))


def test_a_corrupted_file_raises_or_loads_the_same_weights(saved):
    original, rng = saved.read_bytes(), random.Random(0)
    expected = visnet.load("iris").network.weights["hidden"]["weight"]
    for _ in range(400):
        damaged = bytearray(original[: rng.choice([len(original), rng.randrange(1, len(original))])])
        damaged[rng.randrange(len(damaged))] = rng.randrange(256)
        saved.write_bytes(damaged)
        try:
            model = visnet.load(saved)
        except VisnetError:
            continue
        assert np.array_equal(model.network.weights["hidden"]["weight"], expected)


def test_a_failed_save_preserves_the_existing_file(saved, monkeypatch):
    before = saved.read_bytes()

    def raise_disk_full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", raise_disk_full)
    with pytest.raises(VisnetError, match="No space left"):
        write_visnet(visnet.load("xor"), saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def write_numbered_table(path):
    rows = (f"{n * 0.37:.2f},{['red', 'blue', ''][n % 3]},{'yes' if n % 5 < 2 else 'no'}" for n in range(60))
    path.write_text("\n".join(["size,colour,sold", *rows]))
    return path


def test_a_version_1_model_recovers_its_test_split(tmp_path):
    """The fixture was trained with a split seed of 7, which this test does not pass."""
    evaluation = visnet.evaluate(FIXTURES / "1-holdout.visnet", write_numbered_table(tmp_path / "table.csv"))
    assert sorted(np.rint(evaluation.samples.inputs[:, 0] / 0.37)) == [
        0,
        1,
        2,
        9,
        19,
        20,
        22,
        27,
        35,
        42,
        46,
        59,
    ]
