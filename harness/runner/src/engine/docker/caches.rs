//! Gives a container the Hugging Face cache and its compile cache, whichever user it runs as.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use model::support::places;
use suite::Mount;
use walkdir::WalkDir;

use super::container::{Spec, run_to_end};
use super::pull::LocalImage;

const ROOT_HUB_HOME: &str = "/root/.cache/huggingface";
const ROOT_COMPILE_CACHE: &str = "/root/.cache/vllm";
/// Another user cannot enter /root, so its volumes are mounted in this folder.
const USER_VOLUMES: &str = "/opt/warmcheck/volumes";

/// Mounts a Hugging Face cache, unless the case brings its own.
pub fn add_hub_cache(spec: &mut Spec, image: &LocalImage) -> Result<()> {
    if let Some(user) = &image.user {
        // That user may not write to this machine's cache, so it keeps its models in a volume.
        let name = user.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        add_user_volume(spec, image, format!("warmcheck-hub-{name}"), "HF_HOME", "huggingface");
        return Ok(());
    }
    let overlaps = |mount: &Mount| {
        let target = Path::new(&mount.container);
        target.starts_with(ROOT_HUB_HOME) || Path::new(ROOT_HUB_HOME).starts_with(target)
    };
    if spec.mounts.iter().any(overlaps) {
        return Ok(());
    }
    let home = places::hugging_face_home();
    let elsewhere = places::from_env("HF_HUB_CACHE");
    // If the container made these, a process that runs beside it could not write to them. Where
    // they cannot be made, the cache is someone else's, and root can still use it.
    let _ = std::fs::create_dir_all(home.join("hub"));
    let _ = std::fs::create_dir_all(elsewhere.clone().unwrap_or(home.join("hub")).join(".locks"));
    let mut folders = vec![(home, ROOT_HUB_HOME.to_owned())];
    folders.extend(elsewhere.map(|folder| (folder, format!("{ROOT_HUB_HOME}/hub"))));
    for (folder, container) in folders {
        std::fs::create_dir_all(&folder).with_context(|| {
            format!("cannot make {}; set HF_HOME to another folder", folder.display())
        })?;
        spec.mounts.push(Mount { host: folder.display().to_string(), container, read_only: false });
    }
    Ok(())
}

/// Keeps compiled graphs and kernels in `volume`, unless the case brings its own cache.
pub fn add_compile_cache(spec: &mut Spec, image: &LocalImage, volume: String) {
    let folder = if image.user.is_some() {
        add_user_volume(spec, image, volume, "VLLM_CACHE_ROOT", "vllm")
    } else if spec.mounts.iter().any(|it| Path::new(ROOT_COMPILE_CACHE).starts_with(&it.container))
    {
        None
    } else {
        let container = ROOT_COMPILE_CACHE.to_owned();
        spec.mounts.push(Mount { host: volume, container: container.clone(), read_only: false });
        Some(container)
    };
    let has_own_kernels = spec.mounts.iter().any(|it| it.container.contains(".cache/flashinfer"));
    if !has_own_kernels && let Some(folder) = folder {
        spec.env.entry("FLASHINFER_WORKSPACE_BASE".to_owned()).or_insert(folder);
    }
}

/// Mounts `volume` in place of the user's `~/.cache/NAME` and names it in `variable`. Returns where
/// it is mounted, or `None` if the case or the image has placed that cache itself.
fn add_user_volume(
    spec: &mut Spec,
    image: &LocalImage,
    volume: String,
    variable: &str,
    name: &str,
) -> Option<String> {
    let holds_it = |mount: &Mount| {
        let target = mount.container.trim_end_matches('/');
        !target.starts_with("/root/")
            && (target.ends_with("/.cache") || target.contains(&format!("/.cache/{name}")))
    };
    let is_set = image.variable(variable).is_some() || spec.env.contains_key(variable);
    if is_set || spec.mounts.iter().any(holds_it) {
        return None;
    }
    let container = format!("{USER_VOLUMES}/{name}");
    spec.env.insert(variable.to_owned(), container.clone());
    spec.mounts.push(Mount { host: volume, container: container.clone(), read_only: false });
    Some(container)
}

/// Returns the container that lets `spec`'s user write to its volumes, which start out as root's.
pub fn volume_opener(spec: &Spec) -> Option<Spec> {
    let mut mounts = spec.mounts.clone();
    mounts.retain(|mount| mount.container.starts_with(USER_VOLUMES));
    (!mounts.is_empty()).then(|| as_root(&spec.image, &["chmod", "1777"], mounts))
}

/// Runs the [`volume_opener`] of `spec`, if it has one.
pub async fn open_volumes(spec: &Spec) -> Result<()> {
    let Some(opener) = volume_opener(spec) else { return Ok(()) };
    run_as_root(opener).await.context("cannot let the image's user write to its caches")
}

/// Gives what a container wrote as root into this user's Hugging Face cache to the cache's owner.
/// Otherwise a later process would be refused that model's folder and its locks.
pub async fn return_hub_cache(spec: &Spec) -> Result<()> {
    let caches = [Some(places::hugging_face_home()), places::from_env("HF_HUB_CACHE")];
    let mut mounts = Vec::new();
    for mount in &spec.mounts {
        let folder = PathBuf::from(&mount.host);
        if !mount.read_only
            && caches.contains(&Some(folder.clone()))
            && tokio::task::spawn_blocking(move || has_files_to_return(&folder)).await?
        {
            mounts.push(mount.clone());
        }
    }
    if mounts.is_empty() {
        return Ok(());
    }
    // The owner is read in the container, since rootless Docker numbers users differently there.
    let script =
        r#"for it; do find "$it" -user 0 -exec chown -h "$(stat -c %u:%g "$it")" {} +; done"#;
    run_as_root(as_root(&spec.image, &["sh", "-ec", script, "sh"], mounts)).await
}

fn has_files_to_return(cache: &Path) -> bool {
    let us = nix::unistd::geteuid();
    let Ok(owner) = cache.metadata().map(|folder| folder.uid()) else { return false };
    // In a cache that is someone else's, root's files may be meant to be root's.
    let is_ours = owner != 0 && (us.is_root() || us.as_raw() == owner);
    let mut entries = WalkDir::new(cache).into_iter().flatten();
    is_ours
        && entries.any(|entry| entry.path().symlink_metadata().is_ok_and(|file| file.uid() == 0))
}

/// Returns a container that runs `command` as root on the folder of each of `mounts`.
fn as_root(image: &str, command: &[&str], mounts: Vec<Mount>) -> Spec {
    let mut argv: Vec<String> = command.iter().map(|word| (*word).to_owned()).collect();
    argv.extend(mounts.iter().map(|mount| mount.container.clone()));
    Spec { argv, mounts, as_root: true, network: Some("none".to_owned()), ..Spec::of(image) }
}

async fn run_as_root(spec: Spec) -> Result<()> {
    let (status, output) = run_to_end(spec).await?;
    ensure!(status == 0, "it exited with status {status}: {}", output.trim());
    Ok(())
}
