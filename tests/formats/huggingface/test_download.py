"""hf:OWNER/NAME, against a local server that speaks the hub's protocol."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from huggingface_hub import constants

import visnet
from tests.formats.huggingface.directories import (
    assert_same_output,
    save_model,
    update_json,
    write_word_pieces,
)
from visnet.errors import Cancelled, VisnetError
from visnet.formats.open import open_model

NAME = "hf:owner/tiny"


class HubHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        name = self.path.rpartition("/")[2]
        path = self.server.directory / name
        status, code = self.server.failures.get(name) or (
            (200, "") if path.exists() else (404, "EntryNotFound")
        )
        content = path.read_bytes() if status == 200 else b""
        self.send_response(status)
        self.send_header("X-Error-Code", code)
        self.send_header("X-Repo-Commit", "a" * 40)
        self.send_header("ETag", hashlib.sha256(content).hexdigest())
        self.send_header("Content-Length", len(content))
        self.end_headers()
        return name, content

    def do_GET(self):
        name, content = self.do_HEAD()
        self.server.downloads += [name] * bool(content)
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.directory, server.failures, server.downloads = tmp_path / "repository", {}, []
        server.module = save_model(server.directory, "BertModel", {"max_shard_size": "16KB"})
        write_word_pieces(server.directory)
        endpoint = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 10)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_only_the_needed_files_are_downloaded_once(hub, monkeypatch):
    expected = {path.name for path in hub.directory.iterdir()}
    for name in ("pytorch_model.bin", "modeling.py", "README.md"):
        (hub.directory / name).write_text("unused")
    hub.failures["tokenizer.json"] = 404, ""  # As a mirror answers.
    model = visnet.load(NAME)
    assert_same_output(model, hub.module, np.array([[2, 7, 3]]))
    assert (model.title, model.tokenize("of").tolist()) == ("tiny", [2, 7, 3])
    visnet.load(NAME)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    visnet.load(NAME)
    assert sorted(hub.downloads) == sorted(expected)


def test_cancelled_download_can_be_repeated(hub):
    def cancel_in_weights(activity, fraction):
        if activity.startswith("Downloading model-") and fraction:
            raise Cancelled

    with pytest.raises(Cancelled):
        open_model(NAME, progress=cancel_in_weights)
    assert_same_output(visnet.load(NAME), hub.module, np.array([[2, 7, 3]]))


def test_config_is_refused_before_any_other_download(hub):
    update_json(hub.directory / "config.json", is_decoder=True)
    with pytest.raises(VisnetError, match="is_decoder=true"):
        visnet.load(NAME)
    assert hub.downloads == ["config.json"]


@pytest.mark.parametrize(
    ("name", "failure", "message"),
    [
        ("config.json", (404, "RepoNotFound"), "no public model owner/tiny"),
        ("config.json", (403, "GatedRepo"), "is gated"),
        ("config.json", (404, "EntryNotFound"), r"has no config\.json"),
        ("tokenizer_config.json", (403, ""), "Could not download owner/tiny: 403"),
        ("model.safetensors.index.json", (404, "EntryNotFound"), r"neither model\.safetensors nor"),
    ],
)
def test_failed_request_names_its_cause(hub, name, failure, message):
    hub.failures[name] = failure
    with pytest.raises(VisnetError, match=message):
        visnet.load(NAME)


def test_invalid_names_are_refused(hub):
    with pytest.raises(VisnetError, match="not a repository name"):
        visnet.load("hf:a/b/c")
    update_json(hub.directory / "model.safetensors.index.json", weight_map={"weight": "../other.safetensors"})
    with pytest.raises(VisnetError, match="lies outside the directory"):
        visnet.load(NAME)
