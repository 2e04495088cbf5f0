//! The sparse matrix of a `Resample`.

/// Says, for each position of a new axis, which positions of the old one are summed, and with what weights.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Table {
    /// The length of the old axis.
    pub sources: usize,
    /// Row `i` is `terms[starts[i]..starts[i + 1]]`.
    pub starts: Vec<u32>,
    pub terms: Vec<(u32, f32)>,
}

impl Table {
    /// Builds the table from rows of `(source, weight)`.
    pub fn new<Row: IntoIterator<Item = (usize, f64)>>(sources: usize, rows: impl IntoIterator<Item = Row>) -> Self {
        let (mut starts, mut terms) = (vec![0], Vec::new());
        for row in rows {
            let row = row.into_iter().filter(|&(_, weight)| weight != 0.0);
            terms.extend(row.map(|(source, weight)| (source.try_into().unwrap_or(u32::MAX), weight as f32)));
            starts.push(terms.len() as u32);
        }
        Self { sources, starts, terms }
    }

    /// Copies one source to each position; `None` gives 0.
    pub fn gather(sources: usize, picks: impl IntoIterator<Item = Option<usize>>) -> Self {
        Self::new(sources, picks.into_iter().map(|pick| pick.map(|source| (source, 1.0))))
    }

    /// The length of the new axis.
    pub fn rows(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn row(&self, index: usize) -> &[(u32, f32)] {
        &self.terms[self.starts[index] as usize..self.starts[index + 1] as usize]
    }

    /// The adjoint map.
    pub fn transposed(&self) -> Self {
        let mut rows = vec![Vec::new(); self.sources];
        for index in 0..self.rows() {
            for &(source, weight) in self.row(index) {
                rows[source as usize].push((index, weight.into()));
            }
        }
        Self::new(self.rows(), rows)
    }
}
