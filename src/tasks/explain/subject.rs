//! The scores that are explained.

use std::cell::OnceCell;

use super::Explain;
use crate::Tensor;
use crate::error::{Result, error};
use crate::graph::{Program, Value};
use crate::model::Model;
use crate::objective::{Clues, Pick, Remark, Scores, values_at};

pub(super) struct Subject<'a> {
    pub pick: Pick<'a>,
    class: Option<usize>,
    class_axis: Option<usize>,
    /// The scores where they were first looked at, so that every batch gets the same reading.
    first_values: OnceCell<Option<Tensor>>,
}

impl<'a> Subject<'a> {
    pub fn new(explain: &'a Explain, model: &'a Model) -> Result<Self> {
        let output = model.outputs().iter().find(|output| output.is_floating()).map(|output| output.name());
        let text = explain.scores.as_deref().or(output);
        let text = text.ok_or_else(|| error!(Model, "{} has no floating-point output", model.name()))?;
        let pick = Pick::parse(text, |name| model.has_tensor(name))?;
        Ok(Self { pick, class: explain.class, class_axis: explain.class_axis, first_values: OnceCell::new() })
    }

    /// The logits `[n, classes]` in `whole`, which is the picked tensor in `program`, and how they were found.
    /// Where a sample has many rows of them, as in segmentation, they are summed.
    pub fn logits<'g>(
        &self,
        whole: Value<'g>,
        samples: Option<usize>,
        program: &Program<'g>,
    ) -> Result<(Value<'g>, Remark)> {
        let name = self.pick.text;
        let tensor = self.pick.apply(whole)?;
        // A regression may give a bare vector, with one number for each sample.
        let one_each = tensor.rank() == 1 && samples == Some(tensor.len());
        let tensor = if one_each { tensor.reshape(&[tensor.len(), 1]) } else { tensor };
        let start = |value| self.first_values.get_or_init(|| values_at(value, program)).clone();
        let clues = Clues { axis: self.class_axis, labels: None, start: Some(&start) };
        let scores = Scores::for_explaining(tensor, clues).map_err(|error| error.at(format_args!("`{name}`")))?;

        let rows = scores.arranged(scores.logits);
        let classes = rows.dim(rows.rank() - 1);
        if let Some(class) = self.class.filter(|&class| class >= classes) {
            return Err(match classes {
                1 => error!(Options, "`{name}` has a single score, and no class {class}").hint("leave the class out"),
                _ => error!(Options, "`{name}` has classes 0 to {}, and no class {class}", classes - 1),
            });
        }
        let mut remark = scores.remark(name);
        if let positions @ 2.. = rows.len() / rows.dim(0) / classes {
            remark.text += &format!("; they are summed over {positions} positions, unless an index picks one");
        }
        let positions = Vec::from_iter(1..rows.rank() - 1);
        Ok((rows.sum(&positions).reshape(&[rows.dim(0), classes]), remark))
    }
}
