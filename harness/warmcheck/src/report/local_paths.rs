//! Takes this site's folders and hosts out of a text that is to be published.

use std::sync::LazyLock;

use model::pattern;
use regex::{Captures, Regex};

/// Absolute paths that begin so are vLLM's routes or the system's own files.
const PUBLIC: [&str; 9] = [
    "/v1/",
    "/v2/",
    "/dev/",
    "/proc/",
    "/sys/",
    "/ping/",
    "/health/",
    "/start_profile/",
    "/inference/",
];

/// `folders` are known to be local. They are replaced first, since only they may hold spaces unquoted.
pub fn scrub(text: &str, folders: &[String], host: &str) -> String {
    static QUOTED: LazyLock<Regex> = pattern!(r#"(["'])(@?)(/[^"'\n]*/[^"'\n]*)(["'])"#);
    static BARE: LazyLock<Regex> = pattern!(
        r#"(^|file://|ipc://|[\s=(\[{,:@<"'`])(~?/[^\s/"'`,:;()\[\]{}<>]+/[^\s"'`,:;()\[\]{}<>]*)"#
    );
    static ADDRESS: LazyLock<Regex> = pattern!(
        r"(?x)\b(?:
                10(?:\.\d{1,3}){3}
                | (?:192\.168|172\.(?:1[6-9]|2\d|3[01])|100\.(?:6[4-9]|[7-9]\d|1[01]\d|12[0-7]))(?:\.\d{1,3}){2}
                | f[cde][0-9a-f]{2}(?::[0-9a-f]{0,4}){2,7}
                | [a-z0-9][a-z0-9.-]*\.(?:internal|corp|lan|cluster\.local)
            )(:\d|[^\w.+]|$)"
    );
    let mut text = text.to_owned();
    let mut folders: Vec<&String> =
        folders.iter().filter(|it| it.starts_with('/') && it.len() > 1).collect();
    folders.sort_by_key(|folder| std::cmp::Reverse(folder.len()));
    for folder in folders.into_iter().filter(|folder| folder.contains(' ')) {
        text = text.replace(folder.as_str(), "/local");
    }
    let text = QUOTED.replace_all(&text, |found: &Captures| {
        format!("{}{}{}{}", &found[1], &found[2], shortened(&found[3]), &found[4])
    });
    let text = BARE
        .replace_all(&text, |found: &Captures| format!("{}{}", &found[1], shortened(&found[2])));
    let text = ADDRESS.replace_all(&text, "HOST$1");
    // So short a name would also match ordinary words.
    if host.len() < 3 {
        return text.into_owned();
    }
    let host = Regex::new(&format!(r"\b{}\b", regex::escape(host))).expect("the name is escaped");
    host.replace_all(&text, "HOST").into_owned()
}

/// Keeps a Python file's place in its package, and only the last part of any other path.
fn shortened(path: &str) -> String {
    if PUBLIC.iter().any(|start| path.starts_with(start)) {
        return path.to_owned();
    }
    let in_package =
        ["/site-packages/", "/dist-packages/"].iter().find_map(|mark| path.rsplit_once(mark));
    match in_package {
        Some((_, inside)) => format!("site-packages/{inside}"),
        None => {
            format!("PATH/{}", path.trim_end_matches('/').rsplit('/').next().unwrap_or_default())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn folders_and_hosts_go_and_routes_and_packages_stay() {
        let rows = [
            (
                r#"File "/home/a b/.venv/lib/python3.12/site-packages/vllm/v1/core.py", line 3"#,
                r#"File "site-packages/vllm/v1/core.py", line 3"#,
            ),
            (
                "serve /data/team/whisper --chat-template=/srv/t/x.jinja",
                "serve PATH/whisper --chat-template=PATH/x.jinja",
            ),
            ("-F file=@/my clips/secret project/a.wav", "-F file=@PATH/a.wav"),
            ("cannot open '/mnt/x y/w.bin': ~/models/m", "cannot open 'PATH/w.bin': PATH/m"),
            ("LD=/opt/a/lib:/opt/b/lib64", "LD=PATH/lib:PATH/lib64"),
            (
                "\"POST /v1/chat/completions HTTP/1.1\" openai/whisper",
                "\"POST /v1/chat/completions HTTP/1.1\" openai/whisper",
            ),
            (
                "https://github.com/vllm-project/vllm/issues",
                "https://github.com/vllm-project/vllm/issues",
            ),
            ("100.64.1.2, [fd00::12]:80, gpu7.acme.internal:80", "HOST, [HOST]:80, HOST:80"),
            ("tcp://10.1.2.3:5000 on node-7", "tcp://HOST:5000 on HOST"),
        ];
        for (text, scrubbed) in rows {
            assert_eq!(scrub(text, &["/my clips/secret project".into()], "node-7"), scrubbed);
        }
    }
}
