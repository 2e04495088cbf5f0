//! An attribution's options and its report.

use serde::Serialize;

use super::{Explain, Explanation, Faithfulness, Method};
use crate::model::Label;
use crate::options::{options, spelling, words};
use crate::search::Monitor;

words!(Method {
    Saliency => "saliency",
    SmoothGrad => "smoothgrad",
    IntegratedGradients => "integrated-gradients",
    GradCam => "grad-cam",
});

options! {
    /// The options of an [`Explain`].
    pub struct Options {
        /// How the credit is shared out.
        #[arg(long)]
        pub method: Method,
        /// The class to explain, by number or name, or a token with its space [default: each sample's predicted one].
        #[arg(long = "class", value_name = "CLASS", value_parser = Label::from_argument)]
        pub target: Option<Label>,
        /// The tensor that holds the classes' scores, or a part such as `logits[:,-1]` [default: those that
        /// decide the model's label, or else its first floating-point output].
        #[arg(long = "tensor", value_name = "NAME")]
        pub scores: Option<String>,
        /// The axis of the scores that holds the classes, where the model leaves that open.
        #[arg(long, value_name = "N")]
        pub class_axis: Option<usize>,
        /// Grad-CAM's layer [default: the last one with positions].
        #[arg(long, value_name = "NAME")]
        pub layer: Option<String>,
        /// The inputs or inner tensors to explain [default: every floating-point input].
        #[serde(with = "spelling::one_or_many")]
        #[arg(long, value_name = "NAME")]
        pub wrt: Vec<String>,
        /// Where integrated gradients start, in every input that has no baseline of its own [default: 0].
        #[arg(skip)]
        pub baseline: Option<f64>,
        /// For a text: start from this token, such as `[PAD]`, in the place of each word [default: the end token, if the model has
        /// RMS norms].
        #[arg(long, value_name = "TOKEN")]
        pub baseline_token: Option<String>,
        /// Measure how far the score falls as the top features are removed, beside a random order.
        #[arg(long)]
        pub faithfulness: bool,
        /// Points of integrated gradients, or noisy copies of SmoothGrad [default: 50, and more until integrated
        /// gradients add up].
        #[arg(long, value_name = "N")]
        pub steps: Option<usize>,
        /// SmoothGrad's noise, as a share of each sample's range [default: 0.15].
        #[arg(long, value_name = "X")]
        pub noise: Option<f64>,
        /// The seed of that noise, and of the random order.
        #[arg(skip)]
        pub seed: u64,
    }
}

/// The report of an [`Explain`].
pub type Report = crate::Report<Figures>;

/// What an attribution's [`Report`] has of its own. See [`Explanation`].
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Figures {
    /// How the credit was shared out.
    pub method: Method,
    /// The names of the attributions.
    pub arrays: Vec<String>,
    /// The number of the class that was explained in each sample.
    pub classes: Vec<i64>,
    /// That class's logit.
    pub logits: Vec<f32>,
    /// For integrated gradients, by how much each sample's attributions miss the rise of its logit.
    pub completeness_errors: Vec<f32>,
    /// For integrated gradients, the points that each sample took.
    pub points: Vec<usize>,
    /// For a text, its tokens.
    pub tokens: Vec<String>,
    /// The part of the text that each stands for.
    pub pieces: Vec<String>,
    /// The sum of each token's attributions.
    pub token_scores: Vec<f32>,
    /// For each sample, if it was asked for.
    pub faithfulness: Vec<Faithfulness>,
}

impl Explain {
    /// The report of `result`, which has just come from this job under `monitor`.
    pub fn report(&self, result: &Explanation, monitor: &Monitor) -> Report {
        let figures = Figures {
            method: self.options.method,
            arrays: result.attributions.iter().map(|(name, _)| name.into()).collect(),
            classes: result.class_numbers.clone(),
            logits: result.logits.clone(),
            completeness_errors: result.completeness_errors.clone(),
            points: result.points.clone(),
            tokens: result.tokens.clone(),
            pieces: result.pieces.clone(),
            token_scores: result.token_scores.clone(),
            faithfulness: result.faithfulness.clone(),
        };
        Report::new("explain", figures, monitor)
    }
}
