//! Losses for classification.

use crate::prelude::*;

const fn loss(name: &'static str) -> OpDef {
    OpDef::new(name, 2..=3, rule).attrs(&[("ignore_index", Int), ("reduction", Text)])
}

register_op! {
    loss("NegativeLogLikelihoodLoss").kernel(|site| in_floats(site, |call| run(call, false))),
    loss("SoftmaxCrossEntropyLoss").flops(per_input::<14>).kernel(|site| in_floats(site, |call| run(call, true))),
}

const REDUCTIONS: &[&str] = &["mean", "sum", "none"];

fn rule(site: &Site) -> Facts {
    let x = site.at_least(0, 2)?;
    let labels = [&x.shape[..1], &x.shape[2..]].concat();
    expect_shape(site, 1, &labels)?;
    expect_shape(site, 2, &x.shape[1..2])?;
    let shape = if site.choice("reduction", REDUCTIONS)? == "none" { labels } else { Vec::new() };
    Ok(vec![tensor(common_dtype(site, [0, 2])?, shape), x.clone().into()])
}

/// Computes the loss from logarithms of probabilities, or from scores that a softmax turns into those.
fn run(call: &mut Call, has_scores: bool) -> Result<()> {
    let (site, (_, classes, inner), x) = (call.site(), around(call.input(0)?.shape(), 1), call.elements::<f32>(0));
    let (reduction, losses, logarithms) =
        (site.choice("reduction", REDUCTIONS)?, call.output::<f32>(0)?, call.output::<f32>(1)?);
    let (mut total, mut total_weight) = (0.0, 0.0);
    for (index, label) in call.input(1)?.numbers::<i64>().enumerate() {
        let place = |class: usize| (index / inner * classes + class) * inner + index % inner;
        let scores = || (0..if has_scores { classes } else { 0 }).map(|class| x[place(class)]);
        let most = scores().reduce(f32::max);
        let shift = most.map_or(0.0, |most| {
            f64::from(most) + scores().map(|score| f64::from(score - most).exp()).sum::<f64>().ln()
        });
        let logarithm = |class: usize| f64::from(x[place(class)]) - shift;
        if !logarithms.is_empty() {
            (0..classes).for_each(|class| logarithms[place(class)] = logarithm(class) as f32);
        }
        let mut loss = 0.0;
        if site.int("ignore_index") != Some(label) {
            let class = crate::index::position(label, classes)?;
            let weight = call.elements::<f32>(2).get(class).map_or(1.0, |&weight| f64::from(weight));
            (loss, total_weight) = (-weight * logarithm(class), total_weight + weight);
        }
        total += loss;
        losses.get_mut(index).into_iter().for_each(|kept| *kept = loss as f32);
    }
    if reduction != "none" {
        losses.fill(if reduction == "mean" { total / total_weight } else { total } as f32);
    }
    Ok(())
}
