//! An explanation as text.

use std::fmt::Write;

use crate::cli::terminal::number;
use crate::explain::Explanation;
use crate::{Model, Tensor};

/// The samples that are described.
const SAMPLES_SHOWN: usize = 20;

/// A line for each sample, and a table of the features of each vector by the size of their attribution.
pub(super) fn describe(explanation: &Explanation, model: &Model, inputs: &[(String, Tensor)], top: usize) -> String {
    let (mut text, samples) = (String::new(), explanation.classes.len());
    for (sample, (class, logit)) in explanation.classes.iter().zip(&explanation.logits).enumerate().take(SAMPLES_SHOWN)
    {
        let name = model
            .class_names()
            .and_then(|names| names.get(*class))
            .map(|name| format!(" ({name})"))
            .unwrap_or_default();
        let class = explanation.class_numbers[sample];
        text += &format!("sample {sample}: class {class}{name}, logit {}", number(*logit));
        if let Some(&error) = explanation.completeness_errors.get(sample) {
            let rise = logit - explanation.baseline_logits[sample];
            text += &format!(", {} above the baseline, completeness error {}", number(rise), number(error));
        }
        text.push('\n');
        if let Some(measure) = explanation.faithfulness.get(sample) {
            let [ordered, random] = [measure.by_attribution, measure.at_random].map(number);
            let _ = writeln!(
                text,
                "  as features are removed, the logit falls by {ordered} on average; in a random order, by {random}"
            );
        }
        let mut features = Vec::new();
        for (name, array) in explanation.attributions.iter().filter(|array| is_vectors(array.1.shape(), samples)) {
            let Some((_, values)) = inputs.iter().find(|input| input.0 == name) else { continue };
            let len = array.data().len() / samples;
            let row = values.data().iter().zip(array.data()).skip(sample * len).take(len).enumerate();
            features.extend(row.map(|(index, (&value, &credit))| (name, index, value, credit)));
        }
        features.sort_by(|a, b| b.3.abs().total_cmp(&a.3.abs()));
        let cells = |(name, index, value, credit)| [format!("{name}[{index}]"), number(value), number(credit)];
        let rows: Vec<_> = features.into_iter().take(top).map(cells).collect();
        let heading = (!rows.is_empty()).then(|| ["feature", "value", "attribution"].map(String::from));
        let width = rows.iter().map(|row| row[0].chars().count()).fold(7, usize::max).min(60);
        for [feature, value, credit] in heading.into_iter().chain(rows) {
            let _ = writeln!(text, "  {feature:width$}  {value:>12}  {credit:>12}");
        }
    }
    if samples > SAMPLES_SHOWN {
        text += &format!("and {} more samples", samples - SAMPLES_SHOWN);
        if let Some(worst) = explanation.completeness_errors.iter().map(|error| error.abs()).reduce(f32::max) {
            text += &format!("; the largest completeness error is {}", number(worst));
        }
    }
    text
}

/// Whether each of the samples in this shape has at most one axis that is longer than 1.
fn is_vectors(shape: &[usize], samples: usize) -> bool {
    let own = if shape.first() == Some(&samples) { &shape[1..] } else { shape };
    (samples == 1 || own.len() < shape.len()) && own.iter().filter(|&&len| len > 1).count() <= 1
}
