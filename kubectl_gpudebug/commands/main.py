"""The entry point. Each verb imports its parts only when it runs, so that --help stays quick."""

import contextlib
import re
import sys
from collections.abc import Iterator
from typing import Annotated

import typer

from kubectl_gpudebug import __version__
from kubectl_gpudebug.commands import options, verbose
from kubectl_gpudebug.commands.attach import attach
from kubectl_gpudebug.commands.compare import compare
from kubectl_gpudebug.commands.completion.verb import HIDDEN_VERB, completion
from kubectl_gpudebug.commands.demo import demo
from kubectl_gpudebug.commands.doctor.verb import doctor
from kubectl_gpudebug.commands.explain.verb import explain
from kubectl_gpudebug.commands.export import export
from kubectl_gpudebug.commands.help_page import use_help_pages
from kubectl_gpudebug.commands.image.verb import image
from kubectl_gpudebug.commands.monitor.verb import monitor
from kubectl_gpudebug.commands.replay import replay
from kubectl_gpudebug.commands.stdout import finish_stdout, guard_stdout
from kubectl_gpudebug.commands.top.verb import top
from kubectl_gpudebug.errors import GpuDebugError

_CLUSTER_FLAGS = ("-n", "--namespace", "--context", "--kubeconfig", "--as", "--as-group")

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
for verb in (top, explain, attach, compare, replay, export, demo, doctor):
    app.command()(verb)
app.add_typer(image)
app.add_typer(monitor)
app.add_typer(completion)
use_help_pages(app)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"kubectl gpu-debug {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
    debug: options.Debug = False,
) -> None:
    """Find out why a running GPU pod is slow, without restarting it.

    \b
    Examples:
      kubectl gpu-debug demo                     see it work, with no cluster
      kubectl gpu-debug doctor trainer-0 -n ml   check that a pod can be traced
      kubectl gpu-debug top -A                   find the slow pod
      kubectl gpu-debug explain trainer-0 -n ml  learn why it is slow
    """


def main() -> None:
    if sys.argv[1:2] == [HIDDEN_VERB]:
        _print_completions(sys.argv[2:])
        return
    guard_stdout()
    try:
        with _reporting_errors():
            app(_as_kubectl_reads(sys.argv[1:]), prog_name="kubectl gpu-debug")
    finally:
        with _reporting_errors():
            try:
                finish_stdout()
            except BrokenPipeError:
                sys.exit(1)


@contextlib.contextmanager
def _reporting_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        _report(error, with_traceback="--debug" in sys.argv)
        sys.exit(1)


def complete() -> None:
    """kubectl_complete-gpu_debug, which kubectl runs with the words typed so far."""
    _print_completions(sys.argv[1:])


def _print_completions(words: list[str]) -> None:
    from kubectl_gpudebug.commands.completion.line import read_line
    from kubectl_gpudebug.commands.completion.suggestions import offer

    *finished, typed = words or [""]
    with contextlib.suppress(Exception, KeyboardInterrupt):  # a traceback would land in the line being typed
        print("\n".join(offer(read_line(typer.main.get_command(app), _as_kubectl_reads(finished), typed))))


def _as_kubectl_reads(arguments: list[str]) -> list[str]:
    """kubectl takes -o=json for -o json, --dry-run=server, and its own flags before the verb."""
    words = verbose.without_levels(arguments)
    words = [part for word in words for part in (word.split("=", 1) if re.match(r"-\w=", word) else [word])]
    words = [re.sub(r"^--dry-run=(client|server)$", "--dry-run", word) for word in words]
    in_front, moved = [], []
    while words and words[0].partition("=")[0] in (*_CLUSTER_FLAGS, verbose.FLAG):
        if words[0] == verbose.FLAG:
            in_front.append(words.pop(0))
        else:
            count = 1 if "=" in words[0] else 2
            moved += words[:count]
            del words[:count]
    return in_front + words + moved


def _report(error: Exception, *, with_traceback: bool) -> None:
    import traceback

    from kubectl_gpudebug.commands.progress import say

    if with_traceback:
        say("".join(traceback.format_exception(error)))
    if not isinstance(error, GpuDebugError):
        error = GpuDebugError(
            f"unexpected {type(error).__name__}: {error}",
            "This may be a bug in gpu-debug. Run again with --debug to see the traceback.",
        )
    # Indented, so that a line quoted from a target cannot pass for one of ours.
    cause = error.cause.replace("\n", "\n  ")
    say(f"error: {cause}\n{error.next_step}")
