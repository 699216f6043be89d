//! The command line: parses, calls the library, and prints.

mod accept;
mod approve;
mod bisect;
mod clean;
mod compare;
mod doctor;
mod explain;
mod import;
mod init;
mod job;
mod list;
pub mod options;
mod plan;
mod prepare;
mod report;
mod run;
pub mod runtime;
mod source;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use model::support::secrets::Secrets;
use model::support::text::sanitize;
use model::{Exit, MachineFault};
use runner::engine::docker;
use suite::Diagnostics;

use crate::output::{self, err, out};

macro_rules! examples {
    ($($line:literal),+ $(,)?) => { concat!("Examples:", $("\n  ", $line),+) };
}

/// Does this vLLM build serve my model on my GPU as well as the last one did?
#[derive(Parser)]
#[command(name = "warmcheck", version, after_help = concat!(
    examples!("warmcheck compare 0.35.0 0.36.0 --serve openai/whisper-tiny", "warmcheck import compose.yaml && warmcheck run", "warmcheck explain server.log"),
    "\n\nExit codes: 0 green, 1 red, 2 bad usage or case file, 3 the machine's fault, 4 no case ran, 130 interrupted",
))]
struct Cli {
    /// The folder that holds the cases
    #[arg(
        long,
        global = true,
        value_name = "DIR",
        default_value = "cases",
        env = "WARMCHECK_SUITE"
    )]
    suite: PathBuf,
    #[command(subcommand)]
    command: CliCommand,
}

#[derive(Subcommand)]
enum CliCommand {
    /// Write a starter suite that runs on x86-64 Linux with no GPU
    #[command(after_help = examples!("warmcheck init", "warmcheck init --suite tests/vllm", "warmcheck init --kubernetes"))]
    Init(init::InitArgs),
    /// Write cases from what you deploy, or check that they still match it
    #[command(after_help = examples!(
        "warmcheck import compose.yaml",
        "echo 'vllm serve openai/whisper-tiny' | warmcheck import - --no-gpu",
        "helm template ./chart | warmcheck import -",
        "warmcheck import --check",
    ))]
    Import(import::ImportArgs),
    /// Check the suite, and say what runs here and why the rest does not
    #[command(after_help = examples!("warmcheck list", "warmcheck list --tag audio --json", "warmcheck list --by-gpu"))]
    List(list::ListArgs),
    /// Boot each case, check its answers, and compare its warm-up with the snapshot
    #[command(after_help = examples!(
        "warmcheck run",
        "warmcheck run whisper --engine image:vllm/vllm-openai:nightly",
        "warmcheck run --require-gpu --locked --out results",
        "warmcheck run --engine http://127.0.0.1:8000",
        "warmcheck run --kubernetes",
    ))]
    Run(run::RunArgs),
    /// Make pending snapshots and answers the baseline
    #[command(after_help = examples!("warmcheck accept", "warmcheck accept --from l40s h200"))]
    Accept(accept::AcceptArgs),
    /// Name the root cause, survived errors and facts of any vLLM log
    #[command(after_help = examples!("warmcheck explain server.log", "docker logs vllm 2>&1 | warmcheck explain -"))]
    Explain(explain::ExplainArgs),
    /// Run each case on two engines or variants, and say whether the new one is worse
    #[command(after_help = examples!(
        "warmcheck compare 0.35.0 0.36.0 --serve 'openai/whisper-tiny --dtype float32'",
        "warmcheck compare 0.35.0 0.36.0 --import compose.yaml",
        "warmcheck compare http://production:8000 http://staging:8000",
        "warmcheck compare production image:vllm/vllm-openai:nightly whisper",
        "warmcheck compare 0.35.0 0.36.0 --slurm",
        "warmcheck compare production bf16",
        "warmcheck compare runs/monday runs/tuesday",
    ))]
    Compare(compare::CompareArgs),
    /// Record that a person has looked at a comparison's changes, and write its ticket again
    #[command(after_help = examples!(
        "warmcheck approve comparison --why 'our clients use none of these routes'",
        "warmcheck approve comparison --only 'first request' --why 'we warm up before traffic'",
    ))]
    Approve(approve::ApproveArgs),
    /// Find the first build on which a case is worse
    #[command(after_help = examples!(
        "warmcheck bisect 0.9.0.1 0.9.2 cpu/whisper-tiny",
        "warmcheck bisect image:acme/vllm:mon image:acme/vllm:fri gpu/whisper --engines nightlies.txt",
    ))]
    Bisect(bisect::BisectArgs),
    /// Merge runners and nights into one page, or comparisons into one sign-off
    #[command(after_help = examples!("warmcheck report artifacts --require L40S,H200,5090", "warmcheck report .warmcheck/runs", "warmcheck report results --issue gpu/whisper"))]
    Report(report::ReportArgs),
    /// Fetch images, environments and weights ahead, for --offline
    #[command(after_help = examples!("warmcheck prepare && warmcheck run --offline"))]
    Prepare(prepare::PrepareArgs),
    /// Say what this machine can run: GPUs, driver, Docker, toolkit, uv, disk and Kubernetes
    #[command(after_help = examples!("warmcheck doctor"))]
    Doctor,
    /// Remove what killed runs left behind, and old caches and runs on request
    #[command(after_help = examples!(
        "warmcheck clean",
        "warmcheck clean --older-than 30d",
        "warmcheck clean --older-than 90d --runs",
        "warmcheck clean --cache-limit 200GB",
    ))]
    Clean(clean::CleanArgs),
    /// Print the JSON Schema of a case file, for editors
    #[command(after_help = examples!("warmcheck schema > case.schema.json", "warmcheck schema --settings"))]
    Schema {
        /// Print that of warmcheck.toml instead
        #[arg(long)]
        settings: bool,
    },
    /// Print a shell's completion script
    #[command(after_help = examples!("warmcheck completions bash > ~/.local/share/bash-completion/completions/warmcheck"))]
    Completions { shell: clap_complete::Shell },
    /// Run one job that --slurm submitted
    #[command(hide = true)]
    Job { file: PathBuf },
    /// Delete the Pods of a run of --kubernetes once that has ended
    #[command(hide = true)]
    PodWatchdog { namespace: String },
}

pub fn main() -> ExitCode {
    let Cli { suite, command } = Cli::parse();
    docker::use_current_context();
    if std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty()) {
        console::set_colors_enabled(false);
        console::set_colors_enabled_stderr(false);
    }
    conclude(match command {
        CliCommand::Init(args) => init::run(args, &suite),
        CliCommand::Import(args) => import::run(args, &suite),
        CliCommand::List(args) => list::run(args, &suite),
        CliCommand::Run(args) => run::run(args, &suite),
        CliCommand::Accept(args) => accept::run(args, &suite),
        CliCommand::Explain(args) => explain::run(args),
        CliCommand::Compare(args) => compare::run(args, &suite),
        CliCommand::Bisect(args) => bisect::run(args, &suite),
        CliCommand::Report(args) => report::run(args, &suite),
        CliCommand::Approve(args) => approve::run(args, &suite),
        CliCommand::Prepare(args) => prepare::run(args, &suite),
        CliCommand::Job { file } => job::run(&file),
        CliCommand::PodWatchdog { namespace } => watch_pods(&namespace),
        CliCommand::Doctor => doctor::run(&suite),
        CliCommand::Clean(args) => clean::run(args, &suite),
        CliCommand::Schema { settings } => {
            print(format_args!("{:#}", suite::json_schema(settings)))
        }
        CliCommand::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "warmcheck", &mut script);
            print(String::from_utf8_lossy(&script))
        }
    })
}

fn watch_pods(namespace: &str) -> Result<Exit> {
    runtime::runtime()?.block_on(runner::backend::kubernetes::watchdog::run(namespace))?;
    Ok(Exit::Green)
}

fn print(text: impl std::fmt::Display) -> Result<Exit> {
    out(text);
    Ok(Exit::Green)
}

fn print_error(error: &anyhow::Error) {
    let text = match error.downcast_ref::<Diagnostics>() {
        Some(diagnostics) => diagnostics.to_string(),
        None => format!("error: {error:#}"),
    };
    err(sanitize(&Secrets::from_env().mask(&text)));
}

/// Returns the exit code of a command that has ended. An error is the user's, unless it is a
/// [`MachineFault`] or the disk caused it.
pub fn conclude(ended: Result<Exit>) -> ExitCode {
    use std::io::ErrorKind::{PermissionDenied, QuotaExceeded, ReadOnlyFilesystem, StorageFull};
    let exit = ended.unwrap_or_else(|error| {
        print_error(&error);
        match error.root_cause().downcast_ref::<std::io::Error>().map(std::io::Error::kind) {
            Some(StorageFull | QuotaExceeded | ReadOnlyFilesystem | PermissionDenied) => {
                Exit::MachineFault
            }
            _ if error.is::<MachineFault>() => Exit::MachineFault,
            _ => Exit::Usage,
        }
    });
    if exit == Exit::Green && output::was_lost() { Exit::MachineFault } else { exit }.into()
}
