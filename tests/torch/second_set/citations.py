import gc
import random

import torch
from nets import mlp
from runlog import RunLog
from torch import nn

PAPERS = 30_000
log = RunLog()
gc.callbacks.append(lambda phase, _: log.__enter__() if phase == "start" else log.__exit__())


class Graph:
    def __init__(self):
        ids = list(range(PAPERS))
        random.shuffle(ids)
        self.neighbours = [ids[(s := random.randrange(PAPERS - 900)) : s + 900] for _ in ids]

    def edges_around(self, seeds):
        return [[seed, other] for seed in seeds for other in self.neighbours[seed]]


class LinkModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(PAPERS, 32)
        self.score = mlp(64, 1, depth=5)

    def forward(self, pairs):
        return self.score(self.table(pairs).flatten(1))


def fit(graph, model):
    optimizer = torch.optim.Adam(model.parameters())
    while True:
        edges = graph.edges_around(random.sample(range(PAPERS), 110))
        for _ in range(4):
            pairs = torch.tensor(random.sample(edges, 256)).cuda()
            loss = nn.functional.softplus(-model(pairs)).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            model.last_loss = loss.item()
        del edges
        log.step()


if __name__ == "__main__":
    fit(Graph(), LinkModel().cuda())
