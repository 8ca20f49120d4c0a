"""Headless Firefox, driven through Marionette, with what a tab needs of Browser's interface. It resolves no name."""

import base64
import json
import os
import socket
import subprocess
import tempfile
from pathlib import Path

from support import wait_for

PREFERENCES = {"marionette.port": 0, "network.dns.disabled": True, "network.proxy.type": 0}
# Marionette cannot pick a folder, so the input gets files that say that they are in one.
PICK = """(() => {
  const files = %s.map(([path, content]) => {
    const file = new File([Uint8Array.from(atob(content), (letter) => letter.charCodeAt(0))], path.split('/').pop());
    return Object.defineProperty(file, 'webkitRelativePath', { value: path });
  });
  document.querySelector(%s).onchange({ target: { files } });
})()"""


class Firefox:
    def __init__(self):
        self.profile = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        folder = Path(self.profile.name)
        lines = [f"user_pref({json.dumps(key)}, {json.dumps(value)});" for key, value in PREFERENCES.items()]
        (folder / "user.js").write_text("\n".join(lines))
        command = ["firefox-esr", "--headless", "--marionette", "--no-remote", "--profile", folder]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen(command, env=os.environ | {"HOME": str(folder)}, **quiet)
        port = folder / "MarionetteActivePort"
        self.socket = socket.create_connection(
            ("127.0.0.1", int(wait_for(lambda: port.exists() and port.read_text(), "Firefox")))
        )
        self.stream = self.socket.makefile("rb")
        self.receive()
        self.call("WebDriver:NewSession", acceptInsecureCerts=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stream.close()
        self.socket.close()
        self.process.terminate()
        self.process.wait()
        self.profile.cleanup()

    def receive(self):
        length = b""
        while (byte := self.stream.read(1)) != b":":
            assert byte, "the browser has ended"
            length += byte
        return json.loads(self.stream.read(int(length)))

    def call(self, command, **parameters):
        request = json.dumps([0, 1, command, parameters]).encode()
        self.socket.sendall(b"%d:%s" % (len(request), request))
        _, _, failure, result = self.receive()
        assert failure is None, failure
        return result

    def open(self, url):
        self.call("WebDriver:Navigate", url=url)

    def value(self, expression):
        script = f"return {expression}"
        return self.call("WebDriver:ExecuteScript", script=script, args=[])["value"]

    def pick_folder(self, selector, folder):
        paths = [path for path in folder.rglob("*") if path.is_file()]
        files = [(str(path.relative_to(folder.parent)), base64.b64encode(path.read_bytes()).decode()) for path in paths]
        self.value(PICK % (json.dumps(files), json.dumps(selector)))
