//! Parses patterns and expressions, by recursive descent.
//!
//! ```text
//! pattern  = number | ?var | op "(" argument,* ")" ["as" expr] ["{" field,* "}"]
//! op       = name | ?var [":" name]
//! argument = pattern | ?var ".." | word "=" expr
//! field    = name "=" expr
//! expr     = expr operator expr | "not" expr | "-" expr | expr "[" expr "]" | atom
//! atom     = number | ?var | 'text' | "true" | "false" | "(" expr ")" | "[" expr,* [?var ".."] "]" | word "(" expr,* ")"
//! ```

use std::collections::BTreeSet;

use lowtide_core::ir::Sizes;
use lowtide_core::op::OpDef;
use lowtide_core::{Error, Result, ensure};

use super::ast::{Expr, Fields, NodePattern, OpPattern, Pattern, Variables};
use super::eval::Function;
use super::scanner::Scanner;
use super::value::RuleValue;
use crate::rewrite::ids::Var;

/// Both bound the depth of the trees, over which matching and evaluation recurse.
const MAX_NESTING: usize = 32;
const MAX_LENGTH: usize = 2000;

/// The binary operators by precedence, from those that bind least to those that bind most.
const OPERATORS: [&[&str]; 5] = [
    &["or"],
    &["and"],
    &["==", "!=", "<=", ">=", "<", ">", "in"],
    &["+", "-"],
    &["*", "/"],
];

/// `not` applies to a whole comparison.
const PRECEDENCE_OF_NOT: usize = 2;

const WANTED_OP: &str = "an op, a ?variable or a number";

/// Parses one side of a rule, and adds the variables that are new to `variables`.
pub fn parse_pattern(text: &str, variables: &mut Variables) -> Result<Pattern> {
    let mut parser = Parser::new(text, variables)?;
    let pattern = parser.pattern()?;
    parser.finish()?;
    Ok(pattern)
}

/// Parses an expression, and adds the variables that are new to `variables`.
pub fn parse_expr(text: &str, variables: &mut Variables) -> Result<Expr> {
    let mut parser = Parser::new(text, variables)?;
    let expr = parser.expr()?;
    parser.finish()?;
    Ok(expr)
}

struct Parser<'a> {
    tokens: Scanner<'a>,
    nesting: usize,
    variables: &'a mut Variables,
}

impl<'a> Parser<'a> {
    fn new(text: &'a str, variables: &'a mut Variables) -> Result<Self> {
        ensure!(text.len() <= MAX_LENGTH, "the text is over {MAX_LENGTH} bytes long");
        Ok(Self {
            tokens: Scanner::new(text),
            nesting: 0,
            variables,
        })
    }

    fn finish(self) -> Result<()> {
        if self.tokens.is_at_end() {
            Ok(())
        } else {
            Err(self.tokens.unexpected("the end"))
        }
    }

    fn variable(&mut self) -> Result<Var> {
        self.tokens.expect("?")?;
        let name = self.tokens.word("the name of a variable")?;
        Ok(self.variables.intern(name))
    }

    /// Items with commas between them, through `close`.
    fn items(&mut self, close: &str, mut item: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        while !self.tokens.sees(close) {
            item(self)?;
            let has_comma = self.tokens.eat(",");
            if !has_comma && !self.tokens.sees(close) {
                return Err(self.tokens.unexpected(&format!("`,` or `{close}`")));
            }
        }
        self.tokens.expect(close)
    }

    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        ensure!(self.nesting < MAX_NESTING, "the text is nested over {MAX_NESTING} deep");
        self.nesting += 1;
        let parsed = parse(self);
        self.nesting -= 1;
        parsed
    }
}

/// Patterns.
impl<'a> Parser<'a> {
    fn pattern(&mut self) -> Result<Pattern> {
        if let Some(number) = self.tokens.number() {
            return Ok(Pattern::Number(number));
        }
        if !self.tokens.sees("?") {
            let op = self.named_op()?;
            return self.node(op);
        }
        let var = self.variable()?;
        if self.tokens.eat(":") {
            let among = self.tokens.name(WANTED_OP)?;
            self.node(OpPattern::Var {
                var,
                among: Some(among.into()),
            })
        } else if self.tokens.sees("(") {
            self.node(OpPattern::Var { var, among: None })
        } else {
            Ok(Pattern::Var(var))
        }
    }

    fn named_op(&mut self) -> Result<OpPattern> {
        let is_quoted = self.tokens.sees("'");
        let name = self.tokens.name(WANTED_OP)?;
        if !self.tokens.sees("(") {
            return Err(self
                .tokens
                .unexpected("`(`")
                .with_help(format!("a variable is written ?{name}")));
        }
        let differs_in_case = |def: &&OpDef| def.name() != name && def.name().eq_ignore_ascii_case(name);
        if !is_quoted && let Some(def) = OpDef::all().find(differs_in_case) {
            let help = format!(
                "did you mean `{}`? An op of your own by that name is written '{name}'",
                def.name()
            );
            return Err(Error::new(format!("unknown op `{name}`")).with_help(help));
        }
        Ok(OpPattern::Named(name.into()))
    }

    /// All that follows the op of a node pattern.
    fn node(&mut self, op: OpPattern) -> Result<Pattern> {
        let mut node = NodePattern::new(op);
        self.tokens.expect("(")?;
        self.nested(|this| this.items(")", |this| this.argument(&mut node)))?;
        if self.tokens.eat("as") {
            node.ty = Some(self.expr()?);
        }
        if self.tokens.eat("{") {
            let mut fields = Fields::default();
            self.items("}", |this| this.field(&mut fields, node.operands.len()))?;
            node.fields = Some(fields);
        }
        Ok(Pattern::Node(node.into()))
    }

    fn argument(&mut self, node: &mut NodePattern) -> Result<()> {
        if let Some(name) = self.attr_name() {
            ensure!(!node.mentions_attr(name), "the attribute `{name}` is given twice");
            let expr = self.expr()?;
            node.attrs.push((name.into(), expr));
            return Ok(());
        }
        ensure!(
            node.rest.is_none() && node.attrs.is_empty(),
            "operands go first, then ?rest.., then attributes"
        );
        match self.pattern()? {
            Pattern::Var(var) if self.tokens.sees("..") => {
                self.tokens.expect("..")?;
                node.rest = Some(var);
            }
            operand => node.operands.push(operand),
        }
        Ok(())
    }

    /// Reads `name=` if that is next.
    fn attr_name(&mut self) -> Option<&'a str> {
        let mut ahead = self.tokens.clone();
        let name = ahead.word("an attribute").ok()?;
        ahead.expect("=").ok()?;
        self.tokens = ahead;
        Some(name)
    }

    /// One of the fields of an op that has this many operands.
    fn field(&mut self, fields: &mut Fields, operands: usize) -> Result<()> {
        let name = self.tokens.name("a field")?;
        self.tokens.expect("=")?;
        let was_given;
        if name == "workspace" {
            was_given = fields.workspace.is_some();
            fields.workspace = Some(self.amount(name)?);
        } else if name == "cost" {
            was_given = fields.cost.is_some();
            fields.cost = Some(self.amount(name)?);
        } else if name == "may_overwrite" {
            was_given = fields.may_overwrite.is_some();
            fields.may_overwrite = Some(self.slots(operands)?);
        } else if let Some(key) = name.strip_prefix("metadata.") {
            was_given = fields.metadata.contains_key(key);
            let text = self.tokens.quoted()?;
            fields.metadata.insert(key.into(), text.into());
        } else {
            return Err(Error::unknown(
                "field",
                name,
                ["workspace", "cost", "may_overwrite", "metadata.KEY"],
            ));
        }
        ensure!(!was_given, "the field `{name}` is given twice");
        Ok(())
    }

    /// The value of `workspace` or `cost`. One with variables can be checked only where the rule matches.
    fn amount(&mut self, field: &str) -> Result<Expr> {
        let expr = self.expr()?;
        if expr.is_constant() {
            let amount = expr.constant_value().and_then(|value| value.amount(&Sizes::default()));
            ensure!(amount.is_some(), "`{field}` must be a number, and not negative");
        }
        Ok(expr)
    }

    /// The value of `may_overwrite`.
    fn slots(&mut self, operands: usize) -> Result<BTreeSet<usize>> {
        let malformed =
            || Error::new("`may_overwrite` must list positions of the op's operands").with_help("the first is [0]");
        let expr = self.expr()?;
        let numbers = expr
            .constant_value()
            .and_then(|list| list.ints())
            .ok_or_else(malformed)?;
        let mut slots = BTreeSet::new();
        for number in numbers {
            let slot = usize::try_from(number).ok().filter(|&slot| slot < operands);
            slots.insert(slot.ok_or_else(malformed)?);
        }
        Ok(slots)
    }
}

/// Expressions.
impl Parser<'_> {
    fn expr(&mut self) -> Result<Expr> {
        self.nested(|this| this.binary(0))
    }

    /// An expression whose operators have at least this precedence.
    fn binary(&mut self, precedence: usize) -> Result<Expr> {
        let Some(operators) = OPERATORS.get(precedence) else {
            return self.indexed();
        };
        if precedence == PRECEDENCE_OF_NOT && self.tokens.sees("not") {
            self.tokens.expect("not")?;
            let operand = self.nested(|this| this.binary(precedence))?;
            return call("not", vec![operand]);
        }
        let mut left = self.binary(precedence + 1)?;
        while let Some(operator) = operators.iter().find(|operator| self.tokens.sees(operator)) {
            self.tokens.expect(operator)?;
            let right = self.binary(precedence + 1)?;
            left = call(operator, vec![left, right])?;
        }
        Ok(left)
    }

    fn indexed(&mut self) -> Result<Expr> {
        let mut expr = self.atom()?;
        while self.tokens.eat("[") {
            let index = self.expr()?;
            self.tokens.expect("]")?;
            expr = call("[]", vec![expr, index])?;
        }
        Ok(expr)
    }

    fn atom(&mut self) -> Result<Expr> {
        if let Some(number) = self.tokens.number() {
            Ok(Expr::Literal(number))
        } else if self.tokens.sees("?") {
            Ok(Expr::Var(self.variable()?))
        } else if self.tokens.sees("'") {
            Ok(Expr::Literal(self.tokens.quoted()?.into()))
        } else if self.tokens.eat("-") {
            let operand = self.nested(Self::indexed)?;
            call("-", vec![Expr::Literal(0.into()), operand])
        } else if self.tokens.eat("(") {
            let inner = self.expr()?;
            self.tokens.expect(")")?;
            Ok(inner)
        } else if self.tokens.eat("[") {
            self.list()
        } else {
            self.truth_or_call()
        }
    }

    /// All that follows the opening bracket of a list.
    fn list(&mut self) -> Result<Expr> {
        let mut items = Vec::new();
        let mut rest = None;
        self.items("]", |this| {
            ensure!(rest.is_none(), "?rest.. goes last in a list");
            match this.expr()? {
                Expr::Var(var) if this.tokens.sees("..") => {
                    this.tokens.expect("..")?;
                    rest = Some(var);
                }
                item => items.push(item),
            }
            Ok(())
        })?;
        Ok(Expr::List { items, rest })
    }

    fn truth_or_call(&mut self) -> Result<Expr> {
        let name = self.tokens.word("a value")?;
        if let Ok(truth) = name.parse() {
            return Ok(Expr::Literal(RuleValue::boolean(truth)));
        }
        if !self.tokens.sees("(") {
            let help = format!("a variable is written ?{name}, and text '{name}'");
            return Err(Error::new(format!("`{name}` is not a value")).with_help(help));
        }
        self.tokens.expect("(")?;
        let mut arguments = Vec::new();
        self.items(")", |this| {
            arguments.push(this.expr()?);
            Ok(())
        })?;
        call(name, arguments)
    }
}

fn call(name: &str, arguments: Vec<Expr>) -> Result<Expr> {
    Ok(Expr::Call(Function::named(name, arguments.len())?, arguments))
}
