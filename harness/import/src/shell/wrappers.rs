//! Programs that only start the rest of their line, such as `sudo`, `nohup` and `srun`.

use suite::is_variable_name;

pub const CONTAINER_PROGRAMS: [&str; 4] = ["docker", "podman", "nerdctl", "nvidia-docker"];

/// Each row has a wrapper, its options that take a value, and how many operands it takes.
const WRAPPERS: [(&str, &str, usize); 21] = [
    ("sudo", "-u -g --user --group", 0),
    ("runuser", "-u -g", 0),
    ("gosu", "", 1),
    ("su-exec", "", 1),
    ("env", "-u --unset -C --chdir", 0),
    ("nice", "-n", 0),
    ("ionice", "-c -n", 0),
    ("chrt", "", 1),
    ("timeout", "-s -k --signal --kill-after", 1),
    ("flock", "-w -E", 1),
    ("nohup", "", 0),
    ("exec", "-a", 0),
    ("command", "", 0),
    ("time", "-f -o", 0),
    ("setsid", "", 0),
    ("stdbuf", "-i -o -e", 0),
    ("unbuffer", "", 0),
    ("tini", "", 0),
    ("dumb-init", "", 0),
    ("screen", "-S -dmS -dmSL -dmLS -Logfile", 0),
    (
        "systemd-run",
        "-p --property -u --unit -E --setenv --description --slice --uid --gid --nice \
         --working-directory",
        0,
    ),
];
/// These options of `srun` take no value. All others do.
const SRUN_SWITCHES: &str = "-l -u -v -K -Q -O -s -k -E -X --label --unbuffered --verbose --quiet \
    --exclusive --overlap --exact --pty --kill-on-bad-exit --overcommit --oversubscribe --no-kill \
    --preserve-env --contiguous --no-container-mount-home --container-mount-home \
    --container-writable --container-readonly --container-remap-root --no-container-remap-root \
    --container-entrypoint --no-container-entrypoint --";

#[derive(Default)]
pub struct Unwrapped {
    pub words: Vec<String>,
    /// The wrappers set these variables, or unset those with no value.
    pub variables: Vec<(String, Option<String>)>,
    pub folder: Option<String>,
    /// Each option of `srun` is one word, as in `--gres=gpu:2`.
    pub srun: Vec<String>,
}

pub fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Returns the options at the start of `words`, each as one word, and the words after them.
pub fn srun_options(mut words: &[String]) -> (Vec<String>, &[String]) {
    let mut options = Vec::new();
    while let [option, rest @ ..] = words
        && option.starts_with('-')
    {
        let is_short = !option.starts_with("--");
        let is_whole = option.contains('=') || SRUN_SWITCHES.split(' ').any(|it| it == option);
        words = rest;
        options.push(match (option.split_at_checked(2), rest) {
            _ if is_whole => option.clone(),
            (Some((name, value)), _) if is_short && !value.is_empty() => format!("{name}={value}"),
            (_, [value, after @ ..]) if !value.starts_with('-') => {
                words = after;
                format!("{option}={value}")
            }
            _ => option.clone(),
        });
    }
    (options, words)
}

/// Takes the wrappers off the front of a command.
pub fn unwrap(words: Vec<String>) -> Unwrapped {
    let mut found = Unwrapped::default();
    let mut rest = &words[..];
    while let [program, after @ ..] = rest {
        let program = base_name(program);
        if program == "srun" {
            let (options, after) = srun_options(after);
            // With an image it starts a container, which is a step of its own.
            if options.iter().any(|option| option.starts_with("--container-image")) {
                break;
            }
            found.srun.extend(options);
            rest = after;
        } else if let Some((_, valued, operands)) = WRAPPERS.iter().find(|it| it.0 == program) {
            rest = found.take_options(program, valued, after);
            rest = found.take_options(program, "", rest.get(*operands..).unwrap_or_default());
        } else {
            break;
        }
    }
    found.words = rest.to_vec();
    found
}

impl Unwrapped {
    fn take_options<'w>(
        &mut self,
        program: &str,
        valued: &str,
        mut words: &'w [String],
    ) -> &'w [String] {
        while let [word, rest @ ..] = words {
            let (name, mut value) = word.split_once('=').unwrap_or((word, ""));
            let is_assignment = word.contains('=') && is_variable_name(name);
            if !is_assignment && !word.starts_with('-') {
                break;
            }
            words = rest;
            if valued.split(' ').any(|option| option == word)
                && let [next, after @ ..] = rest
            {
                value = next;
                words = after;
            }
            match (program, name) {
                _ if is_assignment => self.set(word),
                ("env", "-u" | "--unset") => self.variables.push((value.to_owned(), None)),
                ("env", "-C" | "--chdir") | (_, "--working-directory") => {
                    self.folder = Some(value.to_owned());
                }
                ("systemd-run", "-E" | "--setenv") => self.set(value),
                ("systemd-run", "-p" | "--property") => {
                    let list = value.strip_prefix("Environment=").unwrap_or_default();
                    for assignment in shell_words::split(list).unwrap_or_default() {
                        self.set(&assignment);
                    }
                }
                _ => {}
            }
        }
        words
    }

    fn set(&mut self, assignment: &str) {
        if let Some((name, value)) = assignment.split_once('=') {
            self.variables.push((name.to_owned(), Some(value.to_owned())));
        }
    }
}
