//! Optimises the input image of a convolutional classifier towards a class.
//!
//! The network is written with the builder, from weights in slices. They are made up here; trained ones work alike.

use backdrive::{Adam, Device, Model, ModelBuilder, Result, Sliding, Tensor};

/// Evenly spread weights, sized so that a layer keeps the scale of its input.
fn weights(outputs: usize, inputs: usize) -> Vec<f32> {
    let spread = |i: usize| ((i as f64).powi(2) * 0.618_034).fract() as f32 - 0.5;
    (0..outputs * inputs).map(|i| spread(i) * (24.0 / inputs as f32).sqrt()).collect()
}

fn classifier() -> Result<Model> {
    let net = ModelBuilder::new("classifier");
    let features = net.input("image", [1, 28, 28]).conv2d([32, 1, 3, 3], &weights(32, 9), &[], Sliding::new()).relu();
    let hidden = features.flatten().dense(&weights(128, 32 * 26 * 26), &[0.0; 128]).relu();
    hidden.dense(&weights(10, 128), &[0.0; 10]).softmax().output("probabilities");
    net.build()
}

/// The probability of class 3 before and after.
fn optimise(device: &Device) -> Result<[f32; 2]> {
    let model = classifier()?;
    let grey = Tensor::full([1, 1, 28, 28], 0.5)?;
    let mut run = model
        .minimize("cross_entropy(probabilities, 3)")
        .input("image", grey.clone())
        .bounds("image", 0.0..=1.0)
        .optimizer(Adam::new(0.02))
        .compile(device)?;
    run.steps(30)?;

    let mut classify = model.evaluate().input("image", grey).compile(device)?;
    let before = classify.run()?;
    classify.set("image", run.read("image")?)?;
    Ok([before, classify.run()?].map(|outputs| outputs.get("probabilities").unwrap().data()[3]))
}

fn main() -> Result<()> {
    let [before, after] = optimise(&Device::auto()?)?;
    println!("the probability of class 3 went from {before:.3} to {after:.3}");
    Ok(())
}

#[test]
fn the_class_wins() -> Result<()> {
    for device in [Device::cpu(), Device::gpu()?] {
        let [before, after] = optimise(&device)?;
        assert!(before < 0.5 && after > 0.95, "{before} to {after} on {}", device.name());
    }
    Ok(())
}
