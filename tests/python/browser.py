"""Headless Chromium, driven through its debugging pipe. It can reach only one host, by default loopback."""

import base64
import json
import os
import select
import subprocess
import tempfile
from pathlib import Path

FLAGS = [
    "--headless",
    "--no-sandbox",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--remote-debugging-pipe",
    "--no-first-run",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--hide-scrollbars",
]


class Browser:
    def __init__(self, prefix=(), host="127.0.0.1", flags=()):
        self.profile = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        # It reads descriptor 3 and writes 4.
        shell = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh"]
        flags = [*FLAGS, *flags, f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {host}"]
        command = [*prefix, *shell, "chromium", *flags, f"--user-data-dir={self.profile.name}"]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        self.unread = b""
        self.calls = 0
        self.session = {}
        self.problems = []
        self.requests = []
        self.loads = 0
        self.new_tab()

    def new_tab(self):
        """Later calls go to it."""
        self.session = {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")
        self.look(1280)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        # It ends when its pipe does.
        self.process.stdin.close()
        self.process.stdout.close()
        self.process.wait()
        self.profile.cleanup()

    def receive(self):
        while b"\0" not in self.unread:
            assert select.select([self.process.stdout], [], [], 120)[0], "the browser does not answer"
            more = os.read(self.process.stdout.fileno(), 1 << 20)
            assert more, "the browser has ended"
            self.unread += more
        text, _, self.unread = self.unread.partition(b"\0")
        message = json.loads(text)
        method = message.get("method")
        if method in ("Runtime.exceptionThrown", "Runtime.consoleAPICalled", "Log.entryAdded"):
            self.problems.append(message["params"])
        if method == "Network.requestWillBeSent":
            self.requests.append(message["params"]["request"]["url"])
        self.loads += method == "Page.loadEventFired"
        return message

    def call(self, method, **params):
        self.calls += 1
        request = {"id": self.calls, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(request).encode() + b"\0")
        while (message := self.receive()).get("id") != self.calls:
            pass
        assert "error" not in message, message
        return message["result"]

    def open(self, url):
        loads = self.loads
        self.call("Page.navigate", url=url)
        while self.loads == loads or self.value("location.href == 'about:blank' || document.readyState != 'complete'"):
            self.receive()

    def value(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def texts(self, selector):
        return self.value(f"[...document.querySelectorAll({json.dumps(selector)})].map((node) => node.textContent)")

    def pick_folder(self, selector, folder):
        node = self.call("Runtime.evaluate", expression=f"document.querySelector({json.dumps(selector)})")
        self.call("DOM.setFileInputFiles", files=[str(folder)], objectId=node["result"]["objectId"])

    def painted(self):
        self.value("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")

    def look(self, width, dark=False, height=800):
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=False)
        scheme = {"name": "prefers-color-scheme", "value": "dark" if dark else "light"}
        self.call("Emulation.setEmulatedMedia", features=[scheme])
        self.painted()

    def screenshot(self, file, width, dark=False):
        self.look(width, dark)
        self.look(width, dark, self.value("document.documentElement.scrollHeight"))
        Path(file).write_bytes(base64.b64decode(self.call("Page.captureScreenshot")["data"]))
