//! The one error type: a cause, and advice where there is some.

use std::fmt::{self, Display};

/// A result whose error is lowtide's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in words meant for the user.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    message: String,
    help: Option<String>,
}

impl Error {
    /// An error with this cause.
    pub fn new(message: impl Display) -> Self {
        Self { message: message.to_string(), help: None }
    }

    /// An error about a name that is not among `known`. It suggests a near miss, or lists a short `known`.
    pub fn unknown<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        let mut known: Vec<&str> = known.into_iter().collect();
        known.sort_unstable();
        let distance = |other: &str| strsim::osa_distance(&name.to_lowercase(), &other.to_lowercase());
        let tolerance = (name.len() + 1) / 3;
        let near = known.iter().filter(|other| other.len().abs_diff(name.len()) <= tolerance);
        let error = Self::new(format!("unknown {what} `{name}`"));
        match near.min_by_key(|other| distance(other)) {
            Some(nearest) if distance(nearest) <= tolerance => error.with_help(format!("did you mean `{nearest}`?")),
            _ if (1..=20).contains(&known.len()) => error.with_help(format!("expected one of: {}", known.join(", "))),
            _ => error,
        }
    }

    /// The error for a panic that was caught.
    #[doc(hidden)]
    pub fn of_panic(panic: &(dyn std::any::Any + Send)) -> Self {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Self::new(text.unwrap_or("no message")).within("panicked")
    }

    /// Adds advice on how to mend the fault.
    #[must_use]
    pub fn with_help(mut self, help: impl Display) -> Self {
        self.help = Some(help.to_string());
        self
    }

    /// Says where the fault is, in front of its cause.
    #[must_use]
    pub fn within(mut self, place: impl Display) -> Self {
        self.message = format!("{place}: {}", self.message);
        self
    }

    /// The cause, without the advice.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The advice, if any.
    pub fn help(&self) -> Option<&str> {
        self.help.as_deref()
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message)?;
        self.help.iter().try_for_each(|help| write!(f, "\nhelp: {help}"))
    }
}

impl std::error::Error for Error {}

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
