//! A shell script that repeats a case's boot and requests without warmcheck. Pure.

use model::CheckRun;
use model::support::secrets::Secrets;
use model::support::text::one_line;
use suite::Case;

use crate::checks::PreparedCheck;
use crate::checks::wire::shell::Address;

/// Without this, curl would send its requests for this machine to a proxy.
const NO_PROXY: &str = r#"export no_proxy="127.0.0.1,localhost,${no_proxy:-${NO_PROXY:-}}""#;

/// `launch` holds the back end's lines, which start the server and set `BASE_URL`.
pub fn script(
    case: &Case,
    checks: &[PreparedCheck],
    results: &[CheckRun],
    launch: &[String],
    model: &str,
    secrets: &Secrets,
) -> String {
    let (has_api_key, headers) = (case.request_key().is_some(), &case.request_headers());
    let address = Address { base_url: None, has_api_key, headers };
    let mut lines = vec![
        "#!/usr/bin/env bash".to_owned(),
        format!("# Repeats the case {} without warmcheck.", one_line(&case.name, 200)),
        "set -u".to_owned(),
        NO_PROXY.to_owned(),
    ];
    if has_api_key {
        lines.push(r#": "${API_KEY:?set it to any key}""#.to_owned());
    }
    lines.extend_from_slice(launch);
    for (at, check) in checks.iter().enumerate() {
        let first = results.get(at).map_or(&[][..], |it| &it.result.items_to_show);
        lines.push(format!("\n# {}", one_line(&secrets.mask(check.name()), 200)));
        for command in
            check.reproduce(first, model, case.model.as_deref().unwrap_or(model), address)
        {
            lines.push(secrets.mask(&command) + "\necho");
        }
    }
    lines.join("\n") + "\n"
}
