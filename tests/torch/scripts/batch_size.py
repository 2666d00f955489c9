"""`batch_size.py SIZE [resident]` trains a small model on one batch, which it uploads at each step unless resident."""

import itertools
import sys

import torch
from torch import nn


def main():
    size, resident = int(sys.argv[1]), "resident" in sys.argv
    model = nn.Sequential(nn.Linear(512, 384), nn.GELU(), nn.Linear(384, 384), nn.GELU(), nn.Linear(384, 1)).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    batch = torch.zeros(size, 512, device="cuda") if resident else torch.zeros(size, 512).pin_memory()
    for step in itertools.count():
        optimizer.zero_grad()
        model(batch.to("cuda", non_blocking=True)).square().mean().backward()
        optimizer.step()
        if step == 2:
            print("ready", flush=True)


if __name__ == "__main__":
    main()
