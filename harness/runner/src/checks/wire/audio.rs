//! Measures and converts audio. A clip is uploaded unchanged unless `repeat` or realtime needs samples.

use std::f32::consts::PI;
use std::fs::File;
use std::io::Cursor;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use symphonia::core::codecs::audio::AudioDecoder;
use symphonia::core::errors::Error;
use symphonia::core::formats::probe::Hint;
use symphonia::core::formats::{FormatReader, TrackType};
use symphonia::core::io::MediaSourceStream;

pub const REALTIME_RATE: u32 = 16_000;
pub const REPEATED_NAME: &str = "repeated.wav";
/// This many samples last over four hours at 16 kHz.
const MAX_SAMPLES: usize = 1 << 28;

/// This is decoded audio, mixed down to one channel.
pub struct MonoAudio {
    samples: Vec<i16>,
    rate: u32,
}

struct OpenClip {
    reader: Box<dyn FormatReader>,
    decoder: Box<dyn AudioDecoder>,
    track: u32,
    rate: u32,
    frames: Option<u64>,
}

fn open(path: &Path) -> Result<OpenClip> {
    let source = MediaSourceStream::new(Box::new(File::open(path)?), Default::default());
    let probe = symphonia::default::get_probe();
    let reader = probe.probe(&Hint::new(), source, Default::default(), Default::default())?;
    let track = reader.default_track(TrackType::Audio).context("it has no audio track")?;
    let codec =
        track.codec_params.as_ref().and_then(|codec| codec.audio()).context("unknown codec")?;
    let rate =
        codec.sample_rate.filter(|rate| *rate >= 1000).context("it has no usable sample rate")?;
    let decoder =
        symphonia::default::get_codecs().make_audio_decoder(codec, &Default::default())?;
    Ok(OpenClip { track: track.id, frames: track.num_frames, reader, decoder, rate })
}

/// Turns a panic into an error, since a decoder may panic on a malformed file.
fn catching_panics<T>(decode: impl FnOnce() -> Result<T> + std::panic::UnwindSafe) -> Result<T> {
    std::panic::catch_unwind(decode).ok().context("it is malformed")?
}

pub fn check_decodable(path: &Path) -> Result<()> {
    catching_panics(|| open(path).map(drop))
}

/// Returns the clip's length, or `None` for a format that only the server can read.
pub fn seconds(path: &Path) -> Option<f64> {
    let (frames, rate) =
        catching_panics(|| open(path).map(|opened| (opened.frames, opened.rate))).ok()?;
    // A WAV that was cut off, or written to a pipe, claims more frames than it has bytes.
    let size = path.metadata().ok()?.len();
    match frames.filter(|frames| (1..=size).contains(frames)) {
        Some(frames) => Some(frames as f64 / f64::from(rate)),
        None => MonoAudio::read(path, 1).ok().map(|sound| sound.seconds()),
    }
}

/// Returns true if Python's `wave` module can read the clip.
pub fn is_plain_wav(path: &Path) -> bool {
    hound::WavReader::open(path)
        .is_ok_and(|wav| wav.spec().bits_per_sample == 16 && wav.spec().channels <= 2)
}

impl MonoAudio {
    /// Decodes the clip at `path`, and joins it to itself `repeat` times.
    pub fn read(path: &Path, repeat: usize) -> Result<Self> {
        catching_panics(|| Self::decode(open(path)?, repeat))
            .with_context(|| format!("cannot decode {}", path.display()))
    }

    fn decode(mut opened: OpenClip, repeat: usize) -> Result<Self> {
        let (mut samples, mut interleaved) = (Vec::new(), Vec::<i16>::new());
        // A file that ends early reports an error, after all the audio that it has.
        while let Ok(Some(packet)) = opened.reader.next_packet() {
            if packet.track_id != opened.track {
                continue;
            }
            let decoded = match opened.decoder.decode(&packet) {
                Err(Error::DecodeError(_)) => continue,
                other => other?,
            };
            decoded.copy_to_vec_interleaved(&mut interleaved);
            let mix = |frame: &[i16]| {
                frame.iter().map(|&sample| i32::from(sample)).sum::<i32>() / frame.len() as i32
            };
            samples.extend(
                interleaved.chunks(decoded.num_planes().max(1)).map(|frame| mix(frame) as i16),
            );
            ensure!(
                samples.len() * repeat <= MAX_SAMPLES,
                "it would last for hours; lower `repeat`"
            );
        }
        ensure!(!samples.is_empty(), "it holds no samples");
        Ok(Self { samples: samples.repeat(repeat), rate: opened.rate })
    }

    pub fn seconds(&self) -> f64 {
        self.samples.len() as f64 / f64::from(self.rate)
    }

    /// Sets the lowest bit of the last few samples at random, which no one can hear.
    pub fn varied(mut self) -> Self {
        for sample in self.samples.iter_mut().rev().take(64) {
            *sample ^= i16::from(fastrand::bool());
        }
        self
    }

    pub fn wav(&self) -> Result<Vec<u8>> {
        let (sample_rate, sample_format) = (self.rate, hound::SampleFormat::Int);
        let spec = hound::WavSpec { channels: 1, bits_per_sample: 16, sample_rate, sample_format };
        let mut file = Cursor::new(Vec::new());
        let mut writer = hound::WavWriter::new(&mut file, spec)?;
        self.samples.iter().try_for_each(|&sample| writer.write_sample(sample))?;
        writer.finalize()?;
        Ok(file.into_inner())
    }

    /// Returns little-endian 16-bit samples at [`REALTIME_RATE`].
    pub fn realtime_pcm(&self) -> Vec<u8> {
        self.resampled(REALTIME_RATE).into_iter().flat_map(i16::to_le_bytes).collect()
    }

    /// Resamples with a windowed sinc filter, which removes the tones that the new rate cannot
    /// carry.
    fn resampled(&self, rate: u32) -> Vec<i16> {
        const LOBES: f32 = 8.0;
        if rate == self.rate {
            return self.samples.clone();
        }
        let step = f64::from(self.rate) / f64::from(rate);
        let scale = step.max(1.0);
        let reach = (scale * f64::from(LOBES)) as usize;
        let sinc = |x: f32| if x == 0.0 { 1.0 } else { (PI * x).sin() / (PI * x) };
        let sample_at = |centre: f64| {
            let nearby = (centre as usize).saturating_sub(reach)
                ..self.samples.len().min(centre as usize + reach + 1);
            let weighted = nearby.map(|at| {
                let distance = ((at as f64 - centre) / scale) as f32;
                f32::from(self.samples[at]) * sinc(distance) * sinc(distance / LOBES)
            });
            (weighted.sum::<f32>() / scale as f32) as i16
        };
        (0..(self.samples.len() as f64 / step) as usize)
            .map(|at| sample_at(at as f64 * step))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tone(hertz: f32, rate: u32) -> MonoAudio {
        let sample = |at| ((2.0 * PI * hertz * at as f32 / rate as f32).sin() * 10_000.0) as i16;
        MonoAudio { samples: (0..rate / 10).map(sample).collect(), rate }
    }

    #[test]
    fn resampling_keeps_speech_and_removes_what_would_alias() {
        let wanted = tone(440.0, 16_000).samples;
        for rate in [8000, 44_100] {
            let made = tone(440.0, rate).resampled(16_000);
            assert_eq!(made.len(), wanted.len());
            assert!((50..1550).all(|at| (made[at] - wanted[at]).abs() < 150), "from {rate}");
        }
        assert!(
            tone(12_000.0, 48_000).resampled(16_000)[50..1550]
                .iter()
                .all(|sample| sample.abs() < 150)
        );
    }

    #[test]
    fn a_clip_is_measured_by_what_it_holds_and_repeats_sample_for_sample() {
        let folder = tempfile::tempdir().unwrap();
        let (path, sound) = (folder.path().join("tone.wav"), tone(440.0, 16_000));
        let mut wav = sound.wav().unwrap();
        std::fs::write(&path, &wav).unwrap();
        assert_eq!(seconds(&path), Some(0.1));
        assert_eq!(MonoAudio::read(&path, 3).unwrap().samples, sound.samples.repeat(3));

        // As ffmpeg writes it to a pipe.
        wav[4..8].fill(0xff);
        wav[40..44].fill(0xff);
        std::fs::write(&path, &wav).unwrap();
        assert_eq!(seconds(&path), Some(0.1));

        wav[24..28].fill(0);
        std::fs::write(&path, &wav).unwrap();
        assert_eq!(seconds(&path), None);
    }
}
