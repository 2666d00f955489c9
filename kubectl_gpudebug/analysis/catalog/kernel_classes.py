"""What kind of work a kernel does, going by its name."""

import re
from typing import NamedTuple

from kubectl_gpudebug.analysis.model.time_split import KernelClass

_SEARCHED_CHARACTERS = 300  # the function comes first; the rest is template arguments


class KernelSign(NamedTuple):
    kind: KernelClass
    pattern: str
    sample: str


# The first match wins. The samples are names from PyTorch, cuBLAS, cuDNN, NCCL, FlashAttention and vLLM.
KERNEL_SIGNS = (
    KernelSign("communication", r"nccl", "ncclDevKernel_SendRecv(ncclDevComm*)"),
    KernelSign(
        "communication",
        r"cross_device_reduce|all_?reduce|all_?gather|reduce_?scatter|all_?to_?all|deep_?ep|inter?node::|intranode::"
        r"|nvshmem",
        "void vllm::cross_device_reduce_1stage<__nv_bfloat16, 4>(vllm::RankData*)",
    ),
    KernelSign(
        "copies",
        r"direct_copy|_copy_kernel|BatchedCopy|^memcpy|^memset|nchwToNhwc|nhwcToNchw|reshape_and_cache",
        "void at::native::(anonymous namespace)::CatArrayBatchedCopy<float, unsigned int, 4, 64, 64>(float*)",
    ),
    KernelSign("elementwise", r"^triton_(?:poi|red|per)_", "triton_poi_fused__scaled_dot_product_flash_attention_3"),
    KernelSign(
        "attention",
        r"flash|fmha|attention|(?<![a-z])(?:attn|mla)(?![a-z])|sdpa|Batch(?:Prefill|Decode)",
        "void pytorch_flash::flash_fwd_kernel<Flash_fwd_kernel_traits<64, 128, 128, 4> >(Flash_fwd_params)",
    ),
    KernelSign(
        "matrix",
        r"gem[mv]|conv(?!ert)|[sh]\d*cudnn|cutlass|xmma|nvjet|[dw]grad|fprop|winograd|mat_?mul|marlin|fused_moe_kernel"
        r"|splitKreduce|^triton_(?:tem|b?mm)|^bmm_",
        "sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n_tilesize128x128x64",
    ),
    KernelSign(
        "elementwise",
        r"elementwise|pointwise|multi_tensor_apply|reduce_kernel|norm|bn_[fb]w|soft_?max|silu|gelu|relu|act_and_mul"
        r"|rotary|rope|dropout|pool|quant",
        "void at::native::vectorized_elementwise_kernel<4, at::native::FillFunctor<float> >(int)",
    ),
)
TRAINING_KERNELS = re.compile(r"(?i)backward|_bwd|[dw]grad|adam|multi_tensor_apply|\bsgd")

_PATTERNS = tuple((sign.kind, re.compile(sign.pattern, re.IGNORECASE)) for sign in KERNEL_SIGNS)


def class_of(name: str) -> KernelClass:
    start = name[:_SEARCHED_CHARACTERS]
    # FlashInfer's kernels for norms and sampling are not attention.
    return next((kind for kind, pattern in _PATTERNS if pattern.search(start.replace("flashinfer", ""))), "other")


def is_nccl(name: str) -> bool:
    """Also for the library that stands in for an unnamed kernel's name."""
    return name.removeprefix("void ").removeprefix("lib").startswith("nccl")
