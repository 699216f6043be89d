//! Tells from a name whether its value is a secret.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Secrecy {
    /// The name means a secret wherever it stands, as `api_key` does.
    Certain,
    /// The name has other meanings too, as `token` does.
    Possible,
}

/// A word that ends in one of these names a secret.
#[rustfmt::skip]
const SECRET_WORDS: &[&str] = &[
    "SECRET", "PASSWORD", "PASSWD", "PASSPHRASE", "CREDENTIAL", "APIKEY", "APITOKEN", "AUTHTOKEN",
    "ACCESSKEY", "ACCESSTOKEN", "SECRETKEY", "PRIVATEKEY", "AUTHORIZATION", "COOKIE",
];
/// Before TOKEN or KEY, one of these makes it a credential.
#[rustfmt::skip]
const ISSUERS: &[&str] = &[
    "API", "ACCESS", "AUTH", "BEARER", "SESSION", "REFRESH", "SECURITY", "PRIVATE", "SIGNING",
    "ENCRYPTION", "LICENSE", "MASTER", "ACCOUNT", "SUBSCRIPTION", "DEPLOY", "SAS", "SSH", "HF", "HUB",
    "HUGGINGFACE", "GH", "GITHUB", "GITLAB", "NGC", "OPENAI", "VAULT", "NPM", "PYPI", "SLACK",
];
/// A name with one of these is a switch, a limit, or about a model's tokens.
#[rustfmt::skip]
const ORDINARY_WORDS: &[&str] = &[
    "MAX", "MIN", "NUM", "PER", "USE", "ENABLE", "DISABLE", "SKIP", "EOS", "BOS", "PAD", "UNK", "SEP",
    "CLS", "MASK", "IMAGE", "AUDIO", "VIDEO", "START", "END", "STOP", "FIRST", "NEXT", "SPECIAL",
    "PREFILL", "PROMPT", "PUBLIC", "SORT",
];
/// A name that ends in one of these says something about a secret, and does not hold it.
#[rustfmt::skip]
const ATTRIBUTES: &[&str] = &[
    "PATH", "FILE", "DIR", "URL", "URI", "ENDPOINT", "SOCK", "NAME", "ID", "TYPE", "MODE", "LEN",
    "LENGTH", "SIZE", "COUNT", "LIMIT", "BUDGET", "THRESHOLD", "TTL", "TIMEOUT", "ENABLED", "CACHE",
    "PREFIX", "FORMAT", "INDEX", "STDIN", "HELPER", "ERROR",
];

/// Returns true if a variable, flag or key of this name holds a secret.
pub fn is_secret_name(name: &str) -> bool {
    secrecy(name).is_some()
}

pub fn secrecy(name: &str) -> Option<Secrecy> {
    let written = words(name);
    let words: Vec<&str> = written.iter().map(|word| singular(word)).collect();
    if ATTRIBUTES.contains(words.last()?) || words.first() == Some(&"ALLOW") {
        return None;
    }
    if words.iter().any(|word| SECRET_WORDS.iter().any(|secret| word.ends_with(secret))) {
        return Some(Secrecy::Certain);
    }
    let is_credential =
        |pair: &[&str]| ISSUERS.contains(&pair[0]) && matches!(pair[1], "TOKEN" | "KEY");
    if words.windows(2).any(is_credential) {
        return Some(Secrecy::Certain);
    }
    if words.iter().any(|word| ORDINARY_WORDS.contains(word)) {
        return None;
    }
    let written: Vec<&str> = written.iter().map(String::as_str).collect();
    let is_variable = !name.contains(|c: char| c.is_lowercase());
    match written[..] {
        [.., "TOKEN" | "KEY" | "PASS" | "PAT" | "AUTH"] | [.., _, "PW" | "PWD"] => {
            Some(Secrecy::Possible)
        }
        // A variable may have a suffix, as in ACME_TOKEN_PROD.
        [.., "TOKEN", _] | [.., _, "KEY" | "PASS" | "PAT", _] if is_variable => {
            Some(Secrecy::Possible)
        }
        _ => None,
    }
}

/// Splits a name at punctuation and at camel-case humps, into capitals without trailing numbers.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut previous = ' ';
    for character in name.chars() {
        if previous.is_lowercase() && character.is_uppercase() {
            spaced.push(' ');
        }
        spaced.push(if character.is_alphanumeric() { character.to_ascii_uppercase() } else { ' ' });
        previous = character;
    }
    let words = spaced.split(' ').map(|word| word.trim_end_matches(|c: char| c.is_ascii_digit()));
    words.filter(|word| !word.is_empty()).map(str::to_owned).collect()
}

fn singular(word: &str) -> &str {
    match word.strip_suffix('S') {
        Some(stem) if !word.ends_with("SS") && !ORDINARY_WORDS.contains(&word) && word != "SAS" => {
            stem
        }
        _ => word,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_judged_by_whole_words() {
        let secret = "HF_TOKEN VLLM_API_KEY db_password AWS_SECRET_ACCESS_KEY --api-key HF_TOKEN_PROD \
            OPENAI_API_KEY_2 API_KEYS HF_TOKENS ACME_TOKEN_EU TOKEN2 accessToken x-api-key MYSQL_PWD \
            Authorization DB_PASS PGPASSWORD CLIENT_SECRETS";
        for name in secret.split_whitespace() {
            assert!(is_secret_name(name), "{name}");
        }
        let ordinary = "TOKENIZERS_PARALLELISM MAX_TOKENS HF_TOKEN_PATH SSH_AUTH_SOCK PWD OLDPWD \
            --tokenizer --max-num-batched-tokens --long-prefill-token-threshold eos_token \
            HF_HUB_DISABLE_IMPLICIT_TOKEN --allow-credentials num_key_value_heads OUTPUT_TOKENS \
            --ssl-keyfile stop_token_ids";
        for name in ordinary.split_whitespace() {
            assert!(!is_secret_name(name), "{name}");
        }
    }
}
