"""A function for each row of the table in docs/limits.md, named after the row's id.

It takes the `Evidence` and returns the figures that bear the assumption out, or raises FailedError or NotRunError.
"""

import inspect

from tests.gpucheck.checks import calls, driver, nvml

CHECKS = {
    name.replace("_", "-"): function
    for module in (calls, driver, nvml)
    for name, function in vars(module).items()
    if inspect.isfunction(function) and function.__module__ == module.__name__ and not name.startswith("_")
}
