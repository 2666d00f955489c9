"""`doctor --rbac`."""

from collections.abc import Mapping, Sequence

import typer
import yaml

from kubectl_gpudebug.cluster.client.rights import WAYS, Place
from kubectl_gpudebug.cluster.doctor.roles import roles
from kubectl_gpudebug.commands.monitor.documents import print_objects
from kubectl_gpudebug.commands.monitor.flags import DocumentFormat


def print_roles(ways: Sequence[str], namespaces: Mapping[Place, str | None], *, as_json: bool) -> None:
    """Those of every way, if none is named."""
    for way in ways:
        if way not in WAYS:
            raise typer.BadParameter(f"{way!r} is not one of {', '.join(WAYS)}", param_hint="--for")
    found = [role for way in dict.fromkeys(ways or WAYS) for role in roles(way, namespaces)]
    if as_json:
        print_objects([role.manifest() for role in found], DocumentFormat.json)
        return
    documents = (
        "".join(f"# {remark}\n" for remark in role.remarks())
        + yaml.safe_dump(role.manifest(), sort_keys=False, default_flow_style=None)
        for role in found
    )
    print("---\n".join(documents), end="", flush=True)
