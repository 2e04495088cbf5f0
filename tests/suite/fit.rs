//! Posteriors, on problems whose answers are worked by hand.

mod runs;
mod tables;

use std::sync::Mutex;

use backdrive::design::Setting;
use backdrive::fit::{Fit, Limit, Posterior};
use backdrive::{Device, Model, Monitor, Precision, Result, Table};

use crate::model::sketch::model;
use crate::model::trees;

/// Rows are parted by `;` and cells by `,`.
fn table(text: &str) -> Table {
    let mut rows = text.split(';').map(|row| row.split(',').map(str::trim));
    Table::new(rows.next().unwrap(), rows).unwrap()
}

fn fit(model: &Model, variables: &str, data: &str) -> Fit {
    Fit::new(model, table(variables), table(data)).outputs(["z"])
}

/// `slope·t + offset`, of the features t, slope and offset.
fn line() -> Model {
    model("input x ?,3; t,a,b = Split x axis=1 num_outputs=3; p = Mul t a; y = Add p b")
}

/// The length of a vector of this many features.
fn length(features: usize) -> Model {
    model(&format!("input x ?,{features}; y = ReduceL2 x [1]"))
}

/// So many variables with the same limits.
fn cube(features: usize, limits: &str) -> String {
    (0..features).fold("name,min,max".into(), |table, index| format!("{table}; x{index},{limits}"))
}

const LINE: &str = "name,min,max; t,0,20; slope,-1e3,1e3; offset,-1e4,1e4";

/// Least squares gives a slope of 2 and an offset of 1. The squared residuals add up to 0.16.
const POINTS: &str = "t,z; 8,17.1; 9,18.9; 10,20.8; 10,21.2; 11,23.1; 12,24.9; 8,; 8,16.9; 12,25.1; 9,19.1; 11,22.9";

fn with_notices(fit: &Fit, device: &Device) -> (Result<Posterior>, String) {
    let notices = Mutex::new(String::new());
    let result = fit.run_with(device, &mut Monitor::new().on_notice(|notice| *notices.lock().unwrap() += notice));
    (result, notices.into_inner().unwrap())
}

#[track_caller]
fn mixed(fit: &Fit, device: &Device) -> Posterior {
    let posterior = fit.run(device).unwrap();
    assert!(posterior.figures.mixed, "{:?}", posterior.figures);
    posterior
}

fn number(setting: &Setting) -> f64 {
    setting.to_string().parse().unwrap()
}

/// The share of the draws of this unknown for which `holds` does.
fn share(posterior: &Posterior, unknown: usize, holds: impl Fn(f64) -> bool) -> f64 {
    let draws = &posterior.draws[unknown];
    draws.iter().filter(|draw| holds(number(draw))).count() as f64 / draws.len() as f64
}

#[track_caller]
fn assert_within(got: f64, want: f64, tolerance: f64) {
    assert!((got - want).abs() <= tolerance, "got {got}, want {want} ± {tolerance}");
}

#[test]
fn a_line_has_the_posterior_of_least_squares() {
    // The ten times have a mean of 10, and their squared distances from it add up to 20.
    let slope_std = 0.2 / 20f64.sqrt();
    let offset_std = 0.2 * (0.1f64 + 100.0 / 20.0).sqrt();
    for device in [Device::cpu(), Device::gpu().unwrap()] {
        let posterior = mixed(&fit(&line(), LINE, POINTS).sigma(0.2), &device);
        let figures = &posterior.figures;
        assert_eq!(figures.unknowns, ["slope", "offset"]);
        for (name, mean, std) in [("slope", 2.0, slope_std), ("offset", 1.0, offset_std)] {
            assert_within(number(&figures.best[name]), mean, 0.02 * std);
            assert_within(figures.mean[name], mean, 0.07 * std);
            assert_within(figures.std[name], std, 0.05 * std);
            assert_within(figures.interval[name][1], mean + 1.96 * std, 0.2 * std);
            assert!(figures.ess[name] >= 2000.0 && figures.r_hat[name] <= 1.05, "{figures:?}");
        }
        assert_within(figures.correlated[0].correlation, -10.0 * slope_std / offset_std, 0.002);
        assert!(
            figures.unconstrained.is_empty() && figures.at_limit.is_empty() && figures.modes.is_empty(),
            "{figures:?}"
        );
        assert_eq!(figures.outputs["z"].measurements, 10);
        assert_within(figures.outputs["z"].rms, 0.016f64.sqrt(), 1e-3);

        let draws = posterior.table().unwrap();
        assert_eq!(draws.header(), ["slope", "offset", "chain"]);
        assert_eq!([draws.rows().len().to_string(), draws.rows()[3999][2].clone()], ["4000", "499"]);
    }
}

#[test]
fn without_a_sigma_the_posterior_is_students() {
    let figures = mixed(&fit(&line(), LINE, POINTS).draws(16_000), &Device::cpu()).figures;
    // With 8 degrees of freedom, the noise's variance has the mean 0.16 / 6, and t's 97.5% point is 2.306.
    assert_within(figures.std["slope"], (0.16f64 / 6.0 / 20.0).sqrt(), 0.001);
    assert_within(figures.interval["slope"][1], 2.0 + 2.306 * (0.16f64 / 8.0 / 20.0).sqrt(), 0.004);
    assert_within(figures.outputs["z"].sigma, (0.16f64 / 8.0).sqrt(), 0.01);
}

#[test]
fn separate_modes_have_their_weights() {
    // The prior is e times as dense at 1 as at −1.
    let job = fit(&length(1), "name,min,max,mean,std; x,-3,3,0.5,1", "z;1").sigma(0.01);
    let figures = mixed(&job, &Device::cpu()).figures;
    let [heavy, light] = &figures.modes[..] else { panic!("{figures:?}") };
    assert_within(heavy.weight, 1.0 / (1.0 + (-1f64).exp()), 0.025);
    assert_within(light.mean["x"], -1.0, 0.002);
    assert_within(light.std["x"], 0.01, 0.001);
    assert!(figures.unconstrained.is_empty(), "{figures:?}");
}

#[test]
fn ridges_that_lie_side_by_side_are_separate_modes() {
    // a + b + c = 0. For c = 0, 0.3 and −0.9, the ridge within the limits has a length in proportion to 2 − |c|.
    let sum = model("input x ?,3; y = ReduceSum x [1]");
    let job = fit(&sum, "name,min,max,kind; a,-1,1,; b,-1,1,; c,,,0|0.3|-0.9", "z;0").sigma(0.02);
    let figures = mixed(&job, &Device::cpu()).figures;
    assert_eq!(figures.modes.len(), 3, "{figures:?}");
    for (mode, c) in figures.modes.iter().zip([0.0, 0.3, -0.9]) {
        assert_eq!(mode.choices["c"], Setting::Number(c));
        assert_within(mode.weight, (2.0 - f64::abs(c)) / 4.8, 0.03);
        assert_within(mode.mean["a"] + mode.mean["b"], -c, 0.01);
    }
}

#[test]
fn the_best_integer_is_the_likeliest_under_its_prior() {
    // The prior gives 4 a share of 0.789 and 5 one of 0.106. The measurement favours 5 by a factor of e.
    let job = fit(&length(1), "name,min,max,kind,mean,std; x,3,6,integer,4,0.4", "z;5").sigma(0.5f64.sqrt());
    let figures = mixed(&job, &Device::cpu()).figures;
    assert_eq!(figures.best["x"], Setting::Number(4.0));
    let weights = [0.106 * (-4f64).exp(), 0.789 * (-1f64).exp(), 0.106];
    assert_within(figures.mean["x"], 4.0 + (weights[2] - weights[0]) / weights.iter().sum::<f64>(), 0.03);
}

#[test]
fn integers_have_separate_modes_only_across_a_gap() {
    let modes = |limits: &str| {
        let job = fit(&length(1), &format!("name,min,max,kind; x,{limits},integer"), "z;6").sigma(0.8);
        mixed(&job, &Device::cpu()).figures.modes
    };
    assert!(modes("0,12").is_empty());
    let both = modes("-12,12");
    assert_eq!(both.len(), 2, "{both:?}");
    both.iter().for_each(|mode| assert_within(mode.mean["x"].abs(), 6.0, 0.1));
}

#[test]
fn a_light_mode_near_a_limit_does_not_lie_at_it() {
    // The mode at −1 has 4% of the weight, and the limit is four of its standard deviations away.
    let job = fit(&length(1), "name,min,max,mean,std; x,-1.04,3,1.6,1", "z;1").sigma(0.01);
    let figures = mixed(&job, &Device::cpu()).figures;
    assert!(figures.modes.len() == 2 && figures.at_limit.is_empty(), "{figures:?}");
}

#[test]
fn a_narrow_mode_that_tempering_loses_is_found() {
    // The mode at 0.5 is 30 times narrower along each of three axes, and higher by just as much as evens that out.
    // It lies at the bottom of a wide bowl that has next to no weight.
    let depth = 6.0 * 30f64.ln();
    let two_wells = model(&format!(
        "input x ?,3; a = Sub x 0.5; b = Add x 0.5; c = ReduceSumSquare a [1]; d = ReduceSumSquare b [1]; \
         e = Mul c 90000.; f = Mul d 100.; g = Add f {depth:.5}; \
         i = Mul c 30.; j = Add i 40.; h = Min e g j; y = Sqrt h"
    ));
    let posterior = mixed(&fit(&two_wells, &cube(3, "-1,1"), "z;0").sigma(1.0), &Device::cpu());
    assert_within(share(&posterior, 0, |x| x > 0.0), 0.5, 0.035);
    assert_within(number(&posterior.figures.best["x2"]), 0.5, 1e-3);
}

#[test]
fn a_limit_and_an_unknown_without_effect_are_named() {
    // At t = 0 the slope does nothing, and the offset is half of a normal distribution.
    let job = fit(&line(), "name,min,max; t,0,0; slope,2,4; offset,1,9", "z;1").sigma(0.1);
    let figures = mixed(&job, &Device::cpu()).figures;
    assert_eq!(figures.unconstrained, ["slope"]);
    assert_eq!(Vec::from_iter(figures.at_limit.clone()), [("offset".to_owned(), Limit::Min)]);
    assert_within(figures.mean["offset"], 1.0 + 0.1 * std::f64::consts::FRAC_2_PI.sqrt(), 0.004);
    assert_within(figures.std["slope"], 2.0 / 12f64.sqrt(), 0.02);
    assert_within(number(&figures.best["offset"]), 1.0, 0.002);
}

/// No mixture describes this shell, and a random walk would need far more patience.
#[test]
fn trajectories_follow_a_curved_ridge() {
    for device in [Device::cpu(), Device::gpu().unwrap()] {
        let job = fit(&length(12), &cube(12, "-2,2"), "z;1").sigma(0.02).patience(400).chains(200).draws(1600);
        let posterior = mixed(&job, &device);
        let squares = posterior.draws.iter().flatten().map(|draw| number(draw).powi(2));
        // The shell's area grows with the eleventh power of its radius, which moves the draws outwards.
        assert_within(squares.sum::<f64>() / 1600.0, 1.0 + 23.0 * 0.02f64.powi(2), 0.004);
        assert_within(posterior.figures.std["x7"], 12f64.sqrt().recip(), 0.025);
    }
}

#[test]
fn chains_that_have_not_mixed_say_so() {
    let job = fit(&length(12), &cube(12, "-2,2"), "z;1").sigma(0.001).patience(20).chains(100);
    let figures = job.draws(800).run(&Device::cpu()).unwrap().figures;
    assert!(!figures.mixed && figures.r_hat["x0"] > 1.2 && figures.ess["x0"] < 400.0, "{figures:?}");
}

#[test]
fn a_tree_gives_each_cell_its_volume_times_its_likelihood() {
    // It is 1 up to 0.3, and 2 above.
    let stump = trees::load(&trees::stump("BRANCH_LEQ", 0));
    let odds = 0.3 / 0.7 * ((0.8f64.powi(2) - 0.2f64.powi(2)) / (2.0 * 0.25)).exp();
    for device in [Device::cpu(), Device::gpu().unwrap()] {
        let posterior = mixed(&fit(&stump, "name,min,max; x,0,1", "z;1.2").sigma(0.5), &device);
        assert_within(share(&posterior, 0, |x| x <= 0.3), odds / (1.0 + odds), 0.03);
        assert!(number(&posterior.figures.best["x"]) <= 0.3);
    }
}

#[test]
fn integers_choices_and_groups_have_the_odds_that_counting_gives() {
    let sum = model("input x ?,4; y = MatMul x [1.,0.1,0.,0.5]@4,1");
    let variables = "name,min,max,kind; n,0,4,integer; size,,,10|20|40; plain,,,one-hot g; coated,,,one-hot g";
    let posterior = mixed(&fit(&sum, variables, "z;4.2").sigma(0.6), &Device::cpu());
    let mut cases = Vec::new();
    for n in [0.0, 1.0, 2.0, 3.0, 4.0] {
        for size in [10.0, 20.0, 40.0] {
            cases.extend([0.0, 1.0].map(|coated| [n, size, 1.0 - coated, coated]));
        }
    }
    let weight = |case: &[f64; 4]| (-0.5 * ((case[0] + 0.1 * case[1] + 0.5 * case[3] - 4.2) / 0.6).powi(2)).exp();
    let total: f64 = cases.iter().map(weight).sum();
    for (unknown, value) in [(0, 0.0), (0, 2.0), (0, 4.0), (1, 20.0), (2, 1.0), (3, 1.0)] {
        let exact = cases.iter().filter(|case| case[unknown] == value).map(weight).sum::<f64>() / total;
        assert_within(share(&posterior, unknown, |x| x == value), exact, 0.03);
    }
    assert_eq!(posterior.figures.shares["size"]["20"], share(&posterior, 1, |x| x == 20.0));
}

#[test]
fn the_elements_of_an_array_share_its_prior() {
    let last = model("input x ?,4; y = MatMul x [0.,1.,0.,1.]@4,1");
    let variables = "name,min,max,shape,mean,std; u,-9,9,3,1,0.5; b,-9,9,,-2,0.1";
    let figures = mixed(&fit(&last, variables, "u[1],z; 3,1").sigma(0.1), &Device::cpu()).figures;
    assert_eq!(figures.unknowns, ["u[0]", "u[2]", "b"]);
    assert_within(figures.mean["u[2]"], 1.0, 0.03);
    assert_within(figures.std["b"], 0.1 / 2f64.sqrt(), 0.004);
    let error = fit(&last, variables, "u,z; 3,1").run(&Device::cpu()).unwrap_err();
    assert!(error.to_string().contains("such as `u[0]`"), "{error}");
}

#[test]
fn noise_below_the_rounding_of_float32_brings_float64() {
    // Near a million, float32 has steps of 1/16.
    let job = fit(&model("input x ?,1; y = Add x 1000000."), "name,min,max; x,0,1", "z;1000000.4").sigma(0.01);
    let (posterior, notices) = with_notices(&job, &Device::cpu());
    let figures = posterior.unwrap().figures;
    assert!(notices.contains("runs in float64"), "{notices}");
    assert_within(figures.mean["x"], 0.4, 0.001);
    assert_within(figures.std["x"], 0.01, 0.0005);
    let (_, notices) = with_notices(&job, &Device::cpu().with_precision(Precision::F32));
    assert!(notices.contains("may be far off"), "{notices}");
}

#[test]
fn a_model_that_misses_the_data_or_gives_no_number_is_reported() {
    let job = fit(&model("input x ?,1; y = Sqrt x"), "name,min,max; x,-1,1", "z;0.2;0.8").sigma(0.02);
    let (posterior, notices) = with_notices(&job, &Device::cpu());
    assert_within(posterior.unwrap().figures.mean["x"], 0.25, 0.003);
    assert!(notices.contains("by 15.0 times its sigma") && notices.contains("% of the prior"), "{notices}");
}
