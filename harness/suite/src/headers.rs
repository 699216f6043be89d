//! The HTTP headers that a gateway needs.

use std::collections::BTreeMap;
use std::str::FromStr;

use http::{HeaderMap, HeaderName, HeaderValue};
use model::support::secrets::{MASK, is_secret_name};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::values::Scalar;

/// warmcheck sets these for each request.
const OWN_HEADERS: [&str; 3] = ["content-type", "content-length", "transfer-encoding"];
/// A value of this length may be a credential, whatever its header is called.
const MIN_SECRET_BYTES: usize = 12;

/// Write a table such as `{ X-Team = "search" }`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "BTreeMap<String, Scalar>")]
#[schemars(inline)]
pub struct Headers(BTreeMap<String, String>);

impl TryFrom<BTreeMap<String, Scalar>> for Headers {
    type Error = String;

    fn try_from(written: BTreeMap<String, Scalar>) -> Result<Self, String> {
        let checked = |(name, Scalar(value)): (String, Scalar)| {
            let name = name.trim().to_lowercase();
            if HeaderName::from_str(&name).is_err() {
                Err("a header's name may hold only letters, digits and hyphens".to_owned())
            } else if OWN_HEADERS.contains(&name.as_str()) {
                Err(format!("warmcheck sets `{name}` itself; remove it"))
            } else if HeaderValue::from_str(value.trim()).is_err() {
                Err(format!(
                    "the value of `{name}` holds a line break or a control character; remove it"
                ))
            } else {
                Ok((name, value.trim().to_owned()))
            }
        };
        written.into_iter().map(checked).collect::<Result<_, _>>().map(Self)
    }
}

impl FromStr for Headers {
    type Err = String;

    fn from_str(line: &str) -> Result<Self, String> {
        let (name, value) = line.split_once(':').ok_or("write it like 'X-Team: search'")?;
        BTreeMap::from([(name.to_owned(), Scalar(value.to_owned()))]).try_into()
    }
}

impl Headers {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns these headers with `more` laid over them.
    pub fn with(&self, more: &Self) -> Self {
        Self(self.0.clone().into_iter().chain(more.0.clone()).collect())
    }

    /// Returns each header as `name: value`.
    pub fn lines(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|(name, value)| format!("{name}: {value}"))
    }

    /// Like [`Self::lines`], for a report. A short secret could not be found and masked later.
    pub fn masked_lines(&self) -> impl Iterator<Item = String> {
        let masked = |name, value| if is_secret(name, value) { MASK } else { value };
        self.0.iter().map(move |(name, value)| format!("{name}: {}", masked(name, value)))
    }

    pub fn for_request(&self) -> HeaderMap {
        let headers = self.0.iter();
        headers
            .filter_map(|(name, value)| Some((name.parse().ok()?, value.parse().ok()?)))
            .collect()
    }

    pub fn secrets(&self) -> impl Iterator<Item = String> {
        let secret = self.0.iter().filter(|(name, value)| is_secret(name, value));
        // A server may repeat the token without its `Bearer`.
        secret
            .flat_map(|(_, value)| [value.as_str(), value.rsplit(' ').next().unwrap_or(value)])
            .map(str::to_owned)
    }
}

fn is_secret(name: &str, value: &str) -> bool {
    value.len() >= MIN_SECRET_BYTES || is_secret_name(name) || name.contains("auth")
}
