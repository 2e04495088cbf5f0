//! The geometry of convolution and pooling.

use super::Table;

/// A window that slides over height and width. Tap `t` at output position `o` reads input position
/// `o·stride + t·dilation − before`, and positions outside the input are padding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Window {
    pub input: [usize; 2],
    pub output: [usize; 2],
    pub size: [usize; 2],
    pub stride: [usize; 2],
    pub dilation: [usize; 2],
    pub before: [usize; 2],
}

impl Window {
    /// A square window with equal padding all round. It has no output if it does not fit.
    pub fn square(input: [usize; 2], size: usize, stride: usize, padding: usize) -> Self {
        let output = input.map(|n| (n + 2 * padding).checked_sub(size).map_or(0, |room| room / stride.max(1) + 1));
        Self { input, output, size: [size; 2], stride: [stride; 2], dilation: [1; 2], before: [padding; 2] }
    }

    pub fn taps(&self) -> usize {
        self.size[0] * self.size[1]
    }

    /// The input position that `tap` reads at output position `at`, unless it is padding.
    pub fn source(&self, axis: usize, at: usize, tap: usize) -> Option<usize> {
        let padded = at * self.stride[axis] + tap * self.dilation[axis];
        padded.checked_sub(self.before[axis]).filter(|&position| position < self.input[axis])
    }

    /// The output position at which `tap` reads input position `at`, if there is one.
    pub fn reader(&self, axis: usize, at: usize, tap: usize) -> Option<usize> {
        let distance = (at + self.before[axis]).checked_sub(tap * self.dilation[axis])?;
        let position = distance / self.stride[axis];
        (position * self.stride[axis] == distance && position < self.output[axis]).then_some(position)
    }

    /// Gathers, along one axis, every tap of every output position.
    pub fn patches(&self, axis: usize) -> Table {
        let size = self.size[axis];
        Table::gather(self.input[axis], (0..self.output[axis] * size).map(|i| self.source(axis, i / size, i % size)))
    }
}
