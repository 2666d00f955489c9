"""Printing manifests, rules and dashboards."""

import json
from collections.abc import Sequence

import yaml

from kubectl_gpudebug.commands.monitor.flags import DocumentFormat
from kubectl_gpudebug.monitor.manifest.settings import Manifest


class _Plain(yaml.SafeDumper):
    """Anchors would tie together fields that the reader may want to edit apart."""

    def ignore_aliases(self, data: object) -> bool:
        return True


def print_objects(objects: Sequence[Manifest], output: DocumentFormat) -> None:
    if output is DocumentFormat.json:
        whole = {"apiVersion": "v1", "kind": "List", "items": objects} if objects[1:] else objects[0]
        print(json.dumps(whole, indent=2), flush=True)
    else:
        print(yaml.dump_all(objects, Dumper=_Plain, sort_keys=False, width=110), end="", flush=True)
