//! The samples' true classes.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use crate::cli::terminal::notice;
use crate::cli::{folder, tables};
use crate::error::{Remedy, Result, ensure, error};
use crate::source::read_text;
use crate::table::Table;
use crate::{Model, Tensor, io};

/// The classes in a file. `pictures` are the samples' files, if they have any.
pub(super) fn read(path: &Path, model: &Model, pictures: &[PathBuf]) -> Result<Tensor> {
    let Some(mut arrays) = io::list_arrays(path)? else {
        return match text(path, model).map_err(|error| error.at(path.display())) {
            Err(_) if tables::is_table(path) => table(&Table::read(path)?, model, pictures),
            labels => labels,
        };
    };
    let count = arrays.len();
    let array = arrays.iter_mut().find(|array| count == 1 || array.name.as_deref() == Some("label"));
    let array = array.ok_or_else(|| error!(Input, "{} holds no array called `label`", path.display()))?;
    let shape = array.shape.clone();
    let values = array.reader()?.read(crate::tensor::checked_len(&shape)?)?;
    Tensor::new(shape, values)
}

/// A wrong name in a file is a fault of the input, and no mistake on the command line.
fn class(model: &Model, text: &str) -> Result<usize> {
    model.class(text).map_err(|error| error!(Input, "{error}").remedy(Remedy::NameClasses))
}

/// Class numbers, apart by white space or commas, or else a name on each line.
fn text(path: &Path, model: &Model) -> Result<Tensor> {
    let text =
        read_text(path).map_err(|error| error.hint("give an .npy or .npz file, a table, or the classes as text"))?;
    let mut labels = Vec::new();
    for (line, number) in text.lines().zip(1..) {
        let words = line.split(|c: char| c.is_whitespace() || c == ',').filter(|word| !word.is_empty());
        match words.map(str::parse).collect::<Result<Vec<f32>, _>>() {
            Ok(numbers) => labels.extend(numbers),
            Err(_) => labels.push(class(model, line).map_err(|error| error.at(format_args!("line {number}")))? as f32),
        }
    }
    Tensor::new([labels.len()], labels)
}

/// The column `label` or `class`, in the order of the samples or beside a column that names each picture's file.
fn table(table: &Table, model: &Model, pictures: &[PathBuf]) -> Result<Tensor> {
    let column = |names: &[&str]| names.iter().find_map(|name| table.column(name).transpose()).transpose();
    let lacking = || table.at(error!(Input, "there is no column `label` or `class`"));
    let labels = column(&["label", "class", "target"])?.ok_or_else(lacking)?;
    let mut rows: Vec<_> = (0..table.rows().len()).collect();
    if !pictures.is_empty() && table.width() > 1 {
        let lacking = || table.at(error!(Input, "there is no column `file` that says which picture each row is about"));
        let files = column(&["file", "filename", "path", "image"])?.ok_or_else(lacking)?;
        let mut by_name = HashMap::<_, Vec<_>>::new();
        for row in rows {
            by_name
                .entry(table.rows()[row][files].rsplit(['/', '\\']).next().unwrap_or_default())
                .or_default()
                .push(row);
        }
        let row_of = |picture: &PathBuf| {
            let name = picture.file_name().unwrap_or_default().to_string_lossy();
            match by_name.get(&*name).map_or(&[][..], Vec::as_slice) {
                &[row] => Ok(row),
                rows => Err(table.at(error!(Input, "`{name}` must have one row, but has {}", rows.len()))),
            }
        };
        rows = pictures.iter().map(row_of).collect::<Result<_>>()?;
    }
    let class = |row: usize| match table.is_number(row, labels) {
        true => Ok(table.number(row, labels)? as f32),
        false => Ok(self::class(model, &table.rows()[row][labels]).map_err(|error| table.at_row(error, row))? as f32),
    };
    Tensor::new([rows.len()], rows.into_iter().map(class).collect::<Result<Vec<_>>>()?)
}

/// The class of each picture by its subfolder of `root`, if it lies in one. Subfolders that do not name their classes
/// count in the order of their names, if there is one for each of the `classes`.
pub(super) fn of_folders(
    root: &Path,
    pictures: &[PathBuf],
    model: &Model,
    classes: Option<usize>,
) -> Result<Option<Tensor>> {
    if pictures.iter().all(|picture| picture.parent().and_then(Path::parent) != Some(root)) {
        return Ok(None);
    }
    let folders: Vec<_> = folder::entries(root)?.into_iter().filter(|path| path.is_dir()).collect();
    let named =
        folders.iter().map(|folder| self::class(model, &folder.file_name().unwrap_or_default().to_string_lossy()));
    let numbers = match named.collect::<Result<Vec<_>>>() {
        Ok(numbers) => numbers,
        Err(_) if Some(folders.len()) == classes && model.class_names().is_none() => {
            notice(format_args!(
                "the folders in {} are taken as the classes, in the order of their names",
                root.display()
            ));
            (0..folders.len()).collect()
        }
        Err(error) => return Err(error.at(format_args!("a folder in {}", root.display()))),
    };
    let class =
        |picture: &PathBuf| folders.binary_search_by(|folder| Some(folder.as_path()).cmp(&picture.parent())).ok();
    let labels: Vec<_> = pictures.iter().filter_map(class).map(|place| numbers[place] as f32).collect();
    Tensor::new([labels.len()], labels).map(Some)
}

/// One class for each sample, from class numbers or from one-hot rows.
pub(super) fn classes(labels: &Tensor, samples: usize) -> Result<Vec<usize>> {
    let class = |(sample, row): (usize, &[f32])| match *row {
        [label] if label >= 0.0 && label.fract() == 0.0 => Ok(label as usize),
        [label] => Err(error!(Input, "the label of sample {sample} is {label}, which is no class number")),
        _ => {
            let hot = row.iter().position(|&x| x == 1.0).filter(|_| row.iter().filter(|&&x| x != 0.0).count() == 1);
            hot.ok_or_else(|| error!(Input, "the label of sample {sample} is a row that is not one-hot"))
        }
    };
    let (shape, len) = (labels.shape(), labels.data().len());
    let fits = len == samples || matches!(*shape, [rows, classes] if rows == samples && classes > 1);
    ensure!(fits, Shape, "the labels have shape {shape:?}, but there are {samples} samples");
    labels.data().chunks((len / samples.max(1)).max(1)).enumerate().map(class).collect()
}
