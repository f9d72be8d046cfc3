//! Writes files whole or not at all.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use lowtide_core::{Error, Result, ensure};
use tempfile::{NamedTempFile, TempPath};

use super::folder_of;
use super::mapping::{remove_once_unmapped, write_mapped};

/// Checks that there is a folder to write `path` in, before the work that makes its contents.
pub fn require_writable(path: &Path) -> Result<()> {
    ensure!(
        folder_of(path).is_dir(),
        "cannot write {}: its folder does not exist",
        path.display()
    );
    ensure!(!path.is_dir(), "cannot write {}: it is a folder", path.display());
    require_replaceable(path).map_err(|error| unwritable(path, error))
}

/// Renaming asks only the folder for permission, and would replace a file that was made read-only to keep it.
fn require_replaceable(path: &Path) -> io::Result<()> {
    if path.metadata().is_ok_and(|old| old.permissions().readonly()) {
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, "it is read-only"));
    }
    Ok(())
}

/// Checks that no file of a command would replace another of them. Devices and pipes can take several.
pub fn require_distinct<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> Result<()> {
    let mut seen = BTreeSet::new();
    for path in paths.into_iter().filter(|path| path.is_file() || !path.exists()) {
        ensure!(
            seen.insert(resolved(path)),
            "cannot write {}: the command has another use for it",
            path.display()
        );
    }
    Ok(())
}

/// A failure leaves whatever was at `path`.
pub fn write_whole(path: &Path, bytes: &[u8]) -> Result<()> {
    Draft::write(path, |file| write_mapped(file, bytes))?.publish()
}

/// A file that is complete on the disk, but has not yet taken the place of the one at its path.
pub struct Draft {
    path: PathBuf,
    file: File,
    name: Name,
}

enum Name {
    /// No name, so that nothing stays behind however the process ends.
    None,
    /// A hidden one, where the system has no files without names.
    Hidden(TempPath),
    /// That of a device or a pipe, which renaming would replace.
    Final,
}

impl Draft {
    pub fn write(path: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> Result<Self> {
        let write = || -> std::io::Result<_> {
            require_replaceable(path)?;
            let old = std::fs::metadata(path).ok();
            if old.as_ref().is_some_and(|old| !old.is_file()) {
                let mut file = File::create(path)?;
                fill(&mut file)?;
                return Ok((file, Name::Final));
            }
            let (mut file, name) = match nameless::create(folder_of(&resolved(path))) {
                Ok(file) => (file, Name::None),
                Err(_) => {
                    let (file, name) = hidden_beside(path, |name| File::create_new(name))?.into_parts();
                    (file, Name::Hidden(name))
                }
            };
            if let Some(old) = &old {
                file.set_permissions(old.permissions())?;
            }
            fill(&mut file)?;
            file.sync_all()?;
            Ok((file, name))
        };
        write()
            .map(|(file, name)| Self {
                path: path.into(),
                file,
                name,
            })
            .map_err(|error| unwritable(path, error))
    }

    pub fn publish(self) -> Result<()> {
        let Self { path, file, name } = self;
        let name = match name {
            Name::None => hidden_beside(&path, |name| nameless::link(&file, name)).map(NamedTempFile::into_temp_path),
            Name::Hidden(name) => Ok(name),
            Name::Final => return Ok(()),
        };
        let renamed = name.and_then(|name| match name.persist(resolved(&path)) {
            Err(failure) if cfg!(windows) && path.is_file() => replace_mapped(&resolved(&path), failure.path),
            renamed => Ok(renamed?),
        });
        renamed.map_err(|error| unwritable(&path, error))
    }
}

/// Windows lets a mapped file be renamed, but not replaced.
fn replace_mapped(path: &Path, new: TempPath) -> io::Result<()> {
    let old = hidden_beside(path, |name| File::create_new(name))?.into_temp_path();
    std::fs::rename(path, &old)?;
    if let Err(failure) = new.persist(path) {
        std::fs::rename(old.keep()?, path)?;
        return Err(failure.error);
    }
    remove_once_unmapped(path, old);
    Ok(())
}

/// Where a path leads, even if nothing is there yet. A link is written through, not replaced.
pub fn resolved(path: &Path) -> PathBuf {
    let in_folder = || Some(folder_of(path).canonicalize().ok()?.join(path.file_name()?));
    path.canonicalize().ok().or_else(in_folder).unwrap_or(path.into())
}

fn hidden_beside<T>(path: &Path, make: impl FnMut(&Path) -> io::Result<T>) -> io::Result<NamedTempFile<T>> {
    tempfile::Builder::new()
        .prefix(".lowtide")
        .make_in(folder_of(&resolved(path)), make)
}

fn unwritable(path: &Path, error: io::Error) -> Error {
    Error::from(error).within(format!("cannot write {}", path.display()))
}

#[cfg(target_os = "linux")]
mod nameless {
    use std::os::fd::AsRawFd;

    use rustix::fs::{AtFlags, CWD, Mode, OFlags};

    use super::{File, Path, io};

    const OPEN_FILES: &str = "/proc/self/fd";

    pub fn create(folder: &Path) -> io::Result<File> {
        std::fs::metadata(OPEN_FILES)?;
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        Ok(rustix::fs::open(folder, flags, Mode::from_raw_mode(0o666))?.into())
    }

    pub fn link(file: &File, name: &Path) -> io::Result<()> {
        Ok(rustix::fs::linkat(
            CWD,
            format!("{OPEN_FILES}/{}", file.as_raw_fd()),
            CWD,
            name,
            AtFlags::SYMLINK_FOLLOW,
        )?)
    }
}

#[cfg(not(target_os = "linux"))]
mod nameless {
    use super::{File, Path, io};

    pub fn create(_: &Path) -> io::Result<File> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn link(_: &File, _: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_was_set_aside_lasts_as_long_as_its_map() {
        let folder = tempfile::tempdir().unwrap();
        let path = resolved(&folder.path().join("model"));
        let count_files = || folder.path().read_dir().unwrap().count();
        std::fs::write(&path, "old").unwrap();
        let mapped = crate::mapping::map(&path, u64::MAX).unwrap();
        let new = hidden_beside(&path, |name| std::fs::write(name, "new")).unwrap();

        replace_mapped(&path, new.into_temp_path()).unwrap();
        assert_eq!(std::fs::read(&path).unwrap(), b"new");
        assert_eq!((&mapped[..], count_files()), (&b"old"[..], 2));
        drop(mapped);
        assert_eq!(count_files(), 1);
    }
}
