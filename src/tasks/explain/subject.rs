//! The scores that are explained.

use std::cell::OnceCell;

use super::Explain;
use crate::Tensor;
use crate::error::{Result, error};
use crate::graph::{Program, Value};
use crate::model::{Classes, Label, Model};
use crate::objective::{Clues, Pick, Remark, Scores, TextArrays};
use crate::search::job::values_at;

pub(super) struct Subject<'a> {
    pub pick: Pick<'a>,
    model: &'a Model,
    asked: Option<&'a Label>,
    /// The classes and the place of the one that was asked for, once the scores have been looked at.
    found: OnceCell<(Classes, Option<usize>)>,
    class_axis: Option<usize>,
    /// The scores where they were first looked at, so that every batch gets the same reading.
    first_values: OnceCell<Option<Tensor>>,
}

impl<'a> Subject<'a> {
    pub fn new(explain: &'a Explain, model: &'a Model) -> Result<Self> {
        let text = model.ranking_scores(explain.options.scores.as_deref())?;
        Ok(Self {
            pick: Pick::parse(text, |name| model.has_tensor(name))?,
            model,
            asked: explain.options.target.as_ref(),
            found: OnceCell::new(),
            class_axis: explain.options.class_axis,
            first_values: OnceCell::new(),
        })
    }

    /// The place of the class that was asked for. Call [`logits`](Self::logits) first.
    pub fn class(&self) -> Option<usize> {
        self.found.get()?.1
    }

    /// The number of the class at `place`.
    pub fn number(&self, place: usize) -> i64 {
        self.found.get().map_or(place as i64, |(classes, _)| classes.number(place))
    }

    fn find_class(&self, count: usize) -> Result<(Classes, Option<usize>)> {
        let classes = self.model.classes_of(self.pick.name, count)?;
        let place = self.asked.map(|label| classes.place(label.clone())).transpose();
        let name = self.pick.text;
        match place {
            Err(_) | Ok(Some(1..)) if count == 1 => {
                Err(error!(Options, "`{name}` has a single score, so there is no class to choose")
                    .hint("leave the class out"))
            }
            place => Ok((classes, place.map_err(|error| error.at(format_args!("`{name}`")))?)),
        }
    }

    /// The logits `[n, classes]` in `whole`, which is the picked tensor in `program`, and how they were found.
    /// Where a sample has many rows of them, as in segmentation, they are summed.
    pub fn logits<'g>(
        &self,
        whole: Value<'g>,
        texts: &TextArrays<'_, 'g>,
        samples: Option<usize>,
        program: &Program<'g>,
    ) -> Result<(Value<'g>, Remark)> {
        let name = self.pick.text;
        let tensor = self.pick.apply_in(texts, whole)?;
        self.pick.check_sum(texts, whole)?;
        // A regression may give a bare vector, with one number for each sample.
        let one_each = tensor.rank() == 1 && samples == Some(tensor.len());
        let tensor = if one_each { tensor.reshape(&[tensor.len(), 1]) } else { tensor };
        let start = |value| self.first_values.get_or_init(|| values_at(value, program)).clone();
        let clues = Clues { axis: self.class_axis, labels: None, start: Some(&start) };
        let scores = Scores::for_explaining(tensor, clues).map_err(|error| error.at(format_args!("`{name}`")))?;

        let rows = scores.arranged(scores.logits);
        let classes = rows.dim(rows.rank() - 1);
        if self.found.get().is_none() {
            let found = self.find_class(classes)?;
            self.found.get_or_init(|| found);
        }
        let mut remark = scores.remark(name);
        if let positions @ 2.. = rows.len() / rows.dim(0) / classes {
            remark.text += &format!("; they are summed over {positions} positions, unless an index picks one");
        }
        let positions = Vec::from_iter(1..rows.rank() - 1);
        Ok((rows.sum(&positions).reshape(&[rows.dim(0), classes]), remark))
    }
}
