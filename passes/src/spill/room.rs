//! Chooses the space that a value is stored in.

use std::ops::Range;
use std::sync::Arc;

use lowtide_core::analysis::{Analyses, Levels, Timeline};
use lowtide_core::ir::{Graph, Space};

use super::job::Job;

/// A space that values can be stored in, and its live bytes at each time.
pub struct Room {
    space: Arc<str>,
    capacity: i64,
    alignment: u64,
    levels: Levels,
}

impl Room {
    /// The cheapest first.
    pub fn all(job: &Job, graph: &Graph) -> Vec<Self> {
        let room = |space: &Space| {
            let settings = job.settings.in_space(&space.name);
            let timeline = Analyses::new(graph, &settings).get::<Timeline>();
            let live = timeline.live();
            Self {
                space: space.name.clone(),
                capacity: space
                    .capacity
                    .map_or(i64::MAX, |bytes| bytes.try_into().unwrap_or(i64::MAX)),
                alignment: space.alignment.unwrap_or(settings.alignment),
                levels: Levels::new(&[&live[..1], live, &live[live.len() - 1..]].concat()),
            }
        };
        job.backing_spaces(graph).into_iter().map(room).collect()
    }

    /// Takes bytes for some times: in the `demanded` space, or the cheapest with room, or else the emptiest.
    pub fn take(rooms: &mut [Self], bytes: u64, times: Range<usize>, demanded: Option<&str>) -> Arc<str> {
        let padded = |room: &Self| bytes.next_multiple_of(room.alignment) as i64;
        let chosen = (rooms.iter().position(|room| Some(&*room.space) == demanded))
            .or_else(|| rooms.iter().position(|room| room.spare(&times) >= padded(room)))
            .or_else(|| (0..rooms.len()).max_by_key(|&position| rooms[position].spare(&times)));
        let Some(room) = chosen.map(|position| &mut rooms[position]) else {
            return Space::MAIN.into();
        };
        let padded = padded(room);
        room.levels.add(times, padded);
        room.space.clone()
    }

    fn spare(&self, times: &Range<usize>) -> i64 {
        self.capacity - self.levels.highest(times.clone()).unwrap_or(0)
    }
}
