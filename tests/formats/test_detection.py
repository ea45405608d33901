"""The error for an intact but unsupported file names its format, and does not report damage."""

import pickle
import zipfile

import numpy as np
import openpyxl
import pytest
import safetensors.numpy
import scipy.io
import torch
from PIL import Image

import visnet
from tests.formats.weights.samples import assert_same_predictions, create_small_cnn
from visnet.data.open import open_data
from visnet.formats.open import open_model
from visnet.formats.readers import read_model_file
from visnet.formats.save import save_model

WEIGHTS = {"W1": np.ones((3, 4), np.float32), "b1": np.ones(4, np.float32)}


def write_bytes(content):
    return lambda path: path.write_bytes(content)


UNREADABLE_MODELS = {
    "weights.json": (write_bytes(b'{"name": "network"}'), "JSON"),
    "samples.pkl": (write_bytes(pickle.dumps((np.eye(4), np.arange(4)))), "pickle"),
    "names.pkl": (write_bytes(pickle.dumps({"name": "network"})), "pickle"),
    "model.mlmodel": (write_bytes(b"\x08\x04\x12\x10" + bytes(16)), "Core ML"),
    "model.gguf": (write_bytes(b"GGUF\x03\0\0\0"), "GGUF"),
    "digit.png": (Image.new("L", (8, 8)).save, "an image"),
}


def catch_open_error(open_file, path):
    with pytest.raises(visnet.VisnetError) as caught:
        open_file(path)
    assert "damaged" not in str(caught.value)
    return caught


@pytest.mark.parametrize("name", UNREADABLE_MODELS)
@pytest.mark.parametrize("open_file", [open_model, open_data])
def test_an_unsupported_format_is_named(tmp_path, open_file, name):
    write, expected = UNREADABLE_MODELS[name]
    write(tmp_path / name)
    catch_open_error(open_file, tmp_path / name).match(rf"{name} is [^.]*{expected}")


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("data.mat", lambda path: scipy.io.savemat(path, {"X": np.eye(4), "y": np.arange(4)})),
        ("data.xlsx", lambda path: openpyxl.Workbook().save(path)),
        ("data.arff", write_bytes(b"% Title\n@RELATION iris\n")),
        ("data.csv", write_bytes(b"length,species\n1.5,oak\n2.5,elm\n")),
        ("numbers.csv", write_bytes(b"length,class\n1.5,0\n2.5,1\n")),
        ("data.npz", lambda path: np.savez(path, x=np.eye(4), y=np.arange(4))),
        ("train-labels-idx1-ubyte", write_bytes(b"\0\0\x08\x01\0\0\0\x02\x01\x00")),
    ],
)
def test_a_data_file_opened_as_a_model_is_detected(tmp_path, name, write):
    write(tmp_path / name)
    catch_open_error(open_model, tmp_path / name).match(r"data \(--data\)")


@pytest.mark.parametrize("suffix", ["visnet", "onnx", "safetensors", "npz", "pt"])
def test_a_model_file_opened_as_data_is_detected(tmp_path, suffix):
    path = tmp_path / f"network.{suffix}"
    if suffix == "pt":
        torch.save(create_small_cnn().state_dict(), path)
    else:
        save_model(open_model("input 3 | dense 2"), path)
    catch_open_error(open_data, path).match("as the model")


def test_a_checkpoint_without_checksums_opens(tmp_path):
    with torch.utils.serialization.config.patch("save.compute_crc32", False):
        torch.save(create_small_cnn().state_dict(), tmp_path / "network.pt")
    with zipfile.ZipFile(tmp_path / "network.pt") as archive:
        assert {member.CRC for member in archive.infolist()} == {0}
    assert_same_predictions(create_small_cnn(), tmp_path / "network.pt")


def test_a_failed_checksum_is_reported_as_damage(tmp_path):
    torch.save({"weight": torch.ones(9, 9)}, path := tmp_path / "network.pt")
    path.write_bytes(path.read_bytes().replace(np.ones(81, np.float32).tobytes(), bytes(324)))
    with pytest.raises(visnet.VisnetError, match=r"damaged or incomplete \(Bad CRC"):
        open_model(path)


def test_a_safetensors_header_length_is_not_detected_as_a_signature(tmp_path):
    content = safetensors.numpy.save(WEIGHTS)
    length = int.from_bytes(content[:8], "little")
    header = content[8 : 8 + length].ljust(0x280)  # The file then starts as a pickle does.
    (tmp_path / "weights").write_bytes(len(header).to_bytes(8, "little") + header + content[8 + length :])
    assert read_model_file(tmp_path / "weights").tensors.keys() == WEIGHTS.keys()


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        ({"weight": torch.ones(1).expand(2_000, 2_000)}, "limit of 1,000,000"),
        ({"w" * 2_000: torch.ones(2, 2)}, "1,000 characters"),
    ],
)
def test_the_error_for_an_exceeded_limit_names_the_limit(tmp_path, state, expected):
    torch.save(state, tmp_path / "network.pt")
    catch_open_error(open_model, tmp_path / "network.pt").match(expected)
