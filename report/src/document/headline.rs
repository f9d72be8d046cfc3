//! The few figures that a report opens with. The page shows them as cards, and the other forms as a table.

use lowtide_core::units::format_bytes;

use super::{Column, Label, Line, Table, Tone};

pub struct Headline {
    pub sides: Sides,
    pub figures: Vec<Figure>,
    /// Further figures, for which only the page has room.
    pub extras: Vec<Figure>,
}

/// Which values each figure has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sides {
    /// One, under this head.
    One(&'static str),
    BeforeAndAfter,
}

#[derive(Default)]
pub struct Figure {
    pub title: &'static str,
    /// As it is now, if that is known.
    pub value: Option<String>,
    pub before: Option<String>,
    /// From before to now; empty if there is none.
    pub change: String,
    /// That of the change.
    pub tone: Tone,
    pub comments: Vec<String>,
    pub budget: Option<Allowance>,
}

/// How a figure stands to its budget.
#[derive(Clone, Copy)]
pub struct Allowance {
    pub bytes: u64,
    pub is_met: bool,
    /// The bytes to spare, or the bytes over.
    pub gap: u64,
}

impl Headline {
    pub fn to_table(&self) -> Table {
        let mut columns = vec![Column::text("")];
        match self.sides {
            Sides::One(head) => columns.push(Column::figures(Label::implied(head))),
            Sides::BeforeAndAfter => {
                columns.push(Column::figures("before"));
                columns.push(Column::figures("after"));
                columns.push(Column::figures(Label::implied("change")));
            }
        }
        columns.push(Column::text(""));

        let mut table = Table::new(columns);
        let shown = |value: &Option<String>| Line::from(value.as_deref().unwrap_or("-"));
        for figure in &self.figures {
            let title = Line::from(figure.title);
            let value = shown(&figure.value);
            match self.sides {
                Sides::One(_) => table.row([title, value, figure.comment()]),
                Sides::BeforeAndAfter => {
                    table.row([
                        title,
                        shown(&figure.before),
                        value,
                        Line::from(&figure.change),
                        figure.comment(),
                    ]);
                }
            }
        }
        table
    }
}

impl Figure {
    pub fn new(title: &'static str, value: Option<String>, comment: impl Into<String>) -> Self {
        Self {
            title,
            value,
            comments: vec![comment.into()],
            ..Self::default()
        }
    }

    fn comment(&self) -> Line {
        let budget = self.budget.map(Allowance::line);
        Line::join(budget.into_iter().chain(self.comments.iter().map(Line::from)), "; ")
    }
}

impl Allowance {
    fn line(self) -> Line {
        let line = Line::from(format!("budget {} ", format_bytes(self.bytes)));
        if self.is_met {
            line.words("met")
        } else {
            line.toned(Tone::Bad, "MISSED")
                .words(format!(" by {}", format_bytes(self.gap)))
        }
    }
}
