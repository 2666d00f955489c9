import gc
import itertools
import os
import sys

import numpy as np
import torch
from nets import mlp
from runlog import RunLog


def corrupt(clean):
    spectrum = np.fft.rfft(clean)
    for band in range(0, spectrum.shape[1], 4):
        spectrum[:, band : band + 4] *= np.random.uniform(0.5, 1.0)
    return (np.fft.irfft(spectrum) + np.random.normal(0, 0.1, clean.shape)).astype(np.float32)


def next_pair():
    clean = np.random.randn(512, 1024).astype(np.float32)
    return torch.from_numpy(corrupt(clean)).pin_memory(), torch.from_numpy(clean).pin_memory()


net = mlp(1024, 1024, depth=4).cuda()
model = torch.compile(net, backend="eager")
optimizer = torch.optim.AdamW(net.parameters())
log = RunLog()
noisy, clean = next_pair()

for step in itertools.count(1):
    loss = torch.nn.functional.l1_loss(model(noisy.cuda(non_blocking=True)), clean.cuda(non_blocking=True))
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    noisy, clean = next_pair()
    gc.collect(0)
    value = loss.item()
    with log:
        if step % 25 == 0:
            print(f"{step}: l1 {value:.4f}", file=sys.stderr)
        if step % 100 == 0:
            torch.save(net.state_dict(), "latest.tmp")
            os.replace("latest.tmp", "latest.pt")
    log.step()
