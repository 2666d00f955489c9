"""Redraws docs/images from real runs on the cluster that `make cluster-up` starts. Name some to redraw only those."""

import contextlib
import io
import itertools
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from rich.console import Console
from rich.text import Text

from kubectl_gpudebug.views.live.canvas import PALETTE
from tests.bed.cluster import PLUGIN, Cluster
from tests.bed.pods import Namespace, scenario
from tests.cluster.monitoring import installed_monitor

ROOT = Path(__file__).parents[1]
COLUMNS, ROWS = 120, 34
TRACE_FOR = "0:30"  # long enough to fill the sparklines
WAIT_S = 120

# Rich's own template loads a font from the web, which GitHub blocks.
SVG = """\
<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" xml:space="preserve" role="img">
<style>
.{unique_id}-matrix {{ font: {char_height}px "DejaVu Sans Mono", Menlo, Consolas, monospace; }}
.{unique_id}-title {{ font: bold 18px sans-serif; }}
{styles}
</style>
<defs>{lines}</defs>
{chrome}
<g transform="translate({terminal_x}, {terminal_y})">{backgrounds}<g class="{unique_id}-matrix">{matrix}</g></g>
</svg>
"""


def capture(command, environment, columns=COLUMNS, rows=ROWS, ready=f"TRACING {TRACE_FOR}", linger_s=0, leave="q"):
    """The screen with its colours, as a terminal holds it once it shows `ready`."""
    with tempfile.TemporaryDirectory() as folder:

        def tmux(*arguments):
            call = ["tmux", "-u", "-f", os.devnull, "-S", f"{folder}/socket", *map(str, arguments)]
            return subprocess.run(call, env=environment, check=True, capture_output=True, text=True).stdout

        def ended():
            return tmux("display", "-p", "#{pane_dead}").strip() == "1"

        def wait_for(condition):
            deadline = time.monotonic() + WAIT_S
            while not condition():
                if (ended() and not condition()) or time.monotonic() > deadline:
                    sys.exit(f"The command did not get that far. Its screen:\n{tmux('capture-pane', '-p', '-S', '-')}")
                time.sleep(0.3)

        options = ("set", "-g", "remain-on-exit", "on", ";", "set", "-g", "status", "off", ";")
        tmux(*options, "new-session", "-d", "-x", columns, "-y", rows, "env", "COLORTERM=truecolor", *command)
        try:
            wait_for(lambda: ready in tmux("capture-pane", "-p"))
            time.sleep(linger_s)
            screen = tmux("capture-pane", "-p", "-e", "-N")
            tmux("send-keys", leave)
            wait_for(ended)
        finally:
            with contextlib.suppress(subprocess.CalledProcessError):
                tmux("kill-server")
    return screen


def to_svg(screen, title, columns=COLUMNS):
    console = Console(file=io.StringIO(), record=True, width=columns, color_system="truecolor")
    console.print(Text.from_ansi(screen.rstrip("\n")), no_wrap=True, crop=True)
    return console.export_svg(title=title, theme=PALETTE, code_format=SVG, font_aspect_ratio=0.602, unique_id="t")


def attach(_, environment):
    return to_svg(
        capture([PLUGIN, "attach", "trainer"], environment), "kubectl gpu-debug attach trainer (simulated GPU)"
    )


def top(namespace, environment):
    columns = 150
    with installed_monitor(namespace):
        screen = capture([PLUGIN, "top", "-n", "ml"], environment, columns, 18, "input-starved", linger_s=25)
    return to_svg(screen, "kubectl gpu-debug top -n ml (simulated GPUs)", columns)


def compare(_, environment):
    return report(["compare", "resnet-0", "resnet-1", "-n", "ml"], environment)


def explain(_, environment):
    return report(["explain", "resnet-1", "-n", "ml"], environment)


def report(arguments, environment):
    """What a command prints on stdout, down to its blind spots."""
    command = ["sh", "-c", '"$@" 2>/dev/null && echo THE END && read -r _', "sh", PLUGIN, *arguments]
    screen = capture(command, environment, rows=70, ready="THE END", leave="Enter")
    lines = itertools.takewhile(lambda line: not line.startswith(("BLIND SPOTS", "THE END")), screen.splitlines())
    return to_svg("\n".join(lines).rstrip(), f"kubectl gpu-debug {' '.join(arguments)} (simulated GPU)")


@contextlib.contextmanager
def ml_namespace(cluster):
    namespace = Namespace(cluster, "ml")
    namespace.create()
    try:
        namespace.start_pod("finetune-0")
        namespace.start_pod("resnet-0", scenario("image-classifier"))
        # The bed has no cluster DNS, and the kubelet's warning about that would be in the pod's history.
        namespace.start_pod("resnet-1", scenario("image-classifier", "--workers", "0"), spec={"dnsPolicy": "Default"})
        namespace.start_pod("notebook", scenario("matmul-notebook"), shared_gpu=True)
        namespace.start_pod("pretrain-0", gpus=64, wait=False)
        yield namespace
    finally:
        namespace.delete()


def main():
    cluster = Cluster()
    if not shutil.which("tmux"):
        sys.exit("The screenshot is taken in tmux. Install it first.")
    if not cluster.kubeconfig.exists():
        sys.exit("There is no test cluster. Run `make cluster-up` first.")
    environment = {name: value for name, value in cluster.env.items() if name != "NO_COLOR"}
    with ml_namespace(cluster) as namespace:
        for draw in (attach, top, compare, explain):
            if draw.__name__ in sys.argv or not sys.argv[1:]:
                image = ROOT / f"docs/images/{draw.__name__}.svg"
                image.write_text(draw(namespace, environment))
                print(f"Wrote {image.relative_to(ROOT)}")


if __name__ == "__main__":
    main()
