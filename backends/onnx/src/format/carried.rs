//! What one format says and the other has no field for.
//!
//! ONNX's extras ride in a graph file's `metadata`, under keys that start with `onnx.`: text as it is, and messages as
//! hexadecimal bytes. A graph file's extras ride in ONNX's `metadata_props`, as JSON under the key `lowtide`.

use std::path::Path;

use lowtide_core::{Error, Result};
use lowtide_formats::Format;
use lowtide_formats::document::Map;
use lowtide_formats::text::Text;
use prost::Message;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::proto::Entry;

const OURS: &str = "lowtide";

pub fn pack(message: &impl Message) -> String {
    hex::encode(message.encode_to_vec())
}

pub fn unpack<M: Message + Default>(text: &str) -> Result<M> {
    M::decode(hex::decode(text).map_err(Error::new)?.as_slice()).map_err(Error::new)
}

/// Metadata on its way into ONNX, or out of it.
pub trait Carrier {
    fn from_props(props: Vec<Entry>) -> Self;

    fn into_props(self) -> Vec<Entry>;

    /// Keeps text, unless it is empty.
    fn keep(&mut self, key: &str, text: String);

    fn take(&mut self, key: &str) -> String;

    /// Takes the entries of a family, such as `opset`, each under the rest of its key.
    fn take_all(&mut self, family: &str) -> Self;

    /// The message under a key of a family that has been taken, or an empty one.
    fn message<M: Message + Default>(&self, key: &str) -> Result<M>;

    fn take_message<M: Message + Default>(&mut self, key: &str) -> Result<M>;

    /// Keeps what ONNX has no field for, unless it is all at its default.
    fn keep_ours<T: Serialize + Default>(&mut self, extras: &T) -> Result<()>;

    fn take_ours<T: DeserializeOwned + Default>(&mut self) -> Result<T>;
}

impl Carrier for Map<String> {
    fn from_props(props: Vec<Entry>) -> Self {
        props.into_iter().map(|entry| (entry.key, entry.value)).collect()
    }

    fn into_props(self) -> Vec<Entry> {
        self.0.into_iter().map(|(key, value)| Entry { key, value }).collect()
    }

    fn keep(&mut self, key: &str, text: String) {
        if !text.is_empty() {
            self.0.insert(format!("onnx.{key}"), text);
        }
    }

    fn take(&mut self, key: &str) -> String {
        self.0.remove(&format!("onnx.{key}")).unwrap_or_default()
    }

    fn take_all(&mut self, family: &str) -> Self {
        let prefix = format!("onnx.{family}.");
        let keys: Vec<_> = self.0.keys().filter(|key| key.starts_with(&prefix)).cloned().collect();
        keys.iter()
            .filter_map(|key| Some((&key[prefix.len()..], self.0.remove(key)?)))
            .collect()
    }

    fn message<M: Message + Default>(&self, key: &str) -> Result<M> {
        unpack(self.0.get(key).map_or("", String::as_str))
    }

    fn take_message<M: Message + Default>(&mut self, key: &str) -> Result<M> {
        unpack(&self.take(key)).map_err(|error| error.within(format!("the metadata `onnx.{key}`")))
    }

    fn keep_ours<T: Serialize + Default>(&mut self, extras: &T) -> Result<()> {
        let json = |extras: &T| serde_json::to_string(extras).map_err(Error::new);
        let text = json(extras)?;
        if text != json(&T::default())? {
            self.0.insert(OURS.into(), text);
        }
        Ok(())
    }

    fn take_ours<T: DeserializeOwned + Default>(&mut self) -> Result<T> {
        let Some(json) = self.0.remove(OURS) else {
            return Ok(T::default());
        };
        Text::decode(Path::new(&format!("the metadata `{OURS}`")), json.as_bytes())?.parse(Format::Json)
    }
}

/// The fields of a graph file that ONNX has none for.
#[derive(Default, Serialize, serde::Deserialize)]
#[serde(default)]
pub struct GraphExtras {
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub dims: Map<u64>,
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub updates: Map<String>,
}
