use oorandom::Rand32;

use super::*;

fn collide(a: &Block, a_at: u64, b: &Block, b_at: u64) -> bool {
    let meet = |a: Range<u64>, b: Range<u64>| a.start.max(b.start) < a.end.min(b.end);
    meet(a.live_range.clone(), b.live_range.clone()) && meet(a_at..a_at + a.size, b_at..b_at + b.size)
}

/// Packs, and checks all that a packing promises except the truth of its bound.
fn checked(blocks: &[Block], capacity: Option<u64>, work: u64) -> Packing {
    let packing = pack(blocks, capacity, &mut Work::new(work)).unwrap();
    let placed: Vec<_> = blocks.iter().zip(packing.offsets.iter().copied()).collect();
    assert_eq!(packing.offsets.len(), blocks.len());
    for (index, &(block, at)) in placed.iter().enumerate() {
        assert!(
            at.is_multiple_of(block.alignment) && block.pin.is_none_or(|pin| pin == at),
            "{blocks:?}"
        );
        assert!(
            placed[..index]
                .iter()
                .all(|&(other, other_at)| !collide(block, at, other, other_at)),
            "{blocks:?}"
        );
    }
    assert_eq!(
        packing.height,
        placed.iter().map(|(block, at)| at + block.size).max().unwrap_or(0)
    );
    assert!(packing.lower_bound <= packing.height, "{blocks:?}");
    packing
}

/// Blocks with no, one or mixed alignments, some of them empty, pinned or identical.
fn random_blocks(seed: u64, count: usize, steps: u32) -> Vec<Block> {
    let mut random = Rand32::new(seed);
    let mut below = |limit: u32| u64::from(random.rand_range(0..limit));
    let alignments: &[u64] = [&[1][..], &[4], &[1, 2, 3], &[2, 4, 6]][below(4) as usize];
    let with_pins = below(2) == 0;
    let mut blocks: Vec<Block> = Vec::new();
    while blocks.len() < count {
        let start = below(steps);
        let alignment = alignments[below(alignments.len() as u32) as usize];
        let mut block = Block::new(start..start + below(steps), below(8), alignment);
        let pin = alignment * below(6);
        let is_free = blocks
            .iter()
            .all(|other| other.pin.is_none_or(|at| !collide(&block, pin, other, at)));
        if with_pins && is_free && below(4) == 0 {
            block.pin = Some(pin);
        } else if below(8) == 0 && blocks.len() + 1 < count {
            blocks.push(block.clone());
        }
        blocks.push(block);
    }
    blocks
}

/// A full rectangle of the given height, cut into pieces.
fn jigsaw(seed: u64, count: usize, height: u32) -> Vec<Block> {
    let mut random = Rand32::new(seed);
    let mut pieces = vec![(0..1000, height)];
    while pieces.len() < count {
        let (time, size) = pieces.swap_remove(random.rand_range(0..pieces.len() as u32) as usize);
        if random.rand_range(0..2) == 0 && time.len() > 1 {
            let cut = random.rand_range(time.start + 1..time.end);
            pieces.extend([(time.start..cut, size), (cut..time.end, size)]);
        } else {
            let cut = random.rand_range(0..size + 1);
            pieces.extend([(time.clone(), cut), (time, size - cut)]);
        }
    }
    pieces
        .into_iter()
        .map(|(time, size)| Block::new(time.start.into()..time.end.into(), size.into(), 1))
        .collect()
}

/// Tries every offset for each block after those that `offsets` has placed.
fn fits_by_brute_force(blocks: &[Block], height: u64, offsets: &mut Vec<u64>) -> bool {
    let Some(block) = blocks.get(offsets.len()) else {
        return true;
    };
    (0..=height).step_by(block.alignment as usize).any(|at| {
        let allowed = at + block.size <= height
            && block.pin.map_or(at == 0 || block.takes_room(), |pin| pin == at)
            && blocks
                .iter()
                .zip(&*offsets)
                .all(|(other, &other_at)| !collide(block, at, other, other_at));
        offsets.push(at);
        let fits = allowed && fits_by_brute_force(blocks, height, offsets);
        offsets.pop();
        fits
    })
}

#[test]
fn tiny_instances_are_solved_and_proved() {
    for seed in 0..3000 {
        let mut blocks = random_blocks(seed, seed as usize % 8, 5);
        // Brute force is quickest with the least movable blocks first.
        blocks.sort_by_key(|block| (block.pin.is_none(), u64::MAX - block.size));
        let Packing {
            height, lower_bound, ..
        } = checked(&blocks, None, u64::MAX);
        assert_eq!(lower_bound, height, "{blocks:?}");
        assert!(checked(&blocks, Some(height), u64::MAX).height <= height, "{blocks:?}");
        if let Some(too_low) = height.checked_sub(1) {
            assert!(!fits_by_brute_force(&blocks, too_low, &mut Vec::new()), "{blocks:?}");
            assert_eq!(
                checked(&blocks, Some(too_low), u64::MAX).lower_bound,
                height,
                "{blocks:?}"
            );
        }
    }
}

#[test]
fn more_work_is_sound_and_never_worse() {
    for seed in 0..60 {
        let blocks = random_blocks(seed, 80, 40);
        let packings = [0, 300_000, 5_000_000].map(|work| checked(&blocks, None, work));
        assert!(packings.is_sorted_by(|a, b| a.height >= b.height && a.lower_bound <= b.lower_bound));
    }
}

#[test]
fn jigsaws_are_put_together() {
    for seed in 0..40 {
        assert_eq!(checked(&jigsaw(seed, 80, 1 << 16), None, 1_000_000_000).height, 1 << 16);
    }
}

#[test]
fn long_instances_are_sound_with_any_work() {
    for seed in 0..8 {
        let stretch = |index: u64| {
            let shift = move |Range { start, end }| start + 60 * index..end + 60 * index;
            let blocks = random_blocks(seed, 80, 40).into_iter();
            // Stretches overlap in time, so the pins of neighbours could collide.
            blocks.map(move |block| Block {
                live_range: shift(block.live_range),
                pin: block.pin.filter(|_| index.is_multiple_of(2)),
                ..block
            })
        };
        let blocks: Vec<_> = (0..15).flat_map(stretch).collect();
        assert!(checked(&blocks, None, 30_000_000).height <= checked(&blocks, None, 0).height);
    }
}

#[test]
fn many_jigsaws_in_a_row_are_put_together() {
    let shifted = |seed: u64| {
        let shift = move |Range { start, end }| start + 1000 * seed..end + 1000 * seed;
        jigsaw(seed, 80, 1 << 16).into_iter().map(move |block| Block {
            live_range: shift(block.live_range),
            ..block
        })
    };
    let blocks: Vec<_> = (0..40).flat_map(shifted).chain([Block::new(0..40_000, 1, 1)]).collect();
    assert_eq!(checked(&blocks, None, 1_000_000_000).height, (1 << 16) + 1);
}

#[test]
fn the_room_under_a_pin_is_used_without_work() {
    let blocks = [
        Block::new(0..9, 8, 1).pinned_to(Some(100)),
        Block::new(0..5, 60, 1),
        Block::new(3..9, 40, 1),
    ];
    assert_eq!(checked(&blocks, None, 0).height, 108);
}

#[test]
fn a_capacity_that_is_met_ends_the_search() {
    let blocks = random_blocks(1, 80, 40);
    assert_eq!(checked(&blocks, Some(u64::MAX), u64::MAX), checked(&blocks, None, 0));
}

#[test]
fn the_order_of_the_blocks_is_irrelevant() {
    let mut blocks = random_blocks(2, 80, 40);
    let height = checked(&blocks, None, 2_000_000).height;
    blocks.reverse();
    assert_eq!(checked(&blocks, None, 2_000_000).height, height);
}

#[test]
fn the_top_block_is_not_padded() {
    let packing = checked(&[Block::new(0..9, 4, 64), Block::new(0..2, 100, 64)], None, 1_000_000);
    assert_eq!(
        (packing.offsets, packing.height, packing.lower_bound),
        (vec![128, 0], 132, 132)
    );
}

#[test]
fn large_instances_need_no_work() {
    let count = 30_000;
    let shapes: [fn(u64) -> Range<u64>; 3] = [|i| i..i + 2, |i| i..1_000_000 - i, |i| 0..i + 1];
    for live_range in shapes {
        let blocks: Vec<_> = (0..count).map(|i| Block::new(live_range(i), 64, 64)).collect();
        let packing = pack(&blocks, None, &mut Work::new(0)).unwrap();
        assert_eq!(packing.height, packing.lower_bound);
    }
}

#[test]
fn impossible_pins_are_named() {
    let pinned = |live_range, at| Block {
        pin: Some(at),
        ..Block::new(live_range, 8, 4)
    };
    let error = |blocks: &[Block]| pack(blocks, None, &mut Work::new(0)).err();
    assert_eq!(error(&[pinned(0..2, 1 << 62)]), Some(PackError::TooLarge));
    assert_eq!(
        error(&[pinned(0..2, 0), pinned(0..2, 10)]),
        Some(PackError::Misaligned(1))
    );
    assert_eq!(
        error(&[pinned(1..3, 4), pinned(0..2, 12), pinned(0..2, 0)]),
        Some(PackError::Overlap(0, 2))
    );
    assert_eq!(error(&[pinned(0..2, 0), pinned(2..3, 4), pinned(0..2, 8)]), None);
}
