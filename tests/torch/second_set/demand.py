import devserver
import lightning.pytorch as pl
import torch
from demand_board import Board
from nets import mlp
from runlog import RunLog
from torch.utils.data import DataLoader, TensorDataset

log = RunLog()


class Forecaster(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = mlp(96, 24)

    def training_step(self, batch, index):
        past, future = batch
        error = self.net(past) - future
        loss = error.square().mean()
        self.log_dict({"mse": loss, "mae": error.abs().mean(), "bias": error.mean()})
        log.step()
        return loss

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


def main():
    data = TensorDataset(torch.randn(40_000, 96), torch.randn(40_000, 24))
    board = Board(devserver.start(0.045), log)
    trainer = pl.Trainer(
        accelerator="gpu",
        devices=1,
        max_epochs=-1,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        logger=board,
        log_every_n_steps=4,
    )
    trainer.fit(Forecaster(), DataLoader(data, batch_size=32, shuffle=True))


if __name__ == "__main__":
    main()
