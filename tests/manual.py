"""The pages of the manual, and the commands in them."""

import itertools
import re
import shlex

from tests.bed.host import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

_COMMAND = re.compile(r"^\s*(?:\$ )?(?:sudo )?kubectl gpu-debug (.+)", re.MULTILINE)


def commands_in(page):
    """The plugin's arguments in each line that runs it, up to a pipe or a redirection."""
    lines = (shlex.split(line, comments=True) for line in _COMMAND.findall(page.read_text()))
    return [list(itertools.takewhile(lambda word: word not in ("|", ">", "&&"), words)) for words in lines]
