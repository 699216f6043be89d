"""vLLM's CPU platform, for a build that has only AVX2 kernels and no Triton."""

import torch
from vllm.platforms.cpu import CpuPlatform
from vllm.platforms.interface import CpuArchEnum

# vLLM picks kernels by asking torch about the processor, and these kernels were not built.
for feature in ("avx512", "avx512_bf16", "amx_tile", "amx_fp16"):
    setattr(torch.cpu, f"_is_{feature}_supported", lambda: False)


class Avx2Platform(CpuPlatform):  # type: ignore[misc]
    @classmethod
    def get_cpu_architecture(cls) -> CpuArchEnum:
        # On x86 vLLM demands triton-cpu, which is not on PyPI. Elsewhere it needs no Triton.
        return CpuArchEnum.OTHER
