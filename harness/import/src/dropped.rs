//! What an import leaves out, and why.

use model::support::secrets::Secrets;
use model::support::text::one_line;

use super::placeholders::for_message;

const MAX_DROPPED: usize = 100;

pub const NO_SERVER: &str = "no vLLM server";
pub const OWN_PORT: &str = "warmcheck chooses the address and the port";
pub const OWN_GPUS: &str = "warmcheck allocates the GPUs; choose among them with --gpus";
pub const FORWARDED_TOKEN: &str = "HF_TOKEN is forwarded from your environment";
pub const OWN_CONTAINER: &str = "warmcheck runs the container its own way, with host IPC";
pub const UNSUPPORTED: &str = "a case has no such setting";
pub const TAKEN_AS_ABSENT: &str = "not beside the script, so conditions took it as absent";
pub const ADDS_NOTHING: &str = "not set, so it adds no arguments";

/// Each reason, with the things that were left out for it. All of it is safe to show.
#[derive(Debug, Clone, Default)]
pub struct Dropped(Vec<(String, Vec<String>)>);

impl Dropped {
    /// `what` is a name, and never a value that could be a secret.
    pub fn add(&mut self, what: impl AsRef<str>, why: impl AsRef<str>) {
        let (what, why) = (safe_line(what.as_ref(), 200), safe_line(why.as_ref(), 300));
        let has_room = self.0.len() < MAX_DROPPED;
        match self.0.iter_mut().find(|(known, _)| *known == why) {
            Some((_, names)) if names.contains(&what) || names.len() > MAX_DROPPED => {}
            Some((_, names)) if names.len() == MAX_DROPPED => names.push("and more".to_owned()),
            Some((_, names)) => names.push(what),
            None if has_room => self.0.push((why, vec![what])),
            None => {
                self.0.truncate(MAX_DROPPED);
                self.0.push(("too many to list".to_owned(), vec!["more".to_owned()]));
            }
        }
    }

    /// Notes that the case reads `variable` when it runs, in place of the secret that `what` had.
    pub fn add_secret(&mut self, what: &str, variable: &str) {
        self.add(what, format!("a secret's value; the case reads ${variable} when it runs"));
    }

    pub fn extend(&mut self, other: &Self) {
        for (why, names) in &other.0 {
            for name in names {
                self.add(name, why);
            }
        }
    }

    pub fn lines(&self) -> Vec<String> {
        self.0.iter().map(|(why, names)| format!("{}: {why}", names.join(", "))).collect()
    }
}

/// Returns `text` as one line with no secret and no placeholder.
pub fn safe_line(text: &str, limit: usize) -> String {
    one_line(&Secrets::default().mask(&for_message(text)), limit)
}
