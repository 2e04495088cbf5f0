//! An attack's counts as a table.

use backdrive::Result;
use backdrive::attack::{Attacked, Figures, Norm};

use crate::terminal::{self, number};

/// The rows that show a whole curve.
const ROWS: usize = 8;

pub(super) fn print(figures: &Figures, attacked: &Attacked, norm: Norm) -> Result<()> {
    let Figures { samples, clean_correct, already_wrong, ref results, .. } = *figures;
    terminal::print(match (&figures.labels[..], &figures.clean_classes[..]) {
        (&[label], &[clean]) => format!("1 sample: label {}, class {} when clean", class(label), class(clean)),
        _ => format!("{samples} samples: {clean_correct} right when clean, {already_wrong} already wrong"),
    })?;
    let is_targeted = results.iter().any(|result| result.on_target.is_some());
    let is_curve = figures.distances.is_some();
    let shows_class = samples == 1;
    let last_heading = match () {
        () if shows_class => "class",
        () if is_targeted => "on target",
        () => "",
    };
    row([norm.name(), "still right", "accuracy", last_heading])?;
    // Of a curve, evenly spaced rows that end with its last.
    let stride = if is_curve { results.len().div_ceil(ROWS).max(1) } else { 1 };
    for (at, result) in results.iter().enumerate().skip(results.len().saturating_sub(1) % stride).step_by(stride) {
        let last = match shows_class {
            true => only_class(attacked, at),
            false => result.on_target.map(|count| count.to_string()).unwrap_or_default(),
        };
        let accuracy = format!("{:.1}%", 100.0 * result.robust_correct as f64 / samples.max(1) as f64);
        row([&radius(result.eps), &result.robust_correct.to_string(), &accuracy, &last])?;
    }
    if let Some(median) = figures.median_distance {
        terminal::print(format!("median distance {}", number(median)))?;
    }
    if terminal::interrupted() {
        terminal::notice("a sample that had not fallen yet counts as still right, so the accuracy may be too high");
    }
    Ok(())
}

fn row([radius, standing, accuracy, last]: [&str; 4]) -> Result<()> {
    terminal::print(format!("{radius:>10}{standing:>13}{accuracy:>10}  {last:>9}").trim_end())
}

fn class(number: Option<i64>) -> String {
    number.map_or("none".into(), |number| number.to_string())
}

/// The class of the only sample's best point within the radius `at`, with its name if it has one.
fn only_class(attacked: &Attacked, at: usize) -> String {
    let classes = attacked.classes();
    let place = attacked.verdicts()[0].attacked[at];
    let number = class(place.map(|place| classes.number(place)));
    match place.and_then(|place| classes.name(place)) {
        Some(name) => format!("{number} {name}"),
        None => number,
    }
}

/// A radius as it may have been typed.
fn radius(eps: f64) -> String {
    let levels = eps * 255.0;
    let decimal = number(eps as f32);
    let is_level = decimal.len() > 6 && (levels - levels.round()).abs() < 1e-9 * levels;
    if is_level { format!("{}/255", levels.round()) } else { decimal }
}
