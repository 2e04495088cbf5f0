//! Checks every back end against the oracle, and the oracle's gradients against finite differences.

mod attention;
mod bands;
mod cpu;
mod functions;
mod growth;
mod indexing;
mod kernels;
mod large;
mod loops;
mod random;
mod rewrites;
mod second;
mod shapes;
mod state;
mod steps;
mod trust;

use super::device::Processor;
use super::{Device, Machine, Precision, compile};
use crate::autodiff::backward;
use crate::cpu::Vectors;
use crate::gpu::{Gpu, Policy, Profile};
use crate::graph::{Graph, Program, Value};
use crate::host::BlockOn;
use crate::reference::{self, evaluate};
use crate::tensor::Tensor;

/// Seeded numbers between −1 and 1.
fn noise(shape: &[usize], seed: usize) -> Tensor {
    let values = (0..shape.iter().product::<usize>()).map(|i| 2.0 * reference::random(seed as f32, i as f32) - 1.0);
    Tensor::new(shape, values.collect::<Vec<_>>()).unwrap()
}

fn weights<'g>(like: Value<'g>, shape: &[usize]) -> Value<'g> {
    like.graph.constant(&noise(shape, 77 + like.id))
}

fn wide(tensor: &Tensor) -> Vec<f64> {
    tensor.data().iter().map(|&value| value.into()).collect()
}

/// The adapter, with its profile changed. It has no bands, which would take the place of most kernels in a small case.
fn gpu(change: impl FnOnce(&mut Profile)) -> Device {
    changed_gpu(|gpu| change(&mut gpu.profile))
}

fn changed_gpu(change: impl FnOnce(&mut Gpu)) -> Device {
    // A device for each test, because a software driver compiles one shader at a time on each.
    let mut gpu = Gpu::open().block_on().unwrap();
    gpu.profile.cache = None;
    gpu.profile.winners = Default::default();
    gpu.profile.bands = false;
    // Each case then also shows that the check raises no false alarm.
    gpu.profile.check = Policy::Always;
    change(&mut gpu);
    Device::new(gpu.into())
}

fn banded_gpu() -> Device {
    gpu(|profile| (profile.software, profile.bands) = (false, true))
}

/// The adapter, as a GPU that takes every liberty with its arithmetic.
fn careless_gpu() -> Device {
    changed_gpu(|gpu| {
        gpu.profile.software = false;
        gpu.faults.careless = true;
    })
}

/// `device` in half precision. An adapter without it fails the test, which would otherwise pass in single precision,
/// unless its features were turned off on purpose: then there is no such device.
fn in_halves(device: Device) -> Option<Device> {
    let device = device.with_precision(Precision::F16);
    let has_halves = device.precision() == Precision::F16;
    assert!(has_halves || std::env::var_os("BACKDRIVE_DEFAULT_LIMITS").is_some(), "{} lacks f16", device.name());
    has_halves.then_some(device)
}

fn unfused(mut device: Device) -> Device {
    device.fuse = false;
    device
}

/// Each way of running a plan on the CPU, by name.
fn cpus() -> Vec<(String, Device)> {
    let fused = Vectors::all().into_iter().map(|vectors| (vectors.name().into(), Device::new(Processor::Cpu(vectors))));
    fused.chain([("the CPU, unfused".into(), unfused(Device::cpu()))]).collect()
}

/// Each way of running a plan, by name.
fn devices() -> Vec<(String, Device)> {
    // `scripts/sanitize` watches only the host's memory.
    if std::env::var_os("BACKDRIVE_SANITIZING").is_some() {
        return cpus();
    }
    let modest_hardware = |profile: &mut Profile| {
        profile.software = false;
        profile.bindings = 8;
        profile.may_use_fxc = true;
    };
    let gpus = [
        ("the GPU, in the shapes for software", gpu(|profile| profile.software = true)),
        ("the GPU, in the shapes for hardware", gpu(modest_hardware)),
        ("the GPU, with bands", banded_gpu()),
    ];
    cpus().into_iter().chain(gpus.map(|(name, device)| (name.into(), device))).collect()
}

/// The relative L2 error, which is NaN if anything is.
fn distance(got: &[f64], want: &[f64]) -> f64 {
    assert_eq!(got.len(), want.len());
    let norm = |values: &mut dyn Iterator<Item = f64>| values.map(|value| value * value).sum::<f64>().sqrt();
    norm(&mut got.iter().zip(want).map(|(a, b)| if a == b { 0.0 } else { a - b }))
        / norm(&mut want.iter().copied().filter(|x| x.is_finite())).max(1e-30)
}

/// Runs `results` of `inputs` on each device, and compares them with the oracle's.
fn compare<'g>(
    name: &str,
    inputs: &[(Value<'g>, Tensor)],
    results: &[Value<'g>],
    devices: &[(String, Device)],
    tolerance: f64,
) {
    let given: Vec<_> = inputs.iter().map(|(input, tensor)| (*input, wide(tensor))).collect();
    let expected = evaluate(results, &given).unwrap();
    let mut program = Program::new(results[0].graph);
    program.inputs = inputs.iter().map(|(input, tensor)| (input.id, Some(tensor.clone()))).collect();
    let ports: Vec<_> = results.iter().map(|&result| program.output(result)).collect();
    let mut in_doubles = Machine::compile(&program, &Device::cpu().with_precision(Precision::F64)).block_on().unwrap();
    in_doubles.run(2).block_on().unwrap();
    for (index, (&port, want)) in ports.iter().zip(&expected).enumerate() {
        let error = distance(&in_doubles.read(port).block_on().unwrap().to_f64(), want);
        assert!(error <= 1e-12, "{name} in float64: result {index} is off by {error:.1e}");
    }
    for (label, device) in devices {
        let device = &mut device.clone();
        device.poisons = true;
        if let Processor::Gpu(gpu) = &device.processor {
            crate::gpu::translate_all(&compile::plan(&program, device).unwrap().0, &gpu.profile);
        }
        if device.precision() == Precision::F16 {
            let files = Machine::describe(&program, device).unwrap();
            assert!(files.iter().any(|file| file.1.contains("enable f16;")), "{name} on {label} has no halves");
        }
        let mut machine =
            Machine::compile(&program, device).block_on().unwrap_or_else(|error| panic!("{name} on {label}: {error}"));
        // The second step finds the first one's leavings in the scratch memory.
        machine.run(2).block_on().unwrap();
        for (index, (&port, want)) in ports.iter().zip(&expected).enumerate() {
            let error = distance(&wide(&machine.read(port).block_on().unwrap()), want);
            assert!(
                error <= tolerance,
                "{name} on {label}: result {index} is off by {error:.1e}\n{}",
                compile::plan(&program, device).unwrap().0
            );
        }
    }
}

/// Checks `build` and its gradient for each input, and on the oracle its second derivative and its forward mode.
fn case(name: &str, shapes: &[&[usize]], build: impl for<'g> Fn(&[Value<'g>]) -> Value<'g>) {
    case_on(&devices(), 2e-5, name, shapes, build);
}

fn case_on(
    devices: &[(String, Device)],
    tolerance: f64,
    name: &str,
    shapes: &[&[usize]],
    build: impl for<'g> Fn(&[Value<'g>]) -> Value<'g>,
) {
    let graph = Graph::new();
    let x: Vec<_> = shapes.iter().map(|shape| graph.input(shape)).collect();
    let y = build(&x);
    let seed = graph.input(&y.shape());
    let slopes: Vec<_> = backward(y, seed, &x)
        .into_iter()
        .zip(&x)
        .map(|(slope, x)| slope.unwrap_or(graph.full(&x.shape(), 0.0)))
        .collect();
    graph.check().unwrap_or_else(|error| panic!("{name}: {error}"));
    let inputs: Vec<_> =
        x.iter().chain([&seed]).enumerate().map(|(i, &input)| (input, noise(&input.shape(), i))).collect();

    // One random direction through all inputs tests every element of the gradient at once.
    let directions: Vec<_> = x.iter().map(|x| wide(&noise(&x.shape(), 1000 + x.id))).collect();
    let at = |step: f64, roots: &[Value]| {
        let mut given: Vec<_> = inputs.iter().map(|(input, tensor)| (*input, wide(tensor))).collect();
        for ((_, values), direction) in given.iter_mut().zip(&directions) {
            values.iter_mut().zip(direction).for_each(|(value, direction)| *value += step * direction);
        }
        evaluate(roots, &given).unwrap()
    };
    let [above, below] = [1e-8, -1e-8].map(|step| at(step, &[y * seed]).remove(0));
    let rounding = 1e-5 + 1e-6 * above.iter().fold(0.0, |top, value| value.abs().max(top));
    let numeric = above.iter().zip(below).map(|(above, below)| (above - below) / 2e-8).sum::<f64>();
    let terms: Vec<f64> = at(0.0, &slopes).concat().iter().zip(directions.concat()).map(|(a, b)| a * b).collect();
    let (exact, scale) = (terms.iter().sum::<f64>(), terms.iter().map(|term| term * term).sum::<f64>().sqrt());
    assert!(
        (exact - numeric).abs() <= 1e-4 * scale + rounding,
        "{name}: the gradient gives {exact}, finite differences {numeric}"
    );

    second::Derivatives::of(y, &inputs).check(name);

    compare(name, &inputs, &[&[y], &slopes[..]].concat(), devices, tolerance);
}
