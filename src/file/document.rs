//! The schema of graph files, which `docs/graph-format.md` describes.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;
use std::path::PathBuf;

use lowtide_core::Error;
use lowtide_core::ir::{Tensor, Type};
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::attr::{AttrValue, serialize_data};
use super::text::Segment;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Default, Deserialize)]
#[serde(rename = "Graph", deny_unknown_fields)]
pub struct Document {
    pub version: Option<u32>,
    #[serde(default)]
    pub name: String,
    pub opset: Option<u32>,
    #[serde(default)]
    pub dims: Map<u64>,
    #[serde(default)]
    pub metadata: Map<String>,
    #[serde(default)]
    pub inputs: Vec<InputEntry>,
    #[serde(default)]
    pub weights: Vec<WeightEntry>,
    #[serde(default)]
    pub nodes: Vec<NodeEntry>,
    pub outputs: Vec<String>,
    #[serde(default)]
    pub updates: Map<String>,
    pub arena: Option<ArenaEntry>,
    /// Whether the nodes' types count only where none can be inferred, as [`super::hints`] describes.
    #[serde(skip)]
    pub types_are_hints: bool,
    /// The types that a subgraph's inputs came to when it was last built.
    #[serde(skip)]
    pub settled_inputs: RefCell<Vec<Option<Type>>>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename = "Input", deny_unknown_fields)]
pub struct InputEntry {
    pub name: String,
    #[serde(rename = "type")]
    pub ty: TypeText,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename = "Weight", deny_unknown_fields)]
pub struct WeightEntry {
    pub name: String,
    #[serde(rename = "type")]
    pub ty: TypeText,
    #[serde(default, skip_serializing_if = "is_default")]
    pub overridable: bool,
    /// Elements as the file spells them, or a tensor that is already at hand.
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "serialize_data", default)]
    pub data: Option<AttrValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub offset: u64,
    /// Where `file` was found, and the data in it.
    #[serde(skip)]
    pub mapped: Option<(PathBuf, Tensor)>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename = "Node", deny_unknown_fields)]
pub struct NodeEntry {
    pub op: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(rename = "in", default)]
    pub inputs: Vec<String>,
    #[serde(rename = "out", default)]
    pub outputs: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub types: Option<Vec<TypeText>>,
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub attrs: Map<AttrValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pure: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "serialize_cost", default)]
    pub cost: Option<f64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub workspace: u64,
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub views: Map<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub may_overwrite: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub axes: Option<String>,
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub overwrites: Map<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub assembles: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub recomputed: bool,
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub metadata: Map<String>,
    /// The printer writes these itself, on lines of their own.
    #[serde(default, skip_serializing)]
    pub bodies: Map<Document>,
}

#[derive(Deserialize)]
#[serde(rename = "Arena", deny_unknown_fields)]
pub struct ArenaEntry {
    pub bytes: u64,
    pub alignment: Option<u64>,
    pub dims: Option<Map<u64>>,
    #[serde(default)]
    pub offsets: Map<u64>,
    #[serde(default)]
    pub workspaces: Map<u64>,
}

/// Writes a whole cost without a decimal point.
pub fn serialize_cost<S: Serializer>(cost: &Option<f64>, serializer: S) -> Result<S::Ok, S::Error> {
    match *cost {
        Some(cost) if cost as u64 as f64 == cost && cost < u64::MAX as f64 => serializer.serialize_u64(cost as u64),
        _ => cost.serialize(serializer),
    }
}

/// A type as text. The empty text stands for none.
#[derive(Clone, Default)]
pub struct TypeText(pub Option<Type>);

impl Serialize for TypeText {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.0.as_ref().map(Type::to_string).unwrap_or_default())
    }
}

impl<'de> Deserialize<'de> for TypeText {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        let ty = (!text.is_empty()).then(|| text.parse()).transpose();
        ty.map(Self).map_err(|error: Error| de::Error::custom(error.within(format!("in the type `{text}`"))))
    }
}

/// A map in which a repeated key is an error, where serde's own would let the last one win.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(transparent)]
pub struct Map<V>(pub BTreeMap<String, V>);

impl<V> Map<V> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn collect<'de, A: MapAccess<'de>>(mut access: A) -> Result<Self, A::Error>
    where
        V: Deserialize<'de>,
    {
        let mut map = BTreeMap::new();
        while let Some(key) = access.next_key::<String>()? {
            if map.contains_key(&key) {
                return Err(de::Error::custom(format!("the key `{key}` is repeated")));
            }
            map.insert(key, access.next_value()?);
        }
        Ok(Self(map))
    }
}

impl<V> Default for Map<V> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Into<String>, V> FromIterator<(K, V)> for Map<V> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        Self(entries.into_iter().map(|(key, value)| (key.into(), value)).collect())
    }
}

impl<'de, V: Deserialize<'de>> Deserialize<'de> for Map<V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Entries<V>(PhantomData<V>);

        impl<'de, V: Deserialize<'de>> Visitor<'de> for Entries<V> {
            type Value = Map<V>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a map")
            }

            fn visit_map<A: MapAccess<'de>>(self, access: A) -> Result<Map<V>, A::Error> {
                Map::collect(access)
            }
        }

        deserializer.deserialize_map(Entries(PhantomData))
    }
}

/// An error, and the way from the top of the document to what caused it.
pub struct Fault {
    pub path: Vec<Segment>,
    pub error: Error,
}

/// Puts segments in front of a failure's path.
pub trait At<T> {
    fn at(self, path: impl IntoIterator<Item = Segment>) -> Result<T, Fault>;
}

impl<T, E: Into<Fault>> At<T> for Result<T, E> {
    fn at(self, path: impl IntoIterator<Item = Segment>) -> Result<T, Fault> {
        self.map_err(Into::into)
            .map_err(|Fault { path: rest, error }| Fault { path: path.into_iter().chain(rest).collect(), error })
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self { path: Vec::new(), error }
    }
}

/// A path of field names, map keys and list positions. It is built only if it is needed.
macro_rules! route {
    ($($segment:expr),+) => { std::iter::once_with(|| [$($crate::file::text::Segment::from($segment)),+]).flatten() };
}

pub(crate) use route;

impl Document {
    /// The error, placed where the value of this name is defined.
    pub fn fault_at_value(&self, name: &str, error: Error) -> Fault {
        Fault { path: self.path_of(name).unwrap_or_default(), error }
    }

    fn path_of(&self, name: &str) -> Option<Vec<Segment>> {
        if let Some(index) = self.inputs.iter().position(|input| input.name == name) {
            return Some(route!["inputs", index, "type"].collect());
        } else if let Some(index) = self.weights.iter().position(|weight| weight.name == name) {
            return Some(route!["weights", index, "type"].collect());
        }
        self.nodes.iter().enumerate().find_map(|(index, node)| {
            let own =
                node.outputs.iter().position(|output| output == name).map(|output| route!["out", output].collect());
            let inner = |(key, body): (&String, &Self)| {
                Some(route!["bodies", key.as_str()].chain(body.path_of(name)?).collect())
            };
            let rest: Vec<_> = own.or_else(|| node.bodies.0.iter().find_map(inner))?;
            Some(route!["nodes", index].chain(rest).collect())
        })
    }
}
