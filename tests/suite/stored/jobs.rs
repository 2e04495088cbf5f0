//! One tiny job of each kind that keeps a checkpoint. The checkpoint fuzzer resumes them too.
//!
//! The stored checkpoints belong to exactly these jobs, so add new ones rather than change these.

use backdrive::attack::{Attack, Method, Norm};
use backdrive::dream::Dream;
use backdrive::style::{Start, Style};
use backdrive::{
    Adam, Device, Lbfgs, Model, ModelBuilder, Monitor, Optimization, Optimizer, Preprocess, Result, Sgd, Sign, Sliding,
    Tensor,
};

#[derive(Clone, Copy)]
pub struct Job {
    /// Also the name of its checkpoint.
    pub name: &'static str,
    pub saved: Saved,
    pub task: fn() -> Result<Task>,
}

/// How a job's checkpoint came about. The numbers are those of its progress.
#[derive(Clone, Copy, PartialEq)]
pub enum Saved {
    /// Stopped on the CPU path.
    At(usize),
    /// Stopped with too little memory for all samples at once.
    InBatchesAt(usize),
    /// Stopped on a GPU in half precision.
    InHalfAt(usize),
    /// Run to its end.
    Finished(usize),
}

pub enum Task {
    Optimize(Optimization),
    Attack(Attack),
    Dream(Dream),
    Style(Style),
}

pub struct Made {
    /// The losses and the results or, from an attack, each sample's classes.
    pub numbers: Vec<f32>,
    /// An attack's points.
    pub points: Vec<f32>,
}

const fn job(name: &'static str, saved: Saved, task: fn() -> Result<Task>) -> Job {
    Job { name, saved, task }
}

pub const JOBS: &[Job] = &[
    job("adam", Saved::At(1), || Ok(Task::Optimize(towards_a_class(Adam::new(0.05))?))),
    job("lbfgs", Saved::At(1), || Ok(Task::Optimize(towards_a_class(Lbfgs::new(0.05).history(2))?))),
    job("adam-half", Saved::InHalfAt(2), || Ok(Task::Optimize(towards_a_class(Adam::new(0.05))?))),
    job("adam-best", Saved::At(2), || Ok(Task::Optimize(overshooting()?))),
    job("lbfgs-pair", Saved::At(4), || Ok(Task::Optimize(pair(2)?.optimizer(Lbfgs::new(0.1).history(2)).steps(7)))),
    job("momentum-batches", Saved::InBatchesAt(6), || Ok(Task::Optimize(with_momentum()?))),
    job("sign-onnx", Saved::At(2), sign_on_a_file),
    job("sgd-timm", Saved::At(2), sgd_on_a_folder),
    job("attack", Saved::Finished(3), attack_on_pictures),
    job("attack-auto-linf", Saved::At(90), || attack(Method::Auto, Norm::Linf).map(Task::Attack)),
    job("attack-auto-l2", Saved::At(90), || attack(Method::Auto, Norm::L2).map(Task::Attack)),
    job("attack-fgsm-linf", Saved::At(90), || attack(Method::Fgsm, Norm::Linf).map(Task::Attack)),
    job("attack-fgsm-l2", Saved::At(90), || attack(Method::Fgsm, Norm::L2).map(Task::Attack)),
    job("attack-pgd-linf", Saved::At(90), || attack(Method::Pgd, Norm::Linf).map(Task::Attack)),
    job("attack-pgd-l2", Saved::At(90), || attack(Method::Pgd, Norm::L2).map(Task::Attack)),
    job("attack-apgd-linf", Saved::At(90), || attack(Method::Apgd, Norm::Linf).map(Task::Attack)),
    job("attack-apgd-l2", Saved::At(90), || attack(Method::Apgd, Norm::L2).map(Task::Attack)),
    job("attack-target", Saved::At(90), attack_with_options),
    job("dream", Saved::At(1), || Ok(Task::Dream(dream()?.channels([1]).size(8).steps(4)))),
    job("dream-finished", Saved::Finished(4), || Ok(Task::Dream(dream()?.size(8).steps(4).seed(3)))),
    job("dream-batches", Saved::At(5), || Ok(Task::Dream(dream()?.channels((0..17).map(|i| i % 3)).size(8).steps(3)))),
    job("dream-octaves", Saved::At(5), dream_in_a_photo),
    job("style", Saved::At(1), || Ok(Task::Style(style()?.optimizer(Adam::new(0.02)).steps(4)))),
    job("style-noise", Saved::At(2), style_from_noise),
    job("style-sizes", Saved::At(7), style_at_two_sizes),
];

impl Task {
    pub fn run(&self, device: &Device, monitor: &mut Monitor) -> Result<Made> {
        let mut points = Vec::new();
        let numbers = match self {
            Self::Optimize(job) => {
                let done = job.run_with(device, monitor)?;
                joined(done.losses, done.inputs.iter().map(|(_, input)| input))
            }
            Self::Attack(job) => {
                let done = job.run_with(device, monitor)?;
                points = joined(points, done.adversarial().iter().map(|(_, input)| input));
                let classes = done.verdicts().iter().map(|one| [&[one.label, one.clean], &one.attacked[..]].concat());
                classes.flatten().map(|class| class.map_or(-1.0, |class| class as f32)).collect()
            }
            Self::Dream(job) => {
                let done = job.run_with(device, monitor)?;
                joined(done.losses, &done.pictures)
            }
            Self::Style(job) => {
                let done = job.run_with(device, monitor)?;
                joined(done.losses, [&done.picture])
            }
        };
        Ok(Made { numbers, points })
    }
}

fn joined<'a>(mut numbers: Vec<f32>, arrays: impl IntoIterator<Item = &'a Tensor>) -> Vec<f32> {
    numbers.extend(arrays.into_iter().flat_map(Tensor::data));
    numbers
}

/// Sixteenths, which every platform holds exactly.
fn numbers(len: usize, stride: usize) -> Vec<f32> {
    (0..len).map(|i| ((i * i + i * stride) % 17) as f32 / 16.0).collect()
}

fn array<const RANK: usize>(shape: [usize; RANK], stride: usize) -> Result<Tensor> {
    Tensor::new(shape, numbers(shape.iter().product(), stride))
}

fn weights(len: usize, stride: usize) -> Vec<f32> {
    numbers(len, stride).iter().map(|weight| weight - 0.5).collect()
}

pub fn model() -> Result<Model> {
    let net = ModelBuilder::new("tiny");
    let convolved = net.input("x", [3, 8, 8]).conv2d([3, 3, 3, 3], &weights(81, 5), &[0.25; 3], Sliding::new());
    convolved.relu().named("features").global_average_pool().output("y");
    net.build()
}

/// A model with no kink, so that a larger picture does not make its result depend on the last bits.
fn smooth_model() -> Result<Model> {
    let net = ModelBuilder::new("smooth");
    net.input("x", [1, 8, 8])
        .conv2d([2, 1, 3, 3], &weights(18, 5), &[0.25; 2], Sliding::new())
        .tanh()
        .output("features");
    net.build()
}

pub fn towards_a_class(optimizer: impl Into<Optimizer>) -> Result<Optimization> {
    let job = model()?.minimize("cross_entropy(y, 1)").input("x", array([1, 3, 8, 8], 3)?);
    Ok(job.bounds("x", 0.0..=1.0).optimizer(optimizer).steps(4))
}

const PAIR_GOAL: &str = "cross_entropy(y, labels) + pull * mse(a, aim)";

/// Two free inputs, asked for against the order of their names, among arrays with and without a sample axis.
pub fn pair(samples: usize) -> Result<Optimization> {
    pair_towards(samples, PAIR_GOAL)
}

fn pair_towards(samples: usize, goal: &str) -> Result<Optimization> {
    let net = ModelBuilder::new("pair");
    let both = net.concat(&[net.input("a", [32]), net.input("b", [32])], 1);
    both.dense(&weights(3 * 64, 5), &[0.0; 3]).output("y");
    let labels: Vec<_> = (0..samples).map(|sample| (sample % 3) as f32).collect();
    let job = net.build()?.minimize(goal).wrt("b").wrt("a");
    Ok(job.inputs([
        ("a", array([samples, 32], 3)?),
        ("b", array([samples, 32], 7)?),
        ("aim", array([samples, 32], 9)?),
        ("labels", Tensor::new([samples], labels)?),
        ("pull", 2.0.into()),
    ]))
}

/// What a stored job gives if all its samples share one line search, as they did in the run that was saved.
/// The goal is positive, so `abs` changes nothing but that it is no longer a sum over the samples.
#[allow(dead_code, reason = "the fuzzer has no use for it")]
pub fn as_one_row(name: &str) -> Result<Option<Task>> {
    let job = pair_towards(2, &format!("abs({PAIR_GOAL})"))?.optimizer(Lbfgs::new(0.1).history(2)).steps(7);
    Ok((name == "lbfgs-pair").then_some(Task::Optimize(job)))
}

/// Every step leaves the goal far worse than at the start, so only the stored best point gives the right result.
fn overshooting() -> Result<Optimization> {
    let job = pair(2)?.input("aim", array([2, 32], 3)?).input("pull", 1000.0).linf("a", 0.75).l2("a", 3.0);
    Ok(job.bounds("b", -1.0..=f32::INFINITY).optimizer(Adam::keras(0.5).beta1(0.8)).keep_best(true).steps(4))
}

fn with_momentum() -> Result<Optimization> {
    let job = pair(5)?.input("top", Tensor::full([5, 32], 1.0)?).between("a", 0.0, "top").l2("b", 0.25);
    Ok(job.optimizer(Sgd::new(0.5).momentum(0.5)).steps(4))
}

fn sign_on_a_file() -> Result<Task> {
    let model = Model::from_bytes(include_bytes!("../../../assets/frozen.onnx"))?;
    let model = model.with_preprocess(Preprocess::new().pixel_max(0.5).mean([0.125]).std([2.0]));
    let input = "dense_1_input:0";
    let job = model.maximize("'net/logits/BiasAdd:0'[0, 3]").input(input, array([1, 784], 3)?).linf(input, 0.035);
    Ok(Task::Optimize(job.optimizer(Sign::new(0.01)).steps(4)))
}

fn sgd_on_a_folder() -> Result<Task> {
    let job = Model::load("tests/data/timm/resnet")?.minimize("mean(conv1 ^ 2)");
    Ok(Task::Optimize(job.input("image", array([1, 3, 8, 8], 3)?).optimizer(Sgd::new(0.05)).steps(4)))
}

fn attack_on_pictures() -> Result<Task> {
    Ok(Task::Attack(Attack::new(&model()?, Norm::Linf, [0.0, 0.5]).input("x", array([3, 3, 8, 8], 3)?).steps(4)))
}

/// More samples than run at once, against a linear model, on which any sound attack reaches the same verdicts.
pub fn attack(method: Method, norm: Norm) -> Result<Attack> {
    let net = ModelBuilder::new("linear");
    net.input("x", [2]).dense(&[1.0, 0.0, 0.0, 1.0], &[0.0, 0.03]).output("y");
    let labels: Vec<_> = (0..200).map(|sample| sample % 2).collect();
    let job = Attack::new(&net.build()?, norm, [0.03, 0.2]).input("x", array([200, 2], 3)?).labels(labels);
    Ok(job.method(method).steps(10))
}

fn attack_with_options() -> Result<Task> {
    let job = attack(Method::Auto, Norm::Linf)?.target(1).confidence(0.01).restarts(2).seed(5).eight_bit(true);
    Ok(Task::Attack(job.scores("y").wrt("x").input_bounds("x", 0.0, 1.0)))
}

pub fn dream() -> Result<Dream> {
    Ok(Dream::new(&model()?, "features"))
}

fn dream_in_a_photo() -> Result<Task> {
    let job = Dream::new(&smooth_model()?, "features").photo(array([24, 24, 1], 3)?);
    Ok(Task::Dream(job.octaves(2).steps(3).learning_rate(0.01)))
}

pub fn style() -> Result<Style> {
    let job = Style::new(&model()?, array([8, 8, 3], 3)?).style(array([8, 8, 3], 7)?, 1.0);
    Ok(job.style_layers(["features"]).content_layers(["features"]))
}

fn style_from_noise() -> Result<Task> {
    let job = style()?.style(array([8, 8, 3], 9)?, 0.5).start(Start::Noise).seed(2).keep_colors(true);
    Ok(Task::Style(job.strength(2.0).scale(1.5).smoothness(0.5).optimizer(Adam::keras(0.02)).steps(4)))
}

fn style_at_two_sizes() -> Result<Task> {
    let job = Style::new(&smooth_model()?, array([40, 40, 1], 3)?).style(array([40, 40, 1], 7)?, 1.0).first_size(32);
    let job = job.style_layers(["features"]).content_layers(["features"]);
    Ok(Task::Style(job.optimizer(Lbfgs::new(0.02).history(1)).steps(5)))
}
