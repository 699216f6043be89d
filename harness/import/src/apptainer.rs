//! `apptainer exec` and `apptainer run`, also under the older name `singularity`.

use anyhow::{Context, Result, ensure};

use super::container::{ContainerConfig, is_batch_work};
use super::draft::{CaseDraft, EngineDraft};
use super::dropped::{ADDS_NOTHING, UNSUPPORTED};
use super::flags::names_options;
use super::input::HostEnv;
use super::placeholders::{only_unset, require_known, resolve};
use super::shell::{Step, base_name};
use super::variables::Scope;

/// These options take a value. All others do not.
const OPTIONS_WITH_VALUE: &str = "-B --bind --env --env-file --pwd --cwd -W --workdir -H --home -o --overlay \
    -S --scratch --mount --no-mount --network --network-args --hostname --dns --security --app \
    --add-caps --drop-caps --cpus --memory --fusemount --authfile";
/// With any of these options, the host's variables stay outside.
const CLEAN_ENV_OPTIONS: [&str; 5] = ["-e", "--cleanenv", "-C", "--containall", "--compat"];
const PREFIXES: [&str; 2] = ["SINGULARITY", "APPTAINER"];

/// `draft` holds what is known of the server already.
pub fn read(
    step: &Step,
    earlier: &[Step],
    draft: CaseDraft,
    host_env: &dyn HostEnv,
) -> Result<Option<CaseDraft>> {
    let mut words = step.words[1..].iter().map(String::as_str).skip_while(|it| it.starts_with('-'));
    let action = match words.next() {
        Some("instance") if matches!(words.next(), Some("run")) => "instance",
        Some(action @ ("exec" | "run")) => action,
        _ => return Ok(None),
    };
    let usual_folder = Some(step.folder.clone());
    let mut container =
        ContainerConfig { draft, usual_folder, cannot_ask_for_gpus: true, ..Default::default() };
    let mut options = Vec::new();
    let image = loop {
        let word = words.next().context("it names no image; is a \\ missing at a line's end?")?;
        match (only_unset(word).filter(|name| names_options(name)), word.split_once('=')) {
            (Some(variable), _) => {
                container.draft.dropped.add(format!("${variable}"), ADDS_NOTHING)
            }
            _ if !word.starts_with('-') => break word,
            _ if word.starts_with("-B") && word.len() > 2 => options.push(("-B", &word[2..])),
            (_, Some(option)) => options.push(option),
            _ if OPTIONS_WITH_VALUE.split(' ').any(|it| it == word) => {
                options.push((word, words.next().unwrap_or_default()));
            }
            _ => options.push((word, "")),
        }
    };
    if let Some(name) = image.strip_prefix("instance://") {
        let Some(joined) = within_instance(step, name, earlier) else {
            let starts_vllm = words.any(|word| word.contains("vllm"));
            ensure!(!starts_vllm, "the script does not start its instance; name the image instead");
            return Ok(None);
        };
        return read(&joined, earlier, container.draft, host_env);
    }
    inherit(&mut container, step, options.iter().any(|(name, _)| CLEAN_ENV_OPTIONS.contains(name)));
    for (option, value) in options {
        apply(&mut container, option, value, step, host_env);
    }
    let command: Vec<String> =
        words.skip(usize::from(action == "instance")).map(str::to_owned).collect();
    container.is_batch_job = is_batch_work(&command, earlier);
    match action {
        "exec" => container.entrypoint = Some(command),
        _ => container.command = command,
    }
    let reference = image.strip_prefix("docker://").or_else(|| pulled_from(image, earlier));
    container.draft.engine.image = Some(reference.unwrap_or(image).to_owned());
    let Some(mut draft) = container.into_draft(host_env)? else { return Ok(None) };
    if reference.is_none() {
        require_known(image, "the image")?;
        let file = if image.contains("://") {
            image.to_owned()
        } else {
            resolve(&step.folder, image).display().to_string()
        };
        run_from_file(&mut draft, step.program(), file);
    }
    Ok(Some(draft))
}

/// Puts the options and the image of an earlier `instance start` in place of `instance://NAME`.
fn within_instance(step: &Step, name: &str, earlier: &[Step]) -> Option<Step> {
    let started = earlier.iter().rev().find_map(|it| match &it.words[..] {
        [_, noun, verb, rest @ .., own] if noun == "instance" && verb == "start" && own == name => {
            Some(rest)
        }
        _ => None,
    })?;
    if started.iter().any(|word| word.starts_with("instance://")) {
        return None;
    }
    let at = step.words.iter().position(|word| word.strip_prefix("instance://") == Some(name))?;
    let mut joined = step.clone();
    joined.words.splice(at..=at, started.iter().cloned());
    Some(joined)
}

/// Passes the script's variables in, as Apptainer does.
fn inherit(container: &mut ContainerConfig, step: &Step, is_clean: bool) {
    for (name, value) in &step.env {
        let is_own = PREFIXES.iter().any(|prefix| name.starts_with(prefix));
        if is_own && (name.ends_with("_BIND") || name.ends_with("_BINDPATH")) {
            bind(container, value, step);
        } else if !is_own && !is_clean && name != "PATH" && name != "LD_LIBRARY_PATH" {
            container.draft.env.insert(name.clone(), value.clone());
        }
    }
    for prefix in PREFIXES {
        for (name, value) in &step.env {
            if let Some(name) = name.strip_prefix(&format!("{prefix}ENV_")) {
                container.draft.env.insert(name.to_owned(), value.clone());
            }
        }
    }
}

fn apply(
    container: &mut ContainerConfig,
    option: &str,
    value: &str,
    step: &Step,
    host_env: &dyn HostEnv,
) {
    match option {
        "--nv" | "--nvccli" => container.draft.gpus = container.draft.gpus.or(Some(0)),
        "-B" | "--bind" => bind(container, value, step),
        "--mount" => container.mount(&super::docker_run::short_mount(value), &step.folder),
        "--pwd" | "--cwd" => container.draft.engine.workdir = Some(value.to_owned()),
        "--env" => {
            // A comma starts another variable only if a `NAME=` follows it.
            let mut entries: Vec<String> = Vec::new();
            for part in value.split(',') {
                match entries.last_mut() {
                    Some(last) if !part.contains('=') => *last += &format!(",{part}"),
                    _ => entries.push(part.to_owned()),
                }
            }
            for entry in entries {
                container.set_variable(&entry, |name| step.env.get(name).cloned());
            }
        }
        "--env-file" => {
            container.read_env_file(&resolve(&step.folder, value), &Scope::on(host_env), host_env);
        }
        _ if CLEAN_ENV_OPTIONS.contains(&option) => {}
        _ => container.draft.dropped.add(option, UNSUPPORTED),
    }
}

fn bind(container: &mut ContainerConfig, list: &str, step: &Step) {
    for bind in list.split(',').filter(|bind| !bind.is_empty()) {
        let (host, rest) = bind.split_once(':').unwrap_or((bind, ""));
        let host = resolve(&step.folder, host).display().to_string();
        let rest = if rest.is_empty() { &host } else { rest };
        container.mount(&format!("{host}:{rest}"), &step.folder);
    }
}

/// Returns the image from which an earlier `pull` or `build` made `file`.
fn pulled_from<'s>(file: &str, earlier: &'s [Step]) -> Option<&'s str> {
    earlier.iter().rev().find_map(|step| {
        let image = step.words.iter().find_map(|word| word.strip_prefix("docker://"))?;
        // Without a file's name, `pull` makes one of the image's name and tag.
        let (name, tag) = base_name(image).split_once(':').unwrap_or((base_name(image), "latest"));
        let is_named = base_name(file) == format!("{name}_{tag}.sif")
            || step.words.iter().any(|word| base_name(word) == base_name(file));
        let makes_file = step.words.iter().any(|word| word == "pull" || word == "build");
        (makes_file && is_named).then_some(image)
    })
}

/// Docker cannot run an image file, so the case starts it through Apptainer, as a process.
fn run_from_file(draft: &mut CaseDraft, program: &str, file: String) {
    let engine = std::mem::take(&mut draft.engine);
    let mut command = vec![program.to_owned(), "exec".to_owned()];
    command.extend(draft.gpus.map(|_| "--nv".to_owned()));
    for mount in &engine.mounts {
        command.extend(["--bind".to_owned(), mount.to_string()]);
    }
    if let Some(folder) = &engine.workdir {
        command.extend(["--pwd".to_owned(), folder.clone()]);
    }
    command.push(file);
    if engine.command.is_empty() {
        command.extend(["vllm".to_owned(), "serve".to_owned()]);
    }
    command.extend(engine.command);
    let prepares = [&engine.extras, &engine.install, &engine.apt, &engine.setup];
    if engine.wheel.is_some() || prepares.iter().any(|list| !list.is_empty()) {
        draft.dropped.add("the commands before the server", "a case cannot change an image file");
    }
    draft.engine = EngineDraft { command, ..EngineDraft::default() };
    draft.notes.push(
        "The image is a file, so the case starts it through Apptainer. To compare versions, name \
         the image that it was made from."
            .to_owned(),
    );
}
