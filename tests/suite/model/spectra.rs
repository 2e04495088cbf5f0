//! Fourier transforms, against their defining sum.

use std::f64::consts::TAU;

use backdrive::Device;

use super::operators::check;
use super::{assert_close, devices, sketch, tensor};

#[test]
fn short_transforms_and_windows() {
    check(&[
        ("[1,2,3,4]@1,4,1", "y = DFT x onesided=1", "[10,0,-2,2,-2,0]@1,3,2"),
        ("[10,0,-2,2,-2,0]@1,3,2", "y = DFT x onesided=1 inverse=1", "[1,2,3,4]@1,4,1"),
        ("[1,2]@1,1,2", "y = DFT x 2 inverse=1", "[0.5,1,0.5,1]@1,2,2"),
        ("[1,2,3,5]@1,4,1", "y = STFT x 2 [1.,2.]", "[5,0,-3,0,13,0,-7,0]@1,2,2,2"),
        ("[1,1,1,1]", "w = HannWindow 4; y = Mul w x", "[0,0.5,1,0.5]"),
        ("[1,1,1]", "opset 29; w = HammingWindow 3 periodic=0; y = Mul w x", "[0.08,1,0.08]"),
        ("[1,1,1]", "w = BlackmanWindow 3 periodic=0; y = Mul w x", "[0,1,0]"),
        // The corners lie at 0, 700 and 2,100 Hz, which are the bins 0, 1 and 3.
        ("[1,2,4,8,16]", "m = MelWeightMatrix 1 8 5000 0. 4900.; y = MatMul x m", "[4]"),
    ]);
}

/// One length for each way: split by a small factor, by a large one, and a prime.
#[test]
fn long_transforms_of_any_length() {
    for len in [600, 37 * 41, 521] {
        let x: Vec<_> = (0..2 * len).map(|i| (i as f32 * 0.7).sin()).collect();
        let sum = |k: usize| {
            let terms = x.chunks(2).enumerate().map(|(j, x)| {
                let (sin, cos) = (-TAU * (j * k) as f64 / len as f64).sin_cos();
                [f64::from(x[0]) * cos - f64::from(x[1]) * sin, f64::from(x[0]) * sin + f64::from(x[1]) * cos]
            });
            terms.fold([0.0; 2], |sum, term| [sum[0] + term[0], sum[1] + term[1]]).map(|part| part as f32)
        };
        let wanted: Vec<_> = (0..len).flat_map(sum).collect();
        let model = sketch::model(&format!("input x 1,{len},2; y = DFT x"));
        for device in devices() {
            let got = model.evaluate().input("x", tensor(&[1, len, 2], &x)).run(&device).unwrap();
            assert_close(got.get("y").unwrap().data(), &wanted, 1e-3, "the spectrum");
        }
        // By Parseval's theorem, the energy of the spectrum is `len` times the signal's.
        let energy = model.gradient(format!("sum(y ^ 2) / {}", 2 * len)).input("x", tensor(&[1, len, 2], &x));
        assert_close(energy.run(&Device::cpu()).unwrap().get("x").unwrap().data(), &x, 1e-4, "the gradient");
    }
}
