import pytest

from release.programs import install_from_conda_forge
from tests.bed.host import CACHE, ROOT, locked, run


@pytest.mark.timeout(600)
def test_the_workflows_pass_actionlint_and_the_launcher_shellcheck():
    programs = CACHE / "linters/bin"
    with locked(CACHE / "linters.lock"):
        if not (programs / "actionlint").exists():
            install_from_conda_forge(programs.parent, "actionlint", "shellcheck")
    workflows = sorted((ROOT / ".github/workflows").iterdir())

    assert ROOT / ".github/workflows/release.yaml" in workflows
    run(programs / "actionlint", "-shellcheck", programs / "shellcheck", *workflows)
    run(programs / "shellcheck", ROOT / "release/launcher.sh")
