import torch
from nets import small_bert
from runlog import RunLog
from spelling_scores import error_rate
from transformers import PrinterCallback, Trainer, TrainerCallback, TrainingArguments

log = RunLog()


class Lines(torch.utils.data.Dataset):
    def __init__(self, count):
        self.noisy, self.clean = torch.randint(64, (2, count, 256))

    def __len__(self):
        return len(self.noisy)

    def __getitem__(self, i):
        return {"input_ids": self.noisy[i], "labels": self.clean[i]}


class Progress(TrainerCallback):
    def on_step_end(self, *args, **kwargs):
        log.step()


class SpellingTrainer(Trainer):
    @torch.no_grad()
    def evaluate(self, *args, **kwargs):
        self.model.eval()
        guesses = []
        for noisy in self.eval_dataset.noisy.split(80):
            guesses += self.model(noisy.to(self.args.device)).logits.argmax(-1).tolist()
        with log:
            metrics = {"eval_cer": error_rate(guesses, self.eval_dataset.clean.tolist())}
        self.log(metrics)
        self.control = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics


def main():
    arguments = TrainingArguments(
        "spelling-out",
        max_steps=10_000_000,
        per_device_train_batch_size=8,
        eval_strategy="steps",
        eval_steps=15,
        save_strategy="no",
        disable_tqdm=True,
        report_to=[],
    )
    trainer = SpellingTrainer(
        model=small_bert(vocab=64, labels=64, head="BertForTokenClassification"),
        args=arguments,
        train_dataset=Lines(5000),
        eval_dataset=Lines(160),
        callbacks=[Progress()],
    )
    trainer.remove_callback(PrinterCallback)
    trainer.train()


if __name__ == "__main__":
    main()
