//! How cases pair up, and what a whole comparison concludes.

use super::*;

#[test]
fn two_names_for_one_setup_prove_nothing() {
    type Edit = fn(&mut Build, &mut ServerSetup);
    let side = |edit: Edit| {
        let (mut build, mut server) = (Build::default(), ServerSetup::default());
        (build.requested, build.resolved) = ("vllm:a".to_owned(), Some("sha256:1".to_owned()));
        server.launcher = Some("1".to_owned());
        edit(&mut build, &mut server);
        vec![CaseResult { engine: Some(build), server: Some(server), ..case(&[]) }]
    };
    let table: [(&str, Edit, Conclusion); 5] = [
        ("nothing differs", |_, _| (), Conclusion::Review),
        ("another tag of one image", |build, _| build.requested += "b", Conclusion::Review),
        (
            "another image under one tag",
            |build, _| build.resolved = Some("sha256:2".into()),
            Conclusion::Safe,
        ),
        ("another flag", |_, server| server.flags.push("--seed 1".into()), Conclusion::Safe),
        ("another launcher", |_, server| server.launcher = Some("2".into()), Conclusion::Safe),
    ];
    for (name, edit, expected) in table {
        assert_eq!(
            doubt_one_setup(compare(side(|_, _| ()), side(edit))).conclusion,
            expected,
            "{name}"
        );
    }
}

#[test]
fn one_version_is_one_setup_only_under_one_name_with_the_same_packages_and_hardware() {
    let side = |edit: fn(&mut CaseResult, &mut Build, &mut Runner)| {
        let (mut case, mut runner, version) =
            (case(&[]), Runner::default(), Some("1.0".to_owned()));
        let packages = [("torch".to_owned(), "2".to_owned())].into();
        let mut build = Build { resolved: version.clone(), version, packages, ..Build::default() };
        edit(&mut case, &mut build, &mut runner);
        RunReport {
            cases: vec![CaseResult { engine: Some(build), ..case }],
            runner,
            ..Default::default()
        }
    };
    let old = side(|_, _, _| ());
    for (name, new, expected) in [
        ("nothing differs", old.clone(), Conclusion::Review),
        ("another command", side(|_, build, _| build.requested += "b"), Conclusion::Safe),
        (
            "another package",
            side(|_, build, _| drop(build.packages.insert("torch".into(), "3".into()))),
            Conclusion::Safe,
        ),
        ("more GPUs", side(|case, _, _| case.gpu_uuids.push("GPU-1".into())), Conclusion::Safe),
        (
            "another driver",
            side(|_, _, runner| runner.driver = Some("580".into())),
            Conclusion::Safe,
        ),
    ] {
        let compared = compare_runs(&old, &new, &Tolerances::default(), FailOn::Changed);
        assert_eq!(doubt_one_setup(compared).conclusion, expected, "{name}");
    }
}

#[test]
fn a_comparison_keeps_all_that_a_sign_off_goes_by() {
    let side = |engine: &str, gpu: &str| RunReport {
        id: Some("one command".into()),
        started: "2026-03-01T02:00:00Z".parse().unwrap(),
        engine: Some(engine.to_owned()),
        shard: Some((1, 2)),
        named_gpus: [(engine.to_owned(), vec![gpu.to_owned()])].into(),
        cases: vec![with(|case| case.gpu = Some(gpu.to_owned()))],
        ..Default::default()
    };
    let (old, new) = (side("a", "H200"), side("b", "L40S"));
    let tolerances = Tolerances { wer: 0.5, ..Tolerances::default() };
    let found = compare_runs(&old, &new, &tolerances, FailOn::Failed);
    assert_eq!((found.schema, found.started, found.tolerances), (SCHEMA, new.started, tolerances));
    assert_eq!(
        (found.engines, found.shard, found.runners),
        ([old.engine, new.engine], new.shard, vec![new.runner])
    );
    assert_eq!((found.named_gpus.len(), found.fail_on), (2, FailOn::Failed));
    let [case] = &found.cases[..] else {
        panic!("the sides of one command are a pair, whatever their GPUs")
    };
    assert_eq!((case.name.as_str(), case.gpu.as_deref()), ("whisper", Some("L40S")));
}

#[test]
fn an_approval_covers_only_its_case_its_claim_its_value_and_its_builds() {
    use Conclusion::*;
    let signature =
        Signature { why: "fine".into(), by: "Ann".into(), when: "2026-03-01".parse().unwrap() };
    let compared = |edit: fn(&mut CaseResult)| {
        let side = |tokens, answer: &str| {
            let mut case =
                log(|log| log.measurements.extend([(KV_CACHE_TOKENS.to_owned(), tokens)]));
            case.checks[0].actual = Some(answer.to_owned());
            CaseResult {
                engine: Some(Build::default()),
                server: Some(ServerSetup::default()),
                ..case
            }
        };
        let (mut old, mut new) = (side(1000.0, "Paris"), side(500.0, "Lyon"));
        edit(&mut new);
        old.name.clone_from(&new.name);
        compare(vec![old], vec![new])
    };
    let approving = |subjects: &[Subject]| {
        let is_picked = |claim: &Claim| subjects.contains(&claim.subject);
        Vec::from_iter(approvals::propose(&compared(|_| ()).cases[0], is_picked, &signature))
    };
    let subjects = [Subject::Answer, Subject::KvCapacity];
    let conclusion = |picked| approvals::apply(compared(|_| ()), &approving(picked)).conclusion;
    assert_eq!(
        [&subjects[..1], &subjects[1..], &subjects].map(conclusion),
        [NotSafe, Review, Approved]
    );

    fn capacity(case: &mut CaseResult, tokens: f64) {
        case.log.as_mut().unwrap().measurements.insert(KV_CACHE_TOKENS.to_owned(), tokens);
    }
    type Edit = fn(&mut CaseResult);
    let table: [(&str, Edit, Conclusion, usize); 8] = [
        ("a little less capacity", |new| capacity(new, 495.0), Approved, 0),
        ("clearly less capacity", |new| capacity(new, 450.0), NotSafe, 1),
        ("another answer", |new| new.checks[0].actual = Some("Rome".into()), Review, 1),
        ("a further claim", |new| new.checks[1].actual = Some("Lyon".into()), Review, 0),
        ("another case", |new| new.name += "2", NotSafe, 2),
        ("another build", |new| new.engine.as_mut().unwrap().requested += "2", NotSafe, 2),
        ("another model", |new| new.server.as_mut().unwrap().model = Some("m".into()), NotSafe, 2),
        ("another flag", |new| new.server.as_mut().unwrap().flags.push("--a".into()), NotSafe, 2),
    ];
    let both = approving(&subjects);
    for (name, edit, expected, unused) in table {
        let found = approvals::apply(compared(edit), &both);
        assert_eq!((found.conclusion, found.unused_approvals.len()), (expected, unused), "{name}");
    }
    assert_eq!(
        approvals::apply(approvals::apply(compared(|_| ()), &both), &[]).conclusion,
        NotSafe
    );
    let unanswered = compared(|new| new.checks.iter_mut().for_each(|it| it.model_answered = false));
    assert_eq!(approvals::propose(&unanswered.cases[0], |_| true, &signature), None);
    assert_eq!(approvals::apply(unanswered, &both).cases[0].conclusion, NotProven);
}

#[test]
fn the_conclusion_is_the_worst_cases_and_gives_the_exit_code() {
    use Conclusion::*;
    let (good, dead) = (|| case(&[]), || case(&[(Boot, "x")]));
    let known = |case| CaseResult { status: Status::KnownFailure, ..case };
    let silent = || with(|case| case.checks.clear());
    let half = || case(&[(Check, "a")]);
    let all_wrong = || case(&[(Check, "a"), (Check, "b")]);
    let dtype = |mut case: CaseResult, name: &str| {
        case.log.get_or_insert_default().facts.insert("dtype".to_owned(), [name.to_owned()].into());
        case
    };
    let table = [
        ("healthy", good(), good(), Safe, [0, 0]),
        ("a check is mended", half(), good(), Safe, [0, 0]),
        ("OLD does not boot", dead(), good(), Review, [0, 1]),
        ("nothing is asked", silent(), silent(), NotProven, [3, 3]),
        (
            "a mended check and another setting",
            dtype(half(), "float16"),
            dtype(good(), "float32"),
            Review,
            [0, 1],
        ),
        ("another setting", dtype(good(), "float16"), dtype(good(), "float32"), Review, [0, 1]),
        ("a newly logged setting", good(), dtype(good(), "float32"), Review, [0, 1]),
        ("a check still fails", half(), half(), Review, [0, 1]),
        ("a check fails that OLD never ran", dead(), half(), Review, [0, 1]),
        ("a known failure", known(half()), known(half()), Review, [0, 1]),
        ("a known failure to boot", known(dead()), known(dead()), NotProven, [3, 3]),
        ("neither boots", dead(), dead(), NotProven, [3, 3]),
        ("no good answer after a failed boot", dead(), all_wrong(), NotProven, [3, 3]),
        ("no good answer on either side", all_wrong(), all_wrong(), NotProven, [3, 3]),
        ("a check breaks", good(), half(), NotSafe, [1, 1]),
    ];
    let other = CaseResult { name: "other".to_owned(), ..good() };
    let report = |case| RunReport { cases: vec![other.clone(), case], ..Default::default() };
    for (name, old, new, conclusion, exits) in table {
        let (old, new) = (report(old), report(new));
        for (fail_on, exit) in [FailOn::Failed, FailOn::Changed].into_iter().zip(exits) {
            let judged = compare_runs(&old, &new, &Tolerances::default(), fail_on);
            assert_eq!((judged.conclusion, judged.exit() as u8), (conclusion, exit), "{name}");
        }
    }
    let troubled = RunReport { problems: vec!["no GPU".to_owned()], ..report(good()) };
    let interrupted = RunReport { interrupted: true, ..report(good()) };
    let empty = RunReport { cases: Vec::new(), ..troubled.clone() };
    for (old, new, exit) in [
        (&report(good()), &troubled, Exit::MachineFault),
        (&report(good()), &interrupted, Exit::Interrupted),
        (&interrupted, &report(good()), Exit::Interrupted),
        (&empty, &empty, Exit::MachineFault),
    ] {
        let judged = compare_runs(old, new, &Tolerances::default(), FailOn::Failed);
        assert_eq!((judged.conclusion, judged.exit()), (NotProven, exit));
    }
}

#[test]
fn a_case_that_one_side_lacks_or_could_not_run_proves_nothing() {
    let status = |status| CaseResult { status, name: "other".to_owned(), ..Default::default() };
    let (good, bad) = (|| case(&[]), || case(&[(Boot, "x")]));
    let table = [
        (
            "skipped on both sides",
            vec![good(), status(Status::Skipped)],
            vec![good(), status(Status::Skipped)],
            Exit::Green,
        ),
        ("neither boots", vec![bad()], vec![bad()], Exit::MachineFault),
        (
            "a regression beside an error",
            vec![good(), status(Status::Error)],
            vec![bad(), status(Status::Passed)],
            Exit::Red,
        ),
        (
            "an error on NEW",
            vec![status(Status::Passed)],
            vec![status(Status::Error)],
            Exit::MachineFault,
        ),
        (
            "skipped on NEW",
            vec![status(Status::Passed)],
            vec![status(Status::Skipped)],
            Exit::MachineFault,
        ),
        ("missing on NEW", vec![good(), status(Status::Passed)], vec![good()], Exit::MachineFault),
        (
            "all skipped",
            vec![status(Status::Skipped)],
            vec![status(Status::Skipped)],
            Exit::NothingRan,
        ),
    ];
    for (name, old, new, exit) in table {
        assert_eq!(compare(old, new).exit(), exit, "{name}");
    }
}

#[test]
fn cases_pair_by_gpu_and_an_error_without_one_finds_its_partner() {
    let on = |gpu: &str| with(|case| case.gpu = Some(gpu.to_owned()));
    assert_eq!(compare(vec![on("H200")], vec![on("L40S")]).exit(), Exit::MachineFault);

    let unpulled =
        CaseResult { name: "whisper".into(), reason: "no such image".into(), ..Default::default() };
    let unneeded = CaseResult { status: Status::Skipped, ..case(&[]) };
    assert_eq!(pair(unpulled.clone(), unneeded).reason, "OLD did not run: no such image");
    let cases = compare(vec![on("H200")], vec![unpulled]).cases;
    assert_eq!((cases.len(), cases[0].reason.as_str()), (1, "NEW did not run: no such image"));
}
