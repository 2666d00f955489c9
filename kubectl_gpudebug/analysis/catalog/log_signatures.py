"""The GPU errors that libraries write to a log. Each pattern is a library's own wording, not a mention of an error."""

from typing import NamedTuple

from kubectl_gpudebug.records.pod import LogErrorKind


class LogSignature(NamedTuple):
    kind: LogErrorKind
    source: str  # who writes it
    clue: str  # plain text that every match holds, which is many times quicker to look for
    pattern: str
    sample: str


# The first kind that matches wins.
LOG_SIGNATURES = (
    LogSignature(
        "out-of-memory", "PyTorch", "CUDA", r"CUDA out of memory\.", "CUDA out of memory. Tried to allocate 2.00 GiB"
    ),
    LogSignature(
        "out-of-memory",
        "PyTorch, NCCL",
        "out of memory",
        r"(?:CUDA|Cuda) (?:error|failure)[: \d']{1,8}out of memory",
        "CUDA error: out of memory",
    ),
    LogSignature(
        "out-of-memory",
        "the CUDA driver",
        "CUDA",
        r"CUDA_ERROR_OUT_OF_MEMORY",
        "CUDA_ERROR_OUT_OF_MEMORY: out of memory",
    ),
    LogSignature(
        "out-of-memory",
        "the CUDA runtime",
        "uda",
        r"cudaErrorMemoryAllocation",
        "cudaErrorMemoryAllocation: out of memory",
    ),
    LogSignature(
        "out-of-memory", "cuBLAS, cuDNN", "STATUS_", r"CU(?:BLAS|DNN)_STATUS_ALLOC_FAILED", "CUBLAS_STATUS_ALLOC_FAILED"
    ),
    LogSignature(
        "out-of-memory",
        "JAX",
        "RESOURCE_",
        r"RESOURCE_EXHAUSTED: Out of memory",
        "RESOURCE_EXHAUSTED: Out of memory while trying",
    ),
    LogSignature(
        "out-of-memory",
        "TensorFlow",
        "OOM",
        r"OOM when allocating tensor(?=.{0,200}GPU)",
        "OOM when allocating tensor with shape[8] on /device:GPU:0",
    ),
    LogSignature(
        "xid",
        "the kernel driver",
        "Xid",
        r"NVRM: Xid \(|\bXid(?: error)?[ :=]{1,2}\d",
        "NVRM: Xid (PCI:0000:3b:00): 79",
    ),
    LogSignature(
        "shared-memory",
        "PyTorch",
        "orker",
        r"DataLoader worker \(pid \d+\) is killed by signal: Bus error|Unexpected bus error encountered in worker",
        "Unexpected bus error encountered in worker.",
    ),
    LogSignature(
        "shared-memory",
        "PyTorch",
        "unable",
        r"unable to (?:write to file </torch_|allocate shared memory)",
        "unable to write to file </torch_18_369>",
    ),
    LogSignature(
        "shared-memory",
        "NCCL",
        "shared",
        r"Error while creating shared memory segment",
        "Error while creating shared memory segment /dev/shm/nccl-a",
    ),
    LogSignature(
        "cuda",
        "PyTorch, Triton, the CUDA driver",
        "CUDA",
        r"CUDA (?:error|failure)(?::| \d)|Triton Error \[CUDA\]|CUDA_ERROR_[A-Z]",
        "CUDA error: device-side assert triggered",
    ),
    LogSignature("cuda", "NCCL, the CUDA runtime", "uda", r"Cuda failure |\bcudaError[A-Z]", "cudaErrorIllegalAddress"),
    LogSignature(
        "cuda",
        "NVIDIA's maths libraries",
        "STATUS_",
        r"CU(?:BLAS|DNN|SOLVER|SPARSE)_STATUS_(?!SUCCESS)[A-Z]",
        "CUDNN_STATUS_NOT_INITIALIZED",
    ),
    LogSignature(
        "cuda",
        "the CUDA runtime, PyTorch",
        "CUDA",
        r"CUDA driver version is insufficient|No CUDA GPUs are available",
        "No CUDA GPUs are available",
    ),
    LogSignature(
        "cuda",
        "PyTorch",
        "NV",
        r"The NVIDIA driver on your system is too old|Found no NVIDIA driver",
        "Found no NVIDIA driver on your system.",
    ),
    LogSignature(
        "cuda", "nvidia-smi", "NV", r"Failed to initialize NVML: ", "Failed to initialize NVML: Unknown Error"
    ),
    LogSignature(
        "nccl",
        "PyTorch",
        "NCCL",
        r"NCCL (?:error|failure)(?::| in| \d)|NCCL communicator was aborted",
        "NCCL communicator was aborted on rank 1.",
    ),
    LogSignature(
        "nccl",
        "NCCL",
        "nccl",
        r"\bnccl(?:UnhandledCuda|System|Internal|Remote)Error|\bncclInvalid(?:Usage|Argument)",
        "ncclSystemError: System call failed",
    ),
    LogSignature(
        "nccl",
        "PyTorch",
        "Watch",
        r"Watchdog caught collective operation timeout",
        "Watchdog caught collective operation timeout: WorkNCCL",
    ),
)
