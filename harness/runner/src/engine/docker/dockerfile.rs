//! Builds a user's Dockerfile with Docker's own client, which alone knows BuildKit's syntax,
//! .dockerignore and the user's logins. Its layer cache is keyed by content.

use std::path::Path;

use anyhow::{Context, Result};
use model::support::{hash, places, text};
use model::{Activity, Progress};
use testcontainers::bollard::Docker;
use tokio::process::Command;

use super::owner::REPOSITORY;
use super::pull::{self, LocalImage};
use crate::engine::cache::{Cache, IMAGE};
use crate::support::process::run_tool;

/// Returns the image and its base's digest. Two machines never build the same id, so only
/// that digest can show that they tested the same thing.
pub async fn build(
    docker: &Docker,
    cache: &Cache,
    file: &Path,
    context: &Path,
    progress: &Progress,
) -> Result<(LocalImage, Option<String>)> {
    let recipe = text::read_text(file, 1 << 20)?;
    let mut digests = Vec::new();
    for base in bases(&recipe) {
        digests.push(pull::obtain(docker, cache, base, progress).await?.digest);
    }
    let key = hash::key([file, context].map(|path| path.as_os_str().as_encoded_bytes()));
    let tag = format!("{REPOSITORY}:{key}");
    cache.usage.hold(IMAGE, &key).await;
    let build = async {
        let client = places::find_program("docker")
            .context("`dockerfile` needs the docker command on PATH")?;
        progress(Activity::Building(file.display().to_string()));
        let mut command = Command::new(client);
        command.args(["build", "--force-rm", "--tag", &tag, "--file"]).arg(file).arg(context);
        // Where warmcheck has passed over the current context, the command must do so too.
        command.env("DOCKER_CONTEXT", "default");
        run_tool(command).await.map(drop)
    };
    let built = cache.once_per_machine(&format!("build {tag}"), build).await;
    built.with_context(|| format!("cannot build {}", file.display()))?;
    let image = pull::inspect(docker, &tag).await?.context("the build left no image")?;
    Ok((image, digests.pop().flatten()))
}

/// Returns the images that a Dockerfile starts from, where it names them plainly.
fn bases(recipe: &str) -> Vec<&str> {
    let (mut bases, mut stages) = (Vec::new(), vec!["scratch"]);
    let mut is_continued = false;
    for line in recipe.lines() {
        let words: Vec<&str> =
            line.split_whitespace().filter(|word| !word.starts_with("--")).collect();
        if let [keyword, base, rest @ ..] = &words[..]
            && keyword.eq_ignore_ascii_case("from")
            && rest.first().is_none_or(|word| word.eq_ignore_ascii_case("as"))
            && !is_continued
        {
            if !base.contains('$') && !stages.iter().any(|stage| stage.eq_ignore_ascii_case(base)) {
                bases.push(*base);
            }
            stages.extend(rest.get(1));
        }
        is_continued = line.trim_end().ends_with('\\');
    }
    bases
}

#[cfg(test)]
mod tests {
    #[test]
    fn stages_and_variables_are_not_bases() {
        let recipe =
            "from --platform=linux/amd64 a:1 AS one\nFROM one\nFROM $B\nfrom x import y\nFROM c";
        assert_eq!(super::bases(recipe), ["a:1", "c"]);
    }
}
