//! A user's format, written against `lowtide` alone, works with every command.

use std::process::{ExitCode, Stdio};

use lowtide::format::document::{Document, InputEntry, NodeEntry};
use lowtide::format::{FormatDef, Reading, Writing, dump, load};
use lowtide::prelude::*;

use crate::common::{Folder, Run};

/// It is JSON, and has a field that a report of `sweep` has too, so that it could be taken for one of lowtide's own files.
#[derive(serde::Serialize, serde::Deserialize)]
struct Route {
    route: String,
    points: Vec<String>,
}

const ROUTE: &str = r#"{"route":"f32[n]","points":["Relu","Exp"]}"#;

lowtide::register_format!(
    FormatDef::new("route", &["route"], read, write).recognized_by(|bytes| bytes.starts_with(br#"{"route""#))
);

fn read(reading: &mut Reading) -> Result<Graph> {
    let Route { route, points } = serde_json::from_slice(reading.bytes).map_err(Error::new)?;
    let mut document = Document::default();
    document.dims.0.insert("n".into(), 256);
    document.inputs.push(InputEntry::new("v0", route.parse()?));
    document.outputs.push(format!("v{}", points.len()));
    for (index, op) in points.into_iter().enumerate() {
        let mut node = NodeEntry::default();
        node.op = op;
        node.inputs.push(format!("v{index}"));
        node.outputs.push(format!("v{}", index + 1));
        document.nodes.push(node);
    }
    load(&mut document, reading, |_, fault| fault.error)
}

fn write(graph: &Graph, writing: &mut Writing) -> Result<()> {
    let route = graph.type_of(graph.inputs()[0]).to_string();
    let points = dump(graph).nodes.into_iter().map(|node| node.op).collect();
    writing.push(serde_json::to_vec(&Route { route, points }).map_err(Error::new)?);
    Ok(())
}

const ARGS: &str = "LOWTIDE_TEST_ARGS";

/// The `lowtide` binary lacks the format, so [`lowtide`] starts this one as the command line.
#[test]
#[ignore = "the other tests run it"]
fn command_line() {
    if let Ok(args) = std::env::var(ARGS) {
        let code = lowtide::main_with(args.split(' '));
        std::process::exit((0..=3).find(|&status| code == ExitCode::from(status)).unwrap().into());
    }
}

/// Runs a command with `m.route` on its standard input.
fn lowtide(folder: &Folder, args: &str) -> Run {
    let mut command = std::process::Command::new(std::env::current_exe().unwrap());
    command.args(["formats::command_line", "--exact", "--ignored", "--nocapture"]);
    command
        .env(ARGS, format!("lowtide {args}"))
        .current_dir(folder.path(""));
    command.stdin(Stdio::from(std::fs::File::open(folder.path("m.route")).unwrap()));
    command.output().unwrap().into()
}

fn folder() -> Folder {
    let folder = Folder::new();
    folder.write("m.route", ROUTE).write("bare", ROUTE);
    folder
}

#[test]
fn every_command_reads_it_by_extension_or_by_its_bytes() {
    let folder = folder();
    for file in ["m.route", "bare", "-"] {
        let run = |args: &str| lowtide(&folder, &args.replace("FILE", file)).exits(0);
        run("report FILE --dim n=8 --format json").says(r#""peak_memory_usage": 64"#);
        run("opt FILE --format json").says(r#""arena_bytes": 1024"#);
        run("verify FILE m.route").says("proved");
        run("diff FILE m.route --format json").says("2048");
        run("run FILE --format json").says("measured_peak_bytes");
        run("sweep FILE --points 2 --format json").says("points");
        run("pool FILE --format json").says("pools");
    }
    lowtide(&folder, "passes").exits(0).says("route");
}

#[test]
fn it_converts_to_and_from_the_built_in_formats() {
    let folder = folder();
    for other in ["m.ron", "m.json", "m.onnx"] {
        lowtide(&folder, &format!("opt m.route -p dce -o {other}")).exits(0);
        lowtide(&folder, &format!("opt {other} -p dce -o back.route")).exits(0);
        assert_eq!(folder.read("back.route"), ROUTE);
    }
    lowtide(&folder, "opt m.route -o m.rout")
        .exits(2)
        .says("did you mean `route`?");
}

#[test]
fn snapshots_hold_it_and_blame_a_damaged_one_in_its_own_words() {
    let folder = folder();
    folder.write("lowtide.ron", r#"(graphs: {"m.route": (dims: {"n": 8})})"#);
    lowtide(&folder, "snapshot . --update").exits(0).says("added: m.route");
    lowtide(&folder, "snapshot .").exits(0).says("1 unchanged");
    folder.write("cut.route", &ROUTE[..20]);
    let run = lowtide(&folder, "snapshot .").exits(2).says("cut.route: EOF");
    assert!(!run.stderr.contains("taken for a graph"), "{}", run.stderr);
}
