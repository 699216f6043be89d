//! The engine's configuration, read by its structure.

use proptest::prelude::*;
use proptest::sample::select;

use super::*;
use crate::Digest;
use crate::settings::CUT_SHORT;
use crate::snapshot::{Snapshot, diff};

fn line(config: &str) -> String {
    logged(
        "INFO",
        "core.py",
        &format!("Initializing a V1 LLM engine (v0.36.0) with config: {config}"),
    )
}

fn settings(config: &str) -> Vec<String> {
    let settings = read(&line(config)).settings.unwrap();
    settings.iter().map(|(name, value)| format!("{name}: {value}")).collect()
}

/// Returns what differs, with a `*` before what is owed.
fn changes(old: &str, new: &str) -> Vec<String> {
    let [old, new] = [old, new].map(|config| Snapshot::of(&read(&line(config))));
    let claims = diff(&old, &new, 0.1).into_iter();
    claims.map(|it| format!("{}{}", if it.owed { "*" } else { "" }, it.why)).collect()
}

#[test]
fn every_setting_of_a_recorded_boot_is_read() {
    let settings = read(RUST).settings.unwrap();
    assert!(settings.len() > 100, "{}", settings.len());
    for (name, value) in [
        ("compilation_config.mode", "NONE"),
        ("compilation_config.pass_config.fuse_norm_quant", "true"),
        ("kernel_config.ir_op_priority.rms_norm", "[native]"),
        ("structured_outputs_config.reasoning_parser", "''"),
        ("speculative_config", "none"),
    ] {
        assert_eq!(settings[name], value);
    }
    assert!(settings.values().all(|value| !value.contains("/models")));
}

#[test]
fn each_way_of_printing_is_taken_apart() {
    for (config, expected) in [
        ("a=A(b=1, c=C(d='x, y=2')), e=None", &["a.b: 1", "a.c.d: x, y=2", "e: none"][..]),
        (r#"a={"b":true,"c":{"d":null},"e":[8,4]}"#, &["a.b: true", "a.c.d: none", "a.e: [4, 8]"]),
        ("a={'m': <M.FULL: (2, 1)>, 'n': <N.X: '>'>}", &["a.m: FULL", "a.n: X"]),
        ("a=False b=True,  c=3)", &["a: false", "b: true", "c: 3"]),
        ("a=bob's own, b=x<y, c=(2, 1)", &["a: bob's own", "b: x<y", "c: (2, 1)"]),
        ("a=107374182400, b='8GiB', c={}", &["a: 107374182400", "b: 8GiB", "c: {}"]),
        ("hf_token='abc', api_key='abc', use_fast_path=True", &["use_fast_path: true"]),
    ] {
        assert_eq!(settings(config), expected, "{config}");
    }
}

#[test]
fn what_varies_by_itself_is_no_change() {
    for (old, new) in [
        (
            "model='a/b', served_model_name=a/b, revision=None",
            "model='/hf/b', served_model_name=b, revision=0f3e",
        ),
        (
            "c={'cache_dir': '', 'local_cache_dir': None}",
            "c={'cache_dir': '/c/1f', 'local_cache_dir': '/c/1f/rank_0'}",
        ),
        (
            "k=K(engine_id='a1', kv_port=1, kv_ip='a', kv_rank=0)",
            "k=K(engine_id='b2', kv_port=2, kv_ip='b', kv_rank=1)",
        ),
        ("p=<a.Pass object at 0x7f00aa11>", "p=<a.Pass object at 0x7f22bb33>"),
        (
            "p=partial(<function f at 0x7f00aa11>, a=1)",
            "p=partial(<function f at 0x7f22bb33>, a=1)",
        ),
        (
            "plugin=PosixPath('/a/b.py'), peer='tcp://a:1'",
            "plugin=PosixPath('/c/d.py'), peer='tcp://b:2'",
        ),
        (
            "s={'a', 'b'}, f=frozenset({1, 2}), l=['+a', 'b', '+a']",
            "s={'b', 'a'}, f=frozenset({2, 1}), l=['b', '+a']",
        ),
        ("c=C(num_gpu_blocks=900)", "c=C(num_gpu_blocks=870)"),
        ("load_format=LoadFormat.AUTO, c={\"a\":false}", "load_format=auto, c={'a': False}"),
    ] {
        assert_eq!(changes(old, new), [""; 0], "{old}");
    }
}

#[test]
fn a_changed_value_is_owed_and_a_one_sided_setting_is_listed() {
    let sizes = |most: u32| format!("sizes={:?}", Vec::from_iter((8..=most).step_by(8)));
    for (old, new, expected) in [
        ("c={'unheard_of': 1}", "c={'unheard_of': 2}", &["*c.unheard_of: 1 -> 2"][..]),
        ("a=1", "b=2", &["a: 1 -> (not logged)", "b: (not logged) -> 2"]),
        ("c=None", "c=C(a=1)", &["*c: none -> (set)", "c.a: (not logged) -> 1"]),
        ("c={}", "c={'a': 1}", &["c.a: (not logged) -> 1"]),
        ("op_priority=['a', 'b']", "op_priority=['b', 'a']", &["*op_priority: [a, b] -> [b, a]"]),
        ("c=C(max_lora_rank=8)", "c=C(max_lora_rank=16)", &["*c.max_lora_rank: 8 -> 16"]),
        (&sizes(256), &sizes(240), &["*sizes: lost 248, 256"]),
        (
            "a=1, dtype=torch.float16, b=1",
            "a=1, dtype=torch.float32, b=1",
            &["*dtype: float16 -> float32"],
        ),
    ] {
        assert_eq!(changes(old, new), expected, "{old}");
    }
}

#[test]
fn a_line_that_is_torn_anywhere_gives_no_wrong_value() {
    let whole = read(RUST).settings.unwrap();
    let config = RUST.split(" with config: ").nth(1).unwrap().lines().next().unwrap();
    for end in (0..config.len()).step_by(7) {
        let torn = line(&format!(
            "{}(EngineCore_DP1 pid=7) INFO 01-02 03:04:05 [a.py:1] a=b",
            &config[..end]
        ));
        let mut settings = read(&torn).settings.unwrap();
        assert!(settings.remove(CUT_SHORT).is_some() || settings.is_empty(), "torn at {end}");
        for (name, value) in settings {
            assert_eq!(whole.get(&name), Some(&value), "{name}, torn at {end}");
        }
    }
}

#[test]
fn a_configuration_that_is_written_into_is_not_checked() {
    for other in
        ["[Gloo] Rank 0 is connected", "(APIServer pid=7) INFO", "[W1225 09:33:14.1 a.cpp:1] b"]
    {
        let found = changes("a=1, b=auto, c=3", &format!("a=1, b=auto{other}, c=4"));
        let owed = Vec::from_iter(found.iter().filter(|it| it.starts_with('*')));
        assert!(matches!(owed[..], [it] if it.contains("cut short")), "{found:?}");
    }
}

#[test]
fn the_order_of_several_engines_does_not_matter() {
    let [first, second] = [line("a=1, b=2"), line("a=1, b=3")];
    assert_eq!(read(&(first.clone() + &second)).settings, read(&(second + &first)).settings);
}

#[test]
fn deep_nesting_is_bounded() {
    for opening in ["A(a=", "{'a': ", "["] {
        assert_eq!(settings(&format!("b=1, a={}", opening.repeat(100_000)))[0], "b: 1");
    }
}

const PIECES: [&str; 24] = [
    "a=", "B(", "(", ")", "[", "]", "{", "}", "<", ">", "'", "\"", "\\", ", ", ": ", " ", "é",
    "'k': ", "None", "/a/b", "1", "\t", "[facts]", "<E.F: 1>",
];

proptest! {
    #[test]
    fn any_configuration_survives_its_snapshot(pieces in prop::collection::vec(select(&PIECES[..]), 0..40)) {
        let report = read(&line(&format!("a={}", pieces.concat())));
        prop_assert_eq!(Digest::parse(&report.snapshot), Ok(Digest::of(&report)));
    }
}
