"""A verb's --help, with its flags in sections."""

import re
from typing import Any

import typer
from typer.core import TyperArgument, TyperCommand, TyperGroup

_SECTIONS = {
    "Files": "--record --overwrite --baseline --save-baseline --tetragon --hubble",
    "Where the agent runs": "--image --via --agent-namespace --agent-pull-secret --pid",
    "Probes and safety": "--stacks --layer --max-overhead --force --trust-nvml --allow-single-step --attach-method",
    "Cluster": "--namespace --context --kubeconfig --as --as-group",
}
_SECTION_OF = {flag: title for title, flags in _SECTIONS.items() for flag in flags.split()}
_SMALLEST_SECTION = 3


class _Verb(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [piece.strip("{}") for piece in super().collect_usage_pieces(ctx)]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        parameters = self.get_params(ctx)
        titles = [_SECTION_OF.get(each.opts[0], "Options") for each in parameters]
        sections: dict[str, list[tuple[str, str]]] = {title: [] for title in ("Arguments", "Options", *_SECTIONS)}
        for parameter, title in zip(parameters, titles, strict=True):
            if row := parameter.get_help_record(ctx):
                name, about = row
                if isinstance(parameter, TyperArgument):
                    sections["Arguments"].append((re.sub(r" <\w+>$", "", name), about))
                else:
                    sections[title if titles.count(title) >= _SMALLEST_SECTION else "Options"].append((name, about))
        for title, rows in sections.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)


class _Group(TyperGroup):
    def get_help_option(self, ctx: Any) -> Any:
        option = super().get_help_option(ctx)
        if option:
            option.default = False  # typer would import pydantic to check a None, which doubles a verb's --help
        return option


def use_help_pages(app: typer.Typer) -> None:
    app.info.cls = _Group
    for verb in app.registered_commands:
        verb.cls = _Verb
    for group in app.registered_groups:
        if group.typer_instance:
            use_help_pages(group.typer_instance)
