//! Chat templates, rendered as transformers' `apply_chat_template` does it.

use std::collections::BTreeMap;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::ValueKind;
use minijinja::{Environment, Error, ErrorKind, Value, context};

use super::to_json::to_json;
use crate::error::{Result, error};
use crate::host::calendar::Date;

/// The instructions that a template may take. It is someone else's program, and a usual one takes a few hundred.
const FUEL: u64 = 1_000_000;

/// A chat whose only turn is the user's `message`, up to where the model's answer begins.
pub(super) fn render(template: &str, message: &str, special_tokens: &BTreeMap<String, String>) -> Result<String> {
    try_render(template, message, special_tokens).map_err(|cause| {
        error!(Unsupported, "its chat template fails: {cause}")
            .hint("apply the template with transformers, and give the whole text")
    })
}

fn try_render(template: &str, message: &str, special_tokens: &BTreeMap<String, String>) -> Result<String, Error> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_fuel(Some(FUEL));
    // Templates are written for Python's Jinja, and call its methods, such as `strip` and `startswith`.
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.add_function("raise_exception", refuse);
    environment.add_function("strftime_now", strftime_now);
    environment.add_filter("tojson", to_json);
    // MiniJinja's own tests take `none` for iterable, and neither a text nor a map for a sequence.
    environment.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    environment.add_test("sequence", |value: &Value| {
        matches!(value.kind(), ValueKind::Seq | ValueKind::String | ValueKind::Map | ValueKind::Undefined)
    });
    for (role, token) in special_tokens {
        environment.add_global(role.clone(), token.clone());
    }
    let turn = context! { role => "user", content => message };
    let chat = context! {
        messages => vec![turn],
        add_generation_prompt => true,
        tools => Value::from(()),
        documents => Value::from(()),
    };
    // Jinja reads every kind of line ending in a template as a line feed.
    let template = template.replace("\r\n", "\n").replace('\r', "\n");
    environment.render_str(&without_generation_tags(&template), chat)
}

/// transformers' `{% generation %}` marks what a model is trained on. In the text it is a block that does nothing.
fn without_generation_tags(template: &str) -> String {
    let plain = |part: &str| {
        let tag = part.split_once("%}").map(|(tag, _)| tag.trim_matches(['-', '+']).trim());
        match tag {
            Some("generation" | "endgeneration") => part.replacen("generation", "with", 1),
            _ => part.into(),
        }
    };
    template.split("{%").map(plain).collect::<Vec<_>>().join("{%")
}

fn refuse(reason: String) -> Result<String, Error> {
    Err(Error::new(ErrorKind::InvalidOperation, reason))
}

/// Today's date in a format of Python's `strftime`. Only the fields of a date are followed.
fn strftime_now(format: String) -> Result<String, Error> {
    const MONTHS: &str = "January February March April May June July August September October November December";
    let Date { year, month, day } = Date::today();
    let name = MONTHS.split(' ').nth(month - 1).unwrap_or_default();
    let mut parts = format.split('%');
    let mut text = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        match part.split_at_checked(1) {
            Some(("Y", rest)) => text += &format!("{year}{rest}"),
            Some(("m", rest)) => text += &format!("{month:02}{rest}"),
            Some(("d", rest)) => text += &format!("{day:02}{rest}"),
            Some(("B", rest)) => text += &format!("{name}{rest}"),
            Some(("b", rest)) => text += &format!("{}{rest}", &name[..3]),
            _ => return refuse(format!("it asks for the time as {format:?}")),
        }
    }
    Ok(text)
}
