//! The document of `diff`.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use lowtide_core::units::{format_bytes, format_count};

use super::peak::until;
use crate::document::{Cell, Column, Document, Label, Line, Section, Table, Verdict};
use crate::figures::diff::{Change, Match, Pair, PeakChanges, difference};
use crate::figures::peak::INPUT;
use crate::words::{format_cost, percent_change, signed_bytes};
use crate::{Diff, LayerChange, LiveValue};

const SHOWN_BUFFERS: usize = 12;
const SHOWN_LAYERS: usize = 8;
const SHOWN_OPS: usize = 5;

impl From<&Diff> for Document {
    fn from(diff: &Diff) -> Self {
        let mut document = Self::about(&diff.name, gist(diff), Vec::new());
        document.verdict = diff.gate.as_ref().map(|gate| Verdict {
            is_yes: gate.passed,
            sentence: gate.summary.clone(),
        });
        document.add(Section::table("", figure_table(diff)));
        document.add(Section::table("By layer", layer_table(&diff.layers)));
        document.add(Section::table(peak_title(&diff.peak_node), buffer_table(&diff.at_peak)));
        document.add(Section::paragraph(renames(&diff.at_peak)).detail());
        document.add(Section::table("What the passes do to the peak", pass_table(diff)).detail());
        document.add(Section::table("Allocated over the whole graph", op_table(diff)).detail());
        document.add(Section::list("Also changed", &diff.notes));
        document
    }
}

fn gist(diff: &Diff) -> String {
    let cost = diff.cost.old.zip(diff.cost.new).and_then(|(old, new)| {
        let verb = if new > old { "grew" } else { "shrank" };
        let is_visible = old > 0.0 && (new / old - 1.0).abs() >= 0.0005;
        is_visible.then(|| format!("the cost {verb} ({})", percent_change(old, new)))
    });
    let other = movement("arena", diff.arena_bytes).or(cost);
    let figures = match (movement("peak", diff.peak_memory_usage), other) {
        (Some(peak), _) => peak,
        (None, Some(other)) => format!("the peak is unchanged, but {other}"),
        (None, None) => "the peak is unchanged".into(),
    };
    match LayerChange::summary(&diff.layers) {
        Some(layers) => format!("{figures}; {layers}"),
        None => figures,
    }
}

fn layer_table(changes: &[LayerChange]) -> Table {
    let figures = ["weights", "activations", "at the peak"].map(Column::figures);
    let mut table = Table::new([Column::text("layer")].into_iter().chain(figures));
    let cell = |bytes| {
        if bytes == 0 {
            "".into()
        } else {
            Cell::BytesChange(bytes)
        }
    };
    for change in changes.iter().take(SHOWN_LAYERS) {
        table.row([
            Cell::long_name(&change.layer),
            cell(change.weight_bytes),
            cell(change.activation_bytes),
            cell(change.peak_bytes),
        ]);
    }
    if changes.len() > SHOWN_LAYERS {
        table.row([format!("{} more", format_count((changes.len() - SHOWN_LAYERS) as u64))]);
    }
    table
}

/// How a size changed, if it did.
fn movement(title: &str, size: Change) -> Option<String> {
    let (old, new) = size.old.zip(size.new).filter(|(old, new)| old != new)?;
    let mut text = format!(
        "the {title} {} by {}",
        grew_or_shrank(old, new),
        format_bytes(new.abs_diff(old))
    );
    let share = percent_change(old as f64, new as f64);
    if !share.is_empty() {
        text += &format!(" ({share})");
    }
    Some(text)
}

fn grew_or_shrank(old: u64, new: u64) -> &'static str {
    if new > old { "grew" } else { "shrank" }
}

fn or_dash<T>(figure: Option<T>, show: fn(T) -> String) -> String {
    figure.map_or("-".into(), show)
}

fn figure_table(diff: &Diff) -> Table {
    let figures = ["old", "new", "change", ""].map(Column::figures);
    let mut table = Table::new([Column::text("")].into_iter().chain(figures));
    table.row(figure_row("peak", diff.peak_memory_usage, format_bytes));
    let resident = diff.resident_bytes.map(|bytes| ("resident", bytes));
    for (title, bytes) in resident
        .into_iter()
        .chain([("arena", diff.arena_bytes), ("weights", diff.weight_bytes)])
    {
        if bytes.old.unwrap_or(0) > 0 || bytes.new.unwrap_or(0) > 0 {
            table.row(figure_row(title, bytes, format_bytes));
        }
    }
    table.row(figure_row("nodes", diff.nodes, format_count));
    let Pair { old, new } = diff.cost;
    if old.is_some() || new.is_some() {
        let share = old
            .zip(new)
            .map(|(old, new)| percent_change(old, new))
            .unwrap_or_default();
        table.row([
            "cost",
            &or_dash(old, format_cost),
            &or_dash(new, format_cost),
            "",
            &share,
        ]);
    }
    table
}

fn figure_row(title: &str, Change { old, new, change }: Change, show: fn(u64) -> String) -> [String; 5] {
    let change = match change {
        None | Some(0) => String::new(),
        Some(change) => format!("{}{}", if change < 0 { '-' } else { '+' }, show(change.unsigned_abs())),
    };
    let share = old
        .zip(new)
        .map(|(old, new)| percent_change(old as f64, new as f64))
        .unwrap_or_default();
    [title.into(), or_dash(old, show), or_dash(new, show), change, share]
}

fn peak_title(node: &Pair<String>) -> String {
    match (&node.old, &node.new) {
        (Some(old), Some(new)) if old != new => format!("At the peak, which moved from `{old}` to `{new}`"),
        (_, Some(node)) => format!("At the peak (`{node}`)"),
        _ => "At the peak".into(),
    }
}

/// The largest changes at the peak, and then one row for the rest, so that the rows add up.
fn buffer_table(peak: &PeakChanges) -> Table {
    let mut shifts = Vec::new();
    shifts.extend(peak.entered.iter().map(Shift::entered));
    shifts.extend(peak.resized.iter().map(Shift::resized));
    shifts.extend(peak.left.iter().map(Shift::left));
    if shifts.len() > SHOWN_BUFFERS {
        shifts = Shift::merge_alike(shifts);
    }
    shifts.sort_by_key(|shift| Reverse(shift.bytes.unsigned_abs()));
    let rest = shifts.split_off(shifts.len().min(SHOWN_BUFFERS));

    let has_layers = shifts.iter().any(|shift| shift.example.scope.is_some());
    let mut table = Table::new([
        Column::figures("change"),
        Column::text(""),
        Column::text(if has_layers { "layer" } else { "buffer" }),
        Column::text("op"),
        Column::text("type"),
        Column::text(Label::implied("written at")),
        Column::text(""),
    ]);
    for shift in shifts {
        table.row(shift.row());
    }
    if let Some(rest) = rest.into_iter().reduce(Shift::plus) {
        table.row([
            Cell::BytesChange(rest.bytes),
            format!("{} more", format_count(rest.count)).into(),
        ]);
    }
    table
}

/// What happened at the peak to one buffer, or to several that `example` stands for.
struct Shift<'a> {
    bytes: i64,
    count: u64,
    verb: &'static str,
    example: &'a LiveValue,
    why: Line,
}

impl<'a> Shift<'a> {
    fn entered(value: &'a LiveValue) -> Self {
        let why = Line::from("held ").then(until(value));
        Self {
            bytes: difference(0, value.bytes),
            count: 1,
            verb: "entered",
            example: value,
            why,
        }
    }

    fn left(value: &'a LiveValue) -> Self {
        let why = Line::from("was held ").then(until(value));
        Self {
            bytes: difference(value.bytes, 0),
            count: 1,
            verb: "left",
            example: value,
            why,
        }
    }

    fn resized(Match { old, new }: &'a Match) -> Self {
        let why = match old.shown_type() {
            Some(ty) if Some(ty) != new.shown_type() => Line::from(format!("was `{ty}`")),
            _ => Line::from(format!("was {}", format_bytes(old.bytes))),
        };
        let verb = grew_or_shrank(old.bytes, new.bytes);
        Self {
            bytes: difference(old.bytes, new.bytes),
            count: 1,
            verb,
            example: new,
            why,
        }
    }

    fn plus(self, other: Self) -> Self {
        Self {
            bytes: self.bytes.saturating_add(other.bytes),
            count: self.count + other.count,
            ..self
        }
    }

    /// A change to a layer shows in every copy of that layer, which is better said once.
    fn merge_alike(shifts: Vec<Self>) -> Vec<Self> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for shift in shifts {
            groups
                .entry((shift.verb, &shift.example.op, &shift.example.ty))
                .or_default()
                .push(shift);
        }
        groups
            .into_values()
            .filter_map(|group| group.into_iter().reduce(Self::plus))
            .collect()
    }

    fn row(self) -> [Cell; 7] {
        let value = self.example;
        let what = match self.count {
            1 => self.verb.into(),
            count => format!("{} {}, like", format_count(count), self.verb),
        };
        [
            Cell::BytesChange(self.bytes),
            what.into(),
            Cell::long_name(value.place()),
            Cell::long_name(value.op.as_deref().unwrap_or(INPUT)),
            Cell::Name(value.shown_type().unwrap_or_default().into()),
            Cell::long_name(value.location.as_deref().unwrap_or_default()),
            self.why.into(),
        ]
    }
}

fn renames(peak: &PeakChanges) -> Option<String> {
    let (example, others) = peak.renamed.split_first()?;
    let mut text = format!(
        "Alike but for the name: `{}` → `{}`",
        example.old.name, example.new.name
    );
    if !others.is_empty() {
        text += &format!(", and {} more", format_count(others.len() as u64));
    }
    Some(text + ".")
}

fn table_of_changes(subject: &str) -> Table {
    Table::new([
        Column::text(subject),
        Column::figures("old"),
        Column::figures("new"),
        Column::figures("change"),
    ])
}

fn pass_table(diff: &Diff) -> Table {
    let mut table = table_of_changes("pass");
    for (name, &Pair { old, new }) in &diff.passes {
        table.row([
            Cell::Name(name.clone()),
            or_dash(old, signed_bytes).into(),
            or_dash(new, signed_bytes).into(),
            Cell::BytesChange(new.unwrap_or(0).saturating_sub(old.unwrap_or(0))),
        ]);
    }
    table
}

fn op_table(diff: &Diff) -> Table {
    let mut ops: Vec<_> = diff.memory_by_operation.iter().collect();
    ops.sort_by_key(|(_, bytes)| Reverse(bytes.change.map(i64::abs)));
    let mut table = table_of_changes("op");
    for (op, &Change { old, new, change }) in ops.into_iter().take(SHOWN_OPS) {
        table.row([
            Cell::Name(op.clone()),
            or_dash(old, format_bytes).into(),
            or_dash(new, format_bytes).into(),
            or_dash(change, signed_bytes).into(),
        ]);
    }
    table
}
