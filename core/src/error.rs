//! The one error type: a cause, and what helps to mend it.

use std::fmt::{self, Display};

use crate::check::Finding;

/// A result whose error is lowtide's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The longest list of names that advice spells out.
const MAX_LISTED: usize = 20;

/// What went wrong, in words meant for the user.
///
/// Each part is one line. A line break within a part is the user's text, such as a name, which a terminal must not obey.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Box<Parts>);

/// What sort of thing went wrong, for a program to tell errors apart.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An input or a request is malformed, or beyond what lowtide serves.
    #[default]
    Invalid,
    /// Nothing has the name that was asked for.
    UnknownName,
    /// The system failed to read, write or start something.
    Io(std::io::ErrorKind),
    /// The checker said no.
    Finding(Finding),
    /// A pass or a plugin panicked.
    Panic,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Parts {
    kind: ErrorKind,
    message: String,
    details: Vec<String>,
    help: Option<String>,
    suggestion: Option<String>,
    notes: Vec<String>,
    others: Vec<Error>,
}

impl Error {
    /// An error with this cause.
    pub fn new(message: impl Display) -> Self {
        Self(Box::new(Parts {
            message: message.to_string(),
            ..Parts::default()
        }))
    }

    /// An error about a name that is not among `known`. It suggests a near miss, or lists a short `known`.
    pub fn unknown<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        let mut known: Vec<&str> = known.into_iter().collect();
        known.sort_unstable();
        let error = Self::new(format!("unknown {what} `{name}`"))
            .of_kind(ErrorKind::UnknownName)
            .suggesting(name, known.iter().copied());
        if error.suggestion().is_none() && (1..=MAX_LISTED).contains(&known.len()) {
            return error.with_help(format!("expected one of: {}", known.join(", ")));
        }
        error
    }

    /// The error for a panic that was caught.
    #[doc(hidden)]
    pub fn of_panic(panic: &(dyn std::any::Any + Send)) -> Self {
        let text = panic
            .downcast_ref::<String>()
            .map(String::as_str)
            .or(panic.downcast_ref::<&str>().copied());
        Self::new(text.unwrap_or("no message"))
            .within("panicked")
            .of_kind(ErrorKind::Panic)
    }

    /// Says what sort of error it is.
    #[must_use]
    pub(crate) fn of_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind = kind;
        self
    }

    /// Suggests the one of `known` that `name` is a near miss for, if there is one.
    #[must_use]
    pub fn suggesting<'a>(mut self, name: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        let distance = |other: &str| strsim::osa_distance(&name.to_lowercase(), &other.to_lowercase());
        let tolerance = (name.len() + 1) / 3;
        let candidates = known
            .into_iter()
            .filter(|other| other.len().abs_diff(name.len()) <= tolerance);
        if let Some((nearness, nearest)) = candidates.map(|other| (distance(other), other)).min()
            && nearness <= tolerance
        {
            self.0.help = Some(format!("did you mean `{nearest}`?"));
            self.0.suggestion = Some(nearest.into());
        }
        self
    }

    /// Adds advice on how to mend the fault.
    #[must_use]
    pub fn with_help(mut self, help: impl Display) -> Self {
        self.0.help = Some(help.to_string());
        self
    }

    /// Adds lines that stand under the cause, such as an excerpt of a file.
    #[must_use]
    pub fn with_details(mut self, lines: impl IntoIterator<Item = impl Display>) -> Self {
        self.0.details.extend(lines.into_iter().map(|line| line.to_string()));
        self
    }

    /// Adds a line that comes last.
    #[must_use]
    pub fn with_note(mut self, note: impl Display) -> Self {
        self.0.notes.push(note.to_string());
        self
    }

    /// Puts the cause in other words, and keeps all else.
    #[doc(hidden)]
    #[must_use]
    pub fn reworded(mut self, words: impl FnOnce(&str) -> String) -> Self {
        self.0.message = words(&self.0.message);
        self
    }

    /// Says where the fault is, in front of its cause.
    #[must_use]
    pub fn within(mut self, place: impl Display) -> Self {
        for other in &mut self.0.others {
            other.0.message = format!("{place}: {}", other.0.message);
        }
        self.reworded(|cause| format!("{place}: {cause}"))
    }

    /// Adds a further fault of the same input, which does not follow from this one.
    #[must_use]
    pub fn and(mut self, mut other: Self) -> Self {
        let rest = std::mem::take(&mut other.0.others);
        self.0.others.push(other);
        self.0.others.extend(rest);
        self
    }

    /// The further faults that were found with it.
    pub fn others(&self) -> &[Self] {
        &self.0.others
    }

    /// What sort of error it is.
    pub fn kind(&self) -> &ErrorKind {
        &self.0.kind
    }

    /// The cause, without the advice.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The advice, if any.
    pub fn help(&self) -> Option<&str> {
        self.0.help.as_deref()
    }

    /// The lines that stand under the cause.
    pub fn details(&self) -> &[String] {
        &self.0.details
    }

    /// The lines that come last.
    pub fn notes(&self) -> &[String] {
        &self.0.notes
    }

    /// The name that was probably meant, where the error is about an unknown one.
    pub fn suggestion(&self) -> Option<&str> {
        self.0.suggestion.as_deref()
    }

    /// All that it says, line by line.
    pub fn lines(&self) -> Vec<String> {
        let mut lines = vec![self.0.message.clone()];
        lines.extend_from_slice(&self.0.details);
        if let Some(help) = &self.0.help {
            lines.push(format!("help: {help}"));
        }
        lines.extend(self.0.notes.iter().map(|note| format!("note: {note}")));
        lines.extend(self.0.others.iter().flat_map(Self::lines));
        lines
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.lines().join("\n"))
    }
}

impl std::error::Error for Error {}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::new(&error).of_kind(ErrorKind::Io(error.kind()))
    }
}

/// Returns an [`Error`] with a formatted message.
#[macro_export]
macro_rules! bail {
    ($($message:tt)+) => { return Err($crate::Error::new(format_args!($($message)+)).into()) };
}

/// Returns an [`Error`] with a formatted message unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            $crate::bail!($($message)+);
        }
    };
}
