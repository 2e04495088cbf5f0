//! `--out`, and the summary of each array on standard output.

use std::path::Path;

use super::inputs::InputArgs;
use super::terminal::{self, number};
use super::{media, sheet};
use crate::error::{Result, ensure, error};
use crate::tasks::picture::from_batch;
use crate::{Layout, Model, Tensor, io};

/// Arrays up to this long are printed in full.
const SHOWN: usize = 16;

/// Fails unless the format of `path` can hold arrays of these shapes. Call it before the work.
pub(super) fn check_fits(path: &Path, model: &Model, shapes: &[(&str, &[usize])]) -> Result<()> {
    if io::extension(path) == "npz" {
        return Ok(());
    }
    if io::extension(path) == "csv" {
        return io::check_columns(shapes).map_err(|error| error.at(path.display()));
    }
    let &[(name, shape)] = shapes else {
        let error = error!(Options, "{} can hold one array, but there are {}", path.display(), shapes.len());
        return Err(error.hint("write an .npz file, or choose one array with --wrt or --tensor"));
    };
    if io::is_sound(path) {
        return media::check_sample(path, model, name, shape, None);
    }
    let fits = !io::is_picture(path) || as_pictures(model, name, shape).is_some();
    ensure!(fits, Options, "{}: `{name}` has shape {shape:?}, which is no picture; write .npz or .npy", path.display());
    Ok(())
}

/// [`check_fits`] for [`write_from`].
pub(super) fn check_from(path: &Path, model: &Model, shapes: &[(&str, &[usize])], given: &InputArgs) -> Result<()> {
    match *shapes {
        [(name, shape)] if is_one_sample(path, model, name, shape) => {
            media::check_sample(path, model, name, shape, given.source(model, name))
        }
        _ => check_fits(path, model, shapes),
    }
}

/// [`write()`] for arrays that were made from the `given` inputs, whose files give a picture its margin and sound its rate.
pub(super) fn write_from(path: &Path, model: &Model, arrays: &[(&str, Tensor)], given: &InputArgs) -> Result<()> {
    match arrays {
        [(name, array)] if is_one_sample(path, model, name, array.shape()) => {
            media::write_sample(path, model, name, array, given.source(model, name))
        }
        _ => write(path, model, arrays),
    }
}

/// Whether `path` will hold one recording, or one picture for the model's input `name`.
pub(super) fn is_one_sample(path: &Path, model: &Model, name: &str, shape: &[usize]) -> bool {
    let is_one_picture = as_pictures(model, name, shape).is_some_and(|(shape, _)| shape[0] == 1);
    io::is_sound(path) || io::is_picture(path) && is_one_picture && model.input(name).is_ok()
}

/// Writes arrays, sound or a picture, by the extension. A batch of pictures becomes one contact sheet.
pub(super) fn write(path: &Path, model: &Model, arrays: &[(&str, Tensor)]) -> Result<()> {
    check_fits(path, model, &arrays.iter().map(|(name, array)| (*name, array.shape())).collect::<Vec<_>>())?;
    if let ([(name, array)], true) = (arrays, io::is_sound(path)) {
        return media::write_sample(path, model, name, array, None);
    }
    let picture = arrays.first().filter(|_| io::is_picture(path));
    let Some((array, (shape, layout))) = picture.and_then(|(name, x)| Some((x, as_pictures(model, name, x.shape())?)))
    else {
        return io::write_arrays(path, arrays);
    };
    media::note_clamping(path, array);
    let pictures = from_batch(&array.reshape(shape)?, layout == Layout::Nchw)?;
    if let [only] = &pictures[..] {
        return io::write_picture(path, only);
    }
    let tiles: Vec<_> = pictures.into_iter().enumerate().map(|(i, picture)| (picture, i.to_string())).collect();
    io::write_picture(path, &sheet::compose(&tiles, sheet::square_columns(tiles.len()))?)
}

/// The shape of the array `name` as a batch of pictures, and that batch's layout.
pub(super) fn as_pictures(model: &Model, name: &str, shape: &[usize]) -> Option<([usize; 4], Layout)> {
    let declared = model.input(name).ok().and_then(|input| model.picture(input)).map(|picture| picture.layout);
    let (shape, layout) = match *shape {
        [n, a, b, c] => ([n, a, b, c], declared.unwrap_or(Layout::guess(shape))),
        [c @ (3 | 4), h, w] => ([1, c, h, w], Layout::Nchw),
        [h, w, c @ (1 | 3 | 4)] => ([1, h, w, c], Layout::Nhwc),
        [n, h, w] => ([n, h, w, 1], Layout::Nhwc),
        [n, pixels] if pixels.isqrt().pow(2) == pixels => ([n, pixels.isqrt(), pixels.isqrt(), 1], Layout::Nhwc),
        _ => return None,
    };
    (shape[layout.axes()[0]] <= 4 && !shape.contains(&0)).then_some((shape, layout))
}

/// A float64 result to 15 significant digits.
fn long_number(value: f64) -> String {
    let rounded: f64 = format!("{value:.14e}").parse().unwrap_or(value);
    if rounded == 0.0 || (1e-4..1e15).contains(&rounded.abs()) { format!("{rounded}") } else { format!("{rounded:e}") }
}

/// Prints a line for each array: its values if they are few, else their range and mean.
pub(super) fn summarize(arrays: &[(&str, Tensor)]) -> Result<()> {
    arrays.iter().try_for_each(|(name, array)| {
        let values = array.data();
        let text = if values.len() <= SHOWN && array.is_f64() {
            array.to_f64().iter().map(|&value| long_number(value)).collect::<Vec<_>>().join(" ")
        } else if values.len() <= SHOWN {
            values.iter().map(|&value| number(value)).collect::<Vec<_>>().join(" ")
        } else {
            let low = values.iter().copied().fold(f32::INFINITY, f32::min);
            let high = values.iter().copied().fold(f32::NEG_INFINITY, f32::max);
            let mean = values.iter().copied().map(f64::from).sum::<f64>() / values.len() as f64;
            format!("from {} to {}, mean {}", number(low), number(high), number(mean as f32))
        };
        terminal::print(format_args!("{name} {:?}: {text}", array.shape()))
    })
}
