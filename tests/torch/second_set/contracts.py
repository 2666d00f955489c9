import random

import torch
from nets import small_bert
from runlog import RunLog
from transformers import AutoTokenizer

WORDS = [
    "the",
    "lessee",
    "shall",
    "indemnify",
    "hold",
    "harmless",
    "lessor",
    "notwithstanding",
    "any",
    "provision",
    "hereinafter",
    "subrogation",
    "arbitration",
    "jurisdiction",
    "severability",
    "pursuant",
    "to",
    "clause",
    "14.2(b)",
    "thereof",
]


def main():
    tok = AutoTokenizer.from_pretrained("distilbert/distilbert-base-uncased")
    documents = [" ".join(random.choices(WORDS, k=4000)) for _ in range(200)]
    model = small_bert(vocab=len(tok), labels=6).cuda().train()
    optimizer = torch.optim.AdamW(model.parameters(), 5e-5)
    log, running = RunLog(), 0.0

    while True:
        texts = random.sample(documents, 16)
        with log:
            inputs = tok(texts, truncation=True, max_length=128, padding=True, return_tensors="pt")
        labels = torch.randint(6, (16,))
        loss = model(**inputs.to("cuda"), labels=labels.cuda()).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        running = 0.9 * running + 0.1 * loss.item()
        log.step()


if __name__ == "__main__":
    main()
