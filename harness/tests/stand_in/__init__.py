"""A stand-in for `vllm serve` that boots in a moment and breaks on demand.

    python3 harness/tests/stand_in [serve] MODEL --host HOST --port PORT [ARGS]

It replays boot.log, which a real vLLM wrote, and then serves the routes that warmcheck uses. It
knows the clips of audio-samples and the colour of the pictures in cases/images. Of vLLM's flags it
obeys --api-key (or VLLM_API_KEY), --served-model-name, --max-num-seqs and --pooler-config, and
logs the rest.

Variables, each beginning with STAND_IN_:

    VERSION                 the version that it logs and serves; empty logs none
    BOOT_SECONDS            how long the boot takes
    BOOT_LOG                text logged before the ready line
    REPLACE                 old=>new, applied to the replayed log; one rule a line
    REQUEST_LOG             text logged on every POST
    FIRST_REQUEST_LOG       text logged on the first POST alone
    LATE_LOG                text logged a fifth of a second after every POST
    STOP_LOG                text logged on SIGTERM
    ANSWER                  the answer to every question and clip
    ANSWERS                 answers to the requests in turn, parted by |; the last one stays
    RUNNER_UP               WORD=LEAD: the second choice for each token, and how far it is behind
    RENAME                  old=>new, applied to each JSON reply
    VECTOR_NOISE            how far vectors and scores are moved; 0.001 is like rounding
    FIRST_REQUEST_SECONDS   how long the model takes over its first request
    REQUEST_SECONDS         how long it takes over the others
    TOKEN_SECONDS           how long each further token takes
    CONTEXT                 the most tokens in a request, as /v1/models says
    SERVES                  a comma list of the only routes that take a POST
    ACCEPTED_PERCENT        it drafts 100 tokens for each request, and this many are accepted
    MOST_IN_FLIGHT          the faults die-on-request and freeze strike only above this load
    LEAK_MB                 memory that each request takes for good, up to LEAK_UNTIL_MB if that is set
    HEADER                  NAME: VALUE, without which every route answers 401, as a gateway does
    RECORD                  a file that gets a JSON line at start and at exit
    REQUESTS                a file that gets a JSON line for each POST
    UNKNOWN_FLAGS           flags to refuse as argparse does, parted by commas or spaces
    FAULT                   a comma list of the faults below

Faults of the process:

    crash-at-boot           logs a traceback and exits 1
    exit-0-at-boot          exits 0 halfway through the boot
    hang-at-boot            repeats one line for ever
    slow-progress           shows a progress bar that advances for BOOT_SECONDS
    builds-kernel           logs that FlashInfer builds a kernel, and writes files for BOOT_SECONDS
    no-gpu                  dies as vLLM does when it finds no GPU
    die-on-request          logs that the engine died, answers with an error and exits 0
    freeze                  /health stays 200, while requests hang and the counters stand still
    ignore-sigterm          has to be killed
    broken-by-chat          after a chat request, every clip gets HTTP 500
    health-500              /health logs an exception and answers 500
    slow-health             the body of /health comes after its header, and a hang-up is logged
    endless-metrics         /metrics never ends
    no-start-line           the log is redirected before the server starts
    closes-log              the log is redirected at the first POST
    child                   starts a child that outlives it, as EngineCore does

Faults of the answers:

    empty, loop, garbage    such an answer to everything
    mixes-up-batch          each input of a batch gets the vector of the next
    blind                   every picture is red
    error-under-200         an error body with HTTP 200, as for a route that the model lacks
    stream-drops-word       streams and realtime deltas lack their last word
    completion-drops-word   a streamed completion lacks its first word
    stream-error            an error frame or event after the first word
    stream-cut              no [DONE], and no transcription.done
    no-tool-call            talks about the tool and does not call it
    ignores-silently        logs no ignored field, as 0.35, and lists the known in /openapi.json
    no-tokenize             has no /tokenize
    drops-requests          every seventh POST on a connection that was kept gets no answer
    merges-tokens           from the fourth request on, a frame holds four tokens
    no-usage                streams do not say how many tokens they had
    refuses-logprobs        logs and answers a request for logprobs as --max-logprobs 0 does
    no-logprobs             gives none
    no-realtime             refuses the WebSocket, as a version without the route does
"""

from .process import main

__all__ = ["main"]
