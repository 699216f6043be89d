//! The lines that state a fact or a measurement, from vLLM 0.6 to 0.35.
//!
//! A fact is the same on every boot of one set-up: cold or warm, online or offline, on any host.
//! Patterns are strict, so that unknown wording gives no fact rather than a wrong one.

use super::table::{Table, row};
use crate::outcome::{CompileCache, KV_CACHE_BLOCKS, KV_CACHE_TOKENS, TASKS};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Statement {
    Version,
    Fact(&'static str),
    Fixed(&'static str, &'static str),
    /// A Python list of strings.
    List(&'static str),
    /// A fact only where the platform says it: kernels of other kinds use the same words.
    PlatformFact(&'static str),
    /// A measurement; of several ranks, the least counts.
    Least(&'static str),
    Most(&'static str),
    Cache(CompileCache),
    /// The engine's configuration, which [`SETTINGS`] reads.
    Settings,
}
use Statement::*;

const ATTENTION: &str = "attention_backend";

/// The facts that came after the first digest, each with the digest version that brought it.
const ADDED_FACTS: &[(&str, u32)] = &[];

pub fn first_known_in(fact: &str) -> u32 {
    ADDED_FACTS.iter().find(|(name, _)| *name == fact).map_or(1, |(_, version)| *version)
}

#[rustfmt::skip]
pub static STATEMENTS: Table<Statement> = Table::new(&[
    row(Version, r"^vLLM (?:API server|server|batch processing API) version (\d+\.\d[\w.+-]*|dev)", "vLLM server version 0.35.0, serving model m => 0.35.0"),
    row(Version, r"^[ ?\x80-\xff]+(?:vllm )?version (\d+\.\d[\w.+-]*|dev)", " ▄▄ ▄█ █     █ ▀▄▀ █  version 0.19.2rc1.dev2+g959 => 0.19.2rc1.dev2+g959"),
    row(Version, r"^(?:Initializing an? |Dumping input data for )?(?:V\d )?LLM engine \(v(\d+\.\d[\w.+-]*|dev)\)", "Initializing an LLM engine (v0.6.3.post1) with => 0.6.3.post1"),
    row(Fact("engine"), r"^Initializing a (V\d) LLM engine", "Initializing a V1 LLM engine (v0.9.2) => V1"),
    row(Fixed("engine", "V0"), r"^Initializing an LLM engine \(v0\.[0-7]\.", "Initializing an LLM engine (v0.6.3)"),
    row(Settings, r"^Initializing an? (?:V\d )?LLM engine \(", "Initializing a V0 LLM engine (v0.9.2) with config: "),
    row(Fact("architecture"), r"^Resolved architecture: (\w+)$", "Resolved architecture: Qwen2ForCausalLM => Qwen2ForCausalLM"),
    row(Fact("max_model_len"), r"^Using max model len (\d+)$", "Using max model len 448 => 448"),
    row(Fact("max_num_batched_tokens"), r"^Chunked prefill is enabled with max_num_batched_tokens=(\d+)", "Chunked prefill is enabled with max_num_batched_tokens=2048. => 2048"),
    row(List(TASKS), r"^Supported.tasks: [\[({]([^\])}]*)", "Supported tasks: ['generate', 'transcription'] => 'generate', 'transcription'"),
    row(Fact(TASKS), r"^This model supports multiple tasks: \{[^}]*\}\. Defaulting to '(\w+)'", "This model supports multiple tasks: {'embed', 'generate'}. Defaulting to 'generate'. => generate"),
    row(Fact(ATTENTION), r"^Using (?:\w+\.)?(\w+) attention backend(?:\.?$| out of)", "Using FLASH_ATTN attention backend out of potential backends: ['FLASH_ATTN'] => FLASH_ATTN"),
    row(Fact(ATTENTION), r"^Using ([\w-]+(?: \w+){0,2}) backend(?: for \S+)? on V1 engine", "Using Flash Attention backend on V1 engine. => Flash Attention"),
    row(Fact(ATTENTION), r"^Using AttentionBackendEnum\.(\w+) backend(?:\.?$| \()", "Using AttentionBackendEnum.TRITON_ATTN backend. => TRITON_ATTN"),
    row(PlatformFact(ATTENTION), r"^Using ([\w-]+(?: [A-Z]\w+){0,2}) backend(?:\.?$| \(selected| out of)", "Using Torch SDPA backend. => Torch SDPA"),
    row(Fact("encoder_attention_backend"), r"^Using (?:backend )?AttentionBackendEnum\.(\w+) for (?:MMEncoderAttention|vit attention)", "Using AttentionBackendEnum.TORCH_SDPA for MMEncoderAttention. => TORCH_SDPA"),
    row(Fact("flash_attention_version"), r"^Using FlashAttention version (\d+)$", "Using FlashAttention version 3 => 3"),
    row(Fact("sampler"), r"^Using (\w+) for top-p & top-k sampling", "Using FlashInfer for top-p & top-k sampling. => FlashInfer"),
    row(Fact("moe_backend"), r"^Using '?(\w+)'? (?:\w+ )?MoE backend(?:\.?$| out of)", "Using 'MARLIN' WNA16 MoE backend. => MARLIN"),
    row(Fact("linear_kernel"), r"^(?:Using|Selected) (\w+LinearKernel) for ", "Using MarlinLinearKernel for CompressedTensorsWNA16 => MarlinLinearKernel"),
    row(Fact("graph_mode_fallback"), r"^CUDAGraphMode\.\w+ is not supported .*setting cudagraph_mode=(\w+)", "CUDAGraphMode.FULL is not supported with X; setting cudagraph_mode=PIECEWISE => PIECEWISE"),
    row(Least(KV_CACHE_TOKENS), r"^\w+ KV cache size: ([\d,]+) tokens", "GPU KV cache size: 68,768 tokens => 68,768"),
    row(Least(KV_CACHE_BLOCKS), r"^# \w+ blocks: (\d+)", "# cuda blocks: 4097, # CPU blocks: 4228 => 4097"),
    row(Least("kv_cache_gib"), r"^Available KV cache memory: (-?[\d.]+) GiB", "Available KV cache memory: 9.45 GiB => 9.45"),
    row(Least("kv_cache_gib"), r"^model weights take .* reserved for KV Cache is (-?[\d.]+)GiB", "model weights take 6.7GiB; the rest reserved for KV Cache is 3.88GiB. => 3.88"),
    row(Least("max_concurrency"), r"^(?:\w+ KV cache size: [\d,]+ tokens, )?Maximum concurrency for [\d,]+ tokens per request: ([\d.]+)x", "CPU KV cache size: 896 tokens, Maximum concurrency for 448 tokens per request: 2.00x => 2.00"),
    row(Most("weights_gib"), r"^(?:Model loading|Loading model weights) took ([\d.]+) ?Gi?B", "Loading model weights took 15.3916 GB => 15.3916"),
    row(Most("download_seconds"), r"^Time spent downloading weights for \S+: ([\d.]+) seconds", "Time spent downloading weights for a/b: 42.6 seconds => 42.6"),
    row(Most("weights_seconds"), r"^Loading weights took ([\d.]+) seconds", "Loading weights took 1.89 seconds => 1.89"),
    row(Most("compile_seconds"), r"^(?:\[\w+\] )?torch.compile t(?:akes|ook) ([\d.]+) s in total", "torch.compile took 2.63 s in total => 2.63"),
    row(Most("graph_capture_seconds"), r"^Graph capturing finished in (\d+) secs", "Graph capturing finished in 28 secs. => 28"),
    row(Most("graphs_gib"), r"^Graph capturing finished in \d+ secs, took ([\d.]+) GiB", "Graph capturing finished in 3 secs, took 0.46 GiB => 0.46"),
    row(Most("engine_init_seconds"), r"^init engine \([^)]*\) took ([\d.]+) s", "init engine (profile, create kv cache, warmup model) took 13.53 s (compilation: 2.63 s) => 13.53"),
    row(Cache(CompileCache::Cold), r"^(?:\[\w+\] )?(?:Compiling a graph for|Cache the graph |vLLM's torch.compile cache is disabled)", "Compiling a graph for general shape takes 37.68 s"),
    row(Cache(CompileCache::Warm), r"^(?:\[\w+\] )?Directly load (?:the compiled graph|AOT compilation)", "Directly load AOT compilation from path /a"),
]);

#[rustfmt::skip]
pub static SETTINGS: Table<Statement> = Table::new(&[
    row(Fact("dtype"), r", dtype=torch\.(\w+),", "a, dtype=torch.bfloat16, b => bfloat16"),
    row(Fact("max_model_len"), r", max_seq_len=(\d+),", "a, max_seq_len=448, b => 448"),
    row(Fact("tensor_parallel"), r", tensor_parallel_size=(\d+),", "a, tensor_parallel_size=4, b => 4"),
    row(Fact("pipeline_parallel"), r", pipeline_parallel_size=([2-9]|\d\d+),", "a, pipeline_parallel_size=2, b => 2"),
    row(Fact("data_parallel"), r", data_parallel_size=([2-9]|\d\d+),", "a, data_parallel_size=8, b => 8"),
    row(Fact("quantization"), r", quantization=([\w-]+),", "a, quantization=compressed-tensors, b => compressed-tensors"),
    row(Fact("enforce_eager"), r", enforce_eager=(True|False),", "a, enforce_eager=True, b => True"),
    row(Fact("kv_cache_dtype"), r", kv_cache_dtype=(\w+),", "a, kv_cache_dtype=fp8, b => fp8"),
    row(Fact("device"), r" device_config=([a-z]+)[,:]", "a,  device_config=cuda, b => cuda"),
    row(Fact("prefix_caching"), r", enable_prefix_caching=(True|False),", "a, enable_prefix_caching=True, b => True"),
    row(Fixed("prefix_caching", "False"), r", enable_prefix_caching=None,", "a, enable_prefix_caching=None, b"),
    row(Fact("chunked_prefill"), r", (?:enable_chunked_prefill|chunked_prefill_enabled)=(True|False)", "a, chunked_prefill_enabled=False b => False"),
    row(Fact("speculative_method"), r"speculative_config=SpeculativeConfig\(method='(\w+)'", "speculative_config=SpeculativeConfig(method='eagle', => eagle"),
    row(Fact("graph_mode"), r"'cudagraph_mode': <CUDAGraphMode\.(\w+):", "'cudagraph_mode': <CUDAGraphMode.PIECEWISE: 1> => PIECEWISE"),
    row(Fixed("graph_mode", "NONE"), r#""cudagraph_mode": ?0,"#, r#""cudagraph_mode":0,"#),
    row(Fixed("graph_mode", "PIECEWISE"), r#""cudagraph_mode": ?1,"#, r#""cudagraph_mode":1,"#),
    row(Fixed("graph_mode", "FULL"), r#""cudagraph_mode": ?2,"#, r#""cudagraph_mode":2,"#),
    row(Fixed("graph_mode", "FULL_DECODE_ONLY"), r#""cudagraph_mode": ?\[2, ?0\]"#, r#""cudagraph_mode":[2,0]"#),
    row(Fixed("graph_mode", "FULL_AND_PIECEWISE"), r#""cudagraph_mode": ?\[2, ?1\]"#, r#""cudagraph_mode":[2,1]"#),
]);

/// The files in which vLLM chooses its attention backend.
const PLATFORM_FILES: [&str; 8] =
    ["cuda.py", "rocm.py", "cpu.py", "xpu.py", "tpu.py", "hpu.py", "platform.py", "selector.py"];

/// Older releases name a backend in prose; the newer name keeps an upgrade from showing as a change.
const BACKEND_NAMES: [(&str, &str); 7] = [
    ("FLASH_ATTENTION", "FLASH_ATTN"),
    ("FLASHATTENTION_2", "FLASH_ATTN"),
    ("FLEXATTENTION", "FLEX_ATTENTION"),
    ("TRITON", "TRITON_ATTN"),
    ("TRITON_ATTENTION", "TRITON_ATTN"),
    ("ROCM_ATTENTION", "ROCM_ATTN"),
    ("ROCMFLASHATTENTION", "ROCM_FLASH"),
];

pub fn is_platform(origin: &str) -> bool {
    origin.split(['/', ':']).any(|part| PLATFORM_FILES.contains(&part))
}

/// One spelling for a value that releases spell differently.
pub fn spelled(fact: &str, value: &str) -> String {
    if fact != ATTENTION {
        let is_python = matches!(value, "None" | "True" | "False");
        return if is_python { value.to_lowercase() } else { value.to_owned() };
    }
    let name = value.to_uppercase().replace([' ', '-'], "_");
    BACKEND_NAMES.iter().find(|(old, _)| *old == name).map_or(name, |(_, new)| (*new).to_owned())
}
