"""What a kernel and an architecture allow. The agent acts on it, and `doctor` foretells it."""

import re

# The agent tries both rather than compare versions, since distributions backport.
OLDEST_KERNEL = (5, 15)
UPROBE_MULTI_KERNEL = (6, 10)


def kernel_version(release: str) -> tuple[int, ...] | None:
    match = re.match(r"(\d{1,9})\.(\d{1,9})(?:\.(\d{1,9}))?", release)
    return tuple(int(part or 0) for part in match.groups()) if match else None


def why_no_probes(machine: str, allow_single_step: bool) -> str | None:
    if machine == "x86_64" or (machine == "aarch64" and allow_single_step):
        return None
    if machine == "aarch64":
        return (
            "CUDA calls: on arm64 the kernel single-steps each probe, which has crashed processes on some kernels. "
            "Only NVML is read; --allow-single-step takes the risk."
        )
    return f"CUDA calls: there are no probes for {machine}. Only NVML is read."


def return_probes_are_safe(machine: str, kernel_release: str, seccomp_filtered: bool) -> bool:
    """From 6.11 a return probe makes a system call in the target, for which seccomp killed it until a fix."""
    if machine != "x86_64" or not seccomp_filtered:
        return True
    if not (version := kernel_version(kernel_release)):
        return False
    release_candidate = version == (6, 14, 0) and "-rc1" in kernel_release
    return not ((6, 11, 0) <= version < (6, 12, 14) or (6, 13, 0) <= version < (6, 13, 3) or release_candidate)
