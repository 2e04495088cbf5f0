//! Gradients where the chain rule meets 0 times infinity, against values worked by hand.

use backdrive::ErrorKind;

use super::sketch::{array, model};
use super::{assert_close, assert_refused, devices};

#[track_caller]
fn check(nodes: &str, x: &str, want: &[f32]) {
    let job = model(&format!("input x 2; {nodes}")).gradient("sum(y)").input("x", array(x));
    for device in devices() {
        assert_close(job.run(&device).unwrap().get("x").unwrap().data(), want, 1e-5, nodes);
    }
}

#[test]
fn a_branch_that_is_dropped_adds_nothing() {
    check("c = Less x 0.; e = Exp x; y = Where c e x", "[100,-1]", &[1.0, (-1f32).exp()]);
    check("c = Greater x 0.; l = Log x; p = Mul x l; y = Where c p 0.", "[0,1]", &[0.0, 1.0]);
    check("c = Greater x 0.; r = Sqrt x; t = Tanh r; y = Where c t x", "[-4,1]", &[1.0, 0.209_987_2]);
    check("c = Equal x 0.; s = Sin x; q = Div s x; y = Where c 1. q", "[0,1]", &[0.0, -0.301_168_7]);
    check("e = Exp x; y = Clip e _ 10.", "[100,0]", &[0.0, 1.0]);
    // One condition drops all of a branch that has a product and a softmax.
    let branch = "l = Log x; m = MatMul l [1.,2.,3.,4.]@2,2; p = Softmax m";
    check(&format!("s = ReduceMin x; c = Greater s 0.; {branch}; y = Where c p x"), "[-1,2]", &[1.0, 1.0]);
}

#[test]
fn a_norm_has_no_slope_at_zero() {
    check("s = Mul x x; t = ReduceSum s; y = Sqrt t", "[0,0]", &[0.0, 0.0]);
    check("s = Mul x x; t = ReduceSum s; y = Sqrt t", "[3,4]", &[0.6, 0.8]);
    check(
        "m = ReduceMean x; d = Sub x m; s = Pow d 2.; v = ReduceMean s; u = Mul v 2.; y = Sqrt u",
        "[1,1]",
        &[0.0; 2],
    );
    check("a = Abs x; s = Pow a 3.; t = ReduceSum s; y = Pow t 0.333333", "[0,0]", &[0.0, 0.0]);
    check("d = Sub x 1.; c = Clip d 0.; y = Sqrt c", "[1,5]", &[0.0, 0.25]);
}

#[test]
fn a_pole_that_counts_is_still_refused() {
    for nodes in ["y = Sqrt x", "c = Less x 1.; r = Sqrt x; y = Where c r x"] {
        let job = model(&format!("input x 2; {nodes}")).gradient("sum(y)").input("x", array("[0,4]"));
        assert_refused(job.run(&devices()[0]), ErrorKind::NonFinite, &["gradient"]);
    }
}
