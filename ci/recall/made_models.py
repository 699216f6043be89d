"""Makes the models that some faults need, and that no small published model provides."""

from __future__ import annotations

import itertools
import json
import random
import string
import struct
from pathlib import Path
from typing import Any

# SmolLM2 has no use for these two tokens in a chat.
THINKING_MARKERS = {"<jupyter_script>": "<think>", "<empty_output>": "</think>"}
THINKING_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n"
    "{% set thought = message.reasoning or message.reasoning_content %}"
    "{% if thought %}<think>{{ thought }}</think>{% endif %}"
    "{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n"
    "{% if enable_thinking is not false %}<think>Let me think it through, step by step."
    "{% endif %}{% endif %}"
)
ADAPTER_RANK = 8
PLAIN_TEMPLATE = (
    "{% for message in messages %}{{ message.role }}: {{ message.content }} {% endfor %}"
)


def write_json(folder: Path, **files: dict[str, Any]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))


def thinker(smollm2: Path, folder: Path) -> Path:
    """Returns SmolLM2 with a template that makes it think, and with a LoRA adapter in `adapter`."""

    def with_markers(name: str, added_tokens: str) -> Any:
        text = (smollm2 / name).read_text()
        for unused, marker in THINKING_MARKERS.items():
            text = text.replace(unused, marker)
        content = json.loads(text)
        added = content[added_tokens]
        for token in added.values() if isinstance(added, dict) else added:
            # A special token would be dropped before the parser sees it.
            token["special"] &= token["content"] not in THINKING_MARKERS.values()
        return content

    settings = with_markers("tokenizer_config.json", "added_tokens_decoder")
    write_json(
        folder,
        tokenizer=with_markers("tokenizer.json", "added_tokens"),
        tokenizer_config={**settings, "chat_template": THINKING_TEMPLATE},
    )
    for name in ("config.json", "generation_config.json", "model.safetensors"):
        (folder / name).unlink(missing_ok=True)
        (folder / name).symlink_to(smollm2 / name)
    write_adapter(json.loads((smollm2 / "config.json").read_text()), folder / "adapter")
    return folder


def write_adapter(config: dict[str, Any], folder: Path) -> None:
    """Writes a random adapter, which changes the model's answers and leaves them readable."""
    settings = {"r": ADAPTER_RANK, "lora_alpha": ADAPTER_RANK, "target_modules": ["o_proj"]}
    write_json(folder, adapter_config={"peft_type": "LORA", **settings})
    chance, width = random.Random(0), config["hidden_size"]
    shapes = {"A": [ADAPTER_RANK, width], "B": [width, ADAPTER_RANK]}
    header, data = {}, b""
    for layer, (half, shape) in itertools.product(
        range(config["num_hidden_layers"]), shapes.items()
    ):
        values = [chance.gauss(0, 0.1) for _ in range(ADAPTER_RANK * width)]
        start, data = len(data), data + struct.pack(f"<{len(values)}f", *values)
        name = f"base_model.model.model.layers.{layer}.self_attn.o_proj.lora_{half}.weight"
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [start, len(data)]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    (folder / "adapter_model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)


def padded_llama(folder: Path) -> Path:
    """Returns a Llama without weights, whose last id lies beyond its Metaspace tokenizer."""
    special = ["<unk>", "<s>", "</s>"]
    # In a small vocabulary, any request for logprobs could meet the last id by chance.
    syllables = [
        "".join(letters) for letters in itertools.product(string.ascii_lowercase, repeat=3)
    ]
    pieces = [*special, "▁", *string.printable.replace(" ", ""), *syllables]
    metaspace = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"}
    vocabulary = {piece: number for number, piece in enumerate(pieces)}
    write_json(
        folder,
        tokenizer={
            "version": "1.0",
            "added_tokens": [],
            "pre_tokenizer": metaspace,
            "decoder": metaspace,
            "model": {"type": "BPE", "unk_token": "<unk>", "vocab": vocabulary, "merges": []},
        },
        tokenizer_config={
            "tokenizer_class": "PreTrainedTokenizerFast",
            **dict(zip(("unk_token", "bos_token", "eos_token"), special)),
            "chat_template": PLAIN_TEMPLATE,
        },
        config={
            "architectures": ["LlamaForCausalLM"],
            "model_type": "llama",
            "vocab_size": len(pieces) + 1,
            "hidden_size": 128,
            "intermediate_size": 256,
            "num_hidden_layers": 2,
            "num_attention_heads": 2,
            "max_position_embeddings": 2048,
        },
    )
    return folder
