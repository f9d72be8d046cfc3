//! Named arrays in files: NumPy's `.npz`, and safetensors.

mod npy;

use std::collections::BTreeMap;
use std::io::{Cursor, Read, Write};
use std::path::Path;

use bytes::Bytes;
use lowtide_core::ir::{DType, Graph, Tensor};
use lowtide_core::{Error, Result, bail};
pub use npy::decode as decode_npy;
use safetensors::{Dtype, SafeTensors};
use zip::write::SimpleFileOptions;

use crate::draft::write_whole;
use crate::machine::{available, require_available};
use crate::read::read_up_to;

/// Data by the name of the value that it is for.
pub type Arrays = BTreeMap<String, Tensor>;

/// Reads an `.npz` or safetensors file. `graph` says what the raw bytes are where NumPy has no such type, as for `bf16`.
pub fn read_arrays(path: impl AsRef<Path>, graph: &Graph) -> Result<Arrays> {
    let path = path.as_ref();
    // A file is mapped, whatever its size, but a stream has to fit in memory.
    let limit = if path.is_file() {
        u64::MAX
    } else {
        available().unwrap_or(u64::MAX) / 2
    };
    arrays_from_bytes(&read_up_to(path, limit)?, graph).map_err(|error| error.within(path.display()))
}

/// Like [`read_arrays`], from the bytes of a file.
pub fn arrays_from_bytes(bytes: &Bytes, graph: &Graph) -> Result<Arrays> {
    match bytes.get(8) {
        Some(b'{') => from_safetensors(bytes),
        _ if bytes.starts_with(b"PK") => from_npz(bytes, graph),
        _ => Err(Error::new("this is neither an .npz nor a safetensors file").with_help("numpy.savez writes an .npz")),
    }
}

/// Writes an `.npz` file, whole or not at all.
pub fn write_npz(path: impl AsRef<Path>, arrays: &Arrays) -> Result<()> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, tensor) in arrays {
        let (header, data) = npy::encode(tensor);
        let options = SimpleFileOptions::DEFAULT.compression_method(zip::CompressionMethod::Stored);
        archive
            .start_file(format!("{name}.npy"), options.large_file(data.len() >= 1 << 31))
            .map_err(Error::new)?;
        archive.write_all(&header)?;
        archive.write_all(&data)?;
    }
    write_whole(path.as_ref(), archive.finish().map_err(Error::new)?.get_ref())
}

fn from_npz(bytes: &[u8], graph: &Graph) -> Result<Arrays> {
    let mut archive = zip::ZipArchive::new(Cursor::new(bytes)).map_err(Error::new)?;
    let count = archive.len();
    let read = |index| {
        let member = archive.by_index(index).map_err(Error::new)?;
        let mut contents = Vec::new();
        let name = String::from_utf8_lossy(member.name_raw()).into_owned();
        let name = name.strip_suffix(".npy").unwrap_or(&name);
        let wanted = graph.find(name).map(|value| graph.type_of(value).dtype);
        let size = member.size();
        require_available(size, &format!("`{name}`"))?;
        // One byte more lets the reader reach the end, where it compares the checksum.
        let read = member
            .take(size.saturating_add(1))
            .read_to_end(&mut contents)
            .map_err(Error::new);
        let tensor = read.and_then(|_| npy::decode(contents.into(), wanted));
        Ok((
            name.to_owned(),
            tensor.map_err(|error| error.within(format!("`{name}`")))?,
        ))
    };
    (0..count).map(read).collect()
}

fn from_safetensors(bytes: &Bytes) -> Result<Arrays> {
    let file = SafeTensors::deserialize(bytes).map_err(Error::new)?;
    let views: BTreeMap<_, _> = file.iter().collect();
    let read = |(name, view): (&str, safetensors::tensor::TensorView)| {
        let tensor = dtype_of(view.dtype())
            .and_then(|dtype| Tensor::new(dtype, view.shape().to_vec(), bytes.slice_ref(view.data())));
        Ok((
            name.to_owned(),
            tensor.map_err(|error| error.within(format!("`{name}`")))?,
        ))
    };
    views.into_iter().map(read).collect()
}

fn dtype_of(dtype: Dtype) -> Result<DType> {
    match dtype {
        Dtype::F4 => Ok(DType::F4E2M1),
        Dtype::F8_E4M3 => Ok(DType::F8E4M3FN),
        _ => match dtype.to_string().to_lowercase().replace('_', "").parse() {
            Ok(dtype) => Ok(dtype),
            Err(_) => bail!("the element type {dtype} is not supported"),
        },
    }
}
