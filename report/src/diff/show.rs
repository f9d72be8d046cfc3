//! A diff for people, in a terminal or on a pull request.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use lowtide_core::Budget;
use lowtide_core::units::{format_bytes, format_count};

use super::peak::Match;
use super::{Change, Diff, Pair, difference};
use crate::{
    LiveValue, Markdown, Table, format_cost, percent_change, printable, screen, section, signed_bytes, titled,
};

const SHOWN_BUFFERS: usize = 12;
const SHOWN_OPS: usize = 5;

const FIGURE_COLUMNS: &str = "<>>>>";
const BUFFER_COLUMNS: &str = "><```<";
const CHANGE_COLUMNS: &str = "`>>>";
const PASSES: &str = "What the passes do to the peak";
const OPERATIONS: &str = "Allocated over the whole graph";
const NOTES: &str = "Also changed";

/// A size that cannot be mistaken for a near one.
pub fn exact_bytes(bytes: u64) -> String {
    match format_bytes(bytes) {
        short if bytes < 1024 => short,
        short => format!("{short} ({} bytes)", format_count(bytes)),
    }
}

pub fn limit(limit: Budget) -> String {
    if let Budget::Bytes(bytes) = limit { exact_bytes(bytes) } else { limit.to_string() }
}

fn header<const N: usize>(titles: [&str; N]) -> Vec<[String; N]> {
    vec![titles.map(String::from)]
}

fn or_dash<T>(figure: Option<T>, show: fn(T) -> String) -> String {
    figure.map_or("-".into(), show)
}

/// What happened at the peak to one buffer, or to several that `example` stands for.
struct Shift<'a> {
    bytes: i64,
    count: u64,
    verb: &'static str,
    example: &'a LiveValue,
    why: String,
}

impl<'a> Shift<'a> {
    fn new(old: u64, new: u64, verb: &'static str, example: &'a LiveValue, why: String) -> Self {
        Self { bytes: difference(old, new), count: 1, verb, example, why }
    }

    fn plus(self, other: Self) -> Self {
        Self { bytes: self.bytes.saturating_add(other.bytes), count: self.count + other.count, ..self }
    }

    /// A change to a layer shows in every copy of that layer, which is better said once.
    fn merge_alike(shifts: Vec<Self>) -> Vec<Self> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for shift in shifts {
            groups.entry((shift.verb, &shift.example.op, &shift.example.ty)).or_default().push(shift);
        }
        groups.into_values().filter_map(|group| group.into_iter().reduce(Self::plus)).collect()
    }

    fn row(self) -> [String; 6] {
        let LiveValue { name, op, ty, .. } = self.example.clone();
        let what =
            if self.count > 1 { format!("{} {}, like", format_count(self.count), self.verb) } else { self.verb.into() };
        [signed_bytes(self.bytes), what, name, op.unwrap_or("(input)".into()), ty.unwrap_or_default(), self.why]
    }
}

impl Diff {
    /// For a terminal.
    pub fn to_text(&self) -> String {
        let sections = [
            Table::headed(FIGURE_COLUMNS, &self.figure_rows()).to_string(),
            titled(&self.peak_title(), &Table::headed(BUFFER_COLUMNS, &self.buffer_rows())),
            self.renames().map(|line| format!("  {}\n", printable(&line))).unwrap_or_default(),
            titled(PASSES, &Table::headed(CHANGE_COLUMNS, &self.pass_rows())),
            titled(OPERATIONS, &Table::headed(CHANGE_COLUMNS, &self.operation_rows())),
            section(NOTES, &self.notes),
            self.gate.iter().map(|gate| format!("  {}\n", gate.summary)).collect(),
        ];
        screen(&self.name, &self.gist(), sections)
    }

    /// As Markdown.
    pub fn to_markdown(&self) -> String {
        let mut page = Markdown::new(&self.name, &self.gist());
        self.gate
            .iter()
            .for_each(|gate| page.paragraph(&format!("{} {}", if gate.passed { '✅' } else { '❌' }, gate.summary)));
        page.table("", FIGURE_COLUMNS, &self.figure_rows());
        page.table(&self.peak_title(), BUFFER_COLUMNS, &self.buffer_rows());
        page.list(NOTES, &self.notes);
        page.folded("Details", |page| {
            self.renames().iter().for_each(|line| page.paragraph(line));
            page.table(PASSES, CHANGE_COLUMNS, &self.pass_rows());
            page.table(OPERATIONS, CHANGE_COLUMNS, &self.operation_rows());
        });
        page.finish()
    }

    fn gist(&self) -> String {
        let moved = |title: &str, figure: Change| {
            let (old, new) = figure.old.zip(figure.new).filter(|(old, new)| old != new)?;
            let share = Some(percent_change(old as f64, new as f64)).filter(|share| !share.is_empty());
            Some(format!(
                "the {title} {} by {}{}",
                if new > old { "grew" } else { "shrank" },
                format_bytes(new.abs_diff(old)),
                share.map(|share| format!(" ({share})")).unwrap_or_default()
            ))
        };
        match (moved("peak", self.peak_memory_usage), moved("arena", self.arena_bytes)) {
            (Some(peak), _) => peak,
            (None, Some(arena)) => format!("the peak is unchanged, but {arena}"),
            (None, None) => "the peak is unchanged".into(),
        }
    }

    fn figure_rows(&self) -> Vec<[String; 5]> {
        let share = |both: Option<(f64, f64)>| both.map(|(old, new)| percent_change(old, new)).unwrap_or_default();
        let row = |title: &str, Change { old, new, change }, show: fn(u64) -> String| {
            let signed = |change: i64| format!("{}{}", if change < 0 { '-' } else { '+' }, show(change.unsigned_abs()));
            let change = change.filter(|&change| change != 0).map(signed).unwrap_or_default();
            let share = share(old.zip(new).map(|(old, new)| (old as f64, new as f64)));
            [title.into(), or_dash(old, show), or_dash(new, show), change, share]
        };
        let mut rows = header(["", "old", "new", "change", ""]);
        rows.push(row("peak", self.peak_memory_usage, format_bytes));
        let optional = [("arena", self.arena_bytes), ("weights", self.weight_bytes)];
        for (title, bytes) in optional.into_iter().filter(|(_, bytes)| bytes.old.max(bytes.new) > Some(0)) {
            rows.push(row(title, bytes, format_bytes));
        }
        rows.push(row("nodes", self.nodes, format_count));
        let Pair { old, new } = self.cost;
        rows.extend(old.or(new).map(|_| {
            ["cost".into(), or_dash(old, format_cost), or_dash(new, format_cost), String::new(), share(old.zip(new))]
        }));
        rows
    }

    fn peak_title(&self) -> String {
        match (&self.peak_node.old, &self.peak_node.new) {
            (Some(old), Some(new)) if old != new => format!("At the peak, which moved from `{old}` to `{new}`"),
            (_, Some(node)) => format!("At the peak (`{node}`)"),
            _ => "At the peak".into(),
        }
    }

    /// The largest changes at the peak, and then one row for the rest, so that the rows add up.
    fn buffer_rows(&self) -> Vec<[String; 6]> {
        let peak = &self.at_peak;
        let entered =
            peak.entered.iter().map(|v| Shift::new(0, v.bytes, "entered", v, format!("held {}", v.until_words())));
        let left = peak.left.iter().map(|v| Shift::new(v.bytes, 0, "left", v, format!("was held {}", v.until_words())));
        let resized = peak.resized.iter().map(|Match { old, new }| {
            let was =
                old.ty.as_ref().filter(|_| old.ty != new.ty).map_or(format_bytes(old.bytes), |ty| format!("`{ty}`"));
            Shift::new(
                old.bytes,
                new.bytes,
                if new.bytes > old.bytes { "grew" } else { "shrank" },
                new,
                format!("was {was}"),
            )
        });
        let mut shifts: Vec<_> = entered.chain(resized).chain(left).collect();
        if shifts.len() > SHOWN_BUFFERS {
            shifts = Shift::merge_alike(shifts);
        }
        shifts.sort_by_key(|shift| Reverse(shift.bytes.abs()));
        let rest = shifts.split_off(shifts.len().min(SHOWN_BUFFERS));

        let mut rows = header(["change", "", "buffer", "op", "type", ""]);
        rows.extend(shifts.into_iter().map(Shift::row));
        rows.extend(rest.into_iter().reduce(Shift::plus).map(|Shift { bytes, count, .. }| {
            [&signed_bytes(bytes), &format!("{} more", format_count(count)), "", "", "", ""].map(String::from)
        }));
        rows
    }

    fn renames(&self) -> Option<String> {
        let (example, others) = self.at_peak.renamed.split_first()?;
        let others =
            if others.is_empty() { String::new() } else { format!(", and {} more", format_count(others.len() as u64)) };
        Some(format!("Alike but for the name: `{}` → `{}`{others}.", example.old.name, example.new.name))
    }

    fn pass_rows(&self) -> Vec<[String; 4]> {
        let mut rows = header(["pass", "old", "new", "change"]);
        rows.extend(self.passes.iter().map(|(name, &Pair { old, new })| {
            let change = new.unwrap_or(0).saturating_sub(old.unwrap_or(0));
            [name.clone(), or_dash(old, signed_bytes), or_dash(new, signed_bytes), signed_bytes(change)]
        }));
        rows
    }

    fn operation_rows(&self) -> Vec<[String; 4]> {
        let mut operations: Vec<_> = self.memory_by_operation.iter().collect();
        operations.sort_by_key(|(_, bytes)| Reverse(bytes.change.map(i64::abs)));
        let mut rows = header(["op", "old", "new", "change"]);
        rows.extend(operations.into_iter().take(SHOWN_OPS).map(|(op, &Change { old, new, change })| {
            [op.clone(), or_dash(old, format_bytes), or_dash(new, format_bytes), or_dash(change, signed_bytes)]
        }));
        rows
    }
}
