//! Comparisons from several runners as one ticket, and bug reports.

use crate::support::nvml::{self, Machine, Model};
use crate::support::{Project, TRANSCRIBE};

const MERGE: &str = "report artifacts --require L40S,H200,5090 --out out";

fn compare_on(project: &mut Project, gpu: Model, folder: &str, line: &str) {
    let machine = Machine::with(&[gpu]);
    project.use_gpus(&machine).warmcheck(&format!("compare --out artifacts/{folder} {line}"));
}

fn compared_fleet() -> Project {
    let mut project = Project::new();
    project.settings("[variants.next]\nset_args = '--seed 1'\n[variants.other]");
    project.case("all", format!("gpu.models = ['L40S', 'H200', 'RTX 5090']\n{TRANSCRIBE}"));
    project.case("large", format!("gpu.models = ['H200']\n{TRANSCRIBE}"));
    project.case("any", format!("[gpu]\n{TRANSCRIBE}")).case("cpu", TRANSCRIBE);
    for (folder, gpu) in [("l40s", nvml::L40S), ("h200", nvml::H200), ("5090", nvml::RTX_5090)] {
        compare_on(&mut project, gpu, folder, "stand-in next");
    }
    project
}

#[test]
fn three_runners_make_one_ticket_and_a_missing_cell_proves_nothing() {
    let mut project = compared_fleet();
    project
        .warmcheck(MERGE)
        .exits(0)
        .leads_with("SAFE: next is no worse than stand-in in 8 results");
    let ticket = project.read("out/summary.md");
    for part in [
        "--seed: not set -> 1",
        "| large | – | – | ✅ unchanged | – |",
        "| 0.0% | 0.0% |",
        "### Not checked",
    ] {
        assert!(ticket.contains(part), "`{part}` is not in:\n{ticket}");
    }
    assert!(project.has("out/results/1-new/cases/all/server.log"));

    compare_on(&mut project, nvml::H200, "h200", "stand-in next all any cpu");
    project
        .warmcheck(MERGE)
        .exits(3)
        .leads_with("NOT PROVEN")
        .leads_with("large is missing on H200");
    std::fs::remove_dir_all(project.path("artifacts/h200")).unwrap();
    project.warmcheck(MERGE).exits(3).says("any is missing on H200: that runner is absent");
    project.warmcheck("report artifacts").exits(0);
    project
        .warmcheck("report artifacts/l40s artifacts/h200")
        .exits(3)
        .leads_with("holds no comparison");
    project.warmcheck("report artifacts --out artifacts/l40s").exits(2);
}

#[test]
fn no_runner_hides_another_and_other_builds_do_not_add_up() {
    let mut project = compared_fleet();
    compare_on(&mut project, nvml::L40S, "l40s", "stand-in other");
    project.warmcheck(MERGE).exits(3).leads_with("compared different builds");

    project.settings("[variants.next]\nenv.STAND_IN_FAULT = 'crash-at-boot'");
    compare_on(&mut project, nvml::L40S, "l40s", "stand-in next");
    project.warmcheck(MERGE).exits(1).leads_with("NOT SAFE").leads_with("No available memory");
    assert_eq!(project.result("cpu")["verdict"], "regressed");

    project.write("artifacts/l40s/report.json", "{\"schema\": 1, \"cas");
    project.warmcheck("report artifacts").exits(3).leads_with("is damaged");
}

#[test]
fn a_sign_off_needs_every_named_case_and_one_change_on_all_runners() {
    let mut project = compared_fleet();
    compare_on(&mut project, nvml::H200, "h200", "stand-in next all any cpu");
    for folder in ["l40s", "5090"] {
        std::fs::remove_dir_all(project.path(format!("artifacts/{folder}"))).unwrap();
    }
    project.warmcheck("report artifacts --require H200").exits(3).leads_with("large is missing");

    project.warmcheck("run --out monday").exits(0);
    compare_on(&mut project, nvml::L40S, "l40s", "monday monday");
    project.warmcheck("report artifacts").exits(3).leads_with("the cases' own engine");
    project.settings("[variants.next]\nmodel = 'test/other'");
    compare_on(&mut project, nvml::L40S, "l40s", "stand-in next");
    project.warmcheck("report artifacts").exits(3).leads_with("NEW's model is");
    project.warmcheck("report artifacts monday").exits(3).says("leaves out 1 run");
}

#[test]
fn a_stored_run_beside_its_comparison_does_not_hide_the_sign_off() {
    let project = Project::new();
    project.settings("[variants.broken]\nenv.STAND_IN_FAULT = 'crash-at-boot'");
    project.case("a", TRANSCRIBE).warmcheck("run --out artifacts/production").exits(0);
    let merge = "report artifacts --require cpu --out out";
    project.warmcheck("compare artifacts/production broken --out artifacts/upgrade").exits(1);
    project.warmcheck(merge).exits(1).leads_with("NOT SAFE");
    assert!(project.read("out/summary.md").contains("NOT SAFE"));

    // A stored run may be of any age, since it is no night.
    let mut stored = project.json("artifacts/production/report.json");
    stored["started"] = "2020-01-01T00:00:00Z".into();
    project.write("artifacts/production/report.json", stored.to_string());
    project.warmcheck("compare artifacts/production artifacts/production --out artifacts/upgrade");
    project.warmcheck(merge).exits(0).leads_with("SAFE");
    project.warmcheck("report artifacts/production --require cpu").exits(1).leads_with("days ago");
}

#[test]
fn a_bug_report_has_what_a_maintainer_needs_and_nothing_of_this_site() {
    let project = Project::new();
    project.write("models/private whisper/config.json", "{}");
    project.write(
        "clips/a.wav",
        std::fs::read(format!("{}/audio-samples/austen-0880.wav", crate::support::ROOT)).unwrap(),
    );
    let server = "model = '../models/private whisper'\nargs = '--dtype float32 --api-key hunter2hunter2'\n\
                  env = { STAND_IN_FAULT = 'die-on-request', HF_TOKEN = 'swordfish12' }\n";
    project
        .case("bad", format!("{server}[[transcribe]]\naudio = '../clips/a.wav'\ntext = 'x ``` y'"))
        .case("good", "");
    project.warmcheck("run").exits(1);
    let ran = project.warmcheck("report --issue bad --out out").exits(0).leads_with("# [Bug]");
    let ran = ran
        .says("vLLM 0.14.1")
        .says("--dtype float32")
        .says("http://localhost:8000/v1/audio/transcriptions")
        .says("Traceback");
    let temporary = std::env::temp_dir().display().to_string();
    let ran = ran
        .never_says("hunter2")
        .never_says("swordfish")
        .never_says(&temporary)
        .never_says("tést")
        .never_says(crate::support::ROOT);
    assert_eq!(project.read("out/issue.md"), ran.stdout);
    project.warmcheck("report --issue good").exits(2).says("has not failed");
    project.warmcheck("report --issue bda").exits(2).says("no case matches");
}

#[test]
fn the_cpu_may_be_required_in_any_letter_case() {
    let project = compared_fleet();
    for name in ["cpu", "CPU"] {
        project.warmcheck(&format!("report artifacts --require L40S,{name}")).exits(0);
    }
}
