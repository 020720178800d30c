//! Encoders against what transformers gives. `tests/encoders/make.py` makes the fixtures.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use tenfold_client::hub::Hub;
use tenfold_client::pretrained::{Found, find};
use tenfold_common::features::{Arithmetic, FeatureKind, TextPooling, Usage};
use tenfold_common::text;
use tenfold_encoder::{Encoder, files_in};

use crate::assert_says;

#[derive(Deserialize)]
struct Reference {
    texts: Vec<String>,
    models: BTreeMap<String, Model>,
}

#[derive(Deserialize)]
struct Model {
    max_length: usize,
    outputs: Vec<Output>,
}

#[derive(Deserialize)]
struct Output {
    ids: Vec<u32>,
    step: usize,
    /// Every `step`th value.
    states: Vec<f32>,
    /// How far PyTorch in single precision is from them. On texts that repeat themselves, some real
    /// encoders magnify rounding errors a hundred times.
    own_gap: f32,
}

pub fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/encoders")
}

fn reference(file: &str) -> Reference {
    serde_json::from_slice(&fs::read(fixtures().join(file)).unwrap()).unwrap()
}

fn found(name: &str) -> Found {
    find(name, None, &fixtures(), &Hub::from_environment()).unwrap()
}

fn usage(found: &Found, max_length: usize, arithmetic: Arithmetic) -> Usage {
    Usage {
        prefix: String::new(),
        max_length,
        depth: found.config.layers,
        pooling: TextPooling::Mean,
        arithmetic,
        pairs: false,
    }
}

fn cosine(a: &[f32], b: &[f32]) -> f32 {
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
    dot(a, b) / (dot(a, a) * dot(b, b)).sqrt()
}

fn assert_matches_transformers(file: &str) {
    let Reference { texts, models } = reference(file);
    assert!(models.len() >= 6);
    for (
        name,
        Model {
            max_length,
            outputs,
        },
    ) in models
    {
        let found = found(&name);
        let [exact, rounded] = [Arithmetic::F32, Arithmetic::Int8].map(|arithmetic| {
            Encoder::open(&found.files, &usage(&found, max_length, arithmetic)).unwrap()
        });
        let mut largest_gap = 0.0_f32;
        let mut all_exact = Vec::new();
        let mut all_rounded = Vec::new();
        for (text, expected) in texts.iter().zip(outputs) {
            assert_eq!(
                exact.tokens(text).unwrap().ids,
                expected.ids,
                "{name}: {text:.60?}"
            );
            let states = exact.token_states(text).unwrap();
            assert_eq!(states.len().div_ceil(expected.step), expected.states.len());
            let allowed = (3.0 * expected.own_gap).max(1e-4);
            for (state, expected) in states.iter().step_by(expected.step).zip(expected.states) {
                let gap = (state - expected).abs() / expected.abs().max(1.0);
                assert!(gap < allowed, "{name} is off by {gap} on {text:.60?}");
                largest_gap = largest_gap.max(gap);
            }
            all_exact.extend(states);
            all_rounded.extend(rounded.token_states(text).unwrap());
        }
        let likeness = cosine(&all_exact, &all_rounded);
        println!(
            "{name}: the largest gap is {largest_gap:.1e}, and int8 has a cosine of {likeness:.4}"
        );
        assert!(likeness > 0.95 && all_exact != all_rounded, "{name}");
    }
}

#[test]
fn tiny_encoders_give_the_ids_and_states_of_transformers() {
    assert_matches_transformers("tiny.json");
}

#[test]
#[ignore = "downloads 3.5 GB from the Hugging Face hub"]
fn encoders_from_the_hub_give_the_ids_and_states_of_transformers() {
    assert_matches_transformers("hub.json");
}

#[test]
fn a_texts_features_are_the_same_bits_in_any_batch_and_from_exported_weights() {
    let Reference { texts, models } = reference("tiny.json");
    let texts: Vec<String> = texts
        .iter()
        .cycle()
        .take(40)
        .map(|text| text::normalise(text))
        .collect();
    for name in models.keys() {
        let found = found(name);
        for arithmetic in [Arithmetic::Int8, Arithmetic::F32] {
            let usage = Usage {
                depth: 2,
                ..usage(&found, 150, arithmetic)
            };
            let encoder = Encoder::open(&found.files, &usage).unwrap();
            let together = encoder.encode(&texts, FeatureKind::Words, || ()).unwrap();
            let weights = tempfile::NamedTempFile::new().unwrap();
            encoder
                .write_weights(weights.path(), String::new())
                .unwrap();
            let mut files = found.files.clone();
            files.weights = weights.path().into();
            let exported = Encoder::open(&files, &usage).unwrap();
            for at in 0..texts.len() {
                let alone = exported
                    .encode(&texts[at..=at], FeatureKind::Words, || ())
                    .unwrap();
                assert_eq!(
                    alone.pooled.of(0),
                    together.pooled.of(at),
                    "{name} {arithmetic:?}"
                );
                assert_eq!(
                    alone.words.unwrap().of(0),
                    together.words.as_ref().unwrap().of(at)
                );
            }
        }
    }
}

#[test]
fn each_word_gets_its_own_tokens_and_none_of_the_prefix() {
    for name in ["bert", "roberta", "xlm-roberta"] {
        let found = found(name);
        let usage = Usage {
            prefix: "query: ".into(),
            ..usage(&found, 150, Arithmetic::Int8)
        };
        let encoder = Encoder::open(&found.files, &usage).unwrap();
        let of_word = |text: &str, word: usize| {
            let tokens = encoder.tokens(text).unwrap();
            assert_eq!(tokens.words.len(), text::tokens(text).count());
            tokens.ids[tokens.words[word].clone()].to_vec()
        };
        let text = "plot unaffectedly great";
        assert!(of_word(text, 1).len() > 1, "{name}");
        assert_eq!(
            of_word(text, 1),
            of_word("the acting was unaffectedly", 3),
            "{name}"
        );
        assert_eq!(of_word(text, 0), of_word("a dull plot", 2), "{name}");
    }
}

/// A copy of the tiny BERT under this name.
fn copy_of_bert(parent: &Path, name: &str) -> PathBuf {
    let folder = parent.join(name);
    fs::create_dir_all(folder.join("1_Pooling")).unwrap();
    for (from, to) in files_in(&fixtures().join("bert"))
        .into_array()
        .iter()
        .zip(files_in(&folder).into_array())
    {
        fs::copy(from, to).unwrap();
    }
    folder
}

#[test]
fn a_models_own_prefix_pooling_and_length_are_used() {
    let parent = tempfile::tempdir().unwrap();
    let conventions = |name: &str| {
        let found = find(name, None, parent.path(), &Hub::from_environment())
            .unwrap()
            .conventions;
        (found.prefix, found.pooling, found.max_length)
    };
    copy_of_bert(parent.path(), "e5-tiny");
    assert_eq!(
        conventions("e5-tiny"),
        ("query: ".into(), TextPooling::Mean, 512)
    );
    let folder = copy_of_bert(parent.path(), "other");
    fs::write(
        folder.join("1_Pooling/config.json"),
        r#"{"pooling_mode_cls_token": true}"#,
    )
    .unwrap();
    fs::write(
        folder.join("sentence_bert_config.json"),
        r#"{"max_seq_length": 75}"#,
    )
    .unwrap();
    let prompts = r#"{"prompts": {"query": "q: ", "classification": "class: "}}"#;
    fs::write(folder.join("config_sentence_transformers.json"), prompts).unwrap();
    assert_eq!(
        conventions("other"),
        ("class: ".into(), TextPooling::First, 75)
    );
}

#[test]
fn an_encoder_that_cannot_run_is_refused_with_the_cause() {
    let parent = tempfile::tempdir().unwrap();
    let error = |file: &str, change: &dyn Fn(Vec<u8>) -> Option<Vec<u8>>| {
        let path = copy_of_bert(parent.path(), "m").join(file);
        match change(fs::read(&path).unwrap()) {
            Some(bytes) => fs::write(path, bytes).unwrap(),
            None => fs::remove_file(path).unwrap(),
        }
        match find("m", None, parent.path(), &Hub::from_environment()) {
            Ok(found) => Encoder::open(&found.files, &usage(&found, 64, Arithmetic::Int8))
                .err()
                .unwrap()
                .to_string(),
            Err(error) => error.to_string(),
        }
    };
    let edited = |from: &str, to: &str| {
        error("config.json", &|bytes| {
            Some(String::from_utf8(bytes).unwrap().replace(from, to).into())
        })
    };
    let halved = |bytes: Vec<u8>| Some(bytes[..bytes.len() / 2].to_vec());
    assert_says(
        &edited("\"bert\"", "\"deberta-v2\""),
        &["deberta-v2", "runs only BERT"],
    );
    assert_says(&edited("\"gelu\"", "\"mish\""), &["activation \"mish\""]);
    assert_says(
        &edited("\"intermediate_size\": 36", "\"intermediate_size\": 40"),
        &["intermediate.dense.weight"],
    );
    assert_says(
        &error("model.safetensors", &|_| None),
        &["no model.safetensors", "pickle"],
    );
    assert_says(
        &error("model.safetensors", &halved),
        &["model.safetensors", "cut off"],
    );
    assert_says(&error("tokenizer.json", &|_| None), &["no tokenizer.json"]);
    assert_says(
        &error("tokenizer.json", &halved),
        &["tokenizer.json cannot be used"],
    );
}
