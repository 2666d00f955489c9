import sys
from functools import partial

import pytest

from release.programs import build_wheel
from tests.bed.host import run
from tests.install.contents import assert_complete


@pytest.mark.timeout(600)
def test_the_wheel_works_outside_the_checkout_with_only_its_declared_dependencies(tmp_path):
    wheel, venv = build_wheel(tmp_path / "wheel"), tmp_path / "venv"
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    run(sys.executable, "-m", "pip", "--python", venv / "bin/python", "install", "--no-compile", wheel, cwd=tmp_path)

    (package,) = venv.glob("lib/*/site-packages/kubectl_gpudebug")
    assert_complete(package, partial(run, venv / "bin/kubectl-gpu_debug", cwd=tmp_path, env={}), tmp_path)
