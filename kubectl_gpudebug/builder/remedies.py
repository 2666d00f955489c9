"""What to do about the usual failures of a build and of a push."""

from kubectl_gpudebug.builder.steps import Remedies

_UNREACHABLE = r"no such host|connection refused|i/o timeout|network is unreachable|name resolution|no route to host"


def of_build(platform: str) -> Remedies:
    return (
        (
            "exec format error",
            f"This machine cannot run {platform} programs. Install QEMU's emulation (the package qemu-user-static), "
            f"or run this command on a {platform} machine.",
        ),
        ("buildx component is missing|requires BuildKit", "Install Docker's buildx plugin, or use --builder podman."),
        (
            "CERTIFICATE_VERIFY_FAILED",
            "If a proxy re-signs TLS here, give its certificates with --ca-file.",
        ),
        (
            "toomanyrequests|initializing source|resolve source metadata|pull access denied|manifest unknown",
            "The base image cannot be pulled. Log in to its registry, or name a mirror's copy with --base-image.",
        ),
        (
            "Failed to fetch|Unable to locate package|No matching distribution",
            "The build downloads Debian and Python packages. Set https_proxy and http_proxy, "
            "or give a --base-image that is set up for your mirrors.",
        ),
    )


def of_push(program: str, registry: str) -> Remedies:
    insecure = f'add "{registry}" to insecure-registries in daemon.json' if program == "docker" else "add --insecure"
    return (
        ("HTTP response to HTTPS client", f"The registry speaks plain HTTP. If you trust the network, {insecure}."),
        ("x509:", f"{program} does not trust the registry. Install its CA certificate, or {insecure}."),
        (
            "name unknown|repository.* (not found|does not exist)|project.* not found",
            "Create the repository in the registry first.",
        ),
        ("immutable", "The registry does not replace that tag. Leave the tag out, and each build gets its own."),
        (
            "unauthorized|authentication required|denied|no basic auth|invalid username|forbidden",
            f"Log in as a user who may push there, and run this again:\n  {program} login {registry}",
        ),
        (_UNREACHABLE, f"Check the name {registry}, and your network or VPN."),
    )
