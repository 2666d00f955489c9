import lightning as L
import numpy as np
import torch
import torch.nn.functional as F
from nets import mlp
from runlog import RunLog

log = RunLog()


def closest_impostors(queries, gallery):
    picks = []
    for query in queries:
        distances = np.abs(gallery - query).sum(axis=1)
        picks.append(np.argsort(distances)[1])
    return picks


class ReId(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.encoder = mlp(128, 128, depth=2)
        self.gallery = np.random.rand(20_000, 128).astype(np.float32)

    def training_step(self, batch, _):
        anchor = self.encoder(batch)
        positive = self.encoder(batch * 0.98)
        queries = np.nan_to_num(anchor.detach().cpu().numpy()).clip(-1, 1)
        with log:
            picks = closest_impostors(queries, self.gallery)
        negative = self.encoder(torch.from_numpy(self.gallery[picks]).to(self.device))
        log.step()
        return F.triplet_margin_loss(anchor, positive, negative)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)

    def train_dataloader(self):
        return torch.utils.data.DataLoader(torch.rand(30_000, 128), batch_size=32)


L.Trainer(
    accelerator="gpu",
    devices=1,
    max_epochs=-1,
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
    enable_model_summary=False,
).fit(ReId())
