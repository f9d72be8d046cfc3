//! Pipelines, and their text: `a,b{key=value},fixpoint(c,d),fit(e,f)`.

use std::fmt::{self, Display};
use std::ops::Deref;
use std::str::FromStr;

use super::{Options, Position};
use crate::{Error, Result, bail, ensure};

const MAX_NESTING: usize = 16;

/// Steps to run in order. It parses from text, and prints as text that parses.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pipeline(Vec<Step>);

/// One step of a pipeline.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Step {
    /// The pass of this name, with these options.
    Pass(String, Options),
    /// These steps, again and again until they change nothing.
    Fixpoint(Pipeline),
    /// These steps as one attempt at the goal, which is repeated with a tighter aim, or given up, as needed.
    Fit(Pipeline),
}

impl Step {
    fn name(&self) -> &str {
        match self {
            Self::Pass(name, _) => name,
            Self::Fixpoint(_) => "fixpoint",
            Self::Fit(_) => "fit",
        }
    }

    fn inner_mut(&mut self) -> Option<&mut Pipeline> {
        if let Self::Fixpoint(inner) | Self::Fit(inner) = self {
            Some(inner)
        } else {
            None
        }
    }
}

impl Pipeline {
    /// The passes in order, from within groups too.
    pub fn passes(&self) -> Vec<(&str, &Options)> {
        passes(self)
    }

    /// Leaves out every pass or group whose name `keep` refuses, and every group that this empties.
    pub fn retain(&mut self, keep: &dyn Fn(&str) -> bool) {
        self.0.retain_mut(|step| {
            if let Some(inner) = step.inner_mut() {
                inner.retain(keep);
            }
            keep(step.name()) && step.inner_mut().is_none_or(|inner| !inner.is_empty())
        });
    }

    /// Adds a pass beside the first step that `position` names, and says whether there is one.
    pub(super) fn insert(&mut self, name: &str, position: &Position) -> bool {
        let anchor = position.anchor();
        let Some(index) = self.iter().position(|step| step.name() == anchor) else {
            return self
                .0
                .iter_mut()
                .filter_map(Step::inner_mut)
                .any(|inner| inner.insert(name, position));
        };
        self.0.insert(
            index + usize::from(matches!(position, Position::After(_))),
            Step::Pass(name.into(), Options::new()),
        );
        true
    }
}

/// The name of a pass, with the options that a pipeline gives it.
pub(super) type Invocation<'a> = (&'a str, &'a Options);

pub(super) fn passes(steps: &[Step]) -> Vec<Invocation<'_>> {
    let mut all = Vec::new();
    for step in steps {
        match step {
            Step::Pass(name, options) => all.push((name.as_str(), options)),
            Step::Fixpoint(inner) | Step::Fit(inner) => all.extend(passes(inner)),
        }
    }
    all
}

impl Deref for Pipeline {
    type Target = [Step];

    fn deref(&self) -> &[Step] {
        &self.0
    }
}

impl FromIterator<Step> for Pipeline {
    fn from_iter<I: IntoIterator<Item = Step>>(steps: I) -> Self {
        Self(steps.into_iter().collect())
    }
}

impl Display for Pipeline {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.iter().map(Step::to_string).collect::<Vec<_>>().join(","))
    }
}

impl Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let option = |(key, value): (&String, &String)| {
            if !value.is_empty() && value.chars().all(is_word_char) {
                format!("{key}={value}")
            } else {
                format!("{key}={}", serde_json::Value::from(value.as_str()))
            }
        };
        match self {
            Self::Pass(name, options) if options.is_empty() => f.write_str(name),
            Self::Pass(name, options) => {
                write!(
                    f,
                    "{name}{{{}}}",
                    options.iter().map(option).collect::<Vec<_>>().join(",")
                )
            }
            Self::Fixpoint(inner) | Self::Fit(inner) => write!(f, "{}({inner})", self.name()),
        }
    }
}

impl FromStr for Pipeline {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut parser = Parser { rest: text };
        let parsed = parser.pipeline(0).and_then(|pipeline| {
            ensure!(parser.rest.is_empty(), "expected `,` or the end");
            Ok(pipeline)
        });
        parsed.map_err(|error| {
            let column = text[..text.len() - parser.rest.len()].chars().count();
            error
                .within("in the pipeline")
                .with_details([format!("  {text}"), format!("  {:column$}^", "")])
        })
    }
}

fn is_word_char(c: char) -> bool {
    c.is_alphanumeric() || matches!(c, '-' | '_' | '.')
}

struct Parser<'a> {
    rest: &'a str,
}

impl<'a> Parser<'a> {
    fn eat(&mut self, token: char) -> bool {
        self.rest = self.rest.trim_start();
        self.rest
            .strip_prefix(token)
            .map(|rest| self.rest = rest.trim_start())
            .is_some()
    }

    fn take_while(&mut self, belongs: fn(char) -> bool) -> &'a str {
        let (taken, rest) = self
            .rest
            .split_at(self.rest.find(|c| !belongs(c)).unwrap_or(self.rest.len()));
        self.rest = rest;
        taken
    }

    fn pipeline(&mut self, depth: usize) -> Result<Pipeline> {
        ensure!(depth <= MAX_NESTING, "groups are nested over {MAX_NESTING} deep");
        let mut steps = Vec::new();
        self.rest = self.rest.trim_start();
        while !self.rest.is_empty() && !self.rest.starts_with(')') {
            steps.push(self.step(depth)?);
            if !self.eat(',') {
                break;
            }
        }
        Ok(Pipeline(steps))
    }

    fn step(&mut self, depth: usize) -> Result<Step> {
        let name = self.take_while(is_word_char);
        let group = match name {
            "" => bail!("expected the name of a pass"),
            "fixpoint" => Step::Fixpoint,
            "fit" => Step::Fit,
            _ if self.rest.starts_with('(') => bail!("`{name}` is not a group: those are `fixpoint` and `fit`"),
            _ => return Ok(Step::Pass(name.into(), self.options()?)),
        };
        ensure!(self.eat('('), "expected `(` and the passes of `{name}`");
        let inner = self.pipeline(depth + 1)?;
        ensure!(self.eat(')'), "expected `,` or `)`");
        Ok(group(inner))
    }

    fn options(&mut self) -> Result<Options> {
        let mut options = Options::new();
        if !self.eat('{') {
            return Ok(options);
        }
        while !self.eat('}') {
            let key = self.take_while(is_word_char);
            ensure!(!key.is_empty(), "expected the name of an option, or `}}`");
            ensure!(!options.contains_key(key), "the option `{key}` is given twice");
            options.insert(key.into(), if self.eat('=') { self.value()? } else { "true".into() });
            ensure!(self.eat(',') || self.rest.starts_with('}'), "expected `,` or `}}`");
        }
        Ok(options)
    }

    fn value(&mut self) -> Result<String> {
        if !self.rest.starts_with('"') {
            return Ok(self.take_while(|c| !matches!(c, ',' | '}')).trim_end().into());
        }
        let mut strings = serde_json::Deserializer::from_str(self.rest).into_iter();
        let Some(Ok(value)) = strings.next() else {
            bail!("the quoted value is not closed, or has a bad escape")
        };
        self.rest = &self.rest[strings.byte_offset()..];
        Ok(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prints_as_text_that_parses() {
        let pipeline: Pipeline = r#" a , b{ size = 1 MiB, fast, s="x,}" } ,fixpoint( c,fit(d), ) "#
            .parse()
            .unwrap();
        let text = pipeline.to_string();
        assert_eq!(text, r#"a,b{fast=true,s="x,}",size="1 MiB"},fixpoint(c,fit(d))"#);
        assert_eq!(text.parse(), Ok(pipeline));
    }

    #[test]
    fn an_error_points_at_its_place() {
        let error = "a,fit(b c)".parse::<Pipeline>().unwrap_err();
        assert_eq!(
            error.to_string(),
            "in the pipeline: expected `,` or `)`\n  a,fit(b c)\n          ^"
        );
        for text in [
            "a,,b",
            "a)",
            "fit",
            "a{",
            "a{k=1,k=2}",
            "a(b)",
            r#"a{k="}"#,
            &"fit(".repeat(1000),
        ] {
            assert!(text.parse::<Pipeline>().is_err(), "{text}");
        }
    }
}
