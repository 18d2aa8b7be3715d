"""Ids on the hub, against a stand-in for it on this machine."""

import json
from hashlib import sha1
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import pytest

from gemmpick.workloads.model_config import hub
from tests.workloads.configs import DENSE, TENSORS, save

MODEL = "someone/model"
PREFIX = f"/{MODEL}/resolve/main/"


class Hub(BaseHTTPRequestHandler):
    """Serves the server's `folder` as one model."""

    def do_HEAD(self):
        path = self.server.folder / self.path.rpartition("/")[2]
        if not self.path.startswith(PREFIX):
            return self.answer(404, b"", {"X-Error-Code": "RepoNotFound"})
        if not path.is_file():
            return self.answer(404, b"", {"X-Error-Code": "EntryNotFound"})
        content = path.read_bytes()
        headers = {"ETag": f'"{sha1(content).hexdigest()}"'}
        if not (wanted := self.headers.get("Range")):
            return self.answer(200, content, headers)
        first, last = map(int, wanted.removeprefix("bytes=").split("-"))
        return self.answer(206, content[first : last + 1], headers)

    def do_GET(self):
        self.wfile.write(content := self.do_HEAD())
        self.server.sent += len(content)

    def answer(self, status, content, headers):
        self.send_response(status)
        for name, value in (headers | {"X-Repo-Commit": "0" * 40}).items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return content

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.folder, server.sent = tmp_path / "served", 0
        server.folder.mkdir()
        Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def estimate(cli, server, tmp_path):
    variables = {
        "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
        "HF_HOME": str(tmp_path / "home"),
        "HF_HUB_CACHE": str(tmp_path / "home/hub"),
        "HF_HUB_OFFLINE": "0",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_TOKEN": "",
        "no_proxy": "127.0.0.1",
    }
    options = "--gpu", "H100", "--tokens", "4", "--json"
    return lambda name, **more: cli("estimate", name, *options, env=variables | more)


def steps(done):
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["steps"]


def test_an_id_gives_what_its_folder_does_and_no_weight_is_fetched(server, estimate):
    shards = {f"model-0000{at + 1}-of-00002.safetensors": list(TENSORS)[at::2] for at in (0, 1)}
    for shard, names in shards.items():
        save(server.folder, {name: TENSORS[name] for name in names}, name=shard)
        with (server.folder / shard).open("ab") as file:
            file.truncate(10**7)
    places = {name: shard for shard, names in shards.items() for name in names}
    index = json.dumps({"metadata": {}, "weight_map": places})
    (server.folder / "model.safetensors.index.json").write_text(index)
    assert steps(estimate(MODEL)) == steps(estimate(server.folder))
    assert 0 < server.sent < 10**6


def test_with_no_safetensors_the_config_and_modelopts_file_are_read(server, estimate):
    (server.folder / "config.json").write_text(json.dumps(DENSE))
    (server.folder / "hf_quant_config.json").write_text('{"quantization": {"quant_algo": "FP8"}}')
    found = steps(estimate(MODEL))
    assert any("float8" in layer["problem"] for layer in found[0]["layers"])
    assert steps(estimate(MODEL, HF_HUB_OFFLINE="1")) == found


def test_a_diffusers_pipeline_points_to_record(server, estimate):
    (server.folder / "model_index.json").write_text('{"_diffusers_version": "0.30.0"}')
    assert "gemmpick.record" in estimate(MODEL).stderr


def test_an_id_that_the_hub_lacks_is_named(estimate):
    done = estimate("someone/else")
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert "someone/else is no file or folder, and the hub did not give" in done.stderr


@pytest.mark.parametrize("name", ["here/typo", "runs/shapes.csv", "/a/b", "a/b/c", "typo", "../b"])
def test_a_mistyped_path_is_not_taken_for_an_id(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("here").mkdir()
    assert not hub.is_id(Path(name))
