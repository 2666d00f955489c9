import http.client
import itertools
import json
import queue
import threading
import time

import devserver
import numpy as np
import torch
from nets import mlp
from runlog import RunLog


class Feed:
    def __init__(self, port):
        self.port, self.ready = port, queue.Queue(8)
        threading.Thread(target=self.fill, daemon=True).start()

    def fill(self):
        connection = http.client.HTTPConnection("127.0.0.1", self.port)
        for n in itertools.count():
            connection.request("GET", f"/shard/{n}")
            rows = np.frombuffer(connection.getresponse().read(), np.uint8).reshape(128, 128)
            self.ready.put(torch.from_numpy(rows / np.float32(255)))


class Status:
    def __init__(self, port):
        self.port, self.lock, self.values = port, threading.Lock(), {}
        threading.Thread(target=self.publish, daemon=True).start()

    def update(self, **values):
        with self.lock:
            self.values.update(values)

    def publish(self):
        connection = http.client.HTTPConnection("127.0.0.1", self.port)
        while True:
            with self.lock:
                body = json.dumps(self.values)
            connection.request("POST", "/status", body)
            connection.getresponse().read()
            time.sleep(0.2)


def main():
    port = devserver.start(0.08)
    feed, status, log = Feed(port), Status(port), RunLog()
    model = mlp(127, 1, depth=6).cuda()
    optimizer = torch.optim.Adam(model.parameters())
    for step in itertools.count():
        with log:
            rows = feed.ready.get().cuda()
        loss = torch.nn.functional.mse_loss(model(rows[:, 1:]), rows[:, :1])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        status.update(step=step, loss=loss.item())
        log.step()


if __name__ == "__main__":
    main()
