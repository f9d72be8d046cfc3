//! The intermediate representation: pure SSA dataflow, with order, sharing and offsets as layers on top.

mod attr;
mod dim;
mod dim_text;
mod editor;
mod footprint;
mod graph;
mod id;
mod layout;
mod mapping;
mod node;
mod shared;
mod sizes;
mod space;
mod tensor;
mod types;
mod unsized_values;
mod value;
mod verify;

pub use attr::{Attr, Attrs};
pub use dim::{Dim, Operation, Sizes};
pub use editor::{Editor, Output};
pub use footprint::Footprint;
pub use graph::{Arena, Graph, Layer, Metadata};
pub use id::{BufferId, Id, IdMap, NodeId, ValueId};
pub use layout::{Layout, Window};
pub use mapping::{Inlined, Outlined, ValueMap};
pub use node::{Claims, Node, Share};
pub use space::{Pin, Space};
pub use tensor::Tensor;
pub use types::{DType, Type};
pub use value::{Fact, FileRange, Known, Origin, Weight};

pub(crate) use graph::Revisions;
