//! Pictures that a model declares as bytes. To a job they are floating-point numbers, which are rounded on the way in.

use super::network::{Kind, Network};
use super::ops::{self, Typed};
use super::{Model, TensorInfo};
use crate::error::{Remedy, Result, ensure, error};
use crate::graph::Value;

/// Marks such inputs. Beside a floating-point input, bytes are more likely a mask, and stay integers.
pub(super) fn adopt(network: &mut Network) {
    if network.inputs.iter().any(TensorInfo::is_floating) {
        return;
    }
    let is_picture =
        |input: &&mut TensorInfo| input.kind == Kind::BYTE && matches!(input.shape(), Some([_, _, _] | [_, _, _, _]));
    for input in network.inputs.iter_mut().filter(is_picture) {
        input.kind = Kind::Float;
        input.is_bytes = true;
    }
}

impl TensorInfo {
    /// The input as the model's first nodes get it.
    pub(super) fn entering<'g>(&self, value: Value<'g>) -> Result<Typed<'g>> {
        match self.is_bytes {
            true => ops::rounded(value, value.graph.scalar(0.0), Kind::BYTE),
            false => Ok(Typed { value, kind: self.kind }),
        }
    }
}

impl Model {
    /// Fails unless `input` can take these numbers.
    pub(crate) fn check_numbers(&self, input: &TensorInfo, numbers: &[f32]) -> Result<()> {
        let name = input.name();
        let fraction = numbers.iter().find(|number| number.fract() != 0.0);
        if let Some(number) = fraction.filter(|_| !input.is_floating()) {
            return Err(error!(Input, "the input `{name}` takes whole numbers, but its array holds {number}"));
        }
        if !input.is_bytes {
            return Ok(());
        }
        let white = self.preprocess.pixel_max;
        if white.is_none() && fraction.is_some() && numbers.iter().all(|&number| number <= 1.0) {
            return Err(error!(
                Input,
                "the input `{name}` takes bytes from 0 to 255, but was given numbers from 0 to 1"
            )
            .hint("set the preprocessing's pixel maximum to 255")
            .remedy(Remedy::ScalePixels));
        }
        let outside =
            numbers.iter().map(|number| number * white.unwrap_or(1.0)).find(|byte| !(-0.5..255.5).contains(byte));
        ensure!(outside.is_none(), Input, "the input `{name}` takes bytes, but would get {}", outside.unwrap_or(0.0));
        Ok(())
    }
}
