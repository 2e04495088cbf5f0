//! Hugging Face's tokenizers.

use tokenizers::models::wordpiece::WordPiece;
use tokenizers::normalizers::BertNormalizer;
use tokenizers::pre_tokenizers::bert::BertPreTokenizer;
use tokenizers::processors::bert::BertProcessing;
use tokenizers::{AddedToken, Tokenizer};

use super::{Encoded, Vocabulary};
use crate::error::{Result, error};

impl Vocabulary {
    pub(super) fn encode(&self, text: &str) -> Result<Encoded> {
        let encoding = self.with(|tokenizer| tokenizer.encode(text, true))?;
        let mut done = 0;
        let piece = |&(_, end): &(usize, usize)| {
            let piece = text.get(done..end).unwrap_or_default();
            done += piece.len();
            piece.into()
        };
        let pieces = encoding.get_offsets().iter().map(piece).collect();
        Ok(Encoded { ids: encoding.get_ids().into(), tokens: encoding.get_tokens().into(), pieces })
    }

    pub(super) fn id(&self, token: &str) -> Result<u32> {
        self.with(|tokenizer| tokenizer.token_to_id(token).ok_or_else(|| format!("it has no token `{token}`").into()))
    }

    pub(super) fn tokens(&self) -> Result<Vec<String>> {
        self.with(|tokenizer| {
            (0..tokenizer.get_vocab_size(true) as u32).map(|id| tokenizer.decode(&[id], false)).collect()
        })
    }

    fn with<T>(&self, work: impl FnOnce(&Tokenizer) -> tokenizers::Result<T>) -> Result<T> {
        let is_list = self.path.extension().is_some_and(|extension| extension == "txt");
        let tokenizer = if is_list { self.word_pieces() } else { Tokenizer::from_file(&self.path) };
        let done = tokenizer.and_then(|mut tokenizer| {
            tokenizer.with_padding(None).with_truncation(None)?;
            work(&tokenizer)
        });
        done.map_err(|cause| error!(Model, "{}: {cause}", self.path.display()))
    }

    /// BERT's tokenizer, from its list of tokens.
    fn word_pieces(&self) -> tokenizers::Result<Tokenizer> {
        let flag = |name: &str| self.settings[name].as_bool();
        let mut tokenizer = Tokenizer::new(WordPiece::from_file(&self.path.to_string_lossy()).build()?);
        let special = |token: &str| {
            tokenizer.token_to_id(token).map(|id| (token.to_owned(), id)).ok_or(format!("it has no token {token}"))
        };
        let frame = BertProcessing::new(special("[SEP]")?, special("[CLS]")?);
        let [splits_chinese, lowers] =
            ["tokenize_chinese_chars", "do_lower_case"].map(|name| flag(name).unwrap_or(true));
        tokenizer.with_normalizer(Some(BertNormalizer::new(true, splits_chinese, flag("strip_accents"), lowers)));
        tokenizer.with_pre_tokenizer(Some(BertPreTokenizer)).with_post_processor(Some(frame));
        tokenizer.add_special_tokens(
            &["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"].map(|token| AddedToken::from(token, true)),
        );
        Ok(tokenizer)
    }
}
