//! Rules as a file spells them, and how they become checked [`Rule`]s.

use lowtide_core::op::OpDef;
use lowtide_core::units::parse_bytes;
use lowtide_core::{Error, Result, ensure};
use serde::Deserialize;

use super::ast::{OpPattern, Pattern, Variables};
use super::parser::{parse_expr, parse_pattern};
use super::scope::RuleScope;
use super::value::RuleValue;
use super::{Condition, ELEMENTWISE, Groups, Rule};

/// A rule as a file spells it.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename = "Rule", deny_unknown_fields)]
pub struct RuleText {
    name: String,
    from: String,
    to: String,
    #[serde(default)]
    when: Vec<String>,
    #[serde(default)]
    both_ways: bool,
    #[serde(default)]
    reorders: bool,
    #[serde(default)]
    force: bool,
}

/// What is wrong with a rule, and where.
#[derive(Debug)]
#[non_exhaustive]
pub struct RuleFault {
    /// The rule's position in its file.
    pub rule: usize,
    /// The field at fault.
    pub field: &'static str,
    /// The position in that field, if it is a list.
    pub item: Option<usize>,
    /// The cause.
    pub error: Error,
}

/// Parses and checks the rules of a file, and gives each of their directions.
pub fn parse_rules(texts: &[RuleText], groups: &Groups, predefined: &Variables) -> Result<Vec<Rule>, RuleFault> {
    let mut rules = Vec::new();
    for (position, text) in texts.iter().enumerate() {
        let reader = RuleReader {
            text,
            position,
            groups,
            variables: predefined.clone(),
        };
        if texts[..position].iter().any(|earlier| earlier.name == text.name) {
            return Err(reader.fault("name", Error::new(format!("two rules are named `{}`", text.name))));
        }
        rules.extend(reader.directions()?);
    }
    Ok(rules)
}

/// The value of an option: a size such as `1MiB`, a constant as rules spell it, or else text.
pub fn parse_option(text: &str) -> RuleValue {
    if text.ends_with('B')
        && let Ok(bytes) = parse_bytes(text)
        && let Ok(bytes) = i64::try_from(bytes)
    {
        return bytes.into();
    }
    let expr = parse_expr(text, &mut Variables::default()).ok();
    expr.and_then(|expr| expr.constant_value())
        .unwrap_or_else(|| text.into())
}

/// Reads one rule of a file.
struct RuleReader<'a> {
    text: &'a RuleText,
    position: usize,
    groups: &'a Groups,
    variables: Variables,
}

/// A parsed `from` or `to`.
struct Side {
    field: &'static str,
    pattern: Pattern,
}

impl RuleReader<'_> {
    fn directions(mut self) -> Result<Vec<Rule>, RuleFault> {
        let text = self.text;
        let from = self.side("from", &text.from)?;
        let to = self.side("to", &text.to)?;
        let when = self.conditions()?;
        if text.force && text.both_ways {
            return Err(self.fault("force", Error::new("a forced rule cannot go both ways")));
        }
        if !text.both_ways && from.pattern.nodes().iter().any(|node| node.fields.is_some()) {
            return Err(self.fault(
                "from",
                Error::new("fields in braces are for new nodes, and so belong in `to`"),
            ));
        }
        let mut rules = vec![self.direction(&from, &to, &when)?];
        if text.both_ways {
            rules.push(self.direction(&to, &from, &when)?);
        }
        Ok(rules)
    }

    fn side(&mut self, field: &'static str, text: &str) -> Result<Side, RuleFault> {
        let pattern = parse_pattern(text, &mut self.variables).map_err(|error| self.fault(field, error))?;
        check_names(&pattern, self.groups).map_err(|error| self.fault(field, error))?;
        Ok(Side { field, pattern })
    }

    fn conditions(&mut self) -> Result<Vec<Condition>, RuleFault> {
        let mut conditions = Vec::new();
        for (item, text) in self.text.when.iter().enumerate() {
            let expr = parse_expr(text, &mut self.variables).map_err(|error| self.condition_fault(item, error))?;
            conditions.push(Condition {
                text: text.clone(),
                expr,
            });
        }
        Ok(conditions)
    }

    fn direction(&self, from: &Side, to: &Side, when: &[Condition]) -> Result<Rule, RuleFault> {
        let Pattern::Node(root) = &from.pattern else {
            return Err(self.fault(from.field, Error::new("a pattern must start with an op")));
        };
        let scope = RuleScope::of(&from.pattern, &self.variables).map_err(|error| self.fault(from.field, error))?;
        scope
            .check_replacement(&to.pattern)
            .map_err(|error| self.fault(to.field, error))?;
        for (item, condition) in when.iter().enumerate() {
            scope
                .check_expr(&condition.expr)
                .map_err(|error| self.condition_fault(item, error))?;
        }
        Ok(Rule {
            name: self.text.name.clone(),
            from: root.as_ref().clone(),
            to: to.pattern.clone(),
            when: when.to_vec(),
            reorders: self.text.reorders,
            is_forced: self.text.force,
            variables: self.variables.clone(),
        })
    }

    fn fault(&self, field: &'static str, error: Error) -> RuleFault {
        RuleFault {
            rule: self.position,
            field,
            item: None,
            error,
        }
    }

    fn condition_fault(&self, item: usize, error: Error) -> RuleFault {
        RuleFault {
            item: Some(item),
            ..self.fault("when", error)
        }
    }
}

/// Catches misspelt groups and attributes. An op with no definition may have any name and attributes.
fn check_names(pattern: &Pattern, groups: &Groups) -> Result<()> {
    for node in pattern.nodes() {
        let (OpPattern::Named(name) | OpPattern::Var { among: Some(name), .. }) = &node.op else {
            continue;
        };
        if let Some(def) = OpDef::named(name)? {
            if let Some((attr, _)) = node.attrs.iter().find(|(attr, _)| def.attr_kind(attr).is_none()) {
                return Err(Error::unknown("attribute", attr, def.attr_names()).within(name));
            }
        } else if node.op.var().is_some() && !groups.contains_key(name) && name != ELEMENTWISE {
            // With a dot, it is an op of the user's own.
            let known = groups.keys().map(String::as_str).chain([ELEMENTWISE]);
            ensure!(name.contains('.'), "{}", Error::unknown("group", name, known));
        }
    }
    Ok(())
}
