//! Ops that say of themselves whatever their attributes do. The standard ones refuse such nodes before the checker can.

use lowtide::Result;
use lowtide::ir::{Fact, Type};
use lowtide::op::AttrKind::{Int, Ints};
use lowtide::op::{Axis, Kept, OpDef, Part, Site, Tiling, UNPADDED};

lowtide::register_op!(
    OpDef::new("test.Slide", 1..=2, slide_results)
        .attrs(&[("halo", Ints), ("span", Int), ("sums", Int), (UNPADDED, Int)])
        .axes(slide_axes)
        .flops(|_| Some(1.0))
);

/// Two results like the first operand, or a scalar where it `sums`.
fn slide_results(site: &Site) -> Result<Vec<Fact>> {
    let mut ty = site.input(0)?.clone();
    if site.int("sums").is_some() {
        ty = Type::new(ty.dtype, Vec::<i64>::new());
    }
    Ok(vec![ty.clone().into(), ty.into()])
}

/// The first axis, which is silent on the second result. `halo` is the stride, the growth and the reach.
fn slide_axes(site: &Site) -> Result<Vec<Axis>> {
    let part = site.int("sums").map_or(Part::Along(0), |_| Part::Sum);
    let mut axis = Axis::new(site.node().inputs.iter().map(|_| Some(0)), [part]);
    if let Some(&[stride, growth, before, after]) = site.ints("halo").as_deref() {
        axis = axis.with_halo(stride as u64, growth as u64, [before as u64, after as u64]);
    }
    if let Some(span) = site.int("span") {
        axis = axis.with_padding(0.0, span as u64);
    }
    Ok(vec![axis])
}

lowtide::register_op!(
    OpDef::new("test.Tiled", 1..=1, |_| Ok(Vec::new()))
        .attrs(&[("size", Int), ("halo", Int), ("along", Int), ("warm_up", Int)])
        .body_inputs(|_, _| Ok(Vec::new()))
        .tiled(tiling)
);

/// A walk over 10 units. It adds its chunks up, unless it joins them `along` an axis.
fn tiling(site: &Site) -> Result<Tiling> {
    let number = |name| site.int(name).map(|number| number as u64);
    let part = number("along").map_or(Part::Sum, |axis| Part::Along(axis as usize));
    let halo = [number("halo").unwrap_or(0), 0];
    let mut tiling = Tiling::new("n", 10.into(), number("size").unwrap_or(4), halo, vec![part]);
    tiling.kept = number("warm_up").map(|warm_up| Kept::new(warm_up, vec![0], vec![0]));
    Ok(tiling)
}

/// A graph that is one `test.Tiled` node, whose body applies `op` to a window of this type.
pub fn tiled(attrs: &str, window: &str, op: &str) -> String {
    format!(
        r#"(inputs: [(name: "x", type: "f32[10, 10]")], outputs: ["y"], nodes: [
            (op: "test.Tiled", in: ["x"], out: ["y"], types: ["f32[10, 10]"], attrs: {{{attrs}}}, bodies: {{"body": (
                inputs: [(name: "piece", type: "{window}")],
                nodes: [(op: "{op}", in: ["piece"], out: ["part"])], outputs: ["part"])}})])"#
    )
}

// Each gives its first operand. One does so at random, and one only at the sizes to plan for.
lowtide::register_op!(
    first_operand("test.First", |site| Ok(vec![site.input(0)?.clone().into()])),
    first_operand("test.Noise", |site| Ok(vec![site.input(0)?.clone().into()])).random(),
    first_operand("test.Guess", |site| Ok(vec![
        Fact::from(site.input(0)?.clone()).provisional()
    ])),
);

const fn first_operand(name: &'static str, rule: fn(&Site) -> Result<Vec<Fact>>) -> OpDef {
    OpDef::new(name, 1..=2, rule)
        .elementwise()
        .on_dims(|_, row| row[0].clone())
}
