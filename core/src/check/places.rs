//! Works out where each value lies relative to the others, and refuses sharing that its op does not allow.

use super::FindingId::IllegalSharing;
use super::memory::Bytes;
use crate::ir::{Dim, Graph, Id, IdMap, Layout, Share, Space, ValueId};
use crate::op::Site;
use crate::{Error, Result, bail, ensure};

#[derive(Clone)]
pub(super) struct Place {
    /// The value whose own bytes these are, and from whose start `first` and `bytes` count.
    pub home: ValueId,
    /// The value whose write put the contents there: itself, unless it is a view.
    pub writer: ValueId,
    /// The first element.
    pub first: i128,
    /// Every byte that it may occupy.
    pub bytes: Bytes,
    pub layout: Layout,
    /// The value that this home is assembled into, and its offset there.
    pub whole: Option<(ValueId, i128)>,
}

pub(super) fn locate(graph: &Graph) -> Result<IdMap<ValueId, Place>> {
    let own = |value: ValueId, bytes: u64| Place {
        home: value,
        writer: value,
        first: 0,
        bytes: 0..bytes.into(),
        layout: Layout::Dense,
        whole: None,
    };
    let mut places = graph.value_map(own(ValueId::from_index(0), 0));
    for value in graph.values() {
        places[value] = own(value, graph.bytes(value));
    }
    for (id, node) in graph.nodes() {
        let site = graph.site(id);
        for (index, value) in node.results() {
            let source = |slot| node.operand(slot).map_or(&places[value], |source| &places[source]);
            let place = match node.share(index) {
                None => continue,
                Some(Share::View(slot)) => view(&site, index, slot, source(slot)),
                Some(Share::Overwrite(slot)) => overwrite(&site, index, slot, source(slot), &places[value]),
                Some(Share::State) => Ok(Place {
                    writer: value,
                    ..places[graph.updates()[&value]].clone()
                }),
            };
            let place = place.and_then(|place| require_space(graph, value, place));
            places[value] = place.map_err(|error| {
                IllegalSharing
                    .at(id, [value])
                    .saying(error)
                    .within(format!("`{}`", graph.name_of(value)))
            })?;
        }
        assemble(graph, &site, &mut places).map_err(|error| {
            IllegalSharing
                .at(id, [])
                .saying(error)
                .within(format!("`{}`", graph.label(id)))
        })?;
    }
    Ok(places)
}

/// A value that shares bytes must lie where its node says. One that says nothing may be wherever nodes can reach.
fn require_space(graph: &Graph, value: ValueId, place: Place) -> Result<Place> {
    let [own, found] = [value, place.home].map(|value| graph.space_of(value));
    let is_view = place.writer != value;
    ensure!(
        own == found || (own == Space::MAIN && (is_view || found == Space::WEIGHTS)),
        "it lies in `{own}`, and cannot share bytes in `{found}`"
    );
    Ok(place)
}

fn view(site: &Site, output: usize, slot: usize, source: &Place) -> Result<Place> {
    if site.node().claims.views.contains_key(&output) {
        return Ok(Place {
            layout: Layout::Unknown,
            ..source.clone()
        });
    }
    let window = site.view(output, &source.layout).filter(|_| slot == 0);
    let (Some((offset, layout)), Some(ty)) = (window, site.output(output)) else {
        bail!(
            "{} cannot give a view of that operand as it lies in memory",
            site.node().op
        );
    };
    let number = |dim: &Dim| {
        dim.at(site.sizes())
            .map(i128::from)
            .ok_or_else(|| Error::new(format!("{dim} has no size")))
    };
    let width = i128::from(ty.dtype.bits() / 8);
    let first = source.first + number(&offset)? * width;
    let size = i128::from(ty.bytes_at(site.sizes()).unwrap_or(0));
    let mut bytes = first..first + size;
    if let (Layout::Strided(strides), 1..) = (&layout, size) {
        bytes = first..first + width;
        for (dim, stride) in ty.shape.iter().zip(strides.iter()) {
            let reach = (number(dim)? - 1) * number(stride)? * width;
            bytes = bytes.start + reach.min(0)..bytes.end + reach.max(0);
        }
    }
    let is_within = bytes.is_empty() || (source.bytes.start <= bytes.start && bytes.end <= source.bytes.end);
    ensure!(is_within, "the view reaches outside its source");
    Ok(Place {
        first,
        bytes,
        layout,
        ..source.clone()
    })
}

fn overwrite(site: &Site, output: usize, slot: usize, source: &Place, own: &Place) -> Result<Place> {
    ensure!(
        site.may_overwrite(output, slot, &source.layout),
        "{} may not overwrite that operand",
        site.node().op
    );
    ensure!(
        own.bytes.end <= source.bytes.end - source.bytes.start,
        "it does not fit in the operand that it overwrites"
    );
    Ok(match source.layout {
        Layout::Dense => Place {
            writer: own.writer,
            bytes: source.first..source.first + own.bytes.end,
            ..source.clone()
        },
        _ if own.bytes.end == source.bytes.end - source.bytes.start => Place {
            writer: own.writer,
            first: source.bytes.start,
            layout: Layout::Dense,
            ..source.clone()
        },
        _ => Place {
            writer: own.writer,
            layout: Layout::Unknown,
            ..source.clone()
        },
    })
}

fn assemble(graph: &Graph, site: &Site, places: &mut IdMap<ValueId, Place>) -> Result<()> {
    let node = site.node();
    let Some(whole) = node.output(0).filter(|_| !node.assembled().is_empty()) else {
        return Ok(());
    };
    let offsets = site.parts().filter(|_| node.share(0).is_none());
    let Some(offsets) = offsets else {
        bail!("its operands cannot be assembled in place")
    };
    for (slot, part) in node.reads().filter(|(slot, _)| node.assembled().contains(slot)) {
        let Place {
            home, bytes, layout, ..
        } = places[part].clone();
        let is_movable =
            graph.producer(home).is_some_and(|id| !graph.site(id).is_constant()) && places[home].whole.is_none();
        let is_movable = is_movable && graph.space_of(home) == graph.space_of(whole);
        let fills_home = layout == Layout::Dense && bytes == places[home].bytes;
        let offset = offsets
            .get(slot)
            .and_then(|offset| offset.at(graph.sizes()))
            .filter(|_| is_movable && fills_home);
        let Some(offset) = offset else {
            bail!("`{}` cannot be written into its place", graph.name_of(part))
        };
        places[home].whole = Some((
            whole,
            i128::from(offset) * i128::from(graph.type_of(whole).dtype.bits() / 8),
        ));
    }
    Ok(())
}
