//! The update rules and their settings. `first_order` and `lbfgs` turn them into graph nodes.

use crate::error::{Result, ensure};
use crate::identity::Identity;

/// Pairs of vectors that L-BFGS may remember.
pub(crate) const HISTORY_LIMIT: usize = 100;

/// An update rule. Make one from [`Adam`], [`Sgd`], [`Sign`] or [`Lbfgs`]. The default is Adam at 0.01.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Optimizer {
    /// See [`Adam`].
    Adam(Adam),
    /// See [`Sgd`].
    Sgd(Sgd),
    /// See [`Sign`].
    Sign(Sign),
    /// See [`Lbfgs`].
    Lbfgs(Lbfgs),
}

/// Adam, as PyTorch or Keras computes it.
///
/// ```
/// let for_style_transfer = backdrive::Adam::keras(5.0).beta1(0.99).epsilon(0.1);
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Adam {
    pub(super) rate: f64,
    pub(super) beta1: f64,
    pub(super) beta2: f64,
    pub(super) epsilon: f64,
    pub(super) keras: bool,
}

impl Adam {
    /// PyTorch's Adam, with betas 0.9 and 0.999 and epsilon 1e-8.
    pub fn new(learning_rate: f64) -> Self {
        Self { rate: learning_rate, beta1: 0.9, beta2: 0.999, epsilon: 1e-8, keras: false }
    }

    /// Keras' Adam, which adds epsilon (1e-7) before the bias correction.
    pub fn keras(learning_rate: f64) -> Self {
        Self { epsilon: 1e-7, keras: true, ..Self::new(learning_rate) }
    }

    /// Sets the decay of the gradient's running mean.
    pub fn beta1(self, beta1: f64) -> Self {
        Self { beta1, ..self }
    }

    /// Sets the decay of the squared gradient's running mean.
    pub fn beta2(self, beta2: f64) -> Self {
        Self { beta2, ..self }
    }

    /// Sets the number that is added to the denominator.
    pub fn epsilon(self, epsilon: f64) -> Self {
        Self { epsilon, ..self }
    }
}

/// Gradient descent, with momentum as in PyTorch.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Sgd {
    pub(super) rate: f64,
    pub(crate) momentum: f64,
}

impl Sgd {
    /// Plain gradient descent.
    pub fn new(learning_rate: f64) -> Self {
        Self { rate: learning_rate, momentum: 0.0 }
    }

    /// Sets the share of the last velocity that the next one keeps.
    pub fn momentum(self, momentum: f64) -> Self {
        Self { momentum, ..self }
    }
}

/// Moves every element by the learning rate, against the sign of its gradient.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Sign {
    rate: f64,
}

impl Sign {
    /// Steps of this size.
    pub fn new(learning_rate: f64) -> Self {
        Self { rate: learning_rate }
    }
}

/// Limited-memory BFGS with a backtracking line search.
///
/// A step is one evaluation of the gradient at a trial point. The iterate moves there only if the goal improves,
/// so the losses of a run never get worse. Samples that are independent each have a line search of their own.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Lbfgs {
    rate: f64,
    pub(crate) history: usize,
}

impl Lbfgs {
    /// The first trial moves no element further than `first_step`. The curvature sets the size of later ones.
    pub fn new(first_step: f64) -> Self {
        Self { rate: first_step, history: 10 }
    }

    /// Sets how many past steps estimate the curvature: 10 by default, 100 at most. Each takes twice the input's size.
    pub fn history(self, history: usize) -> Self {
        Self { history, ..self }
    }
}

macro_rules! rules {
    ($($rule:ident),*) => {
        $(impl From<$rule> for Optimizer {
            fn from(rule: $rule) -> Self {
                Self::$rule(rule)
            }
        })*

        impl Optimizer {
            pub(crate) fn learning_rate(&self) -> f64 {
                match self {
                    $(Self::$rule(rule) => rule.rate,)*
                }
            }

            pub(crate) fn set_learning_rate(&mut self, rate: f64) {
                match self {
                    $(Self::$rule(rule) => rule.rate = rate,)*
                }
            }
        }
    };
}

rules!(Adam, Sgd, Sign, Lbfgs);

impl Default for Optimizer {
    fn default() -> Self {
        Adam::new(0.01).into()
    }
}

impl Optimizer {
    /// Adds the rule and its settings to a job's identity.
    pub(crate) fn identify(&self, identity: &mut Identity) {
        identity.set("learning_rate", self.learning_rate());
        match *self {
            Self::Adam(Adam { rate: _, beta1, beta2, epsilon, keras }) => {
                identity.set("optimizer", if keras { "keras_adam" } else { "adam" });
                identity.option("beta1", beta1, 0.9);
                identity.option("beta2", beta2, 0.999);
                identity.option("epsilon", epsilon, if keras { 1e-7 } else { 1e-8 });
            }
            Self::Sgd(Sgd { rate: _, momentum }) => {
                identity.set("optimizer", "sgd");
                identity.option("momentum", momentum, 0.0);
            }
            Self::Sign(Sign { rate: _ }) => identity.set("optimizer", "sign"),
            Self::Lbfgs(Lbfgs { rate: _, history }) => {
                identity.set("optimizer", "lbfgs");
                identity.option("history", history, 10);
            }
        }
    }

    /// Refuses settings that are out of range.
    pub(crate) fn check(&self) -> Result<()> {
        check_size("the learning rate", self.learning_rate())?;
        match *self {
            Self::Adam(Adam { beta1, beta2, epsilon, .. }) => {
                for (name, beta) in [("beta1", beta1), ("beta2", beta2)] {
                    ensure!((0.0..1.0).contains(&beta), Options, "{name} must be at least 0 and below 1, not {beta}");
                }
                check_size("epsilon", epsilon)
            }
            Self::Sgd(Sgd { momentum, .. }) => check_size("the momentum", momentum),
            Self::Sign(_) => Ok(()),
            Self::Lbfgs(Lbfgs { history, .. }) => {
                let fits = (1..=HISTORY_LIMIT).contains(&history);
                ensure!(fits, Options, "the history of L-BFGS must hold 1 to {HISTORY_LIMIT} steps, not {history}");
                Ok(())
            }
        }
    }
}

/// Refuses a setting that is negative, or not finite in single precision.
pub(crate) fn check_size(name: &str, value: f64) -> Result<()> {
    let valid = value >= 0.0 && (value as f32).is_finite();
    ensure!(valid, Options, "{name} must be a finite number that is not negative, not {value}");
    Ok(())
}
