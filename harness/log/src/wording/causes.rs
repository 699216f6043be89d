//! What to do about the failures that are known. A cause is found by the log's structure, so one
//! that is missing here is still named. The topmost row that matches counts.

use model::Frame;

use super::frames::{package, short_path};
use super::table::{Table, TableRow, row};

#[derive(Debug, Clone, Copy)]
pub struct Advice {
    pub hint: &'static str,
    pub blame: Blame,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Blame {
    /// The fault is the build's or the case's, or it is unknown.
    Unknown,
    /// vLLM saw no GPU. Only its back end can tell whether it had one.
    NoGpu,
    /// The fault is surely the machine's.
    Machine,
    /// The fault is the machine's if the log also shows a failed download.
    MissingFile,
    /// The same holds for weights, and also if the log shows that their files could not be listed.
    MissingWeights,
}

pub const FAILED_LISTING: Advice = Advice {
    hint: "Hugging Face did not list the model's files, so no weights were downloaded. Check the network, the proxy and HF_ENDPOINT, or serve a local folder.",
    blame: Blame::Machine,
};

/// Returns true if an error, which is written `Class: message`, means that vLLM saw no GPU.
pub fn says_no_gpu(text: &str) -> bool {
    advice(text).is_some_and(|advice| advice.blame == Blame::NoGpu)
}

/// Returns the advice for an error, which is written `Class: message`.
pub fn advice(text: &str) -> Option<Advice> {
    CAUSES.first(text).map(|found| *found.meaning)
}

const fn cause(
    pattern: &'static str,
    example: &'static str,
    hint: &'static str,
) -> TableRow<Advice> {
    row(Advice { hint, blame: Blame::Unknown }, pattern, example)
}

const fn machine(
    pattern: &'static str,
    example: &'static str,
    hint: &'static str,
) -> TableRow<Advice> {
    row(Advice { hint, blame: Blame::Machine }, pattern, example)
}

const fn missing(
    pattern: &'static str,
    example: &'static str,
    hint: &'static str,
) -> TableRow<Advice> {
    row(Advice { hint, blame: Blame::MissingFile }, pattern, example)
}

#[rustfmt::skip]
pub static CAUSES: Table<Advice> = Table::new(&[
    // Particular models.
    cause(r"rope can only (?:be )?used in combination with a sliding window", "AssertionError: rope can only used in combination with a sliding window",
        "This vLLM cannot read the audio encoder's settings of Voxtral Realtime. Try a newer release or a nightly, with mistral_common[audio] installed."),
    cause(r"Received a \w+ for argument tokenizer, but a \w+ was expected", "TypeError: Received a CachedWhisperTokenizerFast for argument tokenizer, but a WhisperTokenizer was expected.",
        "vLLM and transformers disagree on the tokenizer's class, as vLLM 0.9.2 and transformers 4.53 do for Whisper. Use vLLM 0.9.1, or a later release."),
    cause(r"Invalid type of HuggingFace processor", "TypeError: Invalid type of HuggingFace processor. Expected type: ProcessorMixin",
        "The model's files give a tokenizer where vLLM wants a processor, as with plugin models such as VibeVoice. If only the warm-up fails and requests work, list it under `allow`."),
    missing(r"assert isinstance\(config_dict, dict\)|Failed to load mistral 'params.json'", "AssertionError: assert isinstance(config_dict, dict)",
        "The model's params.json could not be read, most likely because the model is gated. Accept its terms and set HF_TOKEN, or drop --config-format mistral."),
    cause(r"assert num_cache_lines >= batch|exceeds available Mamba cache blocks", "AssertionError: assert num_cache_lines >= batch",
        "Most likely the CUDA graph batch is larger than the Mamba cache. Lower --max-cudagraph-capture-size or --max-num-seqs, or raise --gpu-memory-utilization."),
    // Memory.
    cause(r"Free memory on device .* is less than (?:the )?(?:desired|requested)", "ValueError: Free memory on device (13.4/16.0 GiB) on startup is less than desired GPU memory utilization",
        "Something else holds memory on this GPU. Stop it (see nvidia-smi), or lower --gpu-memory-utilization."),
    cause(r"Available memory on node .* is less than|of CPU memory reserved for it on node|Too large swap space", "ValueError: Available memory on node 0 (3/16 GiB) on startup is less than desired CPU memory utilization",
        "The host has too little free RAM for these settings. Free some, or lower --swap-space; on a CPU build, set the KV cache's size with VLLM_CPU_KVCACHE_SPACE."),
    cause(r"No available memory for the cache blocks|Cannot auto-fit max_model_len", "ValueError: No available memory for the cache blocks.",
        "The weights leave no room for a KV cache. Raise --gpu-memory-utilization, add GPUs with --tensor-parallel-size, or use a quantized model."),
    cause(r"KV cache is needed, which is larger than|that can be stored in KV cache", "ValueError: 9.00 GiB KV cache is needed, which is larger than the available KV cache memory",
        "The KV cache cannot hold one request of full length. Lower --max-model-len, or raise --gpu-memory-utilization (on a CPU, VLLM_CPU_KVCACHE_SPACE)."),
    cause(r"Error in memory profiling", "AssertionError: Error in memory profiling. Initial free memory 9 GiB",
        "Another process took or freed GPU memory while vLLM was measuring it. Boot with the GPU to yourself."),
    cause(r"(?:CUDA|HIP|XPU|NPU)(?: error:)? out of memory|CUBLAS_STATUS_ALLOC_FAILED|not enough GPU memory|Cuda failure \d+ 'out of memory'|^OutOfMemoryError: [^T]|(?:\[CUDA\]|CUDA Error|CUDA driver error): out of memory|CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation|RESOURCE_EXHAUSTED|OUT_OF_DEVICE_MEMORY", "OutOfMemoryError: CUDA out of memory. Tried to allocate 270.00 MiB.",
        "The GPU ran out of memory. While loading weights, use more GPUs or a quantized model; later, lower --gpu-memory-utilization, --max-num-seqs or --max-model-len."),
    cause(r"/dev/shm|shared memory segment|^Bus error|error: Bus error", "DistBackendError: Error while creating shared memory segment /dev/shm/nccl-a",
        "Shared memory is too small. Run the container with --ipc=host or a larger --shm-size; on Kubernetes, mount a memory emptyDir at /dev/shm."),
    cause(r"can't start new thread|(?:RuntimeError|BlockingIOError|pthread_create)[^\n]*Resource temporarily unavailable|^Resource temporarily unavailable|Thread creation failed|ThreadPoolBuildError|failed to spawn thread", "RuntimeError: Resource temporarily unavailable",
        "The limit on threads or processes was probably reached. Raise `ulimit -u`, or the container's --pids-limit; or lower OMP_NUM_THREADS and RAYON_NUM_THREADS."),
    cause(r"^Killed|oom.kill|Signals\.SIGKILL|exit code: -9\b|^MemoryError|Cannot allocate memory|can't allocate memory|std::bad_alloc|running low on memory|exited with code 137", "Killed",
        "The process was killed or refused memory, most often because the host's RAM ran out. See dmesg, and raise the container's or the job's memory limit."),
    // The machine.
    machine(r"No space left on device|Disk quota exceeded", "OSError: [Errno 28] No space left on device",
        "The disk is full. Free some space, or move HF_HOME and VLLM_CACHE_ROOT to a larger one."),
    machine(r"[Aa]ddress already in use|EADDRINUSE|port is already allocated", "OSError: [Errno 98] Address already in use",
        "Another process has the port. Stop it (see `ss -ltnp`), or choose another with --port."),
    machine(r"GatedRepoError|[Aa]ccess (?:a )?gated repo", "GatedRepoError: 403 Client Error. Cannot access gated repo",
        "The model is gated. Accept its terms on its Hugging Face page, and set HF_TOKEN to a token of that account."),
    machine(r"Make sure your token has the correct permissions|enable access to public gated repositories", "HfHubHTTPError: 403 Forbidden: None.\nMake sure your token has the correct permissions.",
        "HF_TOKEN lacks the permission to read this model. Give the token read access to it, and to gated repositories, in its settings on Hugging Face."),
    machine(r"Invalid (?:user token|credentials in Authorization header)|LocalTokenNotFoundError|Access Token .* is expired", "HfHubHTTPError: Invalid credentials in Authorization header",
        "Hugging Face refused the token. Set HF_TOKEN to a valid one."),
    cause(r"RepositoryNotFoundError|RevisionNotFoundError|is not a valid model identifier|is not a local folder", "RepositoryNotFoundError: 404 Client Error.",
        "Hugging Face has no such model or revision, or it is private. Check the spelling, and set HF_TOKEN for a private one."),
    machine(r"LocalEntryNotFoundError|OfflineModeIsEnabled|couldn't connect to 'http|Cannot find an appropriate cached snapshot|offline mode is enabled", "OSError: We couldn't connect to 'https://huggingface.co' to load the files",
        "The model is not in the cache, and Hugging Face cannot be reached. Check the network, the proxy and HF_HUB_OFFLINE, or download the model first."),
    machine(r"HTTPSConnectionPool\(|^(?:ConnectError|ConnectTimeout|ReadTimeout|ProxyError|ChunkedEncodingError|IncompleteRead)\b|Temporary failure in name resolution|CAS service error|Consistency check failed|(?:429 Client|5\d\d Server) Error.* for url: https", "ConnectionError: HTTPSConnectionPool(host='huggingface.co', port=443): Max retries exceeded",
        "A download failed. Check the network and the proxy, and try again."),
    missing(r"Repo id must|Invalid repository ID or local directory|Can't load the configuration of|No supported config format", "HFValidationError: Repo id must be in the form 'repo_name' or 'namespace/repo_name'",
        "The model is neither a folder with a config.json nor a Hugging Face name that can be reached. Check the path; in a container, check the mount."),
    cause(r"Too many open files", "OSError: [Errno 24] Too many open files",
        "Raise the limit on open files: `ulimit -n 65535`, or --ulimit nofile=65535 for Docker."),
    cause(r"^PermissionError|Read-only file system", "PermissionError: [Errno 13] Permission denied: '/.cache'",
        "vLLM may not use this path. Mend its owner, or point HOME, HF_HOME and VLLM_CACHE_ROOT at folders that it may write."),
    // Drivers and kernels.
    cause(r"unsupported display driver|forward compatibility was attempted|Error 80[34]:", "RuntimeError: Error 803: system has unsupported display driver / cuda driver combination",
        "The image's CUDA compat libraries do not match the host's driver. Put the host's libcuda first in LD_LIBRARY_PATH (often /usr/lib/x86_64-linux-gnu), and take /usr/local/cuda/compat out of it."),
    cause(r"Error 802:|system not yet initialized", "RuntimeError: Error 802: system not yet initialized",
        "The GPUs' NVSwitch fabric is not up. Start nvidia-fabricmanager, of the same version as the driver."),
    cause(r"Driver/library version mismatch|NVMLError|Failed to initialize NVML|CUDA unknown error|CUDA driver initialization failed", "NVMLError_Unknown: Unknown Error",
        "The NVIDIA driver does not answer properly. Check that nvidia-smi works where vLLM runs, and CUDA_VISIBLE_DEVICES; after a driver update, reboot."),
    cause(r"busy or unavailable", "RuntimeError: CUDA error: CUDA-capable device(s) is/are busy or unavailable",
        "The GPU refuses another process. Look in nvidia-smi for one that holds it, and for an exclusive compute mode."),
    cause(r"uncorrectable (?:ECC|NVLink)|fallen off the bus|GPU Hang|HW Exception by GPU", "RuntimeError: CUDA error: uncorrectable ECC error encountered",
        "The GPU reported a hardware fault or hung. Look for it in dmesg (Xid), and try another GPU."),
    cause(r"Cannot re-initialize CUDA in forked subprocess|before the current process has finished its bootstrapping|CUDA error: initialization error|daemonic processes are not allowed", "RuntimeError: Cannot re-initialize CUDA in forked subprocess.",
        "vLLM could not start its workers from this process. Set VLLM_WORKER_MULTIPROC_METHOD=spawn, and guard a script with `if __name__ == \"__main__\"`."),
    cause(r"driver on your system is too old|driver version is insufficient|unsatisfied condition: cuda", "RuntimeError: The NVIDIA driver on your system is too old (found version 12070).",
        "This build needs a newer NVIDIA driver. Upgrade the driver, or use a build for the CUDA version that nvidia-smi shows."),
    cause(r"PTX was compiled with an unsupported toolchain|device kernel image is invalid", "AcceleratorError: CUDA error: the provided PTX was compiled with an unsupported toolchain.",
        "The kernels were compiled by a newer CUDA than the driver knows. Upgrade the driver, or use a build for an older CUDA."),
    cause(r"no kernel image is available|Unsupported gpu architecture|invalid device function|is not defined for option .gpu-name|No compiled \w+ for (?:a |CUDA device )?(?:compute )?capability|[Uu]nsupported (?:CUDA )?arch|No supported CUDA architectures|requires GPUs with sm\d+", "RuntimeError: CUDA error: no kernel image is available for execution on the device",
        "This build has no kernels for this GPU. Use one made for its compute capability; an RTX 50 GPU needs CUDA 12.8 or later."),
    row(Advice { blame: Blame::NoGpu, hint: "vLLM sees no GPU. Check nvidia-smi, CUDA_VISIBLE_DEVICES, Docker's --gpus or a Pod's runtimeClassName; with no GPU, use a CPU build." },
        r"Failed to infer device type|Device string must not be empty|No CUDA GPUs are available|Found no NVIDIA driver|libcuda\.so(?:\.1)?:? cannot|could not select device driver|no CUDA-capable device|No HIP GPUs|Torch not compiled with CUDA|^(?:RuntimeError: )?0 active drivers|UnspecifiedPlatform", "RuntimeError: Failed to infer device type"),
    cause(r"Bfloat16 is only supported on GPUs", "ValueError: Bfloat16 is only supported on GPUs with compute capability of at least 8.0.",
        "This GPU has no bfloat16. Pass --dtype half."),
    cause(r"not supported for the current GPU|fp8e4nv not supported|No valid attention backend|Failed to find a kernel that can|No (?:\w+ ){0,2}MoE backend supports|MoE backend \S+ does not support|Selected backend \S+ is not valid|[Ss]inks are only supported|only supports Ampere|FA version \d is not supported|(?:requires|only supported on (?:devices|GPUs) with) compute capability|[Hh]ead size \d+ is not supported|does not support (?:headdim|head size)", "ValueError: The quantization method fp8 is not supported for the current GPU.",
        "No kernel fits this GPU with these settings. Choose another quantization, KV cache type or attention backend."),
    cause(r"out of resource: shared memory|^OutOfResources|too many resources requested for launch", "OutOfResources: out of resource: shared memory, Required: 131072, Hardware limit: 101376.",
        "A kernel needs more shared memory or registers than this GPU has. Try another attention or MoE backend, a smaller --block-size, or a newer vLLM."),
    cause(r"page size (?:is|of the layer is) not|page sizes? cannot|No common block size", "NotImplementedError: page size is not divisible by the maximum page size",
        "The model's layers need KV cache layouts that do not fit together. Try another --block-size, --kv-cache-dtype or attention backend, or a newer vLLM."),
    cause(r"cannot find -l\w+|CUDA_HOME|cuda_home is not None|Could not find nvcc|nvcc: (?:command )?not found|Failed to find C compiler|No working C\+\+ compiler|\w+\.h: No such file|Command '\['[^']*(?:gcc|cc|g\+\+)'|Ninja build failed|No such file or directory: 'ninja'", "RuntimeError: Could not find nvcc and default cuda_home='/usr/local/cuda' doesn't exist",
        "A kernel is compiled at start-up, and that failed. Install gcc, ninja, Python's headers and the CUDA toolkit, or use an image that has them."),
    cause(r"illegal memory access|device-side assert|misaligned address|unspecified launch failure|Memory access fault by GPU|HSA_STATUS_ERROR|an illegal instruction was|ILLEGAL_ADDRESS|out-of-bounds? (?:memory )?access|CU(?:BLAS|DNN)_STATUS_(?:EXECUTION_FAILED|INTERNAL_ERROR)", "RuntimeError: CUDA error: an illegal memory access was encountered",
        "A GPU kernel crashed, perhaps earlier than these frames. Run again with CUDA_LAUNCH_BLOCKING=1 and --enforce-eager to find it."),
    cause(r"when stream is capturing|previous error during capture|StreamCapture|during CUDA graph capture|CUDA graphs must be captured", "RuntimeError: CUDA error: operation not permitted when stream is capturing",
        "Something in this model cannot be captured in a CUDA graph. Try cudagraph_mode PIECEWISE, or --enforce-eager."),
    cause(r"^DistStoreError|wait timeout after \d+ms|failed to pass monitoredBarrier|clients joined|client socket has timed out|Socket Timeout|Timed out waiting \d+ms for|Did not receive response from front-end", "DistStoreError: wait timeout after 1800000ms, keys: /a",
        "Another rank never joined, or fell far behind. Read its own log, and check that every node was started and can reach the master's address and port (VLLM_HOST_IP)."),
    cause(r"Gloo connectFullMesh failed|Unable to find (?:address|interface) for|Cannot assign requested address|ZMQError: No such device|Name or service not known|Every node should have a unique IP", "RuntimeError: Gloo connectFullMesh failed with Connection refused",
        "vLLM chose an address or a network interface that does not work. Check --host, and set VLLM_HOST_IP, GLOO_SOCKET_IFNAME and NCCL_SOCKET_IFNAME on each node."),
    cause(r"custom_all_reduce\.cuh|peer access is not supported|CUDASymmetricMemory", "Failed: Cuda error /a/custom_all_reduce.cuh:453 'invalid argument'",
        "vLLM's own all-reduce does not work between these GPUs. Pass --disable-custom-all-reduce, and set VLLM_ALLREDUCE_USE_SYMM_MEM=0."),
    cause(r"NCCL error|nccl\w+Error|Watchdog caught collective|ProcessGroupNCCL.s watchdog got stuck", "RuntimeError: NCCL error: unhandled system error",
        "The GPUs could not talk to each other. Run again with NCCL_DEBUG=INFO; check shared memory and NCCL_SOCKET_IFNAME, and try NCCL_P2P_DISABLE=1."),
    cause(r"Illegal instruction|SIGILL|but CPU does not support it", "Illegal instruction (core dumped)",
        "The build uses instructions that this CPU lacks. Use a build for this CPU, or pass the host's CPU features to the virtual machine."),
    // Packages.
    cause(r"No module named '(?:librosa|soundfile|soxr|av|resampy)'|install vllm\[audio\]|mistral.common\[(?:audio|soundfile)\]|libsndfile", "ModuleNotFoundError: No module named 'librosa'",
        "The audio packages are missing, as in the stock image. Install vllm[audio]; in a case, set extras = [\"audio\"]."),
    cause(r"undefined symbol|GLIBC(?:XX)?_[\d.]+' not found|numpy\.dtype size changed|operator torchvision::nms does not exist|'_OpNamespace' '\w+' object has no attribute|No module named 'vllm\._\w+'|compiled using NumPy 1|Numba needs NumPy|compiled with different CUDA", "ImportError: _C.abi3.so: undefined symbol: _ZN3c10",
        "A compiled package was built for another torch or system. Install vLLM in a fresh environment, and let it choose torch."),
    cause(r"(?:flashinfer-\S+|cubin) version .* does not match", "RuntimeError: flashinfer-cubin version (0.5.3) does not match flashinfer version (0.6.1).",
        "FlashInfer's packages are of different versions. Install flashinfer-python, flashinfer-cubin and flashinfer-jit-cache at one version."),
    cause(r"cannot open shared object file", "ImportError: libcudart.so.12: cannot open shared object file",
        "A shared library is missing. If it is CUDA's, vLLM and torch were built for different CUDA versions: install builds that match."),
    cause(r"but Transformers does not recognize this architecture", "ValueError: has model type `x` but Transformers does not recognize this architecture.",
        "The model is newer than the installed transformers. Upgrade transformers, or vLLM with it."),
    cause(r"Model architectures .* are not supported|has no vLLM implementation|Model architecture \w+ was supported in vLLM until|No model architectures are specified|Unrecognized (?:model in|configuration class)", "ValueError: Model architectures ['A'] are not supported for now.",
        "This vLLM does not know the model's architecture. Upgrade vLLM, install the model's plugin, or try --model-impl transformers."),
    cause(r"^ModuleNotFoundError|: No module named|package .* is required|^PackageNotFoundError|^ImportError: .*(?:[Pp]lease install|pip install|not (?:installed|available))|requires the \w+ library", "ModuleNotFoundError: No module named 'pyarrow'",
        "A Python package is missing. Install it where vLLM runs; in a case, add it to `install`."),
    cause(r"cannot import name|is already used by a Transformers config|Could not import module|module '[\w.]+' has no attribute|Tokenizer\w*'? (?:object )?has no attribute|TokenizersBackend|got an unexpected keyword argument|missing \d+ required (?:positional|keyword-only) argument|takes (?:from \d+ to )?\d+ positional arguments? but|got multiple values for|expected at most \d+ argument", "ImportError: cannot import name 'A' from 'transformers'",
        "Two packages do not fit together. Install the versions of this release's day; in a case, set as_of = \"release\"."),
    // Arguments and model files.
    cause(r"error: unrecognized arguments", "vllm: error: unrecognized arguments: --disable-log-requests",
        "This vLLM has no such flag; it may have been removed or renamed. See `vllm serve --help=all`."),
    cause(r": error: argument |Extra inputs are not permitted", "vllm serve: error: argument --limit-mm-per-prompt: invalid value",
        "This vLLM does not accept that value or field. Check it against this release: formats change, and a checkpoint may be newer than vLLM."),
    cause(r"divisible by (?:the )?(?:tensor.parallel|tp_size|TP)|\d is not divisible by (?:\d|weight quantization block|min_thread|group_size)|input size is not aligned with the quantized weight|% (?:self\.)?tp_size == 0", "ValueError: Total number of attention heads (64) must be divisible by tensor parallel size (5).",
        "The model cannot be split over that many GPUs. Choose a --tensor-parallel-size that divides it, or use --pipeline-parallel-size."),
    cause(r"larger than the number of available GPUs|exceeds the total number of available|invalid device ordinal|local rank \d+ is out of bounds|Cannot provide a placement group|Current node has no GPU available|Duplicate GPU detected|Not enough resources to allocate", "RuntimeError: CUDA error: invalid device ordinal",
        "The parallel sizes ask for more GPUs than are visible. Lower them, or check CUDA_VISIBLE_DEVICES and Docker's --gpus."),
    cause(r"is greater than the derived max_model_len", "ValueError: User-specified max_model_len (9000) is greater than the derived max_model_len",
        "--max-model-len is beyond what the model supports. Lower it, or leave it out."),
    cause(r"max_num_batched_tokens \(\d+\) (?:is smaller|must be)|(?:is larger than|must be <=) max_num_batched_tokens", "ValueError: max_num_batched_tokens (512) is smaller than max_model_len (4096).",
        "One batch is too small for these settings. Raise --max-num-batched-tokens."),
    cause(r"maximum context length is|longer than the maximum model length|exceeds? the (?:model's )?max(?:imum)?.model.len", "ValueError: This model's maximum context length is 2048 tokens.",
        "A request is longer than the context. Shorten it, lower its max_tokens, or raise --max-model-len."),
    cause(r"Quantization method specified in the model config|[Uu]nknown quantization|only per-tensor scales|No compressed-tensors compatible scheme|Cannot find the config file for \w+|is not supported for quantization method", "ValueError: Cannot find the config file for awq",
        "The checkpoint's quantization does not fit the flags or this release. Leave out --quantization and --dtype, so that vLLM reads them from the model, or upgrade vLLM."),
    cause(r"invalid tool call parser|[Pp]arser '?\S+ not found|invalid reasoning parser|requires --tool-call-parser|parser could not locate", "KeyError: 'invalid tool call parser: x'",
        "The tool-call or reasoning parser is missing from this release, or does not fit the model. Check --tool-call-parser and --reasoning-parser."),
    cause(r"chat template .*(?:looks like a file path|appears path-like)|^TemplateError|^TemplateSyntaxError|^UndefinedError", "TemplateError: Conversation roles must alternate",
        "The chat template is missing or refused the messages. Check --chat-template, and the roles and content that the model expects."),
    cause(r"rope_(?:scaling|parameters|theta|type)|Unknown RoPE scaling|Config' object has no attribute|Invalid type of HuggingFace config|StrictDataclass\w+Error", "AttributeError: 'Gemma3Config' object has no attribute 'vocab_size'",
        "This vLLM and its transformers read the model's config.json differently from its makers. Use the versions that the model's page names, and check --hf-overrides."),
    missing(r"Can't load (?:tokenizer|\w+ processor|feature extractor)|does not appear to have a file named|Failed to load the tokenizer|Tokenizer class \w+ does not exist|did not match any variant of untagged enum|Couldn't instantiate the backend tokenizer|No tokenizer file found|is not a valid JSON file", "OSError: Can't load tokenizer for 'a/b'.",
        "The model's tokenizer or configuration files are missing, damaged or newer than transformers. Check the folder, or name another with --tokenizer."),
    cause(r"trust_remote_code=True|--trust-remote-code", "ValueError: Please pass the argument `trust_remote_code=True`",
        "The model brings code of its own. If you trust it, pass --trust-remote-code."),
    cause(r"VLLM_USE_V1=1 is not supported with", "NotImplementedError: VLLM_USE_V1=1 is not supported with --task transcription.",
        "This release's V1 engine lacks that feature. Unset VLLM_USE_V1, or upgrade vLLM."),
    cause(r"default chat template is no longer allowed", "ValueError: As of transformers v4.44, default chat template is no longer allowed",
        "The model has no chat template. Pass one with --chat-template."),
    row(Advice { blame: Blame::MissingWeights, hint: "No weights were found. Check that the folder or repository holds them in the format that --load-format names, and that their download finished." },
        r"Cannot find any model weights", "RuntimeError: Cannot find any model weights with `a/b`"),
    missing(r"SafetensorError|PytorchStreamReader failed|invalid load key|No such file or directory.*\.safetensors", "SafetensorError: Error while deserializing header: HeaderTooLarge",
        "The weights are missing or damaged, as after a clone without Git LFS. Download them again."),
    cause(r"loaded_weight\.(?:shape|size)|weights were not initialized from checkpoint|no module or parameter named|Attempted to load weight|Tried to load weights? of size|^KeyError: .[\w.]+\.(?:\w*weight\w*|bias|\w*scales?\w*|qzeros|g_idx).$|start \(\d+\) \+ length \(\d+\) exceeds dimension size|size mismatch for |Error\(s\) in loading state_dict", "AssertionError: assert param_data.shape == loaded_weight.shape",
        "The checkpoint's weights do not fit vLLM's model. Check --quantization and --load-format, and whether this release supports the checkpoint."),
    cause(r"HarmonyError.*vocab", "HarmonyError: error downloading or loading vocab file",
        "gpt-oss fetches a vocabulary at start-up. Allow that download, or point TIKTOKEN_ENCODINGS_BASE at a sound copy."),
    cause(r"accept_token\(|Failed to advance FSM|grammar rejected tokens", "AssertionError: assert self.matchers[i].accept_token(sampled_token)",
        "A structured output's grammar refused a sampled token. Try another structured-outputs backend, turn off speculative decoding, or upgrade vLLM."),
    cause(r"Invalid prefix encountered", "Exception: Invalid prefix encountered while decoding stream.",
        "The tokenizer could not decode a generated token, which ends the server in some releases. Upgrade vLLM and tokenizers."),
    cause(r"multimodal tokens to \d+ placeholders|Expected there to be \d+ (?:prompt|\w+ items)|Failed to apply \w+Processor", "ValueError: Attempted to assign 99 = 99 multimodal tokens to 98 placeholders",
        "The model's processor and vLLM disagree about a picture or a clip. Use the transformers of this release's day, and check the chat template and --mm-processor-kwargs."),
    cause(r"running in text-only mode", "Model m is treated as multimodal but has no registered multimodal processor; running in text-only mode.",
        "The model will take no pictures or sound. Check that this vLLM supports its architecture and that its plugin is installed; if text is enough, list this under `allow`."),
    cause(r"^(?:BackendCompilerFailed|InductorError|TorchRuntimeError|Unsupported|ConstraintViolationError|InternalTorchDynamoError|CompilationError|FailOnRecompileLimitHit|LoweringException|CppCompileError)\b|PassManager::run failed|^LLVM ERROR|torch_(?:compile_cache|aot_compile)|torchinductor_|\.triton/cache", "InductorError: KeyError: 'op5'",
        "Compiling the model or a kernel failed. Delete the compile caches (~/.cache/vllm, ~/.triton) and try again; --enforce-eager skips torch.compile."),
    cause(r"NIXL_ERR|nixl\w+Error|NIXL is not available|[Nn]vshmem|DeepEP (?:error|timeout)", "nixlBackendError: NIXL_ERR_BACKEND",
        "The library that moves data between GPUs or nodes failed. Check that it is installed for this CUDA, that the RDMA devices are visible, and that the peer is running."),
    // Deaths that give no reason.
    cause(r"RayChannelTimeoutError|RPC call to \w+ timed out|Engine iteration timed out|No heartbeat received|^TimeoutError(?:: raise |$)", "TimeoutError: RPC call to execute_model timed out.",
        "A worker stopped answering. Look for its own last lines, and check the links between the GPUs before raising the time-out."),
    cause(r"Timed out waiting for engine|Server (?:didn't|did not) start", "TimeoutError: Timed out waiting for engine core processes to start.",
        "The engine took too long to start. If it was still downloading or compiling, raise VLLM_ENGINE_READY_TIMEOUT_S; if not, read its last lines."),
    cause(r"died unexpectedly|died, exit code|died with exit code|exited unexpectedly|\) died|Engine core initialization failed|Engine process failed to start|WorkerProc initialization failed|^\w*EngineDeadError|^(?:ActorDiedError|RayActorError|EOFError|BrokenPipeError)|^RuntimeError: (?:cancelled|Executor failed)|Connection (?:closed|reset) by peer|[Ff]ailed to recv, got 0 bytes|Engine loop has died|LLMEngine is already dead", "Worker proc VllmWorker-0 died unexpectedly",
        "A process ended, and this log does not say why. If the log is whole, look in dmesg for an out-of-memory kill or a GPU fault (Xid)."),
    cause(r"Segmentation fault|SIGSEGV|Segfault|SIGABRT|Aborted|double free or corruption|^(?:free|malloc|munmap_chunk)\(\): |^corrupted (?:size|double)|^terminate called|Floating point exception", "Fatal Python error: Segmentation fault",
        "Native code crashed. Run again with PYTHONFAULTHANDLER=1 and --enforce-eager, and check that torch, NCCL and the driver fit together."),
    cause(r"^KeyboardInterrupt|CANCELLED AT", "KeyboardInterrupt: terminated",
        "The boot was stopped from outside. Give it longer: look at the start-up probe, or the job's time limit."),
    // Whole families, of which less can be said.
    cause(r"(?:CUDA|HIP) (?:driver )?error|Triton Error \[|CUBLAS_STATUS_|CUDNN_STATUS_|cuDNN error", "RuntimeError: CUDA error: invalid argument",
        "A call to the GPU failed, perhaps earlier than these frames. Run again with CUDA_LAUNCH_BLOCKING=1 and --enforce-eager, and check that no other CUDA is in LD_LIBRARY_PATH."),
    cause(r"shape '\[[^\]]*\]' is invalid for input|size of tensor a \(\d+\) must match|expanded size of the tensor|shapes cannot be multiplied|Sizes of tensors must match|shape mismatch|[Ee]xpected .*(?:same dtype|scalar type)|must have the same dtype", "RuntimeError: shape '[4, 8]' is invalid for input of size 30",
        "Two tensors disagree in shape or type, so this release probably does not support the model with these settings. Try without quantization, parallelism or speculative decoding, or another release."),
    cause(r"^(?:NotImplementedError|ValueError|ValidationError|AssertionError|RuntimeError): (?s:.*)(?:(?:not|n't) (?:yet |currently )?(?:support|compatible|implemented)|[Uu]nsupported|only support|incompatible with)", "NotImplementedError: Pipeline parallelism is not supported for this model.",
        "This build does not support that feature with this model, GPU or settings. Drop the flag that asks for it, or try a newer release."),
    cause(r"^ValidationError: \d+ validation errors? for \w+Config", "ValidationError: 1 validation error for SpeculativeConfig",
        "vLLM refused its settings. Check the flags that the message names against this release: see `vllm serve --help=all`."),
    cause(r"^FileNotFoundError|command not found|can't open file", "FileNotFoundError: [Errno 2] No such file or directory: '/a'",
        "A file or a program is missing where vLLM runs. Check the path and PATH; in a container, check the mounts."),
]);

/// Returns advice by the part of vLLM that raised an error whose words are unknown.
pub fn advice_by_place(frames: &[Frame]) -> Option<Advice> {
    let mut own = frames.iter().rev().filter(|frame| package(&frame.file) == Some("vllm"));
    own.find_map(|frame| {
        let place = format!("{} {}", short_path(&frame.file), frame.function);
        PLACES.first(&place).map(|found| *found.meaning)
    })
}

/// A row is matched against a frame's file, a space, and its function.
#[rustfmt::skip]
pub static PLACES: Table<Advice> = Table::new(&[
    cause(r"/(?:kv_transfer|kv_offload|ec_transfer)/", "vllm/v1/kv_offload/cpu.py prepare_load",
        "This came from the KV connector. Try without --kv-transfer-config and KV offloading, and check that the connector's package fits this vLLM."),
    cause(r"/spec_decode/|config/speculative\.py|(?:_mtp|_eagle\d?|rejection_sampler)\.py", "vllm/v1/spec_decode/eagle.py propose",
        "This came from speculative decoding. Try without --speculative-config, and check that the draft model fits this model and release."),
    cause(r"^vllm/lora/", "vllm/lora/models.py from_local_checkpoint",
        "This came from LoRA. Check that the adapter was made for this model, and its rank against --max-lora-rank."),
    cause(r" (?:load_weights|_load_w13|_load_w2|\w*weight_loader\w*|load_\w+_weight)$", "vllm/model_executor/models/llama.py load_weights",
        "The checkpoint's weights do not fit vLLM's model. Check --quantization and --load-format, and whether this release supports the checkpoint."),
    cause(r"/layers/quantization/|/kernels/linear/", "vllm/model_executor/layers/quantization/fp8.py apply",
        "This came from a quantization method. Check that this release supports the checkpoint's scheme on this GPU, or try another checkpoint."),
    cause(r"/fused_moe/", "vllm/model_executor/layers/fused_moe/layer.py forward",
        "This came from a MoE kernel. Try another MoE backend, or other parallel sizes."),
    cause(r"/attention/(?:backends|ops)/|/vllm_flash_attn/", "vllm/v1/attention/backends/flashinfer.py build",
        "This came from the attention backend. Try another with --attention-backend, or the default --kv-cache-dtype."),
    cause(r"/(?:structured_output|guided_decoding)/", "vllm/v1/structured_output/backend_xgrammar.py fill_bitmask",
        "This came from structured outputs. Try another backend for them, or a simpler schema."),
    cause(r"^vllm/compilation/(?:backends|compiler_interface|caching|passes/)", "vllm/compilation/backends.py compile",
        "This came from compiling the model. Delete the compile cache (~/.cache/vllm) and try again; --enforce-eager skips compiling."),
    cause(r"^vllm/multimodal/|transformers_utils/processor", "vllm/multimodal/processing.py apply",
        "This came from preparing pictures or sound. Check that transformers fits this vLLM and this model, and --mm-processor-kwargs."),
    cause(r"^vllm/tokenizers/|transformers_utils/tokenizer", "vllm/tokenizers/hf.py from_pretrained",
        "This came from the tokenizer. Check its files, --tokenizer-mode, and that transformers fits this vLLM."),
    cause(r"transformers_utils/config", "vllm/transformers_utils/config.py get_config",
        "This came from reading the model's configuration. Check its config.json, and that vLLM and transformers are new enough for it."),
    cause(r"^vllm/distributed/(?:parallel_state|utils|device_communicators/(?:pynccl|cuda_comm|all2all))", "vllm/distributed/parallel_state.py all_reduce",
        "This came from the links between ranks. Read the other ranks' last lines, and run again with NCCL_DEBUG=INFO."),
    cause(r"^vllm/(?:v1/)?core/(?:sched|block|kv_cache_(?:man|coord)|single_type)", "vllm/v1/core/sched/scheduler.py schedule",
        "This came from vLLM's scheduler, and is most likely a bug in it. Try another release, or --no-enable-prefix-caching and --no-async-scheduling."),
]);
