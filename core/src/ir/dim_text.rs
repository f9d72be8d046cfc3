//! Dimensions as text: `batch*sequence + 1`, `(h + 1)/2`, `min(512, n)`, `(found<=n)`, `'any name'` and `?`.

use std::fmt::{self, Debug, Display};
use std::str::FromStr;

use super::dim::{Atom, Dim, Form};
use crate::{Error, Result, bail, ensure};

const MAX_NESTING: usize = 100;

fn is_name_char(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == '.'
}

fn write_name(f: &mut fmt::Formatter, name: &str) -> fmt::Result {
    if name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(is_name_char) {
        f.write_str(name)
    } else {
        write!(f, "'{}'", name.replace('\'', "''"))
    }
}

impl Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let terms = match &self.0 {
            Form::Fixed(number) => return write!(f, "{number}"),
            Form::Unknown => return f.write_str("?"),
            Form::Sum(terms) => terms,
        };
        for (position, term) in terms.iter().enumerate() {
            let signs = if position == 0 { ["", "-"] } else { [" + ", " - "] };
            f.write_str(signs[usize::from(term.coefficient < 0)])?;
            let magnitude = term.coefficient.unsigned_abs();
            let mut separator = "";
            if magnitude != 1 || term.factors.is_empty() {
                write!(f, "{magnitude}")?;
                separator = "*";
            }
            let stands_alone = term.coefficient == 1 && term.factors.len() == 1;
            for atom in &term.factors {
                match atom {
                    Atom::Quotient(..) if !stands_alone => write!(f, "{separator}({atom})")?,
                    _ => write!(f, "{separator}{atom}")?,
                }
                separator = "*";
            }
        }
        Ok(())
    }
}

impl Display for Atom {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let operand = |dim: &Dim| {
            if dim.fixed().is_some() || dim.name().is_some() {
                dim.to_string()
            } else {
                format!("({dim})")
            }
        };
        match self {
            Self::Named(name) => write_name(f, name),
            Self::AtMost(name, bound) => {
                f.write_str("(")?;
                write_name(f, name)?;
                write!(f, "<={bound})")
            }
            Self::Quotient(a, b) => write!(f, "{}/{}", operand(a), operand(b)),
            Self::Min(a, b) => write!(f, "min({a}, {b})"),
            Self::Max(a, b) => write!(f, "max({a}, {b})"),
            Self::Broadcast(a, b) => write!(f, "broadcast({a}, {b})"),
        }
    }
}

impl Debug for Dim {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        Display::fmt(self, f)
    }
}

impl FromStr for Dim {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut parser = Parser::new(text);
        let dim = parser.expression()?;
        parser.end()?;
        Ok(dim)
    }
}

pub(super) struct Parser<'a> {
    rest: &'a str,
    nesting: usize,
}

impl<'a> Parser<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { rest: text, nesting: 0 }
    }

    pub fn eat(&mut self, token: &str) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    pub fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) {
            Ok(())
        } else {
            Err(self.unexpected(&format!("`{token}`")))
        }
    }

    pub fn end(&self) -> Result<()> {
        if self.rest.trim().is_empty() {
            Ok(())
        } else {
            Err(self.unexpected("the end"))
        }
    }

    fn unexpected(&self, wanted: &str) -> Error {
        match self.rest.trim_start().chars().next() {
            Some(found) => Error::new(format!("expected {wanted}, found `{found}`")),
            None => Error::new(format!("expected {wanted}, found the end")),
        }
    }

    pub fn expression(&mut self) -> Result<Dim> {
        let mut sum = self.product()?;
        loop {
            if self.eat("+") {
                sum = sum + self.product()?;
            } else if self.eat("-") {
                sum = sum - self.product()?;
            } else if self.eat("<=") {
                let Some(name) = sum.name() else {
                    bail!("only a name can be given a bound with `<=`")
                };
                return Ok(Dim::at_most(self.nested(Self::expression)?).christened(name));
            } else {
                return Ok(sum);
            }
        }
    }

    fn product(&mut self) -> Result<Dim> {
        let mut product = self.nested(Self::factor)?;
        loop {
            if self.eat("*") {
                product = product * self.nested(Self::factor)?;
            } else if self.eat("//") || self.eat("/") {
                let divisor = self.nested(Self::factor)?;
                ensure!(divisor != 0, "division by zero");
                product = product / divisor;
            } else {
                return Ok(product);
            }
        }
    }

    fn nested(&mut self, parse: fn(&mut Self) -> Result<Dim>) -> Result<Dim> {
        self.nesting += 1;
        ensure!(
            self.nesting <= MAX_NESTING,
            "the expression is nested over {MAX_NESTING} deep"
        );
        let dim = parse(self);
        self.nesting -= 1;
        dim
    }

    fn factor(&mut self) -> Result<Dim> {
        if self.eat("?") {
            return Ok(Dim::UNKNOWN);
        } else if self.eat("-") {
            return Ok(-&self.nested(Self::factor)?);
        } else if self.eat("'") {
            return self.quoted_name();
        } else if self.eat("(") {
            let inner = self.expression()?;
            self.expect(")")?;
            return Ok(inner);
        }
        let (word, rest) = self
            .rest
            .split_at(self.rest.find(|c| !is_name_char(c)).unwrap_or(self.rest.len()));
        if word.is_empty() {
            return Err(self.unexpected("a dimension"));
        }
        self.rest = rest;
        if word.starts_with(|c: char| c.is_ascii_digit()) {
            let digits = word.replace('_', "");
            ensure!(
                digits.bytes().all(|byte| byte.is_ascii_digit()),
                "`{word}` is not a whole number"
            );
            let Ok(number) = digits.parse::<i64>() else {
                bail!("{word} does not fit in 64 bits")
            };
            return Ok(number.into());
        }
        let function = match word {
            "min" => Dim::minimum,
            "max" => Dim::maximum,
            "broadcast" => Dim::broadcast,
            _ => return Ok(Dim::named(word)),
        };
        if !self.eat("(") {
            return Ok(Dim::named(word));
        }
        let a = self.expression()?;
        self.expect(",")?;
        let b = self.expression()?;
        self.expect(")")?;
        Ok(function(&a, &b))
    }

    fn quoted_name(&mut self) -> Result<Dim> {
        let mut name = String::new();
        loop {
            let Some((part, rest)) = self.rest.split_once('\'') else {
                bail!("a quoted name is not closed")
            };
            name.push_str(part);
            self.rest = rest.strip_prefix('\'').unwrap_or(rest);
            if self.rest.len() == rest.len() {
                ensure!(!name.is_empty(), "a quoted name is empty");
                return Ok(Dim::named(&name));
            }
            name.push('\'');
        }
    }
}
