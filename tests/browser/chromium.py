"""A headless browser, driven over a pipe with the DevTools protocol."""

import itertools
import json
import subprocess

from tests.bed.tools import browser

# Root cannot have the sandbox, and the only page is the test's own. No name resolves.
_FLAGS = ("--headless", "--no-sandbox", "--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND")


class Page:
    def __init__(self, path):
        command = [browser(), *_FLAGS, f"--user-data-dir={path.parent / 'profile'}", "--remote-debugging-pipe"]
        self._process = subprocess.Popen(
            ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "sh", *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self._url = path.as_uri()
        self._ids = itertools.count(1)
        self._session = {}
        self._messages = self._read()
        self._events = []

    def __enter__(self):
        target = self._ask("Target.createTarget", url="about:blank")
        self._session = self._ask("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Network", "Log"):
            self._ask(f"{domain}.enable")
        self._ask("Page.navigate", url=self._url)
        while self.evaluate("location.protocol + document.readyState") != "file:complete":
            pass
        return self

    def __exit__(self, *_):
        self._process.terminate()
        self._process.communicate()

    def evaluate(self, expression):
        return self._ask("Runtime.evaluate", expression=expression, returnByValue=True)["result"].get("value")

    def events(self, method):
        return [event["params"] for event in self._events if event.get("method") == method]

    def _ask(self, method, **params):
        request = {"id": next(self._ids), "method": method, "params": params} | self._session
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        self._process.stdin.flush()
        for message in self._messages:
            if message.get("id") == request["id"]:
                return message["result"]
            self._events.append(message)
        raise EOFError("the browser exited")

    def _read(self):
        pending = b""
        while chunk := self._process.stdout.read1():
            *messages, pending = (pending + chunk).split(b"\0")
            yield from map(json.loads, messages)
