//! Tables and typed values as a model's inputs.

use std::path::Path;

use super::inputs::{nameless, only_input};
use super::terminal::notice;
use crate::error::{Result, ensure, error};
use crate::table::{excerpt, one_of};
use crate::{Model, Table, Tensor, TensorInfo, io, limits};

pub(super) fn is_table(path: &Path) -> bool {
    matches!(io::extension(path).as_str(), "csv" | "tsv")
}

/// The arrays in a table whose rows are samples. `name` is what the argument calls it.
///
/// Columns that have the names of inputs go to those. Otherwise all columns together make one array. A column that is
/// named in `apart` makes an array of its own in either case.
pub(super) fn read(model: &Model, name: Option<&str>, path: &Path, apart: &[&str]) -> Result<Vec<(String, Tensor)>> {
    let table = Table::read(path)?;
    let mut groups = Vec::new();
    let mut left: Vec<usize> = (0..table.width()).collect();
    let mut take = |name: &str, left: &mut Vec<usize>| {
        let columns = columns_of(&table, name)?;
        left.retain(|column| !columns.contains(column));
        groups.extend((!columns.is_empty()).then(|| (name.to_owned(), columns.clone())));
        Ok::<_, crate::Error>(!columns.is_empty())
    };
    for name in apart.iter().filter(|_| name.is_none()) {
        take(name, &mut left)?;
    }
    let mut is_by_name = false;
    for wanted in name.map_or_else(|| model.inputs().iter().map(TensorInfo::name).collect(), |name| vec![name]) {
        // A column `x` is only the first feature of an input `x` that has several.
        let features = model.input(wanted).ok().and_then(features);
        if features.is_none_or(|features| columns_of(&table, wanted).is_ok_and(|columns| columns.len() == features)) {
            is_by_name |= take(wanted, &mut left)?;
        }
    }
    if !is_by_name {
        let name = name.or(only_input(model).map(TensorInfo::name)).ok_or_else(|| nameless(model, path))?;
        groups.push((name.into(), left));
    } else if name.is_none() && !left.is_empty() {
        let names: Vec<_> = left.iter().map(|&column| table.header()[column].as_str()).collect();
        notice(format_args!(
            "{}: these columns are no inputs, and are left aside: {}",
            path.display(),
            excerpt(&names.join(", "))
        ));
    }
    groups
        .into_iter()
        .map(|(name, columns)| array(&table, &columns, model.input(&name).ok()).map(|array| (name, array)))
        .collect()
}

/// The column `name`, or those from `name[0]` on, as `--out` writes them.
fn columns_of(table: &Table, name: &str) -> Result<Vec<usize>> {
    let Some(first) = table.header().iter().position(|column| *column == format!("{name}[0]")) else {
        return Ok(table.column(name)?.into_iter().collect());
    };
    Ok((first..table.width())
        .take_while(|column| table.header()[*column] == format!("{name}[{}]", column - first))
        .collect())
}

/// The declared shape of one sample, without the batch axis, if it is wholly known.
fn sample_shape(input: &TensorInfo) -> Option<Vec<usize>> {
    match input.shape()? {
        [None | Some(1), rest @ ..] => rest.iter().copied().collect(),
        _ => None,
    }
}

fn features(input: &TensorInfo) -> Option<usize> {
    sample_shape(input).map(|shape| shape.iter().product())
}

fn array(table: &Table, columns: &[usize], input: Option<&TensorInfo>) -> Result<Tensor> {
    let rows = table.rows().len();
    if let (Some(input), Some(features)) =
        (input, input.and_then(features).filter(|&features| features != columns.len()))
    {
        let error = error!(Shape, "it has {} columns, but the input {input} takes {features} features", columns.len());
        return Err(table.at(error.hint("give one sample in each row, and no other columns")));
    }
    let value = |row: usize, column: usize| match input.and_then(TensorInfo::texts) {
        Some(texts) => table.choice(row, column, texts).map(|place| place as f32),
        None => table.number(row, column).map(|number| number as f32),
    };
    let values =
        (0..rows).flat_map(|row| columns.iter().map(move |&column| value(row, column))).collect::<Result<Vec<_>>>()?;
    let plain = if columns.len() == 1 && input.is_none() { Vec::new() } else { vec![columns.len()] };
    let shape = [vec![rows], input.and_then(sample_shape).unwrap_or(plain)].concat();
    Tensor::new(whole_shape(input, values.len()).unwrap_or(shape), values)
}

/// The declared shape of an input without a batch axis, if it holds `len` values.
fn whole_shape(input: Option<&TensorInfo>, len: usize) -> Option<Vec<usize>> {
    let shape: Vec<usize> = input?.shape()?.iter().copied().collect::<Option<_>>()?;
    (shape.iter().product::<usize>() == len).then_some(shape)
}

/// The array that `text` spells out, as `1,2,3` or as one of an input's texts, unless it does neither.
pub(super) fn typed(model: &Model, name: &str, text: &Path) -> Result<Option<Tensor>> {
    let Some(text) = text.to_str().filter(|_| !text.exists()) else { return Ok(None) };
    let input = model.input(name).ok();
    let words = text.trim_matches(['[', ']']).split(',').map(str::trim);
    let values: Vec<f32> = match input.and_then(TensorInfo::texts) {
        Some(texts) if !is_table(text.as_ref()) => {
            words.map(|word| one_of(word, texts).map(|place| place as f32)).collect::<Result<_>>()?
        }
        _ => match words.map(str::parse).collect() {
            Ok(values) => values,
            Err(_) => return Ok(None),
        },
    };
    let len = values.len();
    let shape = match input.and_then(sample_shape) {
        Some(sample) => {
            // More values could be more samples, or decimal commas.
            let features: usize = sample.iter().product();
            ensure!(len == features, Shape, "{len} values are typed for `{name}`, which takes {features} for a sample");
            [vec![1], sample].concat()
        }
        None => whole_shape(input, len).unwrap_or(if len == 1 && input.is_none() { Vec::new() } else { vec![len] }),
    };
    Tensor::new(shape, values).map(Some)
}

/// Says so if float32 has lost the differences in an array for an input that is declared as float64.
pub(super) fn check_resolution(model: &Model, name: &str, array: &Tensor) {
    /// The fewest steps of float32 over which a feature's values may spread.
    const STEPS: f32 = 1000.0;
    if !model.input(name).is_ok_and(TensorInfo::is_double) || array.data().is_empty() {
        return;
    }
    let features = array.data().len() / array.shape().first().copied().unwrap_or(1);
    let is_coarse = |feature: &usize| {
        let values = || array.data()[*feature..].iter().step_by(features).copied();
        let (low, high) = (values().fold(f32::INFINITY, f32::min), values().fold(f32::NEG_INFINITY, f32::max));
        let size = high.max(-low);
        high - low < STEPS * f32::EPSILON * size && (high > low || size > limits::EXACT as f32)
    };
    if let Some(feature) = (0..features).find(is_coarse) {
        notice(format_args!(
            "`{name}` is declared as float64, but is computed in float32, which blurs the differences in its feature \
             {feature}; subtract their offset before the model"
        ));
    }
}
