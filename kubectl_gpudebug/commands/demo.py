"""`demo`: bundled recordings of the simulator."""

from pathlib import Path
from typing import Annotated, NamedTuple

import typer

from kubectl_gpudebug.commands import options
from kubectl_gpudebug.commands.replay import Speed

FOLDER = Path(__file__).parents[1] / "demos"


class Scenario(NamedTuple):
    about: str
    pods: tuple[str, ...]  # two are compared


SCENARIOS = {
    "replicas": Scenario("Two replicas of one model, at 80% and 20% utilisation", ("resnet-0", "resnet-1")),
    "healthy": Scenario("A training job with nothing wrong", ("resnet-0",)),
    "input-starved": Scenario("A job that waits for its data loader", ("resnet-1",)),
    "sync-bound": Scenario("A job that reads a number from the GPU after each layer", ("finetune-0",)),
    "leak": Scenario("Batch inference that never releases its results", ("embedder-0",)),
    "miner": Scenario("A miner beside real training", ("notebook-0",)),
}

Name = Annotated[
    str,
    typer.Argument(metavar="SCENARIO", autocompletion=lambda: list(SCENARIOS), help=f"One of {', '.join(SCENARIOS)}."),
]
Listing = Annotated[bool, typer.Option("--list", help="List the scenarios and their files.")]


def recording_of(pod: str) -> Path:
    return FOLDER / f"{pod}.gpudebug"


def demo(
    name: Name = "replicas",
    listing: Listing = False,
    speed: Speed = None,
    output: options.Output = options.OutputFormat.text,
    debug: options.Debug = False,
) -> None:
    """See it work on a simulated GPU, with no cluster, GPU or root.

    The probes and the diagnosis are real; the GPU and the jobs are simulated. By default it plays two replicas of one
    model, and ends with their comparison.

    \b
    Examples:
      kubectl gpu-debug demo
      kubectl gpu-debug demo miner
    """
    from kubectl_gpudebug.commands.files.recording import open_recording
    from kubectl_gpudebug.commands.playback import play
    from kubectl_gpudebug.commands.progress import say

    if listing:
        for listed, scenario in SCENARIOS.items():
            print(f"{listed:15}{scenario.about} ({', '.join(recording_of(pod).name for pod in scenario.pods)})")
        print(f"\nAll are simulated. explain, compare, replay and export take their files, in {FOLDER}")
        return
    if name not in SCENARIOS:
        raise typer.BadParameter(f"{name!r} is not one of {', '.join(SCENARIOS)}", param_hint="SCENARIO")
    about, pods = SCENARIOS[name]
    if pods[1:] and output is options.OutputFormat.ndjson:
        raise typer.BadParameter(f"ndjson is the stream of one pod, and {name} has two; choose another scenario")
    say(f"SIMULATED: {about}. No GPU or cluster is involved.")
    if pods[1:]:
        _play_pair(pods[0], pods[1], speed, output)
    else:
        play(open_recording(recording_of(pods[0])), "SIMULATED", speed, output)
    say(f"\nThat was simulated. More: kubectl gpu-debug demo {'|'.join(other for other in SCENARIOS if other != name)}")


def _play_pair(a: str, b: str, speed: float | None, output: options.OutputFormat) -> None:
    import sys

    from kubectl_gpudebug.analysis.comparison.answer import compare_summaries
    from kubectl_gpudebug.analysis.summarize import summarize
    from kubectl_gpudebug.commands.files.recording import open_recording
    from kubectl_gpudebug.commands.playback import play
    from kubectl_gpudebug.views.comparison import print_comparison
    from kubectl_gpudebug.views.json import print_json

    # From the whole recordings, even if q cuts their playing short.
    first, second = (summarize(open_recording(recording_of(pod))) for pod in (a, b))
    comparison = compare_summaries(a, first, b, second)
    if output is options.OutputFormat.json:
        print_json(comparison, sys.stdout)
        return
    for number, pod in enumerate((a, b), 1):
        print(f"\n$ kubectl gpu-debug attach {pod}", flush=True)
        play(open_recording(recording_of(pod)), f"SIMULATED {number}/2", speed, output, stays_open=False)
    print(f"\n$ kubectl gpu-debug compare {a} {b}", flush=True)
    print_comparison(comparison)
