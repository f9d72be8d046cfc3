//! A document as one web page that needs no network.
//!
//! The page holds a list of [`Panel`]s in JSON, and `page.js` has a function that draws each kind.

mod panel;
mod plan;

use panel::Panel;
use serde_json::json;

use crate::Ink;
use crate::document::{Document, Line, Prominence};
use crate::words::{escape_xml, printable};

/// In this order, each needs only those before it.
const SCRIPTS: [&str; 11] = [
    include_str!("util.js"),
    include_str!("plot.js"),
    include_str!("gestures.js"),
    include_str!("table.js"),
    include_str!("timeline.js"),
    include_str!("arena.js"),
    include_str!("layers.js"),
    include_str!("regions.js"),
    include_str!("memory.js"),
    include_str!("curve.js"),
    include_str!("page.js"),
];

impl Document {
    /// The whole page, which needs no other file.
    pub fn to_html(&self) -> String {
        let mut title = String::new();
        let mut tags = Vec::new();
        if let Some(heading) = &self.heading {
            title = printable(&heading.name);
            tags.extend(heading.tags.iter().map(|tag| printable(tag)));
        }
        let data = json!({"title": title, "tags": tags, "sections": self.panels()});
        format!(
            include_str!("page.html"),
            title = escape_xml(&title),
            style = include_str!("page.css"),
            // What a browser without scripts shows.
            fallback = escape_xml(&self.to_text(Ink::Plain)),
            // Only a `<` could end the element that holds the data, and JSON has none outside its strings.
            data = data.to_string().replace('<', r"\u003c"),
            script = SCRIPTS.join("\n"),
        )
    }

    fn panels(&self) -> Vec<Panel> {
        let mut panels = Vec::from_iter(self.opening.iter().map(Panel::opening));
        if let Some(verdict) = &self.verdict {
            panels.push(Panel::list(&"Verdict".into(), &[Line::from(&verdict.sentence)]));
        }
        let has_chart = self.has_chart();
        let shown = self
            .filled_sections()
            .filter(|section| !(has_chart && section.is_charted));
        let (leading, rest): (Vec<_>, Vec<_>) = shown.partition(|section| section.prominence == Prominence::Lead);
        panels.extend(leading.into_iter().chain(rest).map(Panel::of));
        if let Some(assurance) = &self.assurance {
            let mut items = vec![assurance.findings.clone()];
            items.extend(assurance.hint.iter().map(Line::from));
            panels.push(Panel::list(&assurance.title.into(), &items));
        }
        panels
    }
}
