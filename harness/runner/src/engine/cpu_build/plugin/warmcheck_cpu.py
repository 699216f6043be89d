"""The plugin's entry point. vLLM calls it before its own platforms can be imported."""

import os


def register() -> str:
    # vLLM has no rule for binding threads on an unknown architecture.
    os.environ.setdefault("VLLM_CPU_OMP_THREADS_BIND", "nobind")
    return "warmcheck_cpu_platform.Avx2Platform"
