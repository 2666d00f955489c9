import collections
import random
import threading
import time

import numpy as np
import torch
from nets import mlp
from runlog import RunLog

log = RunLog()


class Simulator:
    def advance(self):
        time.sleep(0.02)
        return np.random.rand(17).astype(np.float32)


class Replay:
    def __init__(self):
        self.guard = threading.Lock()
        self.items = collections.deque((np.random.rand(17).astype(np.float32) for _ in range(2000)), maxlen=5000)

    def extend_from(self, simulator, count):
        with self.guard:
            for _ in range(count):
                self.items.append(simulator.advance())

    def draw(self, count):
        with self.guard:
            chosen = random.sample(self.items, count)
        return torch.from_numpy(np.stack(chosen))


def actor(replay):
    simulator = Simulator()
    while True:
        replay.extend_from(simulator, 16)
        time.sleep(0.15)


def learner(replay):
    q = mlp(16, 1).cuda()
    optimizer = torch.optim.RMSprop(q.parameters())
    while True:
        with log:
            batch = replay.draw(128)
        batch = batch.cuda()
        loss = torch.nn.functional.smooth_l1_loss(q(batch[:, :16]), batch[:, 16:])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        q.td_error = loss.item()
        log.step()


if __name__ == "__main__":
    replay = Replay()
    threading.Thread(target=actor, args=(replay,), daemon=True).start()
    learner(replay)
