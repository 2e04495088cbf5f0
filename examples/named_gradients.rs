//! Gets the gradient of one output for each of a model's named inputs.

use backdrive::{Device, Gradients, Model, ModelBuilder, Result, Tensor};

const ANGLES: [(&str, &[f32]); 6] = [
    ("x1_model_input", &[0.381245, 0.364949, -0.951305]),
    ("x2_model_input", &[-0.353246, 0.714179, 0.305495]),
    ("x3_model_input", &[0.238361]),
    ("x4_model_input", &[0.947546, -0.342646, -0.833523, 0.240055, 0.280267, 0.096182]),
    ("x5_model_input", &[0.908803, 0.360973]),
    ("x6_model_input", &[-0.864396, 0.295279, -0.867026, 0.140864, 0.005332, -0.994225]),
];

fn six_inputs(device: &Device) -> Result<Gradients> {
    let model = Model::from_bytes(include_bytes!("../assets/six_inputs.onnx"))?;
    let mut job = model.gradient("sum(prediction)");
    for (name, angles) in ANGLES {
        job = job.input(name, Tensor::new([1, angles.len()], angles)?);
    }
    job.run(device)
}

/// z = x·y at x = 4, y = 2.
fn product(device: &Device) -> Result<Gradients> {
    let net = ModelBuilder::new("product");
    (net.input("x", []) * net.input("y", [])).output("z");
    net.build()?.gradient("z").input("x", 4.0).input("y", 2.0).run(device)
}

fn main() -> Result<()> {
    let device = Device::auto()?;
    for (name, gradient) in six_inputs(&device)?.iter().chain(product(&device)?.iter()) {
        // `None` would mean that the output does not depend on this input.
        println!("{name}: {:?}", gradient.map(Tensor::data));
    }
    Ok(())
}

#[test]
fn the_gradients_are_tensorflows() -> Result<()> {
    let first_slopes = [0.0231854, 0.0061998, 0.0622028, 0.1455298, 0.0373281, -0.0604445];
    for device in [Device::cpu(), Device::gpu()?] {
        let gradients = six_inputs(&device)?;
        for ((name, angles), slope) in ANGLES.into_iter().zip(first_slopes) {
            let gradient = gradients.get(name).unwrap();
            assert_eq!(gradient.shape(), [1, angles.len()]);
            assert!((gradient.data()[0] - slope).abs() < 1e-5, "{name}: {gradient:?}");
        }
        let gradients = product(&device)?;
        assert_eq!(["x", "y"].map(|name| gradients.get(name).unwrap().data()), [[2.0], [4.0]]);
    }
    Ok(())
}
