"""Evaluation that reads each example's score from the GPU by itself."""

import itertools

import torch
from torch import nn


@torch.no_grad()
def main():
    model = nn.Sequential(nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 10)).cuda()
    inputs = torch.zeros(64, 256, device="cuda")
    for step in itertools.count():
        total = 0.0
        for row in model(inputs):
            score = row.softmax(0).max()
            total += score.item()  # the read
        if step == 2:
            print("ready", flush=True)


if __name__ == "__main__":
    main()
