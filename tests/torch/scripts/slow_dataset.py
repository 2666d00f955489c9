"""Training whose dataset is slow. The argument is the loader's number of workers."""

import sys
import time

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Images(Dataset):
    def __len__(self):
        return 1_000_000

    def __getitem__(self, index):
        time.sleep(0.01)  # the slow read
        return torch.zeros(16384)


def main():
    model = nn.Sequential(nn.Linear(16384, 64), nn.ReLU(), nn.Linear(64, 10)).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    loader = DataLoader(Images(), batch_size=16, num_workers=int(sys.argv[1]))
    for step, images in enumerate(loader):
        optimizer.zero_grad()
        model(images.cuda()).sum().backward()
        optimizer.step()
        if step == 2:
            print("ready", flush=True)


if __name__ == "__main__":
    main()
