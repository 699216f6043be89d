use serde_json::json;

use super::{KEY, SAID, checks, expect_problems, project, requests, with_fault};

#[test]
fn a_wrong_transcript_shows_its_words_its_line_and_its_request() {
    let project = project();
    let case = "\n[[transcribe]]\naudio = 'clips/austen-0880.wav'\ntext = 'She was an ill-disposed young man, sir.'";
    let ran = project.case("a", case).run("").exits(1);
    ran.says("word error rate 0.375")
        .says("She was an ill-disposed")
        .says("He was not an")
        .says("curl -sS");
    let check = &checks(&project, "a")[0];
    assert_eq!((&check["wer"], &check["line"]), (&json!(0.375), &json!(2)));
    let words = check["alignments"][0]["words"].as_array().unwrap();
    let wrong: Vec<_> = words.iter().filter(|pair| pair[0] != pair[1]).collect();
    assert_eq!(json!(wrong), json!([["she", "he"], [null, "not"], ["sir", null]]));
}

#[test]
fn errors_are_pooled_and_one_bad_clip_can_still_fail() {
    let project = project();
    let good = format!("clips/austen-0880.wav,{SAID}\n").repeat(9);
    project.write("cases/m.csv", format!("audio,text\n{good}clips/austen-0930.wav,{SAID}\n"));
    let case = "[[transcribe]]\nmanifest = 'm.csv'\n";
    project.case("a", format!("{case}{case}max_clip_wer = 0.5")).run("").exits(1);
    expect_problems(
        &project,
        "a",
        &["", "over max_clip_wer = 0.5 (7 errors in 8 words): in clips/austen-0930.wav"],
    );
    assert_eq!(checks(&project, "a")[0]["wer"], 7.0 / 80.0);
}

#[test]
fn mandarin_is_scored_by_character() {
    let project = project();
    let case = "
        env.STAND_IN_ANSWER = '今天天气很差。'
        [[transcribe]]
        audio = 'clips/austen-0880.wav'
        language = 'zh-CN'
        text = '今天 天气 很好'
    ";
    project.case("a", case).run("").exits(1).says("character error rate 0.167");
    assert_eq!(requests(&project)[0]["fields"]["language"], "zh");
}

#[test]
fn clips_go_unchanged_and_long_audio_is_no_loop() {
    let project = project();
    project.write("cases/call.m4a", b"ID3 only the server can decode this");
    let case = "
        [[transcribe]]
        audio = 'call.m4a'
        text = 'you'
        [[transcribe]]
        audio = 'clips/austen-0880.wav'
        repeat = 24
        max_wer = 0
        [[translate]]
        audio = 'clips/austen-0880.wav'
        repeat = 10
        contains = 'young man'
        [[translate]]
        audio = 'clips/austen-0880.wav'
        text = 'el no era un joven mal dispuesto'
        to_language = 'es'
    ";
    project.case("a", case).run("").exits(1);
    expect_problems(&project, "a", &["", "", "", "word error rate"]);
    let sent = requests(&project);
    assert_eq!(sent[0]["fields"]["file"], 35);
    let last = sent.last().unwrap();
    assert_eq!(last["path"], "/v1/audio/translations");
    assert_eq!(last["fields"]["to_language"], "es");
}

#[test]
fn the_first_clip_goes_alone_and_the_rest_no_more_at_once_than_asked() {
    let project = project();
    let case =
        "env.STAND_IN_REQUEST_SECONDS = '0.5'\n[[transcribe]]\naudio = 'clips'\nconcurrency = 3";
    project.case("a", case).run("").exits(0);
    let running: Vec<u64> =
        requests(&project).iter().map(|sent| sent["running"].as_u64().unwrap()).collect();
    // Each of the five clips goes twice, and then four go alone.
    assert_eq!((running.len(), &running[..2], &running[10..]), (14, &[0, 0][..], &[0; 4][..]));
    assert!(matches!(running.iter().max(), Some(1 | 2)), "{running:?}");
}

#[test]
fn a_server_that_hangs_or_refuses_is_not_sent_the_rest_of_a_manifest() {
    // A request that hangs is sent once more, to see whether the engine moves.
    let faults = [("freeze", "timed out", 2), ("error-under-200", "under HTTP 200", 1)];
    for (fault, problem, sent) in faults {
        let project = project();
        project.write("cases/m.csv", format!("audio\n{}", "clips/austen-0880.wav\n".repeat(200)));
        let case = "timeouts.request = '2s'\n[[transcribe]]\nmanifest = 'm.csv'";
        project.case("a", with_fault(fault) + case).run("").exits(1);
        expect_problems(&project, "a", &[problem]);
        assert_eq!(requests(&project).len(), sent);
    }
}

#[test]
fn realtime_sends_the_key_and_every_sample() {
    let project = project();
    let case = format!(
        "api_key = '{KEY}'
        args = '--api-key {KEY} --served-model-name voxtral'
        [[realtime]]
        audio = 'clips'
        concurrency = 2
        max_wer = 0
        [[realtime]]
        audio = 'clips/austen-0930.wav'
        text = '{SAID}'"
    );
    project.case("a", case).run("").exits(1).never_says(KEY);
    expect_problems(&project, "a", &["", "word error rate 0.875"]);
    assert!(checks(&project, "a")[0]["latency"]["first_token_seconds"].is_f64());
}

#[test]
fn a_private_check_leaves_its_words_in_no_output() {
    let project = project();
    project.write("cases/m.csv", "audio,text\nclips/austen-0880.wav,my diagnosis is gout\n");
    let case = "
        [[transcribe]]
        manifest = 'm.csv'
        prompt = 'gout'
        private = true
        [[transcribe]]
        audio = 'clips/austen-0880.wav'
        private = true
        [[chat]]
        prompt = 'Is it gout?'
        audio = 'clips/austen-0880.wav'
        contains = 'gout'
        private = true
    ";
    let ran = project.case("a", case).run("").exits(1);
    expect_problems(&project, "a", &["word error rate 2.000", "", "lacks an expected word"]);
    for (path, text) in
        project.files_in("out").into_iter().chain([("the screen".into(), ran.text())])
    {
        assert!(!text.contains("gout") && !text.contains("disposed"), "{}", path.display());
    }
}

#[test]
fn a_secret_in_an_answer_is_masked_even_among_the_aligned_words() {
    let project = project();
    let case = format!(
        "api_key = '{KEY}'\nenv.STAND_IN_ANSWER = 'it is {KEY}'\n[[transcribe]]\naudio = 'clips/austen-0880.wav'"
    );
    project.case("a", case).run("").exits(1).never_says("abcdef");
    assert!(!project.read("out/report.json").contains("abcdef"));
}
