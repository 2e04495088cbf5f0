//! One tiny job of each kind that keeps a checkpoint. The checkpoint fuzzer resumes them too.
//!
//! The stored checkpoints belong to exactly these jobs, so add new ones rather than change these.

use backdrive::attack::{Attack, Norm};
use backdrive::dream::Dream;
use backdrive::style::Style;
use backdrive::{Adam, Device, Lbfgs, Model, ModelBuilder, Monitor, Optimizer, Result, Sliding, Tensor};

/// Gives the numbers that the job made.
pub type Job = fn(&mut Monitor) -> Result<Vec<f32>>;

pub const JOBS: [(&str, Job); 5] = [
    ("adam", |monitor| optimize(Adam::new(0.05).into(), monitor)),
    ("lbfgs", |monitor| optimize(Lbfgs::new(0.05).history(2).into(), monitor)),
    ("attack", attack),
    ("dream", dream),
    ("style", style),
];

/// Sixteenths, which every platform holds exactly.
fn numbers(len: usize, stride: usize) -> Vec<f32> {
    (0..len).map(|i| ((i * i + i * stride) % 17) as f32 / 16.0).collect()
}

fn model() -> Result<Model> {
    let net = ModelBuilder::new("tiny");
    let weights: Vec<f32> = numbers(81, 5).iter().map(|weight| weight - 0.5).collect();
    let convolved = net.input("x", [3, 8, 8]).conv2d([3, 3, 3, 3], &weights, &[0.25; 3], Sliding::new());
    convolved.relu().named("features").global_average_pool().output("y");
    net.build()
}

fn optimize(optimizer: Optimizer, monitor: &mut Monitor) -> Result<Vec<f32>> {
    let job = model()?.minimize("cross_entropy(y, 1)").input("x", Tensor::new([1, 3, 8, 8], numbers(192, 3))?);
    Ok(job.bounds("x", 0.0..=1.0).optimizer(optimizer).steps(4).run_with(&Device::cpu(), monitor)?.losses)
}

fn attack(monitor: &mut Monitor) -> Result<Vec<f32>> {
    let job = Attack::new(&model()?, Norm::Linf, [0.0, 0.5]).input("x", Tensor::new([3, 3, 8, 8], numbers(576, 3))?);
    let attacked = job.steps(4).run_with(&Device::cpu(), monitor)?;
    Ok(attacked.results().iter().map(|result| result.robust_correct as f32).collect())
}

fn dream(monitor: &mut Monitor) -> Result<Vec<f32>> {
    let job = Dream::new(&model()?, "features").channels([1]).size(8).steps(4);
    Ok(job.run_with(&Device::cpu(), monitor)?.losses)
}

fn style(monitor: &mut Monitor) -> Result<Vec<f32>> {
    let [content, style] = [3, 7].map(|stride| Tensor::new([8, 8, 3], numbers(192, stride)));
    let job = Style::new(&model()?, content?).style(style?, 1.0).style_layers(["features"]);
    let job = job.content_layers(["features"]).optimizer(Adam::new(0.02)).steps(4);
    Ok(job.run_with(&Device::cpu(), monitor)?.losses)
}
