//! `warmcheck import`, and what `list` and `run` make of its cases.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::{Project, ROOT, Ran, python};

/// A project with no suite yet.
fn empty_project() -> Project {
    let project = Project::new();
    std::fs::remove_dir_all(project.path("cases")).unwrap();
    project
}

fn import_piped(project: &Project, text: &str, options: &str) -> Ran {
    let mut command = project.command(&format!("import - {options}"));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(text.as_bytes()).unwrap();
    child.wait_with_output().unwrap().into()
}

fn read_case(project: &Project, path: &str) -> Value {
    toml::from_str(&project.read(path)).unwrap()
}

const COMPOSE: &str = "\
services:
  web:
    image: nginx
  speech:
    image: vllm/vllm-openai:${TAG}
    ports: ['8000:8000']
    volumes: ['./models:/models:ro']
    command: >
      --model /models/whisper-small
      --max-num-seqs 4
";

#[test]
fn a_compose_file_becomes_a_case_whose_paths_hold_from_the_suite() {
    let project = empty_project();
    project.write("deploy/compose.yaml", COMPOSE).write("deploy/.env", "TAG=v0.14.1");
    let ran = project.warmcheck("import deploy/compose.yaml").exits(0);
    ran.leads_with("wrote cases/speech.toml")
        .says("dropped ports")
        .says("dropped service web")
        .says("would skip it (needs a GPU; here: no GPU)");
    let case = read_case(&project, "cases/speech.toml");
    let engine =
        json!({"image": "vllm/vllm-openai:v0.14.1", "mounts": ["../deploy/models:/models:ro"]});
    assert_eq!(case["engine"], engine);
    project.warmcheck("list").exits(0).says("speech");
}

#[test]
fn a_file_saved_on_windows_gives_the_same_case() {
    let script = "# start\nvllm serve o/m \\\n  --seed 1\n";
    for (name, text) in [("serve.sh", script), ("compose.yaml", COMPOSE)] {
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let mut project = empty_project();
        project.env("TAG", "v1").write(name, text).warmcheck(&format!("import {name}")).exits(0);
        for saved in [windows.into_bytes(), utf16] {
            project
                .write(name, saved)
                .warmcheck(&format!("import {name}"))
                .exits(0)
                .leads_with("kept");
        }
    }
}

#[test]
fn an_imported_line_runs_in_its_own_environment() {
    let project = empty_project();
    let launcher =
        format!("#!/bin/sh\nexec '{}' -S '{ROOT}/harness/tests/stand_in' \"$@\"", python());
    project.write_program(".venv/bin/vllm", launcher);
    let script = "source .venv/bin/activate\nVLLM_X='${a}' vllm serve openai/whisper-tiny --port 1";
    import_piped(&project, script, "--no-gpu").exits(0).never_says("note:");
    project.run("--probes access").exits(0);
    project.expect("whisper-tiny", "passed", "2 probes");
    assert_eq!(project.boots()[0]["env"]["VLLM_X"], "${a}");
}

#[test]
fn every_imported_case_has_probes_and_a_known_engine() {
    let project = Project::new();
    let models = ["whisper", "instruct", "embed"];
    let script: String = models.iter().map(|model| format!("vllm serve o/{model} &\n")).collect();
    import_piped(&project, &script, "--engine stand-in --no-gpu").exits(0);
    project.warmcheck("list").exits(0).says("3 of 3 cases");
    for model in models {
        project.expect_in(&format!("cases/{model}.toml"), &["\nprobes = true"]);
    }
    import_piped(&project, &script, "--engine other").exits(2).says("it has stand-in");
}

#[test]
fn nothing_is_run_overwritten_or_given_away() {
    let project = Project::new();
    project.case("m", "# mine");
    let script =
        "touch a\nX=$(touch b) `touch c`\nHF_TOKEN=private vllm serve o/m --api-key private";
    import_piped(&project, script, "").exits(0).leads_with("m-2.toml").never_says("private");
    assert_eq!(project.read("cases/m.toml"), "# mine");
    assert!(!project.read("cases/m-2.toml").contains("private"));
    assert!(["a", "b", "c"].iter().all(|name| !project.has(name)));
}

#[test]
fn a_refusal_names_the_place_and_writes_nothing() {
    let project = empty_project();
    project.write("two.sh", "vllm serve openai/whisper-tiny &\nvllm serve $(cat model)");
    project
        .warmcheck("import two.sh")
        .exits(2)
        .says("two.sh: line 2: the model depends on the output of cat");
    assert!(!project.has("cases"));
}

#[test]
fn a_script_with_too_many_servers_is_refused_for_that_and_not_for_its_time() {
    let script: String = (0..8000).map(|at| format!("vllm serve o/m{at}\n")).collect();
    import_piped(&empty_project(), &script, "").exits(2).says("more than 500 servers");
}

const TWO_SERVICES: &str = "\
services:
  a: { image: 'vllm/vllm-openai:v1', gpus: all, command: 'o/a --seed 1 --dtype half' }
  b: { image: 'vllm/vllm-openai:v1', gpus: all, command: o/b, environment: [X=1] }
";

#[test]
fn drift_is_named_and_an_update_keeps_checks_and_comments() {
    let project = empty_project();
    project.write("compose.yaml", TWO_SERVICES).warmcheck("import compose.yaml").exits(0);
    assert_eq!(read_case(&project, "cases/a.toml")["engine"], "vllm-openai");
    let own = "args = [\n  \"--seed\", \"1\",  # fixed\n  # why half\n  \"--dtype\", \"half\",\n]";
    let case =
        project.read("cases/a.toml").replace(r#"args = ["--seed", "1", "--dtype", "half"]"#, own);
    project.write("cases/a.toml", case + "\n# mine\n[[chat]]\nprompt = 'Hi'\n");
    project.warmcheck("import --check").exits(0).says("2 cases up to date");
    project.warmcheck("import compose.yaml").exits(0).leads_with("kept");

    let upgraded =
        TWO_SERVICES.replace(":v1", ":v2").replace("1 --dtype half", "2").replace("X=1", "Y=2");
    project.write("compose.yaml", &upgraded);
    let ran = project.warmcheck("import --check").exits(1);
    ran.says("the source has `--seed 2`").says("env.X: only the case has `1`").says("openai:v2");
    let ran = project.warmcheck("import --update").exits(0).says("2 updated");
    ran.says("-> `--seed 2`").says("env.X: removed `1`").says("env.Y: added `2`");
    project.warmcheck("import --check").exits(0);
    project.warmcheck("list").exits(0);
    let text = project.read("cases/a.toml");
    assert!(
        ["# fixed", "# why half", "# mine\n[[chat]]"].iter().all(|it| text.contains(it)),
        "{text}"
    );
    let case = read_case(&project, "cases/a.toml");
    assert_eq!((&case["args"], &case["engine"]), (&json!(["--seed", "2"]), &json!("vllm-openai")));

    // One service moves on alone, so the shared engine stays as it is.
    project.write("compose.yaml", upgraded.replacen(":v2", ":v3", 1));
    project.warmcheck("import --update").exits(0).says("1 updated");
    assert!(project.read("cases/warmcheck.toml").contains(":v2"));
    project.warmcheck("import --check").exits(0);
    project.write("compose.yaml", upgraded.replace("  b:", "  c:"));
    project
        .warmcheck("import --check")
        .exits(1)
        .says("no longer has")
        .says("service c has no case");
}

#[test]
fn every_rewrite_keeps_a_files_mode_line_ends_and_link() {
    let project = empty_project();
    project.write("compose.yaml", TWO_SERVICES).warmcheck("import compose.yaml").exits(0);
    project.warmcheck("list --write-pins cases/pins.json --shard 3/3").exits(0);
    let names = ["a.toml", "warmcheck.toml", "pins.json"];
    for name in names {
        let (link, file) = (format!("cases/{name}"), format!("private/{name}"));
        project.write(&file, project.read(&link).replace('\n', "\r\n"));
        std::fs::set_permissions(project.path(&file), PermissionsExt::from_mode(0o600)).unwrap();
        std::fs::remove_file(project.path(&link)).unwrap();
        std::os::unix::fs::symlink(format!("../{file}"), project.path(link)).unwrap();
    }
    project.write("compose.yaml", TWO_SERVICES.replace(":v1", ":v2").replace("seed 1", "seed 2"));
    project.warmcheck("import --update").exits(0).says("2 updated");
    project.warmcheck("init --kubernetes").exits(0).says("added [kubernetes]");
    project.warmcheck("list --write-pins cases/pins.json --shard 3/3").exits(0);
    for name in names {
        let path = project.path(format!("cases/{name}"));
        let (text, mode) = (project.read(&path), path.metadata().unwrap().permissions().mode());
        assert!(path.is_symlink() && mode & 0o777 == 0o600, "{name}");
        assert_eq!(text.matches('\n').count(), text.matches("\r\n").count(), "{name}");
    }
}

#[test]
fn a_when_table_hides_no_change_of_the_source() {
    let (old, new) = ("X=1 vllm serve o/m --seed 1 -q awq", "X=2 vllm serve o/m --seed 2 --x");
    let table = [
        ("args = '--seed 1 --quantization awq'", 1, "1, args: the case has `--quantization awq`"),
        ("args = '--seed 1 -q awq --no-x'", 0, "`--seed 1`, `--no-x`, the source has `--seed 2`"),
        ("env.X = 1", 0, "1, env.X: the case has `1`, the source has `2`"),
    ];
    for (key, exit, message) in table {
        for (file, heading) in [("m", "when"), ("warmcheck", "defaults.when")] {
            let project = Project::new();
            project.write("s.sh", old).warmcheck("import s.sh").exits(0);
            let path = format!("cases/{file}.toml");
            let when = format!("\n[[{heading}]]\nvllm = '<0.17'\n{key}\n");
            project.write(&path, project.read(&path) + &when).warmcheck("import --check").exits(0);
            project.write("s.sh", new);
            for line in ["import --update", "import --check"] {
                project.warmcheck(line).exits(exit).says(&format!("[[{heading}]] 1")).says(message);
            }
            let case = project.read("cases/m.toml").replace("file =", "keep = ['when']\nfile =");
            project.write("cases/m.toml", case).warmcheck("import --check").exits(0).says(message);
        }
    }
}

#[test]
fn a_source_that_cannot_be_read_is_never_up_to_date() {
    let project = empty_project();
    import_piped(&project, "vllm serve o/piped", "").exits(0);
    project.warmcheck("import --check").exits(2).says("not checked");
    import_piped(&project, "vllm serve o/piped", "--check").exits(0);
    import_piped(&project, "vllm serve o/piped --seed 1", "--check").exits(1);
    project.write("s.sh", "vllm serve o/m").warmcheck("import s.sh").exits(0);
    let case = project.read("cases/m.toml").replace("\"o/m\"", "\"o/own\"");
    project.write("cases/m.toml", case.replace("file =", "keep = ['model']\nfile ="));
    project.warmcheck("import --check").exits(2).says("1 not checked");
    project.warmcheck("import --check s.sh").exits(0);
    std::fs::remove_file(project.path("s.sh")).unwrap();
    project.warmcheck("import --check").exits(2).says("there is no file");
}

#[test]
fn a_server_that_the_piped_text_lacks_is_not_up_to_date() {
    let project = empty_project();
    import_piped(&project, TWO_SERVICES, "").exits(0);
    let only_a = TWO_SERVICES.split("  b:").next().unwrap();
    import_piped(&project, only_a, "--check").exits(2).says("lacks its server");
    import_piped(&project, only_a, "--check --service a").exits(0);
}

#[test]
fn small_changes_of_a_script_are_drift() {
    let script =
        "#SBATCH -G h100:1\npip install vllm==0.19.1\nvllm serve o/m --enable-x --no-enable-x";
    let changes = [
        ("h100:", ""),
        ("0.19.1", "0.20.0"),
        ("--enable-x --no-enable-x", "--no-enable-x --enable-x"),
    ];
    for (old, new) in changes {
        let project = empty_project();
        project.write("s.sh", script).warmcheck("import s.sh").exits(0);
        project.write("s.sh", script.replace(old, new)).warmcheck("import --check").exits(1);
        project.warmcheck("import --update").exits(0);
        project.warmcheck("import --check").exits(0);
    }
}

const WITH_VOLUMES: &str = r#"
services:
  a:
    image: vllm/vllm-openai:v1
    volumes: ['./files:/f', 'shared:/s']
    working_dir: /f
    environment: [LOG=/f/log.json]
    command: >
      o/m --chat-template=./t --lora-modules a=/f/a b=/s/b --served-model-name /f/name
      --speculative-config '{"model":"/f/draft"}'
"#;

#[test]
fn under_another_engine_a_path_in_a_volume_is_the_host_s() {
    let project = Project::new();
    project.write("compose.yaml", WITH_VOLUMES);
    let ran = project.warmcheck("import compose.yaml --engine stand-in").exits(0);
    ran.says("Only production's container has /s/b");
    let case = read_case(&project, "cases/a.toml");
    let args = r#"--chat-template=../files/t --lora-modules a=../files/a b=/s/b --served-model-name /f/name --speculative-config {"model":"../files/draft"}"#;
    assert_eq!(case["args"], json!(args.split(' ').collect::<Vec<_>>()));
    assert_eq!(case["env"]["LOG"], "../files/log.json");
    project.warmcheck("import --check").exits(0);

    let engine = "\n[engines.boxed]\nimage = 'own/vllm'\nmounts = ['../files:/f']\n";
    project.write("cases/warmcheck.toml", project.read("cases/warmcheck.toml") + engine);
    project.warmcheck("import compose.yaml --engine boxed").exits(0);
    assert_eq!(read_case(&project, "cases/a-2.toml")["env"]["LOG"], "/f/log.json");
}

#[test]
fn under_another_engine_a_new_image_is_still_drift() {
    let project = Project::new();
    project.write("compose.yaml", WITH_VOLUMES);
    project.warmcheck("import compose.yaml --engine stand-in").exits(0);
    // A case that records no image has nothing to differ from.
    let case = project.read("cases/a.toml");
    project.write("cases/a.toml", case.replace("image = \"vllm/vllm-openai:v1\"\n", ""));
    project.warmcheck("import --check").exits(0).says("records production's image");
    project.warmcheck("import --update").exits(0);
    assert_eq!(project.read("cases/a.toml"), case);

    project.write("compose.override.yaml", "services: {a: {image: 'vllm/vllm-openai:v2'}}");
    project.warmcheck("import --check").exits(1).says("the source has `vllm/vllm-openai:v2`");
    project.warmcheck("import --update").exits(0).says("leaves its engine as it is");
    project.warmcheck("import --check").exits(0).never_says("note:");
    assert_eq!(read_case(&project, "cases/a.toml")["engine"], "stand-in");
}

#[test]
fn keep_can_name_one_flag() {
    let project = empty_project();
    let script = "vllm serve o/m -q awq --seed 1 --enable-x --max_model_len=9";
    project.write("s.sh", script).warmcheck("import s.sh").exits(0);
    let keep = "keep = ['--quantization', 'args.--enable-x', '--max-model-len', '--mine']\nfile =";
    let case = project.read("cases/m.toml").replace("file =", keep).replace("awq", "fp8");
    let case =
        case.replace("--enable-x\"", "--no-enable-x\"").replace("--max_model_len=9", "--mine");
    project.write("cases/m.toml", case + "\n[[when]]\nvllm = '<0.17'\nargs = '--seed 1'\n");
    project.warmcheck("import --check").exits(0);
    project.write("s.sh", script.replace("seed 1", "seed 2"));
    project.warmcheck("import --check").exits(1).says("`--seed 2`").never_says("awq");
    project.warmcheck("import --update").exits(0);
    let args = json!(["-q", "fp8", "--seed", "2", "--no-enable-x", "--mine"]);
    assert_eq!(read_case(&project, "cases/m.toml")["args"], args);
}

#[test]
fn what_belongs_to_production_s_host_is_noted_in_a_case_and_is_not_drift() {
    let project = empty_project();
    let line = "docker run --name a -e HF_HOME=/hf -v /c:/root/.cache/vllm vllm/vllm-openai o/m";
    project.write("s.sh", line).warmcheck("import s.sh").exits(0);
    let copied = "[env]\nHF_HOME = '/hf'\n[engine]\nmounts = ['/c:/root/.cache/vllm']";
    project.write("cases/a.toml", project.read("cases/a.toml").replace("[engine]", copied));
    let ran = project.warmcheck("import --check").exits(0);
    ran.says("env.HF_HOME belongs to").says("/root/.cache/vllm belongs to");
    project.write("s.sh", line.replace("-e", "-v /d:/d -e")).warmcheck("import --update").exits(0);
    let mounts = json!(["/d:/d", "/c:/root/.cache/vllm"]);
    assert_eq!(read_case(&project, "cases/a.toml")["engine"]["mounts"], mounts);
}

/// Returns a case's engine table, laid over the named engine that it starts from.
fn engine_of(project: &Project, case: &Value) -> Value {
    let Some(name) = case["engine"].as_str().or(case["engine"]["from"].as_str()) else {
        return case["engine"].clone();
    };
    let mut engine = read_case(project, "cases/warmcheck.toml")["engines"][name].clone();
    for (key, value) in case["engine"].as_object().into_iter().flatten() {
        engine[key] = value.clone();
    }
    engine
}

#[test]
fn compose_files_and_scripts_give_their_expected_cases() {
    assert_expected_cases("imports-docker", "");
}

#[test]
fn manifests_units_and_batch_scripts_give_their_expected_cases() {
    assert_expected_cases("imports-clusters", "helm template");
}

#[test]
fn overrides_drop_ins_and_placeholders_give_their_expected_cases() {
    assert_expected_cases("imports", "--max-num-seqs takes a number");
}

/// Imports each file that the folder's expected.json lists. One with no case must say `refusal`.
fn assert_expected_cases(folder: &str, refusal: &str) {
    let folder = Path::new(ROOT).join("harness/tests/fixtures").join(folder);
    let expected: Value =
        serde_json::from_slice(&std::fs::read(folder.join("expected.json")).unwrap()).unwrap();
    for (input, cases) in expected["files"].as_object().unwrap() {
        let (project, cases) = (empty_project(), cases.as_array().unwrap());
        let ran = Ran::from(project.command("import").arg(folder.join(input)).output().unwrap());
        if cases.is_empty() {
            ran.exits(2).says(refusal);
            assert!(!project.has("cases"));
            continue;
        }
        let ran = ran.exits(0);
        let written: Vec<_> =
            ran.stdout.lines().filter_map(|line| line.strip_prefix("wrote ")).collect();
        assert_eq!(written.len(), cases.len(), "{input}");
        for (path, expected) in written.iter().zip(cases) {
            assert_case(&project, path, expected, &ran.stdout);
        }
        project.warmcheck("list").exits(0);
        project.warmcheck("import --check").exits(0);
    }
}

fn assert_case(project: &Project, path: &str, expected: &Value, shown: &str) {
    let case = read_case(project, path);
    let engine = engine_of(project, &case);
    for (key, value) in expected.as_object().unwrap() {
        let found = match key.as_str() {
            "note" => continue,
            "env" => {
                for (name, value) in value.as_object().unwrap() {
                    assert_eq!(&case["env"][name], value, "{name} of {path}");
                }
                continue;
            }
            "env_absent" => {
                for name in value.as_array().unwrap().iter().filter_map(Value::as_str) {
                    assert!(case["env"][name].is_null(), "{name} of {path}");
                }
                continue;
            }
            "shm" => {
                assert!(shown.contains(value.as_str().unwrap_or_default()), "{shown}");
                continue;
            }
            "must_not_contain" => {
                let all = project.read(path) + shown;
                assert!(
                    value.as_array().unwrap().iter().all(|it| !all.contains(it.as_str().unwrap()))
                );
                continue;
            }
            "service" => &json!(path.trim_start_matches("cases/").trim_end_matches(".toml")),
            "gpu_count" => &case["gpu"]["count"],
            "gpu_models" => &case["gpu"]["models"],
            "model" | "args" => &case[key],
            _ => &engine[key],
        };
        assert_eq!(found, value, "{key} of {path}");
    }
}
