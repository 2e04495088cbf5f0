//! Where free tokens meet the fixed text: which tokens stay apart from it when the whole is typed.

use super::problem::Problem;
use super::vocabulary::{Class, Ends};
use crate::error::{Result, ensure, error};

/// What is asked of one free token.
#[derive(Clone, Default)]
pub(super) struct Seam {
    /// The classes that it may not begin with, and end with.
    pub barred_first: Vec<Class>,
    pub barred_last: Vec<Class>,
    /// Whether the free token before it touches it, so that it may not begin as that one ends.
    pub touches_previous: bool,
}

/// One place of a prompt.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Place {
    Fixed(u32),
    /// With its number among the free tokens.
    Free(usize),
}

/// A case's prompt as tokens.
pub(super) struct Layout {
    pub places: Vec<Place>,
}

impl Seam {
    /// Whether a token with these ends may stand here, after a free token that ends with `previous`.
    pub fn admits(&self, ends: Ends, previous: Option<Class>) -> bool {
        let merges = self.touches_previous && previous == Some(ends.first);
        !merges && !self.barred_first.contains(&ends.first) && !self.barred_last.contains(&ends.last)
    }
}

impl Layout {
    pub fn filled(&self, free: &[u32]) -> Vec<u32> {
        let token = |place: &Place| match *place {
            Place::Fixed(token) => token,
            Place::Free(number) => free[number],
        };
        self.places.iter().map(token).collect()
    }

    /// The tokens that are not free.
    pub fn fixed(&self) -> Vec<u32> {
        let fixed = |place: &Place| match *place {
            Place::Fixed(token) => Some(token),
            Place::Free(_) => None,
        };
        self.places.iter().filter_map(fixed).collect()
    }

    /// The position of each free token.
    pub fn free_positions(&self) -> Vec<usize> {
        (0..self.places.len()).filter(|&position| matches!(self.places[position], Place::Free(_))).collect()
    }
}

impl Problem<'_> {
    /// A word's token begins with its space. So where all templates have a space before a slot, as in "Tell me {3}",
    /// that space goes to the slot's first token.
    pub fn give_spaces_to_slots(&mut self) -> Result<()> {
        let Some(word) = self.sample(|ends| ends.first == Class::Space) else { return Ok(()) };
        let adds_space = self.model.token_ids(self.vocabulary.text(word).trim_start())? == [word];
        for (index, slot) in self.slots.iter_mut().enumerate() {
            let supplies_space = |piece: &str| piece.ends_with(' ') || index == 0 && piece.is_empty() && adds_space;
            slot.is_given_space = self.cases.iter().all(|case| supplies_space(&case.pieces[index]));
            if slot.is_given_space {
                self.cases.iter_mut().for_each(|case| _ = case.pieces[index].pop());
            }
        }
        Ok(())
    }

    /// One for each free token. The tokenizer is tried on a token of each class.
    pub fn seams(&self) -> Result<Vec<Seam>> {
        let mut seams = vec![Seam { touches_previous: true, ..Seam::default() }; self.free_tokens()];
        for (index, slot) in self.slots.iter().enumerate() {
            let touches = index > 0 && self.cases.iter().any(|case| case.pieces[index].is_empty());
            seams[slot.tokens.start].touches_previous = touches;
            for class in Class::ALL {
                if !self.may_begin(index, class)? {
                    seams[slot.tokens.start].barred_first.push(class);
                }
                if !self.may_end(index, class)? {
                    seams[slot.tokens.end - 1].barred_last.push(class);
                }
            }
        }
        Ok(seams)
    }

    fn may_begin(&self, slot: usize, class: Class) -> Result<bool> {
        let Some(sample) = self.sample(|ends| ends.first == class) else { return Ok(false) };
        if self.slots[slot].is_given_space {
            return Ok(class == Class::Space);
        }
        let text = self.vocabulary.text(sample);
        for case in &self.cases {
            let before = &case.pieces[slot];
            if slot > 0 && before.is_empty() {
                continue;
            }
            let is_same_class = class != Class::Space && before.chars().next_back().map(Class::of) == Some(class);
            let apart = [self.model.token_ids(before)?, vec![sample]].concat();
            let joined = format!("{before}{text}");
            // A chat template may trim the user's text.
            let is_trimmed = slot == 0 && !self.text(case, &vec![text.into(); self.slots.len()])?.starts_with(&joined);
            if is_same_class || is_trimmed || self.model.token_ids(&joined)? != apart {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn may_end(&self, slot: usize, class: Class) -> Result<bool> {
        let Some(sample) = self.sample(|ends| ends.last == class) else { return Ok(false) };
        for after in self.cases.iter().map(|case| &case.pieces[slot + 1]) {
            if after.chars().next().map(Class::of) == Some(class) || self.tokens_after(sample, after)?.is_none() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn sample(&self, is_wanted: impl Fn(Ends) -> bool) -> Option<u32> {
        self.vocabulary.free().find(|&(_, ends)| is_wanted(ends)).map(|(token, _)| token)
    }

    /// The tokens of `piece` where it follows `token`, unless the two merge.
    fn tokens_after(&self, token: u32, piece: &str) -> Result<Option<Vec<u32>>> {
        let text = self.vocabulary.text(token);
        let both = self.model.token_ids(&format!("{text}{piece}"))?;
        Ok(both.strip_prefix(&self.model.token_ids(text)?[..]).map(<[u32]>::to_vec))
    }

    /// The layout of each case around these free tokens, if they survive typing.
    pub fn layouts(&self, free: &[u32]) -> Result<Option<Vec<Layout>>> {
        let mut layouts = Vec::new();
        for case in &self.cases {
            let mut places: Vec<_> = self.typed(&case.pieces[0])?.into_iter().map(Place::Fixed).collect();
            for (slot, piece) in self.slots.iter().zip(&case.pieces[1..]) {
                let Some(fixed) = self.tokens_after(free[slot.tokens.end - 1], piece)? else { return Ok(None) };
                places.extend(slot.tokens.clone().map(Place::Free));
                places.extend(fixed.into_iter().map(Place::Fixed));
            }
            self.check_fits(&places, case.target.len())?;
            layouts.push(Layout { places });
        }
        Ok(self.survives_typing(free, &layouts)?.then_some(layouts))
    }

    fn check_fits(&self, places: &[Place], target: usize) -> Result<()> {
        let name = self.model.name();
        // The target's last token is never read.
        let len = places.len() + target - 1;
        let most = self.model.most_tokens()?;
        if len as u64 > most {
            return Err(error!(
                Limit,
                "a template and its target take {len} tokens, past the limit of {most} that {name} has"
            ));
        }
        let is_known =
            |place: &Place| !matches!(*place, Place::Fixed(token) if token as usize >= self.decoder.vocabulary());
        ensure!(places.iter().all(is_known), Input, "a template holds a token that {name} has no embedding for");
        Ok(())
    }

    /// Whether the texts of these tokens are allowed, and give these very tokens again in every template.
    pub fn survives_typing(&self, free: &[u32], layouts: &[Layout]) -> Result<bool> {
        if !free.iter().all(|&token| self.vocabulary.ends.get(token as usize).is_some_and(Option::is_some)) {
            return Ok(false);
        }
        let texts = self.free_texts(free);
        for (case, layout) in self.cases.iter().zip(layouts) {
            if self.typed(&self.text(case, &texts)?)? != layout.filled(free) {
                return Ok(false);
            }
        }
        Ok(!texts.iter().any(|text| self.vocabulary.copies(text)))
    }
}
