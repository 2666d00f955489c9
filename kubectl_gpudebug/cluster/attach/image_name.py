"""The grammar of an image's name."""

import re
from dataclasses import dataclass

from kubectl_gpudebug.errors import GpuDebugError

_HOST_LABEL = r"[a-zA-Z0-9](?:[a-zA-Z0-9-]*[a-zA-Z0-9])?"
_HOST = rf"(?:{_HOST_LABEL}(?:\.{_HOST_LABEL})*|\[[0-9a-fA-F:]+\])(?::\d+)?"
_PATH_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_NAME = re.compile(
    rf"(?P<repository>(?:{_HOST}/)?{_PATH_PART}(?:/{_PATH_PART})*)"
    r"(?::(?P<tag>\w[\w.-]{0,127}))?(?:@(?P<digest>sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128}))?",
    re.ASCII,
)

# Of an image that was loaded into the nodes. No registry is at localhost, so nobody else's image can take its place.
LOCAL_REPOSITORY = "localhost/gpu-debug"


@dataclass(frozen=True)
class ImageName:
    repository: str
    tag: str | None
    digest: str | None

    @property
    def registry(self) -> str | None:
        """None if the name leaves it to the container runtime."""
        first, slash, _ = self.repository.partition("/")
        return first if slash and (first == "localhost" or "." in first or ":" in first) else None


def parse_image(text: str, where: str = "--image") -> ImageName:
    if not (match := _NAME.fullmatch(text)):
        how = f"without {text.partition('://')[0]}://" if "://" in text else "with the name in lower case"
        raise GpuDebugError(f'"{text}" is not a valid image name', f"Give {where} as REGISTRY/NAME:TAG, {how}.")
    return ImageName(**match.groupdict())
