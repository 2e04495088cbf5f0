//! What the swaps have done to each text, as data, as a table and as a page.

use minijinja::{Environment, Value, context};
use serde::Serialize;

use crate::data::Table;
use crate::error::{Result, error};
use crate::model::Classes;

/// The result of [`Swaps`](super::Swaps).
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Swapped {
    /// The texts in their order. If the job was stopped, only those that were finished.
    pub texts: Vec<SwappedText>,
    /// The most swaps that a text was allowed.
    pub most_swaps: usize,
    /// The class that the texts were to be given, if there was one.
    pub target: Option<i64>,
    /// The model's classes, with their names.
    #[serde(skip)]
    pub classes: Classes,
}

/// What became of one text. A class is given by its number.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct SwappedText {
    /// The text as it was given.
    pub text: String,
    /// Its second text, which stays as it is.
    pub pair: Option<String>,
    /// Its true class or, without labels, the predicted one.
    pub label: i64,
    /// The class that the model gives it.
    pub predicted: i64,
    /// The text that fools the model, if one was found. It is the text itself if that does so already.
    pub adversarial: Option<String>,
    /// The class that the model gives to that.
    pub adversarial_class: Option<i64>,
    /// How many words it has changed.
    pub swaps: Option<usize>,
    /// Those words, in their order.
    pub changes: Vec<Change>,
    /// Whether every choice of fewer swaps was tried or, if none was found, every choice.
    pub proven: bool,
    /// How many texts the model was asked about.
    pub queries: usize,
}

/// One word that was swapped.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Change {
    /// How many characters stand before it in the given text.
    pub at: usize,
    /// The word that stood there.
    pub word: String,
    /// What stands in its place.
    pub stand_in: String,
}

impl Swapped {
    /// How many texts were fooled, in a sentence.
    pub fn summary(&self) -> String {
        let already = self.texts.iter().filter(|text| text.swaps == Some(0)).count();
        let fooled = self.texts.iter().filter(|text| text.swaps > Some(0)).count();
        let swaps = count_of_swaps(self.most_swaps);
        let aim = self.target.map_or("fool the model".into(), |class| format!("reach {}", self.class_name(class)));
        let mut summary = format!("{fooled} of {} texts {aim} with at most {swaps}", self.texts.len() - already);
        if already > 0 {
            summary += &format!(", and {already} more without any");
        }
        summary
    }

    /// What became of one of the texts, in a few words.
    pub fn verdict(&self, text: &SwappedText) -> String {
        let Some((swaps, class)) = text.swaps.zip(text.adversarial_class) else {
            return if text.proven { "stands against every choice" } else { "stands against those tried" }.into();
        };
        let class = self.class_name(class);
        match swaps {
            0 => format!("{class} already"),
            _ if text.proven => format!("{class} after {}", count_of_swaps(swaps)),
            _ => format!("{class} after {}, and perhaps after fewer", count_of_swaps(swaps)),
        }
    }

    /// The name of the class with this number, or else that number.
    pub fn class_name(&self, number: i64) -> String {
        let place = (0..self.classes.count().unwrap_or(0)).find(|&place| self.classes.number(place) == number);
        place.and_then(|place| self.classes.name(place)).map_or_else(|| format!("class {number}"), String::from)
    }

    /// A row for each text. The cells of an answer that was not found are empty.
    pub fn table(&self) -> Result<Table> {
        let has_pairs = self.texts.iter().any(|text| text.pair.is_some());
        let header = ["text", "label", "predicted", "adversarial", "adversarial_class", "swaps", "proven"];
        let row = |text: &SwappedText| {
            let cells = [
                text.text.clone(),
                text.label.to_string(),
                text.predicted.to_string(),
                text.adversarial.clone().unwrap_or_default(),
                text.adversarial_class.map(|class| class.to_string()).unwrap_or_default(),
                text.swaps.map(|swaps| swaps.to_string()).unwrap_or_default(),
                text.proven.to_string(),
            ];
            cells.into_iter().chain(text.pair.clone())
        };
        Table::new(header.into_iter().chain(has_pairs.then_some("pair")), self.texts.iter().map(row))
    }

    /// An HTML page that shows each text with its changed words.
    pub fn page(&self) -> Result<String> {
        let rows: Vec<_> = self.texts.iter().map(|text| self.row_of_page(text)).collect();
        // The template's name makes it escape every value.
        let values = context! { summary => self.summary(), rows };
        let page = Environment::new().render_named_str("page.html", include_str!("page.html"), values);
        page.map_err(|cause| error!(File, "the page cannot be made: {cause}"))
    }

    fn row_of_page(&self, text: &SwappedText) -> Value {
        let mut rest = text.text.chars();
        let mut shown = 0;
        let mut parts = Vec::new();
        for change in &text.changes {
            let before: String = rest.by_ref().take(change.at - shown).collect();
            shown = change.at + rest.by_ref().take(change.word.chars().count()).count();
            parts.push(context! { before, old => change.word.clone(), new => change.stand_in.clone() });
        }
        context! {
            parts,
            rest => rest.as_str(),
            pair => text.pair.clone().unwrap_or_default(),
            class => self.class_name(text.label),
            result => self.verdict(text),
        }
    }
}

fn count_of_swaps(count: usize) -> String {
    if count == 1 { "1 swap".into() } else { format!("{count} swaps") }
}
