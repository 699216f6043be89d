//! What says something about the host or about this one run, and nothing about the build.
//!
//! A row is matched against the file that logged a message, a space, and the message.

use super::table::{Table, row};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Noise {
    /// As a warning. An error in the same words is still judged.
    Host,
    /// As an error too: vLLM tries again or does without, and says so if that fails.
    Passing,
    /// Only looks like an error.
    Harmless,
}
use Noise::{Harmless, Host, Passing};

#[rustfmt::skip]
pub static NOISE: Table<Noise> = Table::new(&[
    // Attempts that may fail.
    row(Passing, r"Error retrieving (?:safetensors|file list)|Cannot connect to Hugging Face Hub|Failed to get file list for|Returning existing local_dir", "a.py:1 Error retrieving safetensors: offline mode is enabled"),
    row(Passing, r"[Rr]etrying (?:\d+ of \d+|in \d|\(Retry)|thrown while requesting|Trying to resume download|Rate limited\. Waiting", "a.py:1 Error: timed out, retrying 1 of 2"),
    row(Passing, r"(?:socket\.cpp|ProcessGroupGloo\.cpp):\d+ ", "socket.cpp:204 [c10d] The hostname of the client socket cannot be retrieved."),
    row(Passing, r"Auto thread-binding failed|NVLink detection (?:failed|not possible)|Failed to prefetch checkpoint", "a.py:1 NVLink detection failed. This is normal if your machine has no NVLink equipped."),
    // Cores, memory and limits.
    row(Host, r"Reducing Torch parallelism|OMP_NUM_THREADS|set_num_threads|NumExpr|NUMEXPR_MAX_THREADS", "a.py:1 Reducing Torch parallelism from 96 threads to 1"),
    row(Host, r"[Tt]hread.binding|NUMA|numa(?:ctl|_\w+)|memory nodes?\b|CPU core number|get_mempolicy|sched_setaffinity", "a.py:1 Auto thread-binding is not supported due to the lack of package numa"),
    row(Host, r"Found ulimit of|is not found in LD_PRELOAD", "a.py:1 Found ulimit of 4096 and failed to automatically increase"),
    row(Host, r"VLLM_CPU_KVCACHE_SPACE.* not set|Possibly too large swap space|of available RAM|page cache", "a.py:1 VLLM_CPU_KVCACHE_SPACE not set. Using 31 GiB for KV cache."),
    row(Host, r"AVX-?512|avx512|\bAMX\b|mkldnn_\w+ failed|NNPACK|AMD Zen CPU|number of physical cores", "a.cpp:1 Could not initialize NNPACK! Reason: Unsupported hardware."),
    row(Host, r"WSL is detected|Detected different devices in the system|Detected kernel version", "a.py:1 Using 'pin_memory=False' as WSL is detected."),
    // A GPU's driver, where a case uses none.
    row(Host, r"Disabling Triton|Triton not installed|Can't initialize (?:NVML|amdsmi)|No CUDA runtime is found", "a.py:1 Triton is installed, but doesn't include CPU backend. Disabling Triton."),
    // The Hub, and being offline.
    row(Host, r"unauthenticated requests to the HF Hub|`HF_TOKEN`|HF_HUB_OFFLINE|_CACHE` is deprecated|[Xx]et Storage|hf_xet|HF_HUB_ENABLE_HF_TRANSFER|uses symlinks by default|Ignored error while writing|Could not cache non-existence", " You are sending unauthenticated requests to the HF Hub."),
    row(Host, r"A new version of the following files was downloaded", " A new version of the following files was downloaded from the Hub:"),
    // The network.
    row(Host, r"Failed to get the IP address|HOST_IP is deprecated|port \d+ is (?:used by process|already in use)", "a.py:1 Failed to get the IP address, using 0.0.0.0 by default."),
    row(Host, r"^(?:misc|transport|graph)/\S+\.cc:\d+ |^ Invalid HTTP request received", "misc/ibvwrap.cc:1 Call to ibv_open_device failed"),
    // Only a cold cache or a slow machine says these.
    row(Host, r"^\S*torch/(?:_inductor|_dynamo|_functorch|fx|utils/cpp_extension)|^\S*/numba/|SyntaxWarning: ", "torch/_inductor/utils.py:17 Not enough SMs to use max_autotune_gemm mode"),
    row(Host, r"Prebuilt kernels not found|compile cache metadata|Matplotlib ", "a.py:1 Could not write compile cache metadata at /a"),
    row(Host, r"No available (?:shared memory broadcast )?block found in|Waiting for creating a placement group", "a.py:1 No available block found in 60 second."),
    // The environment.
    row(Host, r"Overwriting environment variable|Unknown vLLM environment variable detected: VLLM_(?:\w*(?:SERVICE|PORT_\d)|BUILD_|IMAGE_TAG)|Running pip as the 'root' user", "a.py:1 Unknown vLLM environment variable detected: VLLM_SERVICE_HOST"),
    // Tidying up.
    row(Host, r"resource_tracker: |destroy_process_group|\[shutdown\] (?:Executor|Process manager|force)", " UserWarning: resource_tracker: There appear to be 1 leaked semaphore objects"),
    // Other frameworks that happen to be installed.
    row(Harmless, r"^\S*(?:tensorflow|xla|tsl)/|^(?:cuda_\w+|computation_placer)\.cc:|absl::InitializeLog", "cuda_dnn.cc:83 Unable to register cuDNN factory"),
    row(Harmless, r"ld\.so: object .* from LD_PRELOAD cannot be preloaded|pip's dependency resolver", " ld.so: object 'libtcmalloc.so' from LD_PRELOAD cannot be preloaded"),
]);
