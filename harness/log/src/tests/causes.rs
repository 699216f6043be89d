use model::{BootPhase, LogOutcome};

use super::*;

const BECAUSE: &str = "\nThe above exception was the direct cause of the following exception:\n\n";
const MEANWHILE: &str = "\nDuring handling of the above exception, another exception occurred:\n\n";

fn raised(exception: &str) -> String {
    traceback(&["vllm/worker.py load_model", "novel/kernel.py build"], exception)
}

#[test]
fn an_unknown_failure_is_named_with_its_place() {
    let worker = logged(
        "ERROR",
        "mp.py",
        &format!("Rank gave up\n{}", raised("novel.BindFailure: no\n  really")),
    );
    let wrapper = raised("Exception: WorkerProc initialization failed due to an exception");
    let log =
        [LAUNCH, &prefixed("(Worker_TP3 pid=33) ", &worker), &engine_failed(&wrapper)].concat();
    let report = read(&log);
    let cause = report.root_cause.as_ref().unwrap();
    assert_eq!(
        (report.outcome, cause.text()),
        (LogOutcome::BootFailed, "BindFailure: no\n  really".into())
    );
    assert_eq!(
        (cause.rank, cause.boot_phase, cause.line),
        (Some(3), Some(BootPhase::LoadingWeights), 10)
    );
    assert_eq!(cause.packages, ["novel", "vllm"]);
    assert_eq!((cause.hint.as_ref(), errors(&report).len()), (None, 0));
}

#[test]
fn the_link_of_a_chain_that_says_most_is_chosen() {
    let on_purpose = |exception| raised(exception).replace("step()", "raise it");
    let nested = "torch.InductorError: An exception occurred in a subprocess:\n";
    for (chain, expected) in [
        ([&raised("OSError: inner"), BECAUSE, &on_purpose("ValueError: outer")], "OSError: inner"),
        (
            [&raised("KeyError: 'x'"), BECAUSE, &on_purpose("ValueError: outer")],
            "ValueError: outer",
        ),
        (
            [&raised("OSError: inner"), MEANWHILE, &raised("TypeError: in cleanup")],
            "OSError: inner",
        ),
        ([&raised("OSError: inner"), MEANWHILE, &on_purpose("ValueError: why")], "ValueError: why"),
        ([&raised(nested), "", &raised("OSError: nested")], "OSError: nested"),
        ([&raised("AssertionError"), "", "an unrelated line"], "AssertionError: step()"),
    ] {
        assert_eq!(cause(&engine_failed(&chain.concat())), expected);
    }
}

#[test]
fn an_exception_group_gives_way_to_its_member() {
    let group =
        traceback(&["anyio/tasks.py run"], "ExceptionGroup: unhandled errors (1 sub-exception)");
    let group = prefixed("  | ", &group).replacen("| ", "+ Exception Group ", 1);
    let member = prefixed("    | ", &raised("ValueError: bad image"));
    let log = [
        LAUNCH,
        READY,
        "ERROR:    Exception in ASGI application\n",
        &group,
        "  +-+---- 1 ----\n",
        &member,
        "    +--------\n",
    ];
    let report = read(&log.concat());
    assert_eq!(
        (report.outcome, errors(&report)),
        (LogOutcome::Ready, vec!["ValueError: bad image".into()])
    );
}

#[test]
fn ranks_that_write_at_once_are_told_apart() {
    let ranks =
        [("[rank0]: ", "RuntimeError: Connection closed by peer"), ("[rank1]: ", "OSError: real")];
    let [first, second] = ranks.map(|(rank, exception)| prefixed(rank, &uncaught(exception)));
    let log: String =
        first.lines().zip(second.lines()).map(|(a, b)| format!("{a}\n{b}\n")).collect();
    let cause = read(&log).root_cause.unwrap();
    assert_eq!((cause.text(), cause.rank), ("OSError: real".into(), Some(1)));
}

#[test]
fn a_pasted_log_reads_as_its_original() {
    let log = engine_failed(&raised("ValueError: too long"));
    let squeeze = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n";
    let flat: String = log.lines().map(squeeze).collect();
    let curled = flat.replace("File \"", "File “").replace("\", line", "”, line");
    for paste in [
        flat,
        curled,
        log.replace(' ', "\u{a0}"),
        log.replace('\n', "\n\n"),
        prefixed("> ", &log),
        prefixed("    ", &log),
    ] {
        let cause = read(&paste).root_cause.unwrap_or_default();
        assert_eq!(
            (cause.text(), cause.frames.len()),
            ("ValueError: too long".into(), 2),
            "{paste}"
        );
    }
}

#[test]
fn a_fragment_that_starts_at_the_exception_is_read() {
    assert_eq!(
        cause("torch._dynamo.exc.Unsupported: a graph break\n"),
        "Unsupported: a graph break"
    );
    assert_eq!(cause("my.app.Loader: loading\n"), "");
}

#[test]
fn a_log_in_json_reads_as_a_plain_one() {
    let entry = |line| serde_json::json!({"log": format!("\x1b[0m{line}\n"), "stream": "stderr"});
    let docker: String = KILLED.lines().map(|line| format!("{}\n", entry(line))).collect();
    assert_eq!(read(&docker), read(KILLED));
    let (message, trace) = ("EngineCore failed to start.", raised("OSError: x"));
    let vllm = serde_json::json!({"levelname": "ERROR", "message": message, "exc_info": trace});
    assert_eq!(cause(&vllm.to_string()), "OSError: x");
}

#[test]
fn a_wrapper_that_logs_each_line_again_is_seen_through() {
    let log = engine_failed(&raised("OSError: x"));
    assert_eq!(cause(&prefixed("2026-01-02 03:04:05,678 - runner - INFO - ", &log)), "OSError: x");
    assert_eq!(cause(&prefixed("[INFO] ", &uncaught("OSError: x"))), "OSError: x");
    let stderr = prefixed("2026-01-02 03:04:05 | ERROR | stderr | ", &uncaught("OSError: y"));
    assert_eq!(cause(&stderr), "OSError: y");
}

#[test]
fn failures_with_no_exception_are_named() {
    let wrapper = engine_failed(&raised("RuntimeError: cancelled"));
    let abort = "terminate called after throwing an instance of 'std::bad_alloc'\n  what():  std::bad_alloc\n";
    for (log, expected) in [
        (
            "usage: vllm\nvllm serve: error: argument --port: bad\n".to_owned(),
            "vllm serve: error: argument",
        ),
        ("run.sh: line 3: vllm: command not found\n".into(), "run.sh: line 3: vllm: command"),
        (format!("{LAUNCH}run.sh: line 3:    77 Killed     vllm serve m\n"), "Killed"),
        (format!("{LAUNCH}Illegal instruction (core dumped)\n"), "Illegal instruction"),
        (format!("{LAUNCH}{abort}{wrapper}"), "std::bad_alloc\nterminate called"),
        (format!("{LAUNCH}LLVM ERROR: no layout\n{wrapper}"), "LLVM ERROR: no layout"),
        (
            format!("{LAUNCH}Fatal Python error: Bus error\n{wrapper}Killed\n"),
            "Fatal Python error: Bus",
        ),
    ] {
        let report = read(&log);
        let cause = report.root_cause.unwrap_or_default();
        assert_eq!((report.outcome, cause.exception), (LogOutcome::BootFailed, None), "{log}");
        assert!(cause.message.starts_with(expected), "{}", cause.message);
    }
}

#[test]
fn an_error_that_was_answered_is_not_blamed_for_a_later_death() {
    let request =
        logged("ERROR", "serving.py", &format!("Bad input\n{}", raised("ValueError: image")));
    let vanished =
        logged("ERROR", "mp.py", "Worker proc VllmWorker-1 died unexpectedly, shutting down");
    let trace =
        traceback(&["vllm/core.py run_engine_core"], "TimeoutError: RPC call to step timed out.");
    let fatal =
        logged("ERROR", "core.py", &format!("EngineCore encountered a fatal error.\n{trace}"));
    let report = read(&[LAUNCH, READY, &request, ANSWER, &vanished, &fatal].concat());
    assert_eq!(
        (report.outcome, errors(&report)),
        (LogOutcome::DiedServing, vec!["ValueError: image".into()])
    );
    assert!(report.root_cause.unwrap().message.starts_with("Worker proc VllmWorker-1 died"));
}

#[test]
fn the_last_boot_of_a_file_counts() {
    let failed = [LAUNCH, &engine_failed(&raised("OSError: first"))].concat();
    assert_eq!(read(&[&failed, WHISPER].concat()).snapshot, read(WHISPER).snapshot);
    assert_eq!(cause(&[WHISPER, &failed].concat()), "OSError: first");
    assert_eq!(cause(&[&failed, LAUNCH].concat()), "");
    assert_eq!(cause(&(uncaught("OSError: stderr first") + LAUNCH)), "OSError: stderr first");
    let early = "vllm: error: unrecognized arguments: --x\n";
    for before in [WHISPER, &failed] {
        assert_eq!(cause(&[before, early].concat()), early.trim());
    }
}

#[test]
fn only_what_is_surely_the_machines_fault_is_called_so() {
    for (exception, is_the_machines) in [
        ("OSError: [Errno 28] No space left on device", true),
        ("OSError: [Errno 98] Address already in use", true),
        ("OSError: We couldn't connect to 'https://huggingface.co' to load this file", true),
        ("RuntimeError: /dev/shm/nccl-a: No space left on device", false),
        ("torch.OutOfMemoryError: CUDA out of memory.", false),
        ("TimeoutError: RPC call to load_model timed out.", false),
        ("huggingface_hub.RepositoryNotFoundError: 404 Client Error.", false),
    ] {
        let cause = read(&uncaught(exception)).root_cause.unwrap();
        assert_eq!(
            (cause.machine_fault, cause.hint.is_some()),
            (is_the_machines, true),
            "{exception}"
        );
    }
}

#[test]
fn a_missing_model_is_the_machines_fault_only_after_a_failed_download() {
    let missing =
        uncaught("ValueError: Invalid repository ID or local directory specified: 'a/b'.");
    for (why, is_the_machines) in
        [("Temporary failure in name resolution", true), ("404 Client Error", false)]
    {
        let attempt =
            logged("ERROR", "repo_utils.py", &format!("Error retrieving file list: {why}"));
        assert_eq!(read(&(attempt + &missing)).root_cause.unwrap().machine_fault, is_the_machines);
    }
}

#[test]
fn a_port_that_could_not_be_opened_was_never_ready() {
    let refusal =
        "ERROR:    [Errno 98] error while attempting to bind on address: address already in use\n";
    let report =
        read(&[LAUNCH, READY, refusal, "INFO:     Waiting for application shutdown.\n"].concat());
    assert_eq!(report.outcome, LogOutcome::BootFailed);
    assert!(report.root_cause.unwrap().machine_fault);
}

#[test]
fn a_line_that_lost_its_tag_stays_in_its_traceback() {
    let record = logged("ERROR", "a.py", &format!("Probe failed\n{}", raised("OSError: x")));
    let torn = prefixed("(W pid=1) ", &record).replace(
        "(W pid=1) ERROR 01-02 03:04:05 [a.py:10]     ",
        "ERROR 01-02 03:04:05 [a.py:10]     ",
    );
    assert_eq!(errors(&read(&[LAUNCH, &torn, READY].concat())), ["OSError: x"]);
}

#[test]
fn what_is_no_log_is_unknown() {
    let binary: Vec<_> = (0..=255).cycle().take(5000).collect();
    for bytes in [b"".as_slice(), b"\xff\xfe\0", b"Dear all,\nthe error: it is gone.\n", &binary] {
        let report = crate::read(bytes).unwrap();
        assert_eq!(
            (report.outcome, report.root_cause, report.findings),
            (LogOutcome::Unknown, None, vec![])
        );
    }
}

#[test]
fn a_dead_output_handler_ends_the_server() {
    let trace = traceback(&["vllm/detokenizer.py step"], "Exception: bad token");
    let error =
        logged("ERROR", "async_llm.py", &format!("AsyncLLM output_handler failed.\n{trace}"));
    let report = read(&[LAUNCH, READY, &error, "INFO:     Shutting down\n"].concat());
    assert_eq!(report.outcome, LogOutcome::DiedServing);
    assert_eq!(report.root_cause.unwrap().message, "bad token");
}

#[test]
fn a_launch_script_and_a_closed_socket_are_not_the_cause() {
    let engine = prefixed("(EngineCore pid=20) ", &traceback(&["cc/a.py build"], "OSError: no cc"));
    let wrapper = uncaught("RuntimeError: Engine process failed to start.");
    let script = traceback(&["start.py <module>"], "RuntimeError: the server exited with 1");
    assert_eq!(cause(&[LAUNCH, &engine, &wrapper, &script].concat()), "OSError: no cc");
    let socket = traceback(&["zmq/a.py poll"], "zmq.error.ZMQError: Operation not supported");
    assert!(cause(&[LAUNCH, &socket, &wrapper].concat()).contains("failed to start"));
}

#[test]
fn a_reason_at_the_end_of_a_long_message_is_in_the_first_line() {
    let stack = "  hidden = layer(hidden) <--- HERE\n".repeat(900);
    let log = uncaught(&format!("RuntimeError: The script failed.\n{stack}ValueError: the reason"));
    let text = crate::describe(&read(&log), "log");
    assert!(text.lines().next().unwrap().contains("The script failed. ... ValueError: the reason"));
}

#[test]
fn a_restart_loop_tells_why_the_earlier_boots_died() {
    let boot = LAUNCH.to_owned() + &engine_failed(&traceback(&["vllm/a.py f"], "OSError: no GPU"));
    let report = read(&(boot.repeat(3) + LAUNCH));
    let earlier = report.earlier_failures.clone().unwrap();
    assert_eq!((report.outcome, earlier.count), (LogOutcome::Unknown, 3));
    assert!(crate::describe(&report, "log").lines().next().unwrap().contains("no GPU"));
    assert_eq!(read(&[LAUNCH, READY, LAUNCH].concat()).earlier_failures, None);
}

#[test]
fn a_hint_fits_its_failure() {
    let hint = |log: &str| read(log).root_cause.unwrap().hint.unwrap_or_default();
    for (exception, expected) in [
        ("NotImplementedError: page size is not divisible by the largest", "KV cache layouts"),
        ("AssertionError: 14 is not divisible by 4", "--tensor-parallel-size"),
        ("RuntimeError: Error 803: system has unsupported display driver", "compat libraries"),
        ("Exception: WorkerProc initialization failed due to an exception", "A process ended"),
        ("RuntimeError: can't start new thread", "ulimit -u"),
        ("RuntimeError: [Rank 0]: Ranks 1 failed to pass monitoredBarrier", "never joined"),
        ("AssertionError: Tried to load weights of size [1] to one of [2]", "weights do not fit"),
        ("KeyError: 'layers.0.mlp.down_proj.weight_scale'", "weights do not fit"),
        ("RuntimeError: Cannot find any model weights with `a/b`", "No weights were found"),
    ] {
        assert!(hint(&uncaught(exception)).contains(expected), "{exception}");
    }
    assert!(
        hint("Memory access fault by GPU node-1 (Agent handle: 0x1) on 0x2\n").contains("crashed")
    );
    let in_connector = traceback(&["vllm/distributed/kv_transfer/a.py load"], "AssertionError");
    assert!(hint(&engine_failed(&in_connector)).contains("KV connector"));
    let listing =
        logged("WARNING", "weight_utils.py", "Failed to get file list for 'a/b'. Error: 404");
    let no_weights = uncaught("RuntimeError: Cannot find any model weights with `a/b`");
    assert!(hint(&(listing + &no_weights)).contains("did not list"));
}
