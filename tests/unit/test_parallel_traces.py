"""Several traces at once: their window, and what one that fails or never starts costs."""

import contextlib
import signal
import threading

from kubectl_gpudebug.commands.parallel_traces import STARTS_AT_ONCE, PodThread, run_threads
from kubectl_gpudebug.records.trace import Target, TraceEnd
from tests.unit.traces import Source, training


class PodRecords:
    """Opens once `before_injection` and `after_injection` have returned."""

    subject = "a pod"

    def __init__(self, before_injection=lambda: None, after_injection=lambda: None):
        self._before, self._after = before_injection, after_injection
        self.refusal = None
        self.changed_pod = False

    @contextlib.contextmanager
    def open(self, meanwhile):
        self._before()
        self.changed_pod = True
        meanwhile()
        self._after()
        yield Source(list(training(1)))

    def give_up(self, refusal):
        self.refusal = refusal
        return Source([Target(), TraceEnd("not-traced", refusal.cause)])

    def remains(self):
        return ""


def run(pods, duration_s=0.01, **options):
    return run_threads([PodThread(each, lambda source: source) for each in pods], duration_s, **options)


def ends(results):
    return [result.summary.end.reason for result in results]


def test_slow_image_pulls_overlap_however_many_there_are():
    all_pulling = threading.Barrier(3 * STARTS_AT_ONCE, timeout=30)
    results = run([PodRecords(after_injection=all_pulling.wait) for _ in range(all_pulling.parties)])
    assert set(ends(results)) == {"stopped"}


def test_a_pod_that_fails_or_never_starts_costs_only_itself():
    never = threading.Event()
    results = run([PodRecords(), PodRecords(lambda: 1 / 0), PodRecords(after_injection=never.wait)], late_start_s=1)
    never.set()

    assert ends(results) == ["stopped", "not-traced", "not-traced"]
    assert "ZeroDivisionError" in results[1].refusal.cause
    assert results[2].changed_pod


def test_ctrl_c_while_starting_leaves_the_queued_pods_unchanged():
    first_ones = threading.Barrier(STARTS_AT_ONCE, action=lambda: signal.raise_signal(signal.SIGINT), timeout=30)

    def until_given_up():
        first_ones.wait()
        while not all(each.refusal for each in pods):
            threading.Event().wait(0.01)

    pods = [PodRecords(until_given_up) for _ in range(2 * STARTS_AT_ONCE)]
    results = run(pods, duration_s=600)

    assert sum(result.changed_pod for result in results) == STARTS_AT_ONCE
    assert {result.refusal.cause for result in results} == {"interrupted before the trace began"}
