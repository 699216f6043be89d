//! Gathers a speech check's clips and their references, from files, folders and manifests.

use std::path::{Path, PathBuf};

use model::support::files::folder_of;
use model::support::litter;
use model::support::text::count;
use suite::checks::{AnswerDefect, Speech};

use super::manifest::{self, ManifestRow};
use super::{Clip, SpeechTask};
use crate::checks::inputs::files::{InputError, last_part, locate, read_input};
use crate::checks::inputs::media;
use crate::checks::inputs::validator::Validator;
use crate::checks::wire::audio;

const MAX_MANIFEST_BYTES: u64 = 256 << 20;
const MAX_TRANSCRIPT_BYTES: u64 = 4 << 20;
/// Past this many, bad clips are only counted: they mostly share one cause.
const ERRORS_EXPLAINED: usize = 20;
/// A folder with one of these files is a Hugging Face audio folder.
const FOLDER_MANIFESTS: [&str; 2] = ["metadata.csv", "metadata.jsonl"];

/// A short label for a clip, and the clip or what is wrong with it.
type FoundClip = (String, Result<Clip, InputError>);

pub fn gather(validator: &mut Validator, spec: &Speech, task: SpeechTask) -> Vec<Clip> {
    let finder = ClipFinder { spec, task };
    let (key, found): (_, Vec<FoundClip>) = match &spec.manifest {
        Some(manifest) => ("manifest", finder.manifest(&validator.path(manifest))),
        None => (
            "audio",
            spec.audio.iter().flat_map(|audio| finder.audio(&validator.path(audio))).collect(),
        ),
    };
    let (mut clips, mut explained, mut others) = (Vec::new(), 0, Vec::new());
    for (label, clip) in found {
        match clip {
            Ok(clip) => clips.push(clip),
            Err(_) if explained == ERRORS_EXPLAINED => others.push(label),
            Err(error) => {
                explained += 1;
                validator.reject(key, &error.message, error.fix());
            }
        }
    }
    if !others.is_empty() {
        let more = count(others.len(), "more clip");
        let message = format!("{more} cannot be used either: {}", others.join(", "));
        validator.reject(key, message, "correct the others, and run `warmcheck list` again");
    }
    clips
}

/// Turns `EN`, `en-US` or `en_GB` into `en`, since vLLM knows only the bare code.
pub fn language_code(written: &str) -> Option<String> {
    written.trim().split(['-', '_']).next().filter(|code| !code.is_empty()).map(str::to_lowercase)
}

struct ClipFinder<'a> {
    spec: &'a Speech,
    task: SpeechTask,
}

impl ClipFinder<'_> {
    fn audio(&self, path: &Path) -> Vec<FoundClip> {
        let loose = |path: PathBuf, name: String| {
            let row = ManifestRow { audio: name.clone(), ..ManifestRow::default() };
            (name, self.clip(path, row))
        };
        if !path.is_dir() {
            return vec![loose(path.to_owned(), last_part(path))];
        }
        if let Some(manifest) =
            FOLDER_MANIFESTS.iter().map(|name| path.join(name)).find(|file| file.is_file())
        {
            return self.manifest(&manifest);
        }
        let name = |clip: &Path| clip.strip_prefix(path).unwrap_or(clip).display().to_string();
        let mut found: Vec<FoundClip> = Vec::new();
        for entry in litter::walk(path) {
            match entry {
                Ok(entry) => {
                    if !entry.file_type().is_dir() && media::has_audio_extension(entry.path()) {
                        found.push(loose(entry.path().to_owned(), name(entry.path())));
                    }
                }
                Err(error) if error.loop_ancestor().is_some() => {}
                Err(error) => {
                    let path = error.path().unwrap_or(path).to_owned();
                    // A dangling link matters only if it may stand for a clip or a folder of them.
                    let is_other_file =
                        path.extension().is_some() && !media::has_audio_extension(&path);
                    if !(is_other_file && path.is_symlink() && !path.exists()) {
                        let error = InputError::unreadable(&path, &error.into());
                        found.push((name(&path), Err(error)));
                    }
                }
            }
        }
        if found.is_empty() {
            let error = InputError::of(path, "holds no audio files", "name a folder of clips");
            found.push((name(path), Err(error)));
        }
        found
    }

    fn manifest(&self, path: &Path) -> Vec<FoundClip> {
        let shown = path.display().to_string();
        let parse = |text: String| manifest::parse(&text).map_err(|error| error.at(&shown));
        let rows = match read_input(path, MAX_MANIFEST_BYTES).and_then(parse) {
            Ok(rows) => rows,
            Err(error) => return vec![(shown, Err(error))],
        };
        let folder = folder_of(path);
        let clip = |row: ManifestRow| {
            // Common Voice keeps its clips in a folder that its lists leave out.
            let beside = locate(folder, &row.audio);
            let in_clips = || locate(&folder.join("clips"), &row.audio);
            let path = if !beside.exists() && in_clips().exists() { in_clips() } else { beside };
            self.clip(path, row)
        };
        let found = |(line, row): (usize, Result<ManifestRow, InputError>)| {
            let clip = row.and_then(clip).map_err(|error| error.at(&format!("{shown}:{line}")));
            (format!("line {line}"), clip)
        };
        rows.into_iter().map(found).collect()
    }

    fn clip(&self, path: PathBuf, row: ManifestRow) -> Result<Clip, InputError> {
        media::check_clip(&path)?;
        if self.task == SpeechTask::Realtime || self.spec.repeat.is_some_and(|times| times > 1) {
            audio::check_decodable(&path).map_err(|error| {
                let fix = "`repeat` and [[realtime]] need WAV, FLAC, MP3 or Ogg Vorbis; convert it";
                InputError::of(&path, &format!("cannot be decoded here: {error}"), fix)
            })?;
        }
        let code = |written: &Option<String>| language_code(written.as_ref()?);
        let language = code(&row.language).or_else(|| code(&self.spec.language));
        Ok(Clip { reference: self.reference(&path, &row)?, name: row.audio, path, language })
    }

    fn reference(&self, clip: &Path, row: &ManifestRow) -> Result<Option<String>, InputError> {
        let spec = self.spec;
        if spec.text.is_some() {
            return Ok(spec.text.clone());
        }
        let has_other_expectations =
            !spec.contains.is_empty() || !spec.matches.is_empty() || !spec.not_contains.is_empty();
        let is_needed =
            spec.max_wer.is_some() || spec.max_clip_wer.is_some() || !has_other_expectations;
        let beside = || {
            let mut files = ["txt", "TXT"].into_iter().map(|kind| clip.with_extension(kind));
            Some(read_input(&files.find(|file| file.exists())?, MAX_TRANSCRIPT_BYTES))
        };
        let (reference, fix) = match self.task {
            // The .txt beside a clip is in the clip's own language, and a `text` column may be.
            SpeechTask::Translate => (
                row.translation.clone().or(row.text.clone().filter(|_| is_needed)),
                "give the expected translation as `text` or in a `translation` column, or use `contains`",
            ),
            _ => (
                row.text.clone().map(Ok).or_else(beside).transpose()?,
                "write what is said in a .txt of the same name, in `text`, or in the manifest's `text` column",
            ),
        };
        match reference.as_deref().map(str::trim) {
            None if is_needed => Err(InputError::of(clip, "has no reference text", fix)),
            Some("") if !spec.allow.contains(&AnswerDefect::Empty) => Err(InputError::new(
                format!("the reference text of {} is empty", clip.display()),
                "fill it in; for clips of silence, write allow = [\"empty\"]",
            )),
            reference => Ok(reference.map(str::to_owned)),
        }
    }
}
