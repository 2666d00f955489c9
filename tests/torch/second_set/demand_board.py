import json
import urllib.request

from lightning.pytorch.loggers import Logger


class Board(Logger):
    name, version = "demand", 0

    def __init__(self, port, log):
        super().__init__()
        self.url, self.log = f"http://127.0.0.1:{port}/api/runs/7/scalars", log
        self.opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def log_hyperparams(self, params):
        pass

    def log_metrics(self, metrics, step=None):
        with self.log:
            for key, value in metrics.items():
                body = json.dumps({"key": key, "value": value, "step": step}).encode()
                self.opener.open(self.url, body, timeout=10).read()
