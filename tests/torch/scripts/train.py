"""An ordinary training loop for a small transformer. It prints `ready` after its first steps, and runs until killed."""

import itertools

import torch
from torch import nn

VOCABULARY, WIDTH, HEADS, BATCH, LENGTH = 1000, 64, 4, 8, 32
WARM_STEPS = 5


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.before_attention, self.before_mlp = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.attention = nn.MultiheadAttention(WIDTH, HEADS, dropout=0.1, batch_first=True)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH), nn.Dropout(0.1))

    def forward(self, x):
        normed = self.before_attention(x)
        x = x + self.attention(normed, normed, normed)[0]
        return x + self.mlp(self.before_mlp(x))


def main():
    model = nn.Sequential(nn.Embedding(VOCABULARY, WIDTH), Block(), Block(), nn.Linear(WIDTH, VOCABULARY)).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    for step in itertools.count():
        tokens = torch.randint(VOCABULARY, (BATCH, LENGTH + 1)).pin_memory().cuda(non_blocking=True)
        loss = nn.functional.cross_entropy(model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        loss.item()
        if step == WARM_STEPS:
            print("ready", flush=True)


if __name__ == "__main__":
    main()
