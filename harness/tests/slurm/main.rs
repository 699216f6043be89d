//! `run --slurm` on a real two-node cluster. Each node has a stub NVML with a GPU of its own.

#[path = "../support/mod.rs"]
mod support;

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use support::nvml::{self, Machine};
use support::{Project, ROOT, Ran, Signal, TRANSCRIBE, eventually, is_running};

const HANGS: &str = "env = { STAND_IN_FAULT = 'hang-at-boot' }\n";

/// A project on the cluster's login node, which has no GPU.
struct Cluster {
    project: Project,
    script: Child,
    _nodes: [Machine; 2],
    _folder: tempfile::TempDir,
}

impl Cluster {
    fn new() -> Self {
        Self::around(Project::new())
    }

    fn around(mut project: Project) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let nodes = [("l40s", nvml::L40S), ("h200", nvml::H200)].map(|(node, model)| {
            let machine = Machine::with(&[model]);
            let exports = machine
                .variables()
                .map(|(name, value)| format!("export {name}={}\n", value.display()));
            std::fs::write(folder.path().join(format!("{node}.env")), exports.concat()).unwrap();
            machine
        });
        // The cluster stops when its input closes, so also when the test is killed.
        let mut script = Command::new(format!("{ROOT}/ci/slurm/cluster.sh"));
        script.arg(folder.path()).args(["sh", "-c", "echo ready; cat"]);
        let mut script = script.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let first = BufReader::new(script.stdout.take().unwrap()).lines().next();
        assert!(first.is_some_and(|line| line.unwrap() == "ready"), "the cluster did not start");
        project.env("SLURM_CONF", folder.path().join("slurm.conf"));
        Self { project, script, _nodes: nodes, _folder: folder }
    }

    fn slurm(&self, line: &str) -> String {
        let words = shell_words::split(line).unwrap();
        Ran::from(self.program(&words[0]).args(&words[1..]).output().unwrap()).exits(0).stdout
    }

    fn job_of(&self, case: &str) -> String {
        eventually("the job", || {
            let id = self.slurm(&format!("squeue -h -o %i --name warmcheck:{case}"));
            Some(id.trim().to_owned()).filter(|id| !id.is_empty())
        })
    }

    fn until_booting(&self, servers: usize) {
        eventually("a boot", || (self.boots().len() >= servers).then_some(()));
    }

    /// Puts a script in front of one of Slurm's commands, which it can reach as `$real`.
    fn wrap(&mut self, program: &str, body: &str) {
        let (file, path) = (format!("bin/{program}"), std::env::var("PATH").unwrap());
        self.write_program(
            &file,
            format!("#!/bin/sh\nreal=$(PATH=${{PATH#*:}} command -v {program})\n{body}\n"),
        );
        self.project.env("PATH", format!("{}:{path}", self.project.path("bin").display()));
    }
}

impl std::ops::Deref for Cluster {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.project
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let _ = self.script.wait();
    }
}

fn on(model: &str) -> String {
    format!("[gpu]\nmodels = ['{model}']\n{TRANSCRIBE}")
}

#[test]
fn cases_land_on_their_nodes_and_end_in_one_run_folder() {
    let cluster = Cluster::new();
    let odd = "-it's $(touch x) 100%j";
    cluster.case("small", on("L40S")).case("small/big", on("H200")).case(odd, TRANSCRIBE);
    cluster.case("wrong", format!("env = {{ STAND_IN_ANSWER = 'no' }}\n{}", on("L40S")));
    cluster.case("absent", on("RTX 5090"));
    cluster.run("--slurm --locked --fail-on failed --require-gpu").exits(1);

    for (case, gpu, node) in
        [("small", "NVIDIA L40S", "l40s"), ("small/big", "NVIDIA H200", "h200")]
    {
        let result = cluster.expect(case, "changed", "");
        assert_eq!(result["gpu"], gpu);
        assert!(result["notes"].to_string().contains(&format!(" on {node}")), "{result:#}");
        assert!(cluster.read(format!("out/cases/{case}/server.log")).contains("startup complete"));
    }
    cluster.expect(odd, "changed", "");
    cluster.expect("wrong", "failed", "");
    cluster.expect("absent", "skipped", "needs RTX 5090; Slurm offers gpu:h200:1, gpu:l40s:1");
    assert!(!cluster.has("x") && !cluster.has("cases/snapshots"));

    cluster.warmcheck("accept --from out").exits(0).says("small/big@nvidia-h200.snap");
    cluster.run("--slurm --locked small").exits(0);
    cluster.warmcheck("report out --require H200 --out merged").exits(0);
    cluster.warmcheck("report out --require L40S --out merged").exits(1).says("L40S for wrong");
}

#[test]
fn compare_and_bisect_run_on_the_cluster_with_both_sides_in_one_job() {
    let cluster = Cluster::new();
    let dead =
        support::stand_in_command().replacen('[', "['env', 'STAND_IN_FAULT=crash-at-boot', ", 1);
    cluster
        .settings(&format!("[engines.dead]\n{dead}"))
        .case("a", on("H200"))
        .case("absent", on("RTX 5090"));
    let ran = cluster.warmcheck("compare stand-in dead --slurm --out out").exits(1);
    ran.leads_with("NOT SAFE").leads_with("(1 skipped): ValueError: No available memory");
    let compared = cluster.result("a");
    assert_eq!(compared["gpu"], "NVIDIA H200");
    assert!(compared["old"]["notes"].to_string().contains("ran as Slurm job"));
    assert_eq!(compared["old"]["notes"], compared["new"]["notes"]);
    assert!(cluster.read("out/new/cases/a/server.log").contains("No available memory"));
    let line = "bisect stand-in dead a --engines stand-in,dead --slurm";
    cluster.warmcheck(line).exits(0).leads_with("first bad build: dead");
}

#[test]
fn a_real_vllm_boots_in_a_job_and_a_job_cancelled_from_outside_is_an_error() {
    let _turn = support::take_turn("real-vllm");
    let cluster = Cluster::around(Project::on_this_machine());
    let shipped = |name: &str| cluster.read(format!("{ROOT}/cases/{name}.toml"));
    let whisper = shipped("cpu/whisper-tiny").replace("../../audio", &format!("{ROOT}/audio"));
    cluster.write("cases/warmcheck.toml", shipped("warmcheck"));
    cluster.case("whisper", format!("{whisper}\n[gpu]\nmodels = ['H200']\n"));
    let stand_in = format!("[engine]\n{}\n", support::stand_in_command());
    cluster.case("doomed", format!("model = 'test/model'\n{HANGS}{stand_in}{}", on("L40S")));

    let run = cluster.start("run --slurm --out out");
    cluster.slurm(&format!("scancel {}", cluster.job_of("doomed")));
    run.wait().exits(3);
    let whisper = cluster.expect("whisper", "passed", "");
    assert_eq!(whisper["gpu"], "NVIDIA H200");
    assert!(whisper["engine"]["packages"]["torch"].is_string(), "{whisper:#}");
    cluster.warmcheck("report out --out merged").exits(3);
    let doomed = &cluster.json("merged/report.json")["cases"][0];
    assert_eq!([&doomed["name"], &doomed["status"]], ["doomed", "error"]);
}

#[test]
fn jobs_that_are_cancelled_or_time_out_are_errors_and_leave_no_server() {
    let cluster = Cluster::new();
    cluster.case("cancelled", format!("{HANGS}{}", on("L40S")));
    cluster.case("late", format!("{HANGS}{}", on("H200")));
    let run = cluster.start("run --slurm --out out");
    cluster.until_booting(2);
    cluster.slurm(&format!("scancel {}", cluster.job_of("cancelled")));
    cluster.slurm(&format!("scontrol update job={} EndTime=now+1", cluster.job_of("late")));
    run.wait().exits(3).says("(job ");
    cluster.expect("cancelled", "error", "on l40s was cancelled");
    cluster.expect("late", "error", "on h200 ran out of time");
    assert!(
        cluster.has("out/cases/cancelled/server.log") && cluster.has("out/cases/late/slurm.log")
    );
    assert!(cluster.boots().iter().all(|boot| !is_running(boot["pid"].as_u64().unwrap() as u32)));
}

#[test]
fn an_interrupt_cancels_running_and_pending_jobs() {
    let cluster = Cluster::new();
    for case in ["a", "b"] {
        cluster.case(case, format!("{HANGS}{}", on("H200")));
    }
    let run = cluster.start("run --slurm --out out");
    cluster.until_booting(1);
    cluster.job_of("b");
    support::signal(run.pid(), Signal::SIGINT);
    run.wait().exits(130);
    assert_eq!(cluster.slurm("squeue -h --states=PENDING,RUNNING"), "");
    for case in ["a", "b"] {
        cluster.expect(case, "error", "interrupted; Slurm job");
    }
}

#[test]
fn only_a_node_can_tell_whether_its_gpu_fits() {
    let cluster = Cluster::new();
    cluster.settings("[slurm]\ngres = { B200 = 'h200' }");
    cluster.case("mislabelled", on("B200")).case("second-choice", "[gpu]\ncapability = '==8.9'");
    cluster.run("--slurm").exits(3);
    cluster.expect(
        "mislabelled",
        "error",
        "got GPUs that do not fit: needs B200; here: 1 x NVIDIA H200",
    );
    assert_eq!(cluster.expect("second-choice", "passed", "")["gpu"], "NVIDIA L40S");
    cluster
        .run("--slurm --slurm-gpu L40S --require-gpu mislabelled")
        .exits(3)
        .says("no GPU case ran");
}

#[test]
fn a_job_that_slurm_refuses_or_cannot_start_is_an_error() {
    let cluster = Cluster::new();
    cluster.settings("[slurm]\nargs = '--partition=nowhere'").case("a", on("H200"));
    cluster.run("--slurm").exits(3);
    cluster.expect("a", "error", "invalid partition");
    cluster.settings("");
    cluster.slurm("scontrol update PartitionName=all State=DOWN");
    cluster.run("--slurm --gpu-wait 1s").exits(3);
    cluster.expect("a", "error", "could not start it for 1.0s (PartitionDown)");
    assert_eq!(cluster.slurm("squeue -h"), "");
}

#[test]
fn a_failing_squeue_loses_no_job_but_a_forgotten_job_is_lost() {
    let mut cluster = Cluster::new();
    cluster.case("a", format!("env = {{ STAND_IN_BOOT_SECONDS = '2' }}\n{}", on("H200")));
    cluster.wrap("squeue", "echo 'slurm_load_jobs error: Socket timed out'; exit 1");
    cluster.run("--slurm").exits(0).says("squeue failed, and is asked again");

    cluster.wrap("squeue", "exit 0");
    cluster.wrap("sbatch", "exec \"$real\" --hold \"$@\"");
    cluster.run("--slurm").exits(3);
    cluster.expect("a", "error", "is lost");
    assert!(!cluster.has("out/cases/a/server.log"), "the log of the run before is still there");
}

#[test]
fn a_limit_on_submitted_jobs_is_waited_out_unless_no_job_could_make_room() {
    let mut cluster = Cluster::new();
    let slow = "env = { STAND_IN_BOOT_SECONDS = '2' }";
    cluster
        .case("a", format!("{slow}\n{}", on("H200")))
        .case("b", format!("{slow}\n{}", on("L40S")));
    // Real limits need the accounting database.
    let refuse = "echo 'sbatch: error: QOSMaxSubmitJobPerUserLimit'; exit 1";
    let one_at_a_time =
        format!("[ -z \"$(squeue -h)\" ] || {{ {refuse}; }}; exec \"$real\" \"$@\"");
    cluster.wrap("sbatch", &one_at_a_time);
    cluster.run("--slurm").exits(0).says("room under Slurm's limit").says("2 passed");

    cluster.wrap("sbatch", refuse);
    cluster.run("--slurm").exits(3).leads_with("QOSMaxSubmitJobPerUserLimit");
}

#[test]
fn a_job_gets_the_flags_of_its_run_and_no_secret_is_written() {
    let mut cluster = Cluster::new();
    let secret = "a-key-that-must-not-leak";
    cluster.project.env("SERVER_KEY", secret);
    cluster.wrap(
        "sbatch",
        "for last; do :; done; echo \"$@\" | cat - \"$last\" > sent; exec \"$real\" \"$@\"",
    );
    let stand_in = support::stand_in_command();
    cluster
        .settings(&format!("[engines.next]\n{stand_in}\nsetup = ['mkdir once || exit 0; exit 1']"));
    let limits = "timeouts = { boot = '10m', request = '1m' }";
    cluster.case("a", format!("api_key = '${{SERVER_KEY}}'\n{limits}\n{}", on("H200")));
    cluster.run("--slurm --engine next --retries 1 --gpu-wait 5m").exits(0).never_says(secret);
    assert_eq!(cluster.result("a")["flaky"], true);
    // Two attempts and one more boot for a slow first request, each with ten requests. Then come the
    // wait for a GPU, and an hour to prepare.
    assert!(cluster.read("sent").contains("--time=125 "), "{}", cluster.read("sent"));
    for (path, text) in [cluster.files_in("out"), cluster.files_in("sent")].concat() {
        assert!(!text.contains(secret), "{}", path.display());
    }
}
