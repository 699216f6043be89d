//! The manual's examples are ones that warmcheck accepts, and its links lead somewhere.

use std::path::PathBuf;

use regex::Regex;

use crate::support::{Project, ROOT, stand_in_command};

fn pages(project: &Project) -> Vec<(PathBuf, String)> {
    let mut pages = project.files_in(&format!("{ROOT}/docs"));
    pages.retain(|(path, _)| path.extension().is_some_and(|extension| extension == "md"));
    for page in ["README.md", "CONTRIBUTING.md", "CHANGELOG.md"] {
        let page = format!("{ROOT}/{page}");
        pages.push((page.clone().into(), project.read(page)));
    }
    pages
}

/// Returns the code blocks of one language on all pages.
fn blocks(project: &Project, language: &str) -> Vec<String> {
    let block = Regex::new(&format!("(?s)```{language}\n(.*?)```")).unwrap();
    let text: String = pages(project).into_iter().map(|(_, text)| text).collect();
    let found: Vec<String> = block.captures_iter(&text).map(|found| found[1].to_owned()).collect();
    assert!(!found.is_empty());
    found
}

/// Makes each clip, picture, manifest and project folder that `example` names, from `folder`.
fn write_named_files(project: &Project, folder: &str, example: &str) {
    let shipped = |path: &str| std::fs::read(format!("{ROOT}/{path}")).unwrap();
    let clip = |path: &str| {
        project.write(path, shipped("audio-samples/austen-0880.wav"));
        project.write(&path.replace(".wav", ".txt"), "some words");
    };
    for found in Regex::new(r#""([\w./-]+)[":]"#).unwrap().captures_iter(example) {
        let path = format!("{folder}/{}", &found[1]);
        if path.ends_with(".wav") {
            clip(&path);
        } else if path.ends_with(".png") {
            project.write(&path, shipped("cases/images/red-circle.png"));
        } else if path.ends_with(".csv") {
            project.write(&path, "audio,text\nlisted.wav,some words\n");
            clip(&format!("{}/listed.wav", path.rsplit_once('/').unwrap().0));
        } else if path.ends_with(".jsonl") || path.ends_with(".txt") {
            project.write(&path, "{\"prompt\": \"Hello\"}\n".repeat(3));
        } else if found[1].starts_with("./") {
            project.write(&format!("{path}/pyproject.toml"), "[project]\nname = 'plugin'");
        }
    }
}

#[test]
fn every_toml_example_is_a_valid_suite() {
    let is_settings =
        Regex::new(r"(?m)^\[(defaults|engines|variants|compare|slurm|kubernetes)\b").unwrap();
    // The guide's blocks name their file and build on each other. real/guide.rs follows them.
    for example in
        blocks(&Project::new(), "toml").into_iter().filter(|it| !it.starts_with("# cases/"))
    {
        let project = Project::new();
        if is_settings.is_match(&example) {
            project.write("cases/warmcheck.toml", &example);
            project.case("example", format!("model = 'm'\n[engine]\n{}", stand_in_command()));
            write_named_files(&project, "cases", &example);
        } else {
            project.settings("[engines.cpu]\nwheel = 'vllm'").case("group/example", &example);
            write_named_files(&project, "cases/group", &example);
        }
        let ran = project.warmcheck("list");
        assert_eq!(ran.code, Some(0), "{example}\n{}", ran.text());
    }
}

#[test]
fn every_command_in_the_manual_and_in_help_parses() {
    let project = Project::new();
    let mut texts = ["sh", "console", "yaml"].map(|language| blocks(&project, language)).concat();
    let overview = project.warmcheck("--help").stdout;
    let listed = overview.split("Commands:").nth(1).unwrap().split("\n\n").next().unwrap();
    for name in
        Regex::new(r"(?m)^  (\w+)").unwrap().captures_iter(listed).filter(|name| &name[1] != "help")
    {
        let help = project.warmcheck(&format!("{} --help", &name[1])).exits(0).stdout;
        texts.push(help.split_once("Examples:").unwrap_or_else(|| panic!("{help}")).1.to_owned());
    }
    let command =
        Regex::new(r"(?m)(?:^[ $-]*|[|&!] |; do )(?:warmcheck|cargo run --) ([^|&>#<;\n]+)")
            .unwrap();
    for found in command.captures_iter(&texts.join("\n").replace("\\\n", " ")) {
        // The help comes only if all before it is understood, and nothing is run.
        project.warmcheck(&format!("{} --help", &found[1])).exits(0).says("Usage:");
    }
}

#[test]
fn the_page_on_probes_has_a_row_for_each() {
    let project = Project::new();
    let page = project.read(format!("{ROOT}/docs/probes.md"));
    let listed = project.warmcheck("list --probes --json").exits(0).stdout;
    let listed: serde_json::Value = serde_json::from_str(&listed).unwrap();
    for probe in listed["probes"].as_array().unwrap() {
        let [name, asks, applies] =
            ["name", "asks", "applies"].map(|key| probe[key].as_str().unwrap());
        let gentle = if probe["is_gentle"] == true { "yes" } else { "no" };
        let row = format!("| `{name}` | {asks} | {applies} | {gentle} |");
        assert!(page.contains(&row), "docs/probes.md lacks this row:\n{row}");
    }
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let project = Project::new();
    let link = Regex::new(r"\]\(([^):#]*)(?:#([^)]+))?\)").unwrap();
    for (page, text) in pages(&project) {
        for found in link.captures_iter(&text) {
            let target =
                if found[1].is_empty() { page.clone() } else { page.with_file_name(&found[1]) };
            assert!(target.exists(), "{} links to {}", page.display(), &found[0]);
            let Some(anchor) = found.get(2) else { continue };
            let slug = |heading: &str| {
                heading
                    .trim_start_matches('#')
                    .trim()
                    .to_lowercase()
                    .replace(' ', "-")
                    .replace([':', ',', '`', '.'], "")
            };
            let has_it = project
                .read(&target)
                .lines()
                .any(|line| line.starts_with('#') && slug(line) == anchor.as_str());
            assert!(has_it, "{} links to {}", page.display(), &found[0]);
        }
    }
}
