"""Drives headless Chromium through a pipe, with no network."""

import json
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

_FLAGS = (
    *("--headless", "--remote-debugging-pipe", "--disable-gpu", "--no-first-run", "--window-size=1500,1400"),
    *("--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"),
)
_NOBODY = 65534


class NoBrowserError(Exception):
    pass


class Tab:
    def __init__(self, process, folder):
        self._process, self._folder, self._number, self._pending, self._session = process, folder, 0, b"", {}
        self.events = []
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")

    def call(self, method, **params):
        self._number += 1
        request = {"id": self._number, "method": method, "params": params, **self._session}
        os.write(self._process.stdin.fileno(), json.dumps(request).encode() + b"\0")
        while (reply := self._receive()).get("id") != self._number:
            self.events.append(reply)
        return reply["result"]

    def show(self, html):
        page = self._folder / "page.html"
        page.write_text(html)
        page.chmod(0o644)
        self.events.clear()
        self.call("Page.navigate", url=page.as_uri())
        while not self.seen("Page.loadEventFired"):
            self.events.append(self._receive())

    def evaluate(self, expression):
        reply = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def seen(self, *methods):
        return [event["params"] for event in self.events if event.get("method") in methods]

    def _receive(self):
        while b"\0" not in self._pending:
            if not (chunk := os.read(self._process.stdout.fileno(), 1 << 20)):
                raise NoBrowserError((self._folder / "log").read_text()[-500:])
            self._pending += chunk
        message, _, self._pending = self._pending.partition(b"\0")
        return json.loads(message)


@contextmanager
def open_tab():
    """Chromium's sandbox stays on. It does not run as root, so root starts it as nobody."""
    if not shutil.which("chromium"):
        raise NoBrowserError("chromium is not installed")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name, Path(name, "log").open("w") as log:
        identity = {"user": _NOBODY, "group": _NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}
        if identity:
            os.chown(name, _NOBODY, _NOBODY)
        command = ["sh", "-c", 'exec timeout 300 chromium "$@" 3<&0 4>&1 0</dev/null 1>&2', "sh", *_FLAGS]
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
        environment = {"HOME": name, "PATH": os.defpath}
        with subprocess.Popen(command, cwd=name, env=environment, **streams, **identity) as process:
            try:
                yield Tab(process, Path(name))
            finally:
                process.terminate()
