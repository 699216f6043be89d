//! Loading a suite: what is a case, and how mistakes are told.

use crate::support::{Project, ROOT, TRANSCRIBE};

#[test]
fn all_mistakes_are_told_at_once_and_nothing_boots() {
    let project = Project::new();
    project.case("a", "modle = 'm'\ntimeouts = { boot = 'soon', stal = '1m' }\n[gpu]\ncuont = 2");
    project.case("b", "tags = ['x']\nmodel = '${WARMCHECK_TEST_UNSET}'");
    project.case("c", "engine = 'stand_in'");
    project.case("d", "[[transcribe]]\naudio = 'missing.wav'\ntext = 'a'");
    project.case("e", "model = 'unclosed");
    project.case("sound", "");
    let ran = project.run("").exits(2).says("8 mistakes");
    let ran = ran.says("a.toml:1: unknown key `modle`").says("did you mean `model`?").says("^^^^^");
    let ran = ran.says("a.toml:2: `soon` is not a length of time").says("did you mean `stall`?");
    let ran = ran
        .says("a.toml:4: unknown key `cuont`")
        .says("b.toml:2: the variable WARMCHECK_TEST_UNSET");
    ran.says("did you mean `stand-in`?").says("d.toml:2").says("e.toml:1");
    assert!(project.boots().is_empty());
}

#[test]
fn a_key_of_the_case_below_a_table_is_told_to_move_up() {
    let project = Project::new();
    let advice = "move it above the file's first [table]";
    for case in ["[gpu]\nprobes = true", "[[chat]]\nprompt = 'x'\ntags = ['a']"] {
        project.case("a", case).warmcheck("list").exits(2).says(advice);
    }
    project.case("a", "[gpu]\nprobs = true").warmcheck("list").exits(2).never_says(advice);
}

#[test]
fn keys_that_contradict_each_other_are_mistakes() {
    let table = [
        ("[engine]\nwheel = 'vllm'\nmounts = ['/a:/b']", ":3: `mounts` has no effect"),
        ("[engine]\nurl = 'http://127.0.0.1:1'\nimage = 'a'", ":2: `url` has no effect"),
        ("[engine]\nurl = 'localhost:8000'", "is not a URL"),
        ("[engine]\nwheel = 'gone.whl'", "gone.whl does not exist"),
        ("args = '--port 1'", "chooses --port itself"),
        ("args = '-tp 2'\ngpu = { count = 1 }", ":2: the parallelism flags need 2 GPUs"),
        ("args = \"--x 'y\"", "a quote is never closed"),
        ("[known_failure]\nmatch = ''\nreason = 'r'", ":2: this must not be empty"),
        ("[known_failure]\nmatch = 'm'", "`reason` is missing"),
        ("[[when]]\nargs = '-x'", "has no condition"),
        ("[[when]]\nvllm = 'new'", "not a range of versions"),
        ("[chat]\nprompt = 'p'", "double brackets"),
        ("schema = 2", "upgrade warmcheck"),
    ];
    for (text, message) in table {
        let project = Project::new();
        project.case("a", text).warmcheck("list").exits(2).says(message).says("1 mistake ");
    }
}

#[test]
fn a_rule_on_args_or_env_holds_wherever_they_are_written() {
    let table = [
        ("args = '--port 1'", "chooses --port itself"),
        ("args = '--uds=/a'", "chooses --uds itself"),
        ("args = '-tp 2'", "need 2 GPUs"),
        ("args = '--api-key clé'", "cannot be sent in a header"),
        ("env.CUDA_VISIBLE_DEVICES = 0", "warmcheck sets CUDA_VISIBLE_DEVICES"),
        ("env.'A B' = 1", "not a variable's name"),
        ("env.VLLM_API_KEY = 'clé'", "cannot be sent in a header"),
    ];
    for (key, message) in table {
        let when = format!("vllm = '>0.1'\n{key}");
        let variant = format!("[variants.v]\n{}", key.replace("args", "set_args"));
        let places = [
            (format!("{key}\n[[when]]\ngpu = 'L4'"), String::new(), "a.toml:"),
            (format!("[[when]]\n{when}"), String::new(), "a.toml:"),
            (String::new(), format!("[[defaults.when]]\n{when}"), "warmcheck.toml:"),
            ("variants = 'v'".to_owned(), variant, "the variant `v`"),
        ];
        for (case, settings, place) in places {
            let project = Project::new();
            project.settings(&settings).case("a", format!("gpu.count = 1\n{case}"));
            project.warmcheck("list").exits(2).says(message).says(place).says("1 mistake ");
        }
    }
}

#[test]
fn defaults_named_engines_and_variables_reach_the_server() {
    let mut project = Project::new();
    project.env("SHARE", "0.4").settings("[defaults.env]\nVLLM_A = 1\nVLLM_B = 'shared'");
    project.case(
        "a",
        "args = '--share ${SHARE} --json \"{\\\"a\\\": ${N:-2}}\"'\nenv = { VLLM_B = true }",
    );
    project.run("").exits(0);
    let boot = &project.boots()[0];
    let argv: Vec<&str> =
        boot["argv"].as_array().unwrap().iter().map(|it| it.as_str().unwrap()).collect();
    assert_eq!(argv[..4], ["test/model", "--host", "127.0.0.1", "--port"]);
    assert_eq!(argv[5..], ["--share", "0.4", "--json", "{\"a\": 2}"]);
    assert_eq!((&boot["env"]["VLLM_A"], &boot["env"]["VLLM_B"]), (&"1".into(), &"true".into()));
    assert_eq!(boot["env"]["CUDA_VISIBLE_DEVICES"], "", "a case without [gpu] sees none");
    assert_eq!(boot["env"]["VLLM_NO_USAGE_STATS"], "1");
}

#[test]
fn filters_and_tags_select_cases_and_a_slip_is_never_green() {
    let project = Project::new();
    project.case("gpu/whisper", "tags = ['audio']").case("cpu/eyes", "tags = 'vision'");
    project.write("cases/plugin/pyproject.toml", "[project]").write("cases/.hidden/x.toml", "?");
    project.warmcheck("list").exits(0).says("2 of 2 cases");
    for line in [
        "whisp",
        "--tag AUDIO",
        "--skip-tag vision",
        "cases/gpu/whisper.toml",
        "--exact gpu/whisper",
    ] {
        project.warmcheck(&format!("list {line}")).says("gpu/whisper").never_says("cpu/eyes");
    }
    project.run("wisper").exits(4).says("did you mean `whisper`?");
    project.run("eyes wisper").exits(2).says("no case matches `wisper`");
    project.run("--tag audoi").exits(4).says("did you mean `audio`?");
    project.run("--skip-tag visoin").exits(2).says("did you mean `vision`?");
    project.warmcheck("list --suite nowhere").exits(2).says("warmcheck init");
}

#[test]
fn a_case_reads_the_same_however_it_was_saved() {
    let text = format!("tags = ['é']\n\nargs = '''\n--a 1 \\\n--b 2'''\n{TRANSCRIBE}");
    let utf16: Vec<u8> =
        format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let project = Project::new();
    project.write("cases/a.toml", &text).write("cases/c.TOML", utf16);
    project.write("cases/b 音.toml", format!("\u{feff}{}", text.replace('\n', "\r\n")));
    project.run("--tag é").exits(0);
    ["a", "b 音", "c"].iter().for_each(|name| drop(project.expect(name, "passed", "1 check")));
    assert_eq!(project.boots().len(), 1, "all three describe one server");
}

#[test]
fn files_beyond_the_limits_are_refused() {
    let project = Project::new();
    project.case("deep", format!("env = {}{}", "[".repeat(10_000), "]".repeat(10_000)));
    project.case("huge", "#".repeat(2 << 20));
    project.warmcheck("list").exits(2).says("deep.toml:1").says("larger than the limit of 1 MB");
}

#[test]
fn only_fifty_mistakes_of_a_file_are_looked_up() {
    let floods = ["A# = '${WARMCHECK_TEST_UNSET}'\n", "'-#' = 1\n", "= #\n"];
    for line in floods {
        let lines: String = (0..2000).map(|at| line.replace('#', &at.to_string())).collect();
        let project = Project::new();
        project.case("a", format!("[env]\n{lines}")).warmcheck("list").exits(2).says("50 mistakes");
    }
}

#[test]
fn a_file_of_texts_that_cannot_be_used_is_refused_with_the_fix_for_its_fault() {
    let project = Project::new();
    project.case("a", "[[chat]]\nprompts = 'p.txt'");
    let list = || project.warmcheck("list").exits(2);
    project.write("cases/p.txt", "a\n".repeat(200_000));
    list().says("has more than 100000 texts");
    project.write("cases/p.txt", b"H\0i\0\n\0");
    list().says("p.txt cannot be read").says("no byte order mark").says("help: save it as UTF-8");
    std::fs::File::create(project.path("cases/p.txt")).unwrap().set_len(65 << 20).unwrap();
    list().says("larger than the limit of 64 MB").says("help: split it");
}

#[test]
fn init_writes_a_sound_suite_and_replaces_nothing() {
    let project = Project::new();
    project
        .warmcheck("init --suite 'new suite'")
        .exits(0)
        .says("warmcheck run --suite 'new suite'");
    project.warmcheck("list --suite 'new suite'").exits(0).says("2 of 2 cases");
    project.write("new suite/cpu/smolvlm.toml", "mine");
    project.warmcheck("init --suite 'new suite'").exits(0).never_says("wrote");
    assert_eq!(project.read("new suite/cpu/smolvlm.toml"), "mine");
}

#[test]
fn the_shipped_suite_is_sound_and_fits_the_committed_schemas() {
    let project = Project::new();
    project
        .warmcheck(&format!("list --suite '{ROOT}/cases'"))
        .exits(0)
        .never_says("belongs to no case");
    for (flag, file) in [("", "case"), ("--settings", "warmcheck")] {
        let path = format!("{ROOT}/schema/{file}.schema.json");
        let generated = project.warmcheck(&format!("schema {flag}")).exits(0).stdout;
        assert!(generated == project.read(&path), "run `warmcheck schema {flag} > {path}`");
    }
    let schema =
        jsonschema::validator_for(&project.json(&format!("{ROOT}/schema/case.schema.json")))
            .unwrap();
    let is_valid = |text: &str| schema.is_valid(&toml::from_str(text).unwrap());
    for folder in ["cpu", "gpu"] {
        for (path, text) in project.files_in(&format!("{ROOT}/cases/{folder}")) {
            assert!(is_valid(&text), "{}", path.display());
        }
    }
    assert!(!is_valid("modle = 'm'"));
}

#[test]
fn what_editors_and_tools_leave_behind_is_neither_a_case_nor_a_clip() {
    let project = Project::new();
    let clip = std::fs::read(format!("{ROOT}/audio-samples/austen-0880.wav")).unwrap();
    project.write("cases/clips/a.wav", clip).write("cases/clips/a.txt", "words");
    project.case("a", "[[transcribe]]\naudio = 'clips'").case("a_LOCAL_77", "?").case("~$a", "?");
    project.write("cases/clips/__MACOSX/a.wav", "?");
    for link in ["cases/.#a.toml", "cases/clips/.#a.txt", "cases/clips/notes.md"] {
        std::os::unix::fs::symlink("me@host.123", project.path(link)).unwrap();
    }
    project.warmcheck("list").exits(0).says("1 of 1 case");

    std::fs::remove_file(project.path("cases/warmcheck.toml")).unwrap();
    std::os::unix::fs::symlink("moved.toml", project.path("cases/warmcheck.toml")).unwrap();
    project.warmcheck("list").exits(2).says("warmcheck.toml:1");
}

#[test]
fn a_padded_key_is_trimmed_for_the_server_and_for_requests() {
    let mut project = Project::new();
    project.env("PADDED", " sk-Zq81xLm42\r\n").env("VLLM_API_KEY", "sk-Rt7xPq11\r");
    let sources = [
        "api_key = '${PADDED}'",
        "args = ['--api-key', '${PADDED}']",
        "env.VLLM_API_KEY = '${PADDED}'",
        "",
    ];
    for (number, source) in sources.iter().enumerate() {
        project.case(
            &format!("case{number}"),
            format!("{source}\ntimeouts.boot = '60s'\n{TRANSCRIBE}"),
        );
    }
    project.run("").exits(0).never_says("Zq81");
}

#[test]
fn a_key_that_cannot_be_a_header_is_refused_before_anything_boots() {
    let mut project = Project::new();
    project.env("TWO_LINES", "sk-Zq81xLm42\nmore").case("a", "api_key = '${TWO_LINES}'");
    project.run("").exits(2).says("a.toml:1: the API key cannot be sent").never_says("Zq81");
    assert!(project.boots().is_empty());
}

#[test]
fn a_mistake_is_shown_without_the_secrets_on_and_around_its_line() {
    let project = Project::new();
    let lines = [
        "api_key = SECRET",
        "api_key = \"SECRET",
        "api_kye = 'SECRET'",
        "api_key 'SECRET'",
        "api_key =\n'SECRET'",
        "api_key = 'abc${SECRET'",
        "api_key = 0xDEADBEEF",
        "env = 'HF_TOKEN=SECRET'",
        "env = { ACME_TOKEN_EU = 'SECRET' }\nmodle = 'm'",
        "args = ['--api-key',\n'SECRET']\nmodle = 'm'",
        "api_key = '${UNSET_NAME:-SECRET}'\nmodle = 'm'",
    ];
    for (number, line) in lines.iter().enumerate() {
        project.case(&format!("case{number}"), line.replace("SECRET", "plainletters"));
    }
    let listing = project.warmcheck("list").exits(2).says("did you mean `api_key`?");
    listing.never_says("plainletters").never_says("DEADBEEF").never_says("3735928559");
}

#[test]
fn secrets_inside_flags_and_variables_reach_no_file() {
    let project = Project::new();
    let settings = r#"
        args = ['--model-loader-extra-config', '{"s3_secret_access_key": "Zq81first"}']
        env.HF_TOKEN_PROD = 'Zq81second'
        env.OTEL_EXPORTER_OTLP_HEADERS = 'x-team=Zq81third'
        env.MIRROR = 'https://bob@corp.example:Zq81fourth/x@127.0.0.1:1/simple'
        env.STAND_IN_ANSWER = 'Zq81first and Zq81fourth/x'
        env.MAX_TOKENS = 40960000
        [[chat]]
        prompt = 'Repeat it'
        matches = 'first and .*fourth'
    "#;
    project.case("a", settings).run("").exits(0).never_says("Zq81");
    for (path, text) in project.files_in("out") {
        assert!(!text.contains("Zq81"), "{}", path.display());
    }
    assert!(project.read("out/cases/a/reproduce.sh").contains("MAX_TOKENS=40960000"));
}

#[test]
fn an_image_replaces_an_inherited_dockerfile_and_its_context() {
    let project = Project::new();
    project.write("cases/Dockerfile", "FROM a");
    project.settings("[engines.built]\ndockerfile = 'Dockerfile'\ncontext = '.'");
    project.case("a", "engine = { from = 'built', image = 'b:1' }").warmcheck("list").exits(0);
}

#[test]
fn a_mistake_in_a_replay_that_is_one_list_is_named_by_its_line() {
    let project = Project::new();
    project.write("cases/requests.json", "[\n  {\"prompt\": \"a\"},\n\n  7\n]");
    project.case("a", "[[load]]\nreplay = 'requests.json'");
    project.warmcheck("list").exits(2).says("requests.json:4");
}
