//! `[[command]]`: runs the user's own tests against the server.

mod results;
mod run;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use judge::rules::AnswerRules;
use model::support::text::one_line;
pub use run::CommandRun;
use shell_words::quote;
use suite::checks::Command;

use super::inputs::validator::Validator;
use super::prepared::{CheckDraft, Plan};
use super::wire::Connection;
use crate::support::http::leads_to_this_machine;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30 * 60);
/// OpenAI's clients insist on a key, and the user's real one must not reach the server.
const NO_KEY: &str = "EMPTY";

#[derive(Debug)]
pub struct CommandPlan {
    line: String,
    folder: PathBuf,
    pub timeout: Duration,
}

pub fn prepare(validator: &mut Validator, spec: &Command) -> CheckDraft {
    let line = spec.run.trim().to_owned();
    if line.is_empty() || line.contains('\0') {
        validator.reject("run", "`run` is no command", "write one such as \"pytest tests\"");
    }
    let program = line.split_whitespace().find(|word| !word.contains('=')).unwrap_or_default();
    let default_name =
        format!("command {}", one_line(program.rsplit('/').next().unwrap_or(program), 40));
    let plan = CommandPlan {
        line,
        folder: validator.path(Path::new(".")),
        timeout: spec.timeout.map_or(DEFAULT_TIMEOUT, |it| it.0),
    };
    CheckDraft {
        given_name: spec.name.clone(),
        default_name,
        plan: Plan::Command(Arc::new(plan)),
        rules: AnswerRules::default(),
    }
}

impl CommandPlan {
    /// Returns the shell that runs it against `server`.
    fn shell(&self, server: &Connection, out: &Path) -> tokio::process::Command {
        let client = &server.client;
        let mut command = tokio::process::Command::new("/bin/sh");
        command.arg("-c").arg(self.line.replace("{out}", &quote(&out.to_string_lossy())));
        command.current_dir(&self.folder).env("WARMCHECK_MODEL", &server.model);
        command.env("OPENAI_BASE_URL", format!("{}/v1", client.base_url()));
        command.env("OPENAI_API_KEY", client.api_key().as_deref().unwrap_or(NO_KEY));
        if !client.headers.is_empty() {
            command.env("OPENAI_CUSTOM_HEADERS", Vec::from_iter(client.headers.lines()).join("\n"));
        }
        if leads_to_this_machine(client.base_url()) {
            let others =
                std::env::var("no_proxy").or(std::env::var("NO_PROXY")).unwrap_or_default();
            command.envs(
                ["no_proxy", "NO_PROXY"]
                    .map(|name| (name, format!("127.0.0.1,localhost,{others}"))),
            );
        }
        command
    }

    /// Returns a shell command that runs it against `$BASE_URL`.
    pub fn reproduce(&self, model: &str) -> String {
        let variables = format!(
            r#"OPENAI_BASE_URL="$BASE_URL/v1" OPENAI_API_KEY="${{API_KEY:-{NO_KEY}}}" WARMCHECK_MODEL={}"#,
            quote(model)
        );
        let (folder, line) =
            (self.folder.to_string_lossy(), self.line.replace("{out}", r#""$OUT""#));
        format!("(cd {} && {variables} OUT=$(mktemp -d) sh -c {})", quote(&folder), quote(&line))
    }
}
