//! What must hold for any bytes that a reader is given. The fuzzers in `fuzz/` and the seeded tests share these checks.

use std::path::Path;

use bytes::Bytes;
use lowtide_core::check::{Results, check_storage};
use lowtide_core::format::{FormatDef, Writing};
use lowtide_core::ir::{DType, Graph, Sizes};
use lowtide_core::pass::{Manager, Pipeline, Registry};
use lowtide_core::{Budget, Effort, Error, ErrorKind, Result, Settings, Target};
use lowtide_cpu::profile::ExecutionProfile;
use lowtide_cpu::run::Reference;
use lowtide_formats::arrays::{Arrays, arrays_from_bytes, decode_npy};
use lowtide_formats::buffers;
use lowtide_formats::{Format, GraphFile, to_text};
use lowtide_report::Report;

use crate::buffers::{check, to_block};
use crate::job::Assumptions;
use crate::plugin::RuleFile;

/// Refuses the bytes or takes them, and panics where it finds a bug.
pub type Check = fn(&[u8]) -> Result<()>;

/// The checks by name.
pub const CHECKS: [(&str, Check); 11] = [
    ("ron", |bytes| graph("ron", bytes)),
    ("json", |bytes| graph("json", bytes)),
    ("onnx", |bytes| graph("onnx", bytes)),
    ("tflite", tflite),
    ("rules", rules),
    ("pipeline", pipeline),
    ("budget", budget),
    ("csv", csv),
    ("profile", profile),
    ("arrays", arrays),
    ("plan", plan),
];

/// The graph that pipelines, profiles and arrays are for.
pub const SUBJECT: &str = r#"(
    inputs: [(name: "x", type: "f32[8, 8]"), (name: "half", type: "bf16[2]"), (name: "packed", type: "u4[3]")],
    nodes: [
        (op: "MatMul", in: ["x", "x"], out: ["a"]),
        (op: "Relu", in: ["a"], out: ["b"]),
        (op: "Add", in: ["a", "b"], out: ["y"]),
    ],
    outputs: ["y"],
)"#;

/// Graphs with values up to this size are run as well as planned.
const MAX_RUN_BYTES: u64 = 1 << 16;

fn subject() -> Graph {
    GraphFile::parse("subject", SUBJECT, &Sizes::new())
        .expect("the subject is valid")
        .graph
}

fn text(bytes: &[u8]) -> Result<&str> {
    str::from_utf8(bytes).map_err(Error::new)
}

fn quick() -> Settings {
    let mut settings = Settings::default();
    settings.effort = Effort::Low;
    settings
}

/// Reads from a folder that does not exist, so that no name of a weights file leads anywhere.
fn read(extension: &str, bytes: &[u8]) -> Result<GraphFile> {
    let path = Path::new("nowhere/graph").with_extension(extension);
    GraphFile::from_bytes(&path, &Bytes::copy_from_slice(bytes), &Sizes::new())
}

fn assert_reads_back(graph: &Graph, extension: &str, format: Format) {
    let written = to_text(graph, format).unwrap_or_else(|error| panic!("not written: {error}"));
    let again = read(extension, written.as_bytes()).unwrap_or_else(|error| panic!("not read back: {error}"));
    assert_eq!(to_text(&again.graph, format), Ok(written));
}

/// A graph that is taken can be written, read back and reported on.
fn graph(extension: &str, bytes: &[u8]) -> Result<()> {
    let mut file = read(extension, bytes)?;
    assert_reads_back(&file.graph, "ron", Format::Ron);
    assert_reads_back(&file.graph, "json", Format::Json);
    Assumptions::default().admit(&mut file, Path::new("graph"))?;
    Report::of_graph(&file.graph, &quick())?
        .with_notes(file.notes)
        .to_text();
    Ok(())
}

/// A model that is taken can also be planned for its interpreter, and the plan written and read back.
fn tflite(bytes: &[u8]) -> Result<()> {
    graph("tflite", bytes)?;
    let mut settings = Settings::for_target(Target::named("tflite-micro")?);
    settings.effort = Effort::Low;
    let graph = read("tflite", bytes)?.graph;
    let outcome = crate::optimize(&graph, &settings).unwrap_or_else(|error| panic!("not planned: {error}"));
    Report::of_outcome(&graph, &outcome, &settings)?.to_text();
    let mut writing = Writing::new(Path::new("planned.tflite"), &[]);
    if let Err(error) = FormatDef::named("tflite")?.write(&outcome.graph, &mut writing) {
        assert!(!error.message().contains(lowtide_tflite::UNSOUND_PLAN), "{error}");
        return Err(error);
    }
    read("tflite", &writing.pieces.concat()).unwrap_or_else(|error| panic!("not read back: {error}"));
    Ok(())
}

/// The first line is a pipeline, the second a budget and the rest a graph. No pass may fail or change a result.
fn plan(bytes: &[u8]) -> Result<()> {
    let mut lines = text(bytes)?.splitn(3, '\n');
    let pipeline = lines.next().unwrap_or_default();
    let budget = lines.next().unwrap_or_default();
    let graph = lines.next().unwrap_or_default();
    let pipeline: Pipeline = pipeline.parse()?;
    let registry = Registry::linked()?;
    let mut settings = quick();
    registry.check(&pipeline)?;
    settings.budget = budget.parse().ok();
    settings.target = Target::named("cpu")?;
    let mut file = read("ron", graph.as_bytes())?;
    file.require_sizes()?;
    settings.target.settle(&mut file.graph);
    check_storage(&file.graph, &settings)?;

    let is_small = |graph: &&Graph| graph.values().all(|value| graph.bytes(value) <= MAX_RUN_BYTES);
    let is_runnable = file.graph.with_bodies().iter().all(is_small);
    let reference = if is_runnable {
        Reference::new(&file.graph, &Arrays::new(), 0).ok()
    } else {
        None
    };
    for exact in [true, false] {
        settings.exact = exact;
        let outcome = Manager::new(&registry, &settings).run(&file.graph, &pipeline);
        let outcome = outcome.unwrap_or_else(|failure| panic!("a pass failed: {}", failure.error));
        assert_eq!(check_storage(&outcome.graph, &settings), Ok(()));
        assert_reads_back(&outcome.graph, "ron", Format::Ron);
        let Some(reference) = &reference else { continue };
        let tested = reference
            .test(&outcome.graph)
            .unwrap_or_else(|error| panic!("the new graph cannot run: {error}"));
        // A graph can magnify the last digit of a reordered sum without bound.
        let may_differ = !exact && outcome.results != Results::Proved;
        assert!(tested.is_ok() || may_differ, "the results differ: {tested:?}");
    }
    Ok(())
}

/// Rules that are taken can be tested.
fn rules(bytes: &[u8]) -> Result<()> {
    let file = RuleFile::from_bytes(Path::new("rules.ron"), bytes)?;
    for _verdict in file.rules.test(1, 0) {}
    Ok(())
}

/// A pipeline that is taken prints as text that parses, and runs.
fn pipeline(bytes: &[u8]) -> Result<()> {
    let pipeline: Pipeline = text(bytes)?.parse()?;
    let registry = Registry::linked()?;
    let printed = pipeline.to_string();
    assert_eq!(printed.parse().map(|again: Pipeline| again.to_string()), Ok(printed));
    registry.check(&pipeline)?;
    if let Err(failure) = Manager::new(&registry, &quick()).run(&subject(), &pipeline) {
        assert_ne!(failure.error.kind(), &ErrorKind::Panic, "{}", failure.error);
        return Err(failure.error);
    }
    Ok(())
}

fn budget(bytes: &[u8]) -> Result<()> {
    let budget: Budget = text(bytes)?.parse()?;
    assert_eq!(budget.to_string().parse(), Ok(budget));
    Ok(())
}

/// Buffers that are taken get sound offsets, which read back as pins.
fn csv(bytes: &[u8]) -> Result<()> {
    let parse = |bytes: &[u8]| buffers::from_bytes(Path::new("buffers.csv"), bytes, 1, &mut Vec::new());
    let buffers = parse(bytes)?;
    let blocks: Vec<_> = buffers.iter().map(to_block).collect();
    let packing = lowtide_passes::pack(&blocks, None, &mut quick().work("place", 1_000_000)).map_err(Error::new)?;
    assert_eq!(check(&buffers, &packing.offsets).err(), None);
    let again = parse(buffers::to_csv(&buffers, &packing.offsets)?.as_bytes());
    let pins = again.map(|buffers| buffers.iter().filter_map(|buffer| buffer.pinned).collect());
    assert_eq!(pins, Ok(packing.offsets));
    Ok(())
}

/// The bytes are also tried as one member of an archive, whose checksum would otherwise turn away every change.
fn arrays(bytes: &[u8]) -> Result<()> {
    let bytes = Bytes::copy_from_slice(bytes);
    for wanted in [None, Some(DType::BF16), Some(DType::U4)] {
        _ = decode_npy(bytes.clone(), wanted);
    }
    arrays_from_bytes(&bytes, &subject())?;
    Ok(())
}

/// A profile that is taken leaves costs that a graph file may have.
fn profile(bytes: &[u8]) -> Result<()> {
    let profile = ExecutionProfile::from_bytes(Path::new("profile.json"), bytes)?;
    let mut graph = subject();
    profile.time_along(&profile.critical_path);
    profile.clone().merge(&profile)?;
    profile.apply_costs(&mut graph)?;
    assert_reads_back(&graph, "ron", Format::Ron);
    Ok(())
}
