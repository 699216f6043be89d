//! `docker run` and `podman run`.

use anyhow::{Context, Result, bail};
use suite::is_variable_name;

use super::container::ContainerConfig;
use super::dropped::{ADDS_NOTHING, OWN_CONTAINER, OWN_PORT, UNSUPPORTED};
use super::flags::names_options;
use super::gpus::count_listed;
use super::input::HostEnv;
use super::placeholders::{only_unset, resolve};
use super::shell::{CONTAINER_PROGRAMS, Step};

/// These options only say how the container is run, which warmcheck decides itself.
const LIFE_CYCLE_SWITCHES: [&str; 9] =
    ["-d", "-i", "-t", "--detach", "--interactive", "--tty", "--rm", "--init", "--replace"];
const LIFE_CYCLE_OPTIONS: [&str; 4] = ["--restart", "--ipc", "--shm-size", "--pull"];
const OTHER_SWITCHES: [&str; 12] = [
    "-P",
    "-q",
    "--privileged",
    "--publish-all",
    "--read-only",
    "--no-healthcheck",
    "--oom-kill-disable",
    "--sig-proxy",
    "--quiet",
    "--disable-content-trust",
    "--use-api-socket",
    "--tls-verify",
];

fn takes_value(option: &str) -> bool {
    !LIFE_CYCLE_SWITCHES.contains(&option) && !OTHER_SWITCHES.contains(&option)
}

/// Reads a `docker run` command. Returns `None` for any other command.
pub fn recognise(step: &Step, host_env: &dyn HostEnv) -> Result<Option<ContainerConfig>> {
    let words: Vec<&str> = step.words[1..].iter().map(String::as_str).collect();
    let (["run" | "create", rest @ ..] | ["container", "run" | "create", rest @ ..]) = &words[..]
    else {
        return Ok(None);
    };
    if !CONTAINER_PROGRAMS.contains(&step.program()) {
        return Ok(None);
    }
    let mut container = ContainerConfig::default();
    let mut words = rest.iter().copied();
    let image = loop {
        let word =
            words.next().context("`run` names no image; is a \\ missing at the end of a line?")?;
        if let Some(variable) = only_unset(word).filter(|name| names_options(name)) {
            container.draft.dropped.add(format!("${variable}"), ADDS_NOTHING);
            continue;
        }
        if !word.starts_with('-') {
            break word;
        }
        for (option, joined) in options(word) {
            let value = match joined {
                Some(value) => value,
                None if !takes_value(&option) => "",
                None => match words.next() {
                    Some(value) if !value.starts_with("--") => value,
                    _ => bail!("{option} has no value, or is not an option of `docker run`"),
                },
            };
            apply(&mut container, &option, value, step, host_env);
        }
    };
    container.draft.engine.image = Some(image.to_owned());
    container.command = words.map(str::to_owned).collect();
    Ok(Some(container))
}

/// Splits a word such as `-itp8000:8000` into its options, each with the value joined to it.
fn options(word: &str) -> Vec<(String, Option<&str>)> {
    if word.starts_with("--") {
        let (option, value) = word.split_once('=').unzip();
        return vec![(option.unwrap_or(word).to_owned(), value)];
    }
    let mut options = Vec::new();
    for (at, letter) in word.char_indices().skip(1) {
        let (option, rest) = (format!("-{letter}"), &word[at + letter.len_utf8()..]);
        if takes_value(&option) || rest.starts_with('=') {
            options.push((option, (!rest.is_empty()).then(|| rest.trim_start_matches('='))));
            break;
        }
        options.push((option, None));
    }
    options
}

fn apply(
    container: &mut ContainerConfig,
    option: &str,
    value: &str,
    step: &Step,
    host_env: &dyn HostEnv,
) {
    let draft = &mut container.draft;
    let inherited = |name: &str| step.env.get(name).cloned().or(host_env.variable(name));
    match option {
        "--name" => draft.name = Some(value.to_owned()),
        "-w" | "--workdir" => draft.engine.workdir = Some(value.to_owned()),
        "--gpus" => draft.gpus = Some(gpu_count(value)),
        "--runtime" if value == "nvidia" => draft.gpus = draft.gpus.or(Some(0)),
        "--device" => container.add_device(value),
        "--entrypoint" => {
            let as_list = serde_json::from_str(value).ok();
            container.entrypoint =
                as_list.or(Some(value.split_whitespace().map(str::to_owned).collect()));
        }
        "-e" | "--env" => container.set_variable(value, inherited),
        "--env-file" => match host_env.read(&resolve(&step.folder, value)) {
            Ok(text) => add_env_file(container, &text, inherited),
            Err(error) => draft.dropped.add("an env file", format!("{error:#}")),
        },
        "-v" | "--volume" => container.mount(value, &step.folder),
        "--mount" => container.mount(&short_mount(value), &step.folder),
        "-p" | "-P" | "--publish" | "--publish-all" | "--expose" | "--network" | "--net" => {
            draft.dropped.add(option, OWN_PORT);
        }
        _ if LIFE_CYCLE_SWITCHES.contains(&option) || LIFE_CYCLE_OPTIONS.contains(&option) => {
            draft.dropped.add(option, OWN_CONTAINER)
        }
        _ => draft.dropped.add(option, UNSUPPORTED),
    }
}

/// Returns how many GPUs `--gpus` names, as in `2`, `count=2` or `"device=0,1"`. `all` counts
/// as one.
fn gpu_count(value: &str) -> u32 {
    let value = value.replace(['"', '\''], "");
    if let Some((_, list)) = value.split_once("device=") {
        let devices: Vec<&str> = list.split(',').take_while(|item| !item.contains('=')).collect();
        return count_listed(&devices.join(","));
    }
    let count = value.split(',').find_map(|item| item.trim_start_matches("count=").parse().ok());
    count.unwrap_or(1)
}

/// Turns `type=bind,source=A,target=B,readonly` into `A:B:ro`.
pub fn short_mount(value: &str) -> String {
    let field = |names: &[&str]| {
        let mut fields =
            value.split(',').map(|field| field.split_once('=').unwrap_or((field, "true")));
        fields.find(|(name, _)| names.contains(name)).map_or("", |(_, value)| value)
    };
    let mode = if ["true", "1"].contains(&field(&["ro", "readonly"])) { "ro" } else { "rw" };
    format!("{}:{}:{mode}", field(&["source", "src"]), field(&["target", "destination", "dst"]))
}

/// Unlike Compose, `docker run` takes each value as it stands, with its quotes and dollar signs.
fn add_env_file(
    container: &mut ContainerConfig,
    text: &str,
    inherited: impl Fn(&str) -> Option<String>,
) {
    for line in text.lines().map(str::trim_start) {
        let is_set = line
            .split_once('=')
            .map_or_else(|| inherited(line).is_some(), |(name, _)| is_variable_name(name));
        if is_set {
            container.set_variable(line, &inherited);
        }
    }
}
