//! Goals, update rules, batches and checkpoints, through the library.

mod batches;
mod checkpoints;
mod goals;
mod rules;
mod runs;
mod samples;

use std::sync::LazyLock;

use backdrive::{Device, Error, Model, ModelBuilder, Result, Tensor};

fn devices() -> &'static [Device] {
    static DEVICES: LazyLock<Vec<Device>> = LazyLock::new(|| vec![Device::cpu(), Device::gpu().unwrap()]);
    &DEVICES
}

/// A model whose input `x`, with samples of this shape, gives `y = relu(x)`. Goals supply the rest.
fn plain(shape: &[usize]) -> Model {
    let net = ModelBuilder::new("plain");
    net.input("x", shape).relu().output("y");
    net.build().unwrap()
}

fn digit_model() -> Model {
    Model::from_bytes(include_bytes!("../../assets/digits.onnx")).unwrap()
}

/// The first `count` digits, on paper that is uneven enough to leave no ties in a pool.
fn digits(count: usize) -> Tensor {
    let bytes = include_bytes!("../../assets/digits.u8")[..count * 784].iter().enumerate();
    let pixels = bytes.map(|(i, &byte)| f32::from(byte) / 300.0 + (i * i % 97) as f32 / 1000.0);
    tensor(&[count, 28, 28, 1], &pixels.collect::<Vec<_>>())
}

fn tensor(shape: &[usize], values: &[f32]) -> Tensor {
    Tensor::new(shape, values).unwrap()
}

#[track_caller]
fn assert_close(got: &[f32], want: &[f32], tolerance: f32) {
    assert_eq!(got.len(), want.len());
    for (at, (got, want)) in got.iter().zip(want).enumerate() {
        assert!((got - want).abs() <= tolerance * want.abs().max(1.0), "element {at} is {got}, not {want}");
    }
}

/// The error of `result`, which must hold each of `words`.
#[track_caller]
pub fn refusal<T>(result: Result<T>, words: &[&str]) -> Error {
    let error = result.err().unwrap_or_else(|| panic!("no refusal with {words:?}"));
    assert!(words.iter().all(|word| error.to_string().contains(word)), "{words:?} are not all in: {error}");
    error
}
