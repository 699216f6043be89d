//! Messages that are about the host or about this one run, and say nothing about the build.
//!
//! Noise is never judged, so each row names the start of particular messages. A word such as "NUMA"
//! or "retrying" is not enough: a message about a kernel may hold it too.

use super::table::{Table, row};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Noise {
    /// The message is noise as a warning. An error in the same words is still judged.
    Warning,
    /// The message is noise as an error too, because vLLM tries again or does without. Any
    /// exception under it must be of this kind.
    Recovered(ExceptionKind),
    /// A cache could not be used. The warning quotes a reason, which may be any text of any length.
    StaleCache,
    /// The message only looks like an error.
    Harmless,
}
use Noise::{Harmless, Recovered, StaleCache, Warning};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ExceptionKind {
    Network,
    File,
    Nvml,
    /// The message comes with no exception.
    Absent,
}
use ExceptionKind::{Absent, File, Network, Nvml};

/// Returns the kind of noise that `message` is. `origin` is the file that logged it, or empty.
pub fn noise_of(origin: &str, message: &str) -> Option<Noise> {
    // The name of FlashInfer's logger stays in the message, since snapshots and `allow` hold it.
    let mut message = message.trim_start().trim_start_matches("flashinfer.jit: ");
    // Python and torch put a label such as "UserWarning: " first.
    if let Some((label, rest)) = message.split_once(": ")
        && label.ends_with("Warning")
        && !label.contains(' ')
        && label != "SyntaxWarning"
    {
        message = rest;
    }
    let by_origin = || NOISY_FILES.first(origin);
    NOISE.first(message).or_else(by_origin).map(|found| *found.meaning)
}

/// Returns true if `exception`, written `Class: message`, is of this kind.
pub fn is_of_kind(exception: &str, kind: ExceptionKind) -> bool {
    EXCEPTION_KINDS.all(exception).any(|found| *found.meaning == kind)
}

#[rustfmt::skip]
pub static NOISE: Table<Noise> = Table::of_starts(&[
    // Attempts that may fail.
    row(Recovered(Network), r"^(?:Error retrieving (?:safetensors|file list)|Cannot connect to Hugging Face Hub|Failed to get file list for|Returning existing local_dir|Could not retrieve safetensors metadata for)", "Error retrieving safetensors: timed out, retrying 1 of 2"),
    row(Recovered(Network), r"^(?:(?:'.*'|HTTP Error \d+) thrown while requesting [A-Z]+ http|Retrying in [\d.]+s \[Retry \d+/\d+\]\.?$|Retrying \(Retry\(total=|Error while downloading from http|Trying to resume download|Rate limited\. Waiting)", "Retrying in 2s [Retry 2/5]."),
    row(Recovered(Network), r"^(?:\[c10d\] The (?:server|client) socket (?:has failed to (?:listen|bind)|cannot be initialized)|Address already in use\. Retrying with a new port)", "Address already in use. Retrying with a new port."),
    row(Recovered(Nvml), r"^NVLink detection (?:failed|not possible)", "NVLink detection failed. This is normal if your machine has no NVLink equipped."),
    row(Recovered(File), r"^(?:Failed to prefetch checkpoint|Could not release checkpoint page cache|Error saving model info cache|Could not fill the model info cache|Ignored error while writing|Could not cache non-existence)", "Error saving model info cache."),
    row(Recovered(Absent), r"^Auto thread-binding failed", "Auto thread-binding failed due to world size: 2 is larger than allowed NUMA nodes number: 1."),
    row(Warning, r"^(?:memory allocation|expandable_segments: memory mapping) failed with OOM on device", "memory allocation failed with OOM on device 0 while trying to allocate 2 bytes"),
    row(Warning, r"^(?:Downloading \S+: attempt \d+ failed|sha256 mismatch \(expected )", "Downloading https://a/b.cubin: attempt 1 failed: 503 Server Error"),
    // Cores, memory and limits.
    row(Warning, r"^(?:Reducing Torch (?:parallelism|threads)|\**\s*Setting OMP_NUM_THREADS environment variable|OMP_NUM_THREADS(?:=\S+)? is (?:invalid|set|not set)|(?:Note: )?NumExpr (?:defaulting|detected)|Note: detected \d+ virtual cores|Could not find the number of physical cores)", "Reducing Torch parallelism from 96 threads to 1"),
    row(Warning, r"^(?:Auto thread-binding is not supported|CPU backend doesn't allow to use `torch\.set_num_threads`|CPU affinity is already constrained|CPU group key \S+ is not a valid memory node|Node \S+ is not in available memory nodes)", "Node 1 is not in available memory nodes [0]."),
    row(Warning, r"^(?:(?:Could not detect|Failed to get) NUMA nodes? for GPU|Platform \S+ does not support automatic NUMA|User lacks permission to set NUMA|NUMA binding requires spawn|numactl (?:args|probes) |(?:Failed to run )?`numactl --show`|Engram (?:pool|mbind).*(?:NUMA node|memory policy|huge pages))", "Could not detect NUMA node for GPU 0, disabling automatic NUMA binding"),
    row(Warning, r"^(?:(?:numa_(?:migrate_pages|set_membind|sched_setaffinity)|[gs]et_mempolicy|sched_setaffinity)(?: failed|:)|NUMA binding: Using |numa_parse_nodestring |(?:Selected )?CPU core number |CPU \d+ is on NUMA node )", "numa_migrate_pages failed. errno: 1"),
    row(Warning, r"^(?:Found ulimit of|\S+ is not found in LD_PRELOAD)", "Found ulimit of 4096 and failed to automatically increase"),
    row(Warning, r"^(?:(?:Environment variable )?VLLM_CPU_KVCACHE_SPACE[^.]* not set|Possibly too large swap space|(?:NFS|Network filesystem \S+) detected but checkpoint total size|safetensors_load_strategy='prefetch' was explicitly specified, but)", "VLLM_CPU_KVCACHE_SPACE not set. Using 31 GiB for KV cache."),
    row(Warning, r"^Free memory grew by \S+ GiB during profiling", "Free memory grew by 1.2 GiB during profiling (initial 70 GiB, current 71.2 GiB)."),
    // The processor and the operating system.
    row(Warning, r"^(?:Reset SSM cache type to float32 for|CPU SGL kernels require Intel AMX|Disabled unsupported prefix caching and chunked prefill for linear attention on AMX|mkldnn_\w+ failed, switching to|Could not initialize NNPACK|AMD Zen CPU detected)", "Reset SSM cache type to float32 for accelerated GDN mamba backend 'none'."),
    row(Warning, r"^(?:Using 'pin_memory=False' as WSL is detected|Detected different devices in the system|Detected kernel version \d|We must use the `spawn` .* Reasons: WSL is detected[^;]*$)", "Using 'pin_memory=False' as WSL is detected."),
    // A GPU's driver, where a case uses none.
    row(Warning, r"^(?:(?:Triton is installed,? but|An unexpected error occurred while checking Triton active drivers).* Disabling Triton|Triton not installed|Can't initialize (?:NVML|amdsmi)|No CUDA runtime is found)", "Triton is installed, but doesn't include CPU backend. Disabling Triton."),
    // The Hub, and being offline.
    row(Warning, r"^(?:You are sending unauthenticated requests to the HF Hub|The secret `HF_TOKEN` does not exist|Note: Environment variable ?`HF_TOKEN` is set|HF_HUB_OFFLINE is |Using `\w+_CACHE` is deprecated|Xet Storage is enabled for this repo|The `HF_HUB_ENABLE_HF_TRANSFER` environment variable|`huggingface_hub` cache-system uses symlinks)", "You are sending unauthenticated requests to the HF Hub."),
    row(Warning, r"^(?:A new version of the following files was downloaded|Could not locate the \S+ inside |Using the latest cached version of the module|`resume_download` is deprecated|Not enough free disk space to download)", "A new version of the following files was downloaded from the Hub:"),
    // The network.
    row(Warning, r"^(?:Failed to get the IP address|The environment variable HOST_IP is deprecated|[Pp]ort \d+ is (?:used by process|already in use)|Invalid HTTP request received|Unable to resolve hostname to a \(local\) address|\[c10d\] The (?:hostname of the client socket|IPv\d network addresses|client socket has failed to connect))", "Failed to get the IP address, using 0.0.0.0 by default."),
    row(Warning, r"^(?:Failed to connect to NVIDIA artifactory|NVIDIA artifactory returned failed status code|HTTP fetch failed for \S+ \(attempt |Bootstrap (?:registration attempt|query to \S+ failed on attempt) |Failed to acquire tokenizer in current thread\. Retrying)", "Failed to connect to NVIDIA artifactory: timed out"),
    // The state of a cache decides whether these are logged.
    row(StaleCache, r"^(?:\[[\w.-]+\] )?(?:Compiling model again due to a load failure|unable to save AOT compiled function|Cannot (?:load|save) aot compilation (?:from|to) path)", "[backbone] Compiling model again due to a load failure from /a, reason: Source code has changed"),
    row(Warning, r"^(?:Prebuilt kernels not found|Could not \w+ compile cache metadata|Cannot (?:install remote|publish) compile cache|Source does not provide a compile cache|Timed out waiting for the source compile cache|Matplotlib (?:created a temporary|is building the font)|SyntaxWarning: |invalid escape sequence )", "Could not write compile cache metadata at /a"),
    row(Warning, r"^(?:No FlashInfer (?:[\w ]+ )?autotune cache entries found|Ignoring invalid segmented attention tuning cache|Two processes do not agree on the P2P access status|Failed to read file \S+$)", "No FlashInfer autotune cache entries found.Falling back to default tactics."),
    row(Warning, r"^\[Auto[tT]uner\]: (?:Skipp(?:ing|ed) |No tuned config|(?:Managed c|C)ache |cached tactic |(?:Ignoring invalid|Failed to \w+) managed cache|Dropped \d+ cached)", "[Autotuner]: Ignoring invalid managed cache entry /a.json"),
    row(Warning, r"^(?:Failed to (?:load cached|persist) CuTe-DSL kernel|Cannot write JIT build log)", "Failed to load cached CuTe-DSL kernel from /a.o: bad. Recompiling."),
    // Triton says these as it compiles, in the name of the kernel's own file.
    row(Warning, r"^(?:tl\.\w+ (?:is deprecated|with a non-boolean)|Logical operators 'and' and 'or' are deprecated)", "tl.make_block_ptr is deprecated."),
    row(Warning, r"^[\w -]{1,60} during inference: .*(?:This causes a latency spike|\(key=)", "Triton kernel JIT compilation during inference: _scan. This causes a latency spike"),
    row(Recovered(Absent), r"^(?:Runtime error during autotuning: ?\s*|Exception )(?:No valid triton configs|out of resource)", "Runtime error during autotuning: \nNo valid triton configs. OutOfResources: shared memory."),
    // Only a slow machine logs these.
    row(Warning, r"^(?:No available (?:shared memory broadcast )?block found in|Waiting for creating a placement group|[^\n]{1,200}: unstable timing \(sample medians)", "No available block found in 60 second."),
    // The environment.
    row(Warning, r"^(?:Overwriting environment variable|Unknown vLLM environment variable detected: VLLM_(?:\w*(?:SERVICE|PORT_\d|_PORT$)|BUILD_|IMAGE_TAG)|Running pip as the 'root' user)", "Unknown vLLM environment variable detected: VLLM_SERVICE_HOST"),
    // Cleaning up.
    row(Warning, r"^(?:resource_tracker: |(?:WARNING: )?(?:destroy_process_group\(\) was not called|process group has NOT been destroyed)|\[shutdown\] (?:Executor|(?:Subp|P)rocess manager|force))", "resource_tracker: There appear to be 1 leaked semaphore objects"),
    // A library's remarks on its own code.
    row(Harmless, r"^(?:`\w+` is part of .*, but not documented|\w+ for \S+ in file \S+ has no type|(?:Config not|No checkpoint) found for .*auto_docstring)", "`fps` is part of AKwargs, but not documented. Make sure to add it to the docstring"),
    row(Harmless, r"^PrometheusLogger instance already created with", "PrometheusLogger instance already created withdifferent metadata."),
    // Other programs that happen to be installed.
    row(Harmless, r"^(?:Unable to register cu\w+ factory|computation placer already registered|All log messages before absl::InitializeLog|(?:failed call to cuInit|TF-TRT Warning): )", "Unable to register cuDNN factory: Attempting to register factory"),
    row(Harmless, r"^(?:ld\.so: object .* from LD_PRELOAD cannot be preloaded|pip's dependency resolver)", "ld.so: object 'libtcmalloc.so' from LD_PRELOAD cannot be preloaded"),
]);

/// Every warning that one of these files logs is noise.
#[rustfmt::skip]
pub static NOISY_FILES: Table<Noise> = Table::new(&[
    // Compilers run only when their cache is cold.
    row(Warning, r"(?:^|/)(?:torch/(?:_inductor|_dynamo|_functorch|fx)/|torch/utils/cpp_extension|triton/(?:language|compiler)/|numba/|nvidia_cutlass_dsl/|tvm_ffi/_optional_torch_c_dlpack|lowering_pass\.py)", "torch/_inductor/utils.py:17"),
    // NCCL and torch try each network device and address that the host has.
    row(Warning, r"^(?:misc/(?:ibv\w+|socket|mlx5\w+)|transport/net\w*)\.cc:\d|^socket\.cpp:\d", "misc/ibvwrap.cc:1"),
    // transformers imports TensorFlow wherever it is installed.
    row(Warning, r"^(?:tensorflow/|external/local_(?:xla|tsl)/)", "tensorflow/core/util/port.cc:153"),
]);

#[rustfmt::skip]
pub static EXCEPTION_KINDS: Table<ExceptionKind> = Table::new(&[
    row(Network, r"^(?:\w*(?:Connect(?:ion)?|HTTP|Proxy|SSL|Protocol|Timeout|Retry)\w*|gaierror|timeout|NameResolutionError|ReadError|IncompleteRead|ChunkedEncodingError|OfflineModeIsEnabled|(?:Local|Remote)?EntryNotFoundError|(?:Repository|Revision)NotFoundError|GatedRepoError|HFValidationError|NotASafetensorsRepoError)\b", "ConnectionError: Max retries exceeded"),
    row(Network, r"^OSError: .*(?:Network is unreachable|No route to host|couldn't connect to)", "OSError: [Errno 101] Network is unreachable"),
    row(File, r"^(?:OSError|PermissionError|FileNotFoundError|FileExistsError|NotADirectoryError)\b", "PermissionError: [Errno 13] Permission denied"),
    row(Nvml, r"^NVMLError", "NVMLError_NotSupported: Not Supported"),
]);

/// Returns true if `message` says that the files of a Hub repository could not be listed.
pub fn is_failed_listing(message: &str) -> bool {
    message.starts_with("Error retrieving file list")
        || message.starts_with("Failed to get file list for")
}

/// Returns true if every further line of this logging call belongs to `message`, whatever it says.
pub fn quotes_any_reason(origin: &str, message: &str) -> bool {
    origin.contains("decorators.py") && noise_of(origin, message) == Some(StaleCache)
}
