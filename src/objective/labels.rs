//! The labels of `cross_entropy` and `margin`. They are run-time inputs, so the host checks them when they are set.

use super::one_hot;
use crate::error::{Result, ensure, error};
use crate::graph::Value;

/// What labels must hold, with the number of classes.
#[derive(Clone, Copy, Debug)]
pub(super) enum Labels {
    Numbers(usize),
    Probabilities(usize),
    OneHot(usize),
}

impl Labels {
    /// `labels` as one row of probabilities for each of `rows`. Their shape says what they are.
    pub fn targets<'g>(labels: Value<'g>, rows: Value<'g>, soft: bool) -> Result<(Value<'g>, Self)> {
        let long_axes = |shape: &[usize]| shape.iter().copied().filter(|&len| len != 1).collect::<Vec<_>>();
        let (shape, given) = (rows.shape(), long_axes(&labels.shape()));
        let (each_row, classes) = (&shape[..shape.len() - 1], shape[shape.len() - 1]);
        let spelt_out = if soft { Self::Probabilities(classes) } else { Self::OneHot(classes) };
        let (targets, kind) = if given.is_empty() {
            (one_hot(labels.reshape(&[]), classes), Self::Numbers(classes))
        } else if given == long_axes(each_row) && labels.shape() != [1, classes] {
            (one_hot(labels.reshape(each_row), classes), Self::Numbers(classes))
        } else if given == long_axes(&shape) {
            (labels.reshape(&shape), spelt_out)
        } else if given == [classes] {
            (labels.reshape(&[classes]), spelt_out)
        } else {
            return Err(error!(Shape, "labels of shape {:?} do not fit scores of shape {shape:?}", labels.shape())
                .hint(format_args!("give one class number, {each_row:?} of them, or probabilities {shape:?}")));
        };
        Ok((targets.broadcast(&shape), kind))
    }

    pub fn check(self, values: &[f64]) -> Result<()> {
        let (Self::Numbers(classes) | Self::Probabilities(classes) | Self::OneHot(classes)) = self;
        if let Self::Numbers(_) = self {
            for &label in values {
                let known = label.fract() == 0.0 && (0.0..classes as f64).contains(&label);
                let (label, last) = (label as f32, classes - 1);
                ensure!(known, Input, "the label {label} is no class: there are {classes}, numbered 0 to {last}");
            }
            return Ok(());
        }
        for (index, row) in values.chunks(classes).enumerate() {
            let (valid, rule) = match self {
                Self::OneHot(_) => (row.iter().all(|&p| p == 0.0 || p == 1.0), "be zeros with a single 1"),
                _ => (row.iter().all(|&p| p >= 0.0), "add up to 1 with none below 0"),
            };
            if !(valid && (row.iter().sum::<f64>() - 1.0).abs() < 0.01) {
                let error = error!(Input, "labels with a value for each of the {classes} classes must {rule}");
                return Err(error.hint(format_args!("row {index} does not; class numbers come one for each sample")));
            }
        }
        Ok(())
    }
}
