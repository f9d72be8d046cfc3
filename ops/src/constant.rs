//! Values that are written into the graph.

use crate::prelude::*;

const VALUE_ATTRS: Signature = &[
    ("value", Any),
    ("value_float", Float),
    ("value_floats", Floats),
    ("value_int", Int),
    ("value_ints", Ints),
];

register_op!(
    // Two constants that give only their type need not be equal, so they must not be merged.
    OpDef::new("Constant", 0..=0, constant)
        .gives(with_narrow(
            FLOATS_13
                .since(9, INTEGERS)
                .since(9, &[Bool, C64, C128])
                .since(19, FLOAT8)
        ))
        .attrs(VALUE_ATTRS)
        .constant()
        .pure_if(|site| !site.node().attrs.is_empty())
        .kernel(|site| repeating(literal(site)?.ok_or_else(|| Error::new("it has no value"))?)),
    OpDef::new("ConstantOfShape", 0..=1, constant_of_shape)
        .since(9)
        .takes(&[INT64])
        .gives(with_narrow(NUMBERS.and(&[Bool]).since(20, FLOAT8).since(20, &[BF16])))
        .attrs(&[("value", Any), ("shape", Ints)])
        .axes(|site| {
            let along = |axis| Axis::new([], [Part::Along(axis)]).with_shape_list(0, "shape");
            Ok((0..site.output(0).map_or(0, Type::rank)).map(along).collect())
        })
        .kernel(|site| repeating(filler(site)?)),
);

/// The data that the node's attribute spells out: a tensor, a number, or nested lists of numbers.
fn literal(site: &Site) -> Result<Option<Tensor>> {
    let mut given = site.node().attrs.iter().filter(|(name, _)| name.starts_with("value"));
    let Some((name, attr)) = given.next() else {
        return Ok(None);
    };
    ensure!(given.next().is_none(), "it has more than one value");
    if let Some(tensor) = attr.as_tensor() {
        return Ok(Some(tensor.clone()));
    }
    let mut shape = Vec::new();
    let mut level = vec![attr];
    while let Some(length) = level.first().and_then(|first| first.as_list()).map(<[_]>::len) {
        let rows: Option<Vec<_>> = level
            .iter()
            .map(|row| row.as_list().filter(|row| row.len() == length))
            .collect();
        level = rows
            .ok_or_else(|| Error::new(format!("the rows of `{name}` differ in length")))?
            .into_iter()
            .flatten()
            .collect();
        shape.push(length);
    }
    let integer = |attr: &&Attr| {
        if let Attr::Int(number) = attr {
            Some(*number)
        } else {
            attr.as_int().map(i128::from)
        }
    };
    let integers: Option<Vec<_>> = level.iter().map(integer).collect();
    let dtype = match (site.output(0), level.first()) {
        (Some(declared), _) => declared.dtype,
        (_, Some(Attr::Bool(_))) => DType::Bool,
        _ if integers.is_none() || name.starts_with("value_float") => DType::F32,
        _ => DType::I64,
    };
    match (
        integers,
        level.iter().map(|attr| attr.as_float()).collect::<Option<Vec<_>>>(),
    ) {
        (Some(integers), _) if !dtype.is_float() => Tensor::from_ints(dtype, shape, integers).map(Some),
        (_, Some(floats)) => Tensor::from_floats(dtype, shape, floats).map(Some),
        _ => bail!("`{name}` must be a tensor, a number, or nested lists of numbers"),
    }
}

fn constant(site: &Site) -> Facts {
    let Some(data) = literal(site)? else { return UNDECIDED };
    Ok(vec![match site
        .output(0)
        .filter(|_| site.attr("value").is_some_and(|value| value.as_tensor().is_none()))
    {
        // One number fills the declared type, and a flat list is folded into it.
        Some(declared) if data.shape().is_empty() => filled(declared.clone(), &data)?,
        Some(declared) if data.shape().len() == 1 && declared.elements() == data.ty().elements() => Tensor::new(
            data.dtype(),
            declared.fixed_shape().unwrap_or_default(),
            data.bytes().clone(),
        )?
        .into(),
        _ => data.into(),
    }])
}

/// A value full of one element. Its contents are spelled out only if it is small.
fn filled(ty: Type, element: &Tensor) -> Result<Fact> {
    let fact = Fact::from(ty);
    match fact
        .ty
        .fixed_shape()
        .filter(|_| fact.is_small() && element.dtype().bits() >= 8)
    {
        Some(shape) => {
            let count = fact.ty.elements().fixed().unwrap_or(0) as usize;
            Ok(Tensor::new(element.dtype(), shape, element.bytes().repeat(count))?.into())
        }
        None => Ok(fact),
    }
}

fn filler(site: &Site) -> Result<Tensor> {
    let dtype = site.output(0).map_or(DType::F32, |declared| declared.dtype);
    let element = literal(site)?.map_or_else(
        || Tensor::new(dtype, vec![], vec![0; dtype.bits().div_ceil(8) as usize]),
        Ok,
    )?;
    ensure!(
        element.ty().elements() == 1,
        "`value` must be one element, but is {}",
        element.ty()
    );
    Ok(element)
}

fn constant_of_shape(site: &Site) -> Facts {
    let Some(shape) = site.required_list("shape", 0)? else {
        return UNDECIDED;
    };
    let element = filler(site)?;
    Ok(vec![filled(Type::new(element.dtype(), shape), &element)?])
}

/// The kernel that fills its output with `data`, which is all of it or one element.
fn repeating(data: Tensor) -> Result<Kernel> {
    Ok(Kernel::new(move |call| {
        let source = Operand::from(&data);
        let target = call.output(0)?;
        let copies = target.len() / data.bytes().len().max(1);
        source.broadcast(&[&[copies], source.shape()].concat()).copy_to(target);
        Ok(())
    }))
}
