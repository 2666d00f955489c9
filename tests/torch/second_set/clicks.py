import sys
import time

import torch
from clicks_drift import DriftWatch
from nets import mlp
from runlog import RunLog


class Experiment:
    def __init__(self):
        self.model = mlp(64, 1, depth=4).cuda()
        self.optimizer = torch.optim.Adagrad(self.model.parameters())
        self.features = torch.randn(64, 512, 64).cuda()
        self.clicked = torch.rand(64, 512, 1).cuda()

    def update(self, i):
        logits = self.model(self.features[i % 64])
        loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, self.clicked[i % 64])
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return loss.item()

    def run(self):
        self.update(0)
        began = time.perf_counter()
        for i in range(20):
            self.update(i)
        print(f"warm-up {50 * (time.perf_counter() - began):.0f} ms/step", file=sys.stderr)
        DriftWatch().start()
        log = RunLog()
        while True:
            self.update(log.steps)
            log.step()


if __name__ == "__main__":
    Experiment().run()
