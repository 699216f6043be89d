//! The lines that mark a server's way from launch to exit.

use model::BootPhase::{self, *};

use super::table::{Table, row};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LogEvent {
    Launch,
    Enter(BootPhase),
    /// FlashInfer compiles a kernel, and hides its compilers' output.
    BuildsKernel,
    /// The served model has a processor for pictures or sound.
    HasProcessor,
    /// vLLM announces its HTTP server. This is the last line of a boot where uvicorn is quiet.
    ServerStart,
    Routes,
    Ready,
    Answered,
    AnsweredBadly,
    Statistics,
    /// The server logs this even when its engine is stuck.
    Waiting,
    /// Someone asked the server to stop.
    Stop,
    /// The server is cleaning up, which follows both a stop and a death.
    Teardown,
}
use LogEvent::*;

impl LogEvent {
    /// Returns true if a stuck server would go on logging this event.
    pub fn is_routine(self) -> bool {
        matches!(self, Answered | AnsweredBadly | Statistics | Waiting)
    }
}

#[rustfmt::skip]
pub static EVENTS: Table<LogEvent> = Table::of_starts(&[
    row(Answered, r#"^\S* ?- "[A-Z]+ \S+ HTTP/[\d.]+" [234]"#, r#"127.0.0.1:4 - "GET /health HTTP/1.1" 200 OK"#),
    row(AnsweredBadly, r#"^\S* ?- "[A-Z]+ \S+ HTTP/[\d.]+" 5"#, r#"127.0.0.1:4 - "POST /v1/completions HTTP/1.1" 500"#),
    row(Statistics, r"^(?:Engines? [\w ]+: )?Avg prompt throughput", "Engine 000: Avg prompt throughput: 0.0 tokens/s"),
    // The Rust front end has no uvicorn, and words of its own.
    row(Answered, r"^HTTP response .*status=[234]", "HTTP response method=GET version=HTTP/1.1 status=200 latency=1ms"),
    row(AnsweredBadly, r"^HTTP response .*status=5", "HTTP response method=POST version=HTTP/1.1 status=500 latency=1ms"),
    row(Statistics, r"^Avg prompt tput", "Avg prompt tput: 0.0 toks/s"),
    row(ServerStart, r"^starting vLLM server", "starting vLLM server"),
    row(Ready, r"^OpenAI server is ready to accept requests", "OpenAI server is ready to accept requests"),
    row(Stop, r"^received shutdown signal", "received shutdown signal (SIGTERM), shutting down..."),
    row(Waiting, r"^(?:Prefix cache hit rate|SpecDecoding metrics|KV Transfer metrics)", "Prefix cache hit rate: GPU: 0.00%"),
    row(Waiting, r"^(?:Waiting for (?:\d+ local|creating a placement|output from MQ)|No available (?:shared memory|block found)|Still waiting)", "Waiting for 1 local, 0 remote core engine proc(s) to start."),
    row(Waiting, r"^(?:Received|Added|Finished|Aborted) request", "Added request chatcmpl-0a1b."),
    row(Launch, r"^(?:vLLM (?:API )?server version|[ ?\x80-\xff]+(?:vllm )?version) \w", "vLLM API server version 0.9.2"),
    row(Launch, r"^(?:non-default args: \{|args: Namespace\()", "non-default args: {'port': 8000}"),
    row(Enter(Configuring), r"^(?:Resolved architecture|This model supports multiple tasks|Using max model len)", "Using max model len 448"),
    row(Enter(StartingWorkers), r"^(?:Initializing an? (?:V\d )?LLM engine|Waiting for init message|world_size=\d)", "Initializing a V1 LLM engine (v0.14.1) with config: "),
    row(Enter(Configuring), r"^Fetching \d+ files: 100%", "Fetching 11 files: 100%|"),
    row(Enter(DownloadingWeights), r"^(?:Fetching \d+ files|\S+\.(?:safetensors|bin|gguf|pt): +\d+%)", "model-00001-of-00002.safetensors:  12%|"),
    row(Enter(LoadingWeights), r"^(?:Starting to load model|Loading model from scratch|Time spent downloading weights|Loading \w+ checkpoint shards|Loading weights took|Filesystem type for checkpoints|No \S+ found in (?:remote|local cache))", "Starting to load model openai/whisper-tiny..."),
    row(Enter(Compiling), r"^(?:\[\w+\] )?(?:Starting torch.compile|Using cache directory: |Dynamo bytecode transform|Compiling a graph|Cache the graph|Directly load )", "Dynamo bytecode transform time: 6.93 s"),
    row(Enter(ProfilingMemory), r"^(?:\[\w+\] )?(?:Model loading took|Loading model weights took|torch.compile t\w+ |Memory profiling|Available KV cache memory)", "Model loading took 0.14 GiB and 1.2 seconds"),
    row(Enter(CapturingGraphs), r"^Capturing (?:\w+ )?(?:CUDA graph|cudagraphs|the model for CUDA)", "Capturing CUDA graphs (decode, FULL):   0%|"),
    row(Enter(WarmingUp), r"^(?:\w+ (?:\+ host )?KV cache size: |# \w+ blocks: |Graph capturing finished|init engine \(|Warming up (?:model|chat|audio|multimodal)|Supported.tasks: )", "init engine (profile, create kv cache, warmup model) took 2.1 seconds"),
    row(BuildsKernel, r"^flashinfer\.jit: (?:Building JIT module|Loading JIT ops)", "flashinfer.jit: Building JIT module fused_moe_120; this can take several minutes on first use."),
    row(HasProcessor, r"^(?:(?:Readonly m|M)ulti-modal warmup completed|Encoder cache will be initialized|All limits of multimodal modalities)", "Encoder cache will be initialized with a budget of 16384 tokens"),
    row(ServerStart, r"^Starting vLLM (?:API )?server (?:\d+ )?on ", "Starting vLLM API server 0 on http://127.0.0.1:8000"),
    row(Routes, r"^Available routes are", "Available routes are:"),
    row(Ready, r"^(?:Application startup complete|Uvicorn running on|Server is ready to accept requests|Processed prompts: )", "Application startup complete."),
    row(Stop, r"^(?:Shutting down(?: FastAPI HTTP server\.?)?$|Shutdown initiated|Received shutdown signal|\^C)", "Shutting down FastAPI HTTP server."),
    // A signal to the engine core alone is no stop: the server dies of it.
    row(Stop, r"^\[shutdown\] API server: shutdown triggered", "[shutdown] API server: shutdown triggered"),
    row(Stop, r"^(?:slurmstepd\S*: )?error: \*\*\* (?:JOB|STEP) .* CANCELLED", "slurmstepd: error: *** JOB 7 ON gpu1 CANCELLED AT 2026-01-02T03:04:05 ***"),
    row(Teardown, r"^(?:\[shutdown\]|Shutting down |(?:Killing|Terminating) local vLLM|Parent process exited|WorkerProc shutting down|Application shutdown complete|Finished server process)", "Killing local vLLM worker processes"),
]);

/// A row matches a progress bar's text up to the end of its count.
#[rustfmt::skip]
pub static BARS: Table<()> = Table::of_starts(&[
    row((), r"^(?:[^|]*\d+% ?(?:Completed )?\||[^|\[]*: )[^\[]*\d\w* \[", "a.safetensors:  12%|#   | 1.2G/9.9G [00:12<01:30, 99MB/s] => 00:12<01:30, 99MB/s]"),
]);

/// Returns how long Dynamo traced the model, if `text` says so. Nothing is logged when it starts.
pub fn tracing_seconds(text: &str) -> Option<f64> {
    let (_, rest) = text.split_once("Dynamo bytecode transform time: ")?;
    rest.split(' ').next()?.parse().ok().filter(|seconds| *seconds >= 0.0)
}

/// Returns the architecture that `text` names. A draft model's comes after the served model's.
pub fn resolved_architecture(text: &str) -> Option<&str> {
    text.strip_prefix("Resolved architecture: ")
}

/// Returns true if `text` says that the API server got a signal to stop.
pub fn says_server_is_signalled(text: &str) -> bool {
    text.starts_with("[shutdown] API server: shutdown triggered")
}

/// Returns the name of the signal that the engine got, if `text` says so.
pub fn engine_signal(text: &str) -> Option<&str> {
    text.strip_prefix("[shutdown] EngineCore: trigger received signal=")?.split(' ').next()
}

/// Returns the path in a line of the list that [`LogEvent::Routes`] opens, unless it is a WebSocket's.
pub fn listed_route(text: &str) -> Option<&str> {
    Some(text.strip_prefix("Route: ")?.split_once(", Methods: ")?.0)
}

/// Returns true if the text after a number makes it a length of time.
pub fn is_time_unit(after: &[u8]) -> bool {
    let after = after.strip_prefix(b" ").unwrap_or(after);
    let word = &after[..after.iter().take_while(|byte| byte.is_ascii_alphabetic()).count()];
    matches!(word, b"s" | b"ms" | b"m" | b"h")
        || word.starts_with(b"sec")
        || word.starts_with(b"min")
}

/// Returns true if the text before a number makes it a process id, a time or a count of tries.
pub fn is_counter_name(before: &[u8]) -> bool {
    let joint = before.iter().rev().take_while(|byte| matches!(byte, b' ' | b':' | b'=')).count();
    let before = &before[..before.len() - joint];
    let word = before.rsplit(|byte| !byte.is_ascii_alphabetic()).next().unwrap_or(before);
    ["pid", "elapsed", "time", "waited", "attempt", "retry"]
        .iter()
        .any(|name| word.eq_ignore_ascii_case(name.as_bytes()))
}
