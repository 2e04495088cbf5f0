//! The samples' true classes, from the folders that their pictures lie in.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::labels::Labels;
use crate::error::{Remedy, Result, error};
use crate::model::{Classes, Label};
use crate::search::Monitor;

/// The class of each picture by its subfolder of `root`, if it lies in one. A folder without pictures is no class.
pub(super) fn labels(
    root: &Path,
    pictures: &[PathBuf],
    classes: &Classes,
    monitor: &mut Monitor,
) -> Result<Option<Labels>> {
    let mut folders: Vec<_> = pictures.iter().filter_map(|picture| picture.parent()).collect();
    folders.dedup();
    folders.retain(|folder| folder.parent() == Some(root));
    if folders.is_empty() {
        return Ok(None);
    }
    let names: Vec<_> = folders.iter().map(|folder| folder.file_name().unwrap_or_default().to_string_lossy()).collect();
    let names: Vec<&str> = names.iter().map(AsRef::as_ref).collect();
    let by_folder: HashMap<_, _> = folders.iter().copied().zip(read(root, &names, classes, monitor)?).collect();
    let label = |picture: &PathBuf| by_folder.get(picture.parent()?).cloned();
    Ok(Some(Labels::Listed(pictures.iter().filter_map(label).collect())))
}

/// The class of each folder, from their `names` in natural order.
fn read(root: &Path, names: &[&str], classes: &Classes, monitor: &mut Monitor) -> Result<Vec<Label>> {
    let labels: Vec<_> = names.iter().map(|name| Label::parse(name)).collect();
    let root = root.display();
    let has_all_classes = classes.count() == Some(names.len());
    // torchvision numbers its classes in byte order, and a person in natural order.
    if classes.are_bare() && has_all_classes && !names.is_sorted() && !names.iter().all(|name| name.starts_with('+')) {
        return Err(error!(Input, "the folders in {root} have numbers in their names, which leave their order open")
            .hint("give the names of all classes in the model's order; torchvision's is 0, 1, 10, 11, 2 and so on")
            .remedy(Remedy::NameClasses));
    }
    let Some(error) = classes.each_place(&labels).find_map(Result::err) else { return Ok(labels) };
    let error = error.at(format_args!("a folder in {root}"));
    let numbers: Option<Vec<i64>> = names.iter().map(|name| name.parse().ok()).collect();

    if !classes.are_bare() {
        // A model that was trained on the folders 0 to 11 has these as its names, in the order 0, 1, 10, 11, 2.
        let named = |name: &&str| (0..names.len()).find(|&place| classes.name(place) == Some(name)).map(Label::place);
        if let Some(labels) = names.iter().map(named).collect::<Option<_>>().filter(|_| has_all_classes) {
            monitor.notice(format_args!("the folders in {root} are taken as the classes' names, not their numbers"));
            return Ok(labels);
        }
        return Err(match numbers {
            Some(_) if classes.has_numerals() => {
                error.hint("give a folder for every class, or call each by its class's number with a sign, as `+2`")
            }
            _ => error,
        });
    }

    // Numbers that are partly the model's own more likely belong to another model, unless they just count from 1.
    let are_mistaken = numbers.is_some_and(|numbers| {
        let count = numbers.len() as i64;
        numbers.iter().any(|number| (0..count).contains(number)) && !numbers.into_iter().eq(1..=count)
    });
    if has_all_classes && !are_mistaken {
        monitor.notice(format_args!("the folders in {root} are taken as the classes, in the order of their names"));
        return Ok((0..names.len()).map(Label::place).collect());
    }
    let counted = match classes.count().filter(|_| !has_all_classes) {
        Some(count) => format!("the model has {count} classes, and {} of the folders hold pictures; ", names.len()),
        None => String::new(),
    };
    Err(error
        .hint(format_args!("{counted}give the names of all classes in the model's order"))
        .remedy(Remedy::NameClasses))
}
