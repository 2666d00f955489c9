import random
import sys

import torch
from nets import small_bert
from runlog import RunLog
from transformers import AutoTokenizer, PrinterCallback, Trainer, TrainerCallback, TrainingArguments

log = RunLog()
WORDS = [
    "markets",
    "rally",
    "as",
    "central",
    "bank",
    "holds",
    "rates",
    "team",
    "wins",
    "final",
    "after",
    "late",
    "goal",
    "storm",
    "closes",
    "schools",
]
tok = AutoTokenizer.from_pretrained("distilbert/distilbert-base-uncased")


def collate(rows):
    with log:
        batch = tok(
            [r["text"] for r in rows], padding="max_length", max_length=24, truncation=True, return_tensors="pt"
        )
        return {**batch, "labels": torch.tensor([r["topic"] for r in rows])}


class Progress(TrainerCallback):
    def on_step_end(self, *args, **kwargs):
        log.step()

    def on_log(self, args, state, control, logs=None, **kwargs):
        print(state.global_step, logs, file=sys.stderr)


rows = [{"text": " ".join(random.choices(WORDS, k=10)), "topic": i % 4} for i in range(10_000)]
arguments = TrainingArguments(
    "headlines-out",
    max_steps=10_000_000,
    per_device_train_batch_size=16,
    logging_steps=10,
    save_steps=60,
    save_total_limit=1,
    remove_unused_columns=False,
    disable_tqdm=True,
    report_to=[],
)
trainer = Trainer(
    model=small_bert(vocab=len(tok), hidden=32, labels=4),
    args=arguments,
    train_dataset=rows,
    data_collator=collate,
    callbacks=[Progress()],
)
trainer.remove_callback(PrinterCallback)
trainer.train()
