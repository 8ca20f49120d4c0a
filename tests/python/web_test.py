"""WebSockets and the page with which a browser joins. scripts/browser-check has the longer cases."""

import json
import os
import re
import select
import shutil
import socket
import socketserver
import subprocess
import threading
import unittest
import urllib.error
from pathlib import Path
from urllib.parse import urlsplit

from support import BATON, ENDLESS, MARKUP, ROOT, fetch, wait_for
from tabs import HAS_WEB_BUILD, IN_A_BROWSER, TLS, TabBench

AGENT = str(Path(BATON).with_name("baton-agent"))
JOINS = [f"--set=devices.{MARKUP}.launch=join", "--web=127.0.0.1:0"]

IDLE_S = 15


class Tunnel(socketserver.StreamRequestHandler):
    """A proxy that takes CONNECT to any port of this machine, keeps what passes, and closes an idle connection."""

    rbufsize = 0

    def handle(self):
        port = int(self.rfile.readline().split()[1].rpartition(b":")[2])
        while self.rfile.readline().strip():
            pass
        with socket.create_connection(("127.0.0.1", port)) as far:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {far: self.connection, self.connection: far}
            while (ready := select.select(list(other), [], [], IDLE_S)[0]) and (data := ready[0].recv(1 << 16)):
                self.server.seen += data
                other[ready[0]].sendall(data)


class ProxyBench(TabBench):
    def url(self):
        return wait_for(lambda: re.search(r"--orchestrator (\S+)", self.said()), "the address")[1]

    def agent(self, *flags, **options):
        words = [AGENT, "--join=@run/join-token", f"--name={MARKUP}", "--state=state", *flags]
        return self.start(words, stderr=self.enterContext((self.folder / "agent.log").open("w")), **options)

    def agent_said(self):
        return (self.folder / "agent.log").read_text()

    def start_proxy(self):
        proxy = self.enterContext(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel))
        proxy.seen, proxy.daemon_threads, proxy.handle_error = bytearray(), True, lambda *_: None
        threading.Thread(target=proxy.serve_forever, args=[0.01]).start()
        self.addCleanup(proxy.shutdown)
        return proxy, f"--proxy=127.0.0.1:{proxy.server_address[1]}"


class NativeAgents(ProxyBench):
    def test_one_trains_through_a_proxy_that_can_read_nothing(self):
        self.train("native")
        proxy, flag = self.start_proxy()
        self.begin(*JOINS)
        self.assertEqual(self.agent(f"--orchestrator={self.url()}", flag).wait(), 0, self.agent_said())
        self.assertGreater(self.finish()["devices"][MARKUP]["relayed_bytes"], 0)
        self.expect_same_bits("run", "native")
        self.assertIn(b"GET /agent", proxy.seen)
        self.assertNotIn(b"weight", proxy.seen)

    def test_over_tls_it_trusts_only_a_known_certificate(self):
        self.make_certificate()
        self.begin(*JOINS, *TLS)
        flag = "--orchestrator=" + self.url().replace("127.0.0.1", "localhost")
        doubter = self.agent(flag)
        wait_for(lambda: "certificate" in self.agent_said(), "its doubt")
        doubter.terminate()
        doubter.wait()
        self.assertEqual(self.events("joined")[1:], [])
        trusting = os.environ | {"SSL_CERT_FILE": str(self.folder / "certificate.pem")}
        self.assertEqual(self.agent(flag, self.start_proxy()[1], env=trusting).wait(), 0, self.agent_said())
        self.finish()

    def test_another_runs_token_is_told_so(self):
        self.train("other")
        self.begin(*JOINS)
        words = [AGENT, "--join=@other/join-token", f"--name={MARKUP}", "--state=state", f"--orchestrator={self.url()}"]
        self.assertIn(
            "not the run that issued it", subprocess.run(words, cwd=self.folder, capture_output=True, text=True).stderr
        )

    def test_it_finds_a_resumed_run_past_idle_connections(self):
        self.begin(*JOINS, *ENDLESS)
        url = self.url()
        self.agent(f"--orchestrator={url}")
        wait_for(lambda: self.lines("run/metrics.jsonl"), "a step")
        self.process.kill()
        self.process.wait()
        self.begin(JOINS[0], *ENDLESS, "--resume")
        self.assertEqual(self.url(), url)
        for _ in range(100):
            self.enterContext(socket.create_connection(("127.0.0.1", urlsplit(url).port)))
        with self.assertRaisesRegex(urllib.error.HTTPError, "404"):
            fetch(url + "../identity/key")
        wait_for(lambda: [event["device"] for event in self.events("joined")].count(MARKUP) > 1, "its return")

    def test_a_stranger_is_read_only_up_to_a_ration(self):
        self.begin(*JOINS)
        stranger = self.enterContext(socket.create_connection(("127.0.0.1", urlsplit(self.url()).port), timeout=1))
        headers = ["Upgrade: websocket", "Connection: Upgrade", "Sec-WebSocket-Version: 13", "Sec-WebSocket-Key: a"]
        stranger.sendall("\r\n".join(["GET /agent HTTP/1.1", *headers, "", ""]).encode())
        self.assertIn(b" 101 ", stranger.recv(1000))
        empty_fragments = b"\x02\x00" + b"\x00\x00" * (16 << 20)
        with self.assertRaises(TimeoutError):
            stranger.sendall(empty_fragments)
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        self.assertLess(int(re.search(r"RssAnon:\s+(\d+)", status)[1]), 40 << 10)
        self.assertEqual(self.agent(f"--orchestrator={self.url()}").wait(), 0, self.agent_said())

    def test_mistakes_are_named(self):
        (self.folder / "bad.pem").write_text("no certificate")
        self.assertIn("a pair in PEM", self.train("a", "--certificate=bad.pem", status=2))
        self.assertIn("must begin with https://", self.train("b", "--web-url=example", status=2))
        (self.folder / "bin").mkdir()
        alone = [shutil.copy(BATON, self.folder / "bin"), "run", "e.yaml", "--metrics=127.0.0.1:0", IN_A_BROWSER]
        self.assertIn(
            "run scripts/build-web", subprocess.run(alone, cwd=self.folder, capture_output=True, text=True).stderr
        )

    def test_a_tab_cannot_leave_frozen_weights_on_a_disk(self):
        layers = [*({"type": "dense", "units": 2048, "name": f"f{n}"} for n in range(5)), {"type": "dense", "units": 3}]
        net = {"layers": layers, "frozen": ["f*"]}
        words = ["check", "e.yaml", f"--set=models.net={json.dumps(net)}", "--set=placement=[{device: a}]"]
        self.baton(*words, "--set=devices={a: {launch: join, memory: 90MiB}}")
        self.assertIn(
            "error[limit]", self.baton(*words, "--set=devices={a: {launch: browser, memory: 90MiB}}", status=2)
        )

    def test_the_stored_address_of_version_1_is_read(self):
        self.train("run", "--set=train.epochs=1")
        shutil.copy(ROOT / "tests/fixtures/web-1.json", self.folder / "run/identity/web")
        self.assertIn("--orchestrator https://run.example/baton/", self.train("run", "--resume"))


@unittest.skipUnless(HAS_WEB_BUILD, "scripts/build-web has not been run")
class Tabs(TabBench):
    def test_one_trains_a_stage_with_the_native_bits(self):
        self.train("native")
        self.begin(IN_A_BROWSER)
        state = self.events("serving")[0]["detail"].replace("metrics", "state.json")
        self.baton("revoke", "run", MARKUP)
        self.assertEqual(json.loads(fetch(state))["join_links"], {})
        self.assertEqual(self.baton("invite", "run", MARKUP).strip(), self.link())
        tab = self.open()
        self.assertEqual(tab.text("name"), MARKUP)
        self.assertEqual([event["device"] for event in self.events("joined") if event["device"] == MARKUP], [])
        self.assertEqual((self.folder / "run/join-links" / MARKUP).stat().st_mode & 0o777, 0o600)
        self.assertEqual(json.loads(fetch(state))["join_links"][MARKUP]["url"], self.link())
        self.assertNotIn("token", fetch(state, headers={"Host": "127.rebound.example"}))
        tab.join().wait_for("finished")
        self.assertTrue(self.finish()["exact"])
        self.expect_same_bits("run", "native")
        self.assertEqual(tab.browser.problems, [])
        self.assertNotIn("token=", (self.folder / "run/report.html").read_text())


if __name__ == "__main__":
    unittest.main()
