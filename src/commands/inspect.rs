//! `inspect`.

use serde_json::{Map, Value, json};
use tenfold_client::read::{self, Reading};
use tenfold_common::dataset::{Dataset, Row};
use tenfold_common::metrics::Metric;
use tenfold_common::models::network::NetworkSettings;
use tenfold_common::target::{Values, mean_and_spread};
use tenfold_common::text::{list, printable, readable, tokens};

use crate::args::Inspect;
use crate::fault::Fault;
use crate::output::{print, table};

const PERCENTILES: [(&str, usize); 5] = [
    ("min", 0),
    ("p50", 50),
    ("p90", 90),
    ("p99", 99),
    ("max", 100),
];
const SHOWN_ROWS: usize = 5;
const SHOWN_NEAR_COPIES: usize = 3;
const SHOWN_CLASSES: usize = 30;
const SHOWN_CHARACTERS: usize = 90;

struct TextStatistics {
    /// Rows whose text an earlier row has.
    duplicates: usize,
    /// The first record of each text that has more than one label.
    conflicts: Vec<u32>,
    /// Of the texts in tokens, by [`PERCENTILES`].
    lengths: [usize; 5],
    max_length: usize,
    cut: f64,
    groups: Option<usize>,
}

impl TextStatistics {
    fn of(dataset: &Dataset, max_length: usize) -> Self {
        let rows = &dataset.rows;
        let count = dataset.rows.len();
        let (copies, mut lengths): (_, Vec<usize>) = std::thread::scope(|scope| {
            let copies = scope.spawn(|| dataset.first_copies());
            let lengths = rows.iter().map(|row| tokens(&row.text).count()).collect();
            (
                copies
                    .join()
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
                lengths,
            )
        });
        let labels = &dataset.targets.values;
        let firsts = || {
            copies
                .iter()
                .enumerate()
                .map(|(row, &first)| (row, first as usize))
        };
        let conflicts: std::collections::BTreeSet<u32> = firsts()
            .filter(|&(row, first)| labels.get(row) != labels.get(first))
            .map(|(_, first)| rows[first].record)
            .collect();
        lengths.sort_unstable();
        Self {
            duplicates: firsts().filter(|(row, first)| row != first).count(),
            conflicts: conflicts.into_iter().collect(),
            cut: (count - lengths.partition_point(|&length| length <= max_length)) as f64
                / count as f64,
            lengths: PERCENTILES.map(|(_, percent)| lengths[(count - 1) * percent / 100]),
            max_length,
            groups: rows
                .iter()
                .filter_map(|row| row.group)
                .max()
                .map(|last| last as usize + 1),
        }
    }
}

pub fn inspect(args: &Inspect) -> Result<(), Fault> {
    let entry = args.reading.dataset(&args.data);
    let reading = read::read(&entry.source, None, &entry.options)?;
    let statistics = TextStatistics::of(
        &reading.dataset,
        args.max_length
            .unwrap_or(NetworkSettings::default().max_length),
    );
    print(if args.json {
        format!("{:#}", as_json(&reading, &statistics))
    } else {
        as_text(
            &reading,
            &statistics,
            entry.options.near_duplicates != Some(false),
        )
    })?;
    // Freeing a million texts one by one takes longer than ending the process.
    std::mem::forget(reading);
    Ok(())
}

fn sample(dataset: &Dataset) -> impl Iterator<Item = (u32, String, String)> {
    let rows = dataset
        .rows
        .iter()
        .enumerate()
        .step_by(dataset.rows.len().div_ceil(SHOWN_ROWS));
    rows.map(|(index, row)| (row.record, dataset.targets.show(index), readable(&row.text)))
}

/// A few near copies, each after the first text of its family.
fn near_copy_examples(dataset: &Dataset) -> impl Iterator<Item = [&Row; 2]> {
    let copies = dataset
        .near_copies
        .iter()
        .step_by(dataset.near_copies.len().div_ceil(SHOWN_NEAR_COPIES).max(1));
    copies.map(|copy| [copy.original, copy.row].map(|row| &dataset.rows[row as usize]))
}

/// What there is to say of the targets, if they are numbers.
fn numbers(dataset: &Dataset) -> Option<[(&'static str, f64); 4]> {
    let Values::Numbers(numbers) = &dataset.targets.values else {
        return None;
    };
    let (mean, spread) = mean_and_spread(numbers);
    Some([
        ("min", numbers.iter().copied().reduce(f64::min)?),
        ("mean", mean),
        ("max", numbers.iter().copied().reduce(f64::max)?),
        ("std", spread),
    ])
}

fn as_json(reading: &Reading, statistics: &TextStatistics) -> Value {
    let dataset = &reading.dataset;
    let summary = &reading.summaries[0];
    let classes: Map<String, Value> = dataset
        .targets
        .names
        .iter()
        .cloned()
        .zip(dataset.class_counts().into_iter().map(Value::from))
        .collect();
    let lengths: Map<String, Value> = PERCENTILES
        .iter()
        .zip(statistics.lengths)
        .map(|((name, _), length)| ((*name).into(), length.into()))
        .collect();
    let bare = |column: &String| read::bare_name(column);
    let one_or_all = |columns: &[String]| match columns {
        [] => Value::Null,
        [only] => bare(only).into(),
        _ => columns.iter().map(bare).collect(),
    };
    json!({
        "format": summary.format,
        "columns": summary.columns,
        "text": summary.text.iter().map(bare).collect::<Vec<_>>(),
        "pair": summary.pair.as_ref().map(bare),
        "label": one_or_all(&summary.label),
        "group": one_or_all(&summary.group),
        "id": summary.id.as_ref().map(bare),
        "time": summary.time.as_ref().map(bare),
        "fold": summary.fold.as_ref().map(bare),
        "target": dataset.targets.kind(),
        "numbers": numbers(dataset).map(|found| Map::from_iter(found.map(|(name, value)| (name.into(), value.into())))),
        "rows": dataset.rows.len(),
        "classes": classes,
        "groups": statistics.groups,
        "skipped": summary.skipped.values().map(Vec::len).sum::<usize>(),
        "skipped_at": {"unit": summary.unit, "reasons": summary.skipped},
        "duplicates": statistics.duplicates,
        "near_duplicates": dataset.near_copies.len(),
        "near_duplicate_examples": near_copy_examples(dataset)
            .map(|pair| pair.map(|row| json!({"row": row.record, "text": row.text})))
            .collect::<Vec<_>>(),
        "conflicting": statistics.conflicts.len(),
        "conflicting_rows": statistics.conflicts,
        "tokens": lengths,
        "max_length": statistics.max_length,
        "share_cut": statistics.cut,
        "notes": reading.notes(),
        "sample": sample(dataset).map(|(row, label, text)| json!({"row": row, "label": label, "text": text})).collect::<Vec<_>>(),
        "hash": tenfold_common::hash::Hash::of(&tenfold_common::blob::Blob::encode(dataset)),
    })
}

fn as_text(reading: &Reading, statistics: &TextStatistics, looked_for_near_copies: bool) -> String {
    let dataset = &reading.dataset;
    let summary = &reading.summaries[0];
    let [min, p50, p90, p99, max] = statistics.lengths;
    let conflicts = if statistics.conflicts.is_empty() {
        String::new()
    } else {
        format!(" (first at rows {})", list(&statistics.conflicts))
    };
    let near_copies = if looked_for_near_copies {
        format!(
            "{} texts are another with a small edit, and stay on its side of every split",
            dataset.near_copies.len()
        )
    } else {
        "not looked for".into()
    };
    let mut facts = vec![
        ("format", summary.format.clone()),
        (
            "columns",
            list((1..).zip(&summary.columns).map(|(at, name): (usize, _)| {
                if name.is_empty() {
                    at.to_string()
                } else {
                    name.clone()
                }
            })),
        ),
        ("text", summary.text.join(" + ")),
        ("label", summary.label.join(", ")),
        ("target", dataset.targets.kind().to_string()),
    ];
    for (name, column) in summary.other_columns() {
        facts.push((name, column.clone()));
    }
    facts.extend((!summary.group.is_empty()).then(|| {
        (
            "group",
            format!(
                "{}, {} groups",
                summary.group.join(" and "),
                statistics.groups.unwrap_or(0)
            ),
        )
    }));
    facts.extend([
        (
            "rows",
            format!(
                "{}, and {} skipped",
                dataset.rows.len(),
                summary.skipped.values().map(Vec::len).sum::<usize>()
            ),
        ),
        (
            "duplicates",
            format!(
                "{} rows repeat a text; {} texts have conflicting labels{conflicts}",
                statistics.duplicates,
                statistics.conflicts.len()
            ),
        ),
        ("near copies", near_copies),
        (
            "tokens",
            format!("least {min}, median {p50}, 90% up to {p90}, 99% up to {p99}, most {max}"),
        ),
        (
            "cut",
            format!(
                "max_length = {} would cut {:.1}% of the texts",
                statistics.max_length,
                100.0 * statistics.cut
            ),
        ),
    ]);
    facts.extend(reading.notes().into_iter().map(|note| ("note", note)));
    let share = |rows: usize| format!("{:.1}%", 100.0 * rows as f64 / dataset.rows.len() as f64);
    let classes = dataset
        .targets
        .names
        .iter()
        .zip(dataset.class_counts())
        .take(SHOWN_CLASSES)
        .map(|(class, rows)| vec![class.clone(), rows.to_string(), share(rows)]);
    let more = dataset
        .targets
        .width()
        .checked_sub(SHOWN_CLASSES + 1)
        .map(|more| vec![format!("and {} more", more + 1)]);
    let shorten = |text: &str| {
        text.char_indices()
            .nth(SHOWN_CHARACTERS)
            .map_or_else(|| text.to_owned(), |(end, _)| format!("{}…", &text[..end]))
    };
    let rows =
        sample(dataset).map(|(row, label, text)| vec![row.to_string(), label, shorten(&text)]);
    let header = |titles: [&str; 3]| [titles.map(str::to_owned).to_vec()].into_iter();
    let facts: Vec<String> = facts
        .iter()
        .map(|(name, fact)| format!(" {name:11} {}", printable(fact)))
        .collect();
    let mut blocks = vec![
        facts.join("\n"),
        match numbers(dataset) {
            Some(found) => table(
                [
                    found.map(|(name, _)| name.to_owned()),
                    found.map(|(_, value)| Metric::Rmse.show(value)),
                ]
                .map(Vec::from),
            ),
            None => table(
                header([
                    if dataset.targets.kind().is_class() {
                        "class"
                    } else {
                        "label"
                    },
                    "rows",
                    "share",
                ])
                .chain(classes)
                .chain(more),
            ),
        },
        table(header(["row", "label", "text"]).chain(rows)),
    ];
    if !dataset.near_copies.is_empty() {
        let examples = near_copy_examples(dataset).flat_map(|[original, copy]| {
            let line =
                |row: &Row, note: String| vec![row.record.to_string(), note, shorten(&row.text)];
            [
                line(original, String::new()),
                line(copy, original.record.to_string()),
            ]
        });
        blocks.push(table(
            header(["row", "near copy of", "text"]).chain(examples),
        ));
    }
    blocks.join("\n\n")
}
