//! Softmax and the normalisations. Each can run over its operand.

use crate::prelude::*;

const fn softmax(name: &'static str) -> OpDef {
    OpDef::new(name, 1..=1, |site| softmax_axes(site).and_then(|_| like_first(site)))
        .attrs(&[("axis", Int)])
        .may_overwrite(&[0])
        .flops(per_input::<14>)
}

const fn norm(name: &'static str, operands: std::ops::RangeInclusive<usize>, rule: fn(&Site) -> Facts) -> OpDef {
    OpDef::new(name, operands, rule).may_overwrite(&[0]).flops(per_input::<7>)
}

const LAYER_ATTRS: Signature = &[("axis", Int), ("epsilon", Float), ("stash_type", Any)];

register_op! {
    softmax("Softmax"),
    softmax("LogSoftmax"),
    softmax("Hardmax"),
    norm("LayerNormalization", 2..=3, layer_rule).attrs(LAYER_ATTRS),
    norm("RMSNormalization", 2..=2, layer_rule).attrs(LAYER_ATTRS),
    norm("InstanceNormalization", 3..=3, channel_rule).attrs(&[("epsilon", Float)]),
    norm("GroupNormalization", 3..=3, group_rule).attrs(&[("epsilon", Float), ("num_groups", Int), ("stash_type", Any)]),
    norm("BatchNormalization", 5..=5, batch_rule)
        .attrs(&[("epsilon", Float), ("momentum", Float), ("spatial", Int), ("training_mode", Int)])
        .flops(per_input::<2>),
}

/// The axes that a softmax runs over. Before opset 13 it took all from `axis` on.
fn softmax_axes(site: &Site) -> Result<std::ops::Range<usize>> {
    let rank = site.input(0)?.rank();
    if site.opset() < 13 { Ok(site.axis(1, rank)?..rank) } else { site.axis(-1, rank).map(|axis| axis..axis + 1) }
}

fn layer_rule(site: &Site) -> Facts {
    let x = site.input(0)?;
    let axis = site.axis(-1, x.rank())?;
    (1..3).try_for_each(|slot| broadcasts_to(site, slot, &x.shape))?;
    let kept = (0..x.rank()).map(|other| if other < axis { x.shape[other].clone() } else { 1.into() });
    let statistic = tensor(site.dtype("stash_type")?.unwrap_or(DType::F32), kept);
    Ok(vec![x.clone().into(), statistic.clone(), statistic])
}

/// The rule where each operand but the first has one entry for each channel.
fn channel_rule(site: &Site) -> Facts {
    let x = site.at_least(0, 2)?;
    (1..5).try_for_each(|slot| expect_shape(site, slot, &x.shape[1..2]))?;
    like_first(site)
}

fn group_rule(site: &Site) -> Facts {
    let (x, groups) = (site.at_least(0, 2)?, site.positive("num_groups", None)?);
    ensure!(
        !site.differ(&(&x.shape[1] / groups * groups), &x.shape[1]),
        "shape mismatch: {x} has no {groups} equal groups"
    );
    // Before opset 21, scale and bias had one entry for each group.
    let is_by_group = (1..3).all(|slot| expect_shape(site, slot, &[groups.into()]).is_ok());
    if is_by_group { like_first(site) } else { channel_rule(site) }
}

fn batch_rule(site: &Site) -> Facts {
    let statistic = Fact::from(site.input(3)?.clone());
    Ok(channel_rule(site)?.into_iter().chain(vec![statistic; 4]).collect())
}
