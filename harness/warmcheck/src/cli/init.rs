//! `warmcheck init`.

use std::path::Path;

use anyhow::Result;
use model::Exit;
use suite::SUITE_FILE;

use crate::output::out;
use crate::{starter, templates};

#[derive(Debug, clap::Args)]
pub struct InitArgs {
    /// Write the nightly and pre-upgrade workflows for GitHub Actions instead
    #[arg(long)]
    github: bool,
    /// Write a nextest profile instead
    #[arg(long)]
    nextest: bool,
    /// Write the Role and a Pod template for --kubernetes instead
    #[arg(long)]
    kubernetes: bool,
}

pub fn run(args: InitArgs, suite: &Path) -> Result<Exit> {
    if args.github {
        templates::write_workflows(suite)?.iter().for_each(print_written);
        out(
            "Next: set the repository variable WARMCHECK_WHEEL to the URL or path of warmcheck's wheel, \
             or WARMCHECK_GIT to the Git URL of its source. Then give each runner the label that `warmcheck list --matrix` shows",
        );
    }
    if args.nextest {
        let written = templates::write_nextest_profile()?;
        print_written(&written);
        if !written.1 {
            out(format_args!("If it has no such profile, add this:\n\n{}", templates::NEXTEST));
        }
        out("Next: cargo nextest run --profile vllm");
    }
    if args.kubernetes {
        let [role, template] = templates::write_kubernetes(suite)?;
        print_written(&role);
        print_written(&template);
        if templates::name_pod_template(suite)? {
            out(format_args!("added [kubernetes] to {}", suite.join(SUITE_FILE).display()));
        }
        let role = shell_words::quote(&role.0.to_string_lossy()).into_owned();
        out(format_args!("Next: kubectl apply --filename {role} && warmcheck doctor"));
    }
    if args.github || args.nextest || args.kubernetes {
        return Ok(Exit::Green);
    }
    starter::write_suite(suite)?.iter().for_each(print_written);
    let next = run_command(suite);
    out(format_args!(
        "\nNext: {next}\nThe first run builds vLLM for the CPU, which takes minutes and about 9 GB of disk."
    ));
    Ok(Exit::Green)
}

pub fn print_written((path, is_new): &starter::Written) {
    out(format_args!("{} {}", if *is_new { "wrote" } else { "kept " }, path.display()));
}

/// The command that runs `suite`.
pub fn run_command(suite: &Path) -> String {
    if suite == Path::new("cases") {
        "warmcheck run".to_owned()
    } else {
        format!("warmcheck run --suite {}", shell_words::quote(&suite.to_string_lossy()))
    }
}
