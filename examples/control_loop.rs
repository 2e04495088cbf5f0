//! Steers the reactor's surrogate to one set point after another. The job is compiled once, and each solve starts
//! from the settings of the one before.

use backdrive::{Adam, Device, Model, Result, Tensor};

/// The gain that the model gives after each solve.
fn follow(set_points: &[f32]) -> Result<Vec<f32>> {
    let model = Model::load("assets/reactor.onnx")?;
    let features = |temperature: f32| Tensor::new([1, 5], [3e6, temperature, 0.6, 0.2, 0.2]);
    let mut run = model
        .minimize("(y[0, 0] - wanted) ^ 2")
        .input("x", features(300.0)?)
        .input("wanted", 0.0)
        // Equal limits freeze all but the temperature.
        .input("low", features(290.0)?)
        .input("high", features(355.0)?)
        .between("x", "low", "high")
        .optimizer(Adam::new(1.0))
        .compile(&Device::cpu())?;
    let mut gains = Vec::new();
    for &wanted in set_points {
        run.set("wanted", wanted)?;
        let settings = run.read("x")?;
        run.set("x", settings)?;
        run.restart()?;
        run.steps(200)?;
        gains.push(run.read("y")?.data()[0]);
    }
    Ok(gains)
}

fn main() -> Result<()> {
    println!("{:?}", follow(&[0.35, 0.45, 0.4])?);
    Ok(())
}

#[test]
fn each_set_point_is_reached() {
    let set_points = [0.35, 0.45, 0.4];
    let gains = follow(&set_points).unwrap();
    assert!(gains.iter().zip(set_points).all(|(gain, wanted)| (gain - wanted).abs() < 1e-3), "{gains:?}");
}
