//! Values that a case may write in more than one way.

use std::marker::PhantomData;
use std::time::Duration;

use model::{ProbeChoice, Tolerances};
use schemars::JsonSchema;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{Error, IntoDeserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

// Unlike serde's `untagged`, this keeps the span of an error.
/// Write text, or else a list or a table.
#[derive(Debug, Clone, PartialEq, JsonSchema)]
#[schemars(inline, untagged)]
pub enum TextOr<T> {
    Text(String),
    Other(T),
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for TextOr<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(TextOrVisitor(PhantomData))
    }
}

struct TextOrVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for TextOrVisitor<T> {
    type Value = TextOr<T>;

    fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("text in quotes")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Self::Value, E> {
        Ok(TextOr::Text(text.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self::Value, A::Error> {
        T::deserialize(SeqAccessDeserializer::new(items)).map(TextOr::Other)
    }

    fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<Self::Value, A::Error> {
        T::deserialize(MapAccessDeserializer::new(table)).map(TextOr::Other)
    }
}

/// Write a list, or its only item as text.
#[derive(Debug, Clone, PartialEq, JsonSchema)]
#[schemars(inline, with = "TextOr<Vec<T>>")]
pub struct OneOrMany<T>(pub Vec<T>);

impl<T> Default for OneOrMany<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> std::ops::Deref for OneOrMany<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for OneOrMany<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        match TextOr::deserialize(input)? {
            TextOr::Text(one) => T::deserialize(one.into_deserializer()).map(|one| Self(vec![one])),
            TextOr::Other(many) => Ok(Self(many)),
        }
    }
}

/// Write text, a number or a boolean. The program is given it as text.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "toml::Value")]
#[schemars(inline, with = "serde_json::Value", extend("type" = ["string", "number", "boolean"]))]
pub struct Scalar(pub String);

impl TryFrom<toml::Value> for Scalar {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        match value {
            toml::Value::String(text) if text.contains('\0') => {
                Err("remove the NUL character".into())
            }
            toml::Value::String(text) => Ok(Self(text)),
            toml::Value::Array(_) | toml::Value::Table(_) => {
                Err(format!("expected text, not this {}; put JSON in 'quotes'", value.type_str()))
            }
            other => Ok(Self(other.to_string())),
        }
    }
}

/// Write one value, or a list of them.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "toml::Value")]
#[schemars(inline, with = "serde_json::Value", extend("type" = ["string", "number", "array"]))]
pub struct Scalars(pub Vec<Scalar>);

impl TryFrom<toml::Value> for Scalars {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        let values = match value {
            toml::Value::Array(values) => values,
            one => vec![one],
        };
        values.into_iter().map(Scalar::try_from).collect::<Result<_, _>>().map(Self)
    }
}

/// Write `true`, `false`, or a list of the names that `warmcheck list --probes` shows.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "Scalars")]
#[schemars(inline, with = "serde_json::Value", extend("type" = ["boolean", "string", "array"]))]
pub struct Probes(pub ProbeChoice);

impl TryFrom<Scalars> for Probes {
    type Error = String;

    fn try_from(Scalars(names): Scalars) -> Result<Self, String> {
        ProbeChoice::of(names.iter().flat_map(|name| name.0.split(','))).map(Self)
    }
}

/// The keys of a `[compare]` table that are written.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "toml::Table")]
pub struct SomeTolerances(toml::Table);

impl TryFrom<toml::Table> for SomeTolerances {
    type Error = String;

    fn try_from(table: toml::Table) -> Result<Self, String> {
        Tolerances::deserialize(table.clone())
            .map(|_| Self(table))
            .map_err(|it| it.message().to_owned())
    }
}

impl SomeTolerances {
    pub fn over(&self, base: Tolerances) -> Tolerances {
        let mut table = toml::Table::try_from(base).expect("tolerances are numbers");
        table.extend(self.0.clone());
        table.try_into().expect("each key has been checked")
    }
}

/// Write a command line as in a shell, or as a list of words.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "TextOr<Vec<Scalar>>")]
#[schemars(inline)]
pub struct Words(pub Vec<String>);

impl TryFrom<TextOr<Vec<Scalar>>> for Words {
    type Error = String;

    fn try_from(written: TextOr<Vec<Scalar>>) -> Result<Self, String> {
        match written {
            TextOr::Text(line) => shell_words::split(&line)
                .map(Self)
                .map_err(|_| "a quote is never closed; close it, or write a list".to_owned()),
            TextOr::Other(words) => Ok(Self(words.into_iter().map(|word| word.0).collect())),
        }
    }
}

/// Write a length of time as `"90s"`, `"30m"`, `"1h 30m"`, or a number of seconds.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "Scalar")]
#[schemars(inline)]
pub struct Period(pub Duration);

impl TryFrom<Scalar> for Period {
    type Error = String;

    fn try_from(Scalar(text): Scalar) -> Result<Self, String> {
        match parse_period(&text)? {
            Duration::ZERO => Err("a time limit must be above zero".to_owned()),
            period => Ok(Self(period)),
        }
    }
}

/// Write a length of time, which may be zero.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "Scalar")]
#[schemars(inline)]
pub struct Pause(pub Duration);

impl TryFrom<Scalar> for Pause {
    type Error = String;

    fn try_from(Scalar(text): Scalar) -> Result<Self, String> {
        parse_period(&text).map(Self)
    }
}

pub fn parse_period(text: &str) -> Result<Duration, String> {
    const MAX_PERIOD: Duration = Duration::from_secs(365 * 24 * 3600);
    let period = match text.trim().parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(&text.trim().to_lowercase()).ok(),
    };
    period.map(|period| period.min(MAX_PERIOD)).ok_or_else(|| {
        format!("`{text}` is not a length of time; write it like \"90s\" or \"30m\"")
    })
}
