//! Sequences of tensors. A sequence is an `opaque` value that counts the bytes of its items.

use lowtide_core::ir::Known;

use crate::movement::join_types;
use crate::prelude::*;

/// The longest sequence whose items are followed one by one.
const MAX_ITEMS: i64 = 1024;

register_op!(
    OpDef::new("SequenceEmpty", 0..=0, |_| Items::listing(Vec::new()).answer())
        .since(11)
        .attrs(&[("dtype", Any)]),
    OpDef::new("SequenceConstruct", 1..=MANY, |site| Items::listing(
        site.inputs().into_iter().cloned().collect()
    )
    .answer())
    .since(11)
    .takes(&[TENSORS]),
    OpDef::new("SequenceInsert", 2..=3, insert)
        .since(11)
        .takes(&[ANY, TENSORS, INDICES]),
    OpDef::new("SequenceErase", 1..=2, erase)
        .since(11)
        .takes(&[ANY, INDICES]),
    OpDef::new("SequenceLength", 1..=1, |site| {
        let length = Items::of(site).map_or(Dim::UNKNOWN, |items| items.length);
        Ok(vec![Fact::of_dims(Type::new(DType::I64, SCALAR), vec![length])])
    })
    .since(11)
    .samples(&[0]),
    OpDef::new("SequenceAt", 2..=2, item)
        .since(11)
        .takes(&[ANY, INDICES])
        .samples(&[0]),
    OpDef::new("SplitToSequence", 1..=2, split)
        .since(11)
        .takes(&[TENSORS.since(24, &[BF16]), INDICES])
        .attrs(&[("axis", Int), ("keepdims", Int)]),
    OpDef::new("ConcatFromSequence", 1..=1, concat)
        .since(11)
        .attrs(&[("axis", Int), ("new_axis", Int)]),
);

/// What is known of a sequence, as in [`Known::Items`].
struct Items {
    length: Dim,
    types: Vec<Type>,
}

impl Items {
    fn listing(types: Vec<Type>) -> Self {
        Self {
            length: (types.len() as i64).into(),
            types,
        }
    }

    fn of(site: &Site) -> Option<Self> {
        let Some(Known::Items(length, types)) = &site.operand(0)?.known else {
            return None;
        };
        Some(Self {
            length: length.clone(),
            types: types.to_vec(),
        })
    }

    /// The index that the operand in `slot` names, or else `default`, if the items are listed one by one.
    fn position(&self, site: &Site, slot: usize, default: i64, slack: usize) -> Result<Option<usize>> {
        let given = site
            .scalar("position", slot)?
            .map_or(Some(default), |position| position.fixed());
        let (length, Some(given)) = (self.types.len() as i64, given.filter(|_| self.is_listed())) else {
            return Ok(None);
        };
        ensure!(
            (-length..length + slack as i64).contains(&given),
            "the position {given} is out of range for {length} items"
        );
        Ok(Some(if given < 0 { given + length } else { given } as usize))
    }

    fn is_listed(&self) -> bool {
        self.length == self.types.len() as i64
    }

    /// The type that covers every item.
    fn common(&self) -> Option<Type> {
        let first = self
            .types
            .first()
            .filter(|first| self.types.iter().all(|ty| ty.rank() == first.rank()))?;
        let size = |axis: usize| match self.types.iter().map(|ty| &ty.shape[axis]) {
            sizes if sizes.clone().all(|size| *size == first.shape[axis]) => first.shape[axis].clone(),
            sizes => Dim::at_most(sizes.fold(0.into(), |most: Dim, size| most.maximum(size))),
        };
        Some(Type::new(first.dtype, (0..first.rank()).map(size)))
    }

    /// The answer once the length has changed by so much, at an unknown place.
    fn blurred(self, change: i64) -> Facts {
        self.common().map_or(UNDECIDED, |ty| {
            Self {
                length: self.length + change,
                types: vec![ty],
            }
            .answer()
        })
    }

    fn answer(self) -> Facts {
        let each: Dim = self.types.iter().map(bytes).sum();
        let total = if self.is_listed() { each } else { each * &self.length };
        self.taking(total)
    }

    fn taking(self, bytes: Dim) -> Facts {
        let mut fact = tensor(DType::Opaque, [bytes]);
        fact.known = Some(Known::Items(self.length, self.types.into()));
        Ok(vec![fact])
    }
}

fn bytes(ty: &Type) -> Dim {
    ceil_div(ty.elements() * i64::from(ty.dtype.bits()), 8)
}

fn insert(site: &Site) -> Facts {
    let new = site.input(1)?;
    let total = bytes(site.input(0)?) + bytes(new);
    let Some(mut items) = Items::of(site) else {
        // Of the earlier items, only the rank and the element type are known: those of the new one.
        return Items {
            length: Dim::UNKNOWN,
            types: vec![Type::new(new.dtype, unknown(new.rank()))],
        }
        .taking(total);
    };
    let position = items.position(site, 2, items.types.len() as i64, 1)?;
    items.types.insert(position.unwrap_or(0), new.clone());
    if position.is_some() {
        Items::listing(items.types).taking(total)
    } else {
        items.blurred(1)
    }
}

fn erase(site: &Site) -> Facts {
    let Some(mut items) = Items::of(site) else {
        return one(DType::Opaque, [Dim::at_most(bytes(site.input(0)?))]);
    };
    let Some(position) = items.position(site, 1, -1, 0)? else {
        return items.blurred(-1);
    };
    items.types.remove(position);
    Items::listing(items.types).answer()
}

fn item(site: &Site) -> Facts {
    let Some(items) = Items::of(site) else { return UNDECIDED };
    let ty = items
        .position(site, 1, 0, 0)?
        .map_or_else(|| items.common(), |position| Some(items.types[position].clone()));
    Ok(ty.into_iter().map(Fact::from).collect())
}

fn split(site: &Site) -> Facts {
    let x = site.input(0)?;
    let axis = site.axis(0, x.rank())?;
    let size = &x.shape[axis];
    let part = |length: Dim| Type::new(x.dtype, resized(&x.shape, axis, length));
    let bounded = |length: Dim| {
        part(if length.is_unnamed() {
            Dim::at_most(size.clone())
        } else {
            length
        })
    };
    let items = match (site.list("split", 1)?, site.input(1).map(Type::rank)) {
        (List::Absent, _) if site.flag("keepdims", true) => Items {
            length: size.clone(),
            types: vec![part(1.into())],
        },
        (List::Absent, _) => Items {
            length: size.clone(),
            types: vec![Type::new(x.dtype, x.shape[..axis].iter().chain(&x.shape[axis + 1..]))],
        },
        (List::Given(each), Ok(0)) => match (size + &each[0] - 1) / &each[0] {
            length if length.fixed().is_some_and(|length| (0..=MAX_ITEMS).contains(&length)) => {
                let parts =
                    (0..length.fixed().unwrap_or(0)).map(|index| part(each[0].minimum(&(size - &each[0] * index))));
                Items::listing(parts.collect())
            }
            length => Items {
                length,
                types: vec![part(Dim::at_most(size.minimum(&each[0])))],
            },
        },
        (List::Given(lengths), _) => Items::listing(lengths.into_iter().map(bounded).collect()),
        (List::Unknown, _) => Items {
            length: site.input(1)?.elements(),
            types: vec![bounded(Dim::UNKNOWN)],
        },
    };
    items.taking(bytes(x))
}

fn concat(site: &Site) -> Facts {
    let Some(mut items) = Items::of(site).filter(|items| !items.types.is_empty()) else {
        return UNDECIDED;
    };
    for ty in items.types.iter_mut().filter(|_| site.flag("new_axis", false)) {
        let axis = site.axis(0, ty.rank() + 1)?;
        *ty = Type::new(ty.dtype, [&ty.shape[..axis], &[1.into()], &ty.shape[axis..]].concat());
    }
    let shape = join_types(site, &items.types.iter().collect::<Vec<_>>())?;
    let copies = if items.is_listed() { 1.into() } else { items.length };
    let axis = site.axis(0, shape.len())?;
    one(items.types[0].dtype, resized(&shape, axis, &shape[axis] * copies))
}
