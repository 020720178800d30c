//! `init`, `completions` and `schema`.

use std::io::Write;
use std::path::{Path, PathBuf};

use clap::CommandFactory;
use serde_json::Value;
use tenfold_client::read::{self, Location, Options, bare_name};
use tenfold_client::study::{json_schema, line_up};
use tenfold_common::folds::CrossValidation;

use crate::args::{Cli, Init};
use crate::fault::Fault;
use crate::output::print;
use tenfold_client::remote::file_name;

/// JSON's strings, numbers and arrays are TOML's too, but for DEL, which JSON leaves bare.
fn toml(value: impl Into<Value>) -> String {
    value.into().to_string().replace('\x7f', "\\u007F")
}

pub fn init(args: &Init) -> Result<(), Fault> {
    let mut entry = args.reading.dataset(&args.data);
    let reading = read::read(
        &entry.source,
        None,
        &Options {
            near_duplicates: Some(false),
            ..entry.options.clone()
        },
    )?;
    reading
        .dataset
        .positive(
            entry.positive.as_deref(),
            args.comparing
                .metric
                .unwrap_or(reading.dataset.default_metric()),
        )
        .map_err(Fault::input)?;
    let out = args
        .out
        .clone()
        .unwrap_or_else(|| PathBuf::from(format!("{}.toml", file_name(&entry.name))));
    if let Location::Path(path) = &mut entry.source.location
        && out.parent() != Some(Path::new(""))
    {
        *path = std::path::absolute(&path)?;
    }
    let summary = &reading.summaries[0];
    let names = |columns: &[String]| Vec::from_iter(columns.iter().map(|column| bare_name(column)));
    entry.options.text = names(&summary.text);
    entry.options.label = names(&summary.label);
    entry.options.group = names(&summary.group);
    let target = reading.dataset.targets.kind();
    entry.options.target = entry
        .options
        .target
        .or((!target.is_class()).then_some(target));
    let metric = match args.comparing.metric {
        Some(metric) => format!("metric = \"{}\"", metric.name()),
        None => format!("# metric = \"{}\"", reading.dataset.default_metric().name()),
    };

    let is_bare = entry
        .name
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    let name = toml(entry.name.as_str());

    let key = if is_bare { &entry.name } else { &name };
    let study = format!(
        include_str!("init.toml.txt"),
        name = name,
        key = key,
        metric = metric,
        folds = args
            .comparing
            .folds
            .unwrap_or(CrossValidation::default().folds),
        size = reading.dataset.describe(),
        keys = entry.table().to_string().trim_end(),
        top_level = line_up::top_level(&args.comparing.models),
        models = line_up::tables(&args.comparing.models)
    );
    // Freeing a million texts one by one takes longer than ending the process.
    std::mem::forget(reading);
    let mut file = std::fs::File::create_new(&out).map_err(|error| {
        Fault::input(format!(
            "cannot write {}: {error}; choose another file with --out",
            out.display()
        ))
    })?;
    file.write_all(study.as_bytes())
        .map_err(Fault::writing(&out))?;
    Ok(print(format!(
        "wrote {0}; run it with `tenfold run {0}`",
        out.display()
    ))?)
}

pub fn completions(shell: clap_complete::Shell) -> Result<(), Fault> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "tenfold", &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}

/// For the Python package, which adds its own models to them.
pub fn line_up(names: &[String]) -> Result<(), Fault> {
    Ok(print(line_up::study(names))?)
}

pub fn schema() -> Result<(), Fault> {
    Ok(print(format!("{:#}", json_schema()))?)
}
