//! A data set: samples with their labels, which need not fit in memory.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use super::class_folders;
use super::column::{Column, Content};
use super::labels::Labels;
use super::sources::{Entry, Opened, Sources};
use super::tables::TableInputs;
use crate::data::SpareColumn;
use crate::error::{Error, Result, ensure, error};
use crate::model::{Classes, Label, Model, TensorInfo};
use crate::search::Monitor;
use crate::tensor::{Tensor, Tensors};

/// Samples with their labels. Arrays and pictures stay in their files until they are needed.
///
/// The labels are an array called `label`, a table's column, the folders that the pictures lie in, or a
/// [file of their own](Self::labelled_by).
///
/// ```
/// use backdrive::data::{DataSet, Sources};
/// use backdrive::{Label, Model, Monitor, Tensor, io};
///
/// # let folder = tempfile::tempdir().unwrap();
/// # let digits = folder.path();
/// # for class in ["3", "8"] {
/// #     std::fs::create_dir(digits.join(class)).unwrap();
/// #     io::write_picture(digits.join(class).join("a.png"), &Tensor::full([28, 28, 1], 0.5)?)?;
/// # }
/// let model = Model::load("assets/digits.onnx")?;
/// let mut monitor = Monitor::new();
/// let mut set = DataSet::open(&model, &Sources::new().file(digits), &mut monitor)?;
/// assert_eq!(set.labels(&mut monitor)?, Some(vec![Label::from(3), Label::from(8)]));
/// assert_eq!(set.inputs(&mut monitor)?.get("image").unwrap().shape(), [2, 28, 28, 1]);
/// # Ok::<(), backdrive::Error>(())
/// ```
#[derive(Debug)]
pub struct DataSet {
    model: Model,
    pub(crate) columns: Vec<Column>,
    /// The arrays that are no inputs, once they have been asked for.
    asked_for: BTreeMap<String, Tensor>,
    labels: Option<Labels>,
    /// The folder of the pictures, whose subfolders may be their classes.
    folder: Option<PathBuf>,
    /// The columns of tables that feed no input.
    spare: Vec<SpareColumn>,
    /// See [`TableInputs::has_new_reading`].
    pub(crate) has_new_reading: bool,
}

impl DataSet {
    /// Finds the samples in `sources`, and reads no more of them than tells their number and shape.
    pub fn open(model: &Model, sources: &Sources, monitor: &mut Monitor) -> Result<Self> {
        let mut set = Self {
            model: model.clone(),
            columns: Vec::new(),
            asked_for: BTreeMap::new(),
            labels: None,
            folder: sources.entries.iter().filter_map(Entry::path).find(|path| path.is_dir()).map(Path::to_owned),
            spare: Vec::new(),
            has_new_reading: false,
        };
        for (name, array) in sources.tokenized(model)? {
            set.add(&name, Content::Held(array))?;
        }
        for entry in &sources.entries {
            set.add_entry(entry, monitor)?;
        }
        if let Some(array) = set.array("label")? {
            set.add_labels(Labels::Array(array))?;
        }
        Ok(set)
    }

    fn add_entry(&mut self, entry: &Entry, monitor: &mut Monitor) -> Result<()> {
        let model = &self.model.clone();
        match entry.open(model, monitor)? {
            Opened::Array(array) => self.add(entry.name_for(model)?, Content::Held(array)),
            Opened::Pictures(pictures) => self.add(entry.name_for(model)?, Content::Pictures(pictures.into())),
            Opened::Sound(sound) => {
                let file = entry.path().map(Path::to_owned).unwrap_or_default();
                self.add(entry.name_for(model)?, Content::Sound { sound, file })
            }
            Opened::Stored(stored) => entry.pick(stored)?.into_iter().try_for_each(|array| {
                let name = match &array.name {
                    Some(own) if entry.name.is_none() => own.clone(),
                    _ => entry.name_for(model)?.into(),
                };
                self.add(&name, Content::Stored(array.into()))
            }),
            Opened::Table(path) => {
                let table = TableInputs::read(model, entry.name.as_deref(), path, true, monitor)?;
                self.has_new_reading |= table.has_new_reading;
                self.spare.extend(table.spare);
                table.labels.into_iter().try_for_each(|labels| self.add_labels(labels))?;
                table.arrays.into_iter().try_for_each(|(name, array)| self.add(&name, Content::Held(array)))
            }
        }
    }

    fn add(&mut self, name: &str, content: Content) -> Result<()> {
        let is_new = self.columns.iter().all(|column| column.name != name);
        ensure!(is_new, Options, "the array `{name}` is given twice");
        self.columns.push(Column { name: name.into(), content });
        Ok(())
    }

    fn add_labels(&mut self, labels: Labels) -> Result<()> {
        ensure!(self.labels.replace(labels).is_none(), Options, "the inputs give labels twice");
        Ok(())
    }

    /// Takes the labels from a file of their own, in place of any others: an array, a table or a text.
    pub fn labelled_by(self, path: impl AsRef<Path>, monitor: &mut Monitor) -> Result<Self> {
        Ok(Self { labels: Some(self.read_labels(path.as_ref(), monitor)?), ..self })
    }

    /// The number of samples.
    pub fn samples(&self) -> usize {
        let first = self.columns.iter().find_map(|column| {
            let input = self.model.input(&column.name).ok().filter(|input| input.is_floating())?;
            Some(column.samples(input))
        });
        // The inputs of a text model are all integers.
        let of_integers = self.inputs_and_columns().map(|(input, column)| column.samples(input));
        first.or_else(|| of_integers.max()).unwrap_or(0)
    }

    /// The file of each sample, if the samples are pictures.
    pub fn pictures(&self) -> Vec<PathBuf> {
        self.columns.iter().flat_map(Column::pictures).cloned().collect()
    }

    /// The folder that the pictures were found in, if they were.
    pub fn folder(&self) -> Option<&Path> {
        self.folder.as_deref()
    }

    /// Reads every input whole.
    pub fn inputs(&mut self, monitor: &mut Monitor) -> Result<Tensors> {
        let inputs = self.columns.iter_mut().filter(|column| self.model.input(&column.name).is_ok());
        inputs.map(|column| Ok((column.name.clone(), column.whole(monitor)?))).collect::<Result<_>>().map(Tensors)
    }

    /// Each sample's class, if the set has labels.
    pub fn labels(&self, monitor: &mut Monitor) -> Result<Option<Vec<Label>>> {
        self.labels_among(&self.model.counted_classes(), Some(self.samples()), monitor)
    }

    /// A class for each sample from a file such as [`labelled_by`](Self::labelled_by) takes: an attack's targets, say.
    pub fn classes_in(&self, path: impl AsRef<Path>, monitor: &mut Monitor) -> Result<Vec<Label>> {
        let path = path.as_ref();
        self.read_labels(path, monitor)?.each(self.samples()).map_err(|error| error.at(path.display()))
    }

    /// The number of each sample's class, if the set has labels: the one that the model stores for it, or else its place.
    pub fn class_numbers(&self, monitor: &mut Monitor) -> Result<Option<Vec<i64>>> {
        let Some(labels) = self.labels(monitor)? else { return Ok(None) };
        let classes = self.model.declared_classes();
        let places = classes.places(&labels).map_err(|error| error.at("the labels"))?;
        Ok(Some(places.into_iter().map(|place| classes.number(place)).collect()))
    }

    /// An array that is no input of the model, such as a bound. A job refuses a set with one that nobody has asked for.
    pub fn array(&mut self, name: &str) -> Result<Option<Tensor>> {
        let place = self.columns.iter().position(|column| column.name == name && self.model.input(name).is_err());
        if let Some(place) = place {
            self.asked_for.insert(name.into(), self.columns.remove(place).whole(&mut Monitor::new())?);
        }
        Ok(self.asked_for.get(name).cloned())
    }

    /// Adds what a job was given beside the set. Its labels take the place of the set's own.
    pub(crate) fn extend(&mut self, arrays: BTreeMap<String, Tensor>, labels: Option<Vec<Label>>) -> Result<()> {
        if let Some(labels) = labels {
            self.labels = Some(Labels::Listed(labels));
        }
        arrays.into_iter().try_for_each(|(name, array)| self.add(&name, Content::Held(array)))
    }

    fn read_labels(&self, path: &Path, monitor: &mut Monitor) -> Result<Labels> {
        Labels::read(path, &self.model.declared_classes(), &self.pictures(), monitor)
    }

    /// The labels, which must be `count` if that is known. A segmenter has one for each pixel.
    pub(crate) fn labels_among(
        &self,
        classes: &Classes,
        count: Option<usize>,
        monitor: &mut Monitor,
    ) -> Result<Option<Vec<Label>>> {
        let labels = match (&self.labels, &self.folder) {
            (Some(labels), _) => Some(labels.clone()),
            (None, folder) => {
                self.spare.iter().try_for_each(|column| column.check_no_labels(classes))?;
                let of_folders = |root: &PathBuf| class_folders::labels(root, &self.pictures(), classes, monitor);
                folder.as_ref().map_or(Ok(None), of_folders)?
            }
        };
        let Some(labels) = labels else { return Ok(None) };
        let count = count.unwrap_or(labels.len());
        labels.each(count).map(Some)
    }

    fn inputs_and_columns(&self) -> impl Iterator<Item = (&TensorInfo, &Column)> {
        self.columns.iter().filter_map(|column| Some((self.model.input(&column.name).ok()?, column)))
    }

    /// The WAV file, if the sample is a recording.
    pub(crate) fn sound(&self) -> Option<&Path> {
        self.columns.iter().find_map(Column::sound)
    }

    /// The first sample of each input that has one for each sample, and the others whole. Call it once all other
    /// arrays have been [asked for](Self::array).
    pub(crate) fn example(&mut self) -> Result<Vec<(String, Tensor)>> {
        let samples = self.samples();
        let model = &self.model;
        if let Some(Column { name, .. }) = self.columns.iter().find(|column| model.input(&column.name).is_err()) {
            let inputs: Vec<_> = model.inputs().iter().map(TensorInfo::name).collect();
            return Err(error!(Input, "the array `{name}` is unused").hint(format_args!(
                "a data set holds `{}`, `label` and arrays that bounds name",
                inputs.join("`, `")
            )));
        }
        let outputs: Vec<_> = model.outputs().iter().map(TensorInfo::name).collect();
        let needs = model.needs(&outputs).unwrap_or_default();
        let mut example = Vec::new();
        for column in &mut self.columns {
            let input = model.input(&column.name)?;
            let (count, one) = input.split_samples(&column.shape());
            ensure!(count > 0, Input, "`{}` holds no samples", column.name);
            if input.is_floating() && count > 1 && model.check_shape(input, &one, false).is_err() {
                // The message should show the shape that the user knows.
                model.check_shape(input, &column.shape(), false)?;
            }
            let is_fixed = needs.iter().any(|need| need.fixed && need.input.name() == column.name);
            let is_by_sample = input.is_floating() || count == samples && !is_fixed;
            example.push((column.name.clone(), column.start(if is_by_sample { one } else { column.shape() })?));
        }
        Ok(example)
    }

    /// The integer inputs whole. A number that needs float64 may come in any sample.
    pub(crate) fn integer_inputs(&mut self) -> Result<Vec<(String, Tensor)>> {
        let is_integer = |column: &&mut Column| self.model.input(&column.name).is_ok_and(|input| !input.is_floating());
        let whole = |column: &mut Column| Ok((column.name.clone(), column.whole(&mut Monitor::new())?));
        self.columns.iter_mut().filter(is_integer).map(whole).collect()
    }
}

/// One of several runs of consecutive samples, which differ in length by at most one. The default is the whole set.
///
/// It is written `I/N`, with `I` counted from 0. `N/N` is another name for `0/N`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    index: usize,
    count: usize,
}

impl Shard {
    /// Its places in a set of this many samples.
    pub fn of(self, samples: usize) -> Range<usize> {
        let edge = |index: usize| (samples as u128 * index as u128 / self.count as u128) as usize;
        edge(self.index)..edge(self.index + 1)
    }
}

impl Default for Shard {
    fn default() -> Self {
        Self { index: 0, count: 1 }
    }
}

impl FromStr for Shard {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.split_once('/').map(|(index, count)| (index.parse::<usize>(), count.parse::<usize>())) {
            Some((Ok(index), Ok(count @ 1..))) if index <= count => Ok(Self { index: index % count, count }),
            _ => Err(error!(Options, "a shard is I/N with I at most N, such as 0/4")),
        }
    }
}
