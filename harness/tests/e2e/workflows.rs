//! The workflows that `init --github` writes, with their own commands run on stub runners.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::support::nvml::{self, Machine, Model};
use crate::support::{Project, Ran, TRANSCRIBE, python, stand_in_command};

const RUNNERS: [(&str, Model); 3] =
    [("h200", nvml::H200), ("l40s", nvml::L40S), ("rtx-5090", nvml::RTX_5090)];
/// An engine's name that a shell would act on.
const NEW: &str = "next\"; touch injected #";

/// Earlier nights are the folders in `nights`, and the file `issue` is the open issue.
const GH: &str = r#"#!/bin/sh
echo "$1 $2" >> ../gh.log
case "$1 $2" in
  "run list") ls ../nights ;;
  "run download") mkdir -p "$7" && cp -r "../nights/$3"/results-* "$7" ;;
  "issue list") [ ! -e ../issue ] || echo 5 ;;
  "issue create" | "issue edit") cp issue.md ../issue ;;
  "issue close") rm ../issue ;;
esac
"#;

/// Stands in for ci/build-wheel. The program in its wheel starts the warmcheck under test.
const BUILD_WHEEL: &str = r#"#!/bin/sh -e
echo built >> "$REPOSITORY/builds"
mkdir -p "$1" warmcheck-1.data/scripts warmcheck-1.dist-info
printf '#!/bin/sh\nexec "$UNDER_TEST" "$@"\n' > warmcheck-1.data/scripts/warmcheck
printf 'Metadata-Version: 2.1\nName: warmcheck\nVersion: 1\n' > warmcheck-1.dist-info/METADATA
printf 'Wheel-Version: 1.0\n' > warmcheck-1.dist-info/WHEEL
python3 -m zipfile --create "$1/warmcheck-1-py3-none-any.whl" warmcheck-1.data warmcheck-1.dist-info
"#;

/// Just enough of GitHub Actions: each job has a workspace of its own, and shares only artifacts.
struct Actions {
    repository: Project,
    workflow: Value,
    matrix: Value,
    workspaces: usize,
    /// The repository's variables.
    variables: Value,
    is_green: bool,
}

struct Finished {
    workspace: String,
    is_green: bool,
    output: String,
}

fn copy(from: &Path, into: &Path) {
    std::fs::create_dir_all(into).unwrap();
    let from = if from.is_dir() { from.join(".") } else { from.to_owned() };
    assert!(Command::new("cp").arg("-r").args([&from, into]).status().unwrap().success());
}

/// Adds a commit to warmcheck's source.
fn commit(repository: &Project) {
    let script = "cd source && git init -q && git add . && \
                  git -c user.name=test -c user.email=test@example.com commit -qm next --allow-empty";
    Ran::from(repository.program("sh").args(["-c", script]).output().unwrap()).exits(0);
}

impl Actions {
    fn new(workflow: &str) -> Self {
        let repository = Project::new();
        let broken = "['env', 'STAND_IN_ANSWER=wrong', ";
        let next = stand_in_command().replace('[', broken);
        repository.settings(&format!("[engines.'{NEW}']\n{next}"));
        repository.case("all", format!("gpu.models = ['L40S', 'H200', 'RTX 5090']\n{TRANSCRIBE}"));
        repository.case("large", format!("gpu.models = ['H200']\n{TRANSCRIBE}"));
        repository.write_program("bin/gh", GH).write_program("source/ci/build-wheel", BUILD_WHEEL);
        std::os::unix::fs::symlink(python(), repository.path("bin/python3")).unwrap();
        commit(&repository);
        repository.warmcheck("init --github").exits(0);
        let text = repository.read(format!(".github/workflows/warmcheck-{workflow}.yml"));
        let workflow = serde_saphyr::from_str(&text).unwrap();
        let variables = json!({"vars.WARMCHECK_GIT": repository.path("source")});
        Self { repository, workflow, matrix: Value::Null, workspaces: 0, variables, is_green: true }
    }

    fn evaluate(&self, text: &Value, runner: &Value) -> String {
        let text = text.as_str().map_or_else(|| text.to_string(), str::to_owned);
        let Some((before, rest)) = text.split_once("${{ ") else { return text };
        let (expression, after) = rest.split_once(" }}").unwrap();
        let workspace = format!("workspace-{}", self.workspaces);
        let value = match expression {
            "runner.temp" => self.repository.path(workspace).join("temp").display().to_string(),
            "steps.fetch.outputs.commit" => {
                let output =
                    std::fs::read_to_string(self.repository.path(workspace).join("output"));
                output.unwrap_or_default().trim().replace("commit=", "")
            }
            "inputs.old" => "stand-in".to_owned(),
            "inputs.new" => NEW.to_owned(),
            "matrix.label" => runner["label"].as_str().unwrap().to_owned(),
            "matrix.gpu && 'yes' || ''" => if runner["gpu"] == true { "yes" } else { "" }.into(),
            "join(fromJSON(needs.plan.outputs.matrix).include.*.require, ',')" => {
                let runners = self.matrix["include"].as_array().unwrap().iter();
                runners.map(|it| it["require"].as_str().unwrap()).collect::<Vec<_>>().join(",")
            }
            "job.status" => if self.is_green { "success" } else { "failure" }.into(),
            name if self.variables[name].is_string() => {
                self.variables[name].as_str().unwrap().into()
            }
            unset if ["vars.", "secrets.", "github."].iter().any(|it| unset.starts_with(it)) => {
                String::new()
            }
            other => panic!("this test cannot evaluate {other}"),
        };
        format!("{before}{value}{after}")
    }

    fn job(&mut self, name: &str, runner: &Value, gpu: Option<Model>) -> Finished {
        self.workspaces += 1;
        let workspace = format!("workspace-{}", self.workspaces);
        for file in ["summary", "temp/path"] {
            self.repository.write(&format!("{workspace}/{file}"), "");
        }
        let mut cache = None;
        let machine = Machine::with(gpu.as_slice());
        let mut job = Finished { workspace, is_green: true, output: String::new() };
        for step in &self.workflow["jobs"][name]["steps"].as_array().unwrap().clone() {
            let runs_anyway = step["if"] == "always()" || step["if"] == "${{ !cancelled() }}";
            if !(job.is_green || runs_anyway) {
                continue;
            }
            self.is_green = job.is_green;
            let here = self.repository.path(&job.workspace);
            match step["uses"].as_str() {
                None => {
                    let ran = self.shell(name, step, runner, &machine, &here);
                    job.is_green &= ran.code == Some(0) || step["continue-on-error"] == true;
                    job.output += &ran.text();
                }
                Some("actions/cache@v5") => cache = self.restore_cache(step),
                Some(_) => self.action(step, runner, &here),
            }
        }
        if let Some((folder, stored)) = cache.filter(|_| job.is_green) {
            copy(&folder, &stored);
        }
        job
    }

    /// Returns the folder to save when the job ends, and where it goes.
    fn restore_cache(&self, step: &Value) -> Option<(PathBuf, PathBuf)> {
        let condition = format!("${{{{ {} }}}}", step["if"].as_str().unwrap());
        if self.evaluate(&condition.into(), &Value::Null).is_empty() {
            return None;
        }
        let with = |key: &str| self.evaluate(&step["with"][key], &Value::Null);
        let (folder, stored) =
            (with("path").into(), self.repository.path("saved").join(with("key")));
        if stored.exists() {
            copy(&stored, Path::new(&with("path")));
        }
        Some((folder, stored))
    }

    fn shell(&self, job: &str, step: &Value, runner: &Value, on: &Machine, here: &Path) -> Ran {
        let script = step["run"].as_str().unwrap();
        assert!(!script.contains("${{"), "an expression in a script would be run as code");
        let mut bash = self.repository.program("bash");
        bash.args(["-e", "-c", script]).current_dir(here);
        bash.envs(on.variables()).env_remove("CUDA_VISIBLE_DEVICES");
        for (name, value) in [&self.workflow, &self.workflow["jobs"][job], step]
            .iter()
            .flat_map(|it| it["env"].as_object())
            .flatten()
        {
            bash.env(name, self.evaluate(value, runner));
        }
        let installed = self.repository.read(here.join("temp/path")).replace('\n', ":");
        bash.env("RUNNER_TEMP", here.join("temp")).env("GITHUB_PATH", here.join("temp/path"));
        bash.env("UNDER_TEST", env!("CARGO_BIN_EXE_warmcheck"));
        bash.env("REPOSITORY", self.repository.path(""));
        let (tools, path) = (self.repository.path("bin"), std::env::var("PATH").unwrap());
        bash.env("PATH", format!("{}:{installed}{path}", tools.display()));
        bash.envs([("CI", "true"), ("GITHUB_ACTIONS", "true"), ("GITHUB_RUN_ID", "7")]);
        bash.envs([("GITHUB_OUTPUT", "output"), ("GITHUB_STEP_SUMMARY", "summary")]);
        bash.env("GITHUB_WORKSPACE", here).output().unwrap().into()
    }

    fn action(&self, step: &Value, runner: &Value, here: &Path) {
        let with = |key: &str| self.evaluate(&step["with"][key], runner);
        let store = self.repository.path("artifacts");
        match step["uses"].as_str().unwrap().split('@').next().unwrap() {
            "actions/checkout" => copy(&self.repository.path("cases"), &here.join("cases")),
            "actions/upload-artifact" if !here.join(with("path")).exists() => {}
            "actions/upload-artifact" => copy(&here.join(with("path")), &store.join(with("name"))),
            "actions/download-artifact" if step["with"]["pattern"].is_null() => {
                let path = if step["with"]["path"].is_null() { ".".into() } else { with("path") };
                copy(&store.join(with("name")), &here.join(path));
            }
            "actions/download-artifact" => {
                for name in std::fs::read_dir(&store).unwrap().map(|it| it.unwrap().file_name()) {
                    if name.to_string_lossy().starts_with(with("pattern").trim_end_matches('*')) {
                        copy(&store.join(&name), &here.join(with("path")).join(&name));
                    }
                }
            }
            other => panic!("this test cannot stand in for {other}"),
        }
    }

    /// The plan, and then the job `name` on each runner.
    fn fan_out(&mut self, name: &str, runners_come: bool) -> Vec<Finished> {
        let _ = std::fs::remove_dir_all(self.repository.path("artifacts"));
        let wheel = self.job("wheel", &Value::Null, None);
        assert!(wheel.is_green, "{}", wheel.output);
        let plan = self.job("plan", &Value::Null, None);
        assert!(plan.is_green, "{}", plan.output);
        let output = self.read(&plan, "output");
        self.matrix = serde_json::from_str(output.strip_prefix("matrix=").unwrap()).unwrap();
        let runners = self.matrix["include"].as_array().unwrap().clone();
        assert_eq!(
            runners.iter().map(|it| &it["label"]).collect::<Vec<_>>(),
            RUNNERS.map(|it| it.0)
        );
        let present = runners.iter().zip(RUNNERS).filter(|_| runners_come);
        present.map(|(runner, (_, gpu))| self.job(name, runner, Some(gpu))).collect()
    }

    /// A whole night; gives the job that merges it.
    fn night(&mut self, runners_come: bool) -> Finished {
        self.fan_out("run", runners_come);
        assert!(self.workflow["jobs"]["report"]["if"].as_str().unwrap().starts_with("always()"));
        self.job("report", &Value::Null, None)
    }

    fn read(&self, job: &Finished, file: &str) -> String {
        self.repository.read(format!("{}/{file}", job.workspace))
    }
}

#[test]
fn a_nightly_is_green_only_with_snapshots_and_all_three_runners() {
    let mut actions = Actions::new("nightly");
    let first = actions.night(true);
    assert!(!first.is_green && first.output.contains("file=cases/all.toml"), "{}", first.output);
    actions.repository.warmcheck("accept --from artifacts").exits(0).says("4 snapshots accepted");

    let whole = actions.night(true);
    assert!(whole.is_green, "{}", whole.output);
    assert_eq!(
        actions.repository.json("artifacts/report/report.json")["cases"].as_array().unwrap().len(),
        4
    );

    std::fs::remove_dir_all(actions.repository.path("artifacts/results-rtx-5090")).unwrap();
    let short = actions.job("report", &Value::Null, None);
    let summary = actions.read(&short, "summary");
    assert!(!short.is_green && summary.contains("RTX 5090 runner is absent"), "{summary}");
}

#[test]
fn the_wheel_is_built_once_for_each_commit_and_never_if_one_is_named() {
    for workflow in ["nightly", "pre-upgrade"] {
        let mut actions = Actions::new(workflow);
        let builds = |actions: &mut Actions| {
            let job = actions.job("wheel", &Value::Null, None);
            assert!(job.is_green, "{}", job.output);
            actions.repository.read("builds").lines().count()
        };
        assert_eq!([builds(&mut actions), builds(&mut actions)], [1, 1]);
        let first = actions.repository.read("workspace-1/output").replace("commit=", "");
        commit(&actions.repository);
        for revision in [first.trim(), &first[..10]] {
            actions.variables["vars.WARMCHECK_REV"] = revision.into();
            assert_eq!(builds(&mut actions), 1);
        }
        actions.variables["vars.WARMCHECK_REV"] = "".into();
        assert_eq!(builds(&mut actions), 2);

        let wheel = "warmcheck-1-py3-none-any.whl";
        let built = actions.repository.path("workspace-1/temp/wheel").join(wheel);
        std::fs::copy(built, actions.repository.path("cases").join(wheel)).unwrap();
        actions.variables = json!({"vars.WARMCHECK_WHEEL": format!("cases/{wheel}")});
        assert_eq!(builds(&mut actions), 2);
        assert!(actions.job("plan", &Value::Null, None).is_green);

        actions.variables = json!({});
        let job = actions.job("wheel", &Value::Null, None);
        assert!(!job.is_green && job.output.contains("WARMCHECK_WHEEL or WARMCHECK_GIT"));
    }
}

#[test]
fn a_night_on_which_no_runner_comes_still_ends_in_a_red_report() {
    let mut actions = Actions::new("nightly");
    let report = actions.night(false);
    assert!(!report.is_green && actions.read(&report, "summary").contains("H200 runner is absent"));
}

#[test]
fn the_deadline_cancels_only_once_nothing_runs_and_something_still_waits() {
    let table = [
        ("queued in_progress\nqueued completed", "2 run cancel 7"),
        ("queued in_progress\nin_progress in_progress", ""),
    ];
    let mut actions = Actions::new("nightly");
    actions.workflow["jobs"]["deadline"]["steps"][0]["env"]["PATIENCE_SECONDS"] = 0.into();
    let gh = r#"[ "$2" = view ] || exec echo "$(wc -l < asked)" "$@"
        echo >> asked; sed -n "$(wc -l < asked)p" ../states"#;
    for (program, body) in [("bin/gh", gh), ("bin/sleep", "")] {
        actions.repository.write_program(program, format!("#!/bin/sh\n{body}\n"));
    }
    for (states, expected) in table {
        actions.repository.write("states", states);
        let job = actions.job("deadline", &Value::Null, None);
        assert_eq!((job.is_green, job.output.trim()), (true, expected));
    }
}

#[test]
fn a_nightly_shows_its_history_and_keeps_one_issue_open_while_it_is_red() {
    let mut actions = Actions::new("nightly");
    actions.variables["vars.WARMCHECK_ISSUE"] = "true".into();
    let keep = |actions: &Actions, id: &str| {
        copy(&actions.repository.path("artifacts"), &actions.repository.path("nights").join(id));
    };
    assert!(!actions.night(true).is_green);
    assert!(actions.repository.read("issue").contains("no snapshot"));
    actions.repository.warmcheck("accept --from artifacts").exits(0);
    assert!(actions.night(true).is_green && !actions.repository.has("issue"));
    keep(&actions, "2");

    actions.repository.env("STAND_IN_ANSWER", "wrong");
    for _ in 0..2 {
        let red = actions.night(true);
        assert!(
            !red.is_green && actions.read(&red, "summary").contains("last green"),
            "{}",
            red.output
        );
    }
    assert!(actions.repository.read("issue").contains("red since"));
    let asked = actions.repository.read("gh.log");
    assert_eq!(
        (asked.matches("issue create").count(), asked.matches("issue edit").count()),
        (2, 1)
    );
    // An earlier night that was green must not stand in for runners that never came.
    let absent = actions.night(false);
    assert!(!absent.is_green && actions.read(&absent, "summary").contains("runner is absent"));
}

#[test]
fn the_second_lane_is_reported_and_never_turns_the_night_red() {
    let mut actions = Actions::new("nightly");
    actions.night(true);
    actions.repository.warmcheck("accept --from artifacts").exits(0);
    actions.variables["vars.WARMCHECK_NEXT"] = NEW.into();
    assert!(actions.fan_out("run", true).iter().all(|job| job.is_green));
    let report = actions.job("report", &Value::Null, None);
    let summary = actions.read(&report, "summary");
    let (tonight, next) = summary.split_once("On the next build").unwrap();
    assert!(report.is_green && tonight.contains("PASSED") && next.contains("FAILED"), "{summary}");
    assert!(actions.repository.files_in("").iter().all(|(path, _)| !path.ends_with("injected")));
}

#[test]
fn a_pre_upgrade_ends_in_one_verdict_that_needs_every_runner() {
    let mut actions = Actions::new("pre-upgrade");
    let verdict = |actions: &mut Actions| {
        let job = actions.job("verdict", &Value::Null, None);
        (job.is_green, actions.read(&job, "summary").split("**").nth(1).unwrap().to_owned())
    };
    for job in actions.fan_out("compare", true) {
        let annotation = "::error file=cases/all.toml,line=2,title=regressed all";
        assert!(!job.is_green && job.output.contains(annotation), "{}", job.output);
    }
    assert_eq!(verdict(&mut actions), (false, "NOT SAFE".into()));
    assert!(actions.repository.files_in("").iter().all(|(path, _)| !path.ends_with("injected")));

    let warning = "env.STAND_IN_BOOT_LOG = 'WARNING 01-01 00:00:00 [x.py:1] Slow kernel'";
    let harmless = "set_args = '--seed 1'";
    for (variant, expected) in
        [(warning, (false, "REVIEW".into())), (harmless, (true, "SAFE".into()))]
    {
        actions.repository.settings(&format!("[variants.'{NEW}']\n{variant}"));
        actions.fan_out("compare", true);
        assert_eq!(verdict(&mut actions), expected);
    }
    std::fs::remove_dir_all(actions.repository.path("artifacts/comparison-l40s")).unwrap();
    assert_eq!(verdict(&mut actions), (false, "NOT PROVEN".into()));
}

#[test]
fn a_pre_upgrade_says_how_to_approve_and_is_then_green_with_no_boot() {
    let mut actions = Actions::new("pre-upgrade");
    let warning = "env.STAND_IN_BOOT_LOG = 'WARNING 01-01 00:00:00 [x.py:1] Slow kernel'";
    actions.repository.settings(&format!("[variants.'{NEW}']\n{warning}"));
    actions.fan_out("compare", true);
    assert_eq!(actions.workflow["jobs"]["compare"]["continue-on-error"], true);
    let review = actions.job("verdict", &Value::Null, None);
    let summary = actions.read(&review, "summary");
    assert!(!review.is_green && summary.contains("`gh run download 7 "), "{summary}");
    assert!(summary.contains("warmcheck approve artifacts --why '...'"), "{summary}");

    actions.repository.warmcheck("approve artifacts --why harmless --by Ada").exits(0);
    let approved = actions.job("verdict", &Value::Null, None);
    let summary = actions.read(&approved, "summary");
    assert!(approved.is_green && summary.contains("**APPROVED**"), "{summary}");
    assert!(!summary.contains("To approve"));
    assert!(actions.fan_out("compare", true).iter().all(|job| job.is_green));
}
