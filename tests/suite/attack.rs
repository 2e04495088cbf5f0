//! Attacks on models whose weakest points can be worked out by hand.

mod averaged;
mod classes;
#[cfg(feature = "cli")]
mod command;
mod faults;
mod hidden;
mod sets;
mod threats;

use backdrive::attack::{Attack, Attacked, Method, Norm};
use backdrive::{Device, ErrorKind, Layer, Model, ModelBuilder, Tensor};

const METHODS: [Method; 4] = [Method::Auto, Method::Fgsm, Method::Pgd, Method::Apgd];

pub fn devices() -> [Device; 2] {
    [Device::cpu(), Device::gpu().unwrap()]
}

/// Seeded numbers in 0..1.
pub fn noise(seed: u64, len: usize) -> Vec<f32> {
    let each = (0..len as u64).map(|i| xxhash_rust::xxh3::xxh3_64_with_seed(&i.to_le_bytes(), seed));
    each.map(|bits| (bits >> 40) as f32 / (1 << 24) as f32).collect()
}

/// A model from `x`, a vector of this length, to `y`.
pub fn model(len: usize, layers: impl for<'b> Fn(Layer<'b>) -> Layer<'b>) -> Model {
    let net = ModelBuilder::new("test");
    layers(net.input("x", [len])).output("y");
    net.build().unwrap()
}

fn rows<const N: usize>(rows: &[[f32; N]]) -> Tensor {
    Tensor::new([rows.len(), N], rows.concat()).unwrap()
}

fn run(attack: &Attack, x: &Tensor, labels: Option<&[usize]>, device: &Device) -> Attacked {
    labels.into_iter().fold(attack.clone().input("x", x.clone()), Attack::labels).run(device).unwrap()
}

fn standing(outcome: &Attacked) -> Vec<usize> {
    outcome.results().iter().map(|result| result.robust_correct).collect()
}

fn points(outcome: &Attacked) -> &[f32] {
    outcome.adversarial().get("x").unwrap().data()
}

#[track_caller]
fn assert_near(got: &[f32], want: &[f32], tolerance: f32) {
    let near = got.len() == want.len() && got.iter().zip(want).all(|(got, want)| (got - want).abs() <= tolerance);
    assert!(near, "{got:?} is not {want:?}");
}

/// Class 0 leads by 1 at (0.5, 0.5). The boundary is 1/7 away in L∞ and 1/5 in L2.
fn plane() -> Model {
    model(2, |x| x.dense(&[0.0, 0.0, 3.0, -4.0], &[0.0, -0.5]))
}

#[test]
fn every_method_falls_just_past_the_boundary() {
    for (device, method) in devices().iter().flat_map(|device| METHODS.map(|method| (device, method))) {
        for (norm, radii, corner) in
            [(Norm::Linf, [0.144, 0.14], [0.64, 0.36]), (Norm::L2, [0.202, 0.195], [0.617, 0.344])]
        {
            let outcome = run(&Attack::new(&plane(), norm, radii).method(method), &rows(&[[0.5; 2]]), None, device);
            assert_eq!(standing(&outcome), [0, 1], "{method:?} in {norm:?}");
            // The last radius is too small, so its result is the best point in it.
            assert_near(points(&outcome), &corner, 0.02);
        }
    }
}

#[test]
fn an_l2_attack_spends_nothing_on_features_at_their_bounds() {
    // The first feature cannot fall and the second only by 0.3, which leaves 0.4 of the radius for the third.
    let model = model(3, |x| x.dense(&[-9.0, -3.0, 1.0], &[-5.0]));
    for device in devices() {
        let outcome = run(&Attack::new(&model, Norm::L2, [0.5]), &rows(&[[0.0, 0.3, 0.1]]), None, &device);
        assert_near(points(&outcome), &[0.0, 0.0, 0.5], 1e-3);
    }
}

#[test]
fn targeted_runs_find_the_class_that_the_cross_entropy_hides() {
    // Class 1 is closer, and draws the gradient to the right, but only class 2 can win, far to the left.
    let model = model(1, |x| x.dense(&[0.0, 0.5, -300.0], &[0.0, -1.0, 120.3]));
    for device in devices() {
        let attack = Attack::new(&model, Norm::Linf, [0.1]);
        let count = |attack: Attack| standing(&run(&attack, &rows(&[[0.5]]), None, &device));
        assert_eq!((count(attack.clone().method(Method::Fgsm)), count(attack)), (vec![1], vec![0]));
    }
}

#[test]
fn apgd_narrows_its_step_onto_an_inner_peak() {
    // Class 1 wins only within 0.001 of 0.537, which steps of twice the radius jump over.
    let model = model(1, |x| x.dense(&[1.0, -1.0], &[-0.537, 0.537]).relu().dense(&[-1.0, -1.0], &[0.001]));
    for device in devices() {
        let outcome = run(&Attack::new(&model, Norm::Linf, [0.1]).method(Method::Apgd), &rows(&[[0.5]]), None, &device);
        assert_eq!(standing(&outcome), [0]);
        assert_near(points(&outcome), &[0.537], 0.001);
    }
}

#[test]
fn a_sample_keeps_the_best_point_that_it_reached() {
    // The one step overshoots the peak at 0.51, and ends worse than it began.
    let model = model(1, |x| x.dense(&[1.0, -1.0], &[-0.51, 0.51]).relu().dense(&[-1.0, -1.0], &[-1.0]));
    for device in devices() {
        let outcome = run(&Attack::new(&model, Norm::Linf, [0.1]).method(Method::Fgsm), &rows(&[[0.5]]), None, &device);
        assert_eq!(points(&outcome), [0.5]);
    }
}

#[test]
fn a_target_is_reached_with_the_confidence_asked_for() {
    let model = model(3, |x| x.dense(&[9.0, 0.0, 0.0, 0.0, 9.0, 0.0, 0.0, 0.0, 9.0], &[0.0; 3]).softmax());
    for device in devices() {
        let attack = Attack::new(&model, Norm::Linf, [0.1, 0.4]).target(2).confidence(1.5).method(Method::Pgd);
        let outcome = run(&attack, &rows(&[[0.7, 0.6, 0.2]]), None, &device);
        let reached: Vec<_> = outcome.results().iter().map(|result| result.on_target).collect();
        assert_eq!(reached, [Some(0), Some(1)]);
        let x = points(&outcome);
        assert!(9.0 * (x[2] - x[0].max(x[1])) >= 1.5, "{x:?}");
    }
}

#[test]
fn only_the_chosen_inputs_and_features_move() {
    let net = ModelBuilder::new("pair");
    (net.input("a", [2]) + net.input("b", [2])).dense(&[1.0, 1.0], &[-100.0]).output("y");
    let (model, data) = (net.build().unwrap(), [("a", rows(&[[5.0, 5.0]])), ("b", rows(&[[-7.0, 7.0]]))]);
    let [low, high] = [[0.0, 5.0], [5.5, 5.0]].map(|side| Tensor::new([2], side).unwrap());
    let attack = Attack::new(&model, Norm::Linf, [1.0]).wrt("a").input_bounds("a", low, high);
    for device in devices() {
        let outcome = attack.clone().inputs(data.clone()).run(&device).unwrap();
        assert_eq!(outcome.adversarial().iter().collect::<Vec<_>>(), [("a", &rows(&[[5.5, 5.0]]))]);
    }
}

#[test]
fn bad_settings_and_data_are_refused() {
    let (data, linf) = ([("x", rows(&[[0.5; 2]]))], || Attack::new(&plane(), Norm::Linf, [0.1]));
    let compile = |attack: Attack| attack.inputs(data.clone()).compile(&Device::cpu());
    for (attack, kind, words) in [
        (Attack::new(&plane(), Norm::L2, []), ErrorKind::Options, "radius"),
        (Attack::new(&plane(), Norm::L2, [f32::NAN]), ErrorKind::Options, "NaN"),
        (Attack::new(&plane(), Norm::L2, [0.1; 1001]), ErrorKind::Limit, "1000"),
        (linf().steps(0), ErrorKind::Options, "step"),
        (linf().target(2), ErrorKind::Options, "0 to 1"),
        (linf().bounds(1.0..=0.0), ErrorKind::Options, "empty"),
        (linf().bounds(0.0..=255.0).eight_bit(true), ErrorKind::Options, "8-bit"),
        (linf().wrt("z"), ErrorKind::UnknownTensor, "`z`"),
    ] {
        let error = compile(attack).unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(words), "{error}");
    }
    let mut attacker = compile(linf()).unwrap();
    for (x, labels, words) in [
        (rows(&[[0.5; 2]]), &[2][..], "no class 2"),
        (rows(&[[0.5; 2]]), &[0, 0], "2 labels for 1 samples"),
        (rows(&[[0.5; 3]]), &[0], "[1, 3]"),
        (rows(&[[0.5; 2], [f32::NAN; 2]]), &[0, 0], "sample 1"),
    ] {
        let error = attacker.run(&[("x", x)], Some(labels), 0).unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[test]
fn an_8_bit_attack_finds_points_deep_inside_its_ball() {
    // Class 1 wins only within 0.2 of (0.6, 0.4), and so in no corner.
    let disc = model(2, |x| {
        let offset = x.dense(&[1.0, 0.0, 0.0, 1.0], &[-0.6, -0.4]);
        (offset * offset).dense(&[0.0, 0.0, -1.0, -1.0], &[0.0, 0.04])
    });
    for (norm, radius) in [(Norm::L2, 1.1), (Norm::L2, 3.0), (Norm::L1, 3.0)] {
        let attack = Attack::new(&disc, norm, [radius]).method(Method::Apgd).steps(200).eight_bit(true);
        let outcome = run(&attack, &rows(&[[0.0, 1.0], [1.0, 1.0], [0.2, 0.0]]), None, &Device::cpu());
        assert_eq!(standing(&outcome), [0]);
        for point in points(&outcome).chunks(2) {
            assert!((point[0] - 0.6).hypot(point[1] - 0.4) < 0.2, "{point:?}");
        }
    }
}

#[test]
fn a_fixed_batch_is_named_as_the_reason_for_a_refusal() {
    let model = crate::model::sketch::model("input x 3,2; y = Softmax x");
    let error =
        Attack::new(&model, Norm::L2, [0.1]).input("x", rows(&[[0.2, 0.7]; 3])).run(&Device::cpu()).unwrap_err();
    assert!(error.to_string().contains("a batch of 1, not of 3"), "{error}");
}
