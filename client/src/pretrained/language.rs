//! Which encoder suits a dataset's language.

use tenfold_common::dataset::Dataset;
use whatlang::{Detector, Lang};

/// docs/encoders.md has the measurements that chose these two.
const ENGLISH: &str = "intfloat/e5-small-v2";
const MULTILINGUAL: &str = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2";

const SAMPLED_ROWS: usize = 300;
const SAMPLED_BYTES: usize = 400;
/// With more than this share of rows that are plainly in other languages, a dataset is not English.
const MAX_FOREIGN_SHARE: f64 = 0.1;

/// Danish is hard to tell from Norwegian, but it only has to be told from English.
fn is_foreign(text: &str) -> bool {
    match whatlang::detect_lang(text) {
        None | Some(Lang::Eng) => false,
        Some(likeliest) => {
            let found = Detector::with_allowlist(vec![Lang::Eng, likeliest]).detect(text);
            found.is_some_and(|found| found.is_reliable() && found.lang() != Lang::Eng)
        }
    }
}

pub fn suitable_encoder(dataset: &Dataset) -> &'static str {
    let rows = dataset.training_rows();
    let sample = rows
        .iter()
        .step_by(rows.len().div_ceil(SAMPLED_ROWS).max(1));
    let sample: Vec<&str> = sample
        .map(|row| &row.text[..row.text.floor_char_boundary(SAMPLED_BYTES)])
        .collect();
    // A short row seldom shows its language, but all of them together do.
    let foreign = sample.iter().filter(|text| is_foreign(text)).count();
    if is_foreign(&sample.join(" ")) || foreign as f64 > MAX_FOREIGN_SHARE * sample.len() as f64 {
        MULTILINGUAL
    } else {
        ENGLISH
    }
}

#[cfg(test)]
mod tests {
    use tenfold_common::dataset::Row;

    use super::*;

    fn encoder_for(texts: &[&str]) -> &'static str {
        let row = |(record, text): (u32, &&str)| Row {
            record,
            text: text.to_string(),
            group: None,
        };
        let rows = (0..).zip(texts).map(row).collect();
        suitable_encoder(&Dataset::with_classes(
            rows,
            vec!["a".into()],
            vec![0; texts.len()],
        ))
    }

    #[test]
    fn only_english_data_gets_the_english_encoder() {
        let english = [
            "my card has not come",
            "refund pls",
            "Why was I charged twice for this?",
            "ok",
        ];
        let danish = [
            "mit kort er ikke kommet",
            "hvorfor har jeg betalt to gange",
            "det er meget dårlig service",
            "jeg vil gerne have mine penge tilbage",
        ];
        assert_eq!(encoder_for(&english), ENGLISH);
        assert_eq!(encoder_for(&danish), MULTILINGUAL);
        assert_eq!(
            encoder_for(&[&english[..], &["送餐太慢了"]].concat()),
            MULTILINGUAL
        );
    }
}
