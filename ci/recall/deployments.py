"""The servers that the faults are put before. Each is one line of `vllm serve`."""

from __future__ import annotations

import os
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Callable

import made_models

VARIABLES = {"VLLM_CPU_KVCACHE_SPACE": "1", "VLLM_HOST_IP": "127.0.0.1"}
ON_THE_CPU = "--enforce-eager --dtype float32"


@dataclass(frozen=True)
class Deployment:
    name: str
    # Returns the model's folder. It is given a folder in which it may make one.
    model: Callable[[Path], Path]
    # `{model}` stands for the model's folder.
    flags: str = ""
    # With --quick, one probe would get the budget of all. This is near its usual share.
    quick_budget: str = "30s"

    def arguments(self, folder: Path) -> list[str]:
        """Returns what follows `vllm serve`."""
        model = str(self.model(folder))
        flags = shlex.split(f"{ON_THE_CPU} {self.flags}")
        return [model, *(flag.replace("{model}", model) for flag in flags)]

    def script(self, folder: Path) -> str:
        """Returns the line that a user would give to `import`."""
        variables = " ".join(f"{name}={value}" for name, value in VARIABLES.items())
        return f"{variables} vllm serve {shlex.join(self.arguments(folder))}\n"


def fetched(variable: str) -> Callable[[Path], Path]:
    return lambda _: Path(os.environ[variable])


CHAT = Deployment(
    "chat",
    fetched("SMOLLM2_MODEL"),
    "--max-model-len 4096 --max-num-seqs 32 --enable-auto-tool-choice --tool-call-parser hermes",
)
# A prompt that is read in one chunk stalls a healthy server too.
CHUNKED = Deployment(
    "chunked",
    fetched("SMOLLM2_MODEL"),
    "--max-model-len 4096 --max-num-seqs 32 --max-num-batched-tokens 128",
)
THINKER = Deployment(
    "thinker",
    lambda folder: made_models.thinker(Path(os.environ["SMOLLM2_MODEL"]), folder),
    "--max-model-len 4096 --max-num-seqs 32 --reasoning-parser qwen3"
    " --enable-lora --lora-modules tuned={model}/adapter",
)
PADDED = Deployment("padded", made_models.padded_llama, "--load-format dummy")
PICTURES = Deployment(
    "pictures",
    fetched("SMOLVLM_MODEL"),
    """--max-model-len 2048 --max-num-seqs 32 --limit-mm-per-prompt '{"image":2}'
    --mm-processor-kwargs '{"size":{"longest_edge":512}}'""",
    quick_budget="40s",
)
SPEECH = Deployment("speech", fetched("WHISPER_TINY_MODEL"), quick_budget="90s")
EMBEDDINGS = Deployment("embeddings", fetched("MINILM_MODEL"))
RERANKER = Deployment("reranker", fetched("RERANKER_MODEL"))
