"""The user's config file, which holds the debug image of each kube context."""

import os
from pathlib import Path

import msgspec

from kubectl_gpudebug.yaml_file import read_yaml

VERSION = 1


class Version:
    def __init__(self, text: str) -> None:
        if text != str(VERSION):
            raise ValueError(f"This release reads version {VERSION}. If a later one wrote the file, upgrade.")


class SavedImage(msgspec.Struct, frozen=True, omit_defaults=True):
    """A context is known by its name and its server: many kubeconfigs call theirs "default"."""

    context: str
    server: str
    image: str
    release: str | None = None  # of the plugin that built it
    platforms: tuple[str, ...] = ()

    def is_for(self, context: str, server: str) -> bool:
        return (self.context, self.server.rstrip("/")) == (context, server.rstrip("/"))


class Config(msgspec.Struct, frozen=True):
    version: Version
    images: tuple[SavedImage, ...] = ()


def config_path() -> Path:
    named = Path(os.environ.get("XDG_CONFIG_HOME", ""))
    return (named if named.is_absolute() else Path.home() / ".config") / "kubectl-gpu-debug" / "config.yaml"


def saved_images() -> tuple[SavedImage, ...]:
    path = config_path()
    if not os.path.exists(path):
        return ()
    return read_yaml(path, Config, "a config file", if_empty=Config(Version(str(VERSION)))).images
