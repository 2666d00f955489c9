"""The manual against the product. tests/cluster/test_walkthrough.py runs the commands that need a cluster."""

import os
import re
import shutil

import pytest
import typer

from kubectl_gpudebug.analysis.diagnosis import all_rules
from kubectl_gpudebug.commands.demo import recording_of
from kubectl_gpudebug.commands.main import app
from tests.bed.host import ROOT
from tests.manual import PAGES, commands_in
from tests.unit.in_process import gpu_debug
from tests.unit.profiled_job import Profiled, training

COMMANDS = sorted({tuple(arguments) for page in PAGES for arguments in commands_in(page)})
NEED_NO_CLUSTER = (
    "demo",
    "replay",
    "export",
    "monitor manifest",
    "monitor dashboard",
    "monitor alerts",
    "doctor --rbac",
)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def verbs(command=None, path=()):
    command = command or typer.main.get_command(app)
    if not hasattr(command, "commands"):
        return {path: command}
    shown = {name: each for name, each in command.commands.items() if not each.hidden}
    return {verb: leaf for name, each in shown.items() for verb, leaf in verbs(each, (*path, name)).items()}


def needs_no_cluster(arguments):
    recordings = sum(word.endswith((".gpudebug", ".json.gz", "traces/")) for word in arguments)
    on_files = recordings == {"explain": 1, "compare": 2}.get(arguments[0]) and "--record" not in arguments
    return on_files or " ".join(arguments).startswith(NEED_NO_CLUSTER)


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("arguments", COMMANDS, ids=" ".join)
def test_a_command_in_the_manual_parses(arguments):
    [(verb, command)] = [(verb, command) for verb, command in verbs().items() if arguments[: len(verb)] == verb]

    assert command.make_context(verb[-1], list(arguments[len(verb) :])).args == []


@pytest.mark.parametrize("arguments", list(filter(needs_no_cluster, COMMANDS)), ids=" ".join)
def test_a_command_that_needs_no_cluster_runs(arguments, tmp_path):
    for name in (word for word in arguments if word.endswith(".gpudebug")):
        shutil.copy(recording_of("resnet-0" if "good" in name else "resnet-1"), tmp_path / name)
    (tmp_path / "traces").mkdir()
    for name in ("traces/rank0.json.gz", *(word for word in arguments if word.endswith(".json.gz"))):
        Profiled(training(), rank=0).save(tmp_path / name)
    given = set(tmp_path.iterdir())
    alone = {"HOME": str(tmp_path), "PATH": os.environ["PATH"], "GPU_DEBUG_IMAGE": "registry.example/gpu-debug:1"}

    done = gpu_debug(*arguments, cwd=tmp_path, env=alone)

    assert done.returncode == 0, done.stderr
    assert done.stdout or set(tmp_path.iterdir()) > given


def test_each_verb_and_flag_is_in_the_manual():
    manual = "\n".join(page.read_text() for page in PAGES)
    flags = {max(option.opts + option.secondary_opts, key=len) for verb in verbs().values() for option in verb.params}

    assert [flag for flag in sorted(flags) if flag.startswith("--") and flag not in manual] == []
    assert [verb for verb in verbs() if " ".join(verb) not in manual and f"`{verb[-1]}" not in manual] == []


def test_each_rule_has_a_section():
    assert set(all_rules()) <= anchors(ROOT / "docs/findings.md")


@each_page
def test_links_lead_somewhere(page):
    broken = []
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{path}#{anchor}")
    assert broken == []


def test_make_targets_exist():
    targets = set(re.findall(r"^([a-z-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE))
    named = {
        name for page in PAGES for name in re.findall(r"(?:`|^ {4})make ([a-z-]+)", page.read_text(), re.MULTILINE)
    }

    assert named - targets == set()
    assert "test" in named
