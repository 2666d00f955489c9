"""Runs the plugin's entry point in this process. A new process would spend half a second on its imports."""

import contextlib
import io
import os
import sys
from subprocess import CompletedProcess
from unittest.mock import patch

from kubectl_gpudebug.commands.main import main


def gpu_debug(*arguments, env=None, cwd="."):
    """As `subprocess.run` with text pipes and no input. Without `env` there is no kubeconfig."""
    words = ["kubectl-gpu_debug", *map(str, arguments)]
    stdin, stdout, stderr = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(3))
    env = env or {"KUBECONFIG": "/nonexistent", "XDG_CONFIG_HOME": os.environ["XDG_CONFIG_HOME"]}
    code = 0
    with (
        patch.multiple(sys, argv=words, stdin=stdin, stdout=stdout, stderr=stderr, excepthook=sys.excepthook),
        patch.dict(os.environ, env, clear=True),
        contextlib.chdir(cwd),
    ):
        try:
            main()
        except SystemExit as end:
            code = end.code or 0
    return CompletedProcess(words, code, *(stream.buffer.getvalue().decode() for stream in (stdout, stderr)))
