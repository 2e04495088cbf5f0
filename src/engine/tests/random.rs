//! Seeded random graphs with awkward shapes.

use std::cell::RefCell;
use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

use super::{Device, case_on, cpus, devices, gpu, unfused, weights};
use crate::graph::{Graph, Program, Table, Value, Window};

/// Adds a layer to `x`, a value of four axes. `earlier` is any value before it.
fn layer<'g>(x: Value<'g>, earlier: Value<'g>, [kind, a, b, c]: [usize; 4]) -> Value<'g> {
    let (axis, shape, channels) = (a % 4, x.shape(), x.dim(3));
    let side = 1 + b % x.dim(1).min(x.dim(2)).min(3);
    let stride = 1 + c % 3;
    let window = Window::square([x.dim(1), x.dim(2)], side, stride, c / 3 % side);
    let filter = |depth: usize, filters: usize| weights(x, &[side, side, depth, filters]) / (side * depth) as f64;
    let width = [1, 3, 4, 8, 17][a % 5];
    match kind % 19 {
        0 | 1 => x.conv(filter(channels, width), window, 1),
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
        15 if x.len() < 500 => {
            let input = [1, 2].map(|axis| (shape[axis] - 1) * stride + side);
            x.conv_transpose(filter(width, channels), Window::square(input, side, stride, 0), 1)
        }
        16 => x.warp(x.graph.exact(&[6], vec![0.9, 0.2, -0.3, -0.15, 1.1, 0.4]).broadcast(&[shape[0], 6]), [side, 3]),
        // Wide enough for Winograd's method.
        17 if x.len() < 200 * channels => {
            let wide = x.matmul(weights(x, &[channels, 64])) / channels as f64;
            let window = Window::square([shape[1], shape[2]], 3, 1, 1);
            wide.conv(weights(x, &[3, 3, 64, 64]) / 24.0, window, 1).narrow(3, 0, width)
        }
        _ => x.tanh() + earlier.maximum(&[0, 1, 2, 3]),
    }
}

fn network<'g>(x: Value<'g>, layers: &[[usize; 4]]) -> Value<'g> {
    let mut values = vec![x];
    for &choices in layers {
        values.push(layer(values[values.len() - 1], values[choices[2] % values.len()], choices));
    }
    values[values.len() - 1]
}

/// Calls `check` with an input's shape and the choices for each layer, `cases` times unless the environment says more.
fn for_random_graphs(cases: u32, check: impl Fn(&[usize], &[[usize; 4]])) {
    let asked = std::env::var("PROPTEST_CASES").ok().and_then(|cases| cases.parse().ok());
    let cases = asked.unwrap_or(0).max(cases);
    let config = Config { cases, failure_persistence: None, max_shrink_iters: 64, ..Config::default() };
    let mut runner = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    // Kernels have special forms for a length of 1, so it comes up often.
    let len = |most: usize| prop_oneof![1 => Just(1), 3 => 1..=most];
    let layers = prop::collection::vec(prop::array::uniform4(0..4560usize), 1..9);
    let outcome = runner.run(&([len(2), len(8), len(8), len(9)], layers), |(shape, layers)| {
        check(&shape, &layers);
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn random_graphs_match_the_oracle() {
    let mut devices = devices();
    devices.push(("the GPU, unfused".into(), unfused(gpu(|_| {}))));
    for_random_graphs(12, |shape, layers| {
        case_on(&devices, 1e-4, "a random graph", &[shape], |x| network(x[0], layers));
    });
}

/// The CPU path compiles quickly, and so gets many more.
#[test]
fn random_graphs_reach_every_cpu_kernel() {
    let devices = cpus();
    let reached = RefCell::new(BTreeSet::new());
    for_random_graphs(400, |shape, layers| {
        case_on(&devices, 1e-4, "a random graph", &[shape], |x| network(x[0], layers));
        let graph = Graph::new();
        let mut program = Program::new(&graph);
        let x = program.zeros(shape);
        let y = network(x, layers);
        program.output(crate::autodiff::backward(y, y, &[x])[0].unwrap());
        let plan = crate::engine::compile::plan(&program, &Device::cpu()).unwrap().0;
        reached.borrow_mut().extend(crate::cpu::routine_names(&plan, crate::cpu::Vectors::best()));
    });
    let reached = Vec::from_iter(reached.take()).join(" ");
    let products = ["Blocked", "MatVec", "Depthwise", "Transformed"];
    let others = ["Nothing", "Fold", "Pool", "Unpool", "Reduce", "Rows", "Concat", "Resample", "Warp"];
    for job in products.into_iter().chain(others) {
        assert!(reached.contains(&format!("::{job}")), "{job} is not among {reached}");
    }
}

/// The backward pass of a stride is a product for each phase, of which some have no tap and some one pixel.
#[test]
fn every_stride_phase_matches_the_oracle() {
    let cpus = cpus();
    let all = devices();
    let windows =
        (1..=3).flat_map(|stride| (1..=4).flat_map(move |side| (0..side).map(move |pad| (stride, side, pad))));
    let mut count = 0;
    for (stride, side, padding) in windows {
        for (input, dilation) in [([1, 1], 1), ([3, 2], 1), ([4, 4], 1), ([5, 7], 1), ([7, 5], 2), ([7, 8], 3)] {
            let reach = Window::square(input, (side - 1) * dilation + 1, stride, padding);
            let window = Window { size: [side; 2], dilation: [dilation; 2], ..reach };
            for (batch, groups) in [(1, 1), (2, 1), (1, 2), (1, 6)].into_iter().filter(|_| !reach.output.contains(&0)) {
                count += 1;
                let devices = if count % 37 == 0 { &all } else { &cpus };
                let name = format!("{window:?}, batch {batch}, {groups} groups");
                case_on(devices, 2e-5, &name, &[&[batch, input[0], input[1], 6]], |x| {
                    x[0].conv(weights(x[0], &[side, side, 6 / groups, 6]), window, groups)
                });
            }
        }
    }
}
