//! Stable sorts for lists whose sorting takes no time to speak of.
//!
//! The standard library compiles its whole sort again for each comparison, at 2 kB of the npm package each. These
//! share one copy, and pay an indirect call for each comparison.

use std::cmp::Ordering;

pub(crate) trait Order<T> {
    /// As `sort_by`.
    fn order_by(&mut self, compare: impl Fn(&T, &T) -> Ordering);

    /// As `sort_by_key`.
    fn order_by_key<Key: Ord>(&mut self, key: impl Fn(&T) -> Key) {
        self.order_by(|a, b| key(a).cmp(&key(b)));
    }
}

impl<T> Order<T> for [T] {
    fn order_by(&mut self, compare: impl Fn(&T, &T) -> Ordering) {
        let partners = sorting_swaps(self.len(), &|a, b| compare(&self[a], &self[b]));
        partners.into_iter().enumerate().for_each(|(place, partner)| self.swap(place, partner));
    }
}

/// For each place in turn, the one to swap it with.
#[inline(never)]
fn sorting_swaps(len: usize, compare: &dyn Fn(usize, usize) -> Ordering) -> Vec<usize> {
    let mut sources = Vec::from_iter(0..len);
    sources.sort_by(|&a, &b| compare(a, b));
    for place in 0..len {
        // An item that stood in an earlier place has been swapped away from there.
        while sources[place] < place {
            sources[place] = sources[sources[place]];
        }
    }
    sources
}

#[cfg(test)]
mod tests {
    use super::Order;

    #[test]
    fn the_order_is_that_of_the_standard_stable_sort() {
        for len in 0..200 {
            let mut got = Vec::from_iter((0..len).map(|at| ((at * at * 31 + len) % 17, at)));
            let mut want = got.clone();
            got.order_by_key(|item| item.0);
            want.sort_by_key(|item| item.0);
            assert_eq!(got, want);
        }
    }
}
