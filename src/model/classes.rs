//! One notion of a class for every task: its place among the scores, its number and its name.

mod names;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use self::names::{Names, are_placeholders, is_wordnet_id};
use super::own_label::{OwnLabel, Shown, Stored};
use super::{Model, TensorInfo, suggestion};
use crate::error::{Error, ErrorKind, Remedy, Result, ensure, error, excerpt};

/// A class as a caller gives it: a whole number, or a name.
///
/// Where the model stores whole numbers as its classes, as a scikit-learn classifier does, a number is one of those.
/// Otherwise it is a place among the scores. A name may differ in letter case, and have underscores for spaces. Of one
/// like "tabby, tabby cat" a part will do.
///
/// A language model's class is a token, whose text must be exact: " Paris" and "Paris" are two.
#[derive(Clone, Debug, Eq, Serialize, Deserialize)]
#[serde(from = "WrittenLabel", into = "WrittenLabel")]
pub struct Label(Given);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Given {
    Number(i64),
    /// A number that a user typed, which may also be a token's text.
    Digits(i64),
    /// What a user typed with white space around it, which counts only in a token.
    Spaced(Arc<String>),
    /// A name or, if no class has it, a number. The pointer is thin, because a segmenter has a label for each pixel.
    Text(Arc<String>),
    Place(usize),
}

impl Label {
    /// The class at this place among the scores, whatever its number and its name.
    pub fn place(place: usize) -> Self {
        Self(Given::Place(place))
    }

    /// What a user typed or a file holds. Digits may be a name too, unless they have a plus sign or are in quotes.
    pub(crate) fn parse(text: &str) -> Self {
        if text != text.trim() {
            return Self(Given::Spaced(Arc::new(text.into())));
        }
        let quoted = ['\'', '"'].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote));
        match whole_number(text).filter(|_| !text.starts_with('+')) {
            Some(number) => Self(Given::Digits(number)),
            None => quoted.unwrap_or(text).into(),
        }
    }

    /// [`parse`](Self::parse) in the form that clap takes.
    #[cfg(feature = "clap")]
    pub(crate) fn from_argument(text: &str) -> Result<Self> {
        Ok(Self::parse(text))
    }

    fn number(&self) -> Option<i64> {
        match &self.0 {
            Given::Number(number) | Given::Digits(number) => Some(*number),
            Given::Spaced(text) => Self::parse(text.trim()).number(),
            Given::Text(_) | Given::Place(_) => None,
        }
    }
}

impl PartialEq for Label {
    /// A number is the same label whether a file held it or a program gave it.
    fn eq(&self, other: &Self) -> bool {
        match (&self.0, &other.0) {
            (Given::Number(ours) | Given::Digits(ours), Given::Number(theirs) | Given::Digits(theirs)) => {
                ours == theirs
            }
            (ours, theirs) => ours == theirs,
        }
    }
}

/// A label in options: a number, a name, or `{"place": N}`.
#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "must be a class's number or name")]
enum WrittenLabel {
    Number(i64),
    Name(String),
    Place { place: usize },
}

impl From<WrittenLabel> for Label {
    fn from(written: WrittenLabel) -> Self {
        match written {
            WrittenLabel::Number(number) => number.into(),
            WrittenLabel::Name(name) => name.as_str().into(),
            WrittenLabel::Place { place } => Self::place(place),
        }
    }
}

impl From<Label> for WrittenLabel {
    fn from(Label(given): Label) -> Self {
        match given {
            Given::Number(number) | Given::Digits(number) => Self::Number(number),
            Given::Text(text) | Given::Spaced(text) => Self::Name(text.to_string()),
            Given::Place(place) => Self::Place { place },
        }
    }
}

/// Data sets often hold their labels as floats, such as `2.0`.
fn whole_number(text: &str) -> Option<i64> {
    let is_whole = |number: &f64| number.fract() == 0.0 && number.abs() < 2f64.powi(53);
    text.parse().ok().or_else(|| text.parse().ok().filter(is_whole).map(|number: f64| number as i64))
}

impl From<i64> for Label {
    fn from(number: i64) -> Self {
        Self(Given::Number(number))
    }
}

impl From<i32> for Label {
    fn from(number: i32) -> Self {
        i64::from(number).into()
    }
}

impl From<usize> for Label {
    fn from(number: usize) -> Self {
        i64::try_from(number).unwrap_or(i64::MAX).into()
    }
}

impl From<&usize> for Label {
    fn from(number: &usize) -> Self {
        (*number).into()
    }
}

impl From<&str> for Label {
    fn from(name: &str) -> Self {
        Self(Given::Text(Arc::new(name.into())))
    }
}

/// The classes of some scores. Results give a class by its place, from which this tells its number and its name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Classes {
    /// `None` while the scores' shape is not known.
    count: Option<usize>,
    /// The whole numbers that the model stores, unless they are the places themselves.
    values: Option<Arc<[i64]>>,
    names: Option<Arc<[String]>>,
    /// Whether the names are the texts of a language model's tokens.
    are_tokens: bool,
}

impl Classes {
    /// The number of the class at `place`: the whole number that the model stores for it, or else that place.
    pub fn number(&self, place: usize) -> i64 {
        self.values.as_ref().and_then(|values| values.get(place).copied()).unwrap_or(place as i64)
    }

    /// The name of the class at `place`, if the classes have names.
    pub fn name(&self, place: usize) -> Option<&str> {
        self.names.as_ref()?.get(place).map(String::as_str)
    }

    /// The place among the scores of the class that `label` means.
    pub fn place(&self, label: impl Into<Label>) -> Result<usize> {
        let labels = [label.into()];
        Index::new(self, &labels).place(&labels[0])
    }

    /// The places of a whole set of labels. Its numbers are all read alike, so one of them may settle how.
    pub(crate) fn places(&self, labels: &[Label]) -> Result<Vec<usize>> {
        let at_sample = |error: Error, sample| error.at(format_args!("sample {sample}"));
        self.each_place(labels)
            .enumerate()
            .map(|(sample, place)| place.map_err(|error| at_sample(error, sample)))
            .collect()
    }

    /// The same, for a caller that has its own name for where a wrong label stands.
    pub(crate) fn each_place(&self, labels: &[Label]) -> impl Iterator<Item = Result<usize>> {
        let index = Index::new(self, labels);
        labels.iter().map(move |label| index.place(label).map_err(|error| error.of_kind(ErrorKind::Input)))
    }

    /// How many there are. Those of a task's result always know it.
    pub fn count(&self) -> Option<usize> {
        self.count
    }

    /// Whether a name is a whole number, which a label may then mean.
    pub(crate) fn has_numerals(&self) -> bool {
        self.names.iter().flat_map(|names| names.iter()).any(|name| whole_number(name.trim()).is_some())
    }

    /// Whether a class is known by nothing but its place.
    #[cfg(feature = "io")]
    pub(crate) fn are_bare(&self) -> bool {
        self.values.is_none() && self.names.as_deref().is_none_or(are_placeholders)
    }
}

/// The classes' numbers, for messages.
impl fmt::Display for Classes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.values, self.count) {
            (Some(values), _) => f.write_str(&excerpt(&Vec::from_iter(values.iter().map(i64::to_string)).join(", "))),
            (None, Some(count)) => write!(f, "0 to {}", count.saturating_sub(1)),
            (None, None) => f.write_str("numbered from 0"),
        }
    }
}

/// Finds the classes of one set of labels, each in constant time.
struct Index<'c> {
    classes: &'c Classes,
    by_value: HashMap<i64, usize>,
    by_name: Names<'c>,
    /// The classes whose names are whole numbers.
    by_numeral: HashMap<i64, usize>,
    /// Whether every number in the set is some class's name, and whether every one is some class's number.
    all_names: bool,
    all_numbers: bool,
}

impl<'c> Index<'c> {
    fn new(classes: &'c Classes, labels: &[Label]) -> Self {
        let names = classes.names.as_deref().filter(|_| !classes.are_tokens).unwrap_or_default();
        let mut index = Self {
            classes,
            by_value: classes.values.iter().flat_map(|values| values.iter().copied()).zip(0..).collect(),
            by_name: Names::new(names),
            by_numeral: HashMap::new(),
            all_names: false,
            all_numbers: false,
        };
        for (place, name) in names.iter().enumerate() {
            index.by_numeral.extend(whole_number(name.trim()).map(|number| (number, place)));
        }
        let mut numbers = labels.iter().filter_map(Label::number);
        index.all_names = numbers.clone().all(|number| index.by_numeral.contains_key(&number));
        index.all_numbers = numbers.all(|number| index.numbered(number).is_ok());
        index
    }

    fn place(&self, label: &Label) -> Result<usize> {
        match label.0 {
            Given::Text(ref text) | Given::Spaced(ref text) if self.classes.are_tokens => self.token(text),
            Given::Digits(number) if self.classes.are_tokens => self.token_number(number),
            Given::Text(ref text) => self.named(text.trim()),
            Given::Spaced(ref text) => self.place(&Label::parse(text.trim())),
            Given::Number(number) | Given::Digits(number) if self.all_names => self.numeral(number),
            Given::Number(number) | Given::Digits(number) => self.numbered(number),
            Given::Place(place) => {
                let count = self.classes.count.unwrap_or(usize::MAX);
                ensure!(place < count, Options, "there are {count} classes, so none is at place {place}");
                Ok(place)
            }
        }
    }

    fn numbered(&self, number: i64) -> Result<usize> {
        let Classes { count, values, .. } = self.classes;
        let place = match values {
            Some(_) => self.by_value.get(&number).copied(),
            None => usize::try_from(number).ok().filter(|&place| count.is_none_or(|count| place < count)),
        };
        place.ok_or_else(|| error!(Options, "there is no class {number}: the model's classes are {}", self.classes))
    }

    /// A number that is also a name.
    fn numeral(&self, number: i64) -> Result<usize> {
        let named = self.by_numeral[&number];
        if !self.all_numbers || self.numbered(number)? == named {
            return Ok(named);
        }
        Err(ambiguous(number, self.classes.number(named)))
    }

    /// The last token with this text, since a vocabulary's spare tokens for single bytes come before its usual ones.
    fn find_token(&self, text: &str) -> Option<usize> {
        self.classes.names.as_deref()?.iter().rposition(|token| token == text)
    }

    fn token(&self, text: &str) -> Result<usize> {
        let place = self.find_token(text).and_then(|place| i64::try_from(place).ok());
        if let Some(number) = place.or_else(|| whole_number(text)) {
            return self.numbered(number);
        }
        let error = error!(Options, "no single token is {:?}", excerpt(text));
        let mut tokens = self.classes.names.iter().flat_map(|names| names.iter());
        Err(match tokens.find(|token| token.trim().eq_ignore_ascii_case(text.trim())) {
            Some(alike) => error.hint(format_args!("did you mean {alike:?}? Spaces and letter case count")),
            None => error.hint("give a token's number; several tokens are explained as a text to say"),
        })
    }

    /// Digits that are a token's number, unless they are another token's text too.
    fn token_number(&self, number: i64) -> Result<usize> {
        let numbered = self.numbered(number);
        match self.find_token(&number.to_string()) {
            Some(named) if numbered.as_ref().is_ok_and(|&place| place != named) => Err(ambiguous(number, named as i64)),
            Some(named) => Ok(named),
            None => numbered,
        }
    }

    fn named(&self, text: &str) -> Result<usize> {
        let names = self.classes.names.as_deref().unwrap_or_default();
        let number = whole_number(text);
        let places = self.by_name.find(text, number.is_none());
        if let Some(number) = number.filter(|_| places.is_empty()) {
            return self.numbered(number);
        }
        let shown: String = text.chars().take(40).collect();
        match places[..] {
            [place] => Ok(place),
            [] if is_wordnet_id(text) => Err(error!(Options, "`{shown}` is a WordNet ID, which no class's name has")
                .hint("give each class's ID in the model's order, as the lines of LOC_synset_mapping.txt do")
                .remedy(Remedy::NameClasses)),
            [] if are_placeholders(names) => {
                Err(error!(Options, "`{shown}` is no class number, and the classes have no names")
                    .hint("give the number, or the names of all classes")
                    .remedy(Remedy::NameClasses))
            }
            [] => {
                let guess = suggestion(text, names.iter().flat_map(|name| name.split(',')).map(str::trim));
                Err(error!(Options, "no class is called `{shown}`")
                    .hint(format_args!("{guess}a class's number will do too")))
            }
            _ => {
                let numbers: Vec<_> = places.iter().map(|&place| self.classes.number(place)).collect();
                Err(error!(Options, "`{shown}` could mean any of the classes {numbers:?}")
                    .hint("give the whole name, or the number"))
            }
        }
    }
}

/// The error for a number that is also the name of the class `other`.
fn ambiguous(number: i64, other: i64) -> Error {
    error!(Options, "{number} could be the number of a class, or the name of class {other}")
        .hint(format_args!("as a text, \"+{number}\" is the number, and \"{number}\" with its quotes is the name"))
}

impl Model {
    /// The name of each class, if the model or its configuration gives them.
    pub fn class_names(&self) -> Option<&[String]> {
        self.class_names.as_deref()
    }

    /// Names the classes, in their order. A task refuses them unless they are as many as the classes.
    #[must_use]
    pub fn with_class_names(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { names_are_given: true, ..self.with_own_class_names(names) }
    }

    /// Names that come with the model, and need not be as many as the scores: a head may have more rows than its
    /// vocabulary has tokens.
    pub(crate) fn with_own_class_names(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { class_names: Some(names.into_iter().map(Into::into).collect()), names_are_given: false, ..self }
    }

    /// The number of the class that `text` numbers or names. Tasks take a name as it is too: see [`Label`].
    pub fn class(&self, text: &str) -> Result<usize> {
        let classes = self.declared_classes();
        let number = classes.number(classes.place(Label::parse(text))?);
        usize::try_from(number).map_err(|_| {
            error!(Options, "the class has the negative number {number}").hint("give the task that number, or the name")
        })
    }

    /// What is known of the classes before the scores are computed.
    pub(crate) fn declared_classes(&self) -> Classes {
        if let Some(tokens) = self.classes_as_tokens(None) {
            return tokens;
        }
        let count = match self.stored_classes("") {
            Some(Stored::Numbers(values)) => Some(values.len()),
            _ => self.class_names.as_ref().map(|names| names.len()),
        };
        let values = self.stored_classes("").zip(count).and_then(|(stored, count)| stored.values(count));
        Classes { count, values, names: self.class_names.clone(), are_tokens: false }
    }

    /// [`declared_classes`](Self::declared_classes), counted by the model's only output if nothing else tells.
    #[cfg(feature = "io")]
    pub(crate) fn counted_classes(&self) -> Classes {
        let declared = self.declared_classes();
        let scores = match self.outputs() {
            [only] => only.shape().and_then(|shape| if let [_, scores] = *shape { scores } else { None }),
            _ => None,
        };
        Classes { count: declared.count.or(scores.filter(|&scores| scores > 1)), ..declared }
    }

    /// A language model's classes. They need not be as many as its tokens, since a head is often rounded up.
    fn classes_as_tokens(&self, count: Option<usize>) -> Option<Classes> {
        let names = if self.names_are_given { None } else { self.token_classes() }?;
        Some(Classes { count, values: None, names: Some(names), are_tokens: true })
    }

    /// The classes of the tensor `scores`, which has `count` of them.
    pub(crate) fn classes_of(&self, scores: &str, count: usize) -> Result<Classes> {
        let is_head = self.outputs().first().is_some_and(|head| head.name() == scores) && count > 1;
        if let Some(tokens) = self.classes_as_tokens(Some(count)).filter(|_| is_head) {
            return Ok(tokens);
        }
        let named = self.class_names.as_ref().map_or(count, |names| names.len());
        // A single score stands for two classes.
        if self.names_are_given && named != count && named != count.max(2) {
            return Err(error!(Input, "there are {named} class names, but `{scores}` has {count} classes")
                .hint("give one name for each class, with no header and no empty line")
                .remedy(Remedy::NameClasses));
        }
        let values = self.stored_classes(scores).and_then(|stored| stored.values(count));
        Ok(Classes { count: Some(count), values, names: self.class_names.clone(), are_tokens: false })
    }

    /// The tensor by which a task ranks the classes, if the user has `asked` for this one or for none.
    pub(crate) fn ranking_scores<'a>(&'a self, asked: Option<&'a str>) -> Result<&'a str> {
        if let Some(asked) = asked {
            return Ok(self.scores_in_place_of(asked, false).unwrap_or(asked));
        }
        match self.own_label("") {
            Some(OwnLabel { decision: Some(decision), .. }) => Ok(&decision.scores),
            Some(OwnLabel { name, .. }) => {
                // An operator that is not supported is the better reason.
                self.needs(&[name])?;
                Err(error!(Unsupported, "it cannot be told which scores decide the output `{name}` of {}", self.name())
                    .hint("name a tensor whose highest element in each row is the model's class")
                    .remedy(Remedy::NameScores))
            }
            None => {
                let output = self.outputs().iter().find(|output| output.is_floating()).map(TensorInfo::name);
                output.ok_or_else(|| error!(Model, "{} has no floating-point output", self.name()))
            }
        }
    }

    /// [`ranking_scores`](Self::ranking_scores), for a task that counts a change of the highest as a change of the answer.
    pub(crate) fn deciding_scores<'a>(&'a self, asked: Option<&'a str>) -> Result<&'a str> {
        match self.other_problem.as_deref().filter(|_| asked.is_none()) {
            None => self.ranking_scores(asked),
            Some(kind) => Err(error!(
                Unsupported,
                "{} has the problem_type `{}`, so no one class is its answer",
                self.name(),
                excerpt(kind)
            )
            .hint("name the scores to attack: one logit such as logits[:, 2:3], or all to change the highest")
            .remedy(Remedy::NameScores)),
        }
    }

    /// The scores that decide the model's label, if its `output` does not agree with that label. Calibrated
    /// probabilities may disagree with it and still be what a `likelihood` asks for.
    pub(crate) fn scores_in_place_of(&self, output: &str, likelihood: bool) -> Option<&str> {
        let label = self.network.labels.iter().find(|label| label.outputs.iter().any(|own| own == output))?;
        let decision = label.decision.as_ref()?;
        let disagrees = decision.shown == Shown::Apart || decision.shown == Shown::Calibrated && !likelihood;
        disagrees.then_some(&decision.scores)
    }

    /// The classes that the model stores for the tensor `scores`.
    pub(crate) fn stored_classes(&self, scores: &str) -> Option<&Stored> {
        Some(&self.own_label(scores)?.decision.as_ref()?.stored)
    }

    /// The label that belongs to `tensor`. An inner tensor has that of the first output, and so has the empty name.
    fn own_label(&self, tensor: &str) -> Option<&OwnLabel> {
        let belongs = |label: &OwnLabel, name: &str| {
            let decides = label.decision.as_ref().is_some_and(|decision| decision.scores == name);
            decides || label.name == name || label.outputs.iter().any(|output| output == name)
        };
        let of = |name: &str| self.network.labels.iter().find(|label| belongs(label, name));
        let is_output = self.outputs().iter().any(|output| output.name() == tensor);
        of(tensor).or_else(|| of(self.outputs().first().filter(|_| !is_output)?.name()))
    }
}
