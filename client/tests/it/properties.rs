//! Seeded properties of the readers and the tokeniser.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tenfold_client::read::Options;
use tenfold_common::text::{normalise, tokens};

use crate::containers::{FIXTURES, fixture};
use crate::{gzip, pairs, read_with, tar, zip};

fn config() -> Config {
    Config {
        cases: 200,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

/// Words, with what troubles tables between and around them.
fn awkward_text() -> impl Strategy<Value = String> {
    let signs = prop::sample::select(vec![
        " ", " ", ", ", "; ", "\t", "|", "\"", "\"\"", "\n", "\r\n", "'", "\\", "é", "好", "👍",
        "\u{85}", "=",
    ]);
    prop::collection::vec((signs, "[a-z]{1,6}"), 2..8).prop_map(|parts| {
        parts
            .into_iter()
            .map(|(sign, word)| format!("{sign}{word}"))
            .collect()
    })
}

fn samples() -> Vec<Vec<u8>> {
    let csv = b"id,text,label\n1,\"a, \"\"b\"\"\nc\",x\n2,d \xc3\xa9,y\n3,f g,x\n";
    let files: &[(&str, &[u8])] = &[("a/1.txt", b"one"), ("b/2.txt", b"two")];
    let fixtures: [&[u8]; 10] = [
 br#"[{"data": {"text": "a b"}, "annotations": [{"result": [{"value": {"choices": ["x"]}}]}]}, {"data": {"text": "c \ud83d"}, "n": NaN, "annotations": [{"result": [{"value": {"choices": ["y"]}}]}]}]"#,
 br#"{"columns": ["text", "label"], "data": [["a b", 1], ["c d", 0]]}"#,
 b"1 ::: x ::: 'a \\' b'\n2 ::: y ::: 'c'\n3 ::: x ::: 'd'\n",
 b"1 a b\n0 c, d\n1 e\n0 f\n1 g\n0 h\n",
        csv,
        br#"[{"text": "a b", "label": 1}, {"text": ["c", {"d": 1}], "label": 0.0}]"#,
        b"__label__a one\n__label__b two\n",
        include_bytes!("../fixtures/reviews.xlsx"),
        include_bytes!("../fixtures/reviews-snappy.parquet"),
        include_bytes!("../fixtures/reviews-zstd.parquet"),
    ];
    fixtures
        .map(<[u8]>::to_vec)
        .into_iter()
        .chain([gzip(csv), zip(files), tar(files)])
        .chain(FIXTURES.map(fixture))
        .collect()
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn awkward_tables_come_back_as_written(
        texts in prop::collection::vec(awkward_text(), 4..30),
        separator in prop::sample::select(b",;\t|".to_vec()),
        (crlf, quote_all, label_first) in any::<(bool, bool, bool)>(),
    ) {
        let mut builder = csv::WriterBuilder::new();
        builder.delimiter(separator).terminator(if crlf { csv::Terminator::CRLF } else { csv::Terminator::Any(b'\n') });
        let mut writer = builder.quote_style(if quote_all { csv::QuoteStyle::Always } else { csv::QuoteStyle::Necessary }).from_writer(Vec::new());
        let labelled = || texts.iter().map(String::as_str).zip(["no", "yes"].into_iter().cycle());
        for (text, label) in [("text", "label")].into_iter().chain(labelled()) {
            writer.write_record(if label_first { [label, text] } else { [text, label] }).unwrap();
        }
        let reading = read_with(writer.into_inner().unwrap(), &Options::default()).map_err(TestCaseError::fail)?;
        let expected: Vec<(String, &str)> = labelled().map(|(text, label)| (normalise(text), label)).collect();
        prop_assert_eq!(pairs(&reading), expected.iter().map(|(text, label)| (text.as_str(), *label)).collect::<Vec<_>>());
    }

    #[test]
    fn tables_with_other_quotes_and_escapes_come_back_as_written(
        texts in prop::collection::vec(awkward_text(), 4..30),
        separator in prop::sample::select(vec![",", "\t", ";", ":::", "¦"]),
        quote in prop::sample::select(vec!['"', '\'']),
    ) {
        let labelled = || texts.iter().map(|text| format!("{text} {quote}{separator} end")).zip(["no", "yes"].into_iter().cycle());
        let mut file = format!("text{separator}label\n");
        for (text, label) in labelled() {
            let escaped = text.replace('\\', "\\\\").replace(quote, &format!("\\{quote}"));
            file += &format!("{quote}{escaped}{quote}{separator}{label}\n");
        }
        let options = Options { separator: Some(separator.into()), ..Options::default() };
        let reading = read_with(file, &options).map_err(TestCaseError::fail)?;
        let expected: Vec<(String, &str)> = labelled().map(|(text, label)| (normalise(&text), label)).collect();
        prop_assert_eq!(pairs(&reading), expected.iter().map(|(text, label)| (text.as_str(), *label)).collect::<Vec<_>>());
    }

    #[test]
    fn damaged_files_give_an_error_or_a_sound_dataset(damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4), cut in any::<Option<prop::sample::Index>>()) {
        for mut bytes in samples() {
            for (place, byte) in damage.iter() { *place.get_mut(&mut bytes) = *byte; }
            bytes.truncate(cut.map_or(usize::MAX, |cut| cut.index(bytes.len())));
            if let Ok(reading) = read_with(&bytes, &Options::default()) {
                prop_assert_eq!(tenfold_common::blob::Blob::check(&reading.dataset), Ok(()));
            }
        }
    }

    #[test]
    fn tokens_cover_all_of_a_text_but_its_spaces(raw in any::<String>()) {
        let text = normalise(&raw);
        let covered: String = tokens(&text).map(|token| &text[token.span]).collect();
        prop_assert_eq!(covered.replace([' ', '\n'], ""), text.replace([' ', '\n'], ""));
    }
}
