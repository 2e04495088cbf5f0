//! Attacks by swapped words.

use backdrive::swaps::{Swapped, Swaps, Synonyms};
use pyo3::prelude::*;
use std::collections::BTreeMap;

use crate::array::{Fields, fields};
use crate::attack::Class;
use crate::device::Device;
use crate::files::{Destination, OrFile};
use crate::keywords::Keywords;
use crate::model::Model;
use crate::watch::watched;

#[pyfunction]
pub fn swap_words<'py>(
    py: Python<'py>,
    model: &Model,
    device: &Device,
    texts: OrFile<Vec<String>>,
    pairs: Vec<String>,
    keywords: Keywords,
) -> Fields<'py> {
    let mut job = pairs.into_iter().fold(Swaps::from_options(&model.0, keywords.options()?), Swaps::pair);
    let synonyms: Option<OrFile<BTreeMap<String, Vec<String>>>> = keywords.take("synonyms")?;
    let labels: Option<OrFile<Vec<Class>>> = keywords.take("labels")?;
    let out = Destination::take(&keywords, "out", |path| Swapped::check_output(path))?;
    let report = Destination::for_report(&keywords)?;
    let (page, report) = watched(py, keywords, |monitor| {
        job = match texts {
            OrFile::Given(texts) => texts.into_iter().fold(job, Swaps::text),
            OrFile::File(path) => job.texts_from(path, monitor)?,
        };
        job = match labels {
            Some(OrFile::Given(labels)) => job.labels(labels),
            Some(OrFile::File(path)) => job.labels_from(path, monitor)?,
            None => job,
        };
        job = match synonyms {
            Some(OrFile::Given(listed)) => {
                let mut synonyms = Synonyms::new();
                listed.into_iter().for_each(|(word, stand_ins)| synonyms.add(&word, stand_ins));
                job.synonyms(synonyms)
            }
            Some(OrFile::File(path)) => job.synonyms(Synonyms::read(path)?),
            None => job,
        };
        let done = job.run_with(&device.0, monitor)?;
        let report = report.write_report(job.report(&done, monitor), monitor)?;
        out.write(monitor, |path, monitor| done.write(path, monitor))?;
        Ok((done.page()?, report))
    })?;
    fields!(py, page: page, report: report)
}
