//! The order in which a list of kernels runs. The body of a loop stands in it once, between two edges.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Edge {
    /// With the number of iterations.
    Begin(usize),
    End,
}

/// For each entry of a list, the edge that it is.
#[derive(Clone, Default)]
pub(crate) struct Schedule(Vec<Option<Edge>>);

impl FromIterator<Option<Edge>> for Schedule {
    fn from_iter<T: IntoIterator<Item = Option<Edge>>>(edges: T) -> Self {
        Self(edges.into_iter().collect())
    }
}

impl Schedule {
    /// The indices of the entries as they run, edges included, when the whole list runs `times` times.
    pub fn order(&self, mut times: usize) -> impl Iterator<Item = usize> {
        // For each loop that has begun: where, and the iterations that are left.
        let mut open: Vec<(usize, usize)> = Vec::new();
        let mut next = self.0.len();
        std::iter::from_fn(move || {
            if next == self.0.len() {
                times = times.checked_sub(1)?;
                next = 0;
            }
            let index = next;
            let edge = *self.0.get(index)?;
            next += 1;
            match (edge, open.last_mut()) {
                (Some(Edge::Begin(count)), _) => open.push((index, count)),
                (Some(Edge::End), Some((begin, left @ 2..))) => {
                    *left -= 1;
                    next = *begin + 1;
                }
                (Some(Edge::End), _) => drop(open.pop()),
                (None, _) => {}
            }
            Some(index)
        })
    }

    /// How often each entry runs.
    pub fn repeats(&self) -> Vec<usize> {
        let mut repeats = vec![1; self.0.len()];
        for (kernels, count) in self.loops() {
            repeats[kernels].iter_mut().for_each(|repeats| *repeats *= count);
        }
        repeats
    }

    /// The entries of each loop with its edges, and its iterations. Inner loops come first.
    pub fn loops(&self) -> Vec<(std::ops::Range<usize>, usize)> {
        let mut open = Vec::new();
        let mut loops = Vec::new();
        for (index, edge) in self.0.iter().enumerate() {
            match edge {
                Some(Edge::Begin(count)) => open.push((index, *count)),
                Some(Edge::End) => loops.extend(open.pop().map(|(begin, count)| (begin..index + 1, count))),
                None => {}
            }
        }
        loops
    }
}

#[cfg(test)]
mod tests {
    use super::Edge::{Begin, End};
    use super::Schedule;

    #[test]
    fn inner_loops_run_whole_in_each_outer_iteration() {
        let schedule = Schedule::from_iter([None, Some(Begin(2)), Some(Begin(3)), None, Some(End), None, Some(End)]);
        let kernels: Vec<_> = schedule.order(2).filter(|index| [0, 3, 5].contains(index)).collect();
        assert_eq!(kernels, [0, 3, 3, 3, 5, 3, 3, 3, 5].repeat(2));
        assert_eq!([0, 3, 5].map(|index| schedule.repeats()[index]), [1, 6, 2]);
        assert_eq!(Schedule::default().order(3).count(), 0);
    }
}
