//! Tells a usable clip or picture from a broken one by its first bytes.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use memchr::memmem;

use super::files::{InputError, extension};

const AUDIO_EXTENSIONS: [&str; 20] = [
    "wav", "flac", "mp3", "ogg", "oga", "opus", "m4a", "mp4", "webm", "mpeg", "mpga", "aac", "aif",
    "aiff", "au", "caf", "mka", "wma", "amr", "sph",
];

/// Files of these kinds always begin with one of [`AUDIO_MARKS`], even when they are misnamed.
const MARKED_EXTENSIONS: [&str; 9] =
    ["wav", "flac", "ogg", "oga", "opus", "m4a", "webm", "aif", "aiff"];

/// Each entry is an offset, and the bytes that an audio file has there.
#[rustfmt::skip]
const AUDIO_MARKS: &[(usize, &[u8])] = &[
    (0, b"RIFF"), (0, b"RIFX"), (0, b"RF64"), (0, b"BW64"), (0, b"riff"), (0, b"fLaC"), (0, b"OggS"),
    (0, b"ID3"), (0, b"FORM"), (0, b".snd"), (0, b"caff"), (0, b"#!AMR"), (0, b"NIST_1A"),
    (0, b"\x1a\x45\xdf\xa3"), (0, b"\x30\x26\xb2\x75"), (4, b"ftyp"), (4, b"moov"), (4, b"mdat"),
];

#[rustfmt::skip]
const IMAGE_MARKS: &[(usize, &[u8], &str)] = &[
    (0, b"\x89PNG\r\n\x1a\n", "image/png"), (0, b"\xff\xd8\xff", "image/jpeg"), (0, b"GIF8", "image/gif"),
    (8, b"WEBP", "image/webp"), (0, b"BM", "image/bmp"), (0, b"II*\0", "image/tiff"),
    (0, b"MM\0*", "image/tiff"), (4, b"ftypavif", "image/avif"), (4, b"ftyphei", "image/heic"),
    (4, b"jP  ", "image/jp2"), (0, b"P5", "image/x-portable-anymap"), (0, b"P6", "image/x-portable-anymap"),
];

pub fn has_audio_extension(path: &Path) -> bool {
    AUDIO_EXTENSIONS.contains(&extension(path).as_str())
}

/// The server may read formats that nothing here knows, so only what is surely no audio is refused.
pub fn check_clip(path: &Path) -> Result<(), InputError> {
    let (head, size) = head(path)?;
    let is_marked = AUDIO_MARKS.iter().any(|(at, mark)| has_mark(&head, *at, mark))
        || matches!(head[..], [0xff, 0xe0..=0xff, ..]);
    let is_text = head.iter().all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace());
    if !is_marked
        && (is_text
            || image_type(&head).is_some()
            || MARKED_EXTENSIONS.contains(&extension(path).as_str()))
    {
        let fix = "replace it with a WAV, FLAC, MP3 or other audio file";
        return Err(InputError::of(path, "is not audio", fix));
    }
    let samples_start = memmem::find(&head, b"data").map_or(44, |at| at as u64 + 8);
    if size <= if head.starts_with(b"RIFF") { samples_start } else { 16 } {
        return Err(InputError::of(path, "holds no samples", "record or copy it again"));
    }
    Ok(())
}

/// Returns the picture's media type.
pub fn check_image(path: &Path) -> Result<&'static str, InputError> {
    let fix = "replace it with a whole PNG, JPEG, WebP or GIF";
    let kind =
        image_type(&head(path)?.0).ok_or_else(|| InputError::of(path, "is not a picture", fix))?;
    let end: &[u8] = match kind {
        "image/png" => b"IEND",
        "image/jpeg" => b"\xff\xd9",
        _ => return Ok(kind),
    };
    match holds_near_its_end(path, end) {
        Ok(true) => Ok(kind),
        Ok(false) => Err(InputError::of(path, "is cut off", fix)),
        Err(error) => Err(InputError::unreadable(path, &error.into())),
    }
}

fn image_type(head: &[u8]) -> Option<&'static str> {
    IMAGE_MARKS.iter().find(|(at, mark, _)| has_mark(head, *at, mark)).map(|row| row.2)
}

fn has_mark(head: &[u8], at: usize, mark: &[u8]) -> bool {
    head.get(at..).is_some_and(|rest| rest.starts_with(mark))
}

/// Looks for `mark` at the file's end, and then in all of it, since cameras append data to
/// pictures.
fn holds_near_its_end(path: &Path, mark: &[u8]) -> std::io::Result<bool> {
    use std::os::unix::fs::FileExt;
    let (file, mut tail) = (File::open(path)?, [0; 16]);
    file.read_at(&mut tail, file.metadata()?.len().saturating_sub(16))?;
    Ok(memmem::find(&tail, mark).is_some() || memmem::find(&std::fs::read(path)?, mark).is_some())
}

/// Returns the first bytes and the size of a file. Fails if it has no real content.
fn head(path: &Path) -> Result<(Vec<u8>, u64), InputError> {
    let unreadable = |error: std::io::Error| InputError::unreadable(path, &error.into());
    let metadata = path.metadata().map_err(unreadable)?;
    if !metadata.is_file() {
        return Err(InputError::of(path, "is not a file", "name a file"));
    }
    let mut head = Vec::with_capacity(512);
    File::open(path).and_then(|file| file.take(512).read_to_end(&mut head)).map_err(unreadable)?;
    if head.is_empty() {
        Err(InputError::of(path, "is empty", "copy it again"))
    } else if head.starts_with(b"version https://git-lfs") {
        Err(InputError::of(path, "is only a Git LFS pointer", "run `git lfs pull`"))
    } else {
        Ok((head, metadata.len()))
    }
}
