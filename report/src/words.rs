//! Names and figures as every form of report shows them.

use lowtide_core::units::{format_bytes, format_count};

/// Text with its control characters escaped, so that a name in a graph cannot steer the terminal or forge a line.
pub fn printable(text: &str) -> String {
    let is_bidi_control = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let escape = |c: char| if c.is_control() || is_bidi_control(c) { c.escape_default().to_string() } else { c.into() };
    text.chars().map(escape).collect()
}

/// Text that is not markup in HTML or XML.
pub(super) fn escape_xml(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

/// A graph's name, or a stand-in.
pub fn title_of(name: &str) -> &str {
    if name.is_empty() { "graph" } else { name }
}

/// Such as `1 node` or `1,024 nodes`.
pub(super) fn counted(count: usize, noun: &str) -> String {
    format!("{} {noun}{}", format_count(count as u64), if count == 1 { "" } else { "s" })
}

pub(crate) fn signed_bytes(change: i64) -> String {
    let sign = ["-", "", "+"][(change.signum() + 1) as usize];
    format!("{sign}{}", format_bytes(change.unsigned_abs()))
}

pub(crate) fn percent_change(before: f64, after: f64) -> String {
    if before == after || before == 0.0 { String::new() } else { format!("{:+.1}%", 100.0 * (after / before - 1.0)) }
}

pub(crate) fn format_cost(cost: f64) -> String {
    if cost < 1e6 { ((cost * 1e3).round() / 1e3).to_string() } else { format!("{cost:.2e}") }
}
