use super::{SAID, checks, project};

#[test]
fn a_manifest_saved_by_excel_scores_as_a_clean_one() {
    let project = project();
    let clean = format!(
        "{{\"audio\": \"clips/austen-0880.wav\", \"text\": \"{SAID}\", \"language\": \"en\"}}
         {{\"audio\": \"clips/austen-0930.wav\", \"text\": \"he mightn't, café; amiable himself\"}}"
    );
    let excel = format!(
        "\u{feff}Nightly clips;;\r\nFILE_NAME;Sentence;Locale\r\nclips\\austen-0880.wav;{SAID};EN-gb\r\n;;\r\n\r\n\
         clips/austen-0930.wav;\"he mightn’t, café; amiable himself\";\r\n;;\r\n"
    );
    let unicode_text =
        excel.replace(';', "\t").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    project
        .write("cases/clean.jsonl", clean)
        .write("cases/Excel.CSV", excel)
        .write("cases/excel.txt", unicode_text);
    let check = |file| format!("[[transcribe]]\nmanifest = '{file}'\nmax_wer = 0.5\n");
    project
        .case("a", ["clean.jsonl", "Excel.CSV", "excel.txt"].map(check).concat())
        .run("")
        .exits(0);
    for check in checks(&project, "a") {
        assert_eq!(check["wer"], 4.0 / 14.0, "{check:#}");
    }
}

#[test]
fn common_voice_and_audio_folders_are_read_where_they_lie() {
    let project = project();
    let clip = std::fs::read(project.path("cases/clips/austen-0880.wav")).unwrap();
    project.write(
        "cases/test.tsv",
        format!("client_id\tpath\tsentence\n7\tausten-0880.wav\t\"{SAID}\n"),
    );
    project
        .write("cases/hub/metadata.csv", format!("file_name,transcription\ndata/1.wav,{SAID}\n"));
    project.write("cases/hub/data/1.wav", &clip);
    project
        .write("cases/loose/deep/A.WAV", &clip)
        .write("cases/loose/deep/A.txt", format!("\u{feff}{SAID}\r\n"));
    project.write("cases/loose/deep/._A.WAV", "macOS metadata");
    let case = "
        [[transcribe]]
        manifest = 'test.tsv'
        max_wer = 0
        [[transcribe]]
        audio = ['hub', 'loose']
        max_wer = 0
    ";
    project.case("a", case).run("").exits(0);
    assert_eq!(checks(&project, "a")[1]["actual"].as_str().unwrap().lines().count(), 2);
}

#[test]
fn every_bad_file_and_value_is_named_before_anything_boots() {
    let project = project();
    let read = |file: &str| std::fs::read(project.path("cases").join(file)).unwrap();
    project.write("cases/empty.wav", "").write("cases/noise.wav", [0x81; 100]);
    project.write("cases/header.wav", &read("clips/austen-0880.wav")[..44]);
    project.write("cases/untold.wav", read("clips/austen-0880.wav"));
    project.write("cases/lfs.wav", "version https://git-lfs.github.com/spec/v1\n");
    project.write("cases/call.m4a", b"\0\0\0\x18ftypM4A and the rest of it");
    project
        .write("cases/cut.png", &read("images/red-circle.png")[..500])
        .write("cases/page.png", "<html>");
    project.write(
        "cases/m.csv",
        format!("audio,text\nuntold.wav,\n\nuntold.wav,a,b\n{}", "gone.wav,a\n".repeat(30)),
    );
    let case = "
        [[transcribe]]
        audio = ['clips/austen-0888.wav', 'empty.wav', 'noise.wav', 'header.wav', 'untold.wav', 'lfs.wav', 'images']
        max_wer = 15
        concurrency = 0
        [[transcribe]]
        manifest = 'm.csv'
        [[realtime]]
        audio = 'call.m4a'
        stream = true
        [[chat]]
        images = ['cut.png', 'page.png']
        contains = ''
        matches = '(red'
        json_schema.type = 'objct'
        tools = [{ name = 'get_weather' }]
        tool_call.name = 'get_wether'
        [[request]]
        path = 'v1/models'
    ";
    let mut ran = project.case("a", case).run("").exits(2);
    for part in [
        "austen-0888.wav does not exist",
        "did you mean `austen-0880.wav`?",
        "empty.wav is empty",
        "noise.wav is not audio",
        "header.wav holds no samples",
        "untold.wav has no reference text",
        "git lfs pull",
        "images holds no audio files",
        "a.toml:4: `max_wer` must be from 0 to 1",
        "`concurrency` cannot be 0",
        "m.csv:2: the reference text",
        "m.csv:4: the row has 3 cells",
        "m.csv:5:",
        "12 more clips cannot be used either: line 23,",
        "call.m4a cannot be decoded here",
        "[[realtime]] has no `stream`",
        "cut.png is cut off",
        "page.png is not a picture",
        "`contains` has an empty entry",
        "unclosed group",
        "not a JSON Schema: at /type",
        "did you mean `get_weather`?",
        "a path begins with /",
    ] {
        ran = ran.says(part);
    }
    assert!(project.boots().is_empty());
}
