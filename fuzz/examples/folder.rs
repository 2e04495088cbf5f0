//! Any bytes as the files of a model's folder: its configuration, processor, tokenizer, chat template and weights.
//!
//! Each file begins with a line `==> NAME`. Those called `text`, `set` and `template` are what a user would type.
#![no_main]

use std::collections::HashMap;

use backdrive::prompt::Prompt;
use backdrive::{Device, Model, Result, Tensor, Texts};

const MARK: &[u8] = b"\n==> ";

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = run(&files(bytes));
});

fn files(mut rest: &[u8]) -> HashMap<String, &[u8]> {
    let mut files = HashMap::new();
    while let Some(start) = rest.windows(MARK.len()).rposition(|window| window == MARK) {
        let mut parts = rest[start + MARK.len()..].splitn(2, |&byte| byte == b'\n');
        let name = String::from_utf8_lossy(parts.next().unwrap_or_default());
        files.insert(name.into(), parts.next().unwrap_or_default());
        rest = &rest[..start];
    }
    files
}

fn run(files: &HashMap<String, &[u8]>) -> Result<()> {
    let typed = |name| files.get(name).map(|bytes| String::from_utf8_lossy(bytes));
    let device = Device::cpu().with_max_memory(1 << 24);
    let mut model = Model::from_files("fuzzed", None, |name| Ok(files.get(name).map(|&bytes| bytes.into())))?;
    if let Some(template) = typed("template") {
        return Prompt::new(&model, template, " b").chat(true).candidates(2).steps(1).run(&device).map(drop);
    }
    if let Some(assignment) = typed("set") {
        model = model.with_variable("v", Tensor::full([4], 0.5)?)?.with_assignment(&assignment)?;
    }
    let job = match typed("text") {
        Some(text) => model.evaluate().inputs(model.tokenize_texts(&Texts::new().text(text).text("a"))?),
        None => model.evaluate().input("image", model.frame(&Tensor::full([5, 7, 3], 0.5)?)?),
    };
    job.run(&device).map(drop)
}
