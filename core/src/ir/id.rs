//! Small typed ids, and tables indexed by them.

use std::marker::PhantomData;
use std::ops::{Index, IndexMut, Range};

/// A position in a table. Ids are never reused, so an old one cannot name something new.
pub trait Id: Copy {
    /// The position.
    fn index(self) -> usize;
    /// The id at a position.
    fn from_index(index: usize) -> Self;
}

/// Defines a type of [`Id`](crate::ir::Id), for a pass that numbers things of its own: `define_id!(TaskId);`.
#[macro_export]
macro_rules! define_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(u32);

        impl $crate::ir::Id for $name {
            fn index(self) -> usize {
                self.0 as usize
            }

            fn from_index(index: usize) -> Self {
                Self(index as u32)
            }
        }
    };
}

define_id!(
    /// Names a value of one graph.
    ValueId
);
define_id!(
    /// Names a node of one graph.
    NodeId
);
define_id!(
    /// Names a buffer of one [`Aliasing`](crate::analysis::Aliasing).
    BufferId
);

/// A table with an entry for every id.
#[derive(Clone, Debug, PartialEq)]
pub struct IdMap<K, V>(Vec<V>, PhantomData<K>);

impl<K: Id, V> IdMap<K, V> {
    /// Adds an entry under a new id.
    pub fn push(&mut self, entry: V) -> K {
        self.0.push(entry);
        K::from_index(self.0.len() - 1)
    }

    /// The entries with their ids, oldest first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (K, &V)> + ExactSizeIterator {
        self.0
            .iter()
            .enumerate()
            .map(|(index, entry)| (K::from_index(index), entry))
    }

    /// The entries within a range of ids, with their ids.
    pub fn range(&self, ids: Range<K>) -> impl DoubleEndedIterator<Item = (K, &V)> + ExactSizeIterator {
        let indices = ids.start.index()..ids.end.index();
        indices.clone().map(K::from_index).zip(&self.0[indices])
    }

    /// The ids, oldest first.
    pub fn ids(&self) -> impl DoubleEndedIterator<Item = K> + ExactSizeIterator + use<K, V> {
        (0..self.0.len()).map(K::from_index)
    }

    /// The entries, oldest first.
    pub fn values(&self) -> std::slice::Iter<'_, V> {
        self.0.iter()
    }

    /// The number of entries.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are no entries.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A table with the same ids, in which every entry is `entry`.
    pub fn with_all<W: Clone>(&self, entry: W) -> IdMap<K, W> {
        IdMap(vec![entry; self.0.len()], PhantomData)
    }

    pub(crate) fn allocated(&self) -> usize {
        self.0.capacity() * size_of::<V>()
    }

    pub(crate) fn contains(&self, id: K) -> bool {
        id.index() < self.0.len()
    }
}

impl<K, V> Default for IdMap<K, V> {
    fn default() -> Self {
        Self(Vec::new(), PhantomData)
    }
}

impl<K, V> FromIterator<V> for IdMap<K, V> {
    fn from_iter<I: IntoIterator<Item = V>>(entries: I) -> Self {
        Self(Vec::from_iter(entries), PhantomData)
    }
}

impl<K: Id, V> Index<K> for IdMap<K, V> {
    type Output = V;

    fn index(&self, id: K) -> &V {
        &self.0[id.index()]
    }
}

impl<K: Id, V> IndexMut<K> for IdMap<K, V> {
    fn index_mut(&mut self, id: K) -> &mut V {
        &mut self.0[id.index()]
    }
}
