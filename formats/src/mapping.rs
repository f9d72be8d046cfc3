//! Files mapped into memory, and ways to pass over them that leave little resident.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};

use bytes::Bytes;
use lowtide_core::units::format_bytes;
use memmap2::Mmap;
use tempfile::TempPath;

use super::draft::resolved;

/// How far a pass over a map gets before it gives the pages back.
const STRIDE: usize = 8 << 20;
/// Pieces up to this size are not worth giving back.
const PAGE: usize = 4096;

static MAPS: Mutex<Vec<Weak<Map>>> = Mutex::new(Vec::new());

/// Its fields are dropped in this order, so that a file which was set aside is no longer mapped when it is removed.
struct Map {
    bytes: Mmap,
    path: PathBuf,
    set_aside: OnceLock<Arc<TempPath>>,
}

struct Owner(Arc<Map>);

impl AsRef<[u8]> for Owner {
    fn as_ref(&self) -> &[u8] {
        &self.0.bytes
    }
}

fn live_maps() -> Vec<Arc<Map>> {
    let maps = MAPS.lock().unwrap_or_else(PoisonError::into_inner);
    maps.iter().filter_map(Weak::upgrade).collect()
}

/// Removes the file that was at `path` and is now `set_aside`, as soon as nothing maps it.
pub(crate) fn remove_once_unmapped(path: &Path, set_aside: TempPath) {
    let set_aside = Arc::new(set_aside);
    for map in live_maps().iter().filter(|map| map.path == path) {
        map.set_aside.get_or_init(|| set_aside.clone());
    }
}

/// A file's bytes, which are read only where they are touched.
#[allow(unsafe_code)]
pub(crate) fn map(path: &Path, limit: u64) -> io::Result<Bytes> {
    let file = File::open(path)?;
    require_within(file.metadata()?.len(), limit)?;
    // SAFETY: the map is never written, and lowtide replaces files by renaming. As with any program that maps its
    // input, no other may change the file meanwhile.
    match unsafe { Mmap::map(&file) } {
        Ok(bytes) if !bytes.is_empty() => {
            let map = Arc::new(Map {
                bytes,
                path: resolved(path),
                set_aside: OnceLock::new(),
            });
            let mut maps = MAPS.lock().unwrap_or_else(PoisonError::into_inner);
            maps.retain(|map| map.strong_count() > 0);
            maps.push(Arc::downgrade(&map));
            Ok(Bytes::from_owner(Owner(map)))
        }
        _ => read(file, limit),
    }
}

/// The bytes of a stream, which may never end.
pub(crate) fn read(stream: impl Read, limit: u64) -> io::Result<Bytes> {
    let mut bytes = Vec::new();
    let length = stream.take(limit.saturating_add(1)).read_to_end(&mut bytes)?;
    require_within(length as u64, limit)?;
    Ok(bytes.into())
}

fn require_within(length: u64, limit: u64) -> io::Result<()> {
    if length <= limit {
        Ok(())
    } else {
        Err(io::Error::other(format!(
            "it is larger than the limit of {}",
            format_bytes(limit)
        )))
    }
}

/// Gives back the pages of the mapped file that these bytes lie in, if they lie in one.
///
/// A reader that passes over a large model calls this now and then, so that little of it stays resident.
#[allow(unsafe_code)]
pub fn release_pages(bytes: &[u8]) {
    let mut maps = live_maps().into_iter();
    let map = maps.find(|map| map.bytes.as_ptr_range().contains(&bytes.as_ptr()));
    #[cfg(unix)]
    if let Some(map) = &map {
        // SAFETY: a shared, read-only map gets the same bytes from its file again when it is next touched.
        _ = unsafe { map.bytes.unchecked_advise(memmap2::UncheckedAdvice::DontNeed) };
    }
    drop(map);
}

/// Writes bytes that may lie in a map.
pub(crate) fn write_mapped(out: &mut impl Write, bytes: &[u8]) -> io::Result<()> {
    for chunk in bytes.chunks(STRIDE) {
        out.write_all(chunk)?;
        if chunk.len() > PAGE {
            release_pages(chunk);
        }
    }
    Ok(())
}
