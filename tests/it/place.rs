//! `lowtide place` on bare buffers.

use oorandom::Rand32;

use crate::common::{Folder, Run};

const PLAIN: &str = "id,lower,upper,size\na,0,3,4\nb,3,9,4\nc,0,9,8\nd,9,21,12\n";
const PLACED: &str = "id,lower,upper,size,offset\na,0,3,4,8\nb,3,9,4,8\nc,0,9,8,0\nd,9,21,12,0\n";

/// At most 4 bytes are live at once, yet they need 5.
const GAPPED: &str = "id,lower,upper,size
a,0,1,2\nb,0,2,2\nc,1,3,1\nd,1,4,1\ne,2,4,1\nf,2,3,1\ng,3,5,2\nh,4,5,2\n";

/// Places a file, with the result on standard output and the report on standard error.
fn place(file: impl AsRef<[u8]>, flags: &[&str]) -> Run {
    Folder::new()
        .write("in.csv", file)
        .run(&[&["place", "in.csv", "-o", "-"], flags].concat())
}

fn report(file: &str, flags: &[&str], status: i32) -> serde_json::Value {
    Folder::new()
        .run_with_input(&[&["place", "-", "--format", "json"], flags].concat(), file)
        .exits(status)
        .json()
}

/// Rows that fill a rectangle of this height without a gap: hard to place, but known to fit.
fn jigsaw(seed: u64, steps: u32, height: u32) -> String {
    let mut random = Rand32::new(seed);
    // The start and size of each live piece, from the bottom up.
    let mut live = vec![(0, height)];
    let mut rows = String::from("id,lower,upper,size\n");
    for step in 1..=steps {
        let first = if step == steps {
            0
        } else {
            random.rand_range(0..live.len() as u32) as usize
        };
        let last = if step == steps {
            live.len()
        } else {
            live.len().min(first + 1 + live.len() / 8)
        };
        let ended: Vec<_> = live.drain(first..last).collect();
        rows.extend(ended.iter().map(|(start, size)| format!("x,{start},{step},{size}\n")));
        let room: u32 = ended.iter().map(|(_, size)| size).sum();
        let cut = random.rand_range(0..room + 1);
        live.splice(first..first, [(step, cut), (step, room - cut)]);
    }
    rows
}

#[test]
fn offsets_are_written_and_reported() {
    let folder = Folder::new();
    let run = folder
        .write("in.csv", PLAIN)
        .run(&["place", "in.csv", "--capacity", "1KiB", "-o", "out.csv"])
        .exits(0);
    assert_eq!(folder.read("out.csv"), PLACED);
    let expected = "\
4 buffers

  peak            12   12 B
  lower bound     12   12 B
  arena           12   12 B  0.00% fragmentation
  capacity     1,024  1 KiB

The placement is optimal.
Checked: no two live buffers overlap.
";
    assert_eq!(run.stdout, expected);
}

#[test]
fn a_result_reads_back_as_pins() {
    assert_eq!(place(PLACED, &[]).exits(0).stdout, PLACED);
    let mirrored = "id,lower,upper,size,offset\na,0,3,4,0\nb,3,9,4,0\nc,0,9,8,4\nd,9,21,12,0\n";
    assert_eq!(place(mirrored, &[]).exits(0).stdout, mirrored);
}

#[test]
fn every_spelling_of_a_file_gives_the_same_result() {
    let utf16 = format!("\u{feff}{}", PLAIN.replace(',', "\t"))
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let spellings = [
        format!("\u{feff}{}", PLAIN.replace(',', ";").replace('\n', "\r\n")),
        format!(
            "sep=;\nBuffers of a model;;;\n;;;\n{}",
            PLAIN.replace(',', ";").replace('\n', "\n;;;\n\n")
        ),
        format!("\"{}\"", PLAIN.trim_end().replace(',', "\",\"").replace('\n', "\"\n\"")),
        format!("# exported today\n{PLAIN}Total,12,42,28\n"),
        PLAIN.replace(',', " , ").replace("id", "ID").replace("size", "Size"),
        PLAIN.replace('\n', ",,\r").replace(",12", ",12.0"),
        "size,begin,Buffer ID,upper,gaps,hint\n4,0,a,3,,-1\n4,3,b,9,,\n8,0,c,9\n12,9,d,21,,-1\n".into(),
        "buffer,start,END,size\na,0,2,4\nb,3,8,4\nc,0,8,8\nd,9,20,12\n".into(),
    ];
    for file in spellings.map(String::into_bytes).into_iter().chain([utf16]) {
        assert_eq!(
            place(&file, &[]).exits(0).stdout,
            PLACED,
            "{}",
            String::from_utf8_lossy(&file)
        );
    }
}

#[test]
fn alignments_combine_and_hints_are_kept() {
    let file = "id,lower,upper,size,alignment,hint,offset\n\"a,1\",-5,2,1,,7,0\nb,0,2,1,3,,\n";
    let expected = "id,lower,upper,size,alignment,hint,offset\n\"a,1\",-5,2,1,2,7,0\nb,0,2,1,6,-1,6\n";
    assert_eq!(place(file, &["--align", "2"]).exits(0).stdout, expected);
}

#[test]
fn what_may_be_a_slip_is_noted() {
    let run = place("id,lower,upper,size,align\na,1,1,4,64\n", &[]).exits(0);
    run.says("the column `align` is ignored").says("`a` is never live");
}

#[test]
fn a_file_without_rows_needs_no_room() {
    assert_eq!(report("id,lower,upper,size\n", &[], 0)["arena_bytes"], 0);
}

#[test]
fn a_bound_above_the_peak_is_proved() {
    let expected = serde_json::json!({
        "version": 1, "buffers": 8, "capacity": null, "status": "optimal", "summary": "The placement is optimal.",
        "peak_memory_usage": 4, "arena_lower_bound": 5, "arena_bytes": 5, "fragmentation_ratio": 0.2, "notes": [],
    });
    assert_eq!(report(GAPPED, &[], 0), expected);
}

#[test]
fn a_tight_fit_is_found() {
    assert_eq!(
        report(&jigsaw(1, 40, 1 << 20), &["--capacity", "1MiB"], 0)["arena_bytes"],
        1 << 20
    );
}

#[test]
fn impossible_is_told_from_not_found() {
    let run = place(GAPPED, &["--capacity", "4"]).exits(1);
    assert_eq!(run.stdout.lines().count(), 9, "the best placement is still written");
    run.says("No placement exists within 4 bytes: at least 5 bytes are needed.");

    let report = report(&jigsaw(1, 5000, 1 << 30), &["--capacity", "1GiB", "--effort", "low"], 1);
    assert_eq!(
        (&report["status"], &report["arena_lower_bound"]),
        (&"not_found".into(), &(1 << 30).into())
    );
    assert!(
        report["summary"]
            .as_str()
            .unwrap()
            .starts_with("No placement was found")
    );
}

#[test]
fn pins_that_cannot_hold_are_named() {
    let run = place("id,lower,upper,size,offset\na,0,2,8,0\nb,1,3,8,4\n", &[]).exits(1);
    assert_eq!(
        run.says("No placement exists: `a` and `b` are live together").stdout,
        ""
    );
    place(PLACED, &["--align", "16"])
        .exits(1)
        .says("`a` is pinned to 8, which is not a multiple of its alignment 16");
}

#[test]
fn bad_files_are_refused_with_line_and_cause() {
    let cases = [
        ("id,lower,size\n", 1, "there is no column `upper`"),
        ("a,0,3,4\n", 1, "there is no column `id`"),
        ("id,lower,upper,end,size\n", 1, "`upper` and `end` name the same column"),
        ("id,lower,upper,size\r\n\r\na,0,3\r\n", 3, "`size` is missing"),
        (
            "id,lower,upper,size\na,0,3,1,024\n",
            2,
            "the row has 5 cells, but the header 4",
        ),
        (
            "id;lower;upper;size\na;0;3;1.000\n",
            2,
            "`size` is `1.000`, which is not a plain whole number",
        ),
        (
            "id,lower,upper,size\na,0,3,-4\n",
            2,
            "`size` is `-4`, which is negative",
        ),
        (
            "id,lower,upper,size\na,0,9223372036854775808,4\n",
            2,
            "which is too large",
        ),
        (
            "id,lower,end,size\na,0,9223372036854775807,4\n",
            2,
            "`end` is too large",
        ),
        ("id,lower,upper,size\na,3,2,4\n", 2, "ends at 2, before it starts at 3"),
        ("id,lower,end,size\na,3,2,4\n", 2, "ends at 2, before it starts at 3"),
        (
            "id,lower,upper,size,alignment\na,0,3,4,0\n",
            2,
            "`alignment` must be at least 1",
        ),
        ("id,lower,upper,size,offset\na,0,3,4,-1\n", 2, "leave the cell empty"),
        ("id,lower,upper,size,gaps\na,0,3,4,1-2\n", 2, "`gaps` are not supported"),
    ];
    for (file, line, cause) in cases {
        assert_eq!(
            place(file, &[])
                .exits(2)
                .says(&format!("in.csv:{line}:"))
                .says(cause)
                .stdout,
            ""
        );
    }
    place("", &[]).exits(2).says("in.csv: the file is empty");
    place("id,lower,upper,size\na,0,3,18446744073709551615\n", &[])
        .exits(2)
        .says("in.csv: the buffers are too large");
}
