"""The build context: a copy of the bundled recipe and of our own package, and nothing else of the user's."""

import shutil
from pathlib import Path

from kubectl_gpudebug.errors import GpuDebugError

BASE_IMAGE = "docker.io/library/debian:trixie-slim"
DOCKERFILE = "debug-image/Dockerfile"

_PACKAGE = Path(__file__).resolve().parents[1]
_RECIPE = ("Dockerfile", "gpu-debug.c", "requirements.txt")
_LEFT_OUT = shutil.ignore_patterns(".*", "__pycache__", "debug-image", "demos", "*.gpudebug")


def assemble(folder: Path, base_image: str) -> None:
    # An installed package holds the recipe, and a checkout has it at its root.
    recipe = next(filter(Path.is_dir, (_PACKAGE / "debug-image", _PACKAGE.parent / "debug-image")), None)
    if recipe is None:
        raise GpuDebugError(f"{_PACKAGE} lacks the image's build context", "Install the plugin again.")
    sources = {Path("debug-image", name): recipe / name for name in _RECIPE}
    sources |= {file.relative_to(_PACKAGE.parent): file for file in _files_in(_PACKAGE)}
    for name, source in sources.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, folder / name)
    dockerfile = folder / DOCKERFILE
    dockerfile.write_bytes(dockerfile.read_bytes().replace(BASE_IMAGE.encode(), base_image.encode()))
    # Modes go into the image and into the builder's cache key, so they must not follow the umask.
    for path in folder.rglob("*"):
        path.chmod(0o755 if path.is_dir() else 0o644)


def _files_in(folder: Path) -> list[Path]:
    names = [path.name for path in folder.iterdir()]
    kept = [folder / name for name in set(names) - _LEFT_OUT(folder, names)]
    return [file for path in kept for file in (_files_in(path) if path.is_dir() else [path])]
