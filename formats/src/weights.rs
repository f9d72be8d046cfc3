//! Weights that stay in a file: mapping them for a graph that is read, and finding them a place for one that is written.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Component, Path, PathBuf};

use bytes::Bytes;
use lowtide_core::format::{Sidecar, Writing};
use lowtide_core::ir::{Sizes, Tensor, Type};
use lowtide_core::{Error, Result, bail, ensure};

use super::attr::AttrValue;
use super::document::{At, Document, Fault, WeightEntry, route};
use super::draft::resolved;
use super::limits::MAX_FILE_BYTES;
use super::mapping::map;
use super::read::refuse_lfs_pointer;
use super::{carried, folder_of};

/// The largest weight that is spelled out in RON or JSON, or stays within a model that has outgrown one file.
#[doc(hidden)]
pub const MAX_BYTES_IN_TEXT: u64 = 64 << 10;
/// The most bytes in a shape.
const SHAPE_BYTES: u64 = 8 * Type::MAX_RANK as u64;
/// Weights this large start on a page, so that a runtime can map them.
const PAGE: u64 = 4096;

/// The files beside a graph.
pub(crate) struct Neighbours {
    folder: PathBuf,
    /// Where links may lead: the graph's folder, and that of the file it links to, as in a model hub's cache.
    allowed: Vec<PathBuf>,
    /// Each file by the name that the graph has for it, unless it is missing.
    files: BTreeMap<String, Option<(PathBuf, Bytes)>>,
}

impl Neighbours {
    /// Those of the graph at this path. None is opened yet.
    pub fn of(graph: &Path) -> Self {
        let target = graph.canonicalize().ok().map(|target| folder_of(&target).into());
        let allowed = folder_of(graph).canonicalize().into_iter().chain(target).collect();
        Self {
            folder: folder_of(graph).into(),
            allowed,
            files: BTreeMap::new(),
        }
    }

    /// Maps the weights that name a file.
    pub(crate) fn attach(&mut self, document: &mut Document) -> Result<(), Fault> {
        for (index, weight) in document.weights.iter_mut().enumerate() {
            self.attach_one(weight).at(route!["weights", index, "file"])?;
        }
        for (index, node) in document.nodes.iter_mut().enumerate() {
            for (name, body) in &mut node.bodies.0 {
                self.attach(body).at(route!["nodes", index, "bodies", name.as_str()])?;
            }
        }
        Ok(())
    }

    /// Maps a weight, if it names a file that is there.
    fn attach_one(&mut self, weight: &mut WeightEntry) -> Result<()> {
        let (Some(name), Some(ty)) = (&weight.file, &weight.ty.0) else {
            return Ok(());
        };
        ensure!(weight.data.is_none(), "a weight cannot have both `data` and a `file`");
        let (Some(shape), Some(length)) = (ty.fixed_shape(), ty.bytes_at(&Sizes::new())) else {
            bail!("data needs a type of fixed size, not {ty}");
        };
        if !self.files.contains_key(name) {
            let file = self
                .open(name)
                .map_err(|error| error.within(format!("the weights file `{name}`")))?;
            self.files.insert(name.clone(), file);
        }
        let Some((path, bytes)) = &self.files[name] else {
            return Ok(());
        };
        let end = weight.offset.saturating_add(length);
        let found = bytes.len() as u64;
        ensure!(
            end <= found,
            "the weights file `{name}` is truncated: it has {found} bytes, of at least {end}"
        );
        let data = Tensor::new(ty.dtype, shape, bytes.slice(weight.offset as usize..end as usize))?;
        weight.mapped = Some((path.clone(), data));
        Ok(())
    }

    fn open(&self, name: &str) -> Result<Option<(PathBuf, Bytes)>> {
        let descends = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        let outside = || Error::new("it is outside the model's folder").with_help("keep weights beside the model");
        if !Path::new(name).components().all(descends) {
            return Err(outside());
        }
        let path = match self.folder.join(name).canonicalize() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            path => path?,
        };
        if !self.allowed.iter().any(|folder| path.starts_with(folder)) {
            return Err(outside());
        }
        ensure!(path.is_file(), "it is not a file");
        let bytes = map(&path, u64::MAX)?;
        refuse_lfs_pointer(&bytes)?;
        Ok(Some((path, bytes)))
    }

    /// The files that were found.
    pub(crate) fn paths(&self) -> impl Iterator<Item = PathBuf> {
        self.files.values().flatten().map(|(path, _)| path.clone())
    }

    /// A note on each file that was not found.
    pub(crate) fn notes(&self) -> impl Iterator<Item = String> {
        let missing = self.files.iter().filter(|(_, file)| file.is_none());
        missing.map(|(name, _)| format!("the weights file `{name}` is missing; only running the graph needs it"))
    }
}

impl WeightEntry {
    /// The data within the document, once it is a tensor.
    pub fn tensor(&self) -> Option<&Tensor> {
        self.data.as_ref()?.0.as_tensor()
    }

    /// The data in its `file`, beside the graph at this path, unless it names none or that is missing.
    ///
    /// [`load`](crate::load()) does this for every weight of a document.
    #[doc(hidden)]
    pub fn map_file(&self, graph: &Path) -> Result<Option<Tensor>> {
        let mut weight = self.clone();
        Neighbours::of(graph).attach_one(&mut weight)?;
        Ok(weight.mapped.map(|(_, data)| data))
    }

    fn bytes(&self) -> u64 {
        self.ty
            .0
            .as_ref()
            .and_then(|ty| ty.bytes_at(&Sizes::new()))
            .unwrap_or(0)
    }
}

impl Document {
    /// The weights here and in every subgraph, but for those that only ONNX can spell.
    fn all_weights(&mut self) -> Vec<&mut WeightEntry> {
        let is_plain = |weight: &&mut WeightEntry| !carried::carries_weight(&self.metadata, &weight.name);
        let bodies = self.nodes.iter_mut().flat_map(|node| node.bodies.0.values_mut());
        self.weights
            .iter_mut()
            .filter(is_plain)
            .chain(bodies.flat_map(Self::all_weights))
            .collect()
    }
}

/// How a format holds weights within the graph's own file.
#[derive(Clone, Copy, PartialEq)]
#[non_exhaustive]
pub enum Embedding {
    /// Spelled out, which suits only small ones.
    Text,
    /// As raw bytes, for as long as the file has room. Every weight must have data or name a file, as in ONNX.
    Binary,
}

/// Points every weight to where it will be once the graph is written, and adds a sidecar for those that move.
///
/// A file that is already in that folder is shared, and one that is missing keeps its name. Neither those
/// nor the spared ones are replaced.
pub fn place_weights(document: &mut Document, writing: &mut Writing, embedding: Embedding) -> Result<()> {
    let Writing { path, spared, .. } = *writing;
    let is_binary = embedding == Embedding::Binary;
    let folder = folder_of(path).canonicalize()?;
    let mut weights = document.all_weights();
    let place = |weight: &WeightEntry| match &weight.mapped {
        Some((source, _)) => Some(source.clone()),
        None => weight.file.as_ref().map(|name| folder.join(name)),
    };
    let sources: BTreeSet<_> = weights
        .iter()
        .filter_map(|weight| place(weight))
        .chain(spared.iter().cloned())
        .collect();
    let is_source = |path: &Path| sources.contains(&resolved(path));
    let file_name = path.file_name().unwrap_or_default().to_string_lossy();
    ensure!(
        !is_source(&folder.join(&*file_name)),
        "it holds the weights of the graph that was read"
    );
    let mut name = format!("{file_name}.data");
    for number in 2.. {
        if !is_source(&folder.join(&name)) {
            break;
        }
        name = format!("{file_name}.{number}.data");
    }

    let within: u64 = weights
        .iter()
        .filter_map(|weight| Some(weight.tensor()?.bytes().len() as u64))
        .sum();
    // The rest is left for the nodes.
    let is_crowded = !is_binary || within > MAX_FILE_BYTES / 16 * 15;
    let mut sidecar = Sidecar::new(folder_of(path).join(&name));
    let mut end = 0_u64;
    for weight in &mut weights {
        let shared = weight
            .mapped
            .as_ref()
            .and_then(|(source, _)| source.strip_prefix(&folder).ok()?.to_str());
        let moves = match (&weight.file, shared) {
            // A shape must be within a model for ONNX's own inference to read it.
            _ if is_binary && weight.mapped.is_some() && weight.bytes() <= SHAPE_BYTES => {
                weight.data = weight.mapped.take().map(|(_, data)| AttrValue(data.into()));
                weight.file = None;
                weight.offset = 0;
                false
            }
            (_, Some(shared)) => {
                weight.file = Some(shared.replace(std::path::MAIN_SEPARATOR, "/"));
                false
            }
            (Some(_), None) => weight.mapped.is_some(),
            (None, None) if weight.data.is_some() => is_crowded && weight.bytes() > MAX_BYTES_IN_TEXT,
            // ONNX has no way to give only a type, so such a weight is said to be in a file that is not there.
            (None, None) => is_binary,
        };
        if moves {
            let offset = end.next_multiple_of(if weight.bytes() >= PAGE { PAGE } else { 64 });
            end = offset.saturating_add(weight.bytes()).min(1 << 62);
            let has_data = weight.data.is_some() || weight.mapped.is_some();
            if let Some(data) = weight.tensor().or(weight.mapped.as_ref().map(|(_, data)| data)) {
                sidecar.pieces.push((offset, data.bytes().clone()));
            }
            weight.file = Some(if has_data {
                name.clone()
            } else {
                format!("{file_name}.absent")
            });
            weight.offset = offset;
            weight.data = None;
        }
    }
    if !sidecar.pieces.is_empty() {
        writing.sidecars.push(sidecar);
    }
    Ok(())
}
