//! Element-wise functions, one awkward number at a time rather than on average.

use super::{careless_gpu, devices};
use crate::engine::Machine;
use crate::graph::{Func, Graph, Program};
use crate::reference::element;
use crate::tensor::Tensor;

/// Compares each of `funcs` at each pair of operands with the oracle, on every device.
fn check(funcs: &[Func], pairs: &[[f32; 2]], tolerance: f32) {
    let graph = Graph::new();
    let mut program = Program::new(&graph);
    let column = |i: usize| Tensor::new([pairs.len()], pairs.iter().map(|pair| pair[i]).collect::<Vec<_>>()).unwrap();
    let x = [0, 1].map(|i| program.input(&column(i)));
    let ports: Vec<_> = funcs.iter().map(|&func| program.output(graph.map(func, &x[..func.arity()]))).collect();
    for (label, device) in devices().into_iter().chain([("a careless GPU".into(), careless_gpu())]) {
        let mut machine = Machine::compile(&program, &device).unwrap();
        machine.run(1).unwrap();
        for (&func, &port) in funcs.iter().zip(&ports) {
            for (&[a, b], &got) in pairs.iter().zip(machine.read(port).unwrap().data()) {
                let want = element(func, [a.into(), b.into(), 0.0]) as f32;
                let close = got == want || (got - want).abs() <= tolerance * want.abs() + 1e-37 && want.is_finite();
                assert!(close || got.is_nan() && want.is_nan(), "{func:?}({a}, {b}) on {label} is {got}, not {want}");
            }
        }
    }
}

fn with_both_signs(numbers: &[f32]) -> Vec<f32> {
    numbers.iter().flat_map(|&x| [x, -x]).collect()
}

fn all_pairs(firsts: &[f32], seconds: &[f32]) -> Vec<[f32; 2]> {
    firsts.iter().flat_map(|&a| seconds.iter().map(move |&b| [a, b])).collect()
}

#[test]
fn functions_at_extremes() {
    use Func::*;
    let points =
        with_both_signs(&[0.0, 1e-8, 1e-3, 0.3, 0.5, 0.75, 1.0, 1.5, 2.0, 2.5, 3.0, 9.0, 45.0, 80.0, 200.0, 1e4]);
    let unary = [Neg, Abs, Sign, Floor, Round, Sqrt, Exp, Expm1, Log, Log1p, Atan, Tanh, Erf, Sigmoid, Softplus, Relu];
    let binary = [Div, Pow, Max, Min, Less, LessOrEqual, Equal, Gate, Random];
    check(&[&unary[..], &binary].concat(), &all_pairs(&points, &points[..22]), 2e-5);
}

#[test]
fn infinities_and_nan_are_kept() {
    use Func::*;
    let points = with_both_signs(&[0.0, 2.0, f32::INFINITY, f32::NAN]);
    check(&[NonFinite, Relu, Max, Min, Div, Exp, Sqrt, Sin, Cos, Sigmoid], &all_pairs(&points, &points), 1e-6);
}

#[test]
fn sine_and_cosine_of_any_angle() {
    let near_zeros = (1..40).map(|quarters| quarters as f32 * std::f32::consts::FRAC_PI_2);
    let every_exponent = (-20..128).flat_map(|exponent| [1.0, 1.37, 1.99].map(|x| x * 2f32.powi(exponent)));
    let angles = with_both_signs(&near_zeros.chain(every_exponent).chain([0.0, 0.7799, 0.78]).collect::<Vec<_>>());
    // A zero is found to 2⁻⁴⁰ of a turn, which leaves the tiny values beside it with fewer digits.
    let (tiny, others): (Vec<f32>, _) = angles.iter().partition(|x| x.sin().abs().min(x.cos().abs()) < 1e-4);
    check(&[Func::Sin, Func::Cos], &all_pairs(&others, &[0.0]), 1e-6);
    check(&[Func::Sin, Func::Cos], &all_pairs(&tiny, &[0.0]), 1e-3);
}

#[test]
fn whole_results_are_exact() {
    let factors = with_both_signs(&(1..=120).map(|n| n as f32).chain([4093.0]).collect::<Vec<_>>());
    let multiples: Vec<_> = all_pairs(&factors, &factors).into_iter().map(|[a, b]| [a * b, b]).collect();
    check(&[Func::Div], &multiples, 0.0);
    check(&[Func::Sqrt], &factors.iter().map(|x| [x * x, 0.0]).collect::<Vec<_>>(), 0.0);
    let dividends = with_both_signs(&[0.0, 40.0, 41.0, 42.0, 12_582_911.0, 16_777_214.0, 16_777_215.0]);
    check(&[Func::Quotient], &all_pairs(&dividends, &factors), 0.0);
    let mut powers = all_pairs(&factors, &(0..=24).map(|n| n as f32).collect::<Vec<_>>());
    powers.retain(|&[base, exponent]| f64::from(base).powf(exponent.into()).abs() <= f64::from(1 << 24));
    check(&[Func::Pow], &powers, 0.0);
}
