import multiprocessing
import os
import random

import keywords_audio as audio
import numpy as np
import torch
from nets import mlp
from runlog import RunLog

os.makedirs("clips", exist_ok=True)
for n in range(32):
    np.random.randint(-9000, 9000, 96_000, dtype=np.int16).tofile(f"clips/{n}.pcm")

pool = multiprocessing.Pool(2, initializer=audio.init)
net = mlp(257, 35).to("cuda")
opt = torch.optim.Adam(net.parameters())
log = RunLog()
losses = []

while True:
    with log:
        rows = pool.map(audio.example, random.sample(range(100_000), 24))
    x = torch.tensor(np.stack([r[0] for r in rows]), device="cuda")
    y = torch.tensor([r[1] for r in rows], device="cuda")
    loss = torch.nn.functional.cross_entropy(net(x), y)
    loss.backward()
    opt.step()
    opt.zero_grad()
    losses.append(loss.item())
    log.step()
