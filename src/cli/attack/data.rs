//! `--input` as a data set that is read one sample at a time.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use super::labels::{self, Labels};
use crate::attack::{DataSet, Sample, sample_count, shape_of, split};
use crate::cli::{folder, inputs, media, tables};
use crate::error::{Result, ensure, error};
use crate::identity::Identity;
use crate::io::{self, StoredArray};
use crate::search::Field;
use crate::tensor::checked_len;
use crate::{Classes, Label, Model, Tensor, TensorInfo};

type Values<'a> = Box<dyn Iterator<Item = Result<Vec<f64>>> + 'a>;

/// One of several runs of consecutive samples, which differ in length by at most one.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Shard {
    index: usize,
    count: usize,
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split_once('/').map(|(index, count)| (index.parse::<usize>(), count.parse::<usize>())) {
            Some((Ok(index), Ok(count @ 1..))) if index <= count => Ok(Self { index: index % count, count }),
            _ => Err("a shard is I/N with I at most N, such as 0/4"),
        }
    }
}

impl Shard {
    pub const ALL: Self = Self { index: 0, count: 1 };

    fn of(self, samples: usize) -> Range<usize> {
        let edge = |index: usize| (samples as u128 * index as u128 / self.count as u128) as usize;
        edge(self.index)..edge(self.index + 1)
    }
}

enum Content {
    Array(Box<StoredArray>),
    /// From a table, or typed.
    Held(Tensor),
    /// With the first of them as the model takes it.
    Pictures(Vec<PathBuf>, Tensor),
}

struct Column {
    name: String,
    content: Content,
    /// The WAV file that it was read from.
    sound: Option<PathBuf>,
    used: bool,
}

/// The given arrays, before the attack has said which of them differ between samples.
pub(super) struct Files<'m> {
    model: &'m Model,
    columns: Vec<Column>,
    /// Those in a table's column.
    labels: Option<Labels>,
    /// The columns of tables that feed no input, each with what it would say as labels.
    spare: Vec<(String, Vec<Label>)>,
    /// Whether a table has a header with numbers, or labels in a column that is not called `label`.
    has_new_reading: bool,
}

impl<'m> Files<'m> {
    pub fn open(model: &'m Model, arguments: &[PathBuf]) -> Result<Self> {
        let mut files = Self { model, columns: Vec::new(), labels: None, spare: Vec::new(), has_new_reading: false };
        for argument in arguments {
            let (name, path) = inputs::split(argument);
            let only = inputs::only_input(model).map(TensorInfo::name);
            let named = || name.or(only).ok_or_else(|| inputs::nameless(model, path));
            if let Some(array) = named().ok().map(|name| tables::typed(model, name, path)).transpose()?.flatten() {
                files.add(named()?, Content::Held(array))?;
                continue;
            }
            if tables::is_table(path) {
                files.add_table(name, path)?;
                continue;
            }
            if io::is_sound(path) && !path.is_dir() {
                files.add(named()?, Content::Held(media::read_sound(model, named()?, path)?))?.sound =
                    Some(path.into());
                continue;
            }
            let Some(arrays) = (if path.is_dir() { None } else { io::list_arrays(path)? }) else {
                let paths = if path.is_dir() { folder::pictures(path)? } else { vec![path.into()] };
                let first = inputs::fit(model, named()?, &io::read_picture(&paths[0])?, &paths[0]);
                let first = first.map_err(|error| error.at(paths[0].display()))?;
                files.add(named()?, Content::Pictures(paths, first))?;
                continue;
            };
            let (count, before) = (arrays.len(), files.columns.len());
            for array in arrays {
                let own = match array.name.clone() {
                    Some(own) if name.is_none() || name == Some(&own) => own,
                    _ if count == 1 => named()?.into(),
                    _ => continue,
                };
                files.add(&own, Content::Array(array.into()))?;
            }
            let name = name.unwrap_or_default();
            ensure!(files.columns.len() > before, Input, "{} holds no array called `{name}`", path.display());
        }
        Ok(files)
    }

    fn add_table(&mut self, name: Option<&str>, path: &Path) -> Result<()> {
        let tables::Sorted { table, arrays, labels, left } =
            tables::Sorted::read(self.model, name, path, &labels::COLUMNS)?;
        let has_other_name = labels.iter().any(|&column| !table.header()[column].to_lowercase().starts_with("label"));
        self.has_new_reading |= has_other_name || table.header().iter().any(|name| name.parse::<f64>().is_ok());
        match labels[..] {
            [] => {}
            [column] => {
                ensure!(self.labels.is_none(), Options, "--input gives labels twice");
                self.labels = Some(Labels::Listed(labels::in_column(&table, column)));
            }
            _ => _ = self.add("label", Content::Held(tables::array(&table, &labels, self.model, "label")?))?,
        }
        for column in left {
            let place = format!("{}: the column `{}`", path.display(), table.header()[column]);
            self.spare.push((place, labels::in_column(&table, column)));
        }
        arrays.into_iter().try_for_each(|(name, array)| self.add(&name, Content::Held(array)).map(drop))
    }

    /// The labels that came with the samples.
    pub fn labels(&mut self) -> Result<Option<Labels>> {
        let array = self.data("label")?.map(Labels::Array);
        ensure!(array.is_none() || self.labels.is_none(), Options, "--input gives labels twice");
        Ok(array.or(self.labels.take()))
    }

    /// For a set without labels. It fails if a spare column could be them, as every answer would then count as right.
    pub fn check_no_labels(&self, classes: &Classes) -> Result<()> {
        let Some((place, _)) = self.spare.iter().find(|(_, cells)| classes.places(cells).is_ok()) else {
            return Ok(());
        };
        Err(error!(Input, "{place} holds only the model's classes, so it may or may not be the labels")
            .hint("call it `label` if it is, and else take it out"))
    }

    fn add(&mut self, name: &str, content: Content) -> Result<&mut Column> {
        let new = self.columns.iter().all(|column| column.name != name);
        ensure!(new, Options, "--input gives the array `{name}` twice");
        self.columns.push(Column { name: name.into(), content, sound: None, used: self.model.input(name).is_ok() });
        let last = self.columns.len() - 1;
        Ok(&mut self.columns[last])
    }

    /// The files of all pictures, whichever shard they fall in.
    pub fn pictures(&self) -> impl Iterator<Item = &PathBuf> {
        self.columns.iter().flat_map(|column| match &column.content {
            Content::Pictures(paths, _) => &paths[..],
            Content::Array(_) | Content::Held(_) => &[],
        })
    }

    /// The file of the first sample, if it is sound or a picture.
    pub fn source(&self) -> Option<&Path> {
        self.sound().or(self.pictures().next().map(PathBuf::as_path))
    }

    pub fn sound(&self) -> Option<&Path> {
        self.columns.iter().find_map(|column| column.sound.as_deref())
    }

    /// The samples of the first floating-point input.
    pub fn samples(&self) -> usize {
        let floating =
            |column: &Column| Some(column.samples(self.model.input(&column.name).ok().filter(|x| x.is_floating())?));
        self.columns.iter().find_map(floating).unwrap_or(0)
    }

    /// The whole of an array that is no input of the model.
    pub fn data(&mut self, name: &str) -> Result<Option<Tensor>> {
        let column = self.columns.iter_mut().find(|column| column.name == name && self.model.input(name).is_err());
        let read = |column: &mut Column| {
            column.used = true;
            column.start(column.shape())
        };
        column.map(read).transpose()
    }

    /// The first sample of each input that has one for each sample, and the others whole. Call it once all data has
    /// been taken.
    pub fn example(&mut self) -> Result<Vec<(String, Tensor)>> {
        if let Some(Column { name, .. }) = self.columns.iter().find(|column| !column.used) {
            let inputs: Vec<_> = self.model.inputs().iter().map(TensorInfo::name).collect();
            return Err(error!(Input, "the array `{name}` is unused").hint(format_args!(
                "`attack` reads `{}`, `label` and arrays that --bounds names",
                inputs.join("`, `")
            )));
        }
        let samples = self.samples();
        let outputs: Vec<_> = self.model.outputs().iter().map(TensorInfo::name).collect();
        let needs = self.model.needs(&outputs).unwrap_or_default();
        let mut example = Vec::new();
        for column in &mut self.columns {
            let Ok(input) = self.model.input(&column.name) else { continue };
            let (count, one) = split(input, &column.shape());
            ensure!(count > 0, Input, "`{}` holds no samples", column.name);
            if input.is_floating() && count > 1 && self.model.check_shape(input, &one, false).is_err() {
                // The message should show the shape that the user knows.
                self.model.check_shape(input, &column.shape(), false)?;
            }
            let is_fixed = needs.iter().any(|need| need.fixed && need.input.name() == column.name);
            let by_sample = input.is_floating() || count == samples && !is_fixed;
            example.push((column.name.clone(), column.start(if by_sample { one } else { column.shape() })?));
        }
        Ok(example)
    }

    /// Why the set needs float64, if it does. Large integers may come in any sample.
    pub fn needs_doubles(&mut self) -> Result<Option<String>> {
        let model = self.model;
        let integers =
            self.columns.iter_mut().filter(|column| model.input(&column.name).is_ok_and(|input| !input.is_floating()));
        let whole = |column: &mut Column| Ok((column.name.clone(), column.start(column.shape())?));
        let arrays = integers.map(whole).collect::<Result<Vec<_>>>()?;
        Ok(model.needs_doubles(arrays.iter().map(|(name, array)| (name.as_str(), array))))
    }

    /// Every input whole, for an attack that holds its samples in memory.
    pub fn whole(mut self) -> Result<Vec<(String, Tensor)>> {
        self.example()?;
        let model = self.model;
        let whole = |column: &mut Column| {
            let (shape, count) = (column.shape(), column.samples(model.input(&column.name)?));
            let len = checked_len(&shape)? / count;
            let values = column.values(model, 0, len)?.take(count).collect::<Result<Vec<_>>>()?;
            Ok((column.name.clone(), Tensor::from_f64(shape, values.concat())?))
        };
        self.columns.iter_mut().filter(|column| model.input(&column.name).is_ok()).map(whole).collect()
    }

    pub fn select(
        mut self,
        fields: &[Field],
        labels: Option<Labels>,
        classes: &Classes,
        shard: Shard,
    ) -> Result<Data<'m>> {
        let mut columns = Vec::new();
        for field in fields {
            let place = self.columns.iter().position(|column| column.name == field.input.name());
            columns.extend(place.map(|place| (field.clone(), self.columns.swap_remove(place))));
        }
        let samples = sample_count(columns.iter().map(|(field, column)| (field, column.samples(&field.input))))?;
        let labels =
            labels.map(|labels| classes.places(&labels.each(samples)?).map_err(|error| error.at("the labels")));
        let labels = labels.transpose()?;
        Ok(Data {
            model: self.model,
            columns,
            labels,
            has_new_reading: self.has_new_reading,
            indices: shard.of(samples),
        })
    }
}

impl Column {
    fn samples(&self, input: &TensorInfo) -> usize {
        split(input, &self.shape()).0
    }

    fn shape(&self) -> Vec<usize> {
        match &self.content {
            Content::Array(array) => array.shape.clone(),
            Content::Held(array) => array.shape().to_vec(),
            Content::Pictures(paths, first) => match first.shape() {
                [1, rest @ ..] => [&[paths.len()], rest].concat(),
                shape if paths.len() > 1 => [&[paths.len()], shape].concat(),
                shape => shape.to_vec(),
            },
        }
    }

    /// As many of the first values as fill `shape`.
    fn start(&mut self, shape: Vec<usize>) -> Result<Tensor> {
        let len = checked_len(&shape)?;
        match &mut self.content {
            Content::Array(array) => Tensor::from_f64(shape, array.reader()?.read_as(len, f64::from)?),
            Content::Held(array) => array.part(shape, 0..len),
            Content::Pictures(_, first) => first.reshape(shape),
        }
    }

    /// The samples from `first` on, each of `len` values.
    fn values<'a>(&'a mut self, model: &'a Model, first: usize, len: usize) -> Result<Values<'a>> {
        let name = &self.name;
        match &mut self.content {
            // All samples share the only one.
            Content::Array(array) if array.shape.iter().product::<usize>() == len => {
                Ok(Box::new(std::iter::repeat(array.reader()?.read_as(len, f64::from)?).map(Ok)))
            }
            Content::Array(array) => {
                let mut reader = array.reader()?;
                (0..first).try_for_each(|_| reader.read(len).map(drop))?;
                Ok(Box::new(std::iter::repeat_with(move || reader.read_as(len, f64::from))))
            }
            Content::Held(array) => {
                let starts = (0..array.data().len()).step_by(len).cycle().skip(first);
                Ok(Box::new(starts.map(move |start| Ok(array.part([len], start..start + len)?.to_f64().into_owned()))))
            }
            Content::Pictures(paths, like) => Ok(Box::new(
                paths[first..]
                    .iter()
                    .map(move |path| Ok(inputs::read_like(model, name, path, like)?.to_f64().into_owned())),
            )),
        }
    }
}

/// The samples of one shard.
pub(super) struct Data<'m> {
    pub model: &'m Model,
    columns: Vec<(Field, Column)>,
    labels: Option<Vec<usize>>,
    /// See [`Files::has_new_reading`].
    has_new_reading: bool,
    indices: Range<usize>,
}

impl Data<'_> {
    pub fn first(&self) -> usize {
        self.indices.start
    }

    /// Each input that is attacked, with the shape of `count` samples of it.
    pub fn attacked(&self, count: usize) -> Vec<(Field, Vec<usize>)> {
        let free = self.columns.iter().filter(|(field, _)| field.free);
        free.map(|(field, column)| (field.clone(), shape_of(&field.input, &column.shape(), count))).collect()
    }

    /// The name of the folder that holds the shard's `sample`, if the pictures lie in several.
    pub fn class_folder(&self, sample: usize) -> Option<&std::ffi::OsStr> {
        let in_several = |(_, column): &(Field, Column)| match &column.content {
            Content::Pictures(paths, _) => paths[0].parent() != paths[paths.len() - 1].parent(),
            Content::Array(_) | Content::Held(_) => false,
        };
        self.path(sample).filter(|_| self.columns.iter().any(in_several))?.parent()?.file_name()
    }

    /// The file of the shard's `sample`, if it is sound or a picture.
    pub fn path(&self, sample: usize) -> Option<&Path> {
        self.columns.iter().find_map(|(_, column)| match &column.content {
            Content::Pictures(paths, _) => paths.get(self.first() + sample).map(PathBuf::as_path),
            Content::Array(_) | Content::Held(_) => column.sound.as_deref(),
        })
    }
}

impl DataSet for Data<'_> {
    fn revise(&self, identity: &mut Identity) {
        let is_reordered =
            |column: &Column| matches!(&column.content, Content::Pictures(paths, _) if !paths.is_sorted());
        if self.columns.iter().any(|(_, column)| is_reordered(column)) {
            identity.revise("natural_order", &["samples/", "labels", "target"]);
        }
        if self.has_new_reading {
            identity.revise("table", &["samples/", "labels"]);
        }
    }

    fn indices(&self) -> Range<usize> {
        self.indices.clone()
    }

    fn read(&mut self) -> Result<Box<dyn Iterator<Item = Result<Sample>> + '_>> {
        let Self { model, columns, labels, indices, .. } = self;
        let columns = columns.iter_mut().map(|(field, column)| column.values(model, indices.start, field.place.len()));
        let mut columns = columns.collect::<Result<Vec<_>>>()?;
        Ok(Box::new(indices.clone().map(move |index| {
            let values = columns.iter_mut().filter_map(Iterator::next).collect::<Result<Vec<_>>>()?.concat();
            Ok(Sample::new(values, labels.as_ref().map(|labels| labels[index])))
        })))
    }
}
