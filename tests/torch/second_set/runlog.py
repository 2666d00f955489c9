"""Progress reporting shared by the jobs."""

import sys
import time


class RunLog:
    def __init__(self, warm=5, every=5.0):
        self.warm, self.every = warm, every
        self.steps, self.inside, self.started, self.shown = 0, 0.0, None, 0.0

    def __enter__(self):
        self.entered = time.perf_counter()

    def __exit__(self, *exc):
        self.inside += time.perf_counter() - self.entered

    def step(self):
        self.steps += 1
        now = time.perf_counter()
        if self.steps == self.warm:
            print("ready", flush=True)
            self.started, self.shown, self.inside = now, now, 0.0
        elif self.started and now - self.shown > self.every:
            self.shown, total = now, now - self.started
            each = 1000 * total / (self.steps - self.warm)
            print(
                f"step {self.steps} {each:.0f} ms/step, section {100 * self.inside / total:.1f}%",
                file=sys.stderr,
                flush=True,
            )
