//! The table of data: what is known in each row, and what was measured.

use std::collections::HashMap;

use super::{Options, Sigma};
use crate::data::table::{Table, find, repeated};
use crate::error::{Result, ensure, error, excerpt};
use crate::model::suggestion;
use crate::search::Monitor;
use crate::tasks::design::axis::{Axis, Nature};
use crate::tasks::design::space::Space;

/// Two names that are this alike, by their edit distance, are taken for a slip of the pen.
const ALIKE: f64 = 0.8;

/// The fewest letters that may stand for a word that begins with them.
const ABBREVIATION: usize = 3;

/// Columns that would change the answer if they were heeded.
const ERROR_BARS: [&str; 6] = ["sigma", "std", "sd", "stderr", "error", "uncertainty"];

/// The rows of the data. Those that agree in all that is known share a setting, for which the model runs once.
pub(super) struct Data {
    /// For each feature, whether it is a column.
    pub is_known: Vec<bool>,
    /// Each setting's features, with 0 for those that are not known.
    pub settings: Vec<Vec<f64>>,
    pub setting_of_row: Vec<usize>,
    /// The outputs that have any measurement.
    pub series: Vec<Series>,
}

/// The measurements of one output.
pub(super) struct Series {
    pub name: String,
    /// Its place among the outputs.
    pub output: usize,
    pub sigma: Option<f64>,
    pub measurements: Vec<Measured>,
}

pub(super) struct Measured {
    pub row: usize,
    pub setting: usize,
    pub value: f64,
}

/// The measurements of one output at one setting.
#[derive(Clone, Copy, Default)]
pub(super) struct Replicates {
    pub count: f64,
    pub mean: f64,
    /// The sum of their squared distances from the mean, which no fit can lessen.
    pub scatter: f64,
}

impl Series {
    pub fn by_setting(&self, settings: usize) -> Vec<Replicates> {
        let mut all = vec![Replicates::default(); settings];
        for &Measured { setting, value, .. } in &self.measurements {
            // Welford's update.
            let Replicates { count, mean, scatter } = &mut all[setting];
            let offset = value - *mean;
            *count += 1.0;
            *mean += offset / *count;
            *scatter += offset * (value - *mean);
        }
        all
    }
}

impl Data {
    pub fn new(table: &Table, space: &Space, options: &Options, monitor: &mut Monitor) -> Result<Self> {
        if table.header().is_empty() || table.rows().is_empty() {
            return Err(table.at(error!(Input, "the data need a header that names the columns, and rows")));
        }
        for array in space.arrays.iter().filter(|array| !array.shape.is_empty()) {
            if table.column(&array.name)?.is_some() {
                let first = &space.axes[array.place.start].name;
                return Err(table.at(error!(Input, "one column cannot give the array `{}`", array.name)
                    .hint(format_args!("give each element that is known a column, such as `{first}`"))));
            }
        }
        let axes = &space.axes;
        let names: Vec<&str> = axes.iter().map(|axis| &axis.name).chain(&options.outputs).map(String::as_str).collect();
        if let Some(name) = repeated(names.iter().copied()) {
            return Err(error!(Options, "`{name}` names more than one variable or output"));
        }
        let columns = columns_of(table, &names)?;
        check_spare_columns(table, &names, &columns, monitor)?;
        let (known_columns, output_columns) = columns.split_at(axes.len());

        let mut settings = Vec::new();
        let mut numbers_of_settings = HashMap::new();
        let mut setting_of_row = Vec::new();
        for row in 0..table.rows().len() {
            let feature = |(axis, column): (&Axis, &Option<usize>)| {
                column.map_or(Ok(0.0), |column| known_value(table, row, column, axis))
            };
            let features = axes.iter().zip(known_columns).map(feature).collect::<Result<Vec<_>>>()?;
            let bits: Vec<u64> = features.iter().map(|value| value.to_bits()).collect();
            setting_of_row.push(*numbers_of_settings.entry(bits).or_insert_with(|| {
                settings.push(features);
                settings.len() - 1
            }));
        }
        let is_known: Vec<bool> = known_columns.iter().map(Option::is_some).collect();
        for (feature, axis) in axes.iter().enumerate().filter(|(feature, axis)| is_known[*feature] && !axis.is_text()) {
            let [low, high] = axis.limits;
            if let Some(value) = settings.iter().map(|setting| setting[feature]).find(|x| !(low..=high).contains(x)) {
                monitor.notice(format_args!(
                    "the data have {value} for `{}`, outside its limits of {low} and {high}, where the model may not hold",
                    axis.name
                ));
            }
        }

        let sigmas = sigmas(options)?;
        let mut series = Vec::new();
        let mut unmeasured = Vec::new();
        for (output, (name, &column)) in options.outputs.iter().zip(output_columns).enumerate() {
            let mut measurements = Vec::new();
            for (row, &setting) in setting_of_row.iter().enumerate() {
                if let Some(column) = column.filter(|&column| !table.is_missing(row, column)) {
                    measurements.push(Measured { row, setting, value: table.number(row, column)? });
                }
            }
            match measurements.is_empty() {
                true => unmeasured.push(name.as_str()),
                false => series.push(Series { name: name.clone(), output, sigma: sigmas[output], measurements }),
            }
        }
        let unmeasured = excerpt(&unmeasured.join(", "));
        if series.is_empty() {
            return Err(table.at(error!(Input, "the data hold no measurement of {unmeasured}")
                .hint(format_args!("their columns are {}", excerpt(&table.header().join(", "))))));
        } else if series.len() < options.outputs.len() {
            monitor.notice(format_args!("these outputs have no measurements, and play no part: {unmeasured}"));
        }
        Ok(Self { is_known, settings, setting_of_row, series })
    }

    /// Refuses an output whose noise is to be estimated, if the unknowns could explain its measurements wholly. The
    /// posterior would then have infinite weight where the noise is 0.
    pub fn check_noise_is_told(&self, unknowns: usize) -> Result<()> {
        for series in self.series.iter().filter(|series| series.sigma.is_none()) {
            let made: Vec<_> = series.by_setting(self.settings.len()).into_iter().filter(|at| at.count > 0.0).collect();
            if made.len() <= unknowns && made.iter().all(|at| at.scatter == 0.0) {
                let name = &series.name;
                return Err(error!(
                    Input,
                    "`{name}` has too few different measurements to show its noise: {}, for {unknowns} unknowns",
                    made.len()
                )
                .hint("give the standard deviation of its noise as `sigma`"));
            }
        }
        Ok(())
    }
}

/// The column of each name. Letter case and punctuation may differ, unless the column is exactly another of the names.
fn columns_of(table: &Table, names: &[&str]) -> Result<Vec<Option<usize>>> {
    let used = table.header().iter().map(String::as_str).filter(|header| names.contains(header));
    if let Some(name) = repeated(used) {
        return Err(table.at(error!(Input, "the column `{name}` appears twice").hint("give each measurement a row")));
    }
    let mut columns = Vec::new();
    for name in names {
        let is_anothers =
            |column: &usize| table.header()[*column] != *name && names.contains(&&*table.header()[*column]);
        let column = table.column(name)?.filter(|column| !is_anothers(column));
        if let Some(other) = columns.iter().position(|&earlier| earlier == column && column.is_some()) {
            return Err(table.at(error!(Input, "one column could mean `{}` or `{name}`", names[other])
                .hint("spell it exactly as one of them")));
        }
        columns.push(column);
    }
    Ok(columns)
}

/// A variable whose column is misspelt would be taken for an unknown, and the answer would be that to another question.
fn check_spare_columns(table: &Table, names: &[&str], columns: &[Option<usize>], monitor: &mut Monitor) -> Result<()> {
    let spare = table.header().iter().enumerate().filter(|(column, _)| !columns.contains(&Some(*column)));
    let spare: Vec<&str> = spare.map(|(_, header)| header.as_str()).collect();
    let absent = names.iter().zip(columns).filter(|(_, column)| column.is_none()).map(|(name, _)| name);
    for name in absent {
        if let Some(header) = spare.iter().find(|header| resemble(header, name)) {
            return Err(table.at(error!(Input, "the column `{}` may be meant for `{name}`", excerpt(header)).hint(
                format_args!("if it is, call it `{name}`; if not, leave it out or give it quite another name"),
            )));
        }
    }
    let is_error_bar = |header: &&&str| ERROR_BARS.iter().any(|word| word.eq_ignore_ascii_case(header));
    if let Some(header) = spare.iter().find(is_error_bar) {
        return Err(table.at(error!(Input, "the column `{header}` seems to give each row its own noise")
            .hint("the noise is one number for each output: leave the column out, and give that as `sigma`")));
    }
    if !spare.is_empty() {
        let spare = excerpt(&spare.join(", "));
        monitor.notice(format_args!("these columns are neither variables nor outputs, and are left aside: {spare}"));
    }
    Ok(())
}

/// Whether two names may mean the same, as `Press temp (°C)`, `press_temperature`, `Temp` and `PressTemp` do.
fn resemble(one: &str, other: &str) -> bool {
    let is_slip = |a: &str, b: &str| strsim::normalized_damerau_levenshtein(a, b) >= ALIKE;
    let is_short_for = |short: &str, long: &str| {
        short.chars().count() >= ABBREVIATION && short.chars().all(char::is_alphabetic) && long.starts_with(short)
    };
    let mean_the_same = |a: &String, b: &String| is_slip(a, b) || is_short_for(a, b) || is_short_for(b, a);
    let lie_among = |few: &[String], many: &[String]| {
        !few.is_empty() && few.iter().all(|word| many.iter().any(|other| mean_the_same(word, other)))
    };
    let [one, other] = [one, other].map(words_before_unit);
    is_slip(&one.concat(), &other.concat()) || lie_among(&one, &other) || lie_among(&other, &one)
}

fn words_before_unit(name: &str) -> Vec<String> {
    let start: String = name.chars().take(100).collect::<String>().to_lowercase();
    let stem = start.split(['(', '[']).find(|stem| !stem.trim().is_empty()).unwrap_or_default();
    stem.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty()).map(String::from).collect()
}

/// The number that the model takes for a cell.
fn known_value(table: &Table, row: usize, column: usize, axis: &Axis) -> Result<f64> {
    if axis.is_text() {
        return axis.text_in(table, row, column);
    }
    let value = table.number(row, column)?;
    let wanted = match &axis.nature {
        Nature::Integer { .. } if value.fract() != 0.0 => "a whole number",
        Nature::OneHot if value != 0.0 && value != 1.0 => "0 or 1",
        Nature::Choice { options, .. } if options.iter().all(|option| option.1 != value) => "one of its choices",
        _ => return Ok(value),
    };
    Err(table.at_row(error!(Input, "`{}` must be {wanted}, not {value}", axis.name), row))
}

/// The noise of each output, where it is given.
fn sigmas(options: &Options) -> Result<Vec<Option<f64>>> {
    let outputs = || options.outputs.iter().map(String::as_str);
    let mut sigmas = vec![None; options.outputs.len()];
    match &options.sigma {
        None => {}
        Some(Sigma::All(sigma)) => sigmas.fill(Some(*sigma)),
        Some(Sigma::ByOutput(by_name)) => {
            for (name, &sigma) in by_name {
                let output = find(name, outputs())?.ok_or_else(|| {
                    let all = excerpt(&options.outputs.join(", "));
                    error!(Options, "`{}` has a sigma, but is no output", excerpt(name))
                        .hint(format_args!("{}the outputs are {all}", suggestion(name, outputs())))
                })?;
                let earlier = sigmas[output].replace(sigma);
                ensure!(earlier.is_none(), Options, "`{}` has two sigmas", options.outputs[output]);
            }
        }
    }
    for &sigma in sigmas.iter().flatten() {
        let is_usable = sigma > 0.0 && (sigma as f32).is_normal();
        ensure!(is_usable, Options, "a sigma must be above 0 and finite in float32, not {sigma}");
    }
    Ok(sigmas)
}
