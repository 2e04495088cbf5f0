//! Update rules and constraints, against their textbook formulas and known optima.

use backdrive::{Adam, Device, Lbfgs, Optimization, Optimizer, Sgd, Sign};

use super::{assert_close, devices, plain, refusal, tensor};

const ROSENBROCK: &str = "sum(100 * (x[:, 1:] - x[:, :-1] ^ 2) ^ 2 + (1 - x[:, :-1]) ^ 2)";

fn from(goal: &str, start: &[f32]) -> Optimization {
    plain(&[start.len()]).minimize(goal).input("x", tensor(&[1, start.len()], start))
}

fn result(job: &Optimization, device: &Device) -> Vec<f32> {
    job.run(device).unwrap().inputs.get("x").unwrap().data().to_vec()
}

#[test]
fn rules_follow_their_formulas() {
    /// What to subtract at step `t` for the gradient `g`, with two numbers of state.
    type Formula = fn(i32, f64, &mut [f64; 2]) -> f64;
    fn moments(g: f64, [m, v]: &mut [f64; 2]) -> [f64; 2] {
        (*m, *v) = (0.8 * *m + 0.2 * g, 0.999 * *v + 0.001 * g * g);
        [*m, *v]
    }
    let cases: [(Optimizer, Formula); 5] = [
        (Adam::new(0.1).beta1(0.8).epsilon(0.05).into(), |t, g, state| {
            let [m, v] = moments(g, state);
            0.1 * m / (1.0 - 0.8f64.powi(t)) / ((v / (1.0 - 0.999f64.powi(t))).sqrt() + 0.05)
        }),
        (Adam::keras(0.1).beta1(0.8).epsilon(0.05).into(), |t, g, state| {
            let [m, v] = moments(g, state);
            0.1 * (1.0 - 0.999f64.powi(t)).sqrt() / (1.0 - 0.8f64.powi(t)) * m / (v.sqrt() + 0.05)
        }),
        (Adam::new(0.07).beta1(0.0).beta2(0.0).epsilon(0.0).into(), |_, g, _| 0.07 * g.signum() * f64::from(g != 0.0)),
        (Sgd::new(0.02).momentum(0.9).into(), |_, g, [velocity, _]| {
            *velocity = 0.9 * *velocity + g;
            0.02 * *velocity
        }),
        (Sign::new(0.07).into(), |_, g, _| 0.07 * g.signum() * f64::from(g != 0.0)),
    ];
    let start = [1.5, -0.3, 0.0];
    for (optimizer, formula) in cases {
        let want = start.map(|start| {
            let mut state = [0.0; 2];
            (1..=12).fold(f64::from(start), |x, t| x - formula(t, x.powi(3), &mut state)) as f32
        });
        for device in devices() {
            assert_close(&result(&from("sum(x ^ 4) / 4", &start).optimizer(optimizer).steps(12), device), &want, 1e-5);
        }
    }
}

#[test]
fn constraints_hold_each_sample_and_element() {
    let pull = tensor(&[2, 2], &[3.0, 4.0, 0.03, -0.04]);
    let job = plain(&[2]).maximize("sum(x * pull)").input("x", tensor(&[2, 2], &[1.0; 4])).input("pull", pull);
    let job = job.optimizer(Sgd::new(1.0)).steps(2);
    let ceiling = tensor(&[2], &[1.0, 2.5]);
    for device in devices() {
        assert_close(&result(&job.clone().l2("x", 0.5), device), &[1.3, 1.4, 1.06, 0.92], 1e-6);
        assert_close(&result(&job.clone().linf("x", 0.07), device), &[1.07, 1.07, 1.06, 0.93], 1e-6);
        assert_close(&result(&job.clone().bounds("x", 0.95..=f32::INFINITY), device), &[7.0, 9.0, 1.06, 0.95], 1e-6);
        let frozen = job.clone().input("ceiling", ceiling.clone()).between("x", 1.0, "ceiling");
        assert_close(&result(&frozen, device), &[1.0, 2.5, 1.0, 1.0], 1e-6);
        assert_close(&job.run(device).unwrap().losses, &[6.99, 6.99 + 25.0025], 1e-6);
    }
}

#[test]
fn the_best_iterate_may_be_the_first_the_last_or_between() {
    for device in devices() {
        let best = |start, steps| from("sum(x ^ 2)", &[start]).optimizer(Sign::new(1.0)).keep_best(true).steps(steps);
        assert_eq!(result(&best(0.25, 1), device), [0.25]);
        assert_eq!(result(&best(2.25, 2), device), [0.25]);
        assert_eq!(result(&best(2.25, 5), device), [0.25]);
        assert_eq!(result(&best(2.25, 5).keep_best(false), device), [-0.75]);

        let mut run = best(5.25, 0).compile(device).unwrap();
        for want in [4.25, 3.25, 2.25] {
            run.steps(1).unwrap();
            assert_eq!(run.read("x").unwrap().data(), [want], "reading the best iterate must not move the run");
        }
    }
}

#[test]
fn lbfgs_solves_rosenbrocks_function() {
    for device in devices() {
        for (start, steps) in [(&[-1.2, 1.0][..], 100), (&[3.0, -4.0], 100), (&[0.0; 10], 200)] {
            let done = from(ROSENBROCK, start).optimizer(Lbfgs::new(0.01)).steps(steps).run(device).unwrap();
            println!("below 1e-8 after {:?} steps", done.losses.iter().position(|&loss| loss < 1e-8));
            assert_close(done.inputs.get("x").unwrap().data(), &vec![1.0; start.len()], 1e-4);
            assert!(done.losses.is_sorted_by(|a, b| a >= b));
        }
    }
}

#[test]
fn lbfgs_finds_optima_on_the_edge_of_its_constraints() {
    let lbfgs = |job: Optimization| job.optimizer(Lbfgs::new(0.01)).steps(100);
    for device in devices() {
        // With x₀ held at 0.5, the valley's floor is at x₁ = x₀².
        assert_close(
            &result(&lbfgs(from(ROSENBROCK, &[-1.2, 0.4]).bounds("x", -2.0..=0.5)), device),
            &[0.5, 0.25],
            1e-3,
        );
        // The gradient at (0.6, 0.8) is −(1.2, 1.6), which is normal to the circle.
        let bowl = from("(x[0, 0] - 1.2) ^ 2 + 10 * (x[0, 1] - 0.88) ^ 2", &[0.0, 0.0]);
        assert_close(&result(&lbfgs(bowl.l2("x", 1.0)), device), &[0.6, 0.8], 2e-3);
        assert_close(
            &result(&lbfgs(from("x[0, 0] - 3 * x[0, 1]", &[0.0, 0.0]).linf("x", 50.0)), device),
            &[-50.0, 50.0],
            0.0,
        );
    }
}

#[test]
fn lbfgs_backs_away_from_where_the_goal_is_undefined() {
    for device in devices() {
        let job = from("sum(x - log(x))", &[5.0]).optimizer(Lbfgs::new(100.0));
        assert_eq!(result(&job.clone().steps(0), device), [5.0]);
        assert_close(&result(&job.steps(40), device), &[1.0], 2e-3);
    }
}

#[test]
fn settings_that_make_no_sense_are_refused() {
    let job = || from("sum(x)", &[0.5, 5.0]);
    let cases: [(Optimization, &[&str]); 12] = [
        (job().optimizer(Adam::new(-1.0)), &["learning rate", "-1"]),
        (job().optimizer(Adam::new(0.1).beta2(1.0)), &["beta2"]),
        (job().optimizer(Sgd::new(0.1).momentum(f64::NAN)), &["momentum"]),
        (job().optimizer(Lbfgs::new(0.1).history(0)), &["history"]),
        (job().l2("x", -0.1), &["radius", "`x`"]),
        (job().linf("y", 0.1), &["no input `y`"]),
        (job().between("x", 9.0, -9.0), &["bounds", "9 to -9"]),
        (job().bounds("x", 0.0..=1.0), &["element 1 is 5"]),
        (job().between("x", 0.0, "top"), &["`top`"]),
        (job().between("x", 0.0, "top").input("top", tensor(&[3], &[9.0; 3])), &["[3]", "[1, 2]"]),
        (job().input("stray", 1.0), &["`stray`"]),
        (job().input("x", tensor(&[1, 2], &[0.0, f32::NAN])), &["`x`", "NaN"]),
    ];
    for (job, words) in cases {
        refusal(job.compile(&Device::cpu()), words);
    }
}
