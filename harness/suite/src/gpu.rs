//! The `[gpu]` table: what a case needs from a GPU.

use std::cmp::Ordering;
use std::fmt;

use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use toml::Value;

use super::values::OneOrMany;

/// Says which GPUs the case needs. Without this table it needs none, and sees none.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GpuNeed {
    /// The GPU must be one of these, by whole words of its name: "L4" is not an L40S. Default: any
    /// GPU.
    #[serde(default, deserialize_with = "models")]
    #[schemars(extend("type" = ["array", "string"]))]
    pub models: Vec<String>,
    /// The case takes this many GPUs. Default: what the parallelism flags in `args` need.
    #[serde(default, deserialize_with = "count")]
    #[schemars(range(min = 1))]
    pub count: Option<u32>,
    /// Each GPU needs this much memory, such as "48 GB" (as advertised) or "44 GiB" (as nvidia-smi
    /// counts).
    pub memory: Option<Memory>,
    /// The GPU needs at least this compute capability, such as "8.9", or one in a range, such as
    /// ">=8.0, <10".
    #[serde(default, deserialize_with = "capability")]
    pub capability: Option<DottedRange>,
    /// The NVIDIA driver must be at least this version, such as "570.26", or in a range, such as
    /// ">=570, <580".
    #[serde(default, deserialize_with = "driver")]
    pub driver: Option<DottedRange>,
}

/// Writes what follows "needs" in a message, such as `2 x L40S or H200 (48 GB, capability >=8.9)`.
impl fmt::Display for GpuNeed {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let models = self.models.join(" or ");
        match (self.count.unwrap_or(1), models.is_empty()) {
            (1, true) => out.write_str("a GPU")?,
            (1, false) => out.write_str(&models)?,
            (count, true) => write!(out, "{count} GPUs of one model")?,
            (count, false) => write!(out, "{count} x {models}")?,
        }
        let details = [
            self.memory.as_ref().map(|memory| memory.written.clone()),
            self.capability.as_ref().map(|range| format!("capability {range}")),
            self.driver.as_ref().map(|range| format!("driver {range}")),
        ];
        let details: Vec<String> = details.into_iter().flatten().collect();
        if details.is_empty() { Ok(()) } else { write!(out, " ({})", details.join(", ")) }
    }
}

/// An amount of memory. GB is decimal, which is how GPUs meet their advertised size.
#[derive(Debug, Clone, PartialEq, JsonSchema)]
#[schemars(with = "String", example = &"48 GB", example = &"44 GiB")]
pub struct Memory {
    pub bytes: u64,
    written: String,
}

impl Memory {
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim().trim_start_matches(">=").trim_end_matches('+').trim();
        let (number, unit) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic())?);
        let scale = match unit.to_lowercase().as_str() {
            "m" | "mb" => 1e6,
            "g" | "gb" => 1e9,
            "t" | "tb" => 1e12,
            "mi" | "mib" => f64::from(1 << 20),
            "gi" | "gib" => f64::from(1 << 30),
            "ti" | "tib" => f64::from(1 << 30) * 1024.0,
            _ => return None,
        };
        let bytes = number.trim().parse::<f64>().ok()? * scale;
        (bytes >= 1.0).then(|| Self { bytes: bytes as u64, written: text.to_owned() })
    }
}

impl<'de> Deserialize<'de> for Memory {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(source)?;
        value.as_str().and_then(Self::parse).ok_or_else(|| {
            D::Error::custom(r#"write memory with its unit, such as "48 GB" or "44 GiB""#)
        })
    }
}

/// A range of dotted versions. A bound compares only the parts that it states, so `==570` is the
/// whole 570 branch.
#[derive(Debug, Clone, PartialEq, JsonSchema)]
#[schemars(with = "String", extend("type" = ["string", "number"]))]
pub struct DottedRange(Vec<Bound>);

#[derive(Debug, Clone, PartialEq)]
struct Bound {
    operator: &'static str,
    version: Vec<u32>,
}

/// Parses a version such as `570.86.15` into its numbers.
pub fn dotted(text: &str) -> Option<Vec<u32>> {
    text.trim().split('.').map(|part| part.parse().ok()).collect()
}

impl DottedRange {
    /// Parses bounds between commas, all of which must hold. A bare version is a minimum.
    pub fn parse(text: &str) -> Option<Self> {
        let bound = |text: &str| {
            let text = text.trim();
            let (operator, version) = [">=", "<=", "==", "!=", ">", "<", "="]
                .into_iter()
                .find_map(|operator| Some((operator, text.strip_prefix(operator)?)))
                .unwrap_or((">=", text.trim_end_matches('+')));
            Some(Bound { operator, version: dotted(version)? })
        };
        text.split(',').map(bound).collect::<Option<_>>().map(Self)
    }

    pub fn admits(&self, version: &[u32]) -> bool {
        self.0.iter().all(|bound| {
            let stated = version.iter().chain(std::iter::repeat(&0)).take(bound.version.len());
            match stated.cmp(&bound.version) {
                Ordering::Less => matches!(bound.operator, "<" | "<=" | "!="),
                Ordering::Equal => matches!(bound.operator, "=" | "==" | "<=" | ">="),
                Ordering::Greater => matches!(bound.operator, ">" | ">=" | "!="),
            }
        })
    }

    fn has_majors_in(&self, plausible: std::ops::Range<u32>) -> bool {
        self.0.iter().all(|bound| plausible.contains(&bound.version[0]))
    }
}

impl fmt::Display for DottedRange {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bounds = self.0.iter().map(|bound| {
            let parts: Vec<String> = bound.version.iter().map(u32::to_string).collect();
            format!("{}{}", bound.operator, parts.join("."))
        });
        out.write_str(&bounds.collect::<Vec<_>>().join(", "))
    }
}

fn models<'de, D: Deserializer<'de>>(source: D) -> Result<Vec<String>, D::Error> {
    let names = OneOrMany::<String>::deserialize(source).ok().map(|names| names.0);
    let is_one_name =
        |name: &String| name.contains(char::is_alphanumeric) && !name.contains([',', '|', '*']);
    names.filter(|names| names.iter().all(is_one_name)).ok_or_else(|| {
        D::Error::custom(r#"write models as a list of GPU names, such as ["L40S", "RTX 5090"]"#)
    })
}

fn count<'de, D: Deserializer<'de>>(source: D) -> Result<Option<u32>, D::Error> {
    let count = match Value::deserialize(source)? {
        Value::String(text) => text.trim().parse().ok(),
        other => other.as_integer().and_then(|number| u32::try_from(number).ok()),
    };
    count.filter(|count| *count > 0).map(Some).ok_or_else(|| {
        D::Error::custom("count is a whole number from 1; for no GPU, remove the [gpu] table")
    })
}

fn capability<'de, D: Deserializer<'de>>(source: D) -> Result<Option<DottedRange>, D::Error> {
    let range = match Value::deserialize(source)? {
        Value::String(text) => DottedRange::parse(&text),
        number => DottedRange::parse(&number.to_string()),
    };
    range.filter(|range| range.has_majors_in(1..30)).map(Some).ok_or_else(|| {
        D::Error::custom(r#"write capability as major.minor, such as "8.9" or ">=8.0, <10""#)
    })
}

fn driver<'de, D: Deserializer<'de>>(source: D) -> Result<Option<DottedRange>, D::Error> {
    let range = match Value::deserialize(source)? {
        Value::String(text) => DottedRange::parse(&text),
        Value::Integer(branch) => DottedRange::parse(&branch.to_string()),
        // As a TOML number, 550.120 is 550.12: another driver.
        _ => None,
    };
    range.filter(|range| range.has_majors_in(100..10_000)).map(Some).ok_or_else(|| {
        D::Error::custom(
            r#"write the NVIDIA driver's version in quotes, such as "570.26" or ">=570, <580""#,
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn need(text: &str) -> GpuNeed {
        toml::from_str(text).unwrap()
    }

    #[test]
    fn reads_what_people_type() {
        let table = [
            ("", "a GPU"),
            ("count = 4", "4 GPUs of one model"),
            ("models = 'L40S'\nmemory = '48GiB'", "L40S (48GiB)"),
            ("models = ['L40S', 'H200']\ncount = 2", "2 x L40S or H200"),
            ("capability = 8.9\ndriver = 570", "a GPU (capability >=8.9, driver >=570)"),
            ("capability = 9.0", "a GPU (capability >=9.0)"),
            ("capability = '>= 8.0,<10'", "a GPU (capability >=8.0, <10)"),
            ("driver = '>=570.26'\nmemory = '>= 48 gb'", "a GPU (48 gb, driver >=570.26)"),
        ];
        for (text, shown) in table {
            assert_eq!(need(text).to_string(), shown);
        }
        assert_eq!(need("memory = '48 GB'").memory.unwrap().bytes, 48_000_000_000);
        assert_eq!(need("memory = '1.5Gi'").memory.unwrap().bytes, 3 << 29);
    }

    #[test]
    fn a_bad_value_is_refused_with_the_fix() {
        let table = [
            ("memory = 48", "with its unit"),
            ("memory = '-1 GB'", "with its unit"),
            ("memory = 'lots'", "with its unit"),
            ("count = 0", "remove the [gpu] table"),
            ("models = ['L40S, H200']", "list of GPU names"),
            ("models = ['']", "list of GPU names"),
            ("capability = 89", "major.minor"),
            ("driver = 550.120", "in quotes"),
            ("driver = '12.8'", "NVIDIA driver"),
            ("model = 'L4'", "unknown field"),
        ];
        for (text, fix) in table {
            let error = toml::from_str::<GpuNeed>(text).unwrap_err().to_string();
            assert!(error.contains(fix), "{text}: {error}");
        }
    }

    #[test]
    fn versions_compare_as_numbers_on_the_parts_stated() {
        let table: [(&str, &[u32], bool); 7] = [
            ("8.9", &[12, 0], true),
            ("8.9", &[8, 6], false),
            (">=9, <12", &[12, 0], false),
            ("570.26", &[570, 133, 20], true),
            ("==570", &[570, 133, 20], true),
            (">570", &[570, 133, 20], false),
            ("570.26.1", &[570, 26], false),
        ];
        for (range, version, admitted) in table {
            assert_eq!(DottedRange::parse(range).unwrap().admits(version), admitted, "{range}");
        }
    }
}
