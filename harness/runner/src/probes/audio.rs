//! Other formats and long clips are heard as the plain clip is. Each transcript is judged by the same
//! server's plain one, so that a weak model cancels out.

use judge::rules::{TextStyle, WordErrors, is_far};
use model::RuleKind;
use model::support::json::items;

use super::material::{CLIP, CLIP_RATE, clip};
use super::prober::{Got, Prober};

const TIMESTAMPS: [(&str, &str); 1] = [("response_format", "verbose_json")];

fn words(got: &Got) -> Vec<String> {
    TextStyle::of(Some("en"), "").units(&got.text)
}

pub async fn run(p: &Prober<'_>) -> Option<()> {
    let sample = p.file("sample.wav", CLIP);
    let plain = p.send("the sample clip", p.transcribe(&sample, &[])).await?;
    p.record(&plain);
    let said = words(&plain);
    let hear = async |name: &str, call| {
        let got = p.send(name, call).await?;
        let is_near = !is_far(WordErrors::between(&said, &words(&got)).wrong, said.len());
        p.rule(
            RuleKind::Numeric,
            &got,
            is_near,
            &format!("{name} is heard otherwise than the plain one: \"{got}\""),
        );
        p.record(&got);
        Some(got)
    };
    for (name, file, content) in [
        ("the clip in stereo at 44.1 kHz", "stereo.wav", &clip(1, 0, 44_100, 2)[..]),
        ("the clip as FLAC", "sample.flac", include_bytes!("data/sample.flac")),
        ("the clip as MP3", "sample.mp3", include_bytes!("data/sample.mp3")),
        ("the clip as M4A", "sample.m4a", include_bytes!("data/sample.m4a")),
    ] {
        hear(name, p.transcribe(&p.file(file, content), &[])).await;
    }
    if let Some(got) =
        hear("the clip as a stream", p.transcribe(&sample, &[("stream", "true")])).await
    {
        p.rule(
            RuleKind::Ability,
            &got,
            words(&got) == said,
            &format!("a streamed transcript has other words than the plain one: \"{got}\""),
        );
    }
    hear("the clip with a prompt", p.transcribe(&sample, &[("prompt", "Mr. John Dashwood.")]))
        .await;
    if let Some(got) = hear("the clip with timestamps", p.transcribe(&sample, &TIMESTAMPS)).await {
        timestamps_rise(p, &got, 3.0);
    }
    let mut translation = p.transcribe(&sample, &[]);
    translation.path = "/v1/audio/translations".to_owned();
    hear("the clip to translate", translation).await;

    // The sentence is said once in each of Whisper's windows, since a model that hears it without end loops.
    if p.affords("a clip of 70 seconds", 6.0 * p.can.seconds_a_clip) {
        let file = p.file("long.wav", &clip(3, 70, CLIP_RATE, 1));
        if let Some(got) = p.send("a clip of 70 seconds", p.transcribe(&file, &[])).await {
            let heard = words(&got).iter().filter(|word| Some(*word) == said.last()).count();
            p.rule(
                RuleKind::Numeric,
                &got,
                heard >= 3,
                &format!("a part of a clip of 70 seconds is lost: \"{got}\""),
            );
        }
        p.send("a clip of 70 seconds with timestamps", p.transcribe(&file, &TIMESTAMPS))
            .await
            .inspect(|got| timestamps_rise(p, got, 70.0));
    }
    if !p.is_gentle && p.affords("a clip of over ten minutes", 21.0 * p.can.seconds_a_clip) {
        let file = p.file("longest.wav", &clip(1, 610, CLIP_RATE, 1));
        p.send(
            "a clip of over ten minutes",
            p.transcribe(&file, &[("max_completion_tokens", "16")]),
        )
        .await;
    }
    Some(())
}

fn timestamps_rise(p: &Prober, got: &Got, seconds: f64) {
    let segments = items(&got.reply["segments"])
        .map(|it| ["start", "end"].map(|key| it[key].as_f64().unwrap_or(-1.0)));
    let times: Vec<[f64; 2]> = segments.collect();
    // Whisper may let the last segment run on to the end of its window.
    let is_sound = |[start, end]: &[f64; 2]| {
        (0.0..=seconds).contains(start) && start < end && *end <= seconds + 30.0
    };
    let rise = times.is_sorted_by(|a, b| a[0] <= b[0]) && times.iter().all(is_sound);
    let reaches_the_end = times.last().is_some_and(|last| last[1] > seconds / 2.0);
    p.exact(
        got,
        rise && reaches_the_end,
        &format!("timestamps do not rise through a clip of {seconds} seconds: {times:?}"),
    );
}
