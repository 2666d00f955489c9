"""What to do about each cause of stalls, in the terms of the framework that the stalled stack shows."""

from typing import Literal

from kubectl_gpudebug.analysis.model.stacks import StallKind

Framework = Literal["Hugging Face", "Lightning", "JAX", "PyTorch", "Python", "server", "native"]

# A pattern for a file in a stack. The first match wins.
FRAMEWORKS: tuple[tuple[Framework, str], ...] = (
    ("Hugging Face", r"/transformers/trainer\.py$"),
    ("Lightning", r"/(?:lightning/pytorch|pytorch_lightning)/trainer/"),
    ("JAX", r"/(?:jax|flax|orbax)/"),
    ("PyTorch", r"/torch/"),
)

_HF, _LIGHTNING = r"/transformers/trainer\w*\.py:(?:\w+\.)?", r"lightning(?:/pytorch)?/"
_OFF_THE_LOOP = "to another process, or onto the GPU"
_RECOMPILES = "Unless the job has just started, it recompiles."

# The cause, a pattern for the stalled stack, and the fix. The first match wins. The stack is a line "file:function" for
# each frame, then "line:" with the text of the user's line, and "framework:" with its name.
# A framework's setting is given only where its own code made the call: `save_steps` is no use to a callback that saves.
FIXES: tuple[tuple[StallKind, str, str], ...] = (
    ("gc", r"^line:.*\bgc\.collect\(", "Take gc.collect() out of the loop, or call it only every few hundred steps."),
    (
        "gc",
        "",
        "Call gc.freeze() after set-up, so that collections skip long-lived objects, or gc.disable() and collect every "
        "few hundred steps.",
    ),
    (
        "gil",
        "",
        "Move that thread's work to another process, or have it do less and sleep in between. Only one thread runs "
        "Python at a time, so more threads will not help.",
    ),
    (
        "lock",
        r"/(?:queue|multiprocessing/\w+|concurrent/futures/\w+)\.py:|/threading\.py:.*\b(?:join|wait)$",
        "Do not wait for that work in each step: collect its result later, or make it quicker or rarer.",
    ),
    ("lock", "", "Hold the lock only to copy what is shared, and do the slow work outside it."),
    (
        "blocking-call",
        rf"{_HF}log$",
        "Log less often, with TrainingArguments(logging_steps=...), or have the callback hand its call to a background "
        "thread.",
    ),
    (
        "blocking-call",
        rf"{_LIGHTNING}.*/logger_connector\.py:.*log_metrics$",
        "Log less often, with Trainer(log_every_n_steps=...), or have the logger hand its call to a background thread.",
    ),
    (
        "blocking-call",
        r"^framework:server$",
        "Make that call outside the path to the GPU, or for many requests at once.",
    ),
    (
        "blocking-call",
        r"\A.*/selectors\.py:(?s:.*)/asyncio/",
        "A coroutine awaits something in each step. One that is suspended is on no stack, so its line is not known: "
        "Task.print_stack() on asyncio.all_tasks() shows it.",
    ),
    ("blocking-call", "", "Take that call out of the step: make it less often, or hand it to a background thread."),
    ("tokenizer", r"[:.]_?(?:batch_)?decode$", "Decode the output in another process, or after the run."),
    ("tokenizer", r"^framework:server$", "Tokenise in another process, while the GPU works on earlier requests."),
    (
        "tokenizer",
        "",
        "Tokenise once, ahead of training, and keep the ids: with datasets, map(..., batched=True). Or tokenise in "
        "worker processes while the GPU works.",
    ),
    ("host-work", r"^framework:native$", "Find the code with a native profiler: perf record -g -p PID."),
    ("host-work", "", f"Make that line cheaper or run it less often, or move its work {_OFF_THE_LOOP}."),
    (
        "checkpoint",
        rf"{_HF}_save_checkpoint$",
        "Save less often, with TrainingArguments(save_steps=...), or to faster storage. save_only_model=True writes "
        "less, but cannot resume.",
    ),
    (
        "checkpoint",
        rf"{_LIGHTNING}callbacks/model_checkpoint\.py:",
        "Save less often, with ModelCheckpoint(every_n_train_steps=...), or in the background: "
        "Trainer(plugins=[AsyncCheckpointIO()]).",
    ),
    ("checkpoint", r"^framework:JAX$", "Save less often, or in the background with Orbax's AsyncCheckpointer."),
    (
        "checkpoint",
        r"^framework:(?:PyTorch|Hugging Face|Lightning)$",
        "Save less often, or asynchronously, in the background: torch.distributed.checkpoint.async_save.",
    ),
    ("checkpoint", "", "Save less often, or copy the state and write it in the background."),
    (
        "evaluation",
        rf"{_HF}_?evaluate$",
        "Evaluate less often, with TrainingArguments(eval_steps=...), or on a smaller set. Or make that line cheaper.",
    ),
    (
        "evaluation",
        rf"{_LIGHTNING}loops/evaluation_loop\.py:",
        "Validate less often or on less, with Trainer(val_check_interval=..., limit_val_batches=...). Or make that "
        "line cheaper.",
    ),
    ("evaluation", "", f"Evaluate less often or on less, or move the metric's work {_OFF_THE_LOOP}."),
    (
        "compile",
        r"/jax/",
        f"{_RECOMPILES} JAX_EXPLAIN_CACHE_MISSES=1 says why. Usually shapes change: pad them to a few sizes.",
    ),
    (
        "compile",
        r"/torch/(?:_dynamo|_inductor|fx)/|dynamo_timed",
        f"{_RECOMPILES} TORCH_LOGS=recompiles says why. If shapes change, pad them to a few sizes, or compile with "
        "dynamic=True.",
    ),
    ("compile", "", f"{_RECOMPILES} See which shapes or constants change from step to step."),
)

# How to load with {workers} workers, and how to keep them from epoch to epoch.
LOADER_SETTINGS: dict[Framework, tuple[str, str]] = {
    "Hugging Face": ("TrainingArguments(dataloader_num_workers={workers})", "dataloader_persistent_workers=True"),
    "PyTorch": ("DataLoader(num_workers={workers}, pin_memory=True)", "persistent_workers=True"),
}

LAUNCH_FIXES: dict[Framework, str] = {
    "Hugging Face": 'TrainingArguments(torch_compile_mode="reduce-overhead", optim="adamw_torch_fused")',
    "JAX": "put the whole step under one jax.jit",
    "native": "CUDA graphs, or fused kernels",
}
