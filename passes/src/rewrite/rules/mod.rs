//! The rule language, which `docs/rules.md` describes.
//!
//! A rule goes from [`text`] through the [`parser`] to an [`ast`], whose variables [`scope`] checks. When it is matched,
//! its variables stand for [`value`]s, over which its expressions are evaluated ([`eval`]).

mod ast;
mod eval;
mod parser;
mod scanner;
mod scope;
mod text;
mod value;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Index;

use ast::Variables;
pub(super) use ast::{Expr, Fields, NodePattern, OpPattern, Pattern};
use lowtide_core::ir::Id;
use lowtide_core::{Error, Result};
use serde::Deserialize;
pub use text::{RuleFault, RuleText};
pub(super) use value::{RuleValue, Subst};

use super::ids::{RuleId, Var};

/// The text of the built-in rules, which is a rule file like any other.
const BUILT_IN_RULES: &str = include_str!("../built_in.ron");

/// The group that every file has.
const ELEMENTWISE: &str = "elementwise";

/// The names of the ops in each group.
type Groups = BTreeMap<String, Vec<String>>;

/// One direction of a rule. A rule that goes both ways becomes two neighbours with one name.
#[derive(Clone)]
pub struct Rule {
    pub name: String,
    pub from: NodePattern,
    pub to: Pattern,
    pub when: Vec<Condition>,
    /// Whether floats may round differently.
    pub reorders: bool,
    /// Whether it is applied wherever it matches, whatever that does to the peak and the cost.
    pub is_forced: bool,
    pub variables: Variables,
}

#[derive(Clone)]
pub struct Condition {
    pub text: String,
    expr: Expr,
}

impl Condition {
    /// Whether it holds, unless that depends on the sizes or it has no value.
    pub fn holds(&self, subst: &Subst) -> Option<bool> {
        self.expr.evaluate(subst)?.truth()
    }
}

/// Rules that have been checked and are ready to apply.
#[derive(Clone)]
pub struct Rules {
    rules: Vec<Rule>,
    groups: Groups,
    /// The values of the file's options, in the order of their variables.
    options: Vec<RuleValue>,
}

impl Rules {
    /// Checks the rules of a file that has these groups of ops and these options, with their values as text.
    pub fn new(
        texts: &[RuleText],
        groups: &BTreeMap<String, Vec<String>>,
        options: &BTreeMap<String, String>,
    ) -> Result<Self, RuleFault> {
        Ok(Self {
            rules: text::parse_rules(texts, groups, &Variables::predefined(options.keys()))?,
            groups: groups.clone(),
            options: options.values().map(|value| text::parse_option(value)).collect(),
        })
    }

    /// The rules of the `rewrite` pass.
    pub fn built_in() -> Result<Self> {
        #[derive(Deserialize)]
        #[serde(rename = "Rules")]
        struct BuiltInFile {
            groups: Groups,
            rules: Vec<RuleText>,
        }
        let file: BuiltInFile = ron::from_str(BUILT_IN_RULES).map_err(Error::new)?;
        Self::new(&file.rules, &file.groups, &BTreeMap::new()).map_err(|fault| fault.error)
    }

    /// Leaves out the rules in a list of names with commas or spaces between them.
    pub fn without(mut self, names: &str) -> Result<Self> {
        let names: Vec<_> = names.split([',', ' ']).filter(|name| !name.is_empty()).collect();
        let known: Vec<_> = self.rules.iter().map(|rule| rule.name.as_str()).collect();
        if let Some(name) = names.iter().find(|name| !known.contains(name)) {
            return Err(Error::unknown("rule", name, known));
        }
        self.rules.retain(|rule| !names.contains(&rule.name.as_str()));
        Ok(self)
    }

    /// Leaves out the rules that reorder floating-point arithmetic. The others get new ids.
    pub(super) fn drop_reordering(&mut self) {
        self.rules.retain(|rule| !rule.reorders);
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (RuleId, &Rule)> {
        self.rules
            .iter()
            .enumerate()
            .map(|(index, rule)| (RuleId::from_index(index), rule))
    }

    /// The rules as the file has them: each with its one or two directions.
    pub(super) fn directions(&self) -> impl Iterator<Item = &[Rule]> {
        self.rules.chunk_by(|a, b| a.name == b.name)
    }

    /// These groups and options with just one rule, and that rule's id.
    pub(super) fn with_only(&self, rule: &Rule) -> (Self, RuleId) {
        let alone = Self {
            rules: vec![rule.clone()],
            groups: self.groups.clone(),
            options: self.options.clone(),
        };
        (alone, RuleId::from_index(0))
    }

    /// The names of these rules, for a remark.
    pub(super) fn names(&self, rules: &BTreeSet<RuleId>) -> String {
        let mut names: Vec<_> = rules.iter().map(|&id| self[id].name.as_str()).collect();
        names.dedup();
        names.join(", ")
    }

    /// The substitution for a rule in which only the options are bound.
    pub(super) fn initial_subst(&self, id: RuleId) -> Subst {
        let mut subst = Subst::unbound(self[id].variables.count());
        for (position, value) in self.options.iter().enumerate() {
            subst.set(Var::from_index(Var::OUT.index() + 1 + position), value.clone());
        }
        subst
    }

    /// The ops for which some rule's `from` has a place.
    pub(super) fn mentioned_ops(&self) -> MentionedOps<'_> {
        let mut ops = MentionedOps::default();
        for pattern in self.rules.iter().flat_map(|rule| rule.from.nodes()) {
            match &pattern.op {
                OpPattern::Var { among: None, .. } => ops.has_all = true,
                OpPattern::Var { among: Some(name), .. } if self.groups.contains_key(name) => {
                    ops.names.extend(self.groups[name].iter().map(String::as_str));
                }
                OpPattern::Var { among: Some(name), .. } if name == ELEMENTWISE => ops.has_elementwise = true,
                OpPattern::Var { among: Some(name), .. } | OpPattern::Named(name) => {
                    ops.names.insert(name);
                }
            }
        }
        ops
    }

    /// Whether the op of a pattern stands for the op of this name.
    pub(super) fn admits(&self, pattern: &OpPattern, op: &str, is_elementwise: bool) -> bool {
        match pattern {
            OpPattern::Named(name) => name == op,
            OpPattern::Var { among: None, .. } => true,
            OpPattern::Var { among: Some(name), .. } => match self.groups.get(name) {
                Some(members) => members.iter().any(|member| member == op),
                None => name == op || (name == ELEMENTWISE && is_elementwise),
            },
        }
    }
}

/// A set of ops.
#[derive(Default)]
pub(super) struct MentionedOps<'a> {
    names: BTreeSet<&'a str>,
    has_elementwise: bool,
    has_all: bool,
}

impl MentionedOps<'_> {
    pub fn contains(&self, op: &str, is_elementwise: bool) -> bool {
        self.has_all || (self.has_elementwise && is_elementwise) || self.names.contains(op)
    }
}

impl Index<RuleId> for Rules {
    type Output = Rule;

    fn index(&self, id: RuleId) -> &Rule {
        &self.rules[id.index()]
    }
}
