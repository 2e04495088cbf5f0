//! The samples' true classes, from files.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::{TABLE_BYTES, is_table};
use crate::data::table::{Columns, Table, TableFile};
use crate::data::{SpareColumn, io};
use crate::error::{Result, ensure, error};
use crate::host::files::read_text;
use crate::model::{Classes, Label};
use crate::search::Monitor;
use crate::tensor::Tensor;

/// What the column of the labels may be called.
pub(super) const COLUMNS: [&str; 3] = ["label", "class", "target"];

/// Labels before the number of samples is known, which tells one-hot rows from numbers.
#[derive(Clone, Debug)]
pub(super) enum Labels {
    Array(Tensor),
    Listed(Vec<Label>),
}

impl Labels {
    /// The classes in a file. `pictures` are the samples' files, if they have any.
    pub fn read(path: &Path, classes: &Classes, pictures: &[PathBuf], monitor: &mut Monitor) -> Result<Self> {
        if io::extension(Table::file_of(path)) == "xlsx" {
            return table(path, pictures, monitor).map(Self::Listed);
        }
        let Some(mut arrays) = io::list_arrays(path)? else {
            return match text(path, classes).map_err(|error| error.at(path.display())) {
                Err(_) if is_table(path) => table(path, pictures, monitor).map(Self::Listed),
                labels => labels.map(Self::Listed),
            };
        };
        let count = arrays.len();
        let array = arrays.iter_mut().find(|array| count == 1 || array.name.as_deref() == Some("label"));
        let array = array.ok_or_else(|| error!(Input, "{} holds no array called `label`", path.display()))?;
        let shape = array.shape.clone();
        let values = array.reader()?.read_as(crate::tensor::checked_len(&shape)?, f64::from)?;
        Tensor::from_f64(shape, values).map(Self::Array)
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Array(array) => array.data().len(),
            Self::Listed(labels) => labels.len(),
        }
    }

    /// One for each of the `samples`.
    pub fn each(self, samples: usize) -> Result<Vec<Label>> {
        let array = match self {
            Self::Array(array) => array,
            Self::Listed(labels) => {
                ensure!(labels.len() == samples, Shape, "there are {} labels for {samples} samples", labels.len());
                return Ok(labels);
            }
        };
        let class = |(sample, row): (usize, &[f64])| match *row {
            [label] if label.fract() == 0.0 => Ok(Label::from(label as i64)),
            [label] => Err(error!(Input, "the label of sample {sample} is {label}, which is no class number")),
            _ => {
                let is_hot = row.iter().filter(|&&x| x != 0.0).count() == 1;
                let hot = row.iter().position(|&x| x == 1.0).filter(|_| is_hot).map(Label::place);
                hot.ok_or_else(|| error!(Input, "the label of sample {sample} is a row that is not one-hot"))
            }
        };
        let shape = array.shape();
        let len = array.data().len();
        let fits = len == samples || matches!(*shape, [rows, classes] if rows == samples && classes > 1);
        ensure!(fits, Shape, "the labels have shape {shape:?}, but there are {samples} samples");
        array.to_f64().chunks((len / samples.max(1)).max(1)).enumerate().map(class).collect()
    }
}

/// Class numbers, apart by white space or commas, or else a name on each line.
fn text(path: &Path, classes: &Classes) -> Result<Vec<Label>> {
    let text =
        read_text(path).map_err(|error| error.hint("give an .npy or .npz file, a table, or the classes as text"))?;
    let mut labels = Vec::new();
    let mut names = Vec::new();
    let mut lines_of_names = Vec::new();
    for (line, number) in text.lines().zip(1..) {
        let words = line.split(|c: char| c.is_whitespace() || c == ',').filter(|word| !word.is_empty());
        if words.clone().all(|word| word.parse::<f64>().is_ok()) {
            labels.extend(words.map(Label::parse));
        } else {
            labels.push(Label::parse(line));
            names.push(Label::parse(line));
            lines_of_names.push(number);
        }
    }
    // This also tells a list from a table, whose header is no class.
    for (place, number) in classes.each_place(&names).zip(lines_of_names) {
        place.map_err(|error| error.at(format_args!("line {number}")))?;
    }
    Ok(labels)
}

/// The column of the labels, in the order of the samples or beside a column that names each picture's file.
fn table(path: &Path, pictures: &[PathBuf], monitor: &mut Monitor) -> Result<Vec<Label>> {
    let file = TableFile::open(path, TABLE_BYTES)?;
    file.notices().iter().for_each(|notice| monitor.notice(notice));
    let columns = &file.columns;
    let find = |names: &[&str]| names.iter().find_map(|name| columns.find(name).transpose()).transpose();
    let is_bare_list = columns.header.is_empty() && columns.width == 1;
    let of_labels = find(&COLUMNS)?.or(is_bare_list.then_some(0));
    let of_labels = of_labels.ok_or_else(|| columns.at(error!(Input, "there is no column `label` or `class`")))?;
    if pictures.is_empty() || columns.width == 1 {
        return Ok(in_columns(&file, &[of_labels])?.remove(0));
    }
    let lacking = || columns.at(error!(Input, "there is no column `file` that says which picture each row is about"));
    let of_files = find(&["file", "file_name", "filename", "path", "image"])?.ok_or_else(lacking)?;
    let mut by_name = HashMap::<String, Vec<(PathBuf, Label)>>::new();
    file.visit(|row| {
        let written = row.cell(of_files).replace('\\', "/");
        let name = written.rsplit('/').next().unwrap_or_default();
        by_name.entry(name.into()).or_default().push((written.into(), in_cell(columns, row.cell(of_labels))));
        Ok(())
    })?;
    let label_of = |picture: &PathBuf| {
        let name = picture.file_name().unwrap_or_default().to_string_lossy();
        let namesakes = by_name.get(&*name).map_or(&[][..], Vec::as_slice);
        // Pictures in different folders may share a name.
        let is_its = |(written, _): &&(PathBuf, Label)| namesakes.len() == 1 || picture.ends_with(written);
        match namesakes.iter().filter(is_its).collect::<Vec<_>>()[..] {
            [(_, label)] => Ok(label.clone()),
            _ => Err(columns.at(error!(Input, "`{name}` must have one row, but has {}", namesakes.len()))),
        }
    };
    pictures.iter().map(label_of).collect()
}

/// The cells of each of these columns as labels.
pub(super) fn in_columns(file: &TableFile, columns: &[usize]) -> Result<Vec<Vec<Label>>> {
    let mut all = vec![Vec::new(); columns.len()];
    if !columns.is_empty() {
        file.visit(|row| {
            for (labels, &column) in all.iter_mut().zip(columns) {
                labels.push(in_cell(&file.columns, row.cell(column)));
            }
            Ok(())
        })?;
    }
    Ok(all)
}

/// These columns of the table at `path`, as the labels that they may be.
pub(super) fn spare(file: &TableFile, path: &Path, columns: &[usize]) -> Result<Vec<SpareColumn>> {
    let described = |(&column, labels): (&usize, Vec<Label>)| SpareColumn {
        place: format!("{}: the column `{}`", path.display(), file.columns.header[column]),
        labels,
    };
    Ok(columns.iter().zip(in_columns(file, columns)?).map(described).collect())
}

fn in_cell(columns: &Columns, cell: &str) -> Label {
    // The table knows its decimal mark, and that `True` is 1.
    match columns.try_number(cell) {
        Some(number) if number.fract() == 0.0 && !cell.starts_with('+') => Label::from(number as i64),
        _ => Label::parse(cell),
    }
}
