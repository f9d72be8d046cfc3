//! The trips of a region and the bytes that each touches, which the checker and the planners both rely on.

use lowtide::op::{Kept, Progress, Tiling};

use super::edited;
use super::ops::tiled;
use super::streams::DELAYED;
use crate::common::graph;
use crate::proof::{JOINED, Pair, ROWS};

fn progress(text: &str) -> Progress {
    let graph = graph(text);
    graph.site(graph.order()[0]).progress()
}

fn region(whole: &str, window: &str, attrs: &str) -> Progress {
    let sources = format!(r#"inputs: [(name: "x", type: "{whole}")]"#);
    progress(&Pair::new(&sources, r#"(op: "Identity", in: ["x"], out: ["y"])"#, attrs, window).tiled)
}

#[test]
fn an_empty_axis_takes_one_trip() {
    assert_eq!(Tiling::new("n", 0.into(), 4, [0, 0], Vec::new()).trips(0), 1);
}

#[test]
fn a_window_that_keeps_its_halos_may_be_longer_than_the_axis() {
    let mut tiling = Tiling::new("n", 2.into(), 4, [0, 0], Vec::new());
    assert_eq!(tiling.longest_window(), 2);
    tiling.kept = Some(Kept::new(0, Vec::new(), Vec::new()));
    assert_eq!(tiling.longest_window(), 4);
}

#[test]
fn a_total_is_written_on_every_trip() {
    let total = progress(&tiled("", ROWS, "Neg"));
    assert_eq!((total.reads.len(), total.writes.len()), (1, 0));
}

#[test]
fn a_trip_reads_its_window_and_writes_its_chunk() {
    let plain = region("u8[10]", "u8[(n<=4)]", JOINED);
    assert_eq!(plain.reads[&0], [0..4, 4..8, 8..10]);
    assert_eq!(plain.writes[&0], [0..4, 4..8, 8..10]);
    let with_halo = region("u8[10]", "u8[(n<=6)]", &format!(r#"{JOINED}, "halo": [1, 1]"#));
    assert_eq!(with_halo.reads[&0], [0..6, 3..9, 4..10]);
    assert_eq!(with_halo.writes, plain.writes);
    let longer = region("u8[12]", "u8[(n<=4) + 2]", JOINED);
    assert_eq!(longer.reads[&0], [0..6, 4..10, 8..12]);
}

#[test]
fn a_trip_that_keeps_its_halos_starts_early_and_runs_ahead() {
    let kept = progress(&edited(
        DELAYED,
        &[(r#""result_leads": [0]"#, r#""result_leads": [1]"#)],
    ));
    assert_eq!(kept.reads[&0], [0..64, 64..128, 128..192, 192..192]);
    assert_eq!(kept.writes[&0], [0..48, 48..112, 112..176, 176..192]);
}

#[test]
fn only_whole_rows_that_follow_one_another_are_told_apart() {
    let cases = [
        ("u8[2, 10]", "u8[2, (n<=4)]", JOINED.to_owned()),
        ("u4[10]", "u4[(n<=4)]", JOINED.to_owned()),
        ("u8[0]", "u8[(n<=4)]", JOINED.replace("10", "0")),
        ("u8[20000]", "u8[(n<=4)]", JOINED.replace("10", "20000")),
    ];
    for (whole, window, attrs) in cases {
        assert_eq!(region(whole, window, &attrs), Progress::default(), "{whole}");
    }
}
