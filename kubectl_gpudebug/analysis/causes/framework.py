"""Which framework a process uses, so that a fix can speak in its terms."""

import re

from kubectl_gpudebug.analysis.catalog.stall_fixes import FRAMEWORKS, Framework
from kubectl_gpudebug.analysis.causes.serving import is_known_server
from kubectl_gpudebug.analysis.model.queries import origin_of
from kubectl_gpudebug.analysis.model.summary import ProcessSummary

_PYTHON = re.compile(r"(?:^|/)i?python[\d.]*(?: |$)")


def framework_of(process: ProcessSummary) -> Framework:
    python, origin = process.python, origin_of(process)
    sites = (*python.stalls, *python.syncs, *python.lately) if python else ()
    files = {f"/{frame.file}" for site in sites for frame in site.stack}
    if is_known_server(process):
        return "server"
    if found := next((name for name, sign in FRAMEWORKS if any(re.search(sign, file) for file in files)), None):
        return found
    if "torch" in origin.numerical_libraries or (process.pace and process.pace.time.measured):
        return "PyTorch"
    if "xla_cuda" in origin.numerical_libraries:
        return "JAX"
    known_native = origin.executable and not (python or _PYTHON.search(origin.executable))
    return "native" if known_native else "Python"
