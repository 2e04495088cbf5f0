//! A set of texts in a file.

use std::path::Path;

use super::labels::{self, Labels};
use super::{TABLE_BYTES, is_table};
use crate::data::table::{Columns, TableFile};
use crate::data::{SpareColumn, io};
use crate::error::{Result, ensure, error, excerpt};
use crate::host::files::read_text;
use crate::model::{Classes, Label};
use crate::search::Monitor;

/// What the column of the texts may be called, and that of their second texts. The later names are GLUE's.
const TEXTS: [&str; 7] = ["text", "sentence1", "premise", "question1", "#1 String", "question", "sentence"];
const PAIRS: [&str; 6] = ["pair", "text_pair", "sentence2", "hypothesis", "question2", "#2 String"];

/// What the column of the labels may be called, beyond the names that it has in any table.
const LABELS: [&str; 3] = ["labels", "gold_label", "is_duplicate"];

/// `pairs` and `labels` are empty, or have an entry for each text.
#[derive(Default)]
pub(crate) struct TextSet {
    pub texts: Vec<String>,
    /// The line of each text.
    pub lines: Vec<u64>,
    pub pairs: Vec<String>,
    pub labels: Vec<Label>,
    pub spare: Vec<SpareColumn>,
    /// The place among `spare` of a column that could be the second texts.
    pub spare_texts: Option<usize>,
}

impl TextSet {
    pub fn read(path: &Path, classes: &Classes, monitor: &mut Monitor) -> Result<Self> {
        match &*io::extension(path) {
            _ if is_table(path) => Self::from_table(path, classes, monitor),
            "txt" => Self::from_lines(path, classes).map_err(|error| error.at(path.display())),
            _ => Err(error!(Input, "{} is no file of texts", path.display())
                .hint("give a .txt file with a text on each line, or a table with a column `text`")),
        }
    }

    fn from_lines(path: &Path, classes: &Classes) -> Result<Self> {
        let mut set = Self::default();
        for (text, line) in read_text(path)?.trim_end().lines().zip(1..).filter(|(text, _)| !text.trim().is_empty()) {
            set.texts.push(text.into());
            set.lines.push(line);
        }
        ensure!(!set.texts.is_empty(), Input, "it holds no text");
        if are_rows(&set.texts, classes) || have_a_class_at_one_end(&set.texts, classes) {
            return Err(error!(Input, "its lines seem to hold a label or another cell beside the text")
                .hint("save it as a .tsv or .csv table whose first line names the columns: `text`, `label`, `pair`"));
        }
        Ok(set)
    }

    fn from_table(path: &Path, classes: &Classes, monitor: &mut Monitor) -> Result<Self> {
        let file = TableFile::open(path, TABLE_BYTES)?;
        file.notices().iter().for_each(|notice| monitor.notice(notice));
        let roles = Roles::of(&file.columns)?;
        let is_spare = |&column: &usize| ![Some(roles.texts), roles.pairs, roles.labels].contains(&Some(column));
        let spare: Vec<_> = (0..file.columns.width).filter(is_spare).collect();
        if !spare.is_empty() {
            let names: Vec<_> = spare.iter().map(|&column| file.columns.header[column].as_str()).collect();
            let names = excerpt(&names.join(", "));
            monitor.notice(format_args!("{}: these columns are left aside: {names}", path.display()));
        }

        let labels = labels::in_columns(&file, roles.labels.as_slice())?.pop().unwrap_or_default();
        let mut set = Self { labels, spare: labels::spare(&file, path, &spare)?, ..Self::default() };
        let mut phrases = vec![0; spare.len()];
        file.visit(|row| {
            set.texts.push(row.cell(roles.texts).into());
            set.lines.push(row.line);
            set.pairs.extend(roles.pairs.map(|column| row.cell(column).into()));
            for (count, &column) in phrases.iter_mut().zip(&spare) {
                *count += usize::from(is_phrase(row.cell(column)));
            }
            Ok(())
        })?;
        let holds_texts = |(&phrases, column): (&usize, &SpareColumn)| {
            2 * phrases >= set.texts.len() && classes.places(&column.labels).is_err()
        };
        set.spare_texts = phrases.iter().zip(&set.spare).position(holds_texts);
        Ok(set)
    }
}

/// The columns that a table of texts has a use for.
struct Roles {
    texts: usize,
    pairs: Option<usize>,
    labels: Option<usize>,
}

impl Roles {
    fn of(columns: &Columns) -> Result<Self> {
        let find = |names: &[&str]| names.iter().find_map(|name| columns.find(name).transpose()).transpose();
        let lacking = || {
            error!(Input, "there is no column `text`")
                .hint("name one so in the first line, and quote each text that has a comma; or give a .txt file")
        };
        let texts = find(&TEXTS)?.ok_or_else(|| columns.at(lacking()))?;
        // These two names mean what they do in QNLI and MRPC only beside those sets' first texts.
        let beside = |first: &str, name: &str| if find(&[first])? == Some(texts) { find(&[name]) } else { Ok(None) };
        let pairs = find(&PAIRS)?.or(beside("question", "sentence")?);
        let labels = find(&labels::COLUMNS)?.or(find(&LABELS)?).or(beside("#1 String", "Quality")?);
        Ok(Self { texts, pairs, labels })
    }
}

/// Whether most of these lines have a tab between two cells, a class as their last cell, or a word as a label: with
/// fastText's prefix, or right behind a sign.
fn are_rows(lines: &[String], classes: &Classes) -> bool {
    let ends_in_a_tag = |line: &str| {
        let before = line.trim_end().trim_end_matches(char::is_alphanumeric);
        before.len() < line.trim_end().len() && before.ends_with([';', '@', '|']) && !before.ends_with(" @")
    };
    let has_cells = |line: &&String| line.trim().contains('\t') || line.starts_with("__label__") || ends_in_a_tag(line);
    let last_cell = |line: &String| line.rsplit_once([',', ';']).map(|(_, cell)| Label::parse(cell));
    let last_cells: Vec<_> = lines.iter().filter_map(last_cell).collect();
    let with_class = classes.each_place(&last_cells).filter(Result::is_ok).count();
    2 * lines.iter().filter(has_cells).count().max(with_class) > lines.len()
}

/// Whether there are several lines, and all begin with a class or all end in one, as `1 a good film` does.
fn have_a_class_at_one_end(lines: &[String], classes: &Classes) -> bool {
    let are_classes = |word: fn(&str) -> Option<&str>| {
        let labels: Option<Vec<_>> = lines.iter().map(|line| word(line.trim()).map(Label::parse)).collect();
        labels.is_some_and(|labels| classes.places(&labels).is_ok())
    };
    const BETWEEN: [char; 5] = [' ', ',', ';', ':', '|'];
    lines.len() > 1
        && (are_classes(|line| Some(line.split_once(BETWEEN)?.0))
            || are_classes(|line| Some(line.rsplit_once(BETWEEN)?.1)))
}

/// Whether a cell has several words. Scripts that put no spaces between words have no letter case either.
fn is_phrase(cell: &str) -> bool {
    let is_caseless = |letter: &char| letter.is_alphabetic() && !letter.is_lowercase() && !letter.is_uppercase();
    let words = cell.split_whitespace().filter(|word| word.contains(char::is_alphabetic));
    words.count() > 1 || cell.chars().filter(is_caseless).count() > 3
}

/// The labels of `count` texts.
pub(crate) fn read_labels(path: &Path, classes: &Classes, count: usize, monitor: &mut Monitor) -> Result<Vec<Label>> {
    Labels::read(path, classes, &[], monitor)?.each(count).map_err(|error| error.at(path.display()))
}
