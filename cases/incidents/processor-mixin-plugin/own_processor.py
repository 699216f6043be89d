"""Makes whisper-tiny a model that brings its own processor, as plugin models do.

`python -m own_processor FOLDER` writes a copy of the model whose files name a tokenizer as its
processor. The plugin has vLLM's Whisper code ask for the right class, so only vLLM's generic
warm-up is misled.
"""

import functools
import json
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any


def register() -> None:
    from transformers import WhisperProcessor
    from vllm.model_executor.models import whisper
    from vllm.transformers_utils.processor import cached_processor_from_config

    def get_hf_processor(self: Any, **kwargs: object) -> Any:
        return self.ctx.get_hf_processor(WhisperProcessor, **kwargs)

    whisper.WhisperProcessingInfo.get_hf_processor = get_hf_processor
    whisper.cached_processor_from_config = functools.partial(
        cached_processor_from_config, processor_cls=WhisperProcessor
    )


def write_model(folder: Path) -> None:
    from huggingface_hub import snapshot_download

    original = snapshot_download(
        "openai/whisper-tiny", allow_patterns=["*.json", "*.txt", "model.safetensors"]
    )
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        copy = Path(scratch, "model")
        ignored = shutil.ignore_patterns("*.bin", "*.h5", "*.msgpack")
        shutil.copytree(original, copy, ignore=ignored)
        settings = copy / "preprocessor_config.json"
        misleading = json.loads(settings.read_text()) | {"processor_class": "WhisperTokenizerFast"}
        settings.write_text(json.dumps(misleading))
        copy.rename(folder)


if __name__ == "__main__" and not Path(sys.argv[1]).exists():
    write_model(Path(sys.argv[1]))
