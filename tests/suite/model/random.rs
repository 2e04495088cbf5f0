//! A model's own random numbers.

use backdrive::{Device, Model, Sgd, Tensor};

use super::sketch::model;
use super::{assert_close, devices};

fn zeros() -> Tensor {
    Tensor::full([4000], 0.0).unwrap()
}

fn drawn(model: &Model, device: &Device) -> Vec<f32> {
    model.evaluate().input("x", zeros()).run(device).unwrap().get("y").unwrap().data().to_vec()
}

fn mean_and_deviation(numbers: &[f32]) -> [f32; 2] {
    let mean = numbers.iter().sum::<f32>() / numbers.len() as f32;
    [mean, (numbers.iter().map(|x| (x - mean).powi(2)).sum::<f32>() / numbers.len() as f32).sqrt()]
}

#[test]
fn they_have_their_distribution_and_follow_the_seed_on_every_device() {
    let cases = [
        ("y = RandomNormalLike x mean=3. scale=2.", [3.0, 2.0]),
        ("u = RandomUniform shape=4000 low=1. high=4.; y = Add u x", [2.5, 0.866]),
        ("p = Add x 0.2; y = Bernoulli p", [0.2, 0.4]),
        ("a = RandomNormalLike x; b = RandomNormalLike x; y = Sub a b", [0.0, 2f32.sqrt()]),
    ];
    for (nodes, wanted) in cases {
        let model = model(&format!("input x 4000; {nodes}"));
        let [cpu, gpu] = devices().map(|device| drawn(&model, &device));
        assert_close(&mean_and_deviation(&cpu), &wanted, 0.06, nodes);
        assert_close(&gpu, &cpu, 1e-3, nodes);
        assert_ne!(drawn(&model.with_seed(1), &Device::cpu()), cpu);
    }
}

/// Descent on `x·noise` is a random walk, which goes √steps far. With one draw for all steps it would go `steps` far.
#[test]
fn each_step_draws_afresh() {
    let model = model("input x 4000; n = RandomNormalLike x; y = Mul n x");
    for device in devices() {
        let done =
            model.minimize("sum(y)").input("x", zeros()).optimizer(Sgd::new(1.0)).steps(16).run(&device).unwrap();
        assert_close(&mean_and_deviation(done.inputs.get("x").unwrap().data())[1..], &[4.0], 0.06, "the walk");
    }
}
