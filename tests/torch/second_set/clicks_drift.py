import random
import threading


class DriftWatch(threading.Thread):
    def __init__(self, columns=20):
        super().__init__(daemon=True)
        self.reference = [[random.random() for _ in range(1500)] for _ in range(columns)]
        self.scores = {}

    def distance(self, a, b):
        total = 0.0
        for x in a:
            for y in b:
                total += abs(x - y)
        return total / (len(a) * len(b))

    def run(self):
        while True:
            for index, column in enumerate(self.reference):
                self.scores[index] = self.distance(column, random.sample(column, 1000))
