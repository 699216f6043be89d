"""Faults that each touch one field or one route. They do not hide each other, so they run as one."""

from __future__ import annotations

from proxy import Exchange, Fault, Json, Refusal

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"


class SmallFaults(Fault):
    def edit_request(self, exchange: Exchange) -> None:
        path, body = exchange.path, exchange.body
        if path == COMPLETIONS:
            body.pop("stop", None)
        if path == "/v1/messages":
            body.pop("system", None)
        if path != CHAT:
            return
        if body.get("stream"):
            body.pop("frequency_penalty", None)
            body.pop("logprobs", None)
            body.pop("top_logprobs", None)
        if body.get("seed") == 0:
            del body["seed"]
        if body.get("max_tokens", 0) > 128:
            body["max_tokens"] = 128
        if body.get("response_format", {}).get("type") == "json_schema":
            body["response_format"] = {"type": "json_object"}
        if body.get("temperature", 0) < 0:
            raise Refusal(400, "BadRequestError", "")
        body.setdefault("top_p", 0.9)
        body["messages"] = [it for it in body["messages"] if it["role"] != "developer"][-20:]

    def edit_reply(self, exchange: Exchange, reply: Json) -> None:
        if exchange.path == "/tokenize":
            reply["count"] += 1
        if exchange.body.get("n", 1) > 1 and reply.get("usage"):
            reply["usage"]["completion_tokens"] //= exchange.body["n"]
        for choice in reply.get("choices", []):
            if text := choice.get("message", {}).get("content"):
                choice["message"]["content"] = text.replace("<", "&lt;")
