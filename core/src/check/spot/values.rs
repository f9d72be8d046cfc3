//! The sizes and the data that a patch runs on.

use std::collections::{BTreeMap, BTreeSet};

use oorandom::Rand32;

use super::terms::Terms;
use crate::ir::{DType, Dim, Fact, Known, Sizes, Tensor, Type};
use crate::numbering::{Key, Number};
use crate::{Error, Result, bail, ensure};

/// What long fixed lengths are shrunk to. They are unlike, so that a mix-up of axes shows.
const SHORT_LENGTHS: [i64; 7] = [11, 13, 17, 19, 23, 29, 31];

/// How large the values of a run are.
#[derive(PartialEq)]
pub(super) struct Scale {
    pub sizes: Sizes,
    /// What stands for some fixed lengths.
    pub lengths: BTreeMap<i64, i64>,
}

impl Scale {
    /// The sizes to try, smallest first: unlike ones, then like ones, then the planned.
    pub fn choices(planned: &Sizes) -> Vec<Self> {
        let unlike = planned.keys().cloned().zip([2, 3, 5].into_iter().cycle()).collect();
        let at_most = |most: u64| {
            planned
                .iter()
                .map(|(name, &size)| (name.clone(), size.clamp(1, most)))
                .collect()
        };
        let mut choices: Vec<Sizes> = vec![unlike, at_most(8), at_most(32), planned.clone()];
        choices.dedup();
        choices
            .into_iter()
            .map(|sizes| Self {
                sizes,
                lengths: BTreeMap::new(),
            })
            .collect()
    }

    /// The same sizes with all of these lengths shrunk, and then with one at a time, the longest first.
    pub fn shrinking(&self, lengths: &BTreeSet<i64>) -> Vec<Self> {
        let pairs = lengths.iter().rev().copied().zip(SHORT_LENGTHS);
        let pairs: Vec<_> = pairs.filter(|&(length, short)| length > 2 * short).collect();
        let mut scales = Vec::new();
        if !pairs.is_empty() {
            for some in [&pairs[..]].into_iter().chain(pairs.chunks(1)) {
                scales.push(Self {
                    sizes: self.sizes.clone(),
                    lengths: some.iter().copied().collect(),
                });
            }
        }
        scales.dedup();
        scales
    }

    fn number(&self, dim: &Dim) -> Result<Dim> {
        dim.at(&self.sizes)
            .map(Dim::from)
            .ok_or_else(|| Error::new(format!("{dim} has no size")))
    }

    /// A type in numbers.
    pub fn apply(&self, ty: &Type) -> Result<Type> {
        let length = |dim: &Dim| match dim.fixed().and_then(|length| self.lengths.get(&length)) {
            Some(&short) => Ok(short.into()),
            None => self.number(dim),
        };
        Ok(Type::new(
            ty.dtype,
            ty.shape.iter().map(length).collect::<Result<Vec<_>>>()?,
        ))
    }
}

/// A kind of seeded data.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Draw {
    /// Numbers of both signs.
    Signed,
    /// Floats above 0 and integers that are 0 or 1, for roots, logarithms and indices.
    Positive,
}

impl Draw {
    /// The contents of a value if they are known, and otherwise seeded ones.
    pub fn value(self, terms: &Terms, number: Number, scale: &Scale) -> Result<Tensor> {
        let Some(ty) = terms.type_of(number) else {
            bail!("`{}` is no value", terms.name(number))
        };
        if let Some(data) = terms.data(number) {
            return Ok(data.clone());
        }
        if let Key::Known(_, Known::Dims(dims)) = terms.key(number) {
            let numbers = dims.iter().map(|dim| scale.number(dim)).collect::<Result<_>>()?;
            let data = Fact::of_dims(ty.clone(), numbers).data().cloned();
            return data.ok_or_else(|| Error::new(format!("{ty} cannot hold {dims:?}")));
        }
        let sized = scale.apply(ty)?;
        let is_empty = sized.elements() == 0;
        ensure!(
            is_empty || !terms.is_new(number),
            "`{}` is new, and has no data",
            terms.name(number)
        );
        self.seeded(
            &sized,
            matches!(terms.key(number), Key::Weight { .. }),
            &mut Rand32::new(number.into()),
        )
    }

    fn seeded(self, ty: &Type, is_weight: bool, random: &mut Rand32) -> Result<Tensor> {
        let Some(shape) = ty.fixed_shape() else {
            bail!("{ty} has a negative size")
        };
        let count: usize = shape.iter().product();
        if count == 0 {
            return Tensor::new(ty.dtype, shape, Vec::new());
        }
        if !ty.dtype.is_float() {
            let is_unsigned = matches!(ty.dtype, DType::U8 | DType::U16 | DType::U32 | DType::U64);
            let choices: &[i128] = match self {
                Self::Signed if is_unsigned => &[1, 2, 3, 7],
                Self::Signed if ty.dtype != DType::Bool => &[-7, -2, 1, 2, 3, 5],
                _ => &[0, 1],
            };
            let numbers = (0..count).map(|_| choices[random.rand_range(0..choices.len() as u32) as usize]);
            return Tensor::from_ints(ty.dtype, shape, numbers);
        }
        // A product with a weight then stays near 1, so that what follows does not magnify its rounding.
        let longest = shape.iter().copied().max().filter(|_| is_weight && shape.len() > 1);
        let scale = (longest.unwrap_or(1) as f64).sqrt().recip();
        let number = |_| {
            let size = scale * (0.25 + 1.5 * f64::from(random.rand_float()));
            if self == Self::Signed && random.rand_u32() & 1 == 0 {
                -size
            } else {
                size
            }
        };
        Tensor::from_floats(ty.dtype, shape, (0..count).map(number))
    }
}
