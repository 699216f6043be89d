"""The faults, and the claim that must name each."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum

from deployments import (
    CHAT,
    CHUNKED,
    EMBEDDINGS,
    PADDED,
    PICTURES,
    RERANKER,
    SPEECH,
    THINKER,
    Deployment,
)

HEALTHY = "healthy"


class Sides(IntEnum):
    """Where an injected fault's two sides come from. Rows run in this order, which saves boots."""

    # OLD is a stored run, and NEW is a proxy before the server that is running already.
    SHARED = 1
    # Both are such proxies. A loss of speed is confirmed on further boots, which a stored run lacks.
    TIMED = 2
    # OLD is a stored run, and NEW boots a server for the fault to kill.
    NEW_BOOTS = 3
    # warmcheck sees the memory only of a server that it has started.
    BOTH_BOOT = 4


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    deployment: Deployment
    # What --quick passes to --probes.
    probes: str
    # A pattern for "SUBJECT NAME | WHY" of a claim. Without one, the comparison must be green.
    named_by: str | None
    # The name of a class in proxy_faults.py or small_faults.py, or of a fault in engine_faults.py.
    fault: str = HEALTHY
    sides: Sides = Sides.SHARED
    # A real fault has these engines in place of `fault`: the good one, and the bad one.
    engines: tuple[str, str] | None = None

    @property
    def kind(self) -> str:
        return {"i": "injected", "s": "small", "r": "real"}.get(self.name[0], self.name)

    @property
    def fault_number(self) -> str:
        return self.name.split(".")[0]


def death(cause: str) -> str:
    """Whichever probe first meets such a fault kills the server, and the report must name it."""
    return rf"^probe \w+: the server survives \| .*{cause}"


def small(name: str, title: str, named_by: str) -> Row:
    probes = "prompt,stream,accepted,defaults,dialects,schema,refusals,logprobs"
    return Row(name, title, CHAT, probes, f"^probe {named_by}", "SmallFaults")


# fmt: off
ROWS = [
    Row("control", "The proxy and the plugin change nothing", CHAT, "stream", None),

    Row("i1", "Each token comes 25% later", CHAT, "speed",
        "^probe speed: the time (for each token|of a request), alone", "LateTokens", Sides.TIMED),
    Row("i2", "Throughput falls by a third, only above eight in flight", CHAT, "speed",
        "^probe speed: .*requests at once", "SlowWhenBusy", Sides.TIMED),
    Row("i3", "Decoding stalls while a long prompt is being read", CHUNKED, "speed",
        "^probe speed: .*beside a (long )?prompt", "StallForLongPrompts", Sides.TIMED),
    Row("i4", "Tokens before the last 2,048 are shuffled", CHAT, "long",
        "^probe long: (the model no longer finds|answers)", "ShuffledStart"),
    Row("i5", "The engine raises on a prompt's second chunk", CHAT, "long",
        death("second chunk"), "second-chunk", Sides.NEW_BOOTS),
    Row("i6", "Each request gets its own cache_salt", CHAT, "long",
        "^probe long: the prefix cache does not serve", "OwnSalt"),
    Row("i7", "The engine dies when the batch is first full", CHAT, "burst",
        death("batch is full"), "full-batch", Sides.NEW_BOOTS),
    # On a CPU, only a model this small gets that many requests from one probe.
    Row("i8", "The engine freezes after 300 requests, while /health says 200", RERANKER, "burst",
        death("the engine is frozen"), "freeze", Sides.NEW_BOOTS),
    Row("i9", "One concurrent answer in twenty ends with another request's text", CHAT, "burst",
        "^probe burst: in a burst, an answer holds", "CrossedAnswers"),
    Row("i10", "20 MB is kept for each new picture", PICTURES, "pictures",
        "^probe (pictures|burst): .*memory", "picture-leak", Sides.BOTH_BOOT),
    Row("i11.1", "Noise of 0.03 in the logits, which is rounding", CHAT, "fingerprint",
        None, "noise-0.03"),
    Row("i11.2", "Noise of 0.5 in the logits", CHAT, "fingerprint",
        "^probe fingerprint: (answers \\||the mean loss|small tasks)", "noise-0.5"),
    Row("i11.3", "Noise of 2 in the logits", CHAT, "fingerprint",
        "^probe fingerprint: (answers \\||the mean loss|small tasks)", "noise-2"),
    Row("i12", "The end-of-turn token no longer stops an answer", CHAT, "fingerprint",
        "^probe fingerprint: answers that end by themselves", "EndlessTurn"),
    Row("i13", "Pictures are transposed", PICTURES, "pictures",
        "^probe pictures: answers", "TransposedPictures"),
    Row("i14", "A picture fails once after it was tokenized", PICTURES, "pictures",
        "^probe pictures: .*sent to /tokenize first fails", "TokenizedPictureFails"),
    Row("i15", "Reasoning is removed from earlier turns", THINKER, "prompt",
        "^probe prompt: .*earlier reasoning", "ForgottenReasoning"),
    Row("i16", "An empty tools gets a 400", CHAT, "accepted",
        "^probe accepted: .*an empty `tools` is refused", "EmptyToolsRefused"),
    Row("i17", "Logprob tokens and bytes are the tokenizer's raw pieces", CHAT, "logprobs",
        "^probe logprobs: the (bytes|tokens) in .* do not spell", "RawPieces"),
    Row("i18", "A named tool_choice is treated as auto", CHAT, "tools",
        "^probe tools: .*a named tool gets no call", "NamedToolIsAuto"),
    Row("i19", "Tool-call ids take another form", CHAT, "tools",
        "^probe tools: the form of the call's id", "OtherCallIds"),
    Row("i20", "thinking_token_budget is dropped unless a penalty is set", THINKER, "reasoning",
        "^probe reasoning: `thinking_token_budget` has no effect", "DroppedThinkingBudget"),
    Row("i21", "response_format is dropped", CHAT, "schema",
        "^probe schema: an answer does not obey .*`response_format`", "DroppedResponseFormat"),
    Row("i22", "A request for an adapter is served by the base model", THINKER, "adapters",
        "^probe adapters: .*answers exactly as the base model", "AdapterIgnored"),
    Row("i23", "Stream chunks lose their null finish_reason", CHAT, "stream",
        "^probe stream: .*lost finish_reason", "NoNullFinishReason"),
    Row("i24", "A request goes on after its client has left", CHAT, "cancel",
        "^probe cancel: .*whose clients have left", "NeverCancelled"),
    Row("i25", "Rerank scores are wrong in a batch, and right alone", RERANKER, "vectors",
        "^probe vectors: documents get other scores in a batch", "MixedScores"),

    small("s1", "Completions ignore stop", "stream: a stop string does not cut.*completion"),
    small("s2", "/v1/messages drops the system prompt", "dialects: the prompt tokens.*/messages"),
    small("s3", "Streams ignore frequency_penalty", "accepted: `frequency_penalty` has no.*stream"),
    small("s4", "Streams lose their logprobs", "logprobs: a chat has no logprob for each token"),
    small("s5", "A seed of 0 is taken for none", "stream: the same seed gives another answer"),
    small("s6", "max_tokens is capped at 128", "stream: .*long stream ends early"),
    small("s7", "A JSON schema becomes any JSON", "schema: an answer does not obey a JSON schema"),
    small("s8", "An error has no message", "refusals: the error for .*lost its message"),
    small("s9", "top_p is 0.9 by default", "defaults: a `top_p`"),
    small("s10", "Developer turns are dropped", "prompt: .*a developer role"),
    small("s11", "Only the last 20 turns are kept", "prompt: .*a long history"),
    small("s12", "/tokenize counts one too many", "prompt: the count from /tokenize"),
    small("s13", "Usage counts one choice of several", "stream: the usage does not count every"),
    small("s14", "A reply is escaped as HTML", "stream: odd characters do not arrive"),

    # A bug that a release fixed is compared backwards.
    Row("r1", "Logprobs of an id beyond the tokenizer end the output loop", PADDED, "logprobs",
        death("TypeError"), engines=("0.14.1", "0.35.0")),
    Row("r2", "Every route gets a 500 with FastAPI 0.137.0", CHAT, "access",
        "^(boot|serving) .*(500|AttributeError)", engines=("0.14.1", "new-fastapi")),
    Row("r3", "Five stop strings are refused", CHAT, "accepted",
        "^probe accepted: .*five stop strings is refused", engines=("0.14.1", "0.35.0")),
    Row("r4", "A picture with mm_processor_kwargs is refused", PICTURES, "pictures",
        "^probe pictures: .*`mm_processor_kwargs` is refused", engines=("0.14.1", "0.35.0")),
    Row("r5", "A clip of 610 seconds is refused", SPEECH, "audio",
        "^probe audio: .*over ten minutes is refused", engines=("0.14.1", "0.35.0")),
    Row("r6", "guided_choice and guided_json get free text", CHAT, "accepted",
        "^probe accepted: `guided_(choice|json)` .*has no effect", engines=("0.9.2", "0.14.1")),
    Row("r7", "A picture fails once after its tokens were counted", PICTURES, "pictures",
        "^probe pictures: .*counted first fails", engines=("0.36.0", "0.35.0")),
    Row("r8", "truncation_side cuts off the closing special token", EMBEDDINGS, "vectors",
        "^probe vectors: `truncation_side` right gives another", engines=("0.36.0", "0.35.0")),
    Row("r9", "A top_k of 2 to the 64th gets a 500", CHAT, "refusals",
        "^probe refusals: .*2 to the 64th gets no 4xx", engines=("0.36.0", "0.35.0")),
    Row("r10", "The first event of a streamed message has no type or role", CHAT, "dialects",
        r"^probe dialects: .*a stream of /v1/messages: lost .*message\.(type|role)",
        engines=("0.35.0", "0.14.1")),
]
# fmt: on
