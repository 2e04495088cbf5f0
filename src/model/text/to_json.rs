//! The filter `tojson` of chat templates, which in transformers is Python's `json.dumps`.

use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Error, ErrorKind, Value};

/// How deep lists and maps may lie within each other, and how far each level may be indented.
const MOST_LEVELS: usize = 32;
const MOST_INDENT: usize = 32;

pub(super) fn to_json(value: &Value, options: Kwargs) -> Result<String, Error> {
    let indent: Option<usize> = options.get("indent")?;
    let escapes_all: Option<bool> = options.get("ensure_ascii")?;
    options.assert_all_used()?;
    if escapes_all == Some(true) || indent > Some(MOST_INDENT) {
        return Err(refusal("with these options"));
    }
    dump(value, indent, 0)
}

fn dump(value: &Value, indent: Option<usize>, level: usize) -> Result<String, Error> {
    if level > MOST_LEVELS {
        return Err(refusal("for so many levels"));
    }
    let inner = |item: &Value| dump(item, indent, level + 1);
    let (open, items, close) = match value.kind() {
        ValueKind::None => return Ok("null".into()),
        ValueKind::Bool => return Ok(value.is_true().to_string()),
        ValueKind::Number if value.is_integer() => return Ok(value.to_string()),
        ValueKind::String => return Ok(serde_json::Value::from(value.as_str()).to_string()),
        ValueKind::Seq => ('[', value.try_iter()?.map(|item| inner(&item)).collect::<Result<Vec<_>, _>>()?, ']'),
        ValueKind::Map => {
            let keys: Vec<_> = value.try_iter()?.collect();
            // MiniJinja sorts the keys of a map that the template writes, so the order that Python keeps is lost.
            if keys.len() > 1 && keys.is_sorted() || keys.iter().any(|key| key.as_str().is_none()) {
                return Err(refusal("for a map of the template's own"));
            }
            let entry = |key| Ok(format!("{}: {}", inner(key)?, inner(&value.get_item(key)?)?));
            ('{', keys.iter().map(entry).collect::<Result<_, Error>>()?, '}')
        }
        kind => return Err(refusal(&format!("for this {kind}"))),
    };
    Ok(match indent.filter(|_| !items.is_empty()) {
        None => format!("{open}{}{close}", items.join(", ")),
        Some(indent) => {
            let own_line = format!("\n{}", " ".repeat(indent * level));
            let item_line = format!("\n{}", " ".repeat(indent * (level + 1)));
            format!("{open}{item_line}{}{own_line}{close}", items.join(&format!(",{item_line}")))
        }
    })
}

fn refusal(case: &str) -> Error {
    Error::new(ErrorKind::InvalidOperation, format!("`tojson` is not supported {case}"))
}
