//! Inverse design, on problems whose answers are worked by hand.

mod arrays;
mod conditions;
mod kinds;

use backdrive::design::{Design, Designed, Found, Setting, Variable};
use backdrive::{Device, ErrorKind, Model, ModelBuilder, Monitor, Table};

/// A weighted sum of the features.
fn linear(weights: &[f32]) -> Model {
    let net = ModelBuilder::new("linear");
    net.input("x", [weights.len()]).dense(weights, &[0.0]).output("y");
    net.build().unwrap()
}

fn on_each_device(design: &Design) -> [Designed; 2] {
    [Device::cpu(), Device::gpu().unwrap()].map(|device| design.clone().starts(64).run(&device).unwrap())
}

fn numbers(design: &Found) -> Vec<f64> {
    design.settings.iter().map(|setting| setting.to_string().parse().unwrap()).collect()
}

#[track_caller]
fn assert_near(got: &[f64], want: &[f64], tolerance: f64) {
    let close = |(got, want): (&f64, &f64)| (got - want).abs() <= tolerance * want.abs().max(1e-3);
    assert!(got.len() == want.len() && got.iter().zip(want).all(close), "got {got:?}, want {want:?}");
}

#[test]
fn a_curved_equality_is_met_in_variables_of_any_scale() {
    let variables = [Variable::real("p", 0.0..=2e6), Variable::real("q", 0.0..=2e-4)];
    let circle = "(p / 1e6) ^ 2 + (q * 1e4) ^ 2 == 1";
    let design = Design::new(&linear(&[3e-6, 4e4]), variables).maximize("y").subject_to(circle);
    for designed in on_each_device(&design) {
        let best = &designed.designs[0];
        let [p, q] = numbers(best)[..] else { panic!("{best:?}") };
        assert_near(&[(p / 1e6).powi(2) + (q * 1e4).powi(2), best.goals[0]], &[1.0, 5.0], 1e-5);
        assert_near(&[p, q], &[6e5, 8e-5], 1e-2);
        assert_eq!(best.active, [circle]);
        assert!(designed.designs.is_sorted_by(|a, b| a.goals[0] >= b.goals[0]));
    }
}

#[test]
fn the_highest_of_many_peaks_wins_and_the_next_ones_follow() {
    // The peaks of sin(x) + x/100 lie at acos(−0.01) + 2πk.
    let design = Design::new(&linear(&[0.01]), [Variable::real("x0", 0.0..=60.0)]).maximize("sin(x0) + y").top(3);
    for designed in on_each_device(&design) {
        let peak = |k: f64| (-0.01f64).acos() + k * std::f64::consts::TAU;
        assert_near(&designed.designs.iter().flat_map(numbers).collect::<Vec<_>>(), &[9.0, 8.0, 7.0].map(peak), 1e-3);
        assert!((1..designed.starts).contains(&designed.reached_best.unwrap()));
    }
}

#[test]
fn rounding_the_relaxed_answer_is_not_enough() {
    // Relaxed, all the room goes to `a`. In whole numbers, two of `b` are better, with the heavy option left out.
    let variables = [
        Variable::integer("a", 0..=9),
        Variable::integer("b", 0..=9),
        Variable::one_hot("light", "g"),
        Variable::one_hot("heavy", "g"),
    ];
    let design =
        Design::new(&linear(&[8.0, 5.0, 0.0, 1.0]), variables).maximize("y").subject_to("6*a + 4*b + 2*heavy <= 9");
    for designed in on_each_device(&design) {
        assert_eq!(numbers(&designed.designs[0]), [0.0, 2.0, 1.0, 0.0]);
        assert_eq!(numbers(&designed.designs[1]), [1.0, 0.0, 0.0, 1.0]);
    }
}

#[test]
fn a_front_that_no_weighted_sum_reaches_is_covered_evenly() {
    let variables = [Variable::real("a", 0.0..=1.0), Variable::real("b", 0.0..=1.0)];
    let design =
        Design::new(&linear(&[0.0, 1.0]), variables).minimize("a").minimize("y").subject_to("a^2 + b^2 >= 1").top(5);
    for designed in on_each_device(&design) {
        let gaps: Vec<_> = designed.designs.iter().map(|design| design.goals[0] - design.goals[1] + 2.0).collect();
        assert_near(&gaps, &[1.0, 1.5, 2.0, 2.5, 3.0], 0.03);
        assert_near(
            &designed.designs.iter().map(|design| design.goals[0].hypot(design.goals[1])).collect::<Vec<_>>(),
            &[1.0; 5],
            1e-3,
        );
    }
}

#[test]
fn an_optimum_next_to_a_limit_is_not_moved_onto_it() {
    let design = Design::new(&linear(&[4.0]), [Variable::real("dose", 0.0..=1e5)]).minimize("1 / dose + y");
    for designed in on_each_device(&design) {
        assert_near(&[numbers(&designed.designs[0])[0], designed.designs[0].goals[0]], &[0.5, 4.0], 1e-3);
    }
}

#[test]
fn an_answer_far_below_the_ranges_is_found() {
    let plain = Design::new(&linear(&[1.0, 2.0]), [Variable::real("a", 0.0..=1e6), Variable::real("b", 0.0..=1e6)]);
    // The first three are by Lagrange's multipliers.
    let cases = [
        (plain.clone().maximize("a * b").subject_to("y <= 1e-2"), [5e-3, 2.5e-3]),
        (plain.clone().maximize("log(a) + log(b)").subject_to("y <= 10"), [5.0, 2.5]),
        (plain.clone().maximize("sqrt(a) + sqrt(b)").subject_to("y <= 6"), [4.0, 1.0]),
        (plain.maximize("a * exp(-a) + b / 1e6"), [1.0, 1e6]),
    ];
    for (design, want) in cases {
        assert_near(&numbers(&design.run(&Device::cpu()).unwrap().designs[0]), &want, 1e-2);
    }
}

#[test]
fn a_range_that_is_tiny_beside_its_size_is_searched() {
    let variables = [Variable::real("a", 0.0..=1.0), Variable::real("t", 1e9..=1e9 + 1.0)];
    let design = Design::new(&linear(&[1.0, 0.0]), variables).maximize("y - (t - 1000000000.25) ^ 2");
    assert!((numbers(&design.run(&Device::cpu()).unwrap().designs[0])[1] - 1_000_000_000.25).abs() < 1e-3);
}

#[test]
fn a_front_of_whole_and_real_numbers_reaches_both_ends() {
    // The last end trades a thousand of the first goal for a twentieth of the second.
    let variables = [Variable::integer("n", 0..=1000), Variable::integer("k", 0..=1), Variable::real("r", 0.0..=1.0)];
    let design = Design::new(&linear(&[1.0, 1000.0, 1.0]), variables).minimize("y").maximize("n + 0.05 * k + r");
    for designed in on_each_device(&design.subject_to("n + r <= 900.5").top(4)) {
        let [first, _, _, last] = &designed.designs[..] else { panic!("{designed:?}") };
        assert_eq!(numbers(first), [0.0; 3]);
        assert_near(&last.goals, &[1900.5, 900.55], 1e-6);
    }
}

#[test]
fn a_row_with_no_answer_keeps_its_place() {
    let variables = [Variable::integer("age", 0..=100), Variable::real("distance", 0.0..=1.0)];
    let near = |rows: &[[&str; 2]]| {
        let design = Design::new(&linear(&[0.01, 1.0]), variables.clone()).subject_to("y >= 1.2").fix("age");
        design.near(Table::new(["age", "distance"], rows.to_vec()).unwrap()).run(&Device::cpu())
    };
    let table = near(&[["60", "0.1"], ["10", "0.1"], ["50", "0.75"]]).unwrap().table().unwrap();
    assert_eq!(table.header(), ["age", "distance", "y", "distance_", "active", "missed"]);
    assert_near(&[table.rows()[0][1].parse().unwrap()], &[0.6], 1e-5);
    assert_eq!(table.rows()[1], ["", "", "", "", "", "y >= 1.2: missed by 1.0000e-1"]);
    assert_eq!([&table.rows()[2][1], &table.rows()[2][5]], ["0.75", ""]);
    assert_eq!(near(&[["10", "0.1"]]).unwrap_err().kind(), ErrorKind::Infeasible);
}

#[test]
fn a_variable_that_no_condition_reads_keeps_its_value() {
    let variables = [Variable::real("debt", 0.0..=1e6), Variable::real("income", 0.0..=1e6)];
    let rows = Table::new(["debt", "income"], [["500", "20000"]]).unwrap();
    let design = Design::new(&linear(&[1.0, 1.0]), variables).subject_to("income >= 20100").near(rows);
    for designed in on_each_device(&design) {
        assert_eq!(numbers(&designed.designs[0]), [500.0, 20100.0]);
    }
}

#[test]
fn the_nearest_design_changes_only_what_pays_most() {
    let variables = [Variable::real("a", 0.0..=1.0), Variable::real("b", 0.0..=10.0), Variable::real("c", 0.0..=1.0)];
    let rows = [["7", "0.1", "1", "0.123456789"], ["8", "0.1", "9.9", "0.9"], ["9", "0", "0", "0"]];
    let rows = Table::new(["id", "A", "b", "c"], rows).unwrap();
    let design = Design::new(&linear(&[1.0, 0.2, 5.0]), variables).subject_to("y >= 2.5").near(rows).fix("c");
    for designed in on_each_device(&design) {
        let [first, second, third] = &designed.designs[..] else { panic!("{designed:?}") };
        assert_eq!((&first.changes[..], numbers(first)[2]), (&[(1, Setting::Number(1.0))][..], 0.123456789));
        assert_near(&[numbers(first)[1], first.goals[0]], &[8.913580, 0.791358], 1e-3);
        assert_eq!((numbers(second), second.goals[0]), (vec![0.1, 9.9, 0.9], 0.0));
        assert_near(&numbers(third), &[0.5, 10.0, 0.0], 1e-2);
    }
}

#[test]
fn a_table_of_data_gives_the_kinds() {
    let rows = [["0.5", "1", "1", "0", "3"], ["2.5", "4", "0", "1", "9"]];
    let data = Table::new(["size", "count", "red", "blue", "price"], rows).unwrap();
    let design = Design::from_table(&linear(&[1.0, 1.0, 1.0, 2.0]), data)
        .outputs(["price"])
        .maximize("price")
        .subject_to("count <= 2.5");
    let mut notices = String::new();
    let designed = design.run_with(&Device::cpu(), &mut Monitor::new().on_notice(|notice| notices += notice)).unwrap();
    assert_eq!(designed.table().unwrap().rows()[0], ["2.5", "2", "0", "1", "6.5", "max of size"]);
    assert!(notices.contains("`count` is an integer, `red` is one-hot"), "{notices}");
}

#[test]
fn what_cannot_be_solved_is_refused_with_its_cause() {
    let plain =
        Design::new(&linear(&[1.0, 1.0]), [Variable::real("a", 0.0..=1.0), Variable::real("b", 0.0..=1.0)]).starts(16);
    let with = |variable| Design::new(&linear(&[1.0]), [variable]).minimize("y");
    let cases = [
        (
            plain.clone().subject_to("a <= 2").subject_to("y  >= 2.25"),
            ErrorKind::Infeasible,
            "y  >= 2.25: missed by 2.5000e-1",
        ),
        (plain.clone().subject_to("a != 1"), ErrorKind::Goal, "`<`, `<=`, `>`, `>=` or `==`"),
        (plain.clone().subject_to("a > a"), ErrorKind::Infeasible, "a > a: its sides are equal"),
        (plain.clone().subject_to("1e-6 * (a + 5) <= 1e-6"), ErrorKind::Infeasible, "missed by 4.0000e-6"),
        (plain.clone().maximize("x"), ErrorKind::Goal, "[1, 2]"),
        (plain.clone().minimize("aa"), ErrorKind::UnknownTensor, "did you mean `a`"),
        (plain.clone().minimize("log(a - 5)"), ErrorKind::NonFinite, "finite"),
        (plain.clone().minimize("a").outputs(["u", "v"]), ErrorKind::Options, "2 outputs"),
        (plain.minimize("a").top(5000), ErrorKind::Limit, "1000"),
        (with(Variable::real("a", std::ops::RangeInclusive::new(2.0, 1.0))), ErrorKind::Input, "above its max"),
        (with(Variable::choice("a", ["u", "v"])), ErrorKind::Input, "takes numbers"),
        (
            Design::new(&linear(&[1.0, 1.0]), [Variable::real("a", 0.0..=1.0)]).minimize("y"),
            ErrorKind::Shape,
            "2 features",
        ),
    ];
    for (design, kind, words) in cases {
        let error = design.run(&Device::cpu()).unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(words), "{error:?} lacks {words}");
    }
}

#[test]
fn a_column_s_header_that_needs_quotes_is_named() {
    for name in ["Starch %", "Temp (C)", "feed-rate", "2nd pass"] {
        let design = Design::new(&linear(&[2.0]), [Variable::real(name, 0.0..=9.0)]).maximize("y");
        let error = design.clone().subject_to(format!("{name} <= 3")).run(&Device::cpu()).unwrap_err();
        assert!(error.to_string().contains(&format!("write '{name}' in quotes")), "{error}");
        let designed = design.subject_to(format!("'{name}' <= 3")).run(&Device::cpu()).unwrap();
        assert_near(&designed.designs[0].goals, &[6.0], 1e-4);
    }
}

#[test]
fn true_and_false_are_a_choice_of_numbers() {
    let variables = ["on", "off"].map(|name| Variable::choice(name, ["TRUE", "false"]));
    let designed = Design::new(&linear(&[2.0, -1.0]), variables).maximize("y").run(&Device::cpu()).unwrap();
    assert_eq!(numbers(&designed.designs[0]), [1.0, 0.0]);
}

#[test]
fn data_show_outputs_and_columns_that_are_in_the_wrong_order() {
    let net = ModelBuilder::new("two");
    net.input("x", [2]).dense(&[1.0, 0.0, 0.0, 10.0], &[0.0, 0.0]).output("y");
    let model = net.build().unwrap();
    let run = |header: [&str; 4], outputs: [&str; 2]| {
        let row = |at: i32| [at, 20 + at % 5, at, 200 + at % 5 * 10].map(|number| number.to_string());
        let design = Design::from_table(&model, Table::new(header, (0..20).map(row)).unwrap());
        let notices = std::sync::Mutex::new(String::new());
        let mut monitor = Monitor::new().on_notice(|notice| *notices.lock().unwrap() += notice);
        let designed = design.outputs(outputs).maximize("gain").run_with(&Device::cpu(), &mut monitor);
        drop(monitor);
        (designed.map(|designed| designed.designs[0].goals[0]), notices.into_inner().unwrap().contains("misses"))
    };
    assert!(matches!(run(["a", "b", "gain", "cost"], ["gain", "cost"]), (Ok(19.0), false)));
    let error = run(["a", "b", "gain", "cost"], ["cost", "gain"]).0.unwrap_err();
    assert!(error.to_string().contains("named `cost` follows the column `gain`"), "{error}");
    assert!(matches!(run(["gain", "b", "cost", "a"], ["gain", "cost"]), (Ok(_), true)));
}

#[test]
fn a_row_outside_the_limits_is_moved_with_a_notice() {
    let design = Design::new(&linear(&[1.0]), [Variable::real("time", 0.0..=30.0)]).subject_to("y >= 5");
    for (time, nearest, is_remarked) in [("35", 30.0, true), ("30", 30.0, false)] {
        let notices = std::sync::Mutex::new(String::new());
        let mut monitor = Monitor::new().on_notice(|notice| *notices.lock().unwrap() += notice);
        let rows = Table::new(["time"], [[time]]).unwrap();
        let designed = design.clone().near(rows).run_with(&Device::cpu(), &mut monitor).unwrap();
        assert_eq!(numbers(&designed.designs[0]), [nearest]);
        assert_eq!(notices.lock().unwrap().contains("outside the limits of time"), is_remarked);
    }
}
