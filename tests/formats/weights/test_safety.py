"""No file runs code, is read from outside its directory, or takes long to be rejected."""

import gzip
import json
import pickle
import struct
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import safetensors.torch
import torch
from numpy.lib import format as npy

import visnet
from tests.formats.weights.samples import assert_same_predictions, create_small_cnn, write_checkpoint
from visnet.formats.open import MissingArchitectureError

WRITERS = {
    "zip": torch.save,
    "legacy": lambda state, path: torch.save(state, path, _use_new_zipfile_serialization=False),
    "safetensors": safetensors.torch.save_file,
    "npz": lambda state, path: np.savez(
        path.open("wb"), **{name: each.numpy() for name, each in state.items()}
    ),
}


class MakesFile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def assert_rejected(path, message):
    with pytest.raises(visnet.VisnetError, match=message) as caught:
        visnet.load(path)
    assert not isinstance(caught.value, MissingArchitectureError)


@pytest.mark.parametrize("kind", ["zip", "legacy"])
def test_calls_in_a_checkpoint_are_never_executed(tmp_path, kind):
    WRITERS[kind](
        {"model": create_small_cnn().state_dict(), "extra": MakesFile(tmp_path / "ran")}, tmp_path / "net.pt"
    )
    assert_same_predictions(create_small_cnn(), tmp_path / "net.pt")
    assert not (tmp_path / "ran").exists()


def test_plain_pickles_and_object_arrays_are_rejected_without_execution(tmp_path):
    (tmp_path / "net.pt").write_bytes(pickle.dumps(MakesFile(tmp_path / "ran")))
    np.savez(tmp_path / "net.npz", weights=np.array([MakesFile(tmp_path / "ran")]))
    assert_rejected(tmp_path / "net.pt", "neither a scikit-learn MLP nor a NumPy matrix")
    assert_rejected(tmp_path / "net.npz", "could run code")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize("suffix", ["onnx", "visnet", "h5", "txt", "bin"])
def test_the_format_is_detected_from_the_content(tmp_path, kind, suffix):
    WRITERS[kind](create_small_cnn().state_dict(), tmp_path / f"net.{suffix}")
    assert_same_predictions(create_small_cnn(), tmp_path / f"net.{suffix}")


@pytest.mark.parametrize("kind", WRITERS)
def test_errors_name_a_file_truncated_at_any_length(tmp_path, kind):
    WRITERS[kind](create_small_cnn().state_dict(), path := tmp_path / "net.pt")
    original = path.read_bytes()
    for length in [0, 1, 5, *range(9, len(original), 97), len(original) - 1]:
        path.write_bytes(original[:length])
        assert_rejected(path, r"net\.pt")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
        (b"<!DOCTYPE html>\n<html>404</html>", "web page"),
        (gzip.compress(b"weights", mtime=0), "Unpack it"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "in no format that visnet recognizes"),
    ],
)
def test_non_model_files_get_specific_errors(tmp_path, content, message):
    (tmp_path / "net.pt").write_bytes(content)
    assert_rejected(tmp_path / "net.pt", message)


def test_a_view_cannot_extend_past_its_storage(tmp_path):
    torch.save({"weight": torch.ones(5, 7)}, tmp_path / "whole.pt")
    with (
        zipfile.ZipFile(tmp_path / "whole.pt") as original,
        zipfile.ZipFile(tmp_path / "net.pt", "w") as truncated,
    ):
        for name in original.namelist():
            truncated.writestr(name, original.read(name)[: -4 if name.endswith("data/0") else None])
    assert_rejected(tmp_path / "net.pt", "extends past")


def test_declared_sizes_are_rejected_before_allocation(tmp_path):
    torch.save({"weight": torch.ones(1).expand(100_000, 100_000)}, tmp_path / "view.pt")
    assert_rejected(tmp_path / "view.pt", "limit of 500,000,000 numbers")
    with (tmp_path / "header.npy").open("wb") as stream:
        npy.write_array_header_1_0(
            stream, {"descr": "<f4", "fortran_order": False, "shape": (20_000, 20_000)}
        )
    assert_rejected(tmp_path / "header.npy", "shorter than its header")
    header = json.dumps({"w": {"dtype": "F32", "shape": [10**6, 10**6], "data_offsets": [0, 4 * 10**12]}})
    (tmp_path / "header.safetensors").write_bytes(struct.pack("<Q", len(header)) + header.encode())
    assert_rejected(tmp_path / "header.safetensors", "damaged or incomplete")


def test_an_excessive_compression_ratio_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr("visnet.formats.checkpoints.archive.ALWAYS_ALLOWED_BYTES", 1000)
    np.savez_compressed(tmp_path / "net.npz", weight=np.zeros((1000, 1000)))
    assert_rejected(tmp_path / "net.npz", "would unpack to 8,000,128 bytes")


@pytest.mark.skipif(sys.platform == "win32", reason="links need privileges there")
def test_links_out_of_the_model_directory_are_not_followed(tmp_path):
    (tmp_path / "outside").write_text("1 2\n3 4\n")
    for directory, link in [("text", "W1.txt"), ("single", "net.pt"), ("tf", "net.data-00000-of-00001")]:
        (tmp_path / directory).mkdir()
        if directory == "tf":
            write_checkpoint(tmp_path / "tf/net", {"w": np.ones(2, np.float32)})
        (tmp_path / directory / link).unlink(missing_ok=True)
        (tmp_path / directory / link).symlink_to(tmp_path / "outside")
        assert_rejected(tmp_path / directory, "link")


def test_a_missing_or_truncated_data_file_is_reported(tmp_path):
    index = write_checkpoint(tmp_path / "net", {"w": np.ones((2, 3), np.float32)})
    (tmp_path / "net.data-00000-of-00001").write_bytes(bytes(20))
    assert_rejected(index, "lacks part of w")
    (tmp_path / "net.data-00000-of-00001").unlink()
    assert_rejected(index, "needs net.data-00000-of-00001 beside it")


@pytest.mark.skipif(sys.platform == "win32", reason="the memory and time limits require Unix")
def test_corrupted_files_load_or_are_rejected_within_the_limits(tmp_path, pytestconfig):
    from tests.formats.weights import fuzzing

    fuzzing.write_seeds(tmp_path)
    command = [sys.executable, "-m", fuzzing.__name__, tmp_path, "60"]
    counts = json.loads(subprocess.check_output(command, cwd=pytestconfig.rootpath))
    assert len(counts) == 8
    assert all(outcomes["opened"] and outcomes["rejected"] for outcomes in counts.values())
