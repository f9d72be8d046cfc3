//! The one kind of table in which ops, passes, analyses, targets and formats are looked up by name.

use std::collections::BTreeMap;

use crate::{Error, Result};

/// Something that is registered under a name.
pub trait Registered {
    /// What one of them is called in messages, and what several are.
    const KIND: [&'static str; 2];

    /// The name.
    fn name(&self) -> &str;

    /// The crate or file that it comes from, if it knows.
    fn origin(&self) -> Option<&str> {
        None
    }
}

impl<T: Registered> Registered for &T {
    const KIND: [&'static str; 2] = T::KIND;

    fn name(&self) -> &str {
        T::name(self)
    }

    fn origin(&self) -> Option<&str> {
        T::origin(self)
    }
}

/// Registered things by name, in an order that does not depend on the linker.
///
/// It keeps all that share a name, so that asking for that name is an error rather than a matter of luck.
#[derive(Clone)]
pub struct Table<T> {
    entries: BTreeMap<String, Vec<T>>,
}

impl<T: Registered> Table<T> {
    /// Adds an entry, whose name must be free.
    pub fn add(&mut self, entry: T) -> Result<()> {
        if let Some(first) = self.find(entry.name())? {
            return Err(clash(&[first, &entry]));
        }
        self.entries.insert(entry.name().into(), vec![entry]);
        Ok(())
    }

    /// The entry of this name, if there is one.
    pub fn find(&self, name: &str) -> Result<Option<&T>> {
        match self.entries.get(name).map(Vec::as_slice) {
            None => Ok(None),
            Some([entry]) => Ok(Some(entry)),
            Some(entries) => Err(clash(entries)),
        }
    }

    /// The entry of this name. The error suggests a near miss.
    pub fn get(&self, name: &str) -> Result<&T> {
        self.find(name)?
            .ok_or_else(|| Error::unknown(T::KIND[0], name, self.entries.keys().map(String::as_str)))
    }

    /// Every entry, by name.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.entries.values().flatten()
    }

    /// Checks that no two entries share a name.
    pub fn require_distinct(&self) -> Result<()> {
        for name in self.entries.keys() {
            self.find(name)?;
        }
        Ok(())
    }
}

impl<T: Registered> FromIterator<T> for Table<T> {
    fn from_iter<I: IntoIterator<Item = T>>(all: I) -> Self {
        let mut entries = BTreeMap::<String, Vec<T>>::new();
        for entry in all {
            let namesakes = entries.entry(entry.name().into()).or_default();
            namesakes.push(entry);
            namesakes.sort_by(|a, b| a.origin().cmp(&b.origin()));
        }
        Self { entries }
    }
}

fn clash<T: Registered>(namesakes: &[T]) -> Error {
    let [one, several] = T::KIND;
    let name = namesakes[0].name();
    Error::new(match (namesakes[0].origin(), namesakes[1].origin()) {
        (Some(first), Some(second)) => {
            format!("two {several} are named `{name}`: one from {first} and one from {second}")
        }
        _ => format!("the {one} `{name}` is registered {} times", namesakes.len()),
    })
}
