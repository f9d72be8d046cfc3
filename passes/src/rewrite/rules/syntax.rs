//! The text of patterns and conditions, which `docs/rules.md` describes.

use std::collections::BTreeSet;

use lowtide_core::ir::{Attr, Metadata, Sizes};
use lowtide_core::op::OpDef;
use lowtide_core::{Error, Result, bail, ensure};

use super::value::{Function, Value};

/// Both bound the depth of the trees, over which matching and evaluation recurse.
const MAX_NESTING: usize = 32;
const MAX_LENGTH: usize = 2000;

/// The binary operators, from those that bind least to those that bind most. `not` stands before the comparisons.
const OPERATORS: [&[&str]; 5] =
    [&["or"], &["and"], &["==", "!=", "<=", ">=", "<", ">", "in"], &["+", "-"], &["*", "/"]];
const COMPARISONS: usize = 2;

/// A variable's position among those of its rule.
pub type Var = usize;

/// Stands for a tensor.
#[derive(Clone, Debug)]
pub enum Term {
    Var(Var),
    /// A constant of one element.
    Number(Value),
    Apply(Box<Apply>),
}

#[derive(Clone, Debug)]
pub struct Apply {
    pub op: Op,
    pub operands: Vec<Term>,
    /// Stands for any further operands.
    pub rest: Option<Var>,
    pub attrs: Vec<(String, Expr)>,
    /// The result's type, for an op that has no definition to infer it.
    pub ty: Option<Expr>,
    pub fields: Option<Fields>,
}

/// What is written in braces after an op, for its new node to declare.
#[derive(Clone, Debug, Default)]
pub struct Fields {
    pub workspace: Option<Expr>,
    pub cost: Option<Expr>,
    pub may_overwrite: Option<BTreeSet<usize>>,
    pub metadata: Metadata,
}

impl Apply {
    /// Whether it has a place for exactly this many operands.
    pub fn takes(&self, operands: usize) -> bool {
        operands == self.operands.len() || (operands > self.operands.len() && self.rest.is_some())
    }

    /// All the expressions that building it evaluates.
    pub fn exprs(&self) -> impl Iterator<Item = &Expr> {
        let amounts = self.fields.iter().flat_map(|fields| fields.workspace.iter().chain(&fields.cost));
        self.attrs.iter().map(|(_, expr)| expr).chain(&self.ty).chain(amounts)
    }
}

#[derive(Clone, Debug)]
pub enum Op {
    Named(String),
    /// Stands for an op and the attributes that are not mentioned. It may be confined to one op or group.
    Var(Var, Option<String>),
}

/// Stands for an attribute, a size or a truth.
#[derive(Clone, Debug)]
pub enum Expr {
    Var(Var),
    Literal(Value),
    /// Some items, and then those of a variable.
    List(Vec<Expr>, Option<Var>),
    Call(&'static Function, Vec<Expr>),
}

pub struct Parser<'a> {
    rest: &'a str,
    nesting: usize,
    variables: &'a mut Vec<String>,
}

fn is_name_char(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

impl<'a> Parser<'a> {
    /// Reads all of `text` with `parse`, and adds the variables that are new to `variables`.
    pub fn read<T>(text: &'a str, variables: &'a mut Vec<String>, parse: fn(&mut Self) -> Result<T>) -> Result<T> {
        ensure!(text.len() <= MAX_LENGTH, "the text is over {MAX_LENGTH} bytes long");
        let mut parser = Self { rest: text, nesting: 0, variables };
        let parsed = parse(&mut parser)?;
        if parser.rest.trim().is_empty() { Ok(parsed) } else { Err(parser.unexpected("the end")) }
    }

    fn unexpected(&self, wanted: &str) -> Error {
        match self.rest.trim().chars().take(20).collect::<String>().as_str() {
            "" => Error::new(format!("expected {wanted}, found the end")),
            found => Error::new(format!("expected {wanted} at `{found}`")),
        }
    }

    fn sees(&mut self, token: &str) -> bool {
        self.rest = self.rest.trim_start();
        let runs_on = |rest: &str| token.ends_with(is_name_char) && rest.starts_with(is_name_char);
        self.rest.strip_prefix(token).is_some_and(|rest| !runs_on(rest))
    }

    fn eat(&mut self, token: &str) -> bool {
        self.sees(token).then(|| self.rest = &self.rest[token.len()..]).is_some()
    }

    fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { Err(self.unexpected(&format!("`{token}`"))) }
    }

    fn word(&mut self, wanted: &str, belongs: fn(char) -> bool) -> Result<&'a str> {
        self.rest = self.rest.trim_start();
        let (word, rest) = self.rest.split_at(self.rest.find(|c| !belongs(c)).unwrap_or(self.rest.len()));
        self.rest = rest;
        if word.is_empty() { Err(self.unexpected(wanted)) } else { Ok(word) }
    }

    /// The text up to the closing quote.
    fn quoted(&mut self) -> Result<&'a str> {
        let Some((text, rest)) = self.rest.split_once('\'') else { bail!("a quote is not closed") };
        self.rest = rest;
        Ok(text)
    }

    /// The variable whose `?` has just been read.
    fn variable(&mut self) -> Result<Var> {
        let name = self.word("the name of a variable", is_name_char)?;
        Ok(self.variables.iter().position(|known| known == name).unwrap_or_else(|| {
            self.variables.push(name.into());
            self.variables.len() - 1
        }))
    }

    fn number(&mut self) -> Option<Value> {
        self.rest = self.rest.trim_start();
        let end = self.rest.find(|c: char| !c.is_ascii_digit() && !".e+-".contains(c)).unwrap_or(self.rest.len());
        // The longest start that is a number, so that `1-2` is a difference and `1e-2` is not.
        let (length, value) = (1..=end.min(40)).rev().find_map(|length| {
            let text = &self.rest[..length];
            let value = text.parse::<i64>().map(Value::from).or_else(|_| text.parse().map(Value::float));
            Some((length, value.ok()?))
        })?;
        self.rest = &self.rest[length..];
        Some(value)
    }

    /// Items with commas between them, through `close`.
    fn items(&mut self, close: &str, mut item: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        while !self.eat(close) {
            item(self)?;
            if !self.eat(",") && !self.sees(close) {
                return Err(self.unexpected(&format!("`,` or `{close}`")));
            }
        }
        Ok(())
    }

    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.nesting += 1;
        ensure!(self.nesting <= MAX_NESTING, "the text is nested over {MAX_NESTING} deep");
        parse(self).inspect(|_| self.nesting -= 1)
    }

    fn op_name(&mut self) -> Result<String> {
        self.name("an op, a ?variable or a number")
    }

    /// Words with dots between them, or anything in quotes.
    fn name(&mut self, wanted: &str) -> Result<String> {
        if self.eat("'") {
            return self.quoted().map(String::from);
        }
        Ok(self.word(wanted, |c| is_name_char(c) || c == '.')?.into())
    }

    pub fn term(&mut self) -> Result<Term> {
        if let Some(number) = self.number() {
            return Ok(Term::Number(number));
        }
        let op = if self.eat("?") {
            let var = self.variable()?;
            if !self.sees(":") && !self.sees("(") {
                return Ok(Term::Var(var));
            }
            Op::Var(var, self.eat(":").then(|| self.op_name()).transpose()?)
        } else {
            let (is_quoted, name) = (self.sees("'"), self.op_name()?);
            if !self.sees("(") {
                return Err(self.unexpected("`(`").with_help(format!("a variable is written ?{name}")));
            }
            let is_miscased = |def: &&OpDef| !is_quoted && def.name() != name && def.name().eq_ignore_ascii_case(&name);
            if let Some(def) = OpDef::all().find(is_miscased) {
                let help = format!("did you mean `{}`? An op of your own by that name is written '{name}'", def.name());
                return Err(Error::new(format!("unknown op `{name}`")).with_help(help));
            }
            Op::Named(name)
        };
        let mut apply = Apply { op, operands: Vec::new(), rest: None, attrs: Vec::new(), ty: None, fields: None };
        self.expect("(")?;
        self.nested(|this| this.items(")", |this| this.argument(&mut apply)))?;
        apply.ty = self.eat("as").then(|| self.expr()).transpose()?;
        if self.eat("{") {
            let mut fields = Fields::default();
            self.items("}", |this| this.field(&mut fields, apply.operands.len()))?;
            apply.fields = Some(fields);
        }
        Ok(Term::Apply(apply.into()))
    }

    /// One of the fields of an op that has this many operands.
    fn field(&mut self, fields: &mut Fields, operands: usize) -> Result<()> {
        let name = self.name("a field")?;
        self.expect("=")?;
        let was_given = match (name.as_str(), name.strip_prefix("metadata.")) {
            ("workspace", _) => fields.workspace.replace(self.amount(&name)?).is_some(),
            ("cost", _) => fields.cost.replace(self.amount(&name)?).is_some(),
            ("may_overwrite", _) => fields.may_overwrite.replace(self.slots(operands)?).is_some(),
            (_, Some(key)) => {
                self.expect("'")?;
                fields.metadata.insert(key.into(), self.quoted()?.into()).is_some()
            }
            _ => return Err(Error::unknown("field", &name, ["workspace", "cost", "may_overwrite", "metadata.KEY"])),
        };
        ensure!(!was_given, "the field `{name}` is given twice");
        Ok(())
    }

    fn amount(&mut self, field: &str) -> Result<Expr> {
        let expr = self.expr()?;
        if expr.variables().is_empty() {
            let amount = expr.evaluate(&[]).and_then(|value| value.amount(&Sizes::default()));
            ensure!(amount.is_some(), "`{field}` must be a number, and not negative");
        }
        Ok(expr)
    }

    fn slots(&mut self, operands: usize) -> Result<BTreeSet<usize>> {
        let expr = self.expr()?;
        let numbers = if expr.variables().is_empty() { expr.evaluate(&[]).and_then(|list| list.ints()) } else { None };
        let slot = |number| usize::try_from(number).ok().filter(|&slot| slot < operands);
        let slots = numbers.and_then(|numbers| numbers.into_iter().map(slot).collect());
        slots.ok_or_else(|| {
            Error::new("`may_overwrite` must list positions of the op's operands").with_help("the first is [0]")
        })
    }

    fn argument(&mut self, apply: &mut Apply) -> Result<()> {
        let start = self.rest;
        if let (Ok(name), true) = (self.word("", is_name_char), self.eat("=")) {
            ensure!(apply.attrs.iter().all(|(other, _)| other != name), "the attribute `{name}` is given twice");
            apply.attrs.push((name.into(), self.expr()?));
            return Ok(());
        }
        self.rest = start;
        ensure!(apply.rest.is_none() && apply.attrs.is_empty(), "operands go first, then ?rest.., then attributes");
        match self.term()? {
            Term::Var(var) if self.eat("..") => apply.rest = Some(var),
            term => apply.operands.push(term),
        }
        Ok(())
    }

    pub fn expr(&mut self) -> Result<Expr> {
        self.nested(|this| this.binary(0))
    }

    fn binary(&mut self, level: usize) -> Result<Expr> {
        let Some(operators) = OPERATORS.get(level) else { return self.indexed() };
        if level == COMPARISONS && self.eat("not") {
            return call("not", vec![self.nested(|this| this.binary(level))?]);
        }
        let mut left = self.binary(level + 1)?;
        while let Some(operator) = operators.iter().find(|operator| self.eat(operator)) {
            left = call(operator, vec![left, self.binary(level + 1)?])?;
        }
        Ok(left)
    }

    fn indexed(&mut self) -> Result<Expr> {
        let mut expr = self.atom()?;
        while self.eat("[") {
            expr = call("[]", vec![expr, self.expr()?])?;
            self.expect("]")?;
        }
        Ok(expr)
    }

    fn atom(&mut self) -> Result<Expr> {
        let (mut items, mut rest) = (Vec::new(), None);
        if let Some(number) = self.number() {
            Ok(Expr::Literal(number))
        } else if self.eat("?") {
            self.variable().map(Expr::Var)
        } else if self.eat("'") {
            Ok(Expr::Literal(self.quoted()?.into()))
        } else if self.eat("-") {
            call("-", vec![Expr::Literal(0.into()), self.nested(Self::indexed)?])
        } else if self.eat("(") {
            self.expr().and_then(|inner| self.expect(")").map(|()| inner))
        } else if self.eat("[") {
            self.items("]", |this| {
                ensure!(rest.is_none(), "?rest.. goes last in a list");
                match this.expr()? {
                    Expr::Var(var) if this.eat("..") => rest = Some(var),
                    item => items.push(item),
                }
                Ok(())
            })?;
            Ok(Expr::List(items, rest))
        } else {
            let name = self.word("a value", is_name_char)?;
            if let Ok(truth) = name.parse() {
                return Ok(Expr::Literal(Value::Other(Attr::Bool(truth))));
            } else if !self.eat("(") {
                let help = format!("a variable is written ?{name}, and text '{name}'");
                return Err(Error::new(format!("`{name}` is not a value")).with_help(help));
            }
            self.items(")", |this| this.expr().map(|argument| items.push(argument)))?;
            call(name, items)
        }
    }
}

fn call(name: &str, arguments: Vec<Expr>) -> Result<Expr> {
    Ok(Expr::Call(Function::named(name, arguments.len())?, arguments))
}

impl Term {
    /// This term and those within it, outer ones first.
    pub fn parts(&self) -> Vec<&Self> {
        let inner = if let Self::Apply(apply) = self { &apply.operands[..] } else { &[] };
        [self].into_iter().chain(inner.iter().flat_map(Self::parts)).collect()
    }

    /// The ops that it applies, outer ones first.
    pub fn applies(&self) -> impl Iterator<Item = &Apply> {
        self.parts().into_iter().filter_map(|term| if let Self::Apply(apply) = term { Some(&**apply) } else { None })
    }
}

impl Expr {
    /// Its variables, each with whether matching this as a pattern can bind it.
    pub fn variables(&self) -> Vec<(Var, bool)> {
        match self {
            Self::Var(var) => vec![(*var, true)],
            Self::Literal(_) => Vec::new(),
            Self::List(items, rest) => {
                items.iter().flat_map(Self::variables).chain(rest.map(|var| (var, true))).collect()
            }
            Self::Call(_, arguments) => {
                arguments.iter().flat_map(Self::variables).map(|(var, _)| (var, false)).collect()
            }
        }
    }
}
