//! Copy on write, which makes a copy of a graph cost only the tables that are then edited.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

/// A table that its clones share until one of them is changed.
#[derive(Clone, Debug, Default)]
pub(super) struct Shared<T>(Arc<T>);

impl<T> Deref for Shared<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: Clone> DerefMut for Shared<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        Arc::make_mut(&mut self.0)
    }
}
