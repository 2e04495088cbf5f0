//! Seeded random graphs with awkward shapes.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

use super::{Device, case_on, devices, gpu, weights};
use crate::graph::{Table, Value, Window};

/// Adds a layer to `x`, a value of four axes. `earlier` is any value before it.
fn layer<'g>(x: Value<'g>, earlier: Value<'g>, [kind, a, b, c]: [usize; 4]) -> Value<'g> {
    let (axis, shape, channels) = (a % 4, x.shape(), x.dim(3));
    let side = 1 + b % x.dim(1).min(x.dim(2)).min(3);
    let window = Window::square([x.dim(1), x.dim(2)], side, 1 + c % 2, c / 2 % side);
    let filter = |depth: usize, filters: usize| weights(x, &[side, side, depth, filters]) / (side * depth) as f64;
    match kind % 16 {
        0 | 1 => x.conv(filter(channels, [1, 3, 4, 8, 17][a % 5]), window, 1),
        2 => x.conv(filter(1, channels), window, channels),
        3 => x.max_pool(window),
        4 => x.matmul(weights(x, &[channels, 1 + b % 9])),
        5 => x.move_axis(axis, b % 4),
        6 => x.reshape(&[shape[0], shape[1] * shape[2], 1, channels]),
        7 => x.slice(axis, shape[axis] - 1, -(1 + b as isize % 2), shape[axis].div_ceil(2)),
        8 => x.graph.concat(&[x, x.sin()], axis),
        9 => x - x.mean(&[axis, b % 4]) * 0.5,
        10 => (x + weights(x, &[channels])).relu() + x * 0.1,
        11 => x * weights(x, &[shape[1], 1, 1]),
        12 => x.softmax(axis) + x,
        13 => {
            x.resample(axis, Table::gather(shape[axis], (0..3).map(|i| (i != b % 4).then_some((c + i) % shape[axis]))))
        }
        14 if earlier.shape() == shape => x * earlier.tanh() + earlier,
        _ => x.tanh() + earlier.maximum(&[0, 1, 2, 3]),
    }
}

#[test]
fn random_graphs_match_the_oracle() {
    let cases = std::env::var("PROPTEST_CASES").ok().and_then(|cases| cases.parse().ok()).unwrap_or(12);
    let config = Config { cases, failure_persistence: None, max_shrink_iters: 64, ..Config::default() };
    let mut runner = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let shapes = [1..3usize, 1..9, 1..9, 1..10];
    let layers = prop::collection::vec(prop::array::uniform4(0..240usize), 1..9);
    let mut devices = devices();
    devices.push(("the GPU, unfused".into(), Device { fuse: false, ..gpu(|_| {}) }));
    let outcome = runner.run(&(shapes, layers), |(shape, layers)| {
        case_on(&devices, 1e-4, "a random graph", &[&shape], |x| {
            let mut values = vec![x[0]];
            for &choices in &layers {
                values.push(layer(values[values.len() - 1], values[choices[2] % values.len()], choices));
            }
            values[values.len() - 1]
        });
        Ok(())
    });
    outcome.unwrap();
}
