//! Conditions and loops.

mod kernels;

use lowtide_core::ir::{Graph, Known, ValueId};

use crate::prelude::*;
use crate::repetition::Trip;

register_op!(
    OpDef::new("If", 1..=1, if_rule)
        .takes(&[BOOL])
        .body_inputs(|_, _| Ok(Vec::new()))
        .runs_body(may_be_taken)
        .body_cost(|site| Some(body_cost(site, BRANCHES[0])?.max(body_cost(site, BRANCHES[1])?)))
        .kernel(|_| Ok(Kernel::new(kernels::run_if))),
    OpDef::new("Loop", 0..=MANY, loop_rule)
        .takes(&[INT64, BOOL, with_narrow(TENSORS.since(16, &[BF16]).since(19, FLOAT8))])
        .body_inputs(loop_inputs)
        .body_cost(|site| repeated_cost(site, trips(site).ok()?))
        .kernel(|_| Ok(Kernel::new(kernels::run_loop))),
    OpDef::new("Scan", 1..=MANY, scan_rule)
        .since(8)
        .takes(&[with_narrow(TENSORS.since(16, &[BF16]).since(19, FLOAT8))])
        .attrs(&[
            ("num_scan_inputs", Int),
            ("scan_input_axes", Ints),
            ("scan_input_directions", Ints),
            ("scan_output_axes", Ints),
            ("scan_output_directions", Ints),
        ])
        .body_inputs(scan_inputs)
        .body_cost(|site| repeated_cost(site, Scanned::of(site).ok()?.steps))
        .kernel(|_| Ok(Kernel::new(kernels::run_scan))),
);

/// The subgraphs of an If, for a false and for a true condition.
const BRANCHES: [&str; 2] = ["else_branch", "then_branch"];

/// A subgraph that must take this many inputs, and give at least this many outputs.
fn body<'a>(site: &Site<'a>, name: &str, inputs: usize, outputs: usize) -> Result<&'a Graph> {
    let Some(body) = site.node().bodies.get(name) else {
        bail!("it needs the subgraph `{name}`")
    };
    ensure!(
        body.inputs().len() == inputs,
        "`{name}` must take {inputs} inputs, but takes {}",
        body.inputs().len()
    );
    ensure!(
        body.outputs().len() >= outputs,
        "`{name}` must give {outputs} outputs, but gives {}",
        body.outputs().len()
    );
    Ok(body)
}

fn repeated_cost(site: &Site, count: Dim) -> Option<f64> {
    Some(Trip::of(site, site.node().bodies.get("body")?)?.times(work(site, &[count])?, site.prices()))
}

fn body_cost(site: &Site, name: &str) -> Option<f64> {
    let body = site.node().bodies.get(name)?;
    body.nodes().map(|(id, _)| site.within(body, id).cost()).sum()
}

/// The one element of a condition: 0, 1, an expression of the sizes, or unknown.
fn truth(fact: &Fact) -> Dim {
    Some(fact)
        .filter(|fact| fact.is_small())
        .and_then(Fact::dims)
        .and_then(|mut dims| dims.pop())
        .unwrap_or(Dim::UNKNOWN)
}

/// Whether a branch can be taken at the sizes to plan for.
fn may_be_taken(site: &Site, branch: &str) -> bool {
    let condition = site.operand(0).map_or(Dim::UNKNOWN, truth).at(site.sizes());
    let is_chosen = condition.is_none_or(|condition| BRANCHES[usize::from(condition != 0)] == branch);
    is_chosen && site.node().bodies.get(branch).is_some_and(|body| !fails(body))
}

/// Whether a subgraph has a node that cannot run at the sizes to plan for.
fn fails(body: &Graph) -> bool {
    let is_missing = |value| *body.type_of(value) == Type::never();
    body.nodes()
        .any(|(_, node)| node.def().is_none() && node.results().any(|(_, value)| is_missing(value)))
}

fn if_rule(site: &Site) -> Facts {
    let ty = site.input(0)?;
    let is_truth = ty.dtype == DType::Bool && !site.differ(&ty.elements(), &1.into());
    ensure!(is_truth, "type mismatch: the condition must be one bool, but is {ty}");
    let count = site.node().outputs().len();
    let branches = [body(site, BRANCHES[0], 0, count)?, body(site, BRANCHES[1], 0, count)?];
    let mut facts = Vec::new();
    for index in 0..count {
        match either(site, index, branches)? {
            Some(fact) => facts.push(fact),
            None => return UNDECIDED,
        }
    }
    Ok(facts)
}

/// What is known of an output of an If, unless not even its rank is.
fn either(site: &Site, index: usize, branches: [&Graph; 2]) -> Result<Option<Fact>> {
    let [no, yes] = branches.map(|branch| branch.fact(branch.outputs()[index]));
    let condition = site.operand(0).map_or(Dim::UNKNOWN, truth);
    if let Some(condition) = condition.fixed() {
        return Ok(Some(if condition == 0 { no.clone() } else { yes.clone() }));
    }
    // What only the planned sizes settle is not so at others.
    let only_choice = match BRANCHES.map(|branch| may_be_taken(site, branch)) {
        [true, false] => Some(no.clone().provisional()),
        [false, true] => Some(yes.clone().provisional()),
        _ => None,
    };
    if branches.into_iter().any(fails) {
        return Ok(only_choice.or_else(|| Some(Fact::from(Type::never()).provisional())));
    }
    ensure!(
        no.ty.dtype == yes.ty.dtype,
        "type mismatch: the branches give {} and {}",
        yes.ty,
        no.ty
    );
    if no == yes {
        return Ok(Some(no.clone()));
    } else if no.ty.rank() != yes.ty.rank() {
        // Where the data decides between two ranks, memory is counted for the larger result.
        let larger = [no, yes]
            .into_iter()
            .max_by_key(|fact| fact.ty.bytes_at(site.sizes()).unwrap_or(u64::MAX));
        let ty = site.output(index).or(larger.map(|fact| &fact.ty));
        return Ok(only_choice.or(ty.map(|ty| Fact::from(ty.clone()).provisional())));
    }
    let size = |(no, yes): (&Dim, &Dim)| match no + &condition * (yes - no) {
        _ if no == yes => no.clone(),
        size if size.is_unnamed() => Dim::at_most(no.maximum(yes)),
        size => size,
    };
    Ok(Some(tensor(
        no.ty.dtype,
        no.ty.shape.iter().zip(&*yes.ty.shape).map(size),
    )))
}

/// The type of a value that starts as `first`, enters a body as `input` and leaves it as `output`.
fn carried(first: &Type, input: &Type, output: &Type) -> Type {
    let size = |axis: usize| match &output.shape[axis] {
        size if [first, input].iter().all(|ty| ty.rank() == output.rank())
            && [&first.shape[axis], &input.shape[axis]].contains(&size) =>
        {
            first.shape[axis].clone()
        }
        _ => Dim::UNKNOWN,
    };
    Type::new(output.dtype, (0..output.rank()).map(size))
}

/// The types of the states in these slots. A body takes them in the same positions, and gives them from `first_output` on.
fn states(site: &Site, slots: std::ops::Range<usize>, first_output: usize) -> Result<Vec<Type>> {
    let state = |(index, slot): (usize, usize)| {
        let first = site.input(slot)?;
        let body = site.node().bodies.get("body");
        let ends = body.and_then(|body| {
            Some([body.inputs().get(slot)?, body.outputs().get(first_output + index)?].map(|&end| body.type_of(end)))
        });
        let Some([input, output]) = ends else {
            return Ok(first.clone());
        };
        ensure!(
            first.dtype == output.dtype,
            "type mismatch: operand {} is {first}, but comes back as {output}",
            slot + 1
        );
        Ok(carried(first, input, output))
    };
    slots.enumerate().map(state).collect()
}

fn loop_slots(site: &Site) -> std::ops::Range<usize> {
    2..site.node().inputs.len().max(2)
}

fn loop_inputs(site: &Site, _: &str) -> Result<Vec<Type>> {
    let condition = site
        .input(1)
        .cloned()
        .unwrap_or_else(|_| Type::new(DType::Bool, SCALAR));
    Ok([Type::new(DType::I64, SCALAR), condition]
        .into_iter()
        .chain(states(site, loop_slots(site), 1)?)
        .collect())
}

fn loop_body<'a>(site: &Site<'a>) -> Result<&'a Graph> {
    body(site, "body", loop_slots(site).end, 1 + loop_slots(site).len())
}

/// The value that another is a copy of, or else itself.
fn original(body: &Graph, mut value: ValueId) -> ValueId {
    while let Some(source) = body
        .producer(value)
        .filter(|&id| body.site(id).is_copy())
        .and_then(|id| body.node(id).operand(0))
    {
        value = source;
    }
    value
}

fn never_breaks(body: &Graph) -> bool {
    let goes_on = body.outputs()[0];
    truth(body.fact(goes_on)) == 1 || original(body, goes_on) == body.inputs()[1]
}

/// How often a Loop runs.
fn trips(site: &Site) -> Result<Dim> {
    let (body, Some(most)) = (loop_body(site)?, site.scalar("trip count", 0)?) else {
        return Ok(Dim::UNKNOWN);
    };
    let most = positive_part(site, most);
    let starts = site.operand(1).is_none_or(|condition| truth(condition) == 1);
    Ok(if starts && never_breaks(body) {
        most
    } else {
        Dim::at_most(most)
    })
}

fn loop_rule(site: &Site) -> Facts {
    let body = loop_body(site)?;
    let trips = trips(site)?;
    let states = states(site, loop_slots(site), 1)?;
    let mut results = body.outputs()[1..].iter().map(|&output| body.fact(output));
    let last = |((ty, slot), result): ((Type, usize), &Fact)| {
        let mut fact = Fact::from(ty);
        // A loop that makes no trip gives back the items that it started with.
        if let (Some(Known::Items(_, first)), Some(Known::Items(_, last))) =
            (site.operand(slot).and_then(|first| first.known.as_ref()), &result.known)
        {
            fact.known = first
                .iter()
                .all(|ty| last.contains(ty))
                .then(|| Known::Items(Dim::UNKNOWN, last.clone()));
        }
        fact
    };
    let finals: Vec<_> = states
        .into_iter()
        .zip(loop_slots(site))
        .zip(&mut results)
        .map(last)
        .collect();
    let stacked = |slice: &Fact| tensor(slice.ty.dtype, [&trips].into_iter().chain(&*slice.ty.shape));
    Ok(finals.into_iter().chain(results.map(stacked)).collect())
}

/// What a Scan walks over.
struct Scanned {
    states: usize,
    /// The axis of each operand after the states.
    axes: Vec<usize>,
    steps: Dim,
}

/// An entry of one of a Scan's lists, all of which default to zeros.
fn entry(site: &Site, name: &str, index: usize) -> i64 {
    site.ints(name)
        .and_then(|entries| entries.get(index).copied())
        .unwrap_or(0)
}

impl Scanned {
    fn of(site: &Site) -> Result<Self> {
        let operands = site.node().inputs.len();
        let scanned = site.positive("num_scan_inputs", None)? as usize;
        let Some(states) = operands.checked_sub(scanned) else {
            bail!("it scans {scanned} operands, but has {operands}")
        };
        let mut axes = Vec::new();
        let mut steps = None;
        for index in 0..scanned {
            let x = site.input(states + index)?;
            axes.push(axis(entry(site, "scan_input_axes", index), x.rank())?);
            let steps = steps.get_or_insert(&x.shape[axes[index]]);
            ensure!(
                !site.differ(steps, &x.shape[axes[index]]),
                "shape mismatch: {x} has no {steps} steps"
            );
        }
        Ok(Self {
            states,
            axes,
            steps: steps.map_or(Dim::UNKNOWN, Dim::clone),
        })
    }
}

fn scan_inputs(site: &Site, _: &str) -> Result<Vec<Type>> {
    let scanned = Scanned::of(site)?;
    let mut types = states(site, 0..scanned.states, 0)?;
    for (x, axis) in site.inputs()[scanned.states..].iter().zip(scanned.axes) {
        types.push(Type::new(x.dtype, x.shape[..axis].iter().chain(&x.shape[axis + 1..])));
    }
    Ok(types)
}

fn scan_rule(site: &Site) -> Facts {
    ensure!(site.opset() > 8, "Scan is supported from opset 9 on");
    let scanned = Scanned::of(site)?;
    let body = body(site, "body", site.node().inputs.len(), scanned.states)?;
    let mut facts: Vec<_> = states(site, 0..scanned.states, 0)?
        .into_iter()
        .map(Fact::from)
        .collect();
    for (index, &output) in body.outputs()[scanned.states..].iter().enumerate() {
        let mut shape = body.type_of(output).shape.to_vec();
        shape.insert(
            axis(entry(site, "scan_output_axes", index), shape.len() + 1)?,
            scanned.steps.clone(),
        );
        facts.push(tensor(body.type_of(output).dtype, shape));
    }
    Ok(facts)
}
