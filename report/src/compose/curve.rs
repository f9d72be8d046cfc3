//! The document of `sweep`.

use lowtide_core::units::format_bytes;

use crate::document::{Assurance, Cell, Chart, Column, CurvePoint, Document, Section, Table};
use crate::words::format_cost;
use crate::{Curve, Point};

const BAR_WIDTH: f64 = 20.0;

impl From<&Curve> for Document {
    fn from(curve: &Curve) -> Self {
        let report = &curve.report;
        let mut document = Self::about(report.title(), "memory against cost", report.tags());
        document.add(Section::chart(chart(curve)));
        document.add(Section::paragraph([baseline(curve)]).charted());
        document.add(Section::table("", plans(curve)).charted());
        document.add(Section::list("Notes", report.caveats()));
        if let Some(check) = &report.check {
            let findings = check.summary.clone();
            document.assurance = Some(Assurance {
                title: "Checked, for each plan",
                findings,
                hint: None,
            });
        }
        document
    }
}

fn chart(curve: &Curve) -> Chart {
    let point = |point: &Point| CurvePoint {
        bytes: point.bytes(),
        extra: point.extra_cost_percent,
        flags: point.flags.clone(),
    };
    Chart::Curve {
        measure: curve.measure(),
        points: curve.points.iter().map(point).collect(),
        peak_before: curve.report.before.peak_memory_usage,
        lower_bound: curve.lower_bound(),
    }
}

/// The graph as it was given.
fn baseline(curve: &Curve) -> String {
    let before = &curve.report.before;
    let mut text = format!("peak {} before", format_bytes(before.peak_memory_usage));
    if let Some(bound) = curve.lower_bound() {
        text += &format!(", lower bound {}", format_bytes(bound));
    }
    text += &format!(", cost {}", cost_text(before.cost));
    if before.cost_is_estimated {
        text += &format!(" ({})", curve.report.estimate_words());
    }
    text
}

fn plans(curve: &Curve) -> Table {
    let mut table = Table::new([
        Column::figures(curve.measure()),
        Column::figures("share"),
        Column::text(""),
        Column::figures("cost"),
        Column::figures("extra"),
        Column::text("flags for opt"),
    ]);
    for point in &curve.points {
        let before = &curve.report.before;
        let share = point.bytes() as f64 / before.budgeted_resident().unwrap_or(before.peak_memory_usage).max(1) as f64;
        let bar = "█".repeat((share.min(1.0) * BAR_WIDTH).ceil() as usize);
        let extra = point.extra_cost_percent.map(|percent| format!("{percent:+.2}%"));
        table.row([
            Cell::Bytes(point.bytes()),
            Cell::Percent(Some(100.0 * share), 1),
            bar.into(),
            cost_text(point.cost).into(),
            extra.unwrap_or_default().into(),
            Cell::Name(point.flags.clone()),
        ]);
    }
    table
}

fn cost_text(cost: Option<f64>) -> String {
    cost.map_or("unknown".into(), format_cost)
}
