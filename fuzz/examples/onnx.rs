//! Any bytes as an ONNX model, whose first output is then differentiated and run.
#![no_main]

use backdrive::{Device, Model, Result, Tensor};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = differentiate(bytes);
});

fn differentiate(bytes: &[u8]) -> Result<()> {
    let model = Model::from_bytes(bytes)?;
    let Some(output) = model.outputs().first() else { return Ok(()) };
    let mut job = model.gradient(format!("sum('{}')", output.name()));
    for input in model.inputs() {
        let shape: Vec<usize> = input.shape().unwrap_or_default().iter().map(|len| len.unwrap_or(2)).collect();
        // The array is this program's own, so no limit of the library's covers it.
        if shape.iter().fold(1, |all: usize, &len| all.saturating_mul(len)) > 1 << 14 {
            return Ok(());
        }
        job = job.input(input.name(), Tensor::full(shape, 1.0)?);
    }
    job.run(&Device::cpu().with_max_memory(1 << 24)).map(drop)
}
