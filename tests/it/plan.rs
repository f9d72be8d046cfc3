//! A machine that knows nothing but the JSON plan runs it, as generated code would.

use std::collections::BTreeMap;

use lowtide::analysis::{Analyses, AnalysisDef};
use lowtide::ir::{DType, Tensor};
use lowtide::serde_json::Value;

use crate::common::{graph, optimize};
use crate::spaces::settings;

/// Each space and each weight, in floats.
struct Machine(BTreeMap<String, Vec<f32>>);

/// The start of the window in each region that is running.
type Trips<'a> = &'a [(&'a str, usize)];

/// The memory and the index of each element of a value, and its shape.
struct Elements {
    memory: String,
    indices: Vec<usize>,
    shape: Vec<usize>,
}

fn number(value: &Value) -> usize {
    value.as_u64().unwrap_or_else(|| panic!("{value} is no number")) as usize
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

/// The elements of a value, or those of a `stretch` of it along an axis.
fn elements(scope: &Value, name: &Value, trips: Trips, stretch: Option<(usize, usize, usize)>) -> Elements {
    let value = &scope["values"][name.as_str().unwrap()];
    let mut shape: Vec<_> = list(&value["shape"]).iter().map(number).collect();
    let strides: Vec<_> = list(&value["strides"]).iter().map(number).collect();
    let advance = |&(dim, start): &(&str, usize)| value["advances"][dim].as_u64().unwrap_or(0) as usize * start;
    let mut indices = vec![(number(&value["offset"]) + trips.iter().map(advance).sum::<usize>()) / 4];
    if let Some((axis, start, length)) = stretch {
        indices[0] += start * strides[axis];
        shape[axis] = length;
    }
    for (&length, stride) in shape.iter().zip(strides) {
        indices = indices
            .iter()
            .flat_map(|index| (0..length).map(move |i| index + i * stride))
            .collect();
    }
    let memory = value["stored_in"].as_str().or(value["space"].as_str()).unwrap().into();
    Elements { memory, indices, shape }
}

impl Machine {
    fn read(&self, elements: &Elements) -> Vec<f32> {
        elements
            .indices
            .iter()
            .map(|&index| self.0[&elements.memory][index])
            .collect()
    }

    fn write(&mut self, elements: &Elements, numbers: &[f32]) {
        assert_eq!(elements.indices.len(), numbers.len());
        for (&index, &number) in elements.indices.iter().zip(numbers) {
            self.0.get_mut(&elements.memory).unwrap()[index] = number;
        }
    }

    fn run(&mut self, scope: &Value, trips: Trips) {
        for step in list(&scope["steps"]).iter().filter(|step| step["is_free"] == false) {
            if step["op"] == "lowtide.Chunked" {
                self.run_region(scope, step, trips);
                continue;
            }
            let operands: Vec<_> = list(&step["in"])
                .iter()
                .map(|name| elements(scope, name, trips, None))
                .collect();
            let result = elements(scope, &step["out"][0], trips, None);
            if step["op"] != "lowtide.Move" {
                assert!(
                    operands.iter().chain([&result]).all(|value| value.memory == "main"),
                    "{step}"
                );
            }
            let a = self.read(&operands[0]);
            let b = self.read(&operands[operands.len() - 1]);
            let numbers: Vec<_> = match step["op"].as_str().unwrap() {
                "lowtide.Move" => a,
                "Add" => a.iter().zip(b).map(|(a, b)| a + b).collect(),
                "MatMul" => {
                    let [inner, columns] = operands[1].shape[..] else {
                        panic!()
                    };
                    let dot = |row: &[f32], column| (0..inner).map(|k| row[k] * b[k * columns + column]).sum();
                    a.chunks(inner)
                        .flat_map(|row| (0..columns).map(|column| dot(row, column)))
                        .collect()
                }
                op => panic!("{op}"),
            };
            self.write(&result, &numbers);
        }
    }

    fn run_region(&mut self, scope: &Value, step: &Value, trips: Trips) {
        for trip in list(&step["tiling"]["trips"]) {
            let body = &step["bodies"][trip["body"].as_str().unwrap()];
            let [start, end] = [0, 1].map(|side| number(&trip["window"][side]));
            let inner_trips = [trips, &[(step["tiling"]["dim"].as_str().unwrap(), start)]].concat();
            // The piece in the body and its place in the whole. Where the two are one, there is nothing to copy.
            let pair = |inner: &Value, outer: &Value| {
                let cut = &body["values"][inner.as_str().unwrap()]["cut"];
                let pace = number(&cut["pace"]);
                let stretch = (number(&cut["axis"]), start * pace, (end - start) * pace);
                (
                    elements(body, inner, &inner_trips, None),
                    elements(scope, outer, trips, Some(stretch)),
                )
            };
            for (input, operand) in list(&body["inputs"]).iter().zip(list(&step["in"])) {
                let (piece, whole) = pair(input, operand);
                self.write(&piece, &self.read(&whole));
            }
            self.run(body, &inner_trips);
            for (output, result) in list(&body["outputs"]).iter().zip(list(&step["out"])) {
                let (piece, whole) = pair(output, result);
                self.write(&whole, &self.read(&piece));
            }
        }
    }
}

#[test]
fn the_plan_is_all_that_a_machine_needs_to_compute_the_outputs() {
    let before = graph(
        r#"Graph(
            inputs: [(name: "x", type: "f32[64, 64]")],
            weights: [(name: "up", type: "f32[64, 128]"), (name: "down", type: "f32[128, 64]")],
            nodes: [
                (op: "MatMul", in: ["x", "up"], out: ["h"]),
                (op: "MatMul", in: ["h", "down"], out: ["z"]),
                (op: "Add", in: ["z", "x"], out: ["y"]),
            ],
            outputs: ["y"],
        )"#,
    );
    // Small integers add up exactly in any order.
    let data =
        |count: usize, salt: usize| -> Vec<f32> { (0..count).map(|i| ((i * i + salt) % 7) as f32 - 3.0).collect() };
    let x = data(4096, 0);
    let up = data(8192, 1);
    let down = data(8192, 2);
    let mut weighted = before.clone();
    let tensor = |shape: [usize; 2], data: &[f32]| {
        Tensor::from_floats(DType::F32, shape.to_vec(), data.iter().map(|&number| number.into())).unwrap()
    };
    weighted
        .edit()
        .set_weight_data(before.weights()[0], tensor([64, 128], &up));
    weighted
        .edit()
        .set_weight_data(before.weights()[1], tensor([128, 64], &down));
    let expected = weighted.evaluate(&[tensor([64, 64], &x)]).unwrap()[0].floats().unwrap();

    let mut texts = String::new();
    for budget in ["1MiB", "90KiB", "48KiB", "12KiB", "3KiB"] {
        let settings = settings(budget, &["dram", "weights"]);
        let outcome = optimize(&before, "fit(chunk,spill,in-place,place)", &settings);
        assert!(outcome.fits(), "{budget}");
        let plan = AnalysisDef::named("plan")
            .unwrap()
            .to_json(&Analyses::new(&outcome.graph, &settings));
        let mut machine = Machine([("up".into(), up.clone()), ("down".into(), down.clone())].into());
        for (name, space) in plan["spaces"].as_object().unwrap() {
            machine
                .0
                .insert(name.clone(), vec![f32::NAN; number(&space["arena_bytes"]) / 4]);
        }
        machine.write(&elements(&plan, &plan["inputs"][0], &[], None), &x);
        machine.run(&plan, &[]);
        let found = machine.read(&elements(&plan, &plan["outputs"][0], &[], None));
        assert!(
            found.iter().map(|&number| f64::from(number)).eq(expected.clone()),
            "{budget}"
        );
        texts += &plan.to_string();
    }
    assert!(texts.contains("\"advances\"") && texts.contains("\"dim\":\"chunk_\""));
}
