//! Rule files: their schema, and the checks that turn one into [`Rules`].

pub(super) mod syntax;
pub(super) mod value;

use std::collections::{BTreeMap, BTreeSet};

use lowtide_core::op::OpDef;
use lowtide_core::{Error, Result, bail, ensure};
use serde::Deserialize;
use syntax::{Expr, Op, Parser, Term, Var};

/// The text of the built-in rules, which is a rule file like any other.
const BUILT_IN_RULES: &str = include_str!("../built_in.ron");

/// The variable that stands for the whole match. The file's options follow it.
pub(super) const OUT: Var = 0;

/// The group that every file has.
const ELEMENTWISE: &str = "elementwise";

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

/// One direction of a rule.
#[derive(Clone)]
pub(super) struct Rule {
    pub name: String,
    pub from: Term,
    pub to: Term,
    pub when: Vec<Condition>,
    pub reorders: bool,
    /// Whether it is applied wherever it matches, whatever that does to the peak and the cost.
    pub is_forced: bool,
    pub variables: Vec<String>,
}

#[derive(Clone)]
pub(super) struct Condition {
    pub text: String,
    pub expr: Expr,
}

/// Rules that have been checked and are ready to apply.
#[derive(Clone)]
pub struct Rules {
    pub(super) rules: Vec<Rule>,
    pub(super) groups: BTreeMap<String, Vec<String>>,
    /// The values of the file's options, in the order of their variables.
    pub(super) options: Vec<value::Value>,
}

impl Rules {
    /// Checks the rules of a file that has these groups of ops and these options, with their values as text.
    pub fn new(
        texts: &[RuleText],
        groups: &BTreeMap<String, Vec<String>>,
        options: &BTreeMap<String, String>,
    ) -> Result<Self, RuleFault> {
        let given: Vec<_> =
            ["out".into()].into_iter().chain(options.keys().map(|name| name.replace('-', "_"))).collect();
        let mut rules = Vec::new();
        for (rule, text) in texts.iter().enumerate() {
            let fault = |(field, item, error)| RuleFault { rule, field, item, error };
            if texts[..rule].iter().any(|earlier| earlier.name == text.name) {
                return Err(fault(("name", None, Error::new(format!("two rules are named `{}`", text.name)))));
            }
            rules.extend(text.parse(&given, groups).map_err(fault)?);
        }
        Ok(Self { rules, groups: groups.clone(), options: options.values().map(|text| option_value(text)).collect() })
    }

    /// The rules of the `rewrite` pass.
    pub fn built_in() -> Result<Self> {
        #[derive(Deserialize)]
        struct Rules {
            groups: BTreeMap<String, Vec<String>>,
            rules: Vec<RuleText>,
        }
        let file: Rules = ron::from_str(BUILT_IN_RULES).map_err(Error::new)?;
        Self::new(&file.rules, &file.groups, &BTreeMap::new()).map_err(|fault| fault.error)
    }

    /// Leaves out the rules in a list of names with commas or spaces between them.
    pub fn without(mut self, names: &str) -> Result<Self> {
        let names: Vec<_> = names.split([',', ' ']).filter(|name| !name.is_empty()).collect();
        let known = || self.rules.iter().map(|rule| rule.name.as_str());
        if let Some(name) = names.iter().find(|&&name| known().all(|other| other != name)) {
            return Err(Error::unknown("rule", name, known()));
        }
        self.rules.retain(|rule| !names.contains(&rule.name.as_str()));
        Ok(self)
    }

    /// The names of the rules at these positions, for a remark.
    pub(super) fn names(&self, rules: &BTreeSet<usize>) -> String {
        let mut names: Vec<_> = rules.iter().map(|&rule| self.rules[rule].name.as_str()).collect();
        names.dedup();
        names.join(", ")
    }

    /// Whether some pattern has a place for the op of this name.
    pub(super) fn mentions(&self, op: &str, is_elementwise: bool) -> bool {
        self.rules.iter().flat_map(|rule| rule.from.applies()).any(|apply| self.admits(&apply.op, op, is_elementwise))
    }

    /// Whether the op of a pattern stands for the op of this name.
    pub(super) fn admits(&self, pattern: &Op, op: &str, is_elementwise: bool) -> bool {
        match pattern {
            Op::Named(name) => name == op,
            Op::Var(_, None) => true,
            Op::Var(_, Some(name)) => match self.groups.get(name) {
                Some(members) => members.iter().any(|member| member == op),
                None => name == op || (name == ELEMENTWISE && is_elementwise),
            },
        }
    }
}

/// A size, a constant as rules spell it, or else text.
fn option_value(text: &str) -> value::Value {
    let size = lowtide_core::units::parse_bytes(text).ok().filter(|_| text.ends_with('B'));
    let size = size.and_then(|bytes| i64::try_from(bytes).ok()).map(Into::into);
    let constant = Parser::read(text, &mut Vec::new(), Parser::expr).ok().filter(|expr| expr.variables().is_empty());
    size.or_else(|| constant?.evaluate(&[])).unwrap_or_else(|| text.into())
}

type Misplaced = (&'static str, Option<usize>, Error);

impl RuleText {
    fn parse(&self, given: &[String], groups: &BTreeMap<String, Vec<String>>) -> Result<Vec<Rule>, Misplaced> {
        let mut variables = given.to_vec();
        let mut side = |field, text| {
            let term = Parser::read(text, &mut variables, Parser::term);
            term.and_then(|term| check_ops(&term, groups).map(|()| (field, term))).map_err(|error| (field, None, error))
        };
        let (from, to) = (side("from", &self.from)?, side("to", &self.to)?);
        let mut when = Vec::new();
        for (item, text) in self.when.iter().enumerate() {
            let expr = Parser::read(text, &mut variables, Parser::expr).map_err(|error| ("when", Some(item), error))?;
            when.push(Condition { text: text.clone(), expr });
        }
        if self.force && self.both_ways {
            return Err(("force", None, Error::new("a forced rule cannot go both ways")));
        }
        if !self.both_ways && from.1.applies().any(|apply| apply.fields.is_some()) {
            return Err(("from", None, Error::new("fields in braces are for new nodes, and so belong in `to`")));
        }
        let direction = |((from_field, from), (to_field, to)): (&(&'static str, Term), &(&'static str, Term))| {
            let mut scope = Scope { names: &variables, roles: vec![None; variables.len()], given: given.len() };
            scope.roles[..given.len()].fill(Some(ATTRIBUTE));
            scope.roles[OUT] = Some(TENSOR);
            scope.bind(from).map_err(|error| (*from_field, None, error))?;
            scope.read_term(to).map_err(|error| (*to_field, None, error))?;
            for (item, condition) in when.iter().enumerate() {
                scope.read(&condition.expr).map_err(|error| ("when", Some(item), error))?;
            }
            let (name, from, to) = (self.name.clone(), from.clone(), to.clone());
            Ok(Rule {
                name,
                from,
                to,
                when: when.clone(),
                reorders: self.reorders,
                is_forced: self.force,
                variables: variables.clone(),
            })
        };
        [(&from, &to)].into_iter().chain(self.both_ways.then_some((&to, &from))).map(direction).collect()
    }
}

/// Catches misspelt groups and attributes. An op with no definition may have any name and attributes.
fn check_ops(term: &Term, groups: &BTreeMap<String, Vec<String>>) -> Result<()> {
    for apply in term.applies() {
        let (Op::Named(name) | Op::Var(_, Some(name))) = &apply.op else { continue };
        if let Some(def) = OpDef::named(name)? {
            if let Some((attr, _)) = apply.attrs.iter().find(|(attr, _)| def.attr_kind(attr).is_none()) {
                return Err(Error::unknown("attribute", attr, def.attr_names()).within(name));
            }
        } else if matches!(apply.op, Op::Var(..)) && !groups.contains_key(name) && name != ELEMENTWISE {
            let known = groups.keys().map(String::as_str).chain([ELEMENTWISE]);
            ensure!(name.contains('.'), "{}", Error::unknown("group", name, known));
        }
    }
    Ok(())
}

/// What a variable stands for, in the words of error messages.
type Role = &'static str;

const TENSOR: Role = "a tensor";
const OPERANDS: Role = "further operands";
const OP: Role = "an op";
const ATTRIBUTE: Role = "an attribute";

/// The variables that a pattern binds.
struct Scope<'a> {
    names: &'a [String],
    roles: Vec<Option<Role>>,
    /// How many have their values from outside the pattern.
    given: usize,
}

/// The variables of a term, apart from those in its attributes.
fn roles(term: &Term) -> Vec<(Var, Role)> {
    let tensors = term.parts().into_iter().filter_map(|part| if let Term::Var(var) = part { Some(*var) } else { None });
    let ops = term.applies().filter_map(|apply| if let Op::Var(var, _) = apply.op { Some((var, OP)) } else { None });
    let rests = term.applies().filter_map(|apply| Some((apply.rest?, OPERANDS)));
    tensors.map(|var| (var, TENSOR)).chain(ops).chain(rests).collect()
}

impl Scope<'_> {
    fn bind(&mut self, pattern: &Term) -> Result<()> {
        ensure!(matches!(pattern, Term::Apply(_)), "a pattern must start with an op");
        let mut bound = roles(pattern);
        for (var, is_bindable) in pattern.applies().flat_map(|apply| &apply.attrs).flat_map(|attr| attr.1.variables()) {
            if !is_bindable && var >= self.given {
                let error = Error::new(format!("a pattern cannot compute with ?{}", self.names[var]));
                return Err(error.with_help("give the attribute a variable of its own, and compare that in `when`"));
            }
            bound.push((var, ATTRIBUTE));
        }
        for (var, role) in bound {
            ensure!(var != OUT, "?out stands for the whole match, and cannot be a part of it");
            self.roles[var].get_or_insert(role);
            self.require(var, Some(role))?;
        }
        Ok(())
    }

    fn require(&self, var: Var, wanted: Option<Role>) -> Result<()> {
        let name = &self.names[var];
        match (self.roles[var], wanted) {
            (None, _) => bail!("?{name} is not bound by the pattern"),
            (Some(role), Some(wanted)) if role != wanted => bail!("?{name} stands for {role}, and here for {wanted}"),
            _ => Ok(()),
        }
    }

    fn read(&self, expr: &Expr) -> Result<()> {
        expr.variables().into_iter().try_for_each(|(var, _)| self.require(var, None))
    }

    fn read_term(&self, term: &Term) -> Result<()> {
        for (var, role) in roles(term) {
            ensure!(var != OUT, "?out cannot be an operand of its own replacement");
            self.require(var, Some(role))?;
        }
        for (position, apply) in term.applies().enumerate() {
            apply.exprs().try_for_each(|expr| self.read(expr))?;
            if let (Op::Named(name), None, 1..) = (&apply.op, &apply.ty, position)
                && OpDef::named(name)?.is_none()
            {
                let error = Error::new(format!("`{name}` has no definition, so its type cannot be inferred"));
                return Err(error.with_help(format!("write `{name}(...) as ?x` if it has the type of ?x")));
            }
        }
        Ok(())
    }
}
