"""The name of the debug image."""

import re

from kubectl_gpudebug.errors import GpuDebugError

_HOST_LABEL = r"[a-zA-Z0-9](?:[a-zA-Z0-9-]*[a-zA-Z0-9])?"
_PATH_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_IMAGE = re.compile(
    rf"(?:(?:{_HOST_LABEL}(?:\.{_HOST_LABEL})*|\[[0-9a-fA-F:]+\])(?::\d+)?/)?{_PATH_PART}(?:/{_PATH_PART})*"
    r"(?::\w[\w.-]{0,127})?(?:@(?:sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128}))?",
    re.ASCII,
)


def checked_image(image: str | None) -> str:
    if not image:
        raise GpuDebugError(
            "no debug image is configured, and there is no default because it runs privileged",
            "Build debug-image/Dockerfile, push it where your nodes can pull it, "
            "and name it with --image or GPU_DEBUG_IMAGE.",
        )
    if not _IMAGE.fullmatch(image):
        raise GpuDebugError(
            f'"{image}" is not a valid image name', "Give --image as REGISTRY/NAME:TAG, with the name in lower case."
        )
    return image
