"""A healthy job: a twelve-layer transformer, fed from pinned memory, which reads its loss once a step."""

import argparse
import itertools

from sim.gpu import Gpu

LAYERS = 12
BATCH_BYTES = 128 * 3 * 224 * 224 * 4

# Name, microseconds, grid, block.
LAYER_NORM = (
    "_ZN2at6native12_GLOBAL__N_128vectorized_layer_norm_kernelIffEEviT0_PKT_S6_S6_PS3_S7_PS4_",
    90, 25216, 128,
)  # fmt: skip
GEMM = ("ampere_bf16_s16816gemm_bf16_128x128_ldg8_f2f_stages_32x5_tn", 420, 1182, 128)
GEMM_BACKWARD = ("ampere_bf16_s16816gemm_bf16_256x128_ldg8_f2f_stages_64x3_nt", 480, 591, 256)
ATTENTION = (
    "_ZN13pytorch_flash16flash_fwd_kernelI23Flash_fwd_kernel_traitsILi64ELi128ELi128ELi4EEEEvNS_16Flash_fwd_paramsE",
    380, 3072, 128,
)  # fmt: skip
ATTENTION_BACKWARD = (
    "_ZN13pytorch_flash16flash_bwd_kernelI23Flash_bwd_kernel_traitsILi64ELi128ELi128ELi8EEEEvNS_16Flash_bwd_paramsE",
    820, 3072, 256,
)  # fmt: skip
ELEMENTWISE = "_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_{}ESt5arrayIPcLm3EEEEviT0_T1_"
ADD = (ELEMENTWISE.format("15CUDAFunctor_addIfE"), 60, 18912, 128)
GELU = (ELEMENTWISE.format("11GeluFunctorIfE"), 130, 75648, 128)
GELU_BACKWARD = (ELEMENTWISE.format("19GeluBackwardFunctorIfE"), 190, 75648, 128)
LOSS = ("_ZN2at6native13reduce_kernelILi512ELi1ENS0_8ReduceOpIfNS0_7MeanOpsIffffEEjfLi4EEEEEvT1_", 25, 1, 512)
ADAM = (
    "_ZN2at6native25multi_tensor_apply_kernelINS0_18TensorListMetadataILi4EEENS0_20FusedAdamMathFunctorIfEEEEvT_T0_",
    310, 320, 512,
)  # fmt: skip

FORWARD = (LAYER_NORM, GEMM, ATTENTION, GEMM, ADD, LAYER_NORM, GEMM, GELU, GEMM, ADD)
BACKWARD = (*[GEMM_BACKWARD] * 2, GELU_BACKWARD, *[GEMM_BACKWARD] * 2, ADD, ATTENTION_BACKWARD, GEMM_BACKWARD, ADD)


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("training", description=__doc__)
    parser.add_argument("--steps", type=int, help="default: until stopped")
    steps = parser.parse_args(arguments).steps

    gpu = Gpu()
    forward = [gpu.kernel(*kernel) for kernel in (*FORWARD * LAYERS, LOSS)]
    backward = [gpu.kernel(*kernel) for kernel in (*BACKWARD * LAYERS, *[ADAM] * 6)]
    weights, gradients = gpu.allocate(6 << 30), gpu.allocate(2 << 30)
    activations = gpu.allocate(34 << 30)
    batch, loss = gpu.allocate_pinned(BATCH_BYTES), gpu.allocate_pinned(4)
    print("ready", flush=True)

    for step in itertools.islice(itertools.count(1), steps):
        # Two crops of each image. Copies are not utilisation, so these and the gaps keep it under 100%.
        for _ in range(2):
            gpu.upload(activations, batch, BATCH_BYTES)
        for launch in forward:
            launch()
        gpu.zero(gradients, 2 << 30)
        for launch in backward:
            launch()
        gpu.download(loss, weights, 4)
        gpu.synchronize()
        if step % 50 == 0:
            # Data loaders pin a buffer that is already pinned, and ignore the error.
            gpu.driver.cuMemHostRegister_v2(batch, BATCH_BYTES, 0)
        if step % 500 == 0:
            print(f"step {step}", flush=True)
