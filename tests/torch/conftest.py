from contextlib import ExitStack

import pytest

from tests.gpusim.node import install_driver
from tests.torch.job import SCRIPTS, TorchJob


@pytest.fixture
def start_torch(tmp_path):
    """`start_torch("train.py", *arguments, env=...)` runs a file of scripts/, or any path, until the test ends."""
    state = install_driver(tmp_path / "driver")
    with ExitStack() as jobs:
        yield lambda script, *arguments, **options: jobs.enter_context(
            TorchJob(SCRIPTS / script, state, *arguments, **options)
        )
