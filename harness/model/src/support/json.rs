//! Reads JSON whose form is not known to be right, and keeps JSON small.

use std::marker::PhantomData;
use std::sync::Arc;

use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;
use serde_json::value::RawValue;

/// Returns the items of a list. Anything else has none.
pub fn items(json: &Value) -> impl Iterator<Item = &Value> {
    json.as_array().into_iter().flatten()
}

/// Returns a string. Anything else is empty.
pub fn text(json: &Value) -> &str {
    json.as_str().unwrap_or_default()
}

/// Returns an object without these `keys`.
pub fn without(json: &Value, keys: &[&str]) -> Value {
    let fields =
        json.as_object().into_iter().flatten().filter(|(key, _)| !keys.contains(&key.as_str()));
    Value::Object(fields.map(|(key, value)| (key.clone(), value.clone())).collect())
}

/// A `T` that is kept as JSON text, which takes a tenth of the memory. Clones share that text.
#[derive(Debug, Clone)]
pub struct Packed<T>(Arc<RawValue>, PhantomData<T>);

impl<T: Serialize + DeserializeOwned> Packed<T> {
    pub fn new(value: &T) -> Self {
        let json = serde_json::value::to_raw_value(value).expect("plain data can be written");
        Self(json.into(), PhantomData)
    }

    pub fn unpack(&self) -> T {
        serde_json::from_str(self.0.get()).expect("it was written from a T, or read as one")
    }
}

impl<T> PartialEq for Packed<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0.get() == other.0.get()
    }
}

impl<T> Serialize for Packed<T> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(out)
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Packed<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let json = Box::<RawValue>::deserialize(input)?;
        serde_json::from_str::<T>(json.get()).map_err(Error::custom)?;
        Ok(Self(json.into(), PhantomData))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_baseline_takes_no_more_memory_than_its_text_however_often_it_is_copied() {
        let text = r#"[["a",-0.5],["b",-8.0]]"#;
        let packed: Packed<Vec<(String, f64)>> = serde_json::from_str(text).unwrap();
        assert_eq!(packed.0.get(), text);
        assert!(Arc::ptr_eq(&packed.0, &packed.clone().0));
        assert_eq!(packed.unpack()[1], ("b".to_owned(), -8.0));
        assert!(serde_json::from_str::<Packed<Vec<u8>>>(text).is_err());
    }
}
