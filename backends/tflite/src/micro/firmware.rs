//! What the firmware must provide for a model: its arena, its ops, its flash and its interpreter.

use std::collections::BTreeSet;

use lowtide_core::Result;
use lowtide_core::ir::Graph;
use lowtide_core::units::format_bytes;

use super::{Device, arena};
use crate::format::{self, carried};

pub(super) fn instructions(graph: &Graph, device: Device) -> Result<Vec<String>> {
    let model = format::export(graph)?;
    let prediction = arena::predict(&model, device);
    let ops: BTreeSet<_> = model.operators().map(|(_, operator)| operator.name.as_str()).collect();

    let mut lines = vec![
        format!("alignas(16) static uint8_t tensor_arena[{}];", prediction.bytes),
        format!("static tflite::MicroMutableOpResolver<{}> resolver;", ops.len()),
    ];
    lines.extend(ops.iter().map(|op| format!("resolver.{};", registration(op))));

    let head = prediction.layout.bytes;
    lines.push(format!(
        "// The arena has {head} bytes of tensors and scratch, and {} of the interpreter's own.",
        prediction.bytes - head
    ));
    lines.push(match device {
        Device::CortexM4 => "// That is an estimate, from the source, for CMSIS-NN on a Cortex-M4, M7 or M33.".into(),
        Device::CortexM55 => "// That is an estimate, from the source, for CMSIS-NN on a Cortex-M55 or M85.".into(),
        Device::Host => "// That is predicted for the reference kernels on a 64-bit host.".into(),
    });
    if !prediction.unknown_ops.is_empty() {
        let names: Vec<_> = prediction
            .unknown_ops
            .iter()
            .map(|op| op.trim_start_matches("custom.").escape_debug().to_string())
            .collect();
        lines.push(format!(
            "// It leaves out the needs of these ops, which lowtide does not know: {}.",
            names.join(", ")
        ));
    }
    if prediction.reserve > 0 {
        let reserve = prediction.reserve;
        lines.push(format!(
            "// {reserve} of its bytes are a reserve for their scratch, which they may not need."
        ));
    }
    if let Some(before) = carried::file_bytes(graph) {
        lines.push(if graph.arena().is_some() {
            let after = format::encode(&model)?.len() as u64;
            let change = if after < before { "less" } else { "more" };
            let difference = format_bytes(after.abs_diff(before));
            format!("// The model takes {after} bytes of flash, {difference} {change} than it did.")
        } else {
            format!("// The model takes {before} bytes of flash.")
        });
    }
    if ops.contains("DYNAMIC_UPDATE_SLICE") {
        lines.push("// It needs TFLite Micro from November 2025 on. For an older one, plan with `loops=false`.".into());
    } else if graph.arena().is_some() {
        lines.push("// What lowtide has added runs in TFLite Micro from January 2024 on.".into());
    }
    Ok(lines)
}

/// The call to the resolver that registers an op.
fn registration(op: &str) -> String {
    let method = match op {
        "BATCH_MATMUL" => "BatchMatMul".into(),
        "CUMSUM" => "CumSum".into(),
        "PADV2" => "PadV2".into(),
        "UNIDIRECTIONAL_SEQUENCE_LSTM" => "UnidirectionalSequenceLSTM".into(),
        "custom.CIRCULAR_BUFFER" => "CircularBuffer".into(),
        "custom.TFLite_Detection_PostProcess" => "DetectionPostprocess".into(),
        "custom.TFLM_DECODE" => "Decode".into(),
        "custom.ethos-u" => "EthosU".into(),
        _ => match op.strip_prefix("custom.") {
            Some(name) if name.starts_with("Signal") && name.chars().all(char::is_alphanumeric) => {
                name["Signal".len()..].into()
            }
            Some(name) => return format!("AddCustom({name:?}, /* your registration */)"),
            None if op.parse::<i64>().is_ok() => return format!("/* the builtin op with the code {op} */"),
            None => op.split('_').map(capitalized).collect::<String>(),
        },
    };
    format!("Add{method}()")
}

/// `Conv` for `CONV`, but `2D` as it is.
fn capitalized(word: &str) -> String {
    match word.split_at_checked(1) {
        Some((first, rest)) if word != "2D" => format!("{first}{}", rest.to_lowercase()),
        _ => word.into(),
    }
}
