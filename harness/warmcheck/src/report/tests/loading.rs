use std::path::Path;

use model::support::files::write_atomically;

use super::*;
use crate::report::{write_merged, write_run};
use crate::store::{files, find_runs, load_run};

fn put(folder: &Path, file: &str, content: impl AsRef<[u8]>) {
    write_atomically(&folder.join(file), content).unwrap();
}

#[test]
fn a_run_reads_back_from_its_folder_or_its_file_however_it_was_saved() {
    let folder = tempfile::tempdir().unwrap();
    let report = run(vec![failing("a", "café")]);
    write_run(&report, folder.path()).unwrap();
    assert_eq!(load_run(folder.path()).unwrap(), report);

    let file = folder.path().join(files::JSON);
    let windows =
        format!("\u{feff}{}", std::fs::read_to_string(&file).unwrap().replace('\n', "\r\n"));
    put(
        folder.path(),
        files::JSON,
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
    );
    assert_eq!(load_run(&file).unwrap(), report);
}

#[test]
fn what_is_no_run_is_refused_by_name() {
    let table = [
        (r#"{"schema": 2, "cases": [{"status": "new"}]}"#, "upgrade warmcheck"),
        (r#"{"tests": []}"#, "not a report of warmcheck's"),
        (r#"{"schema": 1, "cases": [{"#, "line 1 column"),
        (r#"{"schema": 1, "cases": [], "tolerances": {}}"#, "is a comparison"),
    ];
    for (content, expected) in table {
        let folder = tempfile::tempdir().unwrap();
        put(folder.path(), files::JSON, content);
        let message = format!("{:#}", load_run(folder.path()).unwrap_err());
        assert!(message.contains(expected) && message.contains(files::JSON), "{message}");
    }
}

#[test]
fn a_killed_run_is_rebuilt_from_the_cases_that_ended() {
    let folder = tempfile::tempdir().unwrap();
    assert!(load_run(folder.path()).is_err());
    let ended = failing("gpu/a", "x");
    put(folder.path(), "cases/gpu/a/result.json", serde_json::to_string(&ended).unwrap());
    put(folder.path(), "cases/gpu/b/result.json", "{");

    let report = load_run(folder.path()).unwrap();
    assert_eq!((report.exit(), &report.cases[0]), (Exit::Interrupted, &ended));
    assert_eq!((report.cases[1].name.as_str(), report.cases[1].status), ("gpu/b", Status::Error));
}

#[test]
fn a_merged_folder_stands_alone_and_is_not_merged_again() {
    let root = tempfile::tempdir().unwrap();
    let (runner, out) = (root.path().join("artifacts/h200/run"), root.path().join("merged"));
    let escaping = CaseResult { folder: Some("../../private".into()), ..failing("b", "x") };
    put(&runner, "cases/a/server.log", "one\nthe cause\n");
    put(&runner, "cases/a/result.json", "{}");
    put(root.path(), "artifacts/private/server.log", "one\nnot for the page\n");
    write_run(&run(vec![failing("a", "x"), escaping]), &runner).unwrap();

    let everything = [root.path().to_owned(), runner];
    let runs = find_runs(&everything).runs;
    write_merged(super::merging::merged(&[&runs[0].report]), &[&runs[0]; 2], &out).unwrap();
    assert_eq!(find_runs(&everything).runs.len(), 1);

    std::fs::remove_dir_all(root.path().join("artifacts")).unwrap();
    let copy = load_run(&out).unwrap().cases[0].folder.clone().unwrap().join("server.log");
    let page = std::fs::read_to_string(out.join(files::PAGE)).unwrap();
    assert!(out.join(&copy).is_file() && page.contains(&format!(r#"href="{}""#, copy.display())));
    assert!(page.contains("the cause") && !page.contains("not for the page"));
}
