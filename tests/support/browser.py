"""Headless Chromium, driven as a reader would through its DevTools protocol on a pipe."""

import json
import os
import shutil
import subprocess
from contextlib import contextmanager

import pytest

_PROGRAM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --remote-debugging-pipe "
    "--force-prefers-reduced-motion --window-size=1400,1000"
)
_FRAME = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"


@contextmanager
def chromium(profile):
    if _PROGRAM is None:
        pytest.skip("Chromium is not installed")
    flags = [*_FLAGS.split(), f"--user-data-dir={profile}"]
    flags += ["--no-sandbox"] if os.geteuid() == 0 else []  # root cannot start it otherwise
    on_its_pipes = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*on_its_pipes, _PROGRAM, *flags], **pipes) as process:
        yield Tab(process)  # the browser ends when its pipe is closed


class Tab:
    """Any exception in the page, or anything that its security policy blocks, fails the test."""

    def __init__(self, process):
        self._process, self._session = process, {}
        target = self._call("Target.createTarget", url="about:blank")
        self._session = self._call("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Runtime", "Log"):
            self._call(f"{domain}.enable")

    def open(self, path):
        self._call("Page.navigate", url=path.as_uri())
        self.value("document.readyState == 'complete' || new Promise(done => onload = done)")
        self.value(_FRAME)

    def value(self, code):
        found = self._call(
            "Runtime.evaluate", expression=code, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in found, found
        return found["result"].get("value")

    def texts(self, selector):
        return self.value(f"[...document.querySelectorAll({selector!r})].map(e => e.textContent)")

    def search(self, text):
        self.value("document.querySelector('#search').select()")
        self._call("Input.insertText", text=text)

    def click(self, selector, offset=None):
        """Click an element in the middle, or at an offset from its top left corner."""
        element = f"document.querySelector({selector!r})"
        self.value(f"{element}.scrollIntoView({{block: 'nearest'}})")
        box = self.value(f"{element}.getBoundingClientRect().toJSON()")
        x, y = offset or (box["width"] / 2, box["height"] / 2)
        press = {"x": box["x"] + x, "y": box["y"] + y, "button": "left", "clickCount": 1}
        for kind in ("mousePressed", "mouseReleased"):
            self._call("Input.dispatchMouseEvent", type=kind, **press)
        self.value(_FRAME)

    def _call(self, method, **params):
        request = {"id": 1, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        self._process.stdin.flush()
        while True:
            message = json.loads(b"".join(iter(self._next_byte, b"\0")))
            assert message.get("method") not in ("Runtime.exceptionThrown", "Log.entryAdded"), (
                message
            )
            if "id" in message:
                assert "error" not in message, message
                return message["result"]

    def _next_byte(self):
        byte = self._process.stdout.read(1)
        assert byte, "Chromium ended"
        return byte
