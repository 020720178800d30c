//! Where a model looked in a text, as JSON and in colour.

use serde_json::{Value, json};
use tenfold_common::task::Attention;
use tenfold_common::text::{Token, printable, weighed_tokens};

use super::printer::number;

/// The tokens that the model read, with their weights.
fn weighted<'a>(text: &'a str, attention: &Attention) -> Vec<(Token<'a>, f32)> {
    weighed_tokens(text, attention.words.len())
        .zip(attention.words.iter().copied())
        .collect()
}

fn sentences<'a, 'b>(
    words: &'b [(Token<'a>, f32)],
) -> impl Iterator<Item = &'b [(Token<'a>, f32)]> {
    words.chunk_by(|_, (next, _)| !next.starts_sentence)
}

pub fn explain(line: &mut Value, text: &str, attention: &Attention) {
    let words = weighted(text, attention);
    line["words"] = words
        .iter()
        .map(|(token, weight)| json!({"word": text[token.span.clone()], "weight": number(*weight)}))
        .collect();
    let sentence = |(words, &weight): (&[(Token, f32)], &f32)| json!({"text": text[words[0].0.span.start..words[words.len() - 1].0.span.end], "weight": number(weight)});
    line["sentences"] = sentences(&words)
        .zip(&attention.sentences)
        .map(sentence)
        .collect();
}

/// A line for each sentence, with its share, and its words shaded from white to red.
pub fn coloured(text: &str, attention: &Attention) -> String {
    const SHADES: [u8; 6] = [231, 230, 222, 215, 209, 203];
    let words = weighted(text, attention);
    let peak = attention
        .words
        .iter()
        .copied()
        .fold(f32::MIN_POSITIVE, f32::max);
    let mut out = String::new();
    for (sentence, share) in sentences(&words).zip(&attention.sentences) {
        out += &format!("{:4.0}% ", 100.0 * share);
        for (token, weight) in sentence {
            let space = if text[..token.span.start].ends_with(' ') {
                " "
            } else {
                ""
            };
            let word = printable(&text[token.span.clone()]);
            out += &match (weight / peak * 5.0).round() as usize {
                0 => format!("{space}{word}"),
                shade => format!(
                    "{space}\x1b[38;5;16;48;5;{}m{word}\x1b[0m",
                    SHADES[shade.min(5)]
                ),
            };
        }
        out.push('\n');
    }
    out
}
