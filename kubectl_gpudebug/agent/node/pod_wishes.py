"""Whether each container's pod allows return probes. The monitor has no Kubernetes rights, so it asks the runtime."""

import logging
import subprocess
import sys
import threading
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import msgspec

from kubectl_gpudebug.agent.node.backoff import Backoff
from kubectl_gpudebug.agent.node.containers import Container
from kubectl_gpudebug.agent.node.runtime_socket import runtime_socket
from kubectl_gpudebug.pod_annotation import RETURN_PROBES

_CHILD = (sys.executable, "-P", "-m", "kubectl_gpudebug.agent.node.cri_child")
_CHILD_WITHIN_S = 15.0

_log = logging.getLogger(__name__)


@dataclass
class _Wish:
    allowed: bool | None = None
    answered: bool = False
    backoff: Backoff = field(default_factory=Backoff)


class PodWishes:
    """No method waits: the questions are asked together, in a thread."""

    def __init__(self) -> None:
        self._wishes: dict[str, _Wish] = {}
        self._asking: threading.Thread | None = None

    def allows_return_probes(self, id: str) -> bool | None:
        """None until the runtime has been asked. False for as long as it does not answer."""
        return self._wishes[id].allowed if id in self._wishes else None

    def follow(self, containers: Collection[Container], now_s: float) -> None:
        """Asks about those that are new, and forgets all others."""
        self._wishes = {each.id: self._wishes.get(each.id) or _Wish() for each in containers}
        if self._asking and self._asking.is_alive():
            return
        wishes = ((each, self._wishes[each.id]) for each in containers)
        if due := [(each, wish) for each, wish in wishes if not wish.answered and wish.backoff.begin(now_s)]:
            self._asking = threading.Thread(target=_settle, args=(due, now_s), name="runtime", daemon=True)
            self._asking.start()


def _settle(due: Sequence[tuple[Container, _Wish]], now_s: float) -> None:
    by_socket = defaultdict(list)
    for container, wish in due:
        path = runtime_socket(container) or ""
        # Each container has its own parent, and so its own path to the same socket.
        by_socket[path.partition("/root")[2]].append((path, container, wish))
    for group in by_socket.values():
        answers, failure = _ask(group[0][0], {container.names.uid for _, container, _ in group})
        for _, container, wish in group:
            if container.names.uid in answers:
                if why_not := answers[container.names.uid]:
                    _log.info("no return probes on %s, because %s", container.names, why_not)
                elif wish.allowed is False:
                    _log.info("the runtime has answered, and %s may have return probes", container.names)
                wish.allowed, wish.answered = not why_not, True
                continue
            if wish.allowed is None:
                unread = "no return probes on %s until the runtime says whether its pod has the annotation %s: %s"
                _log.warning(unread, container.names, RETURN_PROBES, failure)
            wish.allowed = False
            wish.backoff.fail(now_s)


def _ask(socket: str, uids: Collection[str]) -> tuple[dict[str, str | None], str]:
    """The answers by UID, and why any is missing."""
    if not socket:
        return {}, "its parent process is not a shim of containerd, CRI-O or Docker"
    try:
        done = subprocess.run(
            [*_CHILD, socket, *uids], stdin=subprocess.DEVNULL, capture_output=True, timeout=_CHILD_WITHIN_S
        )
        if done.returncode:
            last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            return {}, last_line[:300] or f"asking ended with code {done.returncode}"
        return msgspec.json.decode(done.stdout, type=dict[str, str | None]), f"{socket} does not know the pod"
    except subprocess.TimeoutExpired:
        return {}, f"{socket} gave no answer within {_CHILD_WITHIN_S:g} s"
    except (OSError, msgspec.DecodeError) as error:
        return {}, str(error)
