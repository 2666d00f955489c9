"""Data-parallel work on the CPU, in which rank 1's loader meets an example that it cannot parse."""

import json

import torch
from torch import distributed
from torch.utils.data import DataLoader, Dataset


class Examples(Dataset):
    def __init__(self, broken):
        self.broken = broken

    def __len__(self):
        return 100

    def __getitem__(self, index):
        return json.loads("{" if self.broken and index == 3 else "1.0")  # the parse


def main():
    distributed.init_process_group("gloo")
    for batch in DataLoader(Examples(distributed.get_rank() == 1), num_workers=1):
        distributed.all_reduce(torch.as_tensor(batch))


if __name__ == "__main__":
    main()
