//! What digest 1 took for host noise. This table never changes.
//!
//! A snapshot of digest 1 holds no warning that matches a row, so such a warning is never new to it.
//! A row is matched against the file that logged a message, a space, and the message.

use super::table::{Table, row};

#[rustfmt::skip]
pub static DIGEST_1_NOISE: Table<()> = Table::new(&[
    row((), r"Error retrieving (?:safetensors|file list)|Cannot connect to Hugging Face Hub|Failed to get file list for|Returning existing local_dir", "a.py:1 Error retrieving safetensors: offline mode is enabled"),
    row((), r"[Rr]etrying (?:\d+ of \d+|in \d|\(Retry)|thrown while requesting|Trying to resume download|Rate limited\. Waiting", "a.py:1 Error: timed out, retrying 1 of 2"),
    row((), r"(?:socket\.cpp|ProcessGroupGloo\.cpp):\d+ ", "socket.cpp:204 [c10d] The hostname of the client socket cannot be retrieved."),
    row((), r"Auto thread-binding failed|NVLink detection (?:failed|not possible)|Failed to prefetch checkpoint", "a.py:1 NVLink detection failed. This is normal if your machine has no NVLink equipped."),
    row((), r"Reducing Torch parallelism|OMP_NUM_THREADS|set_num_threads|NumExpr|NUMEXPR_MAX_THREADS", "a.py:1 Reducing Torch parallelism from 96 threads to 1"),
    row((), r"[Tt]hread.binding|NUMA|numa(?:ctl|_\w+)|memory nodes?\b|CPU core number|get_mempolicy|sched_setaffinity", "a.py:1 Auto thread-binding is not supported due to the lack of package numa"),
    row((), r"Found ulimit of|is not found in LD_PRELOAD", "a.py:1 Found ulimit of 4096 and failed to automatically increase"),
    row((), r"VLLM_CPU_KVCACHE_SPACE.* not set|Possibly too large swap space|of available RAM|page cache", "a.py:1 VLLM_CPU_KVCACHE_SPACE not set. Using 31 GiB for KV cache."),
    row((), r"AVX-?512|avx512|\bAMX\b|mkldnn_\w+ failed|NNPACK|AMD Zen CPU|number of physical cores", "a.cpp:1 Could not initialize NNPACK! Reason: Unsupported hardware."),
    row((), r"WSL is detected|Detected different devices in the system|Detected kernel version", "a.py:1 Using 'pin_memory=False' as WSL is detected."),
    row((), r"Disabling Triton|Triton not installed|Can't initialize (?:NVML|amdsmi)|No CUDA runtime is found", "a.py:1 Triton is installed, but doesn't include CPU backend. Disabling Triton."),
    row((), r"unauthenticated requests to the HF Hub|`HF_TOKEN`|HF_HUB_OFFLINE|_CACHE` is deprecated|[Xx]et Storage|hf_xet|HF_HUB_ENABLE_HF_TRANSFER|uses symlinks by default|Ignored error while writing|Could not cache non-existence", " You are sending unauthenticated requests to the HF Hub."),
    row((), r"A new version of the following files was downloaded", " A new version of the following files was downloaded from the Hub:"),
    row((), r"Failed to get the IP address|HOST_IP is deprecated|port \d+ is (?:used by process|already in use)", "a.py:1 Failed to get the IP address, using 0.0.0.0 by default."),
    row((), r"^(?:misc|transport|graph)/\S+\.cc:\d+ |^ Invalid HTTP request received", "misc/ibvwrap.cc:1 Call to ibv_open_device failed"),
    row((), r"^\S*torch/(?:_inductor|_dynamo|_functorch|fx|utils/cpp_extension)|^\S*/numba/|SyntaxWarning: ", "torch/_inductor/utils.py:17 Not enough SMs to use max_autotune_gemm mode"),
    row((), r"Prebuilt kernels not found|compile cache metadata|Matplotlib ", "a.py:1 Could not write compile cache metadata at /a"),
    row((), r"No available (?:shared memory broadcast )?block found in|Waiting for creating a placement group", "a.py:1 No available block found in 60 second."),
    row((), r"Overwriting environment variable|Unknown vLLM environment variable detected: VLLM_(?:\w*(?:SERVICE|PORT_\d)|BUILD_|IMAGE_TAG)|Running pip as the 'root' user", "a.py:1 Unknown vLLM environment variable detected: VLLM_SERVICE_HOST"),
    row((), r"resource_tracker: |destroy_process_group|\[shutdown\] (?:Executor|Process manager|force)", " UserWarning: resource_tracker: There appear to be 1 leaked semaphore objects"),
    row((), r"^\S*(?:tensorflow|xla|tsl)/|^(?:cuda_\w+|computation_placer)\.cc:|absl::InitializeLog", "cuda_dnn.cc:83 Unable to register cuDNN factory"),
    row((), r"ld\.so: object .* from LD_PRELOAD cannot be preloaded|pip's dependency resolver", " ld.so: object 'libtcmalloc.so' from LD_PRELOAD cannot be preloaded"),
]);
