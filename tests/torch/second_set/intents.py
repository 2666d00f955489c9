import torch
from nets import small_bert
from runlog import RunLog
from transformers import PrinterCallback, Trainer, TrainerCallback, TrainingArguments

log = RunLog()


class Progress(TrainerCallback):
    def on_step_end(self, args, state, control, **kwargs):
        log.step()
        log.__enter__()

    def on_save(self, args, state, control, **kwargs):
        log.__exit__()


examples = [{"input_ids": torch.randint(50_000, (32,)), "labels": i % 40} for i in range(8000)]
arguments = TrainingArguments(
    output_dir="intents-out",
    max_steps=10_000_000,
    per_device_train_batch_size=16,
    save_strategy="steps",
    save_steps=2,
    save_total_limit=1,
    logging_steps=200,
    disable_tqdm=True,
    report_to=[],
)
trainer = Trainer(
    model=small_bert(vocab=50_000, hidden=128, labels=40),
    args=arguments,
    train_dataset=examples,
    callbacks=[Progress()],
)
trainer.remove_callback(PrinterCallback)
trainer.train()
