//! Tables and options that must be refused, or remarked on.

use backdrive::Device;
use backdrive::fit::Fit;

use super::{LINE, POINTS, fit, line, with_notices};

#[track_caller]
fn assert_refused(job: Fit, words: &str) {
    let error = job.run(&Device::cpu()).unwrap_err().to_string();
    assert!(error.contains(words), "{error}");
}

#[test]
fn bad_variables_are_refused() {
    let with_prior = |cells: &str| format!("name,min,max,mean,std; t,0,20,,; slope,0,4,{cells}; offset,0,2,,");
    let cases = [
        ("name,min; t,0".into(), "no column `max`"),
        ("name,min,max; t,0,20; slope,0,4".into(), "takes 3 features"),
        ("name,min,max; t,0,20; slope,4,0; offset,0,2".into(), "`slope`: its min, 4, is above its max"),
        ("name,min,max; t,0,20; slope,2,2; offset,1,1".into(), "nothing is unknown"),
        ("name,min,max; t,0,20; chain,0,4; offset,0,2".into(), "another name"),
        ("name,min,max,mu,sd; t,0,20,,; slope,0,4,2,1; offset,0,2,,".into(), "`mu` seems to describe a prior"),
        ("name,min,max,kind; t,,,one-hot g; slope,,,one-hot g; offset,0,2,".into(), "`t` must be 0 or 1, not 8"),
        (with_prior("2,"), "row 2: a normal prior needs both"),
        (with_prior("2,0"), "row 2: a `std` must be above 0"),
        (with_prior("two,1"), "row 2: `mean`: `two` is no number"),
        (with_prior("400,1"), "outside its limits"),
    ];
    for (variables, words) in cases {
        assert_refused(fit(&line(), &variables, POINTS), words);
    }
}

#[test]
fn bad_data_are_refused() {
    let cases = [
        ("t,z", "need a header"),
        ("t,z; 1,3; ,5", "row 2: `t`: the cell is empty"),
        ("t,z; 1,3; 2,5 V", "row 2: `z`: `5 V` is no number"),
        ("t,z; 1,; 2,NaN", "no measurement of z"),
        ("t,z,z; 1,3,3", "`z` appears twice"),
        ("t,z,Sigma; 1,3,0.1", "each row its own noise"),
        ("t (s),z; 1,3", "`t (s)` may be meant for `t`"),
        ("t,ofset,z; 1,1,3", "`ofset` may be meant for `offset`"),
        ("t,z; 1,3; 2,5; 2,5", "too few different measurements to show its noise: 2, for 2 unknowns"),
    ];
    for (data, words) in cases {
        assert_refused(fit(&line(), LINE, data), words);
    }
}

#[test]
fn bad_options_are_refused() {
    let job = || fit(&line(), LINE, POINTS);
    assert_refused(job().outputs(["z", "w"]), "2 outputs are named, but `y` has 1");
    assert_refused(job().outputs(["t"]), "`t` names more than one");
    assert_refused(job().sigma(f64::NAN), "a sigma must be above 0");
    assert_refused(job().sigmas([("y", 1.0)]), "`y` has a sigma, but is no output");
    assert_refused(job().draws(0), "`draws` must be from 1");
}

#[test]
fn spare_columns_and_values_beyond_the_limits_get_notices() {
    let job = fit(&line(), LINE, "T,z,operator; 1,3,Ann; 30,61,Bo").sigma(0.1).chains(100).draws(5);
    let (posterior, notices) = with_notices(&job, &Device::cpu());
    assert!(notices.contains("left aside: operator") && notices.contains("30 for `t`, outside"), "{notices}");
    assert_eq!(posterior.unwrap().chains, [0; 5]);
}

#[test]
fn a_column_that_is_a_variable_by_another_spelling_is_not_left_aside() {
    let variables = "name,min,max; Press temp (°C),0,20; slope,-9,9; offset,-9,9";
    let run = |header: &str| fit(&line(), variables, &format!("{header},z; 1,3; 2,5")).sigma(1.0).run(&Device::cpu());
    for header in ["Press temp", "press_temperature", "Temp", "PressTemp", "Press temp [K]", "temp of press / C"] {
        let error = run(header).map(drop).unwrap_err().to_string();
        assert!(error.contains("may be meant for `Press temp (°C)`"), "{header}: {error}");
    }
    for header in ["Press operator", "Date", "Room (°C)"] {
        assert_eq!(run(header).unwrap().figures.unknowns.len(), 3, "{header}");
    }
}
