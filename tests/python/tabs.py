"""A run with devices that join in a browser, and their tabs."""

import contextlib
import json
import os
import subprocess
from pathlib import Path

from browser import Browser
from support import BATON, MARKUP, Workbench, wait_for

HAS_WEB_BUILD = (Path(BATON).parent.parent / "share/baton/web/index.html").exists()
IN_A_BROWSER = f"--set=devices.{MARKUP}={{launch: browser}}"
TLS = ["--certificate=certificate.pem", "--certificate-key=key.pem"]
HOST = "10.77.0.1"


@contextlib.contextmanager
def two_hosts():
    """Two new network namespaces with a link, of which the first is HOST. Gives what runs a command in each."""
    names = [f"baton-{side}-{os.getpid()}" for side in ("here", "there")]
    with contextlib.ExitStack() as made:
        for name in names:
            subprocess.run(["ip", "netns", "add", name], check=True)
            made.callback(subprocess.run, ["ip", "netns", "delete", name])
        link = ["link", "add", "wire", "type", "veth", "peer", "name", "wire", "netns", names[1]]
        subprocess.run(["ip", "-n", names[0], *link], check=True)
        for name, address in zip(names, (HOST, "10.77.0.2"), strict=True):
            for words in (f"address add {address}/24 dev wire", "link set wire up", "link set lo up"):
                subprocess.run(["ip", "-n", name, *words.split()], check=True)
        yield [["ip", "netns", "exec", name] for name in names]


class Tab:
    def __init__(self, browser, link):
        self.browser, self.link = browser, link
        self.load()

    def load(self):
        self.browser.value("(window.isOld = true)")
        self.browser.open(self.link)
        wait_for(lambda: self.browser.value("!window.isOld && document.body?.dataset.state"), "the page")

    def close(self):
        self.browser.open(self.link.partition("#")[0] + "style.css")

    def reload(self):
        self.close()
        self.load()

    def text(self, name):
        return self.browser.value(f"document.getElementById({json.dumps(name)}).textContent")

    def state(self):
        return self.browser.value("document.body.dataset.state")

    def tap(self, label):
        shown = "[...document.querySelectorAll('button:not([hidden]):enabled')]"
        find = f"{shown}.find((button) => button.textContent == {json.dumps(label)})"
        wait_for(lambda: self.browser.value(f"Boolean({find})"), f"the button {label}")
        self.browser.value(f"{find}.click()")

    def wait_for(self, *states):
        ends = {*states, "failed", "unusable"}
        state = wait_for(lambda: (now := self.state()) in ends and now, f"the tab to be {states[0]}")
        assert state in states, f"{self.text('failure')}\n{self.text('log')}"

    def join(self, folder=None):
        if folder:
            self.browser.pick_folder("#folder", folder)
        self.tap("Join")
        self.wait_for("working", "finished")
        return self


class TabBench(Workbench):
    def new_browser(self):
        return Browser(flags=["--ignore-certificate-errors"])

    def begin(self, *words, prefix=()):
        """It says all into run.log."""
        log = self.enterContext((self.folder / "run.log").open("w"))
        metrics = [] if any(word.startswith("--metrics") for word in words) else ["--metrics=127.0.0.1:0"]
        command = [*prefix, BATON, "run", "e.yaml", "--out=run", *metrics, *words]
        self.process = self.start(command, stdout=log, stderr=subprocess.STDOUT)
        self.addCleanup(self.process.kill)
        wait_for(lambda: self.events("listening") or self.process.poll() is not None, "the run to listen")
        self.assertIsNone(self.process.poll(), self.said())

    def said(self):
        return (self.folder / "run.log").read_text()

    def finish(self):
        self.assertEqual(self.process.wait(), 0, self.said())
        return self.summary("run")

    def link(self, device=MARKUP):
        return (self.folder / "run/join-links" / device).read_text().strip()

    def open(self, device=MARKUP, link=None):
        return Tab(self.enterContext(self.new_browser()), link or self.link(device))

    def make_certificate(self):
        request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=localhost"]
        files = ["-keyout", "key.pem", "-out", "certificate.pem"]
        subprocess.run([*request, *files], cwd=self.folder, check=True, capture_output=True)
