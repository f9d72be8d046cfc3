//! What a report says of the memories besides the main one.

use lowtide_core::units::format_bytes;

use crate::Report;
use crate::document::{Cell, Chart, Column, Figure, Graphs, Section, Table};
use crate::words::format_cost;

impl Report {
    pub(super) fn space_table(&self) -> Section {
        let mut table = Table::new([
            Column::text("space"),
            Column::figures("peak"),
            Column::figures("arena"),
            Column::figures("capacity"),
            Column::figures("traffic"),
        ]);
        let if_any = |bytes: Option<u64>| Cell::Text(bytes.map_or("-".into(), format_bytes).into());
        for (name, usage) in &self.last().spaces {
            table.row([
                Cell::Name(name.clone()),
                Cell::Bytes(usage.peak_bytes),
                if_any(usage.arena_bytes),
                if_any(usage.capacity_bytes),
                Cell::Bytes(usage.traffic_bytes),
            ]);
        }
        Section::table("Further memories, with estimated traffic", table)
    }

    /// A chart for each further space that has buffers.
    pub(super) fn space_charts(&self, graphs: &Graphs) -> Vec<Section> {
        let graph = graphs.after.as_ref().unwrap_or(&graphs.before);
        let mut charts = Vec::new();
        for space in graph.spaces().iter().filter(|space| space.is_backing()) {
            if self
                .last()
                .spaces
                .get(&*space.name)
                .is_some_and(|usage| usage.peak_bytes > 0)
            {
                charts.push(Section::chart(Chart::Memory {
                    graphs: Graphs {
                        settings: graphs.settings.in_space(&space.name),
                        ..graphs.clone()
                    },
                    budget: space.capacity,
                    lower_bound: 0,
                }));
            }
        }
        charts
    }

    pub(super) fn stall_figure(&self) -> Option<Figure> {
        Some(Figure {
            title: "stall",
            value: Some(format_cost(self.last().stall?)),
            before: self.before.stall.map(format_cost),
            comments: vec!["estimated: the part of the cost for transfers that nothing hides".into()],
            ..Figure::default()
        })
    }
}
