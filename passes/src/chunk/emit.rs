//! Replaces each region of a plan with one `lowtide.Chunked` node.

use lowtide_core::ir::{DType, Dim, Editor, Graph, Node, Output, Type, ValueId, ValueMap};
use lowtide_core::op::{Keep, Kept, UNPADDED};
use lowtide_core::{Result, ensure};
use lowtide_ops::{Builder, Chunking, keep_node};
use rustc_hash::FxHashMap;

use super::member::{Cut, Member};
use super::outline::Outline;
use super::region::Region;
use super::relay::Relay;
use super::sizing::run_time_size;
use super::survey::Survey;

/// Emits regions whose spans do not overlap. They go from the last to the first, so that each still finds its operands.
pub(super) fn emit_all(edit: &mut Editor, survey: &Survey, emitters: &[Emitter]) -> Result<()> {
    let mut order = survey.liveness.order().to_vec();
    for Emitter { region, outline, .. } in emitters {
        let steps = outline
            .before
            .iter()
            .copied()
            .chain(region.steps())
            .chain(outline.after.iter().copied());
        for (position, step) in region.span().zip(steps) {
            order[position] = survey.id(step);
        }
    }
    edit.set_order(&order)?;
    for emitter in emitters {
        let members: Vec<_> = emitter.region.steps().map(|step| survey.id(step)).collect();
        let replacements = emitter.add(edit)?;
        edit.replace_nodes(&members, &replacements)?;
    }
    Ok(())
}

pub(super) struct Emitter<'a> {
    survey: &'a Survey,
    region: &'a Region,
    outline: Outline,
    /// Set where it keeps its halos.
    relay: Option<Relay>,
    chunking: Chunking,
}

impl<'a> Emitter<'a> {
    pub fn new(survey: &'a Survey, region: &'a Region, dim: &str, size: u64, keeps_halos: bool) -> Option<Self> {
        let outline = Outline::of(survey, region)?;
        let parts = outline.outputs.iter().map(|&(_, part)| part).collect();
        let mut chunking = Chunking::new(dim, outline.length.clone(), size, outline.halo, parts);
        let mut relay = None;
        if keeps_halos {
            let Relay { leads, warm_up, .. } = relay.insert(Relay::of(survey, region, &outline)?);
            let operand_leads = outline.inputs.iter().map(|(value, _)| leads[value]).collect();
            let result_leads = outline.outputs.iter().map(|(value, _)| leads[value]).collect();
            chunking.halo = [0, 0];
            chunking.kept = Some(Kept::new(*warm_up, operand_leads, result_leads));
        } else {
            chunking.run_time_size = run_time_size(survey, region, size);
        }
        Some(Self {
            survey,
            region,
            outline,
            relay,
            chunking,
        })
    }

    /// Adds the node before the region's first member, and gives each of the region's outputs with its new value.
    ///
    /// It fails where a size cannot be worked out at run time, or a shape rule does not bear out an op's axes.
    pub fn add(&self, edit: &mut Editor) -> Result<Vec<(ValueId, ValueId)>> {
        let Self {
            survey,
            region,
            outline,
            chunking,
            ..
        } = self;
        let graph = &survey.graph;
        let operands: Vec<_> = outline.inputs.iter().map(|&(value, _)| value).collect();
        let names: Vec<_> = outline.outputs.iter().map(|&(value, _)| graph.name_of(value)).collect();
        let mut outer = Builder::new(edit, Some(survey.id(region.span().start)), names[0], operands.clone());
        let mut node = chunking
            .node(operands)
            .standing_for(region.steps().map(|step| survey.node(step)));
        if chunking.length.fixed().is_none() {
            node.inputs.push(Some(outer.size(&chunking.length)?));
        }
        for &(value, _) in &outline.outputs {
            let space = graph.producer(value).and_then(|id| graph.node(id).space.clone());
            ensure!(
                node.space.is_none() || space.is_none() || space == node.space,
                "its results lie in two spaces"
            );
            node.space = node.space.or(space);
        }
        let mut body = graph.empty_like("");
        node.captures = self.fill(&mut body.edit(), &mut outer)?;
        body.edit().finish()?;
        node.bodies.insert("body".into(), body.into());

        let results = outer.add(node, names)?;
        let replacements: Vec<_> = outline.outputs.iter().map(|&(old, _)| old).zip(results).collect();
        for &(old, new) in &replacements {
            let ty = graph.type_of(old);
            ensure!(edit.graph().type_of(new) == ty, "its chunks do not add up to {ty}");
        }
        Ok(replacements)
    }

    /// A value's type in a window.
    fn window_of(&self, value: ValueId, cut: Option<&Cut>) -> Type {
        let ty = self.survey.graph.type_of(value);
        let dim = |(axis, dim): (usize, &Dim)| match cut.filter(|cut| cut.axis == axis) {
            Some(cut) if self.relay.is_some() => &cut.pace * self.chunking.window(),
            Some(cut) => dim - &cut.pace * (&self.chunking.length - self.chunking.window()),
            None => dim.clone(),
        };
        Type::new(ty.dtype, ty.shape.iter().enumerate().map(dim))
    }

    /// Builds the body, and gives the outer values that it captures.
    fn fill(&self, edit: &mut Editor, outer: &mut Builder) -> Result<Vec<ValueId>> {
        let Self {
            survey,
            region,
            outline,
            ..
        } = self;
        let graph = &survey.graph;
        let mut inner = FxHashMap::default();
        for (value, cut) in &outline.inputs {
            inner.insert(
                (*value, Some(cut)),
                edit.add_input(graph.name_of(*value), self.window_of(*value, Some(cut))),
            );
        }
        let mut body = Body {
            wholes: graph,
            builder: Builder::new(edit, None, &self.chunking.dim, Vec::new()),
            outer,
            captures: Vec::new(),
            stand_ins: FxHashMap::default(),
            window: None,
            first: None,
            delayed: FxHashMap::default(),
            updates: Vec::new(),
        };
        if self.relay.is_some() {
            body.first = Some(body.builder.edit.add_input("first", Type::new(DType::I64, [0_i64; 0])));
        }
        let mut results = ValueMap::default();
        for step in region.steps() {
            let original = survey.node(step);
            let member = &region[step];
            let mut node = original.clone();
            // Its twin lies outside the body, where nothing can merge the two.
            node.recomputed = false;
            node.space = None;
            for (slot, value) in original.reads().filter(|&(slot, _)| !member.replaces(slot)) {
                let operand = match member.cut(slot) {
                    _ if region.computes(survey, value) => results[value],
                    Some(cut) => inner[&(value, Some(cut))],
                    None => body.capture(value),
                };
                node.set_operand(slot, operand);
                if let Some(relay) = &self.relay
                    && let Some(&position) = relay.delayed.get(&(step, slot))
                {
                    node.set_operand(slot, body.delay(relay, position, operand)?);
                    let delay = relay.delays[position];
                    node.attrs
                        .extend(delay.fill.map(|_| (UNPADDED.into(), (delay.axis as i64).into())));
                }
            }
            let types: Vec<_> = original
                .results()
                .map(|(index, v)| self.window_of(v, member.outputs[index].as_ref()))
                .collect();
            self.scale(&mut node, member, &types[0], &mut body)?;
            let mut declared = types.iter();
            let output = |output: &Option<ValueId>| -> Output {
                output.map_or("".into(), |value| {
                    (graph.name_of(value), declared.next().cloned()).into()
                })
            };
            let copies = body.builder.add(node, original.outputs().iter().map(output))?;
            for (((_, value), copy), ty) in original.results().zip(copies).zip(&types) {
                let inferred = body.builder.graph().type_of(copy);
                ensure!(
                    inferred == ty,
                    "a chunk of `{}` comes out as {inferred}, not {ty}",
                    graph.name_of(value)
                );
                body.builder.edit.copy_value_metadata(graph, value, copy);
                results.insert(value, copy);
            }
        }
        for (value, _) in &outline.outputs {
            body.builder.edit.add_output(results[*value]);
        }
        for (update, state) in body.updates {
            body.builder.edit.add_output(update);
            body.builder.edit.add_update(update, state);
        }
        Ok(body.captures)
    }

    /// Makes what a node says of its own size true of a window, in which its first output is `ty`.
    fn scale(&self, node: &mut Node, member: &Member, ty: &Type, body: &mut Body) -> Result<()> {
        let planned = |dim: &Dim| dim.at(self.survey.graph.sizes()).unwrap_or(1) as f64;
        let share = planned(&self.chunking.window()) / planned(&self.chunking.length);
        node.claims.cost = node.claims.cost.map(|cost| cost * share);
        node.claims.workspace = (node.claims.workspace as f64 * share).ceil() as u64;
        if let Some((slot, attr)) = member.axis.shape_list {
            node.attrs.remove(attr);
            body.builder.take_zeros_literally(node);
            node.inputs.resize(node.inputs.len().max(slot + 1), None);
            node.inputs[slot] = Some(body.shape_list(&self.chunking, ty)?);
        }
        Ok(())
    }
}

struct Body<'a, 'outer> {
    /// The graph that the region is of.
    wholes: &'a Graph,
    builder: Builder<'a>,
    outer: &'a mut Builder<'outer>,
    captures: Vec<ValueId>,
    stand_ins: FxHashMap<ValueId, ValueId>,
    /// The window's length, once something has needed it.
    window: Option<ValueId>,
    /// Where halos are kept: the trip's first unit, the window of each delay so far, and each state's update with it.
    first: Option<ValueId>,
    delayed: FxHashMap<usize, ValueId>,
    updates: Vec<(ValueId, ValueId)>,
}

impl Body<'_, '_> {
    fn capture(&mut self, value: ValueId) -> ValueId {
        *self.stand_ins.entry(value).or_insert_with(|| {
            self.captures.push(value);
            self.builder.edit.add_capture(
                self.outer.graph().name_of(value),
                self.outer.graph().fact(value).clone(),
            )
        })
    }

    /// The window that the delay at this position makes of a piece.
    fn delay(&mut self, relay: &Relay, position: usize, piece: ValueId) -> Result<ValueId> {
        if let Some(&window) = self.delayed.get(&position) {
            return Ok(window);
        }
        let delay = &relay.delays[position];
        let name = self.builder.graph().name_of(piece).to_owned();
        let whole = self.wholes.type_of(delay.value);
        let mut shape = whole.shape.to_vec();
        let extent = std::mem::replace(&mut shape[delay.axis], relay.held(delay).into());
        let state = self
            .builder
            .edit
            .add_input(&format!("{name}/kept"), Type::new(whole.dtype, shape));
        let mut operands = vec![state, piece];
        if delay.fill.is_some() {
            let extent = self.outer.size(&extent)?;
            operands.extend(self.first);
            operands.push(self.capture(extent));
        }
        let drop = (relay.held(delay) - delay.overlap) as u64;
        let node = keep_node(
            Keep::new(delay.axis, drop, delay.fill, delay.pace as u64, delay.lead),
            operands,
        );
        let names = [format!("{name}/to_keep"), format!("{name}/window")];
        let results = self.builder.add(node, names.iter().map(String::as_str))?;
        self.updates.push((results[0], state));
        self.delayed.insert(position, results[1]);
        Ok(results[1])
    }

    /// The shape of `ty` as a vector: that of an empty window, plus the paces times the window's length.
    fn shape_list(&mut self, chunking: &Chunking, ty: &Type) -> Result<ValueId> {
        let [empty, unit] = [0, 1].map(|window| chunking.type_at(ty, &window.into()).shape);
        let paces: Vec<_> = unit.iter().zip(&*empty).map(|(unit, empty)| unit - empty).collect();
        let [empty, paces] = [&empty[..], &paces].map(|dims| self.outer.list(dims).map(|list| self.capture(list)));
        let growth = self
            .window(chunking)
            .and_then(|window| self.builder.op("Mul", [paces?, window]))?;
        self.builder.op("Add", [empty?, growth])
    }

    /// Reads the window's length off the first input.
    fn window(&mut self, chunking: &Chunking) -> Result<ValueId> {
        if let Some(window) = self.window {
            return Ok(window);
        }
        let input = self.builder.graph().inputs()[0];
        let ty = self.builder.graph().type_of(input).clone();
        let (axis, pace) = chunking.cut(&ty).unwrap_or((0, 1.into()));
        let mut window = self.builder.length(input, axis)?;
        for (op, size, neutral) in [
            ("Sub", &chunking.type_at(&ty, &0.into()).shape[axis], 0),
            ("Div", &pace, 1),
        ] {
            if *size != neutral {
                let size = self.outer.size(size).map(|size| self.capture(size))?;
                window = self.builder.op(op, [window, size])?;
            }
        }
        Ok(*self.window.insert(window))
    }
}
