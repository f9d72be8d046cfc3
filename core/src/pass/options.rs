//! The options of a pass or a target: text on the command line, and the fields of its type.

use std::collections::BTreeMap;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::units::parse_bytes;
use crate::{Error, Result};

/// Options by name, as the pipeline spells them.
pub type Options = BTreeMap<String, String>;

fn default_fields<P: Default + Serialize>() -> Map<String, Value> {
    match serde_json::to_value(P::default()) {
        Ok(Value::Object(fields)) => fields,
        _ => Map::new(),
    }
}

pub(crate) fn defaults<P: Default + Serialize>() -> Options {
    let text = |value: Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    default_fields::<P>()
        .into_iter()
        .map(|(name, value)| (name, text(value)))
        .collect()
}

/// The default pass with these options set. Each is read as the kind of value that its default is.
pub(crate) fn configure<P: Default + Serialize + DeserializeOwned>(options: &Options) -> Result<P> {
    let mut pass = P::default();
    let mut fields = default_fields::<P>();
    for (key, text) in options {
        let Some(name) = fields
            .keys()
            .find(|name| name.replace('-', "_") == key.replace('-', "_"))
            .cloned()
        else {
            let error = Error::unknown("option", key, fields.keys().map(String::as_str));
            return Err(if fields.is_empty() {
                error.with_help("it has no options")
            } else {
                error
            });
        };
        let parsed = match &fields[&name] {
            Value::String(_) => None,
            _ => serde_json::from_str(text)
                .ok()
                .or_else(|| parse_bytes(text).ok().map(Value::from)),
        };
        fields.insert(name, parsed.unwrap_or_else(|| text.as_str().into()));
        let invalid = |error| Error::new(format!("the option `{key}` cannot be `{text}`: {error}"));
        pass = serde_json::from_value(Value::Object(fields.clone())).map_err(invalid)?;
    }
    Ok(pass)
}
