"""The debug image: which one, and whether the nodes have it."""

from collections.abc import Sequence

from kubectl_gpudebug import __version__
from kubectl_gpudebug.analysis.model.checklist import Check, Status
from kubectl_gpudebug.cluster.attach.image import ChosenImage
from kubectl_gpudebug.cluster.attach.image_name import parse_image
from kubectl_gpudebug.cluster.doctor.nodes import Node
from kubectl_gpudebug.cluster.doctor.scope import Scope
from kubectl_gpudebug.text.units import counted, listed


def check_choice(image: ChosenImage) -> Check:
    detail = f"{image.name} ({image.origin})"
    if image.release not in (None, __version__):
        detail += f" was built by release {image.release}, and this is {__version__}"
        return Check("image", "warn", detail, f"Build it again:\n  {image.rebuild}")
    return Check("image", "pass", detail)


def check_delivery(scope: Scope, image: ChosenImage, nodes: Sequence[Node]) -> Check:
    built_for = {platform.split("/")[1] for platform in image.platforms if "/" in platform}
    architectures = {node.status.node_info.architecture for node in nodes} - {""}
    if built_for and (unserved := architectures - built_for):
        detail = f"it was built for {listed(sorted(built_for))}, not for {listed(sorted(unserved))}"
        status: Status = "fail" if unserved == architectures else "warn"
        return Check("image-pull", status, detail, f"Build it again:\n  {image.rebuild}")

    having = sum(_has(node, image.name) for node in nodes)
    where = nodes[0].metadata.name if len(nodes) == 1 else counted(len(nodes), "node")
    if nodes and having == len(nodes):
        return Check("image-pull", "pass", f"it is already on {where}")
    # Absence proves nothing: a kubelet lists only its 50 largest images.
    seen = f"it is listed on {having:,} of {where}" if having else f"it is not listed on {where}" if nodes else ""
    if parse_image(image.name).registry == "localhost":
        detail = "; ".join(filter(None, (seen, "a node cannot pull it, so it must have been loaded there")))
        return Check("image-pull", "unknown", detail, f"If it was not:\n  {image.rebuild}")
    detail = "; ".join(filter(None, (seen, "only a pull shows whether a node can get it")))
    return Check("image-pull", "unknown", detail, _about_secrets(scope))


def _about_secrets(scope: Scope) -> str:
    if scope.from_node:
        return "If the registry is private and the nodes have no login for it, name a secret with --agent-pull-secret."
    has = ""
    if scope.plan:
        names = [secret.name[:253] for secret in scope.plan.pod.spec.image_pull_secrets if secret.name]
        has = f" ({listed(names) or 'it has none'})".replace("\n", " ")
    return (
        f"An ephemeral container can use only the node's logins and the pod's own pull secrets{has}. "
        "If the registry needs another, use --via node --agent-pull-secret NAME."
    )


def _has(node: Node, image: str) -> bool:
    """Runtimes list an image by its full name, once with the tag and once with the digest."""
    name = parse_image(image)
    tail = f"@{name.digest}" if name.digest else f":{name.tag or 'latest'}"
    prefixes = ("",) if name.registry else ("", "docker.io/", "docker.io/library/")
    spellings = {prefix + name.repository + tail for prefix in prefixes}
    return any(spellings.intersection(each.names or ()) for each in node.status.images)
