//! The cheapest way to keep every step at or below a level.
//!
//! Each step above the level must lie in the span of an offer that keeps to it, and no two spans may overlap. That is a
//! shortest path from the first step to the last, over single steps that are low enough, which are free, and spans.

use std::ops::Range;

/// What one way of lowering some steps comes to, when it is asked for a level.
#[derive(Clone)]
pub(super) struct Offer<T> {
    pub span: Range<usize>,
    /// The highest level that is left in the span.
    pub level: u64,
    pub cost: f64,
    pub means: T,
}

pub(super) struct Cover<T> {
    /// The highest level that is left.
    pub level: u64,
    pub cost: f64,
    /// From the last to the first.
    pub means: Vec<T>,
}

/// The cheapest cover by offers that are sorted by their ends, or else the furthest step that one could get to.
pub(super) fn cheapest<T: Clone>(levels: &[u64], offers: &[Offer<T>], limit: u64) -> Result<Cover<T>, usize> {
    // For each count of steps, the least cost of covering them, and the offer that ends there in that cover.
    let mut costs = vec![f64::INFINITY; levels.len() + 1];
    let mut last_offers = vec![None; levels.len() + 1];
    costs[0] = 0.0;
    let mut offers = offers.iter().peekable();
    for end in 1..=levels.len() {
        if levels[end - 1] <= limit {
            costs[end] = costs[end - 1];
        }
        while let Some(offer) = offers.next_if(|offer| offer.span.end == end) {
            let cost = costs[offer.span.start] + offer.cost;
            if offer.level <= limit && cost < costs[end] {
                costs[end] = cost;
                last_offers[end] = Some(offer);
            }
        }
    }

    let mut end = costs.iter().rposition(|cost| cost.is_finite()).unwrap_or(0);
    if end < levels.len() {
        return Err(end);
    }
    let mut cover = Cover {
        level: 0,
        cost: costs[end],
        means: Vec::new(),
    };
    while end > 0 {
        if let Some(offer) = last_offers[end] {
            cover.level = cover.level.max(offer.level);
            cover.means.push(offer.means.clone());
            end = offer.span.start;
        } else {
            end -= 1;
            cover.level = cover.level.max(levels[end]);
        }
    }
    Ok(cover)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn offer(span: Range<usize>, level: u64, cost: f64, means: char) -> Offer<char> {
        Offer {
            span,
            level,
            cost,
            means,
        }
    }

    #[test]
    fn takes_the_cheapest_spans_that_do_not_overlap() {
        let levels = [1, 9, 9, 4, 8, 1];
        let offers = [
            offer(1..3, 5, 2.0, 'a'),
            offer(2..5, 3, 0.5, 'b'),
            offer(4..5, 2, 2.0, 'c'),
            offer(0..6, 3, 5.0, 'd'),
        ];
        let cover = |limit| cheapest(&levels, &offers, limit).map(|cover| (cover.level, cover.cost, cover.means));
        assert_eq!(cover(9), Ok((9, 0.0, vec![])));
        assert_eq!(cover(8), Ok((8, 2.0, vec!['a'])));
        assert_eq!(cover(7), Ok((5, 4.0, vec!['c', 'a'])));
        assert_eq!(cover(4), Ok((3, 5.0, vec!['d'])));
        assert_eq!(cover(2), Err(1));
    }
}
