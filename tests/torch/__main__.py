import sys
from pathlib import Path

import pytest

from tests.bed.tools import why_no_bpf
from tests.torch.job import torch_python

if reason := why_no_bpf():
    sys.exit(f"error: these checks need root and BPF: {reason}")
torch_python()  # outside any test's time limit
# The files are named check_*.py, so that a plain `pytest` passes them by.
sys.exit(pytest.main([str(Path(__file__).parent), "-o", "python_files=check_*.py", "-s", *sys.argv[1:]]))
