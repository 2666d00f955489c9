import http.client

import numpy as np
import torch


class Catalogue:
    def __init__(self, port):
        self.port, self.connection = port, None

    def __getitem__(self, key):
        if self.connection is None:
            self.connection = http.client.HTTPConnection("127.0.0.1", self.port)
        self.connection.request("GET", f"/tiles/{key}")
        return self.connection.getresponse().read()


class Tiles(torch.utils.data.Dataset):
    def __init__(self, port):
        self.catalogue = Catalogue(port)

    def __len__(self):
        return 1_000_000

    def __getitem__(self, i):
        raw = self.catalogue[i]
        bands = np.frombuffer(raw, np.uint8).astype(np.float32)
        return (bands - 127) / 64, i % 12
