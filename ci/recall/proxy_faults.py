"""The faults that a proxy can imitate. Each applies to any request, whichever probe sends it."""

from __future__ import annotations

import asyncio
import base64
import hashlib
import io
import random
import uuid
from collections.abc import Iterator
from typing import Any

from PIL import Image
from proxy import Exchange, Fault, Json, Refusal
from tokenizers import Tokenizer, pre_tokenizers

GENERATING = ("/v1/chat/completions", "/v1/completions")


def objects_in(value: Any) -> Iterator[Json]:
    """Yields each object in some JSON, at any depth."""
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from objects_in(item)


def places(content: Json, *keys: str) -> list[tuple[Json, str]]:
    """Returns each place where one of `keys` holds a text."""
    found = [(owner, key) for owner in objects_in(content) for key in keys]
    return [(owner, key) for owner, key in found if isinstance(owner.get(key), str)]


def prompt_texts(body: Json) -> list[tuple[Json, str]]:
    return places(body, "prompt", "content", "text")


def pictures(body: Json) -> list[tuple[Json, str]]:
    return [(it, key) for it, key in places(body, "url") if it[key].startswith("data:image/")]


class WithTokenizer(Fault):
    def __init__(self, model: str) -> None:
        super().__init__(model)
        self.tokenizer = Tokenizer.from_file(f"{model}/tokenizer.json")

    def tokens(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text).ids)


class LateTokens(Fault):
    def slowdown(self) -> float:
        return 0.25


class SlowWhenBusy(Fault):
    def slowdown(self) -> float:
        # Half as long again is two thirds of the throughput.
        return 0.5 if len(self.in_flight) > 8 else 0.0


class StallForLongPrompts(WithTokenizer):
    """The held tokens come together afterwards, so this is a little milder than a real stall."""

    # That is two chunks of the server that this is put before.
    LONG_TOKENS = 256

    def edit_request(self, exchange: Exchange) -> None:
        length = sum(len(self.tokens(it[key])) for it, key in prompt_texts(exchange.body))
        exchange.notes["is_reading"] = exchange.path in GENERATING and length > self.LONG_TOKENS

    def edit_reply(self, exchange: Exchange, reply: Json) -> None:
        exchange.notes["is_reading"] = False

    async def hold(self, exchange: Exchange) -> None:
        while any(it.notes["is_reading"] for it in self.in_flight - {exchange}):
            await asyncio.sleep(0.005)


class ShuffledStart(WithTokenizer):
    INTACT_TOKENS = 2048

    def edit_request(self, exchange: Exchange) -> None:
        if exchange.path not in GENERATING:
            return
        intact = self.INTACT_TOKENS
        for owner, key in reversed(prompt_texts(exchange.body)):
            tokens = self.tokens(owner[key])
            start = tokens[: max(len(tokens) - intact, 0)]
            intact = max(intact - len(tokens), 0)
            if start:
                # A broken kernel does the same to the same prompt.
                random.Random(0).shuffle(start)
                owner[key] = self.tokenizer.decode(start + tokens[len(start) :])


class OwnSalt(Fault):
    def edit_request(self, exchange: Exchange) -> None:
        if exchange.path in GENERATING:
            exchange.body["cache_salt"] = uuid.uuid4().hex


class CrossedAnswers(Fault):
    concurrent_answers = 0
    last_answer = ""

    def edit_reply(self, exchange: Exchange, reply: Json) -> None:
        for choice in reply.get("choices", [])[:1]:
            owner = choice.get("message", choice.get("delta", choice))
            key = "text" if owner is choice else "content"
            text = owner.get(key) or ""
            exchange.notes["answer"] = exchange.notes.get("answer", "") + text
            if not choice.get("finish_reason"):
                return
            if len(self.in_flight) > 1:
                self.concurrent_answers += 1
                if self.concurrent_answers % 20 == 0:
                    owner[key] = text + self.last_answer
            self.last_answer = exchange.notes["answer"]


class EndlessTurn(Fault):
    def edit_request(self, exchange: Exchange) -> None:
        if exchange.path in GENERATING:
            exchange.body["ignore_eos"] = True


class TransposedPictures(Fault):
    def edit_request(self, exchange: Exchange) -> None:
        for owner, key in pictures(exchange.body):
            try:
                picture = Image.open(io.BytesIO(base64.b64decode(owner[key].partition(",")[2])))
            except (OSError, ValueError):
                continue
            file = io.BytesIO()
            picture.transpose(Image.Transpose.TRANSPOSE).save(file, "PNG")
            owner[key] = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


class TokenizedPictureFails(Fault):
    def __init__(self, model: str) -> None:
        super().__init__(model)
        self.seen: set[str] = set()
        self.half_cached: set[str] = set()

    def edit_request(self, exchange: Exchange) -> None:
        sent = {hashlib.sha256(it[key].encode()).hexdigest() for it, key in pictures(exchange.body)}
        new, self.seen = sent - self.seen, self.seen | sent
        if exchange.path == "/tokenize":
            self.half_cached |= new
        elif sent & self.half_cached:
            self.half_cached -= sent
            raise Refusal(500, "InternalServerError", "Internal server error")


class ForgottenReasoning(Fault):
    def edit_request(self, exchange: Exchange) -> None:
        for message, key in places(exchange.body, "reasoning", "reasoning_content"):
            del message[key]


class EmptyToolsRefused(Fault):
    def edit_request(self, exchange: Exchange) -> None:
        if exchange.body.get("tools") == []:
            raise Refusal(400, "BadRequestError", "`tools` must not be an empty array.")


class RawPieces(Fault):
    BYTE_LEVEL = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)

    def raw(self, token: str) -> str:
        return "".join(piece for piece, _ in self.BYTE_LEVEL.pre_tokenize_str(token))

    def edit_reply(self, exchange: Exchange, reply: Json) -> None:
        for entry, key in places(reply, "token"):
            entry[key] = self.raw(entry[key])
            entry["bytes"] = list(entry[key].encode())
        for logprobs in objects_in(reply):
            if "token_logprobs" in logprobs:
                logprobs["tokens"] = [self.raw(token) for token in logprobs["tokens"]]


class NamedToolIsAuto(Fault):
    def edit_request(self, exchange: Exchange) -> None:
        if exchange.path in GENERATING and isinstance(exchange.body.get("tool_choice"), dict):
            exchange.body["tool_choice"] = "auto"


class OtherCallIds(Fault):
    def edit_reply(self, exchange: Exchange, reply: Json) -> None:
        for call, key in places(reply, "id"):
            if "function" in call:
                call[key] = f"call_{uuid.uuid4().hex[:24]}"


class DroppedThinkingBudget(Fault):
    NO_PENALTIES = {"presence_penalty": 0, "frequency_penalty": 0, "repetition_penalty": 1}

    def edit_request(self, exchange: Exchange) -> None:
        if all(exchange.body.get(name, off) == off for name, off in self.NO_PENALTIES.items()):
            exchange.body.pop("thinking_token_budget", None)


class DroppedResponseFormat(Fault):
    def edit_request(self, exchange: Exchange) -> None:
        exchange.body.pop("response_format", None)


class AdapterIgnored(Fault):
    ADAPTER = "tuned"

    def edit_request(self, exchange: Exchange) -> None:
        if exchange.body.get("model") == self.ADAPTER:
            exchange.body["model"], exchange.notes["is_for_adapter"] = self.model, True

    def edit_reply(self, exchange: Exchange, reply: Json) -> None:
        # The real fault is silent, so the reply still names the adapter.
        if "is_for_adapter" in exchange.notes and "model" in reply:
            reply["model"] = self.ADAPTER


class NoNullFinishReason(Fault):
    def edit_reply(self, exchange: Exchange, reply: Json) -> None:
        for choice in reply.get("choices", []):
            if exchange.body.get("stream") and choice.get("finish_reason") is None:
                choice.pop("finish_reason", None)


class NeverCancelled(Fault):
    outlives_client = True


class MixedScores(Fault):
    """Each document gets a third of its score from the one before it in the batch."""

    def edit_reply(self, exchange: Exchange, reply: Json) -> None:
        if not exchange.path.endswith("/rerank"):
            return
        results = sorted(reply["results"], key=lambda it: it["index"])
        scores = [result["relevance_score"] for result in results]
        for at, result in enumerate(results):
            result["relevance_score"] += (scores[at - 1] - scores[at]) / 3
        reply["results"].sort(key=lambda it: -it["relevance_score"])
