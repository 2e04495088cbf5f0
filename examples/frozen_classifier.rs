//! Gradient descent on the input of a frozen 784-10-10 classifier. The loss reads the logits inside the model by
//! name, and the learning rate is set while the run goes on.

use backdrive::{Device, Model, Result, Sgd, Tensor};

const INPUT: &str = "dense_1_input:0";

/// The losses of 20 steps at each of `rates`, from a 7 towards a 2.
fn descend(device: &Device, rates: &[f64]) -> Result<Vec<f32>> {
    let model = Model::from_bytes(include_bytes!("../assets/frozen.onnx"))?;
    let seven = include_bytes!("../assets/digits.u8")[7 * 784..][..784].iter().map(|&byte| f32::from(byte) / 255.0);
    let mut run = model
        .minimize("cross_entropy('net/logits/BiasAdd:0', label)")
        .input(INPUT, Tensor::new([1, 784], seven.collect::<Vec<_>>())?)
        .input("label", 2.0)
        .optimizer(Sgd::new(0.0))
        .compile(device)?;
    for &rate in rates {
        run.set_learning_rate(rate)?;
        run.steps(20)?;
    }
    Ok(run.losses()?.to_vec())
}

fn main() -> Result<()> {
    for (step, loss) in descend(&Device::auto()?, &[0.01, 0.1, 0.5])?.iter().enumerate().step_by(5) {
        println!("step {step:2}: loss {loss:.4}");
    }
    Ok(())
}

#[test]
fn the_loss_falls_only_while_the_rate_is_above_zero() -> Result<()> {
    for device in [Device::cpu(), Device::gpu()?] {
        let losses = descend(&device, &[0.0, 0.1, 0.0])?;
        assert!(losses[0] > 2.0 && losses[0] == losses[20], "{losses:?}");
        assert!(losses[20..=40].is_sorted_by(|a, b| a > b), "{losses:?}");
        assert!(losses[40] < 0.5 && losses[40] == losses[59], "{losses:?}");
    }
    Ok(())
}
