//! An explanation for people to read: as text, as coloured words, and as a page.

use std::fmt::Write;

use minijinja::{Environment, Value, context};

use super::{Explain, Explanation};
use crate::error::{Result, error};
use crate::order::Order;

/// The samples that are described.
const SAMPLES_SHOWN: usize = 20;

/// The backgrounds of the token that speaks most for the class, and most against it.
const FOR: [f32; 3] = [250.0, 130.0, 50.0];
const AGAINST: [f32; 3] = [90.0, 160.0, 250.0];

/// One token of an explained text, or those that share a character.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Word {
    /// The token.
    pub token: String,
    /// What is shown for it: its part of the text or, if the tokenizer added it, its name.
    pub piece: String,
    /// The sum of its attributions.
    pub score: f32,
    /// A background in RGB: orange if it speaks for the class, blue if against, and white if it has no say.
    pub colour: [u8; 3],
}

/// One element of a vector, with its attribution.
struct Feature {
    name: String,
    value: f32,
    credit: f32,
}

impl Explain {
    /// A line for each of the first samples of `result`, and of a vector its `top` features by the size of their
    /// attribution. The wording may change.
    pub fn summary(&self, result: &Explanation, top: usize) -> String {
        let samples = result.classes.len();
        let mut text = String::new();
        for sample in 0..samples.min(SAMPLES_SHOWN) {
            text += &self.describe(result, sample);
            let features = self.features(result, sample, top);
            let width = features.iter().map(|feature| feature.name.chars().count()).fold(7, usize::max).min(60);
            if !features.is_empty() {
                let _ = writeln!(text, "  {:width$}  {:>12}  {:>12}", "feature", "value", "attribution");
            }
            for Feature { name, value, credit } in features {
                let _ = writeln!(text, "  {name:width$}  {:>12}  {:>12}", number(value), number(credit));
            }
        }
        if samples > SAMPLES_SHOWN {
            text += &format!("and {} more samples", samples - SAMPLES_SHOWN);
            if let Some(worst) = result.completeness_errors.iter().map(|error| error.abs()).reduce(f32::max) {
                text += &format!("; the largest completeness error is {}", number(worst));
            }
        }
        text
    }

    /// The class of one sample, its logit, and how good its explanation is.
    fn describe(&self, result: &Explanation, sample: usize) -> String {
        let logit = result.logits[sample];
        let mut text = match self.texts.says.first() {
            Some(say) => format!("{say:?} has log probability {}", number(logit)),
            None => format!("sample {sample}: class {}, logit {}", self.class_of(result, sample), number(logit)),
        };
        if let Some(&error) = result.completeness_errors.get(sample) {
            let rise = logit - result.baseline_logits[sample];
            text += &format!(", {} above the baseline, completeness error {}", number(rise), number(error));
        }
        if let Some(measure) = result.faithfulness.get(sample) {
            let [ordered, random] = [measure.by_attribution, measure.at_random].map(number);
            text += &format!(
                "\n  as features are removed, the logit falls by {ordered} on average; in a random order, by {random}"
            );
        }
        text + "\n"
    }

    /// The number of a sample's class, and its name if it has one.
    fn class_of(&self, result: &Explanation, sample: usize) -> String {
        let number = result.class_numbers[sample];
        match self.job.model.declared_classes().name(result.classes[sample]) {
            // The quotes show whether a token begins with a space.
            Some(token) if self.job.model.predicts_next_token() => format!("{number} ({token:?})"),
            Some(name) => format!("{number} ({name})"),
            None => number.to_string(),
        }
    }

    /// The `top` features of a sample, among the inputs that are vectors.
    fn features(&self, result: &Explanation, sample: usize, top: usize) -> Vec<Feature> {
        let samples = result.classes.len();
        let mut features = Vec::new();
        for (name, credits) in result.attributions.iter().filter(|(_, array)| is_vectors(array.shape(), samples)) {
            let Some(values) = self.job.arrays.get(name) else { continue };
            let len = credits.data().len() / samples;
            let own = values.data().iter().zip(credits.data()).skip(sample * len).take(len).enumerate();
            features.extend(own.map(|(at, (&value, &credit))| Feature {
                name: format!("{name}[{at}]"),
                value,
                credit,
            }));
        }
        features.order_by(|a, b| b.credit.abs().total_cmp(&a.credit.abs()));
        features.truncate(top);
        features
    }

    /// The tokens of the [`text`](Self::text) with their scores in `result`. There are none unless a text was explained.
    pub fn words(&self, result: &Explanation) -> Result<Vec<Word>> {
        let mut words: Vec<Word> = Vec::new();
        for (place, token) in result.tokens.iter().enumerate() {
            let piece = if result.is_framing[place] { format!(" {token} ") } else { result.pieces[place].clone() };
            let score = result.token_scores[place];
            match words.last_mut() {
                // It holds further bytes of a character that the token before it has begun.
                Some(word) if piece.is_empty() => {
                    word.token += token;
                    word.score += score;
                }
                _ => words.push(Word { token: token.clone(), piece, score, colour: [0; 3] }),
            }
        }
        let largest = words.iter().fold(f32::MIN_POSITIVE, |largest, word| word.score.abs().max(largest));
        for word in &mut words {
            let full = if word.score > 0.0 { FOR } else { AGAINST };
            word.colour = full.map(|level| (255.0 + (level - 255.0) * word.score.abs() / largest) as u8);
        }
        Ok(words)
    }

    /// An HTML page with the [`summary`](Self::summary) and the coloured [`words`](Self::words).
    pub fn page(&self, result: &Explanation) -> Result<String> {
        let word = |Word { piece, score, colour: [red, green, blue], .. }: Word| {
            context! { piece, score => number(score), red, green, blue }
        };
        let words: Vec<Value> = self.words(result)?.into_iter().map(word).collect();
        let values = context! { summary => self.summary(result, 0), words };
        // The template's name makes it escape every value.
        let page = Environment::new().render_named_str("words.html", include_str!("words.html"), values);
        page.map_err(|cause| error!(File, "the page cannot be made: {cause}"))
    }
}

/// Whether each of the samples in this shape has at most one axis that is longer than 1.
fn is_vectors(shape: &[usize], samples: usize) -> bool {
    let own = if shape.first() == Some(&samples) { &shape[1..] } else { shape };
    (samples == 1 || own.len() < shape.len()) && own.iter().filter(|&&len| len > 1).count() <= 1
}

/// Six significant digits, with an exponent where the number is very large or small.
fn number(value: f32) -> String {
    let rounded = format!("{value:.5e}").parse().unwrap_or(value);
    if rounded == 0.0 || (1e-4..1e7).contains(&rounded.abs()) { format!("{rounded}") } else { format!("{rounded:e}") }
}
