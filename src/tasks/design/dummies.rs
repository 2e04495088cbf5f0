//! Finds the one-hot groups among the columns of a table of data.

/// Columns that never have a 1 in the same row are a group if they would by chance have that in this many rows.
const TELLING: f64 = 3.0;

/// A column that holds nothing but 0 and 1.
pub(super) struct Flag<'a> {
    /// The place of its variable.
    pub at: usize,
    pub name: &'a str,
    pub is_set: Vec<bool>,
}

/// Flags of which no row sets two.
pub(super) struct Dummies<'a> {
    pub members: Vec<&'a Flag<'a>>,
    /// For each row, whether it sets one.
    is_set: Vec<bool>,
}

/// The groups of two or more among `flags`, which are in the order of their places.
pub(super) fn groups<'a>(flags: &'a [Flag<'a>]) -> Vec<Dummies<'a>> {
    let mut complete = Vec::new();
    let mut others: Vec<Dummies> = Vec::new();
    let mut rest = flags;
    while let [flag, later @ ..] = rest {
        if let Some(group) = complete_run(flag, later) {
            rest = &rest[group.members.len()..];
            complete.push(group);
            continue;
        }
        match others.iter_mut().rev().find(|group| group.excludes(flag) && group.is_akin_to(flag)) {
            Some(group) => group.push(flag),
            None => others.push(Dummies::of(flag)),
        }
        rest = later;
    }
    complete.into_iter().chain(others).filter(|group| group.members.len() > 1).collect()
}

/// The neighbours from `first` on that have exactly one 1 in every row. That tells enough, whatever their names.
fn complete_run<'a>(first: &'a Flag<'a>, later: &'a [Flag<'a>]) -> Option<Dummies<'a>> {
    let mut group = Dummies::of(first);
    let mut later = later.iter();
    while !group.is_complete() {
        group.push(later.next().filter(|flag| group.is_next_to(flag) && group.excludes(flag))?);
    }
    Some(group)
}

impl<'a> Dummies<'a> {
    fn of(flag: &'a Flag<'a>) -> Self {
        Self { members: vec![flag], is_set: flag.is_set.clone() }
    }

    /// Whether every row sets one.
    pub fn is_complete(&self) -> bool {
        !self.is_set.contains(&false)
    }

    fn push(&mut self, flag: &'a Flag<'a>) {
        self.is_set.iter_mut().zip(&flag.is_set).for_each(|(is_set, &also)| *is_set |= also);
        self.members.push(flag);
    }

    fn excludes(&self, flag: &Flag) -> bool {
        !self.is_set.iter().zip(&flag.is_set).any(|(&a, &b)| a && b)
    }

    fn is_next_to(&self, flag: &Flag) -> bool {
        self.members.last().is_some_and(|last| last.at + 1 == flag.at)
    }

    /// Whether the names, or else the number of rows, show that `flag` excludes the group by more than chance.
    fn is_akin_to(&self, flag: &Flag) -> bool {
        let ones = |rows: &[bool]| rows.iter().filter(|&&is_set| is_set).count() as f64;
        let by_chance = ones(&self.is_set) * ones(&flag.is_set) / flag.is_set.len() as f64;
        // Encoders write `colour_green`, and scikit-learn puts its step in front: `cat__colour_green`.
        let stem = |name: &'_ str| {
            let name = name.rsplit("__").next().unwrap_or(name);
            name.split_once(['_', '=', ':', '.', ' ', '[']).map(|(stem, _)| stem.to_owned())
        };
        let shares_stem = stem(flag.name).is_some() && stem(flag.name) == stem(self.members[0].name);
        shares_stem || self.is_next_to(flag) && by_chance >= TELLING
    }
}
