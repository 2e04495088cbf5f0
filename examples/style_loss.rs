//! Style and content loss on a 1×345×512×3 image, with Keras' Adam at a learning rate of 5.
//!
//! The filters and the two pictures are made up, so that it needs no files. `backdrive style` does this job with
//! VGG19 and tuned settings.

use backdrive::{Adam, Device, Model, ModelBuilder, Result, Sliding, Tensor};

/// The weights are large because Adam's epsilon of 0.1 damps any gradient that is smaller.
const GOAL: &str = "10 * (mse(gram(fine), gram(style_fine)) + mse(gram(coarse), gram(style_coarse))) \
                    + 1000 * mse(coarse, content)";

fn features() -> Result<Model> {
    let filters = |len: usize| (0..len).map(|i| (i as f32).powi(2).sin() * 0.2).collect::<Vec<_>>();
    let (same, halve) = (Sliding::new().padding([1, 1]), Sliding::new().stride([2, 2]));
    let net = ModelBuilder::new("features");
    let image = net.input("image", [345, 512, 3]).transpose(&[0, 3, 1, 2]);
    let fine = image.conv2d([8, 3, 3, 3], &filters(216), &[], same).relu().named("fine");
    fine.max_pool([2, 2], halve).conv2d([16, 8, 3, 3], &filters(1152), &[], same).relu().output("coarse");
    net.build()
}

/// A picture in 0..255 from a function of row, column and channel.
fn picture(shade: fn(f32, f32, f32) -> f32) -> Result<Tensor> {
    let pixel = |i: usize| 127.5 + 127.5 * shade((i / 3 / 512) as f32, (i / 3 % 512) as f32, (i % 3) as f32).sin();
    Tensor::new([1, 345, 512, 3], (0..345 * 512 * 3).map(pixel).collect::<Vec<_>>())
}

/// The loss at each step.
fn transfer(device: &Device, steps: usize) -> Result<Vec<f32>> {
    let model = features()?;
    let rings = picture(|y, x, channel| (y - 172.0).hypot(x - 256.0) / 30.0 + channel)?;
    let stripes = picture(|y, x, channel| (x + 2.0 * y) * 0.9 + 2.0 * channel)?;
    let layers = model.evaluate().tensor("fine").tensor("coarse");
    let content = layers.clone().input("image", rings.clone()).run(device)?;
    let style = layers.input("image", stripes).run(device)?;

    let job = model
        .minimize(GOAL)
        .input("image", rings)
        .input("content", content.get("coarse").unwrap().clone())
        .inputs(style.iter().map(|(layer, values)| (format!("style_{layer}"), values.clone())))
        .bounds("image", 0.0..=255.0)
        .optimizer(Adam::keras(5.0).beta1(0.99).epsilon(0.1));
    Ok(job.steps(steps).run(device)?.losses)
}

fn main() -> Result<()> {
    for (step, loss) in transfer(&Device::auto()?, 100)?.iter().enumerate().step_by(10) {
        println!("step {step:2}: loss {loss:.1}");
    }
    Ok(())
}

#[test]
fn the_loss_falls_alike_on_both_back_ends() -> Result<()> {
    let (cpu, gpu) = (transfer(&Device::cpu(), 8)?, transfer(&Device::gpu()?, 8)?);
    assert!(cpu.is_sorted_by(|a, b| a > b) && cpu[7] < 0.95 * cpu[0], "{cpu:?}");
    assert!(cpu.iter().zip(&gpu).all(|(a, b)| (a - b).abs() < 1e-3 * a), "{cpu:?} but {gpu:?}");
    Ok(())
}
