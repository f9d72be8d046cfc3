//! Flatbuffer tables as maps of attributes, read and written by a [schema](super::schema) that is data.

use std::borrow::Cow;

use bytes::Bytes;
use flatbuffers::{
    FlatBufferBuilder, Push, UnionWIPOffset, Verifier, VerifierOptions, WIPOffset, field_index_to_field_offset,
};
use lowtide_core::ir::{Attr, Attrs, DType, Tensor};
use lowtide_core::{Error, Result, bail, ensure};

/// A table's fields, in the order of their slots.
pub type Schema = &'static [Field];
/// A field without a name goes by its slot: `field3`.
pub type Field = (&'static str, Kind);

#[derive(Clone, Copy)]
pub enum Kind {
    Int(DType),
    /// A number of any type, which is carried as its bits.
    Scalar,
    Text,
    Vector(DType),
    Table(Schema),
    Tables(Schema),
    /// A table whose schema the field before it selects.
    Union(fn(i64) -> Schema),
}

/// Kernels may load weights in vectors of this many bytes.
const DATA_ALIGNMENT: usize = 16;
/// Tables can share their parts. All that is read may be this many times the file, so that a small one cannot fill memory.
const MAX_SHARING: usize = 64;

fn name_of(schema: Schema, slot: usize) -> Cow<'static, str> {
    match schema.get(slot) {
        Some(&(name, _)) if !name.is_empty() => name.into(),
        _ => format!("field{slot}").into(),
    }
}

/// Reads the root table. Its vectors are slices of `bytes`.
pub fn read(bytes: &Bytes, schema: Schema) -> Result<Attrs> {
    let options = VerifierOptions {
        max_apparent_size: bytes.len().saturating_mul(MAX_SHARING),
        ..VerifierOptions::default()
    };
    let mut reader = Reader {
        bytes,
        verifier: Verifier::new(&options, bytes),
    };
    let root = reader.follow(0)?;
    reader.table(root, schema)
}

struct Reader<'a> {
    bytes: &'a Bytes,
    verifier: Verifier<'a, 'a>,
}

impl Reader<'_> {
    fn slice(&mut self, start: usize, length: usize) -> Result<Bytes> {
        if self.verifier.range_in_buffer(start, length).is_err() {
            let size = self.bytes.len();
            ensure!(
                start.saturating_add(length) > size,
                "the file refers to the same data too often"
            );
            bail!("the file is cut short or damaged: it has {size} bytes, but refers to {length} from byte {start}");
        }
        Ok(self.bytes.slice(start..start + length))
    }

    fn unsigned(&mut self, position: usize, width: usize) -> Result<u64> {
        let mut wide = [0; 8];
        wide[..width].copy_from_slice(&self.slice(position, width)?);
        Ok(u64::from_le_bytes(wide))
    }

    fn follow(&mut self, position: usize) -> Result<usize> {
        Ok(position.saturating_add(self.unsigned(position, 4)? as usize))
    }

    /// The position of the first element of the vector that a field points to, and its length.
    fn vector(&mut self, field: usize) -> Result<(usize, usize)> {
        let start = self.follow(field)?;
        let length = self.unsigned(start, 4)? as usize;
        Ok((start + 4, length))
    }

    fn table(&mut self, start: usize, schema: Schema) -> Result<Attrs> {
        let distance = self.unsigned(start, 4)? as i32;
        let Some(vtable) = start.checked_add_signed(-(distance as isize)) else {
            bail!("the file is damaged at byte {start}")
        };
        let slots = (self.unsigned(vtable, 2)? as usize).saturating_sub(4) / 2;
        let size = self.unsigned(vtable + 2, 2)? as usize;
        let mut offsets = Vec::new();
        for slot in 0..slots {
            offsets.push(self.unsigned(vtable + 4 + 2 * slot, 2)? as usize);
        }
        let mut starts = offsets.clone();
        starts.sort_unstable();

        let mut fields = Attrs::new();
        for (slot, &offset) in offsets.iter().enumerate().filter(|(_, offset)| **offset > 0) {
            let name = name_of(schema, slot);
            let next = starts.get(starts.partition_point(|&other| other <= offset));
            let room = next.unwrap_or(&size).saturating_sub(offset);
            let field = match schema.get(slot) {
                Some(&(_, Kind::Union(select))) => {
                    let tag = int(&fields, &name_of(schema, slot - 1));
                    self.field(start + offset, room, Kind::Table(select(tag)))
                }
                Some(&(_, kind)) => self.field(start + offset, room, kind),
                None => self.unknown_field(start + offset, room, start + size),
            };
            fields.insert(name.to_string(), field.map_err(|error| error.within(&name))?);
        }
        Ok(fields)
    }

    /// `room` is the distance to the next field.
    fn field(&mut self, position: usize, room: usize, kind: Kind) -> Result<Attr> {
        Ok(match kind {
            Kind::Int(dtype) => {
                let bytes = self.slice(position, dtype.bits() as usize / 8)?;
                let number = Tensor::new(dtype, Vec::new(), bytes)?.ints().unwrap_or_default();
                Attr::Int(number.first().copied().unwrap_or(0))
            }
            // A scalar is aligned to its width. If it is narrower than it seems, the rest is padding.
            Kind::Scalar => {
                let fits = |&width: &usize| width <= room && position.is_multiple_of(width);
                let width = [8, 4, 2].into_iter().find(fits).unwrap_or(1);
                Attr::Int(self.unsigned(position, width)?.into())
            }
            Kind::Text => {
                let (start, length) = self.vector(position)?;
                let bytes = self.slice(start, length)?;
                match str::from_utf8(&bytes) {
                    Ok(text) => text.into(),
                    Err(_) => Tensor::new(DType::U8, vec![length], bytes)?.into(),
                }
            }
            Kind::Vector(dtype) => {
                let (start, length) = self.vector(position)?;
                let bytes = self.slice(start, length.saturating_mul(dtype.bits() as usize / 8))?;
                Tensor::new(dtype, vec![length], bytes)?.into()
            }
            Kind::Table(schema) => {
                let start = self.follow(position)?;
                Attr::Map(self.table(start, schema)?)
            }
            Kind::Tables(schema) => {
                let (start, length) = self.vector(position)?;
                let mut tables = Vec::new();
                for index in 0..length {
                    let table = self.field(start + 4 * index, 4, Kind::Table(schema));
                    tables.push(table.map_err(|error| error.within(format!("entry {index}")))?);
                }
                Attr::List(tables)
            }
            Kind::Union(_) => bail!("a union needs its tag"),
        })
    }

    /// A field of a later schema can be carried if it is a number, which it must be if it could point nowhere.
    fn unknown_field(&mut self, position: usize, room: usize, table_end: usize) -> Result<Attr> {
        if room >= 4 && position.is_multiple_of(4) {
            let target = self.follow(position)?;
            let may_point = target.is_multiple_of(4) && (table_end..self.bytes.len()).contains(&target);
            ensure!(
                !may_point,
                "it is newer than this version of lowtide, which cannot tell what it holds"
            );
        }
        self.field(position, room, Kind::Scalar)
    }
}

/// Writes a root table.
pub fn write(fields: &Attrs, schema: Schema, identifier: Option<&str>) -> Result<Vec<u8>> {
    let mut builder = FlatBufferBuilder::new();
    let root = write_table(&mut builder, fields, schema)?;
    // The builder aligns from the end, so the whole must be a multiple too. The root and the identifier come before it.
    if identifier.is_some() {
        pad(&mut builder, 8);
    }
    builder.finish(root, identifier);
    Ok(builder.finished_data().to_vec())
}

type Pointer = WIPOffset<UnionWIPOffset>;

enum Slot {
    Number(u64, u32),
    Pointer(Pointer),
}

/// Pads so that `coming` more bytes will start aligned.
fn pad(builder: &mut FlatBufferBuilder, coming: usize) {
    while !(builder.unfinished_data().len() + coming).is_multiple_of(DATA_ALIGNMENT) {
        builder.push(0_u8);
    }
}

fn write_table(builder: &mut FlatBufferBuilder, fields: &Attrs, schema: Schema) -> Result<Pointer> {
    let mut slots = Vec::new();
    for (name, attr) in fields {
        let numbered = || name.strip_prefix("field")?.parse::<u8>().ok().map(usize::from);
        let Some(slot) = schema.iter().position(|(known, _)| known == name).or_else(numbered) else {
            bail!("there is no field `{name}`")
        };
        let kind = match schema.get(slot) {
            Some(&(_, Kind::Union(select))) => Kind::Table(select(int(fields, &name_of(schema, slot - 1)))),
            Some(&(_, kind)) => kind,
            None => Kind::Scalar,
        };
        let written = write_field(builder, attr, kind).map_err(|error| error.within(name))?;
        slots.push((field_index_to_field_offset(slot as u16), written));
    }
    // From wide to narrow, which needs no padding.
    slots.sort_by_key(|(_, slot)| std::cmp::Reverse(if let Slot::Number(_, bits) = slot { *bits } else { 32 }));
    let table = builder.start_table();
    for (offset, slot) in slots {
        match slot {
            Slot::Number(number, 8) => builder.push_slot_always(offset, number as u8),
            Slot::Number(number, 32) => builder.push_slot_always(offset, number as u32),
            Slot::Number(number, _) => builder.push_slot_always(offset, number),
            Slot::Pointer(pointer) => builder.push_slot_always(offset, pointer),
        }
    }
    Ok(builder.end_table(table).as_union_value())
}

fn write_field(builder: &mut FlatBufferBuilder, attr: &Attr, kind: Kind) -> Result<Slot> {
    let pointer = match (kind, attr) {
        (Kind::Int(dtype), &Attr::Int(number)) => return Ok(Slot::Number(number as u64, dtype.bits())),
        // Whatever its width, a reader finds it in the low bytes.
        (Kind::Scalar, &Attr::Int(number)) => return Ok(Slot::Number(number as u64, 64)),
        (Kind::Text, Attr::Text(text)) => builder.create_string(text).as_union_value(),
        (Kind::Text, Attr::Tensor(text)) => builder.create_byte_string(text.bytes()).as_union_value(),
        (Kind::Vector(dtype), Attr::Tensor(tensor)) if tensor.dtype() == dtype => {
            let bytes = tensor.bytes();
            let total = builder.unfinished_data().len() + bytes.len();
            ensure!(total < i32::MAX as usize / 2, "a model must stay under 1 GiB");
            match dtype.bits() {
                8 => {
                    pad(builder, bytes.len());
                    builder.create_vector(bytes).as_union_value()
                }
                16 => write_words(builder, bytes, u16::from_le_bytes),
                32 => write_words(builder, bytes, u32::from_le_bytes),
                _ => write_words(builder, bytes, u64::from_le_bytes),
            }
        }
        (Kind::Table(schema), Attr::Map(fields)) => write_table(builder, fields, schema)?,
        (Kind::Tables(schema), Attr::List(tables)) => {
            let mut pointers = Vec::new();
            for table in tables {
                let Attr::Map(fields) = table else {
                    bail!("it must list tables")
                };
                pointers.push(write_table(builder, fields, schema)?);
            }
            builder.create_vector(&pointers).as_union_value()
        }
        _ => return Err(Error::new("it holds the wrong kind of value")),
    };
    Ok(Slot::Pointer(pointer))
}

fn write_words<const N: usize, W: Push<Output = W> + 'static>(
    builder: &mut FlatBufferBuilder,
    bytes: &[u8],
    word: fn([u8; N]) -> W,
) -> Pointer {
    let words = bytes.as_chunks().0.iter().copied().map(word);
    builder.create_vector_from_iter(words).as_union_value()
}

/// An integer field. Those that are left out are 0.
pub fn int(fields: &Attrs, name: &str) -> i64 {
    fields.get(name).and_then(Attr::as_int).unwrap_or(0)
}

pub fn text<'a>(fields: &'a Attrs, name: &str) -> &'a str {
    fields.get(name).and_then(Attr::as_text).unwrap_or_default()
}

/// A table with these fields.
pub fn of<const N: usize>(fields: [(&str, Attr); N]) -> Attrs {
    fields.into_iter().map(|(name, attr)| (name.into(), attr)).collect()
}

pub fn take_int(fields: &mut Attrs, name: &str) -> i64 {
    fields.remove(name).map_or(0, |attr| attr.as_int().unwrap_or(i64::MAX))
}

pub fn take_ints(fields: &mut Attrs, name: &str) -> Vec<i64> {
    let numbers = fields.remove(name).and_then(|attr| attr.as_tensor()?.ints());
    numbers.into_iter().flatten().map(|number| number as i64).collect()
}

pub fn take_table(fields: &mut Attrs, name: &str) -> Attrs {
    match fields.remove(name) {
        Some(Attr::Map(table)) => table,
        _ => Attrs::new(),
    }
}

pub fn take_tables(fields: &mut Attrs, name: &str) -> Vec<Attrs> {
    let mut tables = Vec::new();
    if let Some(Attr::List(items)) = fields.remove(name) {
        for item in items {
            if let Attr::Map(table) = item {
                tables.push(table);
            }
        }
    }
    tables
}

pub fn list(tables: Vec<Attrs>) -> Attr {
    Attr::List(tables.into_iter().map(Attr::Map).collect())
}

/// A vector of 32-bit integers.
pub fn ints(numbers: impl IntoIterator<Item = i64>) -> Result<Tensor> {
    let numbers: Vec<_> = numbers.into_iter().map(i128::from).collect();
    Tensor::from_ints(DType::I32, vec![numbers.len()], numbers)
}
