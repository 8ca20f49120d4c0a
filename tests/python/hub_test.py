"""Models by name, from a hub that the test serves on loopback."""

import hashlib
import os
import threading
import unittest
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock

from language import LanguageBench, tiny

NAMED = "--set=models.net.pretrained=acme/tiny"


class Hub(BaseHTTPRequestHandler):
    """Weights are behind a redirection to another port, as large files are."""

    def log_message(self, *_):
        pass

    def reply(self, status, headers):
        self.send_response(status)
        for name, value in ({"Content-Length": 0} | headers).items():
            self.send_header(name, str(value))
        self.end_headers()

    def do_HEAD(self):
        state = self.server.state
        state.requests.append((self.command, self.path, self.headers["Range"], self.headers["Authorization"]))
        owner, name, _, revision, file = self.path[1:].split("/")
        path = state.folder / "model" / file
        commit = {"X-Repo-Commit": state.commit if revision == "main" else revision}
        if name == "gated" and self.headers["Authorization"] != "Bearer secret" and self.server is state.hub:
            return self.reply(403, {"X-Error-Code": "GatedRepo"})
        if owner != "acme":
            return self.reply(401, {"X-Error-Code": "RepoNotFound"})
        if not path.exists():
            return self.reply(404, commit | {"X-Error-Code": "EntryNotFound"} if state.explains else {})
        data = path.read_bytes()
        if file.endswith(".safetensors") and self.server is state.hub:
            linked = {"X-Linked-Etag": f'"{hashlib.sha256(data).hexdigest()}"', "X-Linked-Size": len(data)}
            return self.reply(302, commit | linked | {"Location": state.address(state.store) + self.path})
        start = int((self.headers["Range"] or "bytes=0-")[6:-1]) if state.resumes else 0
        headers = {"Content-Length": len(data) - start}
        if self.server is state.hub:
            headers |= commit | {"ETag": '"' + hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest() + '"'}
        if start:
            headers["Content-Range"] = f"bytes {start}-{len(data) - 1}/{len(data)}"
        self.reply(206 if start else 200, headers)
        if self.command == "GET":
            self.wfile.write(state.damage(data[start:]) if self.server is state.store else data[start:])

    do_GET = do_HEAD


class Downloads(LanguageBench):
    def setUp(self):
        super().setUp()
        self.requests, self.commit, self.damage, self.resumes = [], "a" * 40, bytes, True
        self.explains = True
        self.hub, self.store = self.serve(), self.serve()
        kept = {name: value for name, value in os.environ.items() if "HF_" not in name and "proxy" not in name.lower()}
        own = {"HF_HOME": str(self.folder / "home"), "HF_ENDPOINT": self.address(self.hub)}
        self.enterContext(mock.patch.dict(os.environ, kept | own, clear=True))
        self.cached = self.folder / "home/hub/models--acme--tiny"

    def serve(self):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
        server.state = self
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        self.addCleanup(server.server_close)
        self.addCleanup(server.shutdown)
        return server

    @staticmethod
    def address(server):
        return f"http://127.0.0.1:{server.server_port}"

    def test_a_sharded_model_goes_into_the_cache_and_is_then_taken_from_there(self):
        self.use("mistral")
        self.train("named", NAMED)
        self.train("local")
        self.assertEqual(self.weights("named"), self.weights("local"))
        self.assertEqual((self.cached / "refs/main").read_text(), self.commit)
        self.assertTrue((self.cached / "snapshots" / self.commit / "model-2.safetensors").is_symlink())
        self.requests.clear()
        self.generate("acme/tiny")
        self.generate("named")
        self.assertEqual(self.requests, [])

    def test_a_run_keeps_its_revision_when_the_model_moves_on(self):
        self.train("run", NAMED, "--set=train.steps=4")
        self.assertIn("acme/tiny@" + self.commit, (self.folder / "run/experiment.yaml").read_text())
        self.train("whole")
        (self.cached / "refs/main").unlink()
        self.commit = "b" * 40
        self.change_json("config.json", rope_theta=77.0)
        self.generate("acme/tiny")
        self.train("run", NAMED, "--resume")
        self.assertEqual(self.weights("run"), self.weights("whole"))

    def test_a_download_that_breaks_goes_on_where_it_stopped(self):
        self.damage = lambda data: data[:50_000]
        self.baton("check", "e.yaml", NAMED)
        ranges = [request[2] for request in self.requests if request[2]]
        self.assertEqual(sorted(set(ranges)), ["bytes=100000-", "bytes=150000-", "bytes=50000-"])

    def test_a_server_that_cannot_resume_sends_all_again(self):
        lengths = iter([50_000])
        self.damage, self.resumes = lambda data: data[: next(lengths, None)], False
        self.baton("check", "e.yaml", NAMED)

    def test_a_damaged_download_is_discarded(self):
        self.damage = lambda data: data[:-1] + b"?"
        self.assertIn("does not match its checksum", self.baton("check", "e.yaml", NAMED, status=2))
        self.damage = bytes
        self.baton("check", "e.yaml", NAMED)

    def test_a_gated_model_needs_a_token_which_stays_with_the_hub(self):
        gated = NAMED.replace("tiny", "gated")
        self.assertIn("is gated", self.baton("check", "e.yaml", gated, status=2))
        os.environ["HF_TOKEN"] = "secret"
        self.requests.clear()
        self.baton("check", "e.yaml", gated)
        tokens = [token for method, path, _, token in self.requests if (method, path[-11:]) == ("GET", "safetensors")]
        self.assertEqual(tokens, ["Bearer secret", None])

    def test_a_first_file_that_is_missing_does_not_hide_the_model(self):
        (self.folder / "model/tokenizer.json").unlink()
        self.assertIn("has no tokenizer.json", self.baton("check", "e.yaml", NAMED, status=2))
        self.assertTrue(any(path.endswith("/vocab.txt") for _, path, _, _ in self.requests))

    def test_behind_a_proxy_that_explains_nothing_a_vocab_txt_is_still_found(self):
        self.explains = False
        (self.folder / "model/tokenizer.json").unlink()
        (self.folder / "model/vocab.txt").write_text("[PAD]\n")
        self.baton("check", "e.yaml", NAMED, status=2)
        self.assertTrue((self.cached / "snapshots" / self.commit / "vocab.txt").exists())

    def test_a_missing_model_is_named(self):
        self.assertIn("no such model", self.baton("generate", "nobody/tiny", "--prompt=a", status=2))
        self.assertIn("OWNER/NAME", self.baton("generate", "tiny", "--prompt=a", status=2))
        os.environ["HF_HUB_OFFLINE"] = "1"
        self.assertIn("HF_HUB_OFFLINE", self.baton("check", "e.yaml", NAMED, status=2))

    def test_an_unknown_family_is_refused_before_its_weights_come(self):
        tiny.write_model(self.folder / "model", "llama")
        self.change_json("config.json", model_type="mamba")
        self.assertIn("mamba", self.baton("check", "e.yaml", NAMED, status=2))
        self.assertEqual([request for request in self.requests if "safetensors" in request[1]], [])


if __name__ == "__main__":
    unittest.main()
