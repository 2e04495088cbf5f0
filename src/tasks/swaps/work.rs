//! Takes the texts through their searches, one batch of candidates at a time.

use std::ops::Range;

use super::scorer::Scorer;
use super::search::{Search, Swap, Tried};
use super::words::{Synonyms, is_contracted};
use super::{Change, Swapped, SwappedText, Swaps, WIDTH};
use crate::error::{ErrorKind, Result};
use crate::search::{Stretch, Work};

/// A wrong class must lead by this much, so that another library's rounding finds it ahead too.
const LEAD: f64 = 1e-4;

pub(super) struct Attacking<'a> {
    pub job: &'a Swaps,
    pub synonyms: &'a Synonyms,
    pub scorer: Scorer<'a>,
    /// The place among the scores of each text's label, if there are labels, and that of the target.
    pub labels: Vec<usize>,
    pub target: Option<usize>,
    pub current: Option<Subject<'a>>,
    pub done: Swapped,
}

/// The text that is being searched.
pub(super) struct Subject<'a> {
    text: &'a str,
    pair: Option<&'a str>,
    words: Vec<Word<'a>>,
    aim: Aim,
    batch_size: usize,
    search: Search,
    predicted: usize,
    /// The class of the best answer so far.
    fooled_into: Option<usize>,
    queries: usize,
}

struct Word<'a> {
    span: Range<usize>,
    stand_ins: &'a [String],
}

#[derive(Clone, Copy)]
struct Aim {
    label: usize,
    target: Option<usize>,
}

impl Aim {
    /// How far the logits are from fooling the model.
    fn margin(self, logits: &[f32]) -> f64 {
        let class = self.target.unwrap_or(self.label);
        let others = logits.iter().enumerate().filter(|&(other, _)| other != class).map(|(_, &logit)| logit);
        let lead = f64::from(logits[class]) - f64::from(others.fold(f32::NEG_INFINITY, f32::max));
        LEAD + if self.target.is_some() { -lead } else { lead }
    }
}

/// The first of the highest, as `argmax` has it.
fn predicted(logits: &[f32]) -> usize {
    (0..logits.len()).fold(0, |best, class| if logits[class] > logits[best] { class } else { best })
}

impl Subject<'_> {
    fn with(&self, swaps: &[Swap]) -> String {
        let mut text = self.text.to_owned();
        // From the end, so that the earlier words stay where they are.
        for swap in swaps.iter().rev() {
            let word = &self.words[swap.word];
            text.replace_range(word.span.clone(), &word.stand_ins[swap.stand_in]);
        }
        text
    }

    fn change(&self, swap: &Swap) -> Change {
        let word = &self.words[swap.word];
        Change {
            at: self.text[..word.span.start].chars().count(),
            word: self.text[word.span.clone()].into(),
            stand_in: word.stand_ins[swap.stand_in].clone(),
        }
    }
}

impl<'a> Attacking<'a> {
    /// Classifies the next text. There is nothing to search if the model is fooled by it as it is.
    async fn begin(&mut self) -> Result<Option<Subject<'a>>> {
        let index = self.done.texts.len();
        let text = &self.job.texts[index];
        let pair = self.job.pair_of(index);
        let logits = self.scorer.alone(text, pair).await?;
        let predicted = predicted(&logits);
        let aim = Aim { label: self.labels.get(index).copied().unwrap_or(predicted), target: self.target };

        let mut all = Vec::new();
        for span in self.synonyms.find(text) {
            let is_kept = self.job.synonyms.is_none() && is_contracted(text, &span);
            all.push(Word { stand_ins: if is_kept { &[] } else { self.synonyms.of(&text[span.clone()]) }, span });
        }
        let counts: Vec<_> = all.iter().map(|word| word.stand_ins.len()).collect();
        let tokens = self.job.model.tokenize_one(&self.job.row(index))?.tokens.len();
        let subject = Subject {
            text,
            pair,
            words: all,
            aim,
            batch_size: self.scorer.batch_size(tokens),
            search: Search::new(
                &counts,
                aim.margin(&logits),
                self.job.most_swaps(),
                self.job.options.width.unwrap_or(WIDTH),
            ),
            predicted,
            fooled_into: None,
            queries: 1,
        };
        if self.target.map_or(predicted != aim.label, |target| predicted == target) {
            self.finish(&subject, Some((&[], predicted)));
            return Ok(None);
        }
        if index == 0 || self.done.texts.iter().all(|done| done.swaps == Some(0)) {
            self.check_batches(&subject, &logits).await?;
        }
        Ok(Some(subject))
    }

    /// Gives up batches if a text's logits in one are not its own, as where the model reads its padding.
    async fn check_batches(&mut self, subject: &Subject<'_>, own: &[f32]) -> Result<()> {
        let in_batch = self.scorer.together(&[subject.text.into()], subject.pair, subject.batch_size).await?;
        let largest = own.iter().fold(1.0f32, |largest, logit| largest.max(logit.abs()));
        self.scorer.batches &= in_batch[0].iter().zip(own).all(|(a, b)| (a - b).abs() <= 0.02 * largest);
        Ok(())
    }

    /// Tries one batch, and says whether there was one left.
    async fn try_batch(&mut self, subject: &mut Subject<'a>) -> Result<bool> {
        let sets = subject.search.take(subject.batch_size);
        if sets.is_empty() {
            return Ok(false);
        }
        let mut batch = Vec::new();
        let mut texts = Vec::new();
        let mut unreadable = Vec::new();
        for swaps in sets {
            let text = subject.with(&swaps);
            let tried = Tried { swaps, margin: f64::INFINITY };
            match self.job.model.tokenize_batch(&[&text], subject.pair.as_slice()) {
                // The swaps have made it longer than the model takes, or have left no token.
                Err(error) if matches!(error.kind(), ErrorKind::Limit | ErrorKind::Input) => unreadable.push(tried),
                _ => {
                    batch.push(tried);
                    texts.push(text);
                }
            }
        }
        let logits = self.scorer.together(&texts, subject.pair, subject.batch_size).await?;
        subject.queries += texts.len();
        for (tried, logits) in batch.iter_mut().zip(&logits) {
            tried.margin = subject.aim.margin(logits);
        }

        // An answer counts only if it holds for its text alone. The most promising is judged first.
        let mut order: Vec<_> = (0..batch.len()).filter(|&row| batch[row].margin < 0.0).collect();
        order.sort_by(|&a, &b| batch[a].margin.total_cmp(&batch[b].margin));
        for row in order {
            let logits = self.scorer.alone(&texts[row], subject.pair).await?;
            batch[row].margin = subject.aim.margin(&logits);
            if batch[row].margin < 0.0 {
                subject.fooled_into = Some(predicted(&logits));
                batch = vec![batch.swap_remove(row)];
                break;
            }
        }
        batch.extend(unreadable);
        subject.search.record(batch);
        Ok(true)
    }

    /// `answer` has the swaps, and the place of the class that they bring.
    fn finish(&mut self, subject: &Subject, answer: Option<(&[Swap], usize)>) {
        let classes = &self.done.classes;
        let swaps = answer.map(|(swaps, _)| swaps);
        self.done.texts.push(SwappedText {
            text: subject.text.into(),
            pair: subject.pair.map(String::from),
            label: classes.number(subject.aim.label),
            predicted: classes.number(subject.predicted),
            adversarial: swaps.map(|swaps| subject.with(swaps)),
            adversarial_class: answer.map(|(_, class)| classes.number(class)),
            swaps: swaps.map(<[Swap]>::len),
            changes: swaps.unwrap_or_default().iter().map(|swap| subject.change(swap)).collect(),
            proven: swaps.is_some_and(<[Swap]>::is_empty) || subject.search.is_proven(),
            queries: subject.queries,
        });
    }

    async fn step(&mut self) -> Result<()> {
        let Some(mut subject) = self.current.take() else {
            self.current = self.begin().await?;
            return Ok(());
        };
        if self.try_batch(&mut subject).await? {
            self.current = Some(subject);
        } else {
            let found = subject.search.found.as_ref().map(|found| &found.swaps[..]);
            self.finish(&subject, found.zip(subject.fooled_into));
        }
        Ok(())
    }
}

impl Work for Attacking<'_> {
    fn is_over(&self) -> bool {
        self.done.texts.len() == self.job.texts.len()
    }

    async fn advance(&mut self, _: usize) -> Result<Stretch> {
        let before = self.done.texts.len();
        self.step().await.map_err(|error| error.at(self.job.place_of(before)))?;
        Ok(Stretch { steps: 1, done: self.done.texts.len() - before, loss: None })
    }
}
