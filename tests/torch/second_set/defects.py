import io

import lightning as L
import numpy as np
import torch
from lightning.pytorch.loggers import CSVLogger
from nets import mlp
from PIL import Image, ImageOps
from runlog import RunLog

log = RunLog()


class Wafers(torch.utils.data.Dataset):
    def __init__(self):
        buffer = io.BytesIO()
        Image.fromarray(np.random.randint(0, 255, (480, 480), dtype=np.uint8)).save(buffer, "JPEG")
        self.encoded = buffer.getvalue()

    def __len__(self):
        return 200_000

    def __getitem__(self, i):
        image = ImageOps.autocontrast(Image.open(io.BytesIO(self.encoded))).resize((32, 32))
        return np.asarray(image, dtype=np.float32).ravel() / 255, i % 9


class Throughput(L.Callback):
    def on_train_batch_end(self, *_):
        log.step()


class Inspector(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = mlp(1024, 9, depth=6)

    def training_step(self, batch, _):
        with log:
            loss = torch.nn.functional.cross_entropy(self.net(batch[0]), batch[1])
        self.log("loss", loss)
        return loss

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


if __name__ == "__main__":
    loader = torch.utils.data.DataLoader(
        Wafers(), batch_size=16, num_workers=2, pin_memory=True, persistent_workers=True
    )
    L.Trainer(
        accelerator="gpu",
        devices=1,
        max_epochs=-1,
        logger=CSVLogger("logs"),
        log_every_n_steps=10,
        callbacks=[Throughput()],
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    ).fit(Inspector(), loader)
