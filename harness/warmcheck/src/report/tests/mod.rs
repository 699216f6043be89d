mod formats;
mod loading;
mod merging;

use model::*;

fn case(name: &str, status: Status) -> CaseResult {
    CaseResult {
        name: name.to_owned(),
        status,
        reason: format!("{name} is {}", status.label()),
        file: format!("cases/{name}.toml").into(),
        folder: Some(format!("cases/{name}").into()),
        seconds: 42.0,
        ..Default::default()
    }
}

fn failing(name: &str, message: &str) -> CaseResult {
    let fault = Fault {
        stage: FaultStage::Warmup,
        exception: Some("TypeError".to_owned()),
        message: message.to_owned(),
        log_line: Some(2),
        ..Default::default()
    };
    let log = Some(LogReport::default());
    CaseResult { reason: fault.text(), faults: vec![fault], log, ..case(name, Status::Failed) }
}

fn run(cases: Vec<CaseResult>) -> RunReport {
    RunReport { schema: SCHEMA, cases, ..Default::default() }
}
