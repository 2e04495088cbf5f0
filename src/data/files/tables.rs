//! Tables and typed values as a model's inputs.

use std::collections::HashSet;
use std::path::Path;

use super::labels::{self, Labels};
use super::{TABLE_BYTES, array_name, is_table};
use crate::data::SpareColumn;
use crate::data::table::{Columns, TableFile, is_missing, one_of};
use crate::error::{Result, ensure, error, excerpt};
use crate::model::{Model, TensorInfo};
use crate::search::Monitor;
use crate::tensor::{Tensor, checked_len};

/// What a table holds whose rows are samples.
pub(super) struct TableInputs {
    pub arrays: Vec<(String, Tensor)>,
    pub labels: Option<Labels>,
    /// The columns that have no part.
    pub spare: Vec<SpareColumn>,
    /// Whether it has a header with numbers, or labels in a column that is not called `label`. The first release read
    /// such a table otherwise, which matters to its checkpoints.
    pub has_new_reading: bool,
}

impl TableInputs {
    /// Columns that have the names of inputs go to those. Otherwise all columns together make one array.
    /// With a `name`, only that array is wanted. `with_labels`, the column of the labels is set apart in either case.
    pub fn read(
        model: &Model,
        name: Option<&str>,
        path: &Path,
        with_labels: bool,
        monitor: &mut Monitor,
    ) -> Result<Self> {
        let mut file = TableFile::open(path, TABLE_BYTES)?;
        let wanted = match name {
            Some(name) => vec![name],
            None => model.inputs().iter().map(TensorInfo::name).collect(),
        };
        let inputs: Vec<_> = wanted.iter().filter_map(|name| model.input(name).ok()).collect();
        if !inputs.is_empty() && inputs.iter().all(|input| takes_empty_cells(model, input)) {
            file.keep_blank_rows();
        }
        file.notices().iter().for_each(|notice| monitor.notice(notice));

        let columns = &file.columns;
        let mut groups = named_groups(columns, model, &wanted)?;
        let mut taken: HashSet<usize> = groups.iter().flat_map(|group| group.columns.iter().copied()).collect();
        let mut label_columns = Vec::new();
        if with_labels && name.is_none() {
            // In a table that has just the input's width, `class` is a feature, such as a passenger's.
            let are_all_features =
                groups.is_empty() && inputs.iter().any(|input| features(input) == Some(columns.width));
            label_columns = first_free(columns, if are_all_features { &["label"] } else { &labels::COLUMNS }, &taken)?;
            taken.extend(&label_columns);
        }
        let mut spare: Vec<_> = (0..columns.width).filter(|column| !taken.contains(column)).collect();
        if groups.is_empty() {
            let name = array_name(name, model, path)?;
            check_header(columns, model.input(name).ok())?;
            note_order(columns, &spare, name, path, monitor);
            groups.push(Group { name, columns: std::mem::take(&mut spare) });
        } else if name.is_none() && !spare.is_empty() {
            let names: Vec<_> = spare.iter().map(|&column| columns.header[column].as_str()).collect();
            let names = excerpt(&names.join(", "));
            monitor
                .notice(format_args!("{}: these columns are no inputs, and are left aside: {names}", path.display()));
        }

        let is_other_name = |&column: &usize| !columns.header[column].to_lowercase().starts_with("label");
        let has_numbers = columns.header.iter().any(|name| name.parse::<f64>().is_ok());
        let has_new_reading = has_numbers || label_columns.iter().any(is_other_name);
        let arrays = read_arrays(&file, model, groups)?;
        let labels = match label_columns[..] {
            [] => None,
            [column] => Some(Labels::Listed(labels::in_columns(&file, &[column])?.remove(0))),
            // A column for each class.
            _ => {
                let one_hot = Group { name: "label", columns: label_columns };
                Some(Labels::Array(read_arrays(&file, model, vec![one_hot])?.remove(0).1))
            }
        };
        let spare = if with_labels { labels::spare(&file, path, &spare)? } else { Vec::new() };
        Ok(Self { arrays, labels, spare, has_new_reading })
    }
}

/// The model has no names for its features, so nothing would show it if named columns stood in another order.
fn note_order(columns: &Columns, features: &[usize], name: &str, path: &Path, monitor: &mut Monitor) {
    if columns.header.is_empty() || features.len() < 2 {
        return;
    }
    let names: Vec<_> = features.iter().map(|&column| columns.header[column].as_str()).collect();
    let names = excerpt(&names.join(", "));
    monitor.notice(format_args!("{}: the columns go into `{name}` in this order: {names}", path.display()));
}

/// The columns that make one array, which need not be one of the model's inputs.
struct Group<'n> {
    name: &'n str,
    columns: Vec<usize>,
}

/// Those of the `wanted` arrays that the header names.
fn named_groups<'n>(columns: &Columns, model: &Model, wanted: &[&'n str]) -> Result<Vec<Group<'n>>> {
    let mut groups = Vec::new();
    for &name in wanted {
        let own = columns_of(columns, name)?;
        // A column `x` is only the first feature of an input `x` that has several.
        let features = model.input(name).ok().and_then(features);
        if !own.is_empty() && features.is_none_or(|features| own.len() == features) {
            groups.push(Group { name, columns: own });
        }
    }
    Ok(groups)
}

/// The columns of the first of `names` that has any which are not `taken`.
fn first_free(columns: &Columns, names: &[&str], taken: &HashSet<usize>) -> Result<Vec<usize>> {
    for name in names {
        let mut own = columns_of(columns, name)?;
        own.retain(|column| !taken.contains(column));
        if !own.is_empty() {
            return Ok(own);
        }
    }
    Ok(Vec::new())
}

fn takes_empty_cells(model: &Model, input: &TensorInfo) -> bool {
    model.imputes(input) || input.texts().is_some_and(|texts| texts.iter().any(String::is_empty))
}

/// A first line of texts reads as a header, but one that holds only the input's own texts is more likely a sample.
fn check_header(columns: &Columns, input: Option<&TensorInfo>) -> Result<()> {
    let Some(texts) = input.and_then(TensorInfo::texts).filter(|_| !columns.header.is_empty()) else { return Ok(()) };
    if columns.header.iter().any(|cell| one_of(cell, texts).is_err()) {
        return Ok(());
    }
    let error = error!(Input, "its first line holds texts that the model knows, so it could be a header or a row");
    Err(columns.at(error.hint("put a line with the columns' names first")))
}

/// The column `name`, or those from `name[0]` on, as results are written.
fn columns_of(columns: &Columns, name: &str) -> Result<Vec<usize>> {
    let Some(first) = columns.header.iter().position(|column| *column == format!("{name}[0]")) else {
        return Ok(columns.find(name)?.into_iter().collect());
    };
    Ok((first..columns.width)
        .take_while(|column| columns.header[*column] == format!("{name}[{}]", column - first))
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

/// Reads the arrays of all `groups` in one pass through the file.
fn read_arrays(file: &TableFile, model: &Model, groups: Vec<Group>) -> Result<Vec<(String, Tensor)>> {
    let mut arrays = groups.into_iter().map(|group| Filling::new(file, model, group)).collect::<Result<Vec<_>>>()?;
    file.visit(|row| {
        for Filling { group, texts, imputes, numbers, .. } in &mut arrays {
            for &column in &group.columns {
                let cell = row.cell(column);
                numbers.push(match texts {
                    Some(texts) => file.columns.choice(row.as_written(column), row.line, column, texts)? as f64,
                    None if *imputes && is_missing(cell) => f64::NAN,
                    None => file.columns.number(cell, row.line, column)?,
                });
            }
        }
        Ok(())
    })?;
    arrays.into_iter().map(|array| Ok((array.group.name.into(), array.numbers.into_tensor(array.shape)?))).collect()
}

/// An array that is being read.
struct Filling<'m> {
    group: Group<'m>,
    shape: Vec<usize>,
    /// For an input of texts, those that the model knows.
    texts: Option<&'m [String]>,
    imputes: bool,
    numbers: Numbers,
}

impl<'m> Filling<'m> {
    fn new(file: &TableFile, model: &'m Model, group: Group<'m>) -> Result<Self> {
        let input = model.input(group.name).ok();
        let width = group.columns.len();
        if let Some(input) = input
            && let Some(features) = features(input).filter(|&features| features != width)
        {
            let error = error!(Shape, "it has {width} columns, but the input {input} takes {features} features");
            return Err(file.columns.at(error.hint("give one sample in each row, and no other columns")));
        }
        // A lone column of data for a goal is a vector, as labels are.
        let plain = if width == 1 && input.is_none() { Vec::new() } else { vec![width] };
        let by_rows = [vec![file.rows()], input.and_then(sample_shape).unwrap_or(plain)].concat();
        let len = checked_len(&by_rows).map_err(|error| file.columns.at(error))?;
        Ok(Self {
            group,
            shape: whole_shape(input, len).unwrap_or(by_rows),
            texts: input.and_then(TensorInfo::texts),
            imputes: input.is_some_and(|input| model.imputes(input)),
            numbers: Numbers::Singles(Vec::new()),
        })
    }
}

/// Numbers with all their digits. Pixels and counts need no more than float32, which takes a third of the memory.
enum Numbers {
    Singles(Vec<f32>),
    Doubles(Vec<f64>),
}

impl Numbers {
    fn push(&mut self, number: f64) {
        // A whole number above 2²⁴ is kept in float64 even where float32 holds it, since that tells a job to use it.
        let is_single = f64::from(number as f32) == number && number.abs() <= crate::limits::EXACT as f64;
        match self {
            Self::Singles(numbers) if is_single => numbers.push(number as f32),
            Self::Singles(numbers) => {
                *self = Self::Doubles(numbers.iter().map(|&x| x.into()).chain([number]).collect())
            }
            Self::Doubles(numbers) => numbers.push(number),
        }
    }

    fn into_tensor(self, shape: Vec<usize>) -> Result<Tensor> {
        match self {
            Self::Singles(numbers) => Tensor::new(shape, numbers),
            Self::Doubles(numbers) => Tensor::from_f64(shape, numbers),
        }
    }
}

/// The declared shape of an input without a batch axis, if it holds `len` values.
fn whole_shape(input: Option<&TensorInfo>, len: usize) -> Option<Vec<usize>> {
    let shape: Vec<usize> = input?.shape()?.iter().copied().collect::<Option<_>>()?;
    (shape.iter().product::<usize>() == len).then_some(shape)
}

/// The array that `text` spells out, as `1,2,3` or as one of an input's texts, unless it does neither.
pub(super) fn typed(model: &Model, name: &str, text: &str) -> Result<Option<Tensor>> {
    let input = model.input(name).ok();
    let words = text.trim_matches(['[', ']']).split(',');
    let values: Vec<f64> = match input.and_then(TensorInfo::texts) {
        Some(texts) if !is_table(text.as_ref()) => {
            words.map(|word| one_of(word, texts).map(|place| place as f64)).collect::<Result<_>>()?
        }
        _ => match words.map(|word| word.trim().parse()).collect() {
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
    Tensor::from_f64(shape, values).map(Some)
}
