"""Tabs in headless Chromium and Firefox. scripts/browser-check runs this."""

import json
import os
import random
import re
import shutil
import signal
import struct
import subprocess
import time
import unittest
import zlib

from browser import Browser
from firefox import Firefox
from language import tiny
from same_bits import MODELS, weights_of, write_experiment
from support import ENDLESS, MARKUP, wait_for
from tabs import HOST, IN_A_BROWSER, TLS, Tab, TabBench, two_hosts
from web_test import IDLE_S, JOINS, ProxyBench

PHONE = "--set=devices.phone={launch: browser}"
CONSTANT = ["--set=train.lr_schedule=constant"]


def png_of(rows):
    """Of rows of red, green and blue bytes."""

    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    header = struct.pack(">IIBBBBB", len(rows[0]) // 3, len(rows), 8, 2, 0, 0, 0)
    pixels = zlib.compress(b"".join(b"\0" + row for row in rows))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR" + header) + chunk(b"IDAT" + pixels) + chunk(b"IEND")


class InChromium(TabBench):
    def await_steps(self, count=5):
        wanted = len(self.lines("run/metrics.jsonl")) + count
        wait_for(lambda: len(self.lines("run/metrics.jsonl")) > wanted, "steps")

    def expect_native_bits(self, *words):
        """It stops the endless run, and lets it end a step later."""
        self.process.send_signal(signal.SIGINT)
        self.process.wait()
        steps = [*words, f"--set=train.steps={self.summary('run')['steps'] + 1}", "--set=train.epochs="]
        self.train("run", "--resume", *steps)
        self.train("native", *steps)
        self.expect_same_bits("run", "native")

    def test_each_model_has_the_native_bits(self):
        browser = self.enterContext(self.new_browser())
        for model, precision in [*((model, "float32") for model in MODELS), ("transformer", "bf16")]:
            with self.subTest(f"{model} {precision}"):
                write_experiment(self.folder, model, precision)
                self.train("native")
                self.begin(PHONE)
                tab = Tab(browser, self.link("phone")).join()
                self.assertTrue(self.finish()["exact"])
                self.assertRegex(tab.text("log"), r"(\d+) of \1 operator cases")
                self.assertTrue(weights_of(self.folder / "run") == weights_of(self.folder / "native"))
            for folder in ("run", "native"):
                shutil.rmtree(self.folder / folder)

    def test_the_run_survives_its_closing_and_takes_it_back(self):
        self.begin(IN_A_BROWSER, *ENDLESS[:1], *CONSTANT, "--set=recovery.checkpoint_every=20")
        tab = self.open().join()
        self.await_steps()
        wait_for(lambda: re.fullmatch(r"[\d.e-]+", tab.text("loss")), "the loss")
        self.assertIn("cut", tab.text("layers"))
        tab.close()
        wait_for(lambda: self.events("recovered"), "the recovery")
        self.assertEqual(len(self.events("planned")[-1]["stages"]), 1)
        tab.load()
        tab.join()
        wait_for(lambda: len(self.events("planned")[-1]["stages"]) == 2, "its stage")
        for label, state in (("Pause", "paused"), ("Leave", "left")):
            self.await_steps()
            tab.tap(label)
            tab.wait_for(state)
            tab.join()
        self.assertEqual((len(self.events("left")), len(self.events("lost"))), (2, 1))
        self.expect_native_bits(*CONSTANT)

    def write_u_shaped_split(self):
        rng = random.Random(1)
        for number in range(48):
            file = self.folder / "photos" / "ab"[number % 2] / f"{number}.png"
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(png_of([rng.randbytes(24) for _ in range(8)]))
        layers = [{"type": "conv", "filters": 4, "kernel": 3, "name": "first"}, "relu", "flatten"]
        layers += [{"type": "dense", "units": 8, "name": "middle"}, "relu", {"type": "dense", "units": 2}]
        experiment = {
            "data": {"device": "phone", "train": {"images": "photos"}},
            "models": {"net": {"layers": layers}},
            "train": {"steps": 400, "batch_size": 8},
            "devices": {"phone": {}, "server": {}},
            "placement": [
                {"device": "phone", "until": "first", "keep_weights": True},
                {"device": "server", "until": "middle"},
                {"device": "phone"},
            ],
            "recovery": {"checkpoint_every": 10},
        }
        (self.folder / "e.yaml").write_text(json.dumps(experiment))
        self.train("native")
        self.begin(PHONE, "--set=devices.server.emulate.latency=5ms")

    def test_it_owns_pictures_in_a_u_shaped_split_and_keeps_its_weights_across_a_reload(self):
        self.write_u_shaped_split()
        tab = self.open("phone")
        self.assertEqual(tab.text("reads"), "photos")
        tab.join(self.folder / "photos")
        wait_for(lambda: self.events("checkpoint"), "a checkpoint")
        tab.reload()
        tab.join(self.folder / "photos")
        self.assertEqual(self.finish()["recoveries"], 1)
        self.expect_same_bits("run", "native")
        self.assertIn("net.safetensors", self.downloads_of(tab))

    def downloads_of(self, tab):
        tab.wait_for("finished")
        names = "[...document.querySelectorAll('#downloads a')].map((link) => link.download)"
        return wait_for(lambda: tab.browser.value(names), "the downloads")

    def test_three_are_a_federation_and_get_the_final_model(self):
        rows = (self.folder / "table.csv").read_text().splitlines(keepends=True)
        for index in range(3):
            (self.folder / f"site{index}").mkdir()
            for folder in (self.folder, self.folder / f"site{index}"):
                (folder / f"site-{index}.csv").write_text("".join([rows[0], *rows[1 + 100 * index :][:100]]))
        words = [
            "--set=data={device: site, train: {csv: 'site-{index}.csv', label: kind}}",
            "--set=clients={scheme: fedavg}",
            "--set=placement=",
        ]
        self.train("native", *words, "--set=devices={site: {count: 3}}")
        self.begin(*words, "--set=devices={site: {count: 3, launch: browser}}")
        tabs = [self.open(f"site-{index}").join(self.folder / f"site{index}") for index in range(3)]
        self.assertEqual(self.finish()["incomplete_rounds"], 0)
        self.expect_same_bits("run", "native")
        self.assertIn("model.onnx", self.downloads_of(tabs[0]))

    def test_a_wrong_or_revoked_token_gets_nothing(self):
        self.train("other")
        self.begin(IN_A_BROWSER, *ENDLESS[:1])
        stem = self.link().partition("token=")[0] + "token="
        tab = self.open()

        def failure_with(token):
            tab.link = stem + token
            tab.reload()
            tab.tap("Join")
            tab.wait_for("failed")
            return tab.text("failure")

        self.assertIn(
            "not the run that issued it", failure_with((self.folder / "other/join-token").read_text().strip())
        )
        self.assertIn("mistyped", failure_with(self.link().partition("token=")[2][:-3]))
        self.assertIn("only with its own token", failure_with((self.folder / "run/join-token").read_text().strip()))
        self.assertNotIn(MARKUP, [event["device"] for event in self.events("joined")])
        tab.link = self.link()
        tab.reload()
        tab.join()
        self.baton("revoke", "run", MARKUP)
        tab.wait_for("failed")
        self.assertIn("revoked", failure_with(self.link().partition("token=")[2]))
        tab.link = self.baton("invite", "run", MARKUP).strip()
        tab.reload()
        tab.join()

    def test_over_tls_it_has_threads(self):
        self.make_certificate()
        write_experiment(self.folder, "cnn", "float32")
        self.train("native")
        self.begin(PHONE, *TLS)
        self.assertTrue(self.link("phone").startswith("https://"))
        self.open("phone").join()
        self.assertEqual(self.finish()["devices"]["phone"]["threads"], min(len(os.sched_getaffinity(0)), 4))
        self.assertTrue(weights_of(self.folder / "run") == weights_of(self.folder / "native"))

    def test_it_holds_blocks_of_smollm2_under_lora_and_fetches_them_once(self):
        samples = [json.dumps({"messages": messages}) for messages in tiny.conversations()]
        (self.folder / "chat.jsonl").write_text("\n".join(samples))
        experiment = {
            "data": {"train": {"chat": "chat.jsonl", "sequence_length": 64}},
            "models": {"net": {"pretrained": "HuggingFaceTB/SmolLM2-135M-Instruct", "lora": {"rank": 8}}},
            "train": {"steps": 8, "batch_size": 2, "optimizer": {"type": "adamw", "lr": 2e-4}},
            "devices": {"server": {}, "phone": {}},
            "placement": [
                {"device": "server", "until": "model.layers.11"},
                {"device": "phone", "until": "model.layers.19", "pinned": True},
                {"device": "server"},
            ],
            "recovery": {"checkpoint_every": 2},
        }
        (self.folder / "e.yaml").write_text(json.dumps(experiment))
        os.environ["XDG_CACHE_HOME"] = os.environ["BATON_CHECK_CACHE"]
        self.train("native")
        self.begin(PHONE)
        tab = self.open("phone").join()
        wait_for(lambda: self.events("checkpoint"), "a checkpoint")
        tab.reload()
        tab.join()
        eight_blocks = 8 * 3_540_000 * 2
        self.assertLess(self.finish()["devices"]["phone"]["received_bytes"], eight_blocks / 3)
        self.expect_same_bits("run", "native")


class InFirefox(InChromium):
    def new_browser(self):
        return Firefox()


class OnlyInChromium(TabBench):
    await_steps, expect_native_bits = InChromium.await_steps, InChromium.expect_native_bits
    write_u_shaped_split = InChromium.write_u_shaped_split

    def test_a_second_tab_takes_over_with_the_key_and_the_kept_weights(self):
        self.write_u_shaped_split()
        second = self.open("phone")
        browser, seconds_session = second.browser, second.browser.session
        browser.new_tab()
        Tab(browser, self.link("phone")).join(self.folder / "photos")
        wait_for(lambda: self.events("checkpoint"), "a checkpoint")
        browser.session = seconds_session
        browser.call("Page.bringToFront")
        second.join(self.folder / "photos")
        self.finish()
        self.assertEqual((len(self.events("left")), self.events("refused")), (1, []))
        self.expect_same_bits("run", "native")

    def test_it_stops_where_it_cannot_store_its_kept_weights(self):
        self.write_u_shaped_split()
        tab = Tab(self.enterContext(Browser()), self.link("phone"))
        origin = tab.browser.value("location.origin")
        tab.close()
        tab.browser.call("Storage.overrideQuotaForOrigin", origin=origin, quotaSize=1)
        tab.load()
        tab.browser.pick_folder("#folder", self.folder / "photos")
        tab.tap("Join")
        tab.wait_for("failed")
        self.assertIn("cannot keep its weights", tab.text("failure"))
        self.assertEqual(self.events("checkpoint"), [])

    def test_a_hidden_tab_goes_on_and_a_frozen_one_is_lost(self):
        self.begin(
            IN_A_BROWSER, *ENDLESS[:1], *CONSTANT, "--set=recovery={heartbeat_timeout: 2s, checkpoint_every: 20}"
        )
        tab = self.open().join()
        tab.browser.call("Target.activateTarget", **tab.browser.call("Target.createTarget", url="about:blank"))
        wait_for(lambda: tab.browser.value("document.hidden"), "the tab to hide")
        self.await_steps(100)
        self.assertEqual(self.events("lost"), [])
        tab.browser.call("Page.setWebLifecycleState", state="frozen")
        wait_for(lambda: self.events("recovered"), "the recovery")
        tab.browser.call("Page.setWebLifecycleState", state="active")
        wait_for(lambda: len(self.events("planned")[-1]["stages"]) == 2, "its return")
        self.expect_native_bits(*CONSTANT)

    def test_without_a_fused_multiply_add_it_has_the_same_bits(self):
        write_experiment(self.folder, "transformer", "float32")
        self.train("native")
        self.begin(PHONE)
        browser = self.enterContext(Browser(flags=["--js-flags=--no-enable-fma3"]))
        tab = Tab(browser, self.link("phone")).join()
        self.assertTrue(self.finish()["exact"])
        self.assertIn("the build 'plain'", tab.text("log"))
        self.assertTrue(weights_of(self.folder / "run") == weights_of(self.folder / "native"))

    def test_the_codes_of_the_terminal_and_of_the_live_page_hold_the_link(self):
        self.begin(IN_A_BROWSER)
        browser = self.enterContext(Browser())
        browser.open(self.events("serving")[0]["detail"].removesuffix("metrics"))
        wait_for(lambda: browser.value("Boolean(document.querySelector('canvas.code'))"), "the code")
        browser.screenshot(self.folder / "page.png", 800, dark=True)
        lines = [line for line in self.said().splitlines() if line.startswith("██")]
        rows = [[letter in lit for letter in line] for line in lines for lit in ("█▀", "█▄")]
        pixels = [b"".join(bytes([255 * lit]) * 12 for lit in row) for row in rows for _ in range(4)]
        (self.folder / "terminal.png").write_bytes(png_of(pixels))
        for picture in ("page.png", "terminal.png"):
            read = subprocess.run(
                ["zbarimg", "-q", "--raw", "--nodbus", picture], cwd=self.folder, capture_output=True, text=True
            )
            self.assertEqual(read.stdout.strip(), self.link())

    @unittest.skipUnless(os.geteuid() == 0, "network namespaces need root")
    def test_over_plain_http_from_another_host_it_trains_on_one_thread(self):
        self.train("native")
        with two_hosts() as (here, there):
            self.begin(IN_A_BROWSER, f"--web={HOST}:0", f"--metrics={HOST}:0", prefix=here)
            browser = self.enterContext(Browser(there, HOST))
            tab = Tab(browser, self.link())
            self.assertFalse(browser.value("document.getElementById('plain').hidden || isSecureContext"))
            state = self.events("serving")[0]["detail"].replace("metrics", "state.json")
            self.assertNotIn(
                "token", subprocess.check_output([*there, "curl", "-s", "--noproxy", "*", state], text=True)
            )
            tab.join()
            self.assertEqual(self.finish()["devices"][MARKUP]["threads"], 1)
        self.assertIn("could be altered", self.said())
        self.assertTrue(all(url.startswith(f"http://{HOST}:") for url in browser.requests), browser.requests)
        self.expect_same_bits("run", "native")


class BehindAProxy(ProxyBench):
    def test_no_socket_is_idle_for_long(self):
        proxy, flag = self.start_proxy()
        self.begin(*JOINS, "--set=devices.server.launch=join")
        self.agent(f"--orchestrator={self.url()}", flag)
        wait_for(lambda: proxy.seen.count(b"GET /agent") == 2, "both sockets")
        time.sleep(IDLE_S + 3)
        self.assertEqual((proxy.seen.count(b"GET /agent"), len(self.events("joined"))), (2, 1))


if __name__ == "__main__":
    unittest.main()
