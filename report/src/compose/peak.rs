//! The tables of who holds the memory: the layers at the peak, the regions, and the single buffers.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use lowtide_core::units::format_count;

use crate::document::{Cell, Column, Label, Line, Section, Table};
use crate::figures::layers::block_of;
use crate::figures::peak::innermost;
use crate::words::and_more;
use crate::{LiveValue, MemoryAnalysis};

const SHOWN_AT_PEAK: usize = 6;
const SHOWN_IN_REGION: usize = 4;
const SHOWN_REGIONS: usize = 4;

/// The buffers of one layer, largest first. A region, and a buffer that has no layer, stands alone.
struct Group<'a> {
    name: &'a str,
    values: Vec<&'a LiveValue>,
}

impl Group<'_> {
    fn bytes(&self) -> u64 {
        self.values.iter().map(|value| value.bytes).fold(0, u64::saturating_add)
    }
}

pub fn layers_at_peak(analysis: &MemoryAnalysis) -> Section {
    let mut table = Table::new([
        Column::figures(Label::implied("size")),
        Column::text(Label::implied("layer or buffer")),
        Column::text(Label::implied("what")),
        Column::text(Label::implied("source or last reader")),
    ]);
    add_groups(&mut table, &analysis.live_at_peak, 0, !analysis.layers.is_empty());
    let mut title = Line::from("Live at the peak");
    // Where the rows name layers, the name that an exporter gave a node adds nothing.
    if let Some(node) = analysis.peak_node.as_ref().filter(|_| analysis.layers.is_empty()) {
        title = title.words(" (").name(node).words(")");
    }
    Section::table(title, table)
}

fn add_groups(table: &mut Table, live: &[LiveValue], depth: usize, has_layers: bool) {
    let room = if depth == 0 { SHOWN_AT_PEAK } else { SHOWN_IN_REGION };
    let mut groups = grouped(live, |scope| scope);
    if groups.len() > 2 * room {
        groups = grouped(live, block_of);
    }
    let indent = || Line::from("↳ ".repeat(depth));
    let rest = groups.split_off(groups.len().min(room));
    for group in groups {
        let largest = group.values[0];
        let source = match &largest.location {
            _ if largest.region.is_some() => Line::default(),
            Some(location) => Line::default().long_name(location),
            None if !has_layers && largest.ty.is_some() => until(largest),
            None => Line::default(),
        };
        table.row([
            Cell::Bytes(group.bytes()),
            indent().long_name(group.name).into(),
            contents(largest).words(and_more(group.values.len())).into(),
            source.into(),
        ]);
        add_groups(table, &largest.inside, depth + 1, has_layers);
    }
    if !rest.is_empty() {
        let bytes = rest.iter().map(Group::bytes).fold(0, u64::saturating_add);
        let words = format!("{} more", format_count(rest.len() as u64));
        table.row([Cell::Bytes(bytes), indent().words(words).into()]);
    }
}

/// Largest first. `layer_of` says which scopes go together.
fn grouped(live: &[LiveValue], layer_of: fn(&str) -> &str) -> Vec<Group<'_>> {
    let mut groups = Vec::new();
    let mut layers = BTreeMap::<_, Vec<_>>::new();
    for value in live {
        match &value.scope {
            Some(scope) if value.region.is_none() => layers.entry(layer_of(scope)).or_default().push(value),
            _ => groups.push(Group {
                name: value.place(),
                values: vec![value],
            }),
        }
    }
    groups.extend(layers.into_iter().map(|(name, values)| Group { name, values }));
    groups.sort_by_key(|group| Reverse(group.bytes()));
    groups
}

/// Such as `Conv f32[1, 64, 56, 56]`.
fn contents(value: &LiveValue) -> Line {
    let maker = match &value.op {
        Some(op) => Line::default().long_name(op.strip_prefix("lowtide.").unwrap_or(op)),
        None => "input".into(),
    };
    match (&value.region, value.shown_type()) {
        (Some(region), _) => region.manner().into(),
        (None, Some(ty)) => maker.words(" ").name(ty),
        (None, None) => maker.words(" scratch"),
    }
}

pub fn until(value: &LiveValue) -> Line {
    match &value.until {
        Some(node) => Line::from("until ").long_name(node),
        None => "until the end".into(),
    }
}

/// The regions that are computed piece by piece, largest first.
pub fn chunked_regions(analysis: &MemoryAnalysis) -> Section {
    let mut table = Table::new([
        Column::figures(Label::implied("needs")),
        Column::text(Label::implied("layers")),
        Column::text(Label::implied("how")),
    ]);
    let mut regions: Vec<_> = analysis
        .regions
        .iter()
        .filter(|region| region.pieces.is_some())
        .collect();
    regions.sort_by_key(|region| Reverse(region.bytes));
    for region in regions.iter().take(SHOWN_REGIONS) {
        table.row([
            Cell::Bytes(region.bytes),
            Cell::long_name(&region.name),
            region.manner().into(),
        ]);
    }
    if regions.len() > SHOWN_REGIONS {
        table.row([
            "",
            &format!("{} more", format_count((regions.len() - SHOWN_REGIONS) as u64)),
        ]);
    }
    Section::table("Computed piece by piece", table)
}

/// Each buffer by the name that it has in the graph.
pub fn buffers_at_peak(analysis: &MemoryAnalysis) -> Section {
    let mut table = Table::new([
        Column::figures(Label::implied("size")),
        Column::text(Label::implied("buffer")),
        Column::text(Label::implied("type")),
        Column::text(Label::implied("held")),
    ]);
    for value in innermost(&analysis.live_at_peak) {
        table.row([
            Cell::Bytes(value.bytes),
            Cell::long_name(&value.name),
            Cell::long_name(value.shown_type().unwrap_or_default()),
            until(value).into(),
        ]);
    }
    Section::table("Buffers at the peak", table)
}
