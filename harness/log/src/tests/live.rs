use model::{BootPhase, LogOutcome, Phase};

use super::*;
use crate::{LogReader, Mark};

fn fed(text: &str) -> LogReader {
    let mut reader = LogReader::new();
    reader.feed(text.as_bytes());
    reader
}

fn request_error(exception: &str) -> String {
    logged("ERROR", "serving.py", &format!("Oops\n{}", traceback(&["vllm/a.py f"], exception)))
}

#[test]
fn a_death_shows_at_the_line_that_tells_it() {
    let (before, after) = KILLED.split_at(KILLED.find("shutting down client.").unwrap());
    let mut reader = fed(before);
    assert!(reader.status().ready && !reader.status().dying);
    reader.feed(after.split_inclusive('\n').next().unwrap().as_bytes());
    assert!(reader.status().dying);
    assert!(fed(&uncaught("OSError: x")).status().dying);
    assert!(fed("Fatal Python error: Aborted\n").status().dying);
}

#[test]
fn a_process_of_vllms_that_fails_as_it_is_spawned_is_a_death() {
    for (frames, is_death) in [
        (&["bin/vllm <module>", "cv2/__init__.py <module>"][..], true),
        (&["vllm/v1/engine/core.py <module>"], true),
        (&["helper/pool.py <module>"], false),
        (&["multiprocessing/process.py _bootstrap", "vllm/usage.py report"], false),
    ] {
        let frames =
            [&["<string> <module>", "multiprocessing/spawn.py spawn_main"], frames].concat();
        let log = LAUNCH.to_owned() + &traceback(&frames, "ImportError: libxcb.so.1");
        assert_eq!(fed(&log).status().dying, is_death, "{frames:?}");
    }
}

#[test]
fn what_may_be_survived_is_never_dying() {
    let trace = traceback(&["vllm/core.py run_engine_core"], "OSError: x");
    let worker = traceback(&["vllm/mp.py worker_busy_loop"], "ValueError: bad adapter");
    for text in [
        request_error("RuntimeError: Worker failed with error 'bad adapter'"),
        logged("ERROR", "mp.py", &format!("WorkerProc hit an exception.\n{worker}")),
        logged("WARNING", "a.py", &format!("Retrying\n{trace}")),
        logged("INFO", "logger.py", "Received request a: prompt: 'EngineCore failed to start.'"),
        format!("Exception ignored in: <function f>\n{trace}"),
        traceback(&["cpuinfo/main.py <module>"], "OSError: x"),
        "Killed\nhelper.py: error: unrecognized arguments: -x\n".to_owned(),
    ] {
        let mut reader = fed(&[LAUNCH, READY, &text].concat());
        assert!(!reader.status().dying, "{text}");
        reader.mark(Mark::Stop);
        assert_eq!(reader.finish().outcome, LogOutcome::Ready, "{text}");
    }
}

#[test]
fn marks_set_phases_and_sections_by_where_a_record_begins() {
    let error = request_error("ValueError: x");
    let (start, end) = error.split_at(error.len() / 2);
    let mut reader = fed(&[LAUNCH, &error].concat());
    for (mark, text) in [
        (Mark::Ready, ""),
        (Mark::Section(0), start),
        (Mark::Section(1), end),
        (Mark::Section(2), &error.repeat(2)),
        (Mark::Stop, &engine_failed("")),
        (Mark::Died, ""),
    ] {
        reader.mark(mark);
        reader.feed(text.as_bytes());
    }
    let report = reader.finish();
    let found: Vec<_> = report.findings.iter().map(|f| (f.phase, f.section, f.count)).collect();
    assert_eq!(
        found,
        [(Phase::Boot, None, 1), (Phase::Serving, Some(0), 1), (Phase::Serving, Some(2), 2)]
    );
    assert_eq!((report.outcome, report.root_cause), (LogOutcome::Ready, None));
}

#[test]
fn a_process_that_exited_is_dead_whatever_its_log_says() {
    for (text, outcome, expected) in [
        (LAUNCH.to_owned(), LogOutcome::BootFailed, None),
        (WHISPER.to_owned(), LogOutcome::DiedServing, None),
        (
            LAUNCH.to_owned() + &logged("ERROR", "a.py", "No luck"),
            LogOutcome::BootFailed,
            Some("No luck"),
        ),
    ] {
        let mut reader = fed(&text);
        reader.mark(Mark::Died);
        reader.mark(Mark::Stop);
        let report = reader.finish();
        let cause = report.root_cause.map(|cause| cause.message);
        assert_eq!((report.outcome, cause.as_deref()), (outcome, expected));
    }
}

#[test]
fn a_stop_from_elsewhere_is_a_death_only_to_a_watcher() {
    let dead = request_error("vllm.EngineDeadError: EngineCore encountered an issue.");
    let signalled = |who| {
        [LAUNCH, READY, &logged("INFO", "a.py", &format!("[shutdown] {who}")), &dead].concat()
    };
    assert_eq!(read(&signalled("EngineCore: trigger received")).outcome, LogOutcome::DiedServing);
    let log = signalled("API server: shutdown triggered");
    assert_eq!(read(&log).outcome, LogOutcome::Ready);
    let mut reader = fed(&log);
    reader.mark(Mark::Stop);
    assert_eq!(reader.finish().outcome, LogOutcome::DiedServing);
}

#[test]
fn a_restart_does_not_hide_a_watched_servers_death() {
    let mut reader = fed(LAUNCH);
    reader.mark(Mark::Ready);
    reader.feed([KILLED, WHISPER].concat().as_bytes());
    assert_eq!(reader.finish().outcome, LogOutcome::DiedServing);
}

#[test]
fn only_real_progress_is_novelty() {
    let info = |text| logged("INFO", "a.py", text);
    let mut reader = fed(LAUNCH);
    for (text, is_progress) in [
        (info("Loading layer 1, 10s elapsed, pid=4"), true),
        (info("Loading layer 1, 20s elapsed, pid=5").replace(":05", ":15"), false),
        (info("Loading layer 2, 30s elapsed, pid=5"), true),
        (info("Waiting for 1 local, 0 remote core engine proc(s) to start."), false),
        (info("Engine 000: Avg prompt throughput: 1.5 tokens/s"), false),
        ("\rmodel.safetensors:   1%|  | 10.5M/990M [00:01<01:30, 10MB/s]".into(), true),
        ("\rmodel.safetensors:   1%|  | 10.5M/990M [00:09<09:30, 1MB/s]".into(), false),
        ("\rmodel.safetensors:   1%|  | 11.5M/990M [00:10<09:30, 1MB/s]".into(), true),
        (format!("\n{ANSWER}"), false),
    ] {
        let before = reader.status().novelty;
        reader.feed(text.as_bytes());
        assert_eq!(reader.status().novelty > before, is_progress, "{text}");
    }
    assert_eq!(reader.status().phase, BootPhase::DownloadingWeights);
}

#[test]
fn a_fetch_before_the_workers_start_does_not_take_their_time() {
    let mut reader = fed("\rFetching 11 files:   0%|  | 0/11 [00:00<?, ?it/s]\n");
    assert_eq!(reader.status().phase, BootPhase::DownloadingWeights);
    reader.feed(b"\rFetching 11 files: 100%|##| 11/11 [00:00<00:00, 1301.59it/s]\n");
    assert_eq!(reader.status().phase, BootPhase::Configuring);
    reader.feed(logged("INFO", "core.py", "Initializing a V1 LLM engine (v0.35.0)").as_bytes());
    assert_eq!(reader.status().phase, BootPhase::StartingWorkers);
}

#[test]
fn a_reader_can_move_to_another_thread() {
    let reader = fed(WHISPER);
    assert_eq!(std::thread::spawn(|| reader.finish()).join().unwrap(), read(WHISPER));
}
