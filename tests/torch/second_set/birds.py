import random
from pathlib import Path

import lightning as L
import numpy as np
import torch
import torch.nn.functional as F
from nets import mlp
from PIL import Image, ImageOps
from runlog import RunLog
from torch.utils.data import DataLoader, Dataset

log = RunLog()


class Birds(Dataset):
    def __init__(self, root):
        self.files = sorted(Path(root).glob("*.jpg"))

    def __len__(self):
        return 50_000

    def __getitem__(self, index):
        with log:
            image = Image.open(self.files[index % len(self.files)]).convert("RGB")
            image = image.rotate(random.uniform(-15, 15))
            image = ImageOps.fit(image, (32, 32), Image.LANCZOS)
        return torch.from_numpy(np.asarray(image, dtype=np.float32) / 255).flatten(), index % 20


class BirdData(L.LightningDataModule):
    def prepare_data(self):
        Path("photos").mkdir(exist_ok=True)
        for i in range(16):
            pixels = np.random.randint(0, 255, (150, 200, 3), dtype=np.uint8)
            Image.fromarray(pixels).resize((1024, 768)).save(f"photos/{i}.jpg", quality=92)

    def train_dataloader(self):
        return DataLoader(Birds("photos"), batch_size=12, shuffle=True)


class Classifier(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = mlp(3072, 20)

    def training_step(self, batch, _):
        images, species = batch
        loss = F.cross_entropy(self.net(images), species)
        self.last = loss.detach()
        return loss

    def on_train_batch_end(self, *_):
        self.history = self.last.item()
        log.step()

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), 3e-4)


if __name__ == "__main__":
    trainer = L.Trainer(
        accelerator="gpu",
        devices=1,
        max_epochs=-1,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(Classifier(), datamodule=BirdData())
