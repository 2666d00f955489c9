import devserver
import torch
from landcover_tiles import Tiles
from nets import mlp
from runlog import RunLog
from torch.utils.data import DataLoader


def run_epoch(model, batches, optimizer, log):
    criterion = torch.nn.CrossEntropyLoss()
    stream, total = iter(batches), 0.0
    for _ in range(len(batches)):
        with log:
            x, y = next(stream)
        loss = criterion(model(x.cuda(non_blocking=True)), y.cuda(non_blocking=True))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.item()
        log.step()
    return total / len(batches)


def main():
    batches = DataLoader(Tiles(devserver.start(0.012)), batch_size=24, shuffle=True, num_workers=2, pin_memory=True)
    model = mlp(1024, 12).cuda()
    optimizer = torch.optim.SGD(model.parameters(), 0.05, momentum=0.9)
    log = RunLog()
    while True:
        run_epoch(model, batches, optimizer, log)


if __name__ == "__main__":
    main()
