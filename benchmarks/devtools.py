"""Chromium with no debugger attached to its pages.

Playwright's debugger has V8 work out source positions, which parses Plotly's script three more
times. That takes a third of a second, which no user waits for.
"""

import json
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from tests.support.services import program


class Browser:
    """A client of the DevTools protocol, which sends one command at a time."""

    def __init__(self, commands: IO[bytes], answers: IO[bytes]) -> None:
        self._commands, self._answers = commands, answers

    def first_visit(self, address: str, probe: str, *, debugger: bool = False) -> Any:
        """Open a page with an empty cache, and return the first true value of a function in it."""
        context = self._call("Target.createBrowserContext")
        tab = self._call("Target.createTarget", url="about:blank", **context)
        session = self._call("Target.attachToTarget", flatten=True, **tab)["sessionId"]
        if debugger:
            self._call("Runtime.enable", session)
        self._call("Page.navigate", session, url=address)
        poll = f"""new Promise(function poll(done) {{
            const value = ({probe})();
            value ? done(value) : requestAnimationFrame(() => poll(done));
        }})"""
        answer = self._call("Runtime.evaluate", session, expression=poll, awaitPromise=True)
        self._call("Target.disposeBrowserContext", **context)
        return answer["result"]["value"]

    def _call(self, method: str, session: str | None = None, **params: object) -> Any:
        command = {"id": 1, "method": method, "params": params}
        command |= {"sessionId": session} if session else {}
        self._commands.write(json.dumps(command).encode() + b"\0")
        self._commands.flush()
        while "id" not in (message := json.loads(b"".join(iter(self._next_byte, b"\0")))):
            pass  # an event
        return message["result"]

    def _next_byte(self) -> bytes:
        if not (byte := self._answers.read(1)):
            raise EOFError("Chromium has ended.")
        return byte


@contextmanager
def chromium() -> Iterator[Browser]:
    flags = ["--headless", "--no-sandbox", "--remote-debugging-pipe", "--window-size=1280,800"]
    flags += ["--disable-background-networking", "--disable-component-update", "--disable-gpu"]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        # The protocol runs on the descriptors 3 and 4.
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null 2>&1', "-"]
        command += [program("chromium", "chromium-browser"), *flags]
        command += [f"--user-data-dir={profile}", "about:blank"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            assert process.stdin and process.stdout
            try:
                yield Browser(process.stdin, process.stdout)
            finally:
                process.terminate()
