"""One training loop, with the fault that its argument names. Each fault's line ends in `# NAME`."""

import itertools
import pickle
import socket
import sys
import threading
import time

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

FAULT = sys.argv[1]
model = nn.Sequential(nn.Linear(128, 128), nn.GELU(), nn.Linear(128, 128), nn.GELU(), nn.Linear(128, 4)).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
first_lock, second_lock = threading.Lock(), threading.Lock()
kept = []


class Signals(Dataset):
    def __len__(self):
        return 10**6

    def __getitem__(self, index):
        if FAULT == "slow-worker":
            max(n % 97 for n in range(200_000))  # slow-worker
        if FAULT == "stuck-worker" and index == 200:
            ours, _theirs = socket.socketpair()
            ours.recv(1)  # stuck-worker
        return torch.zeros(128)


def ship(table):
    while True:
        pickle.dumps(table)  # gil


def average():
    with second_lock:
        time.sleep(0.5)
        first_lock.acquire()  # deadlock


def save_snapshot(weights):
    torch.save(weights, "snapshot.pt")
    time.sleep(2.5)  # checkpoint


def validate(inputs):
    with torch.no_grad():
        model(inputs).cpu()
    until_s = time.monotonic() + 2.5
    while time.monotonic() < until_s:
        sorted(range(50_000), key=str)  # evaluation


def main():
    batches = itertools.repeat(torch.zeros(16384 if FAULT == "leak" else 16, 128).pin_memory())
    if FAULT.endswith("worker"):
        batches = DataLoader(Signals(), batch_size=16, num_workers=2)
    if FAULT == "gil":
        table = [(n, str(n)) for n in range(100_000)]
        threading.Thread(target=ship, args=(table,), name="shipper", daemon=True).start()
    if FAULT == "gc":
        kept.append([[n, {}, []] for n in range(1_500_000)])
    if FAULT == "tokenizer":
        from transformers import AutoTokenizer

        split = AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    weights = torch.empty(32 << 20, device="cuda")
    for step, batch in enumerate(batches, 1):
        inputs = batch.cuda(non_blocking=True)
        loss = model(inputs).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        loss.item()
        if step == 3:
            print("ready", flush=True)
        if FAULT == "blocking-call":
            time.sleep(0.04)  # blocking-call
        elif FAULT == "gc":
            kept[1:] = [*kept[1:][-5:], [[[n]] for n in range(30_000)]]  # gc
        elif FAULT == "tokenizer":
            split(["a few words, over and over " * 500] * 8)  # tokenizer
        elif FAULT == "leak":
            kept.append(inputs * 2)
        elif FAULT == "checkpoint" and step % 100 == 0:
            save_snapshot(weights)
        elif FAULT == "evaluation" and step % 100 == 0:
            validate(inputs)
        elif FAULT == "deadlock" and step == 5:
            with first_lock:
                threading.Thread(target=average, name="averager").start()
                time.sleep(0.2)
                second_lock.acquire()  # deadlock


if __name__ == "__main__":
    main()
