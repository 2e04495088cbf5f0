//! A classifier's classes by name.

use super::{Model, suggestion};
use crate::error::{Remedy, Result, error};

impl Model {
    /// The name of each class, if the model's configuration gives them.
    pub fn class_names(&self) -> Option<&[String]> {
        self.class_names.as_deref()
    }

    /// Names the classes, in their order.
    #[must_use]
    pub fn with_class_names(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { class_names: Some(names.into_iter().map(Into::into).collect()), ..self }
    }

    /// The class that `text` numbers or names. Case plays no part, and of a name like "tabby, tabby cat" one part will do.
    pub fn class(&self, text: &str) -> Result<usize> {
        let (text, names) = (text.trim(), self.class_names().unwrap_or_default());
        let matching =
            |fits: &dyn Fn(&str) -> bool| (0..names.len()).filter(|&class| fits(&names[class])).collect::<Vec<_>>();
        let is_same = |name: &str| name.trim().to_lowercase() == text.to_lowercase();
        let mut classes = matching(&is_same);
        classes.extend(text.parse::<usize>().ok().filter(|number| !classes.contains(number)));
        if classes.is_empty() {
            classes = matching(&|name| name.split(',').any(is_same));
        }
        let shown: String = text.chars().take(40).collect();
        match classes[..] {
            [class] => Ok(class),
            [] if names.is_empty() => {
                Err(error!(Options, "`{shown}` is no class number, and the classes have no names")
                    .hint("give the number, or the names of all classes")
                    .remedy(Remedy::NameClasses))
            }
            [] => {
                let guess = suggestion(text, names.iter().flat_map(|name| name.split(',')).map(str::trim));
                Err(error!(Options, "no class is called `{shown}`")
                    .hint(format_args!("{guess}a class's number will do too")))
            }
            _ => Err(error!(Options, "`{shown}` could mean any of the classes {classes:?}")
                .hint("give the whole name, or the number with a plus sign, as in +3")),
        }
    }
}
