//! The lines that state a fact or a measurement, from vLLM 0.6 to 0.36.
//!
//! A fact is the same on every boot of one set-up: cold or warm, online or offline, on any host.
//! Patterns are strict, so that unknown wording gives no fact rather than a wrong one.

use model::{
    CompileCache, FITTED_MAX_MODEL_LEN, KV_CACHE_BLOCKS, KV_CACHE_TOKENS, MAX_CONCURRENCY,
    MAX_MODEL_LEN, TASKS,
};

use super::table::{Table, row};

/// `ci/checks/wording` has compared the tables with every minor release up to this one.
pub const NEWEST_KNOWN_RELEASE: [u64; 3] = [0, 36, 0];

/// Says what a line states. Digest 1 read only the first five kinds, so their rows never change:
/// a new row is an `AddedFact`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Statement {
    Fact(&'static str),
    /// The line itself implies this value.
    Fixed(&'static str, &'static str),
    /// The value is a Python list of strings.
    List(&'static str),
    /// This is a fact only if a platform's file logs it, as other kernels use the same words.
    PlatformFact(&'static str),
    /// This is a model's context length, before it is fitted to the KV cache.
    ConfiguredLength,
    AddedFact(&'static str),
    /// This is a fact only if the named file logs it.
    AddedFileFact(&'static str, &'static str),
    /// This counts only if no other line states the fact.
    FallbackFact(&'static str),
    /// This is a row of the table of backends. Its modules say whether it is an encoder's.
    AttentionLayers,
    /// This is a row of the table of backends, with its count of layers and its precisions.
    Layers(&'static str),
    /// The value is a Python list of strings.
    AddedList(&'static str),
    Version,
    /// Of several ranks' measurements, the least counts.
    Least(&'static str),
    /// Of several ranks' measurements, the greatest counts.
    Most(&'static str),
    /// This measurement replaces an earlier estimate.
    FinalLeast(&'static str),
    Cache(CompileCache),
    /// The line holds the engine's configuration. [`SETTINGS`] picks the facts from it.
    Settings,
}
use Statement::*;

pub const ATTENTION: &str = "attention_backend";
pub const ENCODER_ATTENTION: &str = "encoder_attention_backend";
pub const LINEAR: &str = "linear_kernel";
pub const MODEL_RUNNER: &str = "model_runner";
pub const MOE: &str = "moe_backend";
const ALL_REDUCE: &str = "all_reduce_backends";
const ATTENTION_LAYERS: &str = "attention_layers";
const LINEAR_LAYERS: &str = "linear_layers";
const MOE_LAYERS: &str = "moe_layers";

/// Each fact that counts layers, with the fact that only names their kernels.
pub const LAYER_FACTS: [(&str, &str); 3] =
    [(ATTENTION_LAYERS, ATTENTION), (LINEAR_LAYERS, LINEAR), (MOE_LAYERS, MOE)];

/// Digest 2 did not have these facts.
pub const DIGEST_3_FACTS: [&str; 4] = [ALL_REDUCE, ATTENTION_LAYERS, LINEAR_LAYERS, MOE_LAYERS];

/// Returns true if the fact of this name says which code runs the model.
pub fn is_about_kernels(fact: &str) -> bool {
    let words = ["backend", "kernel", "layers", "attention", "sampler", "runner", "graph_mode"];
    words.iter().any(|word| fact.contains(word))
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
    row(ConfiguredLength, r"^Using max model len (\d+)$", "Using max model len 448 => 448"),
    row(Fact("max_num_batched_tokens"), r"^Chunked prefill is enabled with max_num_batched_tokens=(\d+)", "Chunked prefill is enabled with max_num_batched_tokens=2048. => 2048"),
    row(List(TASKS), r"^Supported.tasks: [\[({]([^\])}]*)", "Supported tasks: ['generate', 'transcription'] => 'generate', 'transcription'"),
    row(Fact(TASKS), r"^This model supports multiple tasks: \{[^}]*\}\. Defaulting to '(\w+)'", "This model supports multiple tasks: {'embed', 'generate'}. Defaulting to 'generate'. => generate"),
    row(Fact(ATTENTION), r"^Using (?:\w+\.)?(\w+) attention backend(?:\.?$| out of)", "Using FLASH_ATTN attention backend out of potential backends: ['FLASH_ATTN'] => FLASH_ATTN"),
    row(Fact(ATTENTION), r"^Using ([\w-]+(?: \w+){0,2}) backend(?: for \S+)? on V1 engine", "Using Flash Attention backend on V1 engine. => Flash Attention"),
    row(Fact(ATTENTION), r"^Using AttentionBackendEnum\.(\w+) backend(?:\.?$| \()", "Using AttentionBackendEnum.TRITON_ATTN backend. => TRITON_ATTN"),
    row(PlatformFact(ATTENTION), r"^Using ([\w-]+(?: [A-Z]\w+){0,2}) backend(?:\.?$| \(selected| out of)", "Using Torch SDPA backend. => Torch SDPA"),
    row(Fact(ENCODER_ATTENTION), r"^Using (?:backend )?AttentionBackendEnum\.(\w+) for (?:MMEncoderAttention|vit attention)", "Using AttentionBackendEnum.TORCH_SDPA for MMEncoderAttention. => TORCH_SDPA"),
    row(Fact("flash_attention_version"), r"^Using FlashAttention version (\d+)$", "Using FlashAttention version 3 => 3"),
    row(Fact("sampler"), r"^Using (\w+) for top-p & top-k sampling", "Using FlashInfer for top-p & top-k sampling. => FlashInfer"),
    row(Fact(MOE), r"^Using '?(\w+)'? (?:\w+ )?MoE backend(?:\.?$| out of)", "Using 'MARLIN' WNA16 MoE backend. => MARLIN"),
    row(Fact(LINEAR), r"^(?:Using|Selected) (\w+LinearKernel) for ", "Using MarlinLinearKernel for CompressedTensorsWNA16 => MarlinLinearKernel"),
    row(Fact("graph_mode_fallback"), r"^CUDAGraphMode\.\w+ is not supported .*setting cudagraph_mode=(\w+)", "CUDAGraphMode.FULL is not supported with X; setting cudagraph_mode=PIECEWISE => PIECEWISE"),
    row(AttentionLayers, r"^ *attention +\| +\d+ \| ([\w.-]+)", "  attention |     8 | FLASH_ATTN [kv_cache=fp8] | model.layers.[0-7].attn => FLASH_ATTN"),
    row(AddedFact(LINEAR), r"^ *linear +\| +\d+ \| ([\w.-]+)", "  linear    |    45 | unquantized [w=float32] | proj_out => unquantized"),
    row(AddedFact(MOE), r"^ *moe +\| +\d+ \| ([\w.-]+)", "  moe       |     2 | TritonExperts | model.layers.[0-1].mlp => TritonExperts"),
    row(Layers(ATTENTION_LAYERS), r"^ *attention +\| +(\d+ \| [^|]+)", "  attention |     8 | FLASH_ATTN [kv_cache=fp8] => 8 | FLASH_ATTN [kv_cache=fp8]"),
    row(Layers(LINEAR_LAYERS), r"^ *linear +\| +(\d+ \| [^|]+)", "  linear    |    45 | unquantized [w=float32] => 45 | unquantized [w=float32]"),
    row(Layers(MOE_LAYERS), r"^ *moe +\| +(\d+ \| [^|]+)", "  moe       |     2 | TritonExperts [w=mxfp4, a=mxfp8] => 2 | TritonExperts [w=mxfp4, a=mxfp8]"),
    row(AddedList(ALL_REDUCE), r"^Using \[([^\]]*)\] all-reduce backends \(in dispatch order\) for group 'tp", "Using ['CUSTOM', 'PYNCCL'] all-reduce backends (in dispatch order) for group 'tp:0' out of potential backends: ['A']. => 'CUSTOM', 'PYNCCL'"),
    row(AddedFact(MOE), r"^Using '?([\w -]+?)'? (?:W4A8 Int8|\w+) MoE (?:LoRA )?backend(?:\.?$| out of| \()", "Using FlashInfer CUTLASS Unquantized MoE backend out of potential backends: ['TRITON']. => FlashInfer CUTLASS"),
    row(AddedFact(MOE), r"^Using ([\w -]+?) (?:backend |kernels )?for (?:(?:FP8|MXFP4|WNA16) MoE|Fp8MoEMethod)", "Using DeepGEMM backend for FP8 MoE => DeepGEMM"),
    row(AddedFact(MOE), r"^Using (FlashInfer FP8 MoE \w+) backend", "Using FlashInfer FP8 MoE TRTLLM backend for SM100 => FlashInfer FP8 MoE TRTLLM"),
    row(AddedFact(MOE), r"^Using (CompressedTensors\w+MoEMethod)", "Using CompressedTensorsWNA16MoEMethod => CompressedTensorsWNA16MoEMethod"),
    row(AddedFileFact(MOE, "mxfp4.py"), r"^Using (\w+(?: \w+){0,3}?) backend(?:$| for SM| on XPU| for mxfp4)", "Using Marlin backend => Marlin"),
    row(AddedFact(LINEAR), r"^(?:Using|Selected) ([A-Z]\w+Kernel) for ", "Selected TritonFp8BlockScaledMMKernel for Fp8LinearMethod => TritonFp8BlockScaledMMKernel"),
    row(AddedFact(LINEAR), r"^Using (?:\w+\.)?([\w-]+) (?:backend )?for (?:NV|MX)FP\d GEMM", "Using flashinfer-cutlass for NVFP4 GEMM => flashinfer-cutlass"),
    row(AddedFact(ENCODER_ATTENTION), r"^Using (?:AttentionBackendEnum|_Backend)\.(\w+) for MultiHeadAttention", "Using AttentionBackendEnum.TORCH_SDPA for MultiHeadAttention in multimodal encoder. => TORCH_SDPA"),
    row(AddedFact("mla_prefill_backend"), r"^Using ([\w -]+) MLA prefill backend", "Using FLASH_ATTN MLA prefill backend. => FLASH_ATTN"),
    row(AddedFact("gdn_prefill_kernel"), r"^Using (\w+)\S* GDN prefill kernel", "Using Triton/FLA GDN prefill kernel (requested=auto, head_k_dim=128). => Triton"),
    row(AddedFact(MODEL_RUNNER), r"^Using (V\d) Model Runner", "Using V2 Model Runner => V2"),
    row(Least(FITTED_MAX_MODEL_LEN), r"^Auto-fit max_model_len: reduced from \d+ to (\d+)", "Auto-fit max_model_len: reduced from 262144 to 90112 to fit in available GPU memory (9.1 GiB available for KV cache) => 90112"),
    row(FinalLeast(FITTED_MAX_MODEL_LEN), r"^--max-model-len auto reduced max_model_len from \d+ to (\d+)", "--max-model-len auto reduced max_model_len from 262144 to 81920 (9 GiB). => 81920"),
    row(Least(KV_CACHE_TOKENS), r"^\w+ \+ host KV cache size: ([\d,]+) tokens", "GPU + host KV cache size: 896 tokens, Maximum concurrency for 448 tokens per request: 2.00x => 896"),
    row(Least(KV_CACHE_TOKENS), r"^\w+ KV cache size: ([\d,]+) tokens", "GPU KV cache size: 68,768 tokens => 68,768"),
    row(Least(KV_CACHE_BLOCKS), r"^# \w+ blocks: (\d+)", "# cuda blocks: 4097, # CPU blocks: 4228 => 4097"),
    row(Least("kv_cache_gib"), r"^Available KV cache memory: (-?[\d.]+) GiB", "Available KV cache memory: 9.45 GiB => 9.45"),
    row(Least("kv_cache_gib"), r"^model weights take .* reserved for KV Cache is (-?[\d.]+)GiB", "model weights take 6.7GiB; the rest reserved for KV Cache is 3.88GiB. => 3.88"),
    row(Least("kv_cache_gib"), r"^(?:Explicitly|Auto) set \(([\d.]+)/[\d.]+\) GiB for KV cache", "Explicitly set (1.0/23.58) GiB for KV cache on node 0. => 1.0"),
    row(Least("kv_cache_gib"), r"^Initial free memory [\d.]+ GiB, reserved ([\d.]+) ?GiB memory for KV Cache", "Initial free memory 78.6 GiB, reserved 8.0 GiB memory for KV Cache as specified by kv_cache_memory_bytes config => 8.0"),
    row(FinalLeast("kv_cache_gib"), r"^Memory after warmup: .* KV cache blocks \(([\d.]+) GiB\)", "Memory after warmup: 60 GiB free, 2 GiB committed to the KV cache, 1 GiB kept for transient activations; 900 KV cache blocks (58.5 GiB) fit => 58.5"),
    row(Least(MAX_CONCURRENCY), r"^(?:[\w +]+ KV cache size: [\d,]+ tokens, )?Maximum concurrency for [\d,]+ tokens per request: ([\d.]+)x", "CPU KV cache size: 896 tokens, Maximum concurrency for 448 tokens per request: 2.00x => 2.00"),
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
    row(Fact(MAX_MODEL_LEN), r", max_seq_len=(\d+),", "a, max_seq_len=448, b => 448"),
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
    row(AddedFact("pooling"), r"pooler_config=PoolerConfig\([^)]*?\b(?:seq_)?pooling_type='(\w+)'", "pooler_config=PoolerConfig(pooling_type=None, seq_pooling_type='MEAN', tok_pooling_type='ALL') => MEAN"),
    // The last range that is compiled ends at the largest batch.
    row(FallbackFact("max_num_batched_tokens"), r"'compile_ranges_endpoints': \[(?:\d+, )*(\d+)\]", "'compile_ranges_endpoints': [64, 2048] => 2048"),
    row(Fact("graph_mode"), r"'cudagraph_mode': <CUDAGraphMode\.(\w+):", "'cudagraph_mode': <CUDAGraphMode.PIECEWISE: 1> => PIECEWISE"),
    row(Fixed("graph_mode", "NONE"), r#""cudagraph_mode": ?0,"#, r#""cudagraph_mode":0,"#),
    row(Fixed("graph_mode", "PIECEWISE"), r#""cudagraph_mode": ?1,"#, r#""cudagraph_mode":1,"#),
    row(Fixed("graph_mode", "FULL"), r#""cudagraph_mode": ?2,"#, r#""cudagraph_mode":2,"#),
    row(Fixed("graph_mode", "FULL_DECODE_ONLY"), r#""cudagraph_mode": ?\[2, ?0\]"#, r#""cudagraph_mode":[2,0]"#),
    row(Fixed("graph_mode", "FULL_AND_PIECEWISE"), r#""cudagraph_mode": ?\[2, ?1\]"#, r#""cudagraph_mode":[2,1]"#),
]);

/// vLLM chooses its attention backend in these files.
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

/// Returns true if a layer of this name belongs to the encoder of pictures or of sound.
pub fn is_encoder_module(name: &str) -> bool {
    ["visual", "vision", "vpm.", "audio", "_tower", "_encoder.", ".encoder.layers."]
        .iter()
        .any(|part| name.contains(part))
}

/// Returns one spelling for a value that releases spell differently.
pub fn spelled(fact: &str, value: &str) -> String {
    if fact != ATTENTION {
        let is_python = matches!(value, "None" | "True" | "False");
        return if is_python { value.to_lowercase() } else { value.to_owned() };
    }
    let name = value.to_uppercase().replace([' ', '-'], "_");
    BACKEND_NAMES.iter().find(|(old, _)| *old == name).map_or(name, |(_, new)| (*new).to_owned())
}
