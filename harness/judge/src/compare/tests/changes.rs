//! How logs, routes, metrics, packages and shown answers are compared.

use super::*;

#[test]
fn lost_capacity_and_lost_tasks_are_worse_and_other_facts_only_changed() {
    let kv = |tokens| log(|log| log.measurements.extend([(KV_CACHE_TOKENS.to_owned(), tokens)]));
    assert_eq!(pair(kv(1000.0), kv(950.0)).verdict, Unchanged);
    assert_eq!(pair(kv(1000.0), kv(800.0)).verdict, Regressed);

    let fact = |name: &str, values: &[&str]| {
        let values = values.iter().map(|&value| value.to_owned()).collect();
        log(|log| log.facts.extend([(name.to_owned(), values)]))
    };
    let lost = pair(fact(TASKS, &["generate", "transcription"]), fact(TASKS, &["generate"]));
    assert_eq!(
        (lost.verdict, lost.reason.as_str()),
        (Regressed, "lost the task transcription: tasks: generate, transcription -> generate")
    );
    assert_eq!(
        pair(fact(TASKS, &["generate"]), fact(TASKS, &["embed", "generate"])).verdict,
        Changed
    );
    assert_eq!(pair(fact(TASKS, &["encode"]), fact(TASKS, &["token_embed"])).verdict, Changed);
    let length = |tokens| fact(MAX_MODEL_LEN, &[tokens]);
    assert_eq!(
        pair(length("8192"), length("900")).reason,
        "a shorter context: max_model_len: 8192 -> 900"
    );
    assert_eq!(pair(length("900"), length("8192")).verdict, Changed);
    assert_eq!(pair(length("900"), length("900")).verdict, Unchanged);
    assert_eq!(pair(fact("dtype", &["float16"]), fact("dtype", &["bfloat16"])).verdict, Changed);
}

#[test]
fn a_new_warning_while_serving_is_a_change_on_whichever_boot() {
    let warns = |phase| {
        let message = "falling back to the native sampler".to_owned();
        log(|log| {
            log.findings.push(Finding {
                severity: Severity::Warning,
                phase,
                message,
                ..Default::default()
            })
        })
    };
    let judged = pair(case(&[]), warns(Phase::Serving));
    assert_eq!(judged.conclusion, Conclusion::Review);
    assert_eq!(judged.reason, "new warning while serving: falling back to the native sampler");
    assert_eq!(
        compare(vec![case(&[]); 2], vec![case(&[]), warns(Phase::Serving)]).conclusion,
        Conclusion::Review
    );
    assert_eq!(pair(warns(Phase::Boot), warns(Phase::Serving)).conclusion, Conclusion::Safe);
    assert_eq!(pair(warns(Phase::Serving), case(&[])).conclusion, Conclusion::Safe);
}

#[test]
fn a_flag_that_new_no_longer_knows_needs_a_review() {
    let side = |unknown: &[&str]| {
        let unknown_options = unknown.iter().map(|flag| (*flag).to_owned()).collect();
        with(|case| case.engine = Some(Build { unknown_options, ..Build::default() }))
    };
    assert_eq!(pair(side(&["--a"]), side(&["--a", "--b"])).reason, "NEW no longer knows --b");
    assert_eq!(pair(side(&["--a"]), side(&[])).conclusion, Conclusion::Safe);
}

#[test]
fn what_could_be_read_on_one_side_only_needs_a_review() {
    let kv = |state| {
        log(|log| {
            log.measurements.insert(KV_CACHE_TOKENS.to_owned(), 9.0);
            log.compile_cache = Some(state);
        })
    };
    let gap = |subject, what| with(|case| case.claims.push(Claim::left_out(subject, what, "why")));
    let table = [
        (with(|case| case.surface.metrics = ["vllm:a".to_owned()].into()), case(&[]), "metrics"),
        (with(|case| case.surface.routes = ["/a".to_owned()].into()), case(&[]), "routes"),
        (with(|case| case.log = None), case(&[]), "warm-up"),
        (with(|case| case.checks.truncate(1)), case(&[]), "b"),
        (kv(CompileCache::Cold), case(&[]), "KV capacity"),
        (kv(CompileCache::Cold), kv(CompileCache::Warm), "KV capacity"),
    ];
    for (one, other, what) in table {
        assert_eq!(pair(one.clone(), one.clone()).conclusion, Conclusion::Safe, "{what}");
        for judged in [pair(one.clone(), other.clone()), pair(other, one)] {
            let first = not_checked(&judged.claims).next().map(|claim| claim.name.as_str());
            assert_eq!((judged.conclusion, first), (Conclusion::Review, Some(what)));
        }
    }
    let mut lacks_a_snapshot = gap(Subject::WarmUp, "warm-up changes");
    lacks_a_snapshot.claims[0].baseline = Some(BaselineFile::Snapshot);
    for old in [lacks_a_snapshot, gap(Subject::Setup, "answers")] {
        assert_eq!(pair(old.clone(), case(&[])).conclusion, Conclusion::Safe, "{:?}", old.claims);
    }
    let after_a_failed_boot = pair(case(&[(Boot, "x")]), gap(Subject::Setting, "kernels"));
    assert!(not_checked(&after_a_failed_boot.claims).all(|claim| !claim.owed));
}

#[test]
fn a_run_of_format_1_has_no_logprobs_that_could_excuse_another_answer() {
    let answer = |token: &str, top: &[&str]| {
        let top = top.iter().map(|&token| token.to_owned()).collect();
        with(|case| {
            case.checks[0].actual = Some(token.to_owned());
            case.checks[0].tokens = vec![TokenChoice { token: token.to_owned(), top }];
        })
    };
    // It stored the top choices, but not how far apart they were.
    for top in [&["Red", "red"][..], &["Red", "blue"], &[]] {
        let judged = pair(answer("red", &["red", "Red"]), answer("Red", top));
        assert_eq!((judged.answers[0].divergence, judged.verdict), (Divergence::Unknown, Changed));
    }
}

#[test]
fn long_answers_are_shown_where_they_part() {
    let answer = |end: &str| with(|case| case.checks[0].actual = Some("é".repeat(200) + end));
    let shared = "é".repeat(14);
    assert_eq!(
        pair(answer(" red"), answer("s")).reason,
        format!(r#"another answer to a: "...{shared} red" -> "...{shared}s""#)
    );
}

#[test]
fn a_changed_answer_counts_beside_a_check_that_fails_on_both_sides() {
    let answers = |text: &str| {
        let mut case = case(&[(Check, "b")]);
        case.checks[0].actual = Some(text.to_owned());
        case
    };
    let has_changed = |new| {
        let claims = pair(answers("red"), answers(new)).claims;
        claims.iter().any(|claim| claim.subject == Subject::Answer && claim.is_a_change())
    };
    assert!(!has_changed("red") && has_changed("blue"));
}

#[test]
fn a_vanished_route_goes_before_a_change_of_warm_up() {
    let side = |backend: &str, route: &str| {
        let mut case = log(|log| {
            log.facts.insert("attention_backend".to_owned(), [backend.to_owned()].into());
        });
        case.surface.routes.insert(route.to_owned());
        case
    };
    let judged = pair(side("A", "/score"), side("B", "/health"));
    assert_eq!(differences(&judged), ["routes that vanished: /score", "attention_backend: A -> B"]);
}

#[test]
fn vanished_metrics_are_shown_unless_new_answered_no_request() {
    let metrics = |names: &[&str]| {
        with(|case| case.surface.metrics.extend(names.iter().map(|&name| name.to_owned())))
    };
    let judged = pair(metrics(&["vllm:a", "vllm:b"]), metrics(&["vllm:b"]));
    assert_eq!(
        (judged.verdict, judged.reason.as_str()),
        (Changed, "metrics that vanished: vllm:a")
    );
    let mut refusing = metrics(&["vllm:b"]);
    refusing.checks.push(model::CheckResult { server_error: true, ..Default::default() });
    let judged = pair(metrics(&["vllm:a", "vllm:b"]), refusing);
    assert!(differences(&judged).iter().all(|it| !it.contains("metrics")), "{:?}", judged.claims);
}

#[test]
fn suspects_come_from_the_traceback_and_then_from_the_core() {
    let names = [
        "aiohttp",
        "flashinfer-python",
        "pillow",
        "torch",
        "torch-tensorrt",
        "transformers",
        "vllm",
    ];
    let build = |version: &str| Build {
        packages: names
            .iter()
            .map(|&name| (name.to_owned(), version.to_owned()))
            .chain([("numpy".into(), "2".into())])
            .collect(),
        ..Default::default()
    };
    let fault = Fault {
        packages: ["transformers", "PIL", "vllm", "numpy"].map(String::from).into(),
        ..Default::default()
    };
    let order: Vec<String> = package_diff(&build("1"), &build("2"), &[fault])
        .into_iter()
        .map(|change| change.name)
        .collect();
    assert_eq!(
        order,
        [
            "transformers",
            "pillow",
            "torch",
            "flashinfer-python",
            "vllm",
            "aiohttp",
            "torch-tensorrt"
        ]
    );
    assert_eq!(package_diff(&build("1"), &Build::default(), &[]), []);
}
