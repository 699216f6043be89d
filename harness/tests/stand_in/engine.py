"""The time that generation takes, its counters, and its ways to die."""

from __future__ import annotations

import threading
import time

from . import logs
from .model import Refusal
from .settings import has_fault, seconds, variable

STEP_SECONDS = 0.02
DEAD = "EngineCore encountered an issue. See stack trace (above) for the root cause."


class EngineDeadError(Exception):
    pass


class Engine:
    def __init__(self, max_num_seqs: int) -> None:
        self.lock = threading.Lock()
        self.slots = threading.Semaphore(max_num_seqs)
        self.leaked: list[bytes] = []
        self.arrived = 0
        self.started = 0
        self.finished = 0
        self.steps = 0
        self.dead = False

    def is_overloaded(self) -> bool:
        most = variable("MOST_IN_FLIGHT")
        return not most or self.arrived - self.finished > int(most)

    def generate(self) -> None:
        """Takes as long as one request would."""
        if has_fault("freeze") and self.is_overloaded():
            threading.Event().wait()
        if has_fault("die-on-request") and (self.dead or self.is_overloaded()):
            self.die()
        megabytes = seconds("LEAK_MB")
        if megabytes and len(self.leaked) * megabytes < float(variable("LEAK_UNTIL_MB", "2000")):
            self.leaked.append(b"x" * int(megabytes * 1e6))
        with self.slots:
            self.work()

    def work(self) -> None:
        with self.lock:
            self.started += 1
            is_first = self.started == 1 and variable("FIRST_REQUEST_SECONDS")
        end = time.monotonic() + seconds("FIRST_REQUEST_SECONDS" if is_first else "REQUEST_SECONDS")
        while (left := end - time.monotonic()) > 0:
            self.steps += 1
            time.sleep(min(left, STEP_SECONDS))
        with self.lock:
            self.steps += 1
            self.finished += 1

    def die(self) -> None:
        self.dead = True
        died = "Engine core proc EngineCore_DP0 died unexpectedly, shutting down client."
        logs.log("ERROR", "core_client.py:610", died)
        failed = "AsyncLLM output_handler failed.\n" + logs.traceback_of(EngineDeadError(DEAD))
        logs.log("ERROR", "async_llm.py:546", failed)
        raise Refusal(500, "InternalServerError", DEAD)

    def metrics(self, model: str) -> str:
        values = {
            "num_requests_running": self.started - self.finished,
            "num_requests_waiting": 0,
            "prompt_tokens_total": self.started,
            "generation_tokens_total": self.steps,
            "iteration_tokens_total_count": self.steps,
            "request_success_total": self.finished,
        }
        if accepted := variable("ACCEPTED_PERCENT"):
            values["spec_decode_num_draft_tokens_total"] = 100 * self.finished
            values["spec_decode_num_accepted_tokens_total"] = int(accepted) * self.finished
        labels = f'{{engine="0",model_name="{model}"}}'
        return "".join(f"vllm:{name}{labels} {value:.1f}\n" for name, value in values.items())
