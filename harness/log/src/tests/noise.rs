use super::*;
use crate::Digest;

const STALE: &str = "Compiling model again due to a load failure from /cache/a, reason: ";

#[test]
fn a_noisy_word_excuses_nothing() {
    for said in [
        "Kernel launch failed, retrying 1 of 3",
        "The MoE kernel is slow without NUMA binding",
        "Falling back from the AVX512 attention kernel",
        "Marlin is disabled; unset OMP_NUM_THREADS or HF_HUB_OFFLINE",
    ] {
        assert_eq!(errors(&booted_with(&logged("ERROR", "a.py", said))), [said]);
        let report = booted_with(&logged("WARNING", "a.py", said));
        assert_eq!(Digest::of(&report).warnings.len(), 1, "{said}");
        assert!(Digest::in_version(&report, 1).warnings.is_empty(), "{said}");
    }
}

#[test]
fn a_noisy_headline_covers_only_the_exceptions_that_belong_to_it() {
    let under = |trace: &str| {
        let text = format!("Error retrieving file list: busy, retrying 1 of 2\n{trace}");
        errors(&booted_with(&logged("ERROR", "repo_utils.py", &text))).len()
    };
    let network = traceback(&["requests/a.py get"], "ConnectionError: refused");
    let other = traceback(&["vllm/a.py f"], "TypeError: no processor");
    let joint = "\nDuring handling of the above exception, another exception occurred:\n\n";
    assert_eq!(under(&network), 0);
    assert_eq!(under(&other), 1);
    assert_eq!(under(&[&network, joint, &other].concat()), 1);
    assert_eq!(under(&traceback(&["a.py f"], "TimeoutError: CUDA error: launch timed out")), 1);
}

#[test]
fn a_stale_compile_cache_is_noise_whatever_its_reason() {
    let trace = traceback(&["torch/a.py load"], "KeyError: 'x'");
    for reason in
        ["Source changed.", "Guard failed\nExpected 3 inputs\nGot 4", &format!("x\n{trace}")]
    {
        let report =
            booted_with(&logged("WARNING", "decorators.py", &format!("[a] {STALE}{reason}")));
        assert_eq!(report.snapshot, booted_with("").snapshot, "{reason}");
    }
    let fault = format!("{STALE}CUDA error: an illegal memory access");
    assert_eq!(
        Digest::of(&booted_with(&logged("WARNING", "decorators.py", &fault))).warnings.len(),
        1
    );
}

#[test]
fn the_order_of_a_set_changes_nothing() {
    for (one, other) in [
        ("Found duplicate keys --a, --b", "Found duplicate keys --b, --a"),
        ("Weights were not used: ['a', 'b']", "Weights were not used: ['b', 'a']"),
    ] {
        let [one, other] = [one, other].map(|said| booted_with(&logged("WARNING", "a.py", said)));
        assert_eq!((Digest::of(&one).warnings.len(), &one.snapshot), (1, &other.snapshot));
    }
}

#[test]
fn what_is_handled_at_debug_or_in_the_resource_tracker_is_no_error() {
    let at_debug = |exception| {
        let trace = traceback(&["vllm/hf.py resolve"], exception);
        errors(&booted_with(&logged("DEBUG", "hf.py", &format!("No template\n{trace}"))))
    };
    assert!(at_debug("ValueError: not set").is_empty());
    assert_eq!(at_debug("RuntimeError: CUDA error: misaligned address").len(), 1);
    let unrelated = traceback(&["vllm/a.py f"], "OSError: x");
    assert_eq!(errors(&booted_with(&(logged("DEBUG", "a.py", "Step") + &unrelated))).len(), 1);
    let tracker = traceback(&["multiprocessing/resource_tracker.py main"], "KeyError: '/mp-1'");
    assert!(errors(&booted_with(&tracker)).is_empty());
}

#[test]
fn a_model_that_lost_its_processor_is_an_error() {
    let lost = "M has no registered multimodal processor; running in text-only mode.";
    assert_eq!(errors(&booted_with(&logged("WARNING", "model.py", lost))), [lost]);
    let wanted = "All limits of multimodal modalities are set to 0, running in text-only mode.";
    assert_eq!(booted_with(&logged("INFO", "model.py", wanted)).findings, []);
}
