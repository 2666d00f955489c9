"""What a newcomer types first."""

import pytest
from typer.testing import CliRunner

from kubectl_gpudebug.commands.main import app


@pytest.mark.parametrize(
    ("words", "hint"),
    [
        ("trainer-0 -n ml", "put a command first: kubectl gpu-debug explain trainer-0"),
        ("deploy/serve", "kubectl gpu-debug explain deploy/serve"),
        ("explian trainer-0", "Did you mean 'explain'"),
        ("attach pod --via node --agent-pull-secret SECRET", "'SECRET' is not a secret's name"),
        ("help", "Did you mean --help?"),
        ("version", "Did you mean --version?"),
        ("image trainer-0", "No such command 'trainer-0'.\n"),
    ],
)
def test_wrong_usage_says_what_to_type_instead(words, hint):
    done = CliRunner().invoke(app, words.split(), prog_name="kubectl gpu-debug")
    assert done.exit_code == 2
    assert hint in done.stderr
