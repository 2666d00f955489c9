import random

import torch
from nets import mlp
from runlog import RunLog
from torch import nn

torch._dynamo.config.recompile_limit = 100_000
torch._dynamo.config.accumulated_recompile_limit = 100_000


class PointNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.local = mlp(3, 128, width=64, depth=2)
        self.head = mlp(128, 40, depth=1)

    def forward(self, points):
        return self.head(self.local(points).mean(dim=1))


def scans():
    while True:
        size = random.randint(500, 6000)
        for _ in range(6):
            yield torch.randn(4, size, 3), torch.randint(40, (4,))


def train():
    net = PointNet().cuda()
    model = torch.compile(net, backend="aot_eager", dynamic=False)
    optimizer = torch.optim.AdamW(net.parameters())
    log = RunLog(warm=14)
    for points, category in scans():
        points, category = points.cuda(), category.cuda()
        with log:
            logits = model(points)
        loss = nn.functional.cross_entropy(logits, category)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        net.last_loss = loss.item()
        log.step()


if __name__ == "__main__":
    train()
