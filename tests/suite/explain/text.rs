//! Explanations of texts.

use std::process::Command;

use backdrive::explain::{Explain, Method};
use backdrive::{Device, ErrorKind, Model};

use crate::model::transformers::distilbert;

#[test]
fn the_tokens_share_the_rise_from_the_blank_text() {
    let ((folder, logits), (_, blank)) = (distilbert(&[2, 4, 5, 8, 3]), distilbert(&[2, 0, 0, 0, 3]));
    let model = Model::load(folder.path()).unwrap();
    assert_eq!(model.tokenize("Cafés  b").unwrap().pieces, ["", "Café", "s", "  b", ""]);
    let job = Explain::new(&model, Method::IntegratedGradients).class(1).baseline_token("[PAD]").steps(300);
    let found = job.clone().text("Cafés  b").run(&Device::cpu()).unwrap();
    assert_eq!(found.tokens, ["[CLS]", "cafe", "##s", "b", "[SEP]"]);
    let (total, rise) = (f64::from(found.token_scores.iter().sum::<f32>()), logits[1] - blank[1]);
    assert!((total - rise).abs() < 0.02 * rise.abs() && found.token_scores[0] == 0.0, "{total} is not {rise}");
    assert_eq!(job.text("b ".repeat(7)).run(&Device::cpu()).unwrap_err().kind(), ErrorKind::Limit);
}

#[test]
fn a_page_holds_the_text_and_the_class_as_text() {
    let (folder, _) = distilbert(&[2]);
    let mut command = Command::new(crate::command_path());
    command.current_dir(&folder).args(["explain", ".", "--text", "<b>", "--method", "saliency", "--device", "cpu"]);
    assert!(command.args(["--out", "why.html", "--class", "<good>"]).output().unwrap().status.success());
    let page = std::fs::read_to_string(folder.path().join("why.html")).unwrap();
    assert!(page.contains(">&lt;</span>") && page.contains("&lt;good&gt;") && !page.contains("<good>"), "{page}");
}
