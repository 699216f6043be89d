"""A vLLM plugin with the faults that a proxy cannot imitate well.

The file that RECALL_SWITCH names says which fault is on, so that one server can have several in turn.
"""

from __future__ import annotations

import os
import threading
from pathlib import Path
from typing import Any

REQUESTS_BEFORE_FREEZE = 300
BYTES_A_PICTURE = 20_000_000


def current_fault() -> str:
    return Path(os.environ["RECALL_SWITCH"]).read_text()


def register() -> None:
    patch_scheduler()
    patch_logits()


def patch_scheduler() -> None:
    from vllm.v1.core.sched.scheduler import Scheduler

    real_add_request, real_schedule = Scheduler.add_request, Scheduler.schedule
    kept: dict[str, bytes] = {}
    requests = 0

    def add_request(self: Any, request: Any) -> None:
        nonlocal requests
        requests += 1
        fault = current_fault()
        if fault == "freeze" and requests > REQUESTS_BEFORE_FREEZE:
            threading.Event().wait()
        if fault == "picture-leak":
            for picture in request.mm_features or []:
                # Pages of zeros would never become resident.
                kept[picture.identifier] = b"x" * BYTES_A_PICTURE
        real_add_request(self, request)

    def schedule(self: Any, *arguments: Any, **options: Any) -> Any:
        half_read = {request.request_id for request in self.running if request.is_prefill_chunk}
        step = real_schedule(self, *arguments, **options)
        fault = current_fault()
        if fault == "second-chunk" and half_read & step.num_scheduled_tokens.keys():
            raise RuntimeError("shape mismatch in a prompt's second chunk")
        if fault == "full-batch" and len(self.running) == self.max_num_running_reqs:
            raise IndexError("index out of bounds, since the batch is full")
        return step

    Scheduler.add_request, Scheduler.schedule = add_request, schedule


def patch_logits() -> None:
    import torch
    from vllm.model_executor.layers.logits_processor import LogitsProcessor

    real_forward = LogitsProcessor.forward
    # The server's own random numbers must stay as they are.
    chance = torch.Generator().manual_seed(0)

    def forward(self: Any, *arguments: Any, **options: Any) -> Any:
        logits = real_forward(self, *arguments, **options)
        fault, _, size = current_fault().partition("-")
        if fault == "noise" and logits is not None:
            return logits + float(size) * torch.randn(logits.shape, generator=chance)
        return logits

    LogitsProcessor.forward = forward
