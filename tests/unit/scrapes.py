"""Feeds the monitor's exporter, and reads what it would serve."""

from prometheus_client.parser import text_string_to_metric_families

from kubectl_gpudebug.monitor.exporter.node import Exporter
from kubectl_gpudebug.monitor.exporter.text import render
from kubectl_gpudebug.monitor.metrics import PREFIX
from tests.unit.traces import TARGET


class Scrape:
    def __init__(self, text):
        self.text = text
        self.samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def rows(self, name, **labels):
        return [s for s in self.samples if s.name == PREFIX + name and labels.items() <= s.labels.items()]

    def value(self, name, **labels):
        """None if there is no such series."""
        rows = self.rows(name, **labels)
        assert len(rows) <= 1, rows
        return rows[0].value if rows else None


class Node:
    """An exporter whose clock the test moves."""

    def __init__(self):
        self.now_s = 1000.0
        self.exporter = Exporter("node-a", lambda: self.now_s)

    def trace(self, records, target=TARGET):
        return feed(self.exporter.open(target), records)

    def scrape(self, reader=None):
        self.now_s += 0.01
        scrape = Scrape(render(self.exporter.samples(reader)).decode())
        self.now_s += 0.01
        return scrape


def feed(sink, records):
    for record in records:
        sink.add(record)
    return sink
