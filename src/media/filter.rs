//! The resampling filters of Pillow, which torchvision's antialiased resizing shares.

use std::f64::consts::PI;

use crate::graph::Table;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Filter {
    Nearest,
    Box,
    Bilinear,
    Hamming,
    /// Catmull-Rom.
    Bicubic,
    /// With three lobes.
    Lanczos,
}

impl Filter {
    /// Resamples an axis of `from` pixels to `to`.
    pub fn table(self, from: usize, to: usize) -> Table {
        Table::new(from, (0..to).map(|index| self.taps(from, to, index)))
    }

    /// The old pixels that make the new pixel `index`, with their weights.
    pub(super) fn taps(self, from: usize, to: usize, index: usize) -> Vec<(usize, f64)> {
        if from == to {
            return vec![(index, 1.0)];
        }
        if self == Self::Nearest {
            // In float32, as in PyTorch: that decides where a centre falls on the border between two pixels.
            let centre = (index as f32 + 0.5) * (from as f32 / to as f32);
            return vec![((centre as usize).min(from - 1), 1.0)];
        }
        let step = from as f64 / to as f64;
        let centre = (index as f64 + 0.5) * step;
        // The filter widens as it shrinks a picture, so that fine patterns do not alias.
        let spread = step.max(1.0);
        let reach = self.radius() * spread;
        let near = (centre - reach) as usize..from.min((centre + reach) as usize + 1);
        let taps: Vec<_> = near.map(|source| (source, self.weight((source as f64 + 0.5 - centre) / spread))).collect();
        let total: f64 = taps.iter().map(|(_, weight)| weight).sum();
        taps.into_iter().map(|(source, weight)| (source, weight / total)).collect()
    }

    fn radius(self) -> f64 {
        match self {
            Self::Nearest | Self::Box => 0.5,
            Self::Bilinear | Self::Hamming => 1.0,
            Self::Bicubic => 2.0,
            Self::Lanczos => 3.0,
        }
    }

    fn weight(self, offset: f64) -> f64 {
        let x = offset.abs();
        match self {
            // A pixel on the border between two boxes belongs to one of them.
            Self::Nearest | Self::Box => f64::from(-0.5 < offset && offset <= 0.5),
            _ if x >= self.radius() => 0.0,
            Self::Bilinear => 1.0 - x,
            Self::Hamming => sinc(x) * (0.54 + 0.46 * (PI * x).cos()),
            Self::Bicubic if x < 1.0 => (1.5 * x - 2.5) * x * x + 1.0,
            Self::Bicubic => ((-0.5 * x + 2.5) * x - 4.0) * x + 2.0,
            Self::Lanczos => sinc(x) * sinc(x / 3.0),
        }
    }
}

pub(super) fn sinc(x: f64) -> f64 {
    if x == 0.0 { 1.0 } else { (PI * x).sin() / (PI * x) }
}
