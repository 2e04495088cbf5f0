//! What a plan takes must grow no faster than its job.

use std::collections::HashSet;

use super::kernels::conv;
use super::{case, gpu, noise};
use crate::autodiff::backward;
use crate::engine::{Device, Machine};
use crate::graph::{Graph, Program, Value, Window};

/// A recurrent layer over all but the last position of `[1, steps + 1, width]`, as an exporter unrolls it.
fn unrolled(x: Value) -> Value {
    let width = x.dim(2);
    let weights = x.graph.constant(&noise(&[width, width], 5)) * 0.1;
    let step = |state, t| (x.narrow(1, t, 1).reshape(&[1, width]) + state).matmul(weights).tanh();
    (0..x.dim(1) - 1).fold(x.graph.full(&[1, width], 0.5), step)
}

fn gradient<'g>(graph: &'g Graph, shape: &[usize], build: impl Fn(Value<'g>) -> Value<'g>) -> Program<'g> {
    let mut program = Program::new(graph);
    let x = program.zeros(shape);
    program.output(backward(build(x), graph.scalar(1.0), &[x])[0].unwrap());
    program
}

fn gpus() -> [Device; 2] {
    [true, false].map(|software| gpu(|profile| profile.software = software))
}

#[test]
fn an_unrolled_loop_matches_the_oracle() {
    case("more steps than get shaders of their own", &[&[1, 12, 20]], |x| unrolled(x[0]));
    case("overlapping windows", &[&[2, 9, 3]], |x| {
        (0..6).map(|t| (x[0].slice(1, t + 2, -1, 3) * t as f64).sin()).reduce(|a, b| a + b).unwrap()
    });
}

#[test]
fn a_step_of_an_unrolled_loop_costs_a_few_rows_and_no_shader() {
    const WIDTH: usize = 64;
    for device in gpus() {
        let [(few_bytes, few_shaders), (bytes, shaders)] = [20, 120].map(|steps| {
            let graph = Graph::new();
            let program = gradient(&graph, &[1, steps + 1, WIDTH], unrolled);
            let files = Machine::describe(&program, &device).unwrap();
            let sources: HashSet<_> = files.iter().map(|(_, text)| text.split_once('\n').unwrap().1).collect();
            (Machine::cost(&program, &device).unwrap().bytes as usize, sources.len())
        });
        let rows_a_step = (bytes - few_bytes) / 100 / (4 * WIDTH);
        assert!(rows_a_step <= 8, "{rows_a_step} rows a step");
        assert!(shaders <= few_shaders + 2, "{few_shaders} shaders, then {shaders}");
    }
}

#[test]
fn a_convolution_that_is_used_again_is_not_packed_again() {
    for (device, groups) in gpus().iter().flat_map(|device| [(device, 1), (device, 64)]) {
        let bytes = |uses: usize, shared: bool| {
            let graph = Graph::new();
            let weights = graph.constant(&noise(&[3, 3, 64 / groups, 64], 1));
            let layer = |x, _| match shared {
                true => Value::conv(x, weights, Window::square([16; 2], 3, 1, 1), groups),
                false => conv(x, 64, [3, 1, 1], groups),
            };
            Machine::cost(&gradient(&graph, &[1, 16, 16, 64], |x| (0..uses).fold(x, layer) * x), device).unwrap().bytes
        };
        assert_eq!(bytes(9, true), bytes(5, true));
        assert!(bytes(9, false) > bytes(5, false));
    }
}
