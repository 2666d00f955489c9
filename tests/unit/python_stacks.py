"""Made-up stacks in the shape that real libraries leave, with what each means."""

from kubectl_gpudebug.records.stacks import Frame

LIB = "/usr/lib/python3.12"
SITE = "/opt/venv/lib/python3.12/site-packages"


def stack(*places):
    return tuple(Frame(file, 1, function) for file, _, function in (place.rpartition(":") for place in places))


_MAIN = "/app/train.py:main"
_QUEUE = (f"{LIB}/threading.py:Condition.wait", f"{LIB}/queue.py:Queue.get")
_SELECT = f"{LIB}/selectors.py:EpollSelector.select"
_KERNEL = f"{SITE}/ipykernel/kernelapp.py:IPKernelApp.start"
_CELL = ("/tmp/ipykernel_7/1.py:<module>", f"{SITE}/IPython/core/interactiveshell.py:InteractiveShell.run_code")

STACKS = {
    name: (meaning, stack(*places))
    for name, meaning, *places in [
        ("own code", "other", _MAIN),
        ("queue", "lock", *_QUEUE, _MAIN),
        ("loader", "loader", _SELECT, f"{SITE}/torch/utils/data/dataloader.py:_try_get_data", _MAIN),
        ("barrier", "collective", f"{SITE}/torch/distributed/distributed_c10d.py:barrier", _MAIN),
        ("sync", "sync", f"{SITE}/torch/cuda/__init__.py:synchronize", _MAIN),
        ("save", "checkpoint", f"{SITE}/torch/serialization.py:_save", _MAIN),
        ("inductor", "compile", *_QUEUE, f"{SITE}/torch/_inductor/async_compile.py:AsyncCompile.wait", _MAIN),
        ("compiled model", "other", f"{SITE}/torch/_dynamo/eval_frame.py:_fn", _MAIN),
        ("notebook", "prompt", _SELECT, f"{SITE}/tornado/platform/asyncio.py:start", _KERNEL),
        ("running cell", "other", *_CELL, _KERNEL),
        ("vllm", "requests", *_QUEUE, f"{SITE}/vllm/v1/engine/core.py:EngineCoreProc._process_input_queue"),
        ("uvicorn", "requests", _SELECT, *[f"{LIB}/asyncio/base_events.py:run"] * 6, f"{SITE}/uvicorn/server.py:run"),
    ]
}
