"""The real hub client, against a hub of the test's own on the loopback interface."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest.mock import Mock

import pytest
from huggingface_hub import constants

import vpack
from support.hugging_face import Plugin, edit_json
from vpack import InputError, Source
from vpack.sources.hugging_face.hub import resolve_revision
from vpack.sources.hugging_face.reader import read_hugging_face

COMMIT = "0123456789abcdef" * 2 + "01234567"


class Handler(BaseHTTPRequestHandler):
    """Serves `server.folder` as org/tiny, in the ways that `server.state` names."""

    def do_GET(self):
        hub, parts = self.server, self.path.partition("?")[0].strip("/").split("/")
        is_listing = parts[0] == "api"
        name, revision = (parts[3], parts[5]) if is_listing else (parts[1], parts[3])
        hub.requested.append(parts[-1])
        if hub.state == "silent":
            self.close_connection = True
        elif hub.state in (403, 429, 503):
            self.answer(hub.state)
        elif is_listing and hub.stumbles:
            self.answer(hub.stumbles.pop())
        elif name != "tiny":
            self.answer(404, code="RepoNotFound")
        elif revision not in ("main", COMMIT, hub.commit):
            self.answer(404, code="RevisionNotFound")
        elif is_listing:
            files = [{"rfilename": path.name} for path in hub.folder.iterdir()]
            self.answer(200, json.dumps({"id": "org/tiny", "sha": hub.commit, "siblings": files}).encode())
        elif hub.state == "gated":
            self.answer(403, code="GatedRepo")
        else:
            self.answer(200, (hub.folder / parts[-1]).read_bytes())

    do_HEAD = do_GET

    def answer(self, status, body=b"", code=""):
        self.send_response(status)
        headers = {"X-Repo-Commit": self.server.commit, "ETag": hashlib.sha256(body).hexdigest(), "X-Error-Code": code}
        for key, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(copy_of, tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.folder = copy_of("qwen2", dtype="float16", shard_size="60KB")
        server.state, server.requested, server.commit = "open", [], COMMIT
        server.stumbles = []
        monkeypatch.setattr("vpack.sources.hugging_face.hub.RETRY_SECONDS", (0, 0))
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def load(name="org/tiny"):
    return read_hugging_face(Source.parse(f"hf:{name}"))


def test_a_download_is_pinned_and_then_works_offline(hub):
    (hub.folder / "README.md").write_text("---\nlicense: mit\n---\n")
    (hub.folder / "pytorch_model.bin").write_bytes(b"never fetched")
    online = load()
    assert online.provenance.details["revision"] == COMMIT
    assert (online.provenance.version, online.provenance.licence) == ("tiny-01234567", "mit")
    assert online.sha256 == read_hugging_face(Source(hub.folder)).sha256
    assert "pytorch_model.bin" not in hub.requested
    hub.state = "silent"
    assert resolve_revision("org/tiny") == f"org/tiny@{COMMIT}"
    assert load().provenance == online.provenance


def test_a_branch_that_moves_gives_the_new_commit(hub):
    load()
    hub.commit = "f" * 40
    assert load().provenance.details["revision"] == "f" * 40
    assert resolve_revision(f"org/tiny@{COMMIT}") == f"org/tiny@{COMMIT}"


def test_weights_that_change_before_transformers_reads_them_are_refused(copy_of):
    bundle = read_hugging_face(Source(folder := copy_of("qwen2")))
    (weights := folder / "model.safetensors").write_bytes(weights.read_bytes()[:-4] + bytes(4))
    with pytest.raises(InputError, match=r"model\.safetensors: changed while"):
        bundle.original.load()


def test_a_full_commit_is_resolved_without_asking(hub):
    assert resolve_revision(f"org/tiny@{COMMIT}") == f"org/tiny@{COMMIT}"
    assert hub.requested == []


@pytest.mark.parametrize(
    ("state", "name", "words"),
    [
        ("open", "org/other", "hf:org/other: Hugging Face has no such model"),
        ("open", "org/tiny@v2", "has no revision 'v2'"),
        ("open", "org/tiny/extra", "not a model's name"),
        ("open", "", "not a model's name"),
        ("gated", "org/tiny", "the model is gated.*hf auth login"),
        ("silent", "org/tiny", r"cannot reach Hugging Face \(no network connection\)"),
        ("silent", f"org/tiny@{COMMIT}", "not in the local cache"),
        (503, "org/tiny", "cannot reach.*HTTP 503"),
        (403, "org/tiny", "refuses this model.*HTTP 403"),
    ],
)
def test_each_failure_names_its_cause(hub, state, name, words):
    hub.state = state
    with pytest.raises(InputError, match=words):
        load(name)


def test_a_busy_hub_is_asked_again(hub):
    load()
    hub.commit, hub.stumbles = "f" * 40, [429, 503]
    assert load().provenance.details["revision"] == "f" * 40


@pytest.mark.parametrize(
    ("error", "tries", "words"),
    [
        (RuntimeError("Data processing error: CAS service error"), 3, "download of config.json broke off: Data"),
        (ConnectionError("Network error: reset by peer (os error 104)"), 3, "broke off: Network error.*try again"),
        (TimeoutError(), 3, "broke off: TimeoutError"),
        (OSError("Consistency check failed"), 3, "broke off: Consistency"),
        (RuntimeError("I/O error: No space left on device (os error 28)"), 1, "could not be saved.*free some space"),
        (NotADirectoryError(20, "Not a directory", "cache"), 1, "could not be saved.*HF_HOME"),
    ],
)
def test_a_download_that_breaks_off_is_tried_again_and_named(hub, monkeypatch, error, tries, words):
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download := Mock(side_effect=error))
    with pytest.raises(InputError, match=words):
        load()
    assert download.call_count == tries


def test_a_cached_commit_that_stands_in_is_always_said(hub, tmp_path):
    options = {"source": "hf:org/tiny", "recipe": "fp32", "graphs": "stateless", "output": tmp_path / "out"}
    language = vpack.Language("xx", Plugin())
    online = vpack.build(language, **options)
    hub.state = 429
    for built in (vpack.build(language, **options), vpack.build(language, force=True, **options)):
        assert "(it answers HTTP 429), so the cached commit 01234567 stands in" in built.report.notes[-1]
        assert built.manifest == online.manifest
    assert "stands in" in vpack.export("zh", "hf:org/tiny", tmp_path / "bundle").notes[-1]


def test_offline_mode_is_named(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match="HF_HUB_OFFLINE is set"):
        load()


def test_a_missing_shard_is_found_before_any_is_downloaded(hub):
    shard = sorted(hub.folder.glob("model-*"))[-1]
    shard.unlink()
    with pytest.raises(InputError, match=f"the shard {shard.name} is missing"):
        load()
    assert not [name for name in hub.requested if name.endswith(".safetensors")]


def test_a_model_too_large_is_refused_from_its_config_alone(hub):
    edit_json(hub.folder / "config.json", ["layer_types"], hidden_size=16384, num_hidden_layers=256, head_dim=1024)
    with pytest.raises(InputError, match=r"needs about [\d,.]+ GB of memory"):
        load()
    assert set(hub.requested) == {"main", COMMIT, "config.json"}
