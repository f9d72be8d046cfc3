//! Derives a node's outputs from its op's rule and from the types it declares.

use super::follow::follow;
use super::{OpDef, Site};
use crate::ir::{Dim, Fact, Graph, Output, Type};
use crate::{Error, Result, bail, ensure};

/// One fact for each output that is not omitted.
pub(crate) fn infer<'a>(mut site: Site<'a>, outputs: &'a [Output]) -> Result<Vec<Option<Fact>>> {
    let mut inferred = Vec::new();
    if let Some(def) = site.def() {
        check_signature(def, &site)?;
        site.declared = outputs;
        inferred = (def.infer)(&site)?;
        follow(&site, outputs, &mut inferred);
        let count = inferred.len();
        let has_extra = count > 0 && outputs.iter().skip(count).any(|output| !output.name.is_empty());
        ensure!(
            !has_extra,
            "it has {} outputs, but gives at most {count}",
            outputs.len()
        );
    }
    let mut inferred = inferred.into_iter();
    let fact = |output: &Output| match (inferred.next(), &output.ty) {
        _ if output.name.is_empty() => Ok(None),
        (Some(fact), _) if fact.ty.rank() > Type::MAX_RANK => bail!("a tensor has at most {} axes", Type::MAX_RANK),
        (Some(fact), _)
            if fact
                .ty
                .shape
                .iter()
                .any(|dim| dim.fixed().is_some_and(i64::is_negative)) =>
        {
            bail!(
                "shape mismatch: `{}` comes out as {}, with a negative dimension",
                output.name,
                fact.ty
            )
        }
        (Some(fact), None) => Ok(Some(fact)),
        (Some(fact), Some(declared)) => reconcile(&site, &output.name, fact, declared).map(Some),
        (None, Some(declared)) => Ok(Some(declared.clone().into())),
        (None, None) => Err(missing_type(&site, &output.name)),
    };
    let mut facts: Vec<_> = outputs.iter().map(fact).collect::<Result<_>>()?;
    if site.def().is_some() && has_provisional_source(&site) {
        for fact in facts.iter_mut().flatten() {
            fact.is_provisional = true;
        }
    }
    if let Some(text) = &site.node().claims.axes {
        let output = |index: usize| facts[index].as_ref().map(|fact| &fact.ty);
        site.spelled_axes(text, output)
            .map_err(|error| error.within("in `axes`"))?;
    }
    Ok(facts)
}

fn has_provisional_source(site: &Site) -> bool {
    let gives_provisional = |body: &Graph| body.outputs().iter().any(|&output| body.fact(output).is_provisional);
    site.node().reads().any(|(_, value)| site.fact(value).is_provisional)
        || site.node().bodies.values().any(|body| gives_provisional(body))
}

fn check_signature(def: &OpDef, site: &Site) -> Result<()> {
    let given = site.node().inputs.len();
    let (least, most) = def.operands;
    ensure!(
        given >= least,
        "it needs {least} operand{}, but has {given}",
        if least == 1 { "" } else { "s" }
    );
    ensure!(
        given <= most,
        "it takes at most {most} operand{}, but has {given}",
        if most == 1 { "" } else { "s" }
    );
    for slot in 0..least {
        site.input(slot)?;
    }
    for (name, attr) in &site.node().attrs {
        let unknown = || Error::unknown("attribute", name, def.attr_names());
        if let Some(wanted) = def.attr_kind(name).ok_or_else(unknown)?.objection(attr) {
            bail!("the attribute `{name}` must be {wanted}");
        }
    }
    Ok(())
}

/// The inferred fact, with the declared dimensions where it has none.
fn reconcile(site: &Site, name: &str, mut fact: Fact, declared: &Type) -> Result<Fact> {
    if fact.ty == *declared {
        return Ok(fact);
    }
    let pairs = || fact.ty.shape.iter().zip(declared.shape.iter());
    let agrees = (fact.ty.dtype, fact.ty.rank()) == (declared.dtype, declared.rank())
        && pairs().all(|(inferred, declared)| inferred.is_unnamed() || !site.differ(inferred, declared));
    ensure!(
        agrees,
        "type mismatch: `{name}` is declared as {declared}, but comes out as {}",
        fact.ty
    );
    let pick = |(inferred, declared): (&Dim, &Dim)| match declared.name() {
        _ if !inferred.is_unnamed() || *declared == Dim::UNKNOWN => inferred.clone(),
        Some(name) if *inferred != Dim::UNKNOWN => inferred.christened(name),
        _ => declared.clone(),
    };
    fact.ty.shape = pairs().map(pick).collect();
    Ok(fact)
}

fn missing_type(site: &Site, name: &str) -> Error {
    let mut error = Error::new(format!("the type of `{name}` cannot be inferred"));
    if site.def().is_none() {
        error = error.suggesting(&site.node().op, OpDef::all().map(OpDef::name));
    }
    let help = match error.suggestion() {
        Some(op) => format!("did you mean `{op}`? An op of your own needs `types`"),
        None => "give the node `types`, with one entry for each output".into(),
    };
    error.with_help(help)
}
