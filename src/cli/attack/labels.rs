//! The samples' true classes.

use std::path::Path;

use crate::Tensor;
use crate::error::{Result, ensure, error};
use crate::io;

/// The labels in `--labels`, else the given array `label`.
pub(super) fn read(path: Option<&Path>, given: Option<Tensor>) -> Result<Option<Tensor>> {
    let Some(path) = path else { return Ok(given) };
    let Some(mut arrays) = io::list_arrays(path)? else {
        return text(path).map(Some).map_err(|error| error.at(path.display()));
    };
    let count = arrays.len();
    let array = arrays.iter_mut().find(|array| count == 1 || array.name.as_deref() == Some("label"));
    let array = array.ok_or_else(|| error!(Input, "{} holds no array called `label`", path.display()))?;
    let shape = array.shape.clone();
    let values = array.reader()?.read(crate::tensor::checked_len(&shape)?)?;
    Tensor::new(shape, values).map(Some)
}

/// Class numbers, apart by white space or commas.
fn text(path: &Path) -> Result<Tensor> {
    let text = std::fs::read_to_string(path).map_err(|cause| {
        error!(File, "cannot be read as labels: {cause}")
            .hint("give an .npy or .npz file, or class numbers as UTF-8 text")
    })?;
    let mut labels = Vec::new();
    for (line, number) in text.trim_start_matches('\u{feff}').lines().zip(1..) {
        for word in line.split(|c: char| c.is_whitespace() || c == ',').filter(|word| !word.is_empty()) {
            let shown = || word.chars().take(40).collect::<String>();
            labels.push(word.parse().map_err(|_| error!(Input, "line {number}: `{}` is no class number", shown()))?);
        }
    }
    Tensor::new([labels.len()], labels)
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
    labels.data().chunks(len / samples).enumerate().map(class).collect()
}
