//! Names and figures as every form of report shows them.

use lowtide_core::ir::{Dim, Graph, Type, ValueId};
use lowtide_core::units::{format_bytes, format_count};

/// Text with its control characters escaped, so that a name in a graph cannot steer the terminal or forge a line.
pub fn printable(text: &str) -> String {
    let is_bidi_control = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let escape = |c: char| {
        if c.is_control() || is_bidi_control(c) {
            c.escape_default().to_string()
        } else {
            c.into()
        }
    };
    text.chars().map(escape).collect()
}

/// Text that is not markup in HTML or XML.
pub fn escape_xml(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}

/// A graph's name, or a stand-in.
pub fn title_of(name: &str) -> &str {
    if name.is_empty() { "graph" } else { name }
}

/// Such as `1 node` or `1,024 nodes`.
pub fn counted(count: usize, noun: &str) -> String {
    format!(
        "{} {noun}{}",
        format_count(count as u64),
        if count == 1 { "" } else { "s" }
    )
}

/// A pass's statistic, which the pass names in the plural: `2 copies dropped`, or `1 copy dropped`.
pub fn statistic(count: u64, name: &str, show: fn(u64) -> String) -> String {
    match name.split_once(' ') {
        Some((things, verb)) if count == 1 => format!("1 {} {verb}", singular(things)),
        _ => format!("{} {name}", show(count)),
    }
}

fn singular(plural: &str) -> String {
    match plural.strip_suffix("ies") {
        Some(stem) => format!("{stem}y"),
        None => plural.strip_suffix('s').unwrap_or(plural).into(),
    }
}

/// A size that cannot be mistaken for a near one.
pub fn exact_bytes(bytes: u64) -> String {
    let short = format_bytes(bytes);
    if bytes < 1024 {
        short
    } else {
        format!("{short} ({} bytes)", format_count(bytes))
    }
}

pub fn signed_bytes(change: i64) -> String {
    let sign = match change {
        ..0 => "-",
        0 => "",
        1.. => "+",
    };
    format!("{sign}{}", format_bytes(change.unsigned_abs()))
}

/// Nothing, where there is no change or no base for one.
pub fn percent_change(before: f64, after: f64) -> String {
    if before == after || before == 0.0 {
        String::new()
    } else {
        format!("{:+.1}%", 100.0 * (after / before - 1.0))
    }
}

pub fn format_cost(cost: f64) -> String {
    if cost < 1e6 {
        ((cost * 1e3).round() / 1e3).to_string()
    } else {
        format!("{cost:.2e}")
    }
}

/// A value's type. A dimension too long to read, as chains of bounds and strides make them, is shown at its planned size.
pub fn type_text(graph: &Graph, value: ValueId) -> String {
    const LONGEST: usize = 48;
    type_with_sizes(graph, value, |dim| dim.to_string().len() > LONGEST)
}

/// A value's type at the sizes that are planned for.
pub fn planned_type_text(graph: &Graph, value: ValueId) -> String {
    type_with_sizes(graph, value, |_| true)
}

fn type_with_sizes(graph: &Graph, value: ValueId, takes_size: fn(&Dim) -> bool) -> String {
    let shown = |dim: &Dim| match dim.at(graph.sizes()) {
        Some(size) if takes_size(dim) => size.into(),
        _ => dim.clone(),
    };
    let ty = graph.type_of(value);
    Type::new(ty.dtype, ty.shape.iter().map(shown)).to_string()
}

/// What follows the one thing that stands for `count` of them, such as ` and 2 more`.
pub fn and_more(count: usize) -> String {
    match count {
        0 | 1 => String::new(),
        _ => format!(" and {} more", format_count(count as u64 - 1)),
    }
}
