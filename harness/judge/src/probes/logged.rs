//! Turns what the server logged and suffered during a probe into rules of that probe.

use log::{cuda_fault, fingerprint, headline};
use model::support::secrets::Secrets;
use model::{
    BASICS, Expectations, NewWarnings, ProbeEnd, ProbeResult, ProbeRule, ProbeRun, Reading,
    RuleKind, Severity,
};

use crate::expected::is_allowed;

const SURVIVES: &str = "the server survives";
const LOGS_NO_ERROR: &str = "the server logs no error";

pub fn with_log(run: &ProbeRun, expectations: &Expectations, secrets: &Secrets) -> ProbeResult {
    let mut result = run.result.clone();
    if matches!(result.end, ProbeEnd::DoesNotApply | ProbeEnd::NotAllowed | ProbeEnd::Prevented) {
        return result;
    }
    let logged = |severity| {
        let own = run.findings.iter().filter(move |it| it.severity == severity && !it.host_noise);
        own.map(|it| it.text()).filter(|text| !is_allowed(&expectations.allow, text))
    };
    let rule = |name: &str, kind, broken: &str, cause: Option<&String>, curl| {
        let breaks = |cause: String| Reading::Breaks {
            kind,
            what: format!("{broken}: {cause}"),
            cause: Some(cause),
        };
        let reading =
            cause.map(|it| headline(&secrets.mask(it), 300)).map_or(Reading::Holds, breaks);
        ProbeRule { curl, ..ProbeRule::new(name, reading) }
    };
    let (request, curl) = run.suspect.clone().filter(|_| run.death.is_some()).unzip();
    let during =
        request.filter(|it| !it.is_empty()).map_or(String::new(), |it| format!(" on {it}"));
    let kind = if result.name == BASICS { RuleKind::Essential } else { RuleKind::Exact };
    if run.death.is_some() {
        // Each request that was in flight has failed, which is no further news.
        result.rules.retain(|it| !matches!(it.reading, Reading::Breaks { cause: Some(_), .. }));
    }
    result.rules.insert(
        0,
        rule(
            SURVIVES,
            kind,
            &format!("the server stops working{during}"),
            run.death.as_ref(),
            curl,
        ),
    );
    if run.death.is_none() {
        // Some versions log each request that they refuse, and a request that fails is named already.
        let error =
            logged(Severity::Error).find(|text| !run.has_errors || cuda_fault(text).is_some());
        result.rules.push(rule(
            LOGS_NO_ERROR,
            kind,
            "the server answers, but logs an error",
            error.as_ref(),
            None,
        ));
    }
    if expectations.new_warnings != NewWarnings::Report {
        let warnings = logged(Severity::Warning).map(|text| fingerprint(&secrets.mask(&text)));
        result.warnings = warnings.filter(|text| !text.is_empty()).collect();
    }
    ProbeResult { rules: result.rules.iter().map(|rule| masked(rule, secrets)).collect(), ..result }
}

/// Masking goes through JSON, so it fails only for a reading that is NaN or infinite.
fn masked(rule: &ProbeRule, secrets: &Secrets) -> ProbeRule {
    secrets.mask_all(rule).unwrap_or_else(|_| {
        let name = secrets.mask(&rule.name);
        let what = format!("{name} is not a number");
        ProbeRule::new(name, Reading::Breaks { kind: RuleKind::Numeric, what, cause: None })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reading_that_is_not_a_number_breaks_and_hides_no_other() {
        let loss = ProbeRule::new("the loss", Reading::Cost { value: f64::NAN, leeway: 1.0 });
        let rules = vec![loss, ProbeRule::new("other", Reading::Holds)];
        let run =
            ProbeRun { result: ProbeResult { rules, ..Default::default() }, ..Default::default() };
        let result = with_log(&run, &Expectations::default(), &Secrets::default());
        assert!(matches!(result.rule("the loss").unwrap().reading, Reading::Breaks { .. }));
        assert!(result.rule("other").is_some());
    }
}
