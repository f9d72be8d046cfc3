//! A graph as a file describes it, with names for values. `docs/graph-format.md` has the schema.
//!
//! A format that reads into a [`Document`] and calls [`load`](crate::load()) gets its nodes sorted, its weights mapped,
//! its subgraphs' captures resolved and the [limits](crate::limits) checked.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::marker::PhantomData;
use std::path::PathBuf;

use lowtide_core::Error;
use lowtide_core::ir::{Tensor, Type};
use lowtide_core::units::parse_bytes;
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::attr::serialize_data;
pub use super::attr::{AttrValue, decode_tensor};
use super::op_entry::OpEntry;
pub use super::spaces::{PinEntry, SpaceEntry};
use super::text::{Segment, serde_error, serialize_cost};

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// A list without room to grow, which would be a third of the memory of a large document.
fn tight<T>(mut list: Vec<T>) -> Vec<T> {
    // Unlike shrinking, which an allocator may do in place, this always frees the old room.
    let mut tight = Vec::with_capacity(list.len());
    tight.append(&mut list);
    tight
}

fn short_list<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Vec<T>, D::Error> {
    Vec::deserialize(deserializer).map(tight)
}

fn some_short_list<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Option<Vec<T>>, D::Error> {
    Ok(Option::deserialize(deserializer)?.map(tight))
}

/// A graph or subgraph as a file describes it. Nothing in it has been checked.
#[derive(Default, Deserialize)]
#[serde(rename = "Graph", deny_unknown_fields)]
#[non_exhaustive]
pub struct Document {
    /// Of the schema.
    pub version: Option<u32>,
    /// The graph's name.
    #[serde(default)]
    pub name: String,
    /// The version of the standard ops, unless it is the default.
    pub opset: Option<u32>,
    /// The size to plan for, for each named dimension.
    #[serde(default)]
    pub dims: Map<u64>,
    /// Text that is carried along unread.
    #[serde(default)]
    pub metadata: Map<String>,
    /// What the nodes of each custom op claim. With this, every op must be either here or registered.
    pub(crate) ops: Option<Map<OpEntry>>,
    /// The memories besides the main one. With this, every space that is named must be here.
    pub spaces: Option<Map<SpaceEntry>>,
    /// What the caller gives.
    #[serde(default)]
    pub inputs: Vec<InputEntry>,
    /// What is stored with the graph.
    #[serde(default)]
    pub weights: Vec<WeightEntry>,
    /// The steps, which are sorted if they are out of order.
    #[serde(default)]
    pub nodes: Vec<NodeEntry>,
    /// The names of the values that it returns.
    pub outputs: Vec<String>,
    /// Each output that is new state, with the input or weight whose bytes it must end up in.
    #[serde(default)]
    pub updates: Map<String>,
    /// Text that is carried along with inputs, weights and results, by their names.
    #[serde(default)]
    pub value_metadata: Map<Map<String>>,
    /// The offsets, if they are decided.
    pub arena: Option<ArenaEntry>,
    /// Likewise for each further space.
    #[serde(default)]
    pub arenas: Map<ArenaEntry>,
    /// What is demanded of the places of values, by their names.
    #[serde(default)]
    pub pins: Map<PinEntry>,
    /// In the body of a chunked region, the outputs that are written straight into their slices of the results.
    #[serde(default)]
    pub slices: Vec<String>,
    /// Whether the nodes' types count only where none can be inferred, as [`super::hints`] describes.
    #[serde(skip)]
    pub types_are_hints: bool,
    /// The types that a subgraph's inputs came to when it was last built.
    #[serde(skip)]
    pub(crate) settled_inputs: RefCell<Vec<Option<Type>>>,
    /// The names in entries that could not be parsed. To lack such a value is no further fault.
    #[serde(skip)]
    pub(crate) lost_names: BTreeSet<String>,
}

/// An input of a [`Document`].
#[derive(Serialize, Deserialize)]
#[serde(rename = "Input", deny_unknown_fields)]
#[non_exhaustive]
pub struct InputEntry {
    /// The value's name.
    pub name: String,
    /// Its type.
    #[serde(rename = "type")]
    pub ty: TypeText,
    /// The space that it lies in, unless that is the usual one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub space: Option<String>,
}

impl InputEntry {
    /// An input of this type.
    pub fn new(name: impl Into<String>, ty: Type) -> Self {
        Self {
            name: name.into(),
            ty: TypeText(Some(ty)),
            space: None,
        }
    }
}

/// A weight of a [`Document`].
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename = "Weight", deny_unknown_fields)]
#[non_exhaustive]
pub struct WeightEntry {
    /// The value's name.
    pub name: String,
    /// Its type.
    #[serde(rename = "type")]
    pub ty: TypeText,
    /// The space that it lies in, unless that is the usual one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub space: Option<String>,
    /// Whether a caller may give other data.
    #[serde(default, skip_serializing_if = "is_default")]
    pub overridable: bool,
    /// Elements as the file spells them, or a tensor that is already at hand.
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "serialize_data", default)]
    pub data: Option<AttrValue>,
    /// The file that holds its data, relative to the graph's folder.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    /// Where the data starts in that file.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "required_bytes")]
    pub offset: u64,
    /// Where `file` was found, and the data in it.
    #[serde(skip)]
    pub(crate) mapped: Option<(PathBuf, Tensor)>,
}

impl WeightEntry {
    /// A weight of this type, as yet without data.
    pub fn new(name: impl Into<String>, ty: Type) -> Self {
        Self {
            name: name.into(),
            ty: TypeText(Some(ty)),
            ..Self::default()
        }
    }
}

/// A node of a [`Document`].
#[derive(Default, Serialize, Deserialize)]
#[serde(rename = "Node", deny_unknown_fields)]
#[non_exhaustive]
pub struct NodeEntry {
    /// The name of its op.
    pub op: String,
    /// A label for messages.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The names of its operands. An empty one is left out.
    #[serde(rename = "in", default, deserialize_with = "short_list")]
    pub inputs: Vec<String>,
    /// The names of its results, likewise.
    #[serde(rename = "out", default, deserialize_with = "short_list")]
    pub outputs: Vec<String>,
    /// The types of its results, where they are declared.
    #[serde(
        default,
        skip_serializing_if = "Option::is_none",
        deserialize_with = "some_short_list"
    )]
    pub types: Option<Vec<TypeText>>,
    /// The space that its results lie in, unless that is the usual one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub space: Option<String>,
    /// Its attributes.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub attrs: Map<AttrValue>,
    /// Whether it has no effect but its results, where the node says so.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pure: Option<bool>,
    /// What running it costs, where the node says so.
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "serialize_cost", default)]
    pub cost: Option<f64>,
    /// The bytes that it needs while it runs, where the node says so.
    #[serde(
        skip_serializing_if = "Option::is_none",
        deserialize_with = "deserialize_bytes",
        default
    )]
    pub workspace: Option<u64>,
    /// Each result that is a view, with the operand that it is a view of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub views: Option<Map<String>>,
    /// The operands whose bytes a result may take.
    #[serde(
        default,
        skip_serializing_if = "Option::is_none",
        deserialize_with = "some_short_list"
    )]
    pub may_overwrite: Option<Vec<String>>,
    /// How the axes of its operands and results correspond.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub axes: Option<String>,
    /// Each result that is planned to take an operand's bytes, with that operand.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub overwrites: Map<String>,
    /// The operands that are planned to be built in place within its result.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub assembles: Vec<String>,
    /// Whether it repeats an earlier node on purpose.
    #[serde(default, skip_serializing_if = "is_default")]
    pub recomputed: bool,
    /// The layer that it belongs to, as a dotted path.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scope: Option<String>,
    /// Where it was written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub location: Option<String>,
    /// Text that is carried along unread.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub metadata: Map<String>,
    /// Its subgraphs. They are not serialized: the printer writes them on lines of their own.
    #[serde(default, skip_serializing)]
    pub bodies: Map<Document>,
}

/// The offsets of a [`Document`].
#[derive(Deserialize)]
#[serde(rename = "Arena", deny_unknown_fields)]
#[non_exhaustive]
pub struct ArenaEntry {
    /// The size of the arena.
    #[serde(deserialize_with = "required_bytes")]
    pub bytes: u64,
    /// What offsets are multiples of.
    #[serde(default, deserialize_with = "deserialize_bytes")]
    pub alignment: Option<u64>,
    /// The sizes that it was planned at, unless they are the document's.
    pub dims: Option<Map<u64>>,
    /// The offset of each buffer, by the value that first writes it.
    #[serde(default, deserialize_with = "bytes_by_name")]
    pub offsets: Map<u64>,
    /// The offset of each workspace, by its node's first output.
    #[serde(default, deserialize_with = "bytes_by_name")]
    pub workspaces: Map<u64>,
}

/// A number of bytes, or a size such as `"4KiB"`.
struct Size(u64);

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "expected a whole number of bytes, or a size such as \"4KiB\"")]
        enum Spelling {
            Number(u64),
            Text(String),
        }

        match Spelling::deserialize(deserializer)? {
            Spelling::Number(bytes) => Ok(Self(bytes)),
            Spelling::Text(text) => parse_bytes(&text).map(Self).map_err(serde_error),
        }
    }
}

pub(crate) fn deserialize_bytes<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u64>, D::Error> {
    Ok(Option::<Size>::deserialize(deserializer)?.map(|size| size.0))
}

fn required_bytes<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    Ok(Size::deserialize(deserializer)?.0)
}

fn bytes_by_name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Map<u64>, D::Error> {
    let sizes = Map::<Size>::deserialize(deserializer)?;
    Ok(sizes.0.into_iter().map(|(name, size)| (name, size.0)).collect())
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
        if text.is_empty() {
            return Ok(Self(None));
        }
        parse_type(&text).map(|ty| Self(Some(ty))).map_err(serde_error)
    }
}

pub(crate) fn parse_type(text: &str) -> Result<Type, Error> {
    text.parse()
        .map_err(|error: Error| error.within(format!("in the type `{text}`")))
}

/// A map in which a repeated key is an error, where serde's own would let the last one win.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(transparent)]
pub struct Map<V, K = String>(pub BTreeMap<K, V>);

impl<V> Map<V> {
    /// Whether it has no entry.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

pub(crate) fn distinct_entries<'de, K, V, A>(mut access: A) -> Result<BTreeMap<K, V>, A::Error>
where
    K: Deserialize<'de> + Ord + fmt::Display,
    V: Deserialize<'de>,
    A: MapAccess<'de>,
{
    let mut map = BTreeMap::new();
    while let Some(key) = access.next_key()? {
        if map.contains_key(&key) {
            return Err(de::Error::custom(format!("the key `{key}` is repeated")));
        }
        map.insert(key, access.next_value()?);
    }
    Ok(map)
}

impl<V, K> Default for Map<V, K> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Into<String>, V> FromIterator<(K, V)> for Map<V> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        Self(entries.into_iter().map(|(key, value)| (key.into(), value)).collect())
    }
}

impl<'de, V: Deserialize<'de>, K: Deserialize<'de> + Ord + fmt::Display> Deserialize<'de> for Map<V, K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Entries<V, K>(PhantomData<(V, K)>);

        impl<'de, V: Deserialize<'de>, K: Deserialize<'de> + Ord + fmt::Display> Visitor<'de> for Entries<V, K> {
            type Value = Map<V, K>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a map")
            }

            fn visit_map<A: MapAccess<'de>>(self, access: A) -> Result<Map<V, K>, A::Error> {
                distinct_entries(access).map(Map)
            }
        }

        deserializer.deserialize_map(Entries(PhantomData))
    }
}

/// An error, and the way from the top of the document to what caused it.
#[non_exhaustive]
pub struct Fault {
    /// The fields, keys and positions on the way.
    pub path: Vec<Segment>,
    /// The cause.
    pub error: Error,
    /// The further faults that were found with it, which have none of their own.
    others: Vec<Fault>,
}

/// The most faults that one reading of a file reports.
pub(crate) const MAX_FAULTS: usize = 20;

impl Fault {
    /// The first of these faults, with the others.
    pub(crate) fn of_all(faults: Vec<Self>) -> Option<Self> {
        let mut all = faults.into_iter().flat_map(Self::split).take(MAX_FAULTS);
        let first = all.next()?;
        Some(Self {
            others: all.collect(),
            ..first
        })
    }

    /// One error, in which `blame` has said where each of the faults is.
    pub(crate) fn blamed(mut self, blame: impl Fn(Self) -> Error) -> Error {
        let others = std::mem::take(&mut self.others);
        others.into_iter().map(&blame).fold(blame(self), Error::and)
    }

    fn split(mut self) -> impl Iterator<Item = Self> {
        let others = std::mem::take(&mut self.others);
        std::iter::once(self).chain(others)
    }

    pub(crate) fn within(mut self, path: &[Segment]) -> Self {
        self.path.splice(..0, path.iter().cloned());
        self.others = self.others.into_iter().map(|other| other.within(path)).collect();
        self
    }
}

/// Puts segments in front of a failure's path.
pub(crate) trait At<T> {
    fn at(self, path: impl IntoIterator<Item = Segment>) -> Result<T, Fault>;
}

impl<T, E: Into<Fault>> At<T> for Result<T, E> {
    fn at(self, path: impl IntoIterator<Item = Segment>) -> Result<T, Fault> {
        self.map_err(|fault| fault.into().within(&Vec::from_iter(path)))
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self {
            path: Vec::new(),
            error,
            others: Vec::new(),
        }
    }
}

/// A path of field names, map keys and list positions. It is built only if it is needed.
macro_rules! route {
    ($($segment:expr),+) => { std::iter::once_with(|| [$($crate::text::Segment::from($segment)),+]).flatten() };
}

pub(crate) use route;

impl Document {
    /// The error, placed where the value of this name is defined.
    pub(crate) fn fault_at_value(&self, name: &str, error: Error) -> Fault {
        Fault::from(error).within(&self.path_of(name).unwrap_or_default())
    }

    fn path_of(&self, name: &str) -> Option<Vec<Segment>> {
        if let Some(index) = self.inputs.iter().position(|input| input.name == name) {
            return Some(route!["inputs", index, "type"].collect());
        } else if let Some(index) = self.weights.iter().position(|weight| weight.name == name) {
            return Some(route!["weights", index, "type"].collect());
        }
        self.nodes.iter().enumerate().find_map(|(index, node)| {
            let own = node
                .outputs
                .iter()
                .position(|output| output == name)
                .map(|output| route!["out", output].collect());
            let inner = |(key, body): (&String, &Self)| {
                Some(route!["bodies", key.as_str()].chain(body.path_of(name)?).collect())
            };
            let rest: Vec<_> = own.or_else(|| node.bodies.0.iter().find_map(inner))?;
            Some(route!["nodes", index].chain(rest).collect())
        })
    }
}
