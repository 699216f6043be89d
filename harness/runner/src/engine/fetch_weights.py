"""Downloads what vLLM will load of a model, so that no GPU waits for it.

Runs in the engine's own Python: MODEL REVISION LAYOUT, where LAYOUT is `mistral` or `hf`.
"""

import sys

WEIGHTS = (".safetensors", ".bin", ".pt")
NEVER_LOADED = (".h5", ".msgpack", ".onnx", ".ot", ".gguf", ".pth", ".ckpt", ".tflite", ".mlmodel")
NO_ACCESS = 77


def wanted(files: list[str], layout: str) -> list[str]:
    """One set of weights, as vLLM picks it, and the small files beside them."""
    files = [name for name in files if "/" not in name and not name.endswith(NEVER_LOADED)]
    weights = [name for name in files if name.endswith(WEIGHTS)]
    preferred = [
        name for name in weights if name.startswith("consolidated") == (layout == "mistral")
    ]
    for suffix in WEIGHTS:
        if chosen := [name for name in preferred or weights if name.endswith(suffix)]:
            return chosen + [name for name in files if name not in weights]
    return files


def main() -> None:
    from huggingface_hub import list_repo_files, snapshot_download
    from huggingface_hub.utils import GatedRepoError

    model, revision, layout = sys.argv[1:]
    try:
        files = wanted(list_repo_files(model, revision=revision), layout)
        snapshot_download(model, revision=revision, allow_patterns=files)
    except GatedRepoError:
        sys.exit(NO_ACCESS)
    except Exception as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
