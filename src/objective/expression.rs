//! Expressions in the language of goals that become part of a model.

use std::collections::HashMap;
use std::sync::Arc;

use super::syntax::split_assignment;
use super::tokens::MASK;
use super::{Goal, Scope};
use crate::error::{Error, Result, ensure, error, excerpt};
use crate::graph::Value;
use crate::model::{Formula, Model, SAID};
use crate::tensor::broadcast;

struct Expression {
    goal: Goal,
    /// The tensor whose place it takes, and whose shape it must have. That is its first operand.
    target: Option<String>,
}

impl Formula for Expression {
    fn text(&self) -> String {
        self.goal.text().trim().into()
    }

    fn operands(&self) -> Vec<String> {
        let target = self.target.as_deref();
        let mut names = self.goal.names();
        if self.goal.may_read_padding() && !names.contains(&MASK) {
            names.push(MASK);
        }
        let others = names.into_iter().filter(|&name| Some(name) != target);
        target.into_iter().chain(others).map(String::from).collect()
    }

    fn takes_last(&self) -> bool {
        self.goal.takes_last()
    }

    fn lower<'g>(&self, operands: &[Value<'g>]) -> Result<Value<'g>> {
        let names = self.operands();
        let tensors: HashMap<_, _> = names.iter().map(String::as_str).zip(operands.iter().copied()).collect();
        let mask = tensors.get(MASK).copied();
        let mut goal = self.goal.clone();
        let value = goal.lower_tensor(&Scope { graph: operands[0].graph, tensors, later: &[], start: None })?;
        goal.check_labels(|_| None)?;
        let value = mask.map_or(value, |mask| goal.unless_padded(value, mask));
        let Some(target) = &self.target else { return Ok(value) };
        let [new, old] = [value, operands[0]].map(Value::shape);
        let fits = broadcast(&new, &old).is_some_and(|both| both == old);
        ensure!(fits, Shape, "`{}` has shape {new:?}, but `{target}` has {old:?}", excerpt(&self.text()));
        Ok(value.broadcast(&old))
    }
}

impl Model {
    /// Changes a tensor for all that read it. `assignment` is `TENSOR = EXPRESSION`, in the language of goals, where
    /// `TENSOR` on the right means its old value.
    ///
    /// The tensor is an input, as it is given, or one that the model computes. It keeps its shape.
    ///
    /// ```
    /// use backdrive::{Device, Model, Tensor};
    ///
    /// // One shift that makes every picture a 3.
    /// let model = Model::load("assets/digits.onnx")?
    ///     .with_variable("shift", Tensor::full([28, 28, 1], 0.0)?)?
    ///     .with_assignment("image = clamp(image + shift, 0, 1)")?;
    /// let pictures = Tensor::full([4, 28, 28, 1], 0.1)?;
    /// let result = model.minimize("cross_entropy(probabilities, 3)").input("image", pictures).run(&Device::cpu())?;
    /// # Ok::<(), backdrive::Error>(())
    /// ```
    pub fn with_assignment(&self, assignment: &str) -> Result<Self> {
        let locate = |error: Error| error.at(format_args!("in `{}`", excerpt(assignment)));
        let (target, text) = split_assignment(assignment).ok_or_else(|| {
            error!(Goal, "`{}` is no assignment", excerpt(assignment)).hint(
                "write TENSOR = EXPRESSION for the whole tensor, as in h = h + v or h = h + mask * v; \
                 a name such as 'dense/BiasAdd:0' needs quotes",
            )
        })?;
        let goal = Goal::for_model(text, self).map_err(locate)?.assigned_to(target);
        for source in goal.names().into_iter().filter(|&name| self.has_tensor(name) && self.has_tensor(target)) {
            if self.is_computed_from(source, target)? {
                return Err(locate(error!(Goal, "`{source}` is computed from `{target}`, so it cannot set it")));
            }
        }
        let lacks_said = goal.names().contains(&SAID) && self.predicts_next_token() && !self.has_tensor(SAID);
        let model = if lacks_said { self.with_said()? } else { self.clone() };
        model.with_replacement(target, Arc::new(Expression { goal, target: Some(target.into()) })).map_err(locate)
    }

    /// Gives the model a new first output, called `via`, which is an expression over its tensors.
    ///
    /// [`then`](Self::then) feeds that on, so `generator.via("resize(picture, 224)")?.then(…)` fits a generator's
    /// pictures to a classifier.
    pub fn via(&self, expression: &str) -> Result<Self> {
        self.with_expression("via", expression)
    }

    /// [`via`](Self::via), under another name.
    pub(crate) fn with_expression(&self, name: &str, expression: &str) -> Result<Self> {
        let locate = |error: Error| error.at(format_args!("in `{}`", excerpt(expression)));
        let goal = Goal::for_model(expression, self).map_err(locate)?;
        ensure!(!goal.names().is_empty(), Goal, "`{}` reads no tensor of {}", excerpt(expression), self.name());
        self.with_first_output(name, Arc::new(Expression { goal, target: None })).map_err(locate)
    }
}
