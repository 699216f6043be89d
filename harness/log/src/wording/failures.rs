//! The parts that errors play in a failure, and the failures that are no Python exception.

use std::sync::LazyLock;

use model::pattern;
use regex::Regex;

use super::table::{Table, row};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// The engine is dead, and the reason stands elsewhere.
    Fatal,
    /// The server cannot open its port, and gives up.
    BindFailure,
    /// A process is gone, and perhaps nothing will say why.
    ProcessGone,
    /// The error only passes on another one.
    Wrapper,
    /// The engine dumps its state on the way to its death. The exception comes later.
    Dump,
    /// This line introduces a worker's exception, which the engine may or may not survive.
    WorkerError,
    /// This line introduces the failure of one request.
    Request,
    /// This line introduces an exception that Python itself ignores.
    Ignored,
    /// The death of another process causes this error.
    Consequence,
    /// The exception is raised while a process cleans up after another failure.
    Teardown,
    /// The exception says less than the one that is raised in its place.
    Vague,
    /// The process gave up waiting for another one.
    Timeout,
    Interrupt,
}
use Role::*;

/// Returns the role of a record's headline, or of an exception written `Class: message`.
pub fn role_of(text: &str) -> Option<Role> {
    (!text.is_empty()).then(|| ROLES.first(text)).flatten().map(|found| *found.meaning)
}

#[rustfmt::skip]
pub static ROLES: Table<Role> = Table::of_starts(&[
    row(BindFailure, r"^\[Errno \d+\] error while attempting to bind", "[Errno 98] error while attempting to bind on address ('::', 80): address already in use"),
    row(ProcessGone, r"^(?:\w+: )?(?:Worker proc \S+|Engine core proc \S+|RayWorkerProc rank=\S+) died unexpectedly", "Worker proc VllmWorker-0 died unexpectedly, shutting down executor."),
    row(Fatal, r"^Worker \S+ pid \d+ died, exit code: -15", "Worker VllmWorkerProcess pid 118 died, exit code: -15"),
    row(ProcessGone, r"^Worker \S+ pid \d+ died, exit code", "Worker VllmWorkerProcess pid 118 died, exit code: -9"),
    row(ProcessGone, r"^RuntimeError[:(].Engine process \(pid \d+\) died", "RuntimeError('Engine process (pid 76) died.')"),
    row(ProcessGone, r"^\[shutdown\] MPClient: engine core exited unexpectedly", "[shutdown] MPClient: engine core exited unexpectedly; starting cleanup"),
    row(Fatal, r"^(?:EngineCore (?:failed to start|encountered a fatal error|hit an exception)|WorkerProc failed)", "EngineCore failed to start."),
    row(Fatal, r"^(?:Got fatal signal from worker|(?:MQ|Async)LLMEngine (?:is already dead|has failed)|Engine background task failed|Application startup failed)", "MQLLMEngine is already dead, terminating server process"),
    row(Fatal, r"^\w+: (?:Engine core initialization failed|Engine process failed to start|WorkerProc initialization failed|Executor failed\.|Engine loop (?:has died|is not running))", "RuntimeError: Engine core initialization failed. See root cause above."),
    row(Fatal, r"^\w*EngineDeadError\b", "EngineDeadError: EngineCore encountered an issue."),
    row(Fatal, r"^\w+: (?:Process \S+ \(PID: \d+\) died with exit code|Engine core \S+ (?:failed|died))", "RuntimeError: Process ApiServer_0 (PID: 7) died with exit code 1"),
    row(Wrapper, r"^\w+: (?:Worker failed with error|Call to \w+ method failed|cancelled$|Error raised in subprocess|worker died)", "RuntimeError: Worker failed with error 'x', please check the stack trace above"),
    row(Wrapper, r"^\w+: (?:1 validation error for \w+\s+Value error, )?Model architectures \[[^\]]*\] failed to be inspected", "ValueError: Model architectures ['A'] failed to be inspected."),
    row(Wrapper, r"^(?:ActorDiedError|RayActorError|ActorUnavailableError|RayTaskError|EngineGenerateError|ChildFailedError|ProcessRaisedException|(?:Base)?ExceptionGroup|SystemExit)\b", "ActorDiedError: The actor died unexpectedly"),
    row(Wrapper, r"^RayChannelTimeoutError: System error: If the execution is expected", "RayChannelTimeoutError: System error: If the execution is expected to take a long time"),
    row(Wrapper, r"^\w+: ray::", "ValueError: ray::RayWorkerWrapper.execute_method() (pid=7)"),
    row(Dump, r"^Dumping (?:input data|scheduler)", "Dumping input data for V1 LLM engine"),
    row(Fatal, r"^AsyncLLM output_handler failed", "AsyncLLM output_handler failed."),
    row(WorkerError, r"^(?:WorkerProc hit an exception|Error executing method|Exception in worker \w+ while processing|Error in (?:inspecting|loading) model architecture)", "WorkerProc hit an exception."),
    row(Request, r"^(?:Exception in ASGI application|Error in (?:preprocessing|extracting tool|\w+(?: \w+)? stream generator)|Error trying to handle streaming tool|An error occurred in `\w+` while applying chat template)", "Error in chat completion stream generator."),
    row(Ignored, r"^(?:Exception ignored |--- Logging error ---|Error in (?:atexit|sys.excepthook))", "Exception ignored in: <function Executor.__del__ at 0x7>"),
    row(Interrupt, r"^KeyboardInterrupt\b", "KeyboardInterrupt: terminated"),
    row(Consequence, r"^(?:EOFError|BrokenPipeError|ConnectionResetError|CancelledError|ContextTerminated|MQClientClosedError)\b", "BrokenPipeError: [Errno 32] Broken pipe"),
    row(Consequence, r"^(?:RuntimeError|Dist\w+Error): [^\n]*(?:Connection (?:closed|reset) by peer|[Ff]ailed to recv, got 0 bytes|Broken pipe|remote process exited|Event loop is closed|at interpreter shutdown|due to a previous error during capture)", "RuntimeError: [gloo/pair.cc:534] Connection closed by peer [10.0.0.1]:4"),
    row(Teardown, r"^ZMQError: (?:Socket operation on non-socket|Operation not supported|Context was terminated)", "ZMQError: Socket operation on non-socket"),
    row(Vague, r"^(?:KeyError|StopIteration|StopAsyncIteration|Empty|Again|WouldBlock|EndOfStream|CalledProcessError|HFValidationError)\b", "KeyError: 'qwen9'"),
    row(Vague, r"^(?:HTTPError|HTTPStatusError|gaierror|timeout|NameResolutionError|NewConnectionError|MaxRetryError|ConnectTimeoutError)\b", "HTTPError: 403 Client Error: Forbidden"),
    row(Timeout, r"^TimeoutError\b", "TimeoutError: RPC call to execute_model timed out."),
]);

/// Names a failure with no Python exception. Of the lines of one native crash, the greatest counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum CrashKind {
    /// A supervisor says that the process exited.
    Exit,
    /// The server's command could not be run.
    Launcher,
    Usage,
    /// The shell or the scheduler reports a signal.
    Killed,
    /// A native library printed an error before it aborted or exited.
    NativeError,
    Signal,
    /// A C++ exception was not caught.
    Abort,
}

impl CrashKind {
    pub fn is_native(self) -> bool {
        self >= Self::Killed
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Opening {
    /// The line introduces a traceback.
    Preamble,
    Warning,
    Crash(CrashKind),
}

/// These lines begin a record though they have no header. The group `said` is the part to keep.
#[rustfmt::skip]
pub static OPENINGS: Table<Opening> = Table::of_starts(&[
    row(Opening::Warning, r"^[^ ].*?:\d+: (?<said>\w*Warning:.*)", "/a/b.py:63: FutureWarning: pynvml is deprecated"),
    row(Opening::Warning, r"^(?:\[transformers\] )(?<said>.+)", "[transformers] Unrecognized keys in `rope_parameters`"),
    row(Opening::Preamble, r"^(?:Process [\w:-]+:$|Exception (?:ignored |in thread |in callback )|Task exception was never retrieved|--- Logging error ---|Error in (?:atexit|sys.excepthook))", "Process EngineCore_DP0:"),
    row(Opening::Crash(CrashKind::Usage), r"^(?:[\w.-]*vllm[\w.]*(?: [\w.-]+)?|(?:api_server|main|__main__)\.py|python[\d.]* -m vllm\S+): error: ", "vllm serve: error: argument --dtype: invalid choice: 'x'"),
    row(Opening::Crash(CrashKind::Abort), r"^(?:terminate called (?:after|without|recursively)| *what\(\): )", "terminate called after throwing an instance of 'c10::Error'"),
    row(Opening::Crash(CrashKind::Signal), r"^(?:Fatal Python error: |\*\*\* SIG(?:SEGV|ABRT|BUS|ILL|FPE) received|!+ Segfault encountered)", "Fatal Python error: Segmentation fault"),
    row(Opening::Crash(CrashKind::Signal), r"^\[[\w.-]+:[\d :]+\] (?<said>Caught signal \d+ .*)", "[gpu1:7    :0:7] Caught signal 11 (Segmentation fault)"),
    row(Opening::Crash(CrashKind::NativeError), r"^(?:(?:free|malloc|realloc|munmap_chunk|malloc_consolidate)\(\): |double free or corruption|corrupted (?:size|double-linked)|\*\*\* (?:stack smashing|buffer overflow))", "free(): invalid pointer"),
    row(Opening::Crash(CrashKind::NativeError), r"^(?:\[[^\]]+\] )?(?<said>(?:FATAL|LLVM ERROR|OMP: Error #\d+|libgomp|Intel (?:one)?MKL FATAL ERROR|Memory access fault by GPU[^:]*): .*)", "LLVM ERROR: Failed to compute parent layout"),
    row(Opening::Crash(CrashKind::NativeError), r"^\[?F(?:\d{3,4} [\d:.]+(?: +\d+)?)? [\w./-]+:\d+\] (?<said>.*)", "F0102 03:04:05.678 99 a.cc:17] Check failed: x"),
    row(Opening::Crash(CrashKind::NativeError), r"^(?:\S+: (?:symbol lookup error: |\S+:\d+: .*Assertion .* failed)|Failed: (?:Cuda|NCCL) error |Could not load library )", "python3: /a/b.cpp:3: void f(): Assertion `x' failed."),
    row(Opening::Crash(CrashKind::Killed), r"^(?:\S+: line \d+: +\d+ |\[\d+\][+-]? +(?:\d+ )?)?(?<said>(?:Killed|Aborted|[Ss]egmentation fault|Illegal instruction|Bus error|Floating point exception)(?: +\(core dumped\))?)(?:$|  | python| vllm)", "run.sh: line 3:  77 Killed     vllm serve m"),
    row(Opening::Crash(CrashKind::Killed), r"^(?:slurmstepd\S*: )?error: (?<said>Detected \d+ oom.kill.*|\*\*\* (?:JOB|STEP) .* CANCELLED.*)", "slurmstepd: error: Detected 1 oom_kill event in StepId=7.batch."),
    row(Opening::Crash(CrashKind::Launcher), r"^(?:\S*(?:sh|env|exec|nohup)(?:: line \d+|: \d+)?:? .*(?:not found|No such file or directory|exec format error|Permission denied)$|\S*python[\d.]*: (?:No module named|can't open file|Error while finding module))", "bash: line 1: vllm: command not found"),
    row(Opening::Crash(CrashKind::Launcher), r"^(?:(?:docker: )?Error response from daemon: |\S+: error while loading shared libraries: )", "docker: Error response from daemon: could not select device driver"),
    row(Opening::Crash(CrashKind::Launcher), r"^[\w.-]+\.py: error: ", "start_server.py: error: unrecognized arguments: --fast"),
    row(Opening::Crash(CrashKind::Exit), r"^(?:[\w.-]+ exited with code [1-9]|\S+\.service: Main process exited, code=\w+, status=[1-9]|srun: error: \S+ tasks? [\d,-]+: )", "vllm-1 exited with code 137"),
    // Before version 5, transformers logs its warnings with no header.
    row(Opening::Warning, r"^(?:`\w+` is deprecated|Using a slow image processor|The tokenizer you are loading from|The argument `\w+` is to be used|You are using (?:a model of type|the default legacy)|Unrecognized keys in )", "`torch_dtype` is deprecated! Use `dtype` instead!"),
]);

/// If `text`, which has no header, is a warning, returns the first version of the digest that knew so.
/// Current releases configure logging only after their imports, so until then Python prints just the message.
pub fn unlabelled_warning(text: &str, is_before_launch: bool) -> Option<u32> {
    let (is_vllms_own, since_digest) = *UNLABELLED_WARNINGS.first(text)?.meaning;
    (is_vllms_own || is_before_launch).then_some(since_digest)
}

/// A row says whether only vLLM uses its words, and which digest first read them. Words that others
/// use too count only before the launch.
#[rustfmt::skip]
pub static UNLABELLED_WARNINGS: Table<(bool, u32)> = Table::of_starts(&[
    row((true, 2), r"^(?:Failed to import (?:from |vendored )|Module \S+ was found but failed to import|The vLLM package was not found|Kernel \S+ is already registered|Import error msg: )", "Failed to import from vllm._C: ImportError('x')"),
    row((true, 2), r"^(?:\w+ kernels are disabled: |FlashInfer's precompiled kernels are missing|Triton is (?:not )?installed|AMD Zen CPU detected but|Detected different devices in the system|Using 'pin_memory=False')", "DeepGEMM kernels are disabled: DeepGEMM JIT-compiles its kernels with nvcc"),
    row((true, 2), r"^(?:Found duplicate keys |argument '\S+' is deprecated|With `vllm serve`, you should|Unknown vLLM environment variable|VLLM_\w+(?:=\S+)? is (?:set|enabled|deprecated|redundant))", "Found duplicate keys --port"),
    row((false, 2), r"^(?:(?:Failed|Unable) to|Could not|Cannot) (?:import|load|register|initialize) ", "Could not load the plugin x"),
    row((false, 2), r"^[A-Z][^=]*(?: (?:is|are) (?:deprecated|disabled|not (?:available|installed|supported))\b| [Ff]alling back to )", "Marlin is not available, falling back to Triton."),
    row((true, 3), r"^Optional module \S+ is installed but failed to import", "Optional module a is installed but failed to import: no libb.so"),
]);

/// These words say that vLLM goes on without a module, whatever their level and their traceback.
#[rustfmt::skip]
pub static OPTIONAL_MODULES: Table<()> = Table::of_starts(&[
    row((), r"^(?:Optional m|M)odule \S+ (?:was found|is installed) but failed to import", "Module deep_gemm was found but failed to import"),
    row((), r"^Failed to import (?:Triton kernels|vendored )", "Failed to import Triton kernels. Please make sure your triton version is compatible."),
    row((), r"^AMD Zen CPU detected but zentorch failed to import", "AMD Zen CPU detected but zentorch failed to import, falling back to CpuPlatform."),
]);

pub const OPTIONAL_MODULE_HINT: &str = "vLLM goes on without this module. If it holds kernels, as DeepGEMM \
                                        does, the FP8 and MoE kernels may differ and be slower.";

/// Returns true if `text` says that something will stop working in a later release.
pub fn is_deprecation(text: &str) -> bool {
    ["deprecat", "Deprecat", "FutureWarning", "will be removed"].iter().any(|it| text.contains(it))
}

/// Returns true if `text` says that the model has lost its pictures and sound. That is an error
/// whatever its level, unlike the notice that the user's own limits turned them off.
pub fn says_model_is_text_only(text: &str) -> bool {
    text.contains("has no registered multimodal processor; running in text-only mode")
}

/// Returns a plain sentence in place of a message that makes a poor first line.
pub fn reworded(text: &str) -> &str {
    if text.starts_with("[shutdown] MPClient: engine core exited unexpectedly") {
        return "The engine core exited unexpectedly.";
    }
    text
}

/// Returns true if `text` says that a warm-up failed. That is an error whatever its level.
pub fn says_warm_up_failed(text: &str) -> bool {
    text.contains("arm") && WARM_UP_FAILURES.first(text).is_some()
}

#[rustfmt::skip]
pub static WARM_UP_FAILURES: Table<()> = Table::of_starts(&[
    row((), r"^(?:[^ ]+ ){0,8}[Ww]arm(?:ing)?[- ]?up(?: [^ .]+){0,4} fail(?:ed|ure)", "Multi-modal warmup failed"),
    row((), r"^(?:[^ ]+ ){0,4}(?:[Ff]ailed|[Uu]nable|[Ee]rror|[Ee]xception|[Cc]ould not) (?:to|during|in|while)? ?(?:[\w-]+ ){0,3}warm(?:ing)?[- ]?up", "Failed to warm up the sampler"),
]);

/// Returns the words that report a fault of the GPU, up to the end of their line.
pub fn cuda_fault(text: &str) -> Option<&str> {
    static MARKS: LazyLock<Regex> = pattern!(
        r"(?:CUDA|HIP|Cuda) (?:error|failure)|Triton Error \[CUDA\]|cudaError\w|CUDA_ERROR_|CU(?:BLAS|DNN)_STATUS_|illegal memory access|device-side assert|misaligned address|unspecified launch failure|uncorrectable ECC"
    );
    text[MARKS.find(text)?.start()..].lines().next()
}

/// Returns true if vLLM logs this headline above the exception with which a request failed.
pub fn heads_failed_request(headline: &str) -> bool {
    role_of(headline) == Some(Role::Request)
}
