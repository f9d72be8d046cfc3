//! Losses for classification.

use crate::prelude::*;
use crate::softmax::log_total;

const fn loss(name: &'static str) -> OpDef {
    OpDef::new(name, 2..=3, rule).attrs(&[("ignore_index", Int), ("reduction", Text)])
}

register_op!(
    loss("NegativeLogLikelihoodLoss")
        .since(12)
        .takes(&[FLOATS_22, INDICES, FLOATS_22])
        .kernel(|site| in_lanes!(site; f32, f64 => |call| run::<L>(call, false))),
    loss("SoftmaxCrossEntropyLoss")
        .since(12)
        .takes(&[FLOATS_13, INDICES, FLOATS_13])
        .flops(per_input::<14>)
        .kernel(|site| in_lanes!(site; f32, f64 => |call| run::<L>(call, true))),
);

const REDUCTIONS: &[&str] = &["mean", "sum", "none"];

fn rule(site: &Site) -> Facts {
    let x = site.at_least(0, 2)?;
    let labels = [&x.shape[..1], &x.shape[2..]].concat();
    expect_shape(site, 1, &labels)?;
    expect_shape(site, 2, &x.shape[1..2])?;
    let shape = if site.choice("reduction", REDUCTIONS)? == "none" {
        labels
    } else {
        Vec::new()
    };
    Ok(vec![tensor(common_dtype(site, [0, 2])?, shape), x.clone().into()])
}

/// Computes the loss from logarithms of probabilities, or from scores that a softmax turns into those.
fn run<L: Number>(call: &mut Call, has_scores: bool) -> Result<()> {
    let site = call.site();
    let (_, classes, inner) = around(call.input(0)?.shape(), 1);
    let x = call.elements::<L>(0);
    let reduction = site.choice("reduction", REDUCTIONS)?;
    let losses = call.output::<L>(0)?;
    let logarithms = call.output::<L>(1)?;
    let mut total = 0.0;
    let mut total_weight = 0.0;
    for (index, label) in call.input(1)?.numbers::<i64>().enumerate() {
        let place = |class: usize| (index / inner * classes + class) * inner + index % inner;
        let scores = (0..classes).map(|class| x[place(class)].as_f64());
        let [most, rest] = if has_scores { log_total(scores) } else { [0.0; 2] };
        let logarithm = |class: usize| x[place(class)].as_f64() - most - rest;
        if !logarithms.is_empty() {
            for class in 0..classes {
                logarithms[place(class)] = L::of(logarithm(class));
            }
        }
        let mut loss = 0.0;
        if site.int("ignore_index") != Some(label) {
            let class = crate::index::position(label, classes)?;
            let weight = call.elements::<L>(2).get(class).map_or(1.0, |weight| weight.as_f64());
            loss = -weight * logarithm(class);
            total_weight += weight;
        }
        total += loss;
        if let Some(kept) = losses.get_mut(index) {
            *kept = L::of(loss);
        }
    }
    if reduction != "none" {
        losses.fill(L::of(if reduction == "mean" {
            total / total_weight
        } else {
            total
        }));
    }
    Ok(())
}
