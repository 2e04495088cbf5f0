//! Winograd's minimal filtering for 3×3 convolutions (Lavin and Gray, 2016).
//!
//! A tile of `m × m` results is `Aᵀ [(G g Gᵀ) ⊙ (Bᵀ d B)] A`, for a filter `g` and the `(m + 2)²` pixels `d` under
//! the tile. Summed over channels, that is one matrix product for each of the `(m + 2)²` points: 4 times fewer
//! multiplications than the direct method for m = 4, and 2.25 times fewer for m = 2.

use super::product::{Left, Patches, Product, Source};
use crate::host::Pool;

const G2: [[f32; 3]; 4] = [[1.0, 0.0, 0.0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0.0, 0.0, 1.0]];
const G4: [[f32; 3]; 6] = [
    [1.0 / 4.0, 0.0, 0.0],
    [-1.0 / 6.0, -1.0 / 6.0, -1.0 / 6.0],
    [-1.0 / 6.0, 1.0 / 6.0, -1.0 / 6.0],
    [1.0 / 24.0, 1.0 / 12.0, 1.0 / 6.0],
    [1.0 / 24.0, -1.0 / 12.0, 1.0 / 6.0],
    [0.0, 0.0, 1.0],
];

#[derive(Clone, Copy, Debug)]
pub(crate) struct Winograd {
    /// The side of a tile of results: 2 or 4.
    pub side: usize,
    /// With steps of +1, whatever the product's were.
    pub patches: Patches,
    /// Tiles down and across one picture, and in all.
    pub grid: [usize; 2],
    pub tiles: usize,
    /// Whether the product's taps run backwards, as they do in a backward pass.
    pub flipped: bool,
}

impl Winograd {
    /// `None` unless the product is a whole, dense 3×3 convolution of stride 1.
    pub fn new(product: &Product, side: usize) -> Option<Self> {
        let (Left::Patches(mut patches), Source::Frozen(_)) = (product.left.clone(), &product.source) else {
            return None;
        };
        let flipped = patches.step == [-1; 2];
        let fills = product.out.offset == 0 && product.out.rows.0 == [(product.rows, product.columns as isize)];
        if !(fills
            && product.batch == 1
            && (patches.taps, patches.stride) == ([3; 2], [1; 2])
            && (flipped || patches.step == [1; 2]))
        {
            return None;
        }
        if flipped {
            (patches.origin, patches.step) = (patches.origin.map(|origin| origin - 2), [1; 2]);
        }
        let grid = patches.grid.map(|len| len.div_ceil(side));
        let tiles = product.rows / (patches.grid[0] * patches.grid[1]) * grid[0] * grid[1];
        Some(Self { side, patches, grid, tiles, flipped })
    }

    pub fn points(&self) -> usize {
        (self.side + 2).pow(2)
    }

    /// Fills `blocks[panel · points + point]`, each `[depth][width]`, with the transformed weights `G g Gᵀ`.
    pub fn pack(&self, product: &Product, data: &[f32], width: usize, blocks: &mut [&mut [f32]]) {
        let g: &[[f32; 3]] = if self.side == 2 { &G2 } else { &G4 };
        let (right, channels) = (&product.right, self.patches.channels);
        Pool::current().map(blocks.chunks_mut(self.points()).enumerate(), |(panel, blocks)| {
            let filled = width.min(product.columns - panel * width);
            let (mut taps, mut half) = (vec![0.0; 9 * filled], vec![0.0; 3 * filled]);
            let combine = |to: &mut [f32], from: &[f32], [a, b, c]: [f32; 3]| {
                let ((x, y), z) = (from[..2 * to.len()].split_at(to.len()), &from[2 * to.len()..]);
                to.iter_mut().zip(x).zip(y).zip(z).for_each(|(((to, x), y), z)| *to = a * x + b * y + c * z);
            };
            for channel in 0..channels {
                for (tap, row) in taps.chunks_exact_mut(filled).enumerate() {
                    let start = right.row(0, if self.flipped { 8 - tap } else { tap } * channels + channel);
                    for (n, weight) in row.iter_mut().enumerate() {
                        *weight = data[start.wrapping_add_signed((panel * width + n) as isize * right.column_stride)];
                    }
                }
                for (&down, blocks) in g.iter().zip(blocks.chunks_mut(g.len())) {
                    combine(&mut half, &taps, down);
                    for (&across, block) in g.iter().zip(blocks) {
                        combine(&mut block[channel * width..][..filled], &half, across);
                    }
                }
            }
        });
    }
}
