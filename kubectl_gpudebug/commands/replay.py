"""`replay`: look at a recording again."""

import math
from pathlib import Path
from typing import Annotated

import typer

from kubectl_gpudebug.commands import options

_SPEEDS = (0.01, 1000)


def parse_speed(text: str) -> float:
    if text == "max":
        return math.inf
    try:
        speed = float(text.removesuffix("x"))
    except ValueError:
        speed = math.nan
    if not _SPEEDS[0] <= speed <= _SPEEDS[1]:
        raise typer.BadParameter(f"{text!r} is not max, or a factor from {_SPEEDS[0]} to {_SPEEDS[1]} such as 4x")
    return speed


Recording = Annotated[Path, typer.Argument(metavar="FILE", readable=False, help="A file that --record wrote.")]
Speed = Annotated[
    float | None,
    typer.Option(
        "--speed",
        parser=parse_speed,
        metavar="FACTOR",
        help="Play at 0.5, 4x, max and so on. Default: 1 in the live view, otherwise max.",
    ),
]


def replay(
    file: Recording,
    speed: Speed = None,
    output: options.Output = options.OutputFormat.text,
    debug: options.Debug = False,
) -> None:
    """Play a recording in the live view.

    Space pauses it, and q leaves. Off a terminal it prints plain lines, as attach does. It needs no cluster.

    \b
    Examples:
      kubectl gpu-debug replay slow.gpudebug --speed 4x
      kubectl gpu-debug replay slow.gpudebug -o ndjson
    """
    from kubectl_gpudebug.commands.files.recording import open_recording
    from kubectl_gpudebug.commands.playback import play
    from kubectl_gpudebug.commands.progress import say

    source = open_recording(file)
    say(f"Replaying {file}")
    play(source, "REPLAY", speed, output)
