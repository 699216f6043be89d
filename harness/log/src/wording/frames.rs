//! What a traceback's frames tell: whose code it is, and what the server was doing.

use model::BootPhase::{self, *};
use model::Frame;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FrameActivity {
    Booting(BootPhase),
    Serving,
}
use FrameActivity::{Booting, Serving};

/// Returns what the server was doing, if the frame's function shows that.
pub fn activity(frame: &Frame) -> Option<FrameActivity> {
    Some(match frame.function.as_str() {
        "create_engine_config" | "create_model_config" => Booting(Configuring),
        "init_device" | "init_worker" | "init_distributed_environment" => Booting(StartingWorkers),
        "download_weights_from_hf" => Booting(DownloadingWeights),
        "load_model" => Booting(LoadingWeights),
        "call_user_compiler" | "_call_user_compiler" | "compile_fx" => Booting(Compiling),
        "profile_run"
        | "determine_available_memory"
        | "determine_num_available_blocks"
        | "get_kv_cache_configs"
        | "get_kv_cache_config"
        | "_initialize_kv_caches" => Booting(ProfilingMemory),
        "capture_model" => Booting(CapturingGraphs),
        "compile_or_warm_up_model" | "warmup_kernels" | "init_app_state" => Booting(WarmingUp),
        "run_busy_loop" | "run_engine_loop" | "output_handler" | "run_asgi" => Serving,
        "create_chat_completion"
        | "create_completion"
        | "create_embedding"
        | "_create_speech_to_text"
        | "extract_tool_calls" => Serving,
        "execute_model" | "sample_tokens" if frame.file.contains("/v1/worker/") => Serving,
        _ => return None,
    })
}

/// Returns true if an exception that reaches this frame ends the engine.
pub fn is_engine_loop(frame: &Frame) -> bool {
    matches!(
        &*frame.function,
        "run_engine_core" | "run_mp_engine" | "run_engine_loop" | "worker_main"
    )
}

/// Returns true if the engine was running the model at this frame.
pub fn is_engine_step(frame: &Frame) -> bool {
    frame.file.ends_with("v1/engine/core.py")
        && matches!(&*frame.function, "execute_model" | "step" | "log_error_detail")
}

/// Returns true if vLLM only tried at this frame whether a module can be imported.
pub fn is_trial_import(frame: &Frame) -> bool {
    frame.function == "_has_module"
}

/// Returns true if a traceback that starts at this frame was uncaught.
pub fn is_entry(frame: &Frame) -> bool {
    match frame.function.as_str() {
        // A web page takes `<module>` for a tag, and drops it.
        "<module>" | "" | "_run_module_as_main" => true,
        "_bootstrap" => frame.file.ends_with("process.py"),
        _ => false,
    }
}

/// Returns true if this uncaught traceback is the server's own rather than a helper program's.
pub fn is_server(frames: &[Frame]) -> bool {
    let program = frames.iter().find(|frame| !frame.file.contains("runpy"));
    program.is_some_and(|f| f.file.ends_with("bin/vllm") || f.file.contains("vllm/entrypoints/"))
}

/// Returns true if these frames are of a vLLM process that failed as it was spawned, before its own
/// code could tell anyone. Its parent then waits for ever.
pub fn failed_while_spawning(frames: &[Frame]) -> bool {
    frames.iter().any(|frame| frame.function == "spawn_main")
        && frames.iter().all(|frame| frame.function != "_bootstrap")
        && frames.iter().any(is_vllm)
}

/// Returns true if these frames are all of the helper process in which Python frees shared memory.
pub fn is_resource_tracker<'a>(frames: impl Iterator<Item = &'a Frame>) -> bool {
    let mut frames = frames.skip_while(|frame| frame.file == "<string>").peekable();
    frames.peek().is_some() && frames.all(|frame| frame.file.ends_with("resource_tracker.py"))
}

/// Returns true if these frames are of a program that has none of vLLM's code in it.
pub fn is_other_program(frames: &[Frame]) -> bool {
    frames.first().is_some_and(is_entry) && !frames.iter().any(is_vllm)
}

fn is_vllm(frame: &Frame) -> bool {
    frame.file.ends_with("bin/vllm") || package(&frame.file) == Some("vllm")
}

/// These files only pass a call on.
const PASS_THROUGH_FILES: [&str; 12] = [
    "<frozen ",
    "/asyncio/",
    "contextlib.py",
    "/importlib/",
    "/multiprocessing/process.py",
    "/torch/_dynamo/eval_frame.py",
    "/torch/_ops.py",
    "/torch/fx/graph_module.py",
    "/torch/nn/modules/module.py",
    "/torch/utils/_device.py",
    "/vllm/tracing/",
    "uvloop/",
];

pub fn is_pass_through(frame: &Frame) -> bool {
    PASS_THROUGH_FILES.iter().any(|part| frame.file.contains(part))
}

/// Returns the path from its package's folder on.
pub fn short_path(file: &str) -> &str {
    in_package(file).unwrap_or(file)
}

pub fn package(file: &str) -> Option<&str> {
    let name = in_package(file)?.split(['/', '\\']).next()?;
    Some(name.strip_suffix(".py").unwrap_or(name))
}

/// Returns the packages that the frames pass through, innermost first and each once.
pub fn packages(frames: &[Frame]) -> Vec<String> {
    let mut packages: Vec<String> = Vec::new();
    for name in frames.iter().rev().filter_map(|frame| package(&frame.file)) {
        if !packages.iter().any(|known| known == name) {
            packages.push(name.to_owned());
        }
    }
    packages
}

fn in_package(file: &str) -> Option<&str> {
    const FOLDER: &str = "-packages";
    let installed = || file.get(file.find(FOLDER)? + FOLDER.len() + 1..);
    let checked_out = || Some(&file[file.rfind("/vllm/")? + 1..]).filter(|p| p.ends_with(".py"));
    installed().or_else(checked_out)
}
