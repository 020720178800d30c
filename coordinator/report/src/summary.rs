//! The leaderboards as CSV, Markdown and LaTeX. In each of them, users' text stays text.

use crate::results::{DatasetResult, Results};
use tenfold_common::metrics::Metric;
use tenfold_common::text::{csv_cell, printable};

/// A line for each model on each dataset, with scores as fractions.
pub fn csv(results: &Results) -> String {
    let metrics = Metric::ALL.map(|metric| format!("{0},{0}_low,{0}_high", metric.name()));
    let mut lines = vec![format!(
        "dataset,model,variant,state,rank,against_leader,p_holm,train_seconds,{},model_bytes,predict_seconds,study_state,failed_tasks,positive",
        metrics.join(",")
    )];
    for dataset in &results.datasets {
        let name = csv_cell(&dataset.name);
        let positive = csv_cell(dataset.positive.as_deref().unwrap_or_default());
        let end = format!("{},{},{positive}", results.state, results.tasks.failed);
        for (rank, standing) in (1..).zip(&dataset.leaderboard) {
            let against = results.comparison(
                &dataset.name,
                &standing.model,
                &dataset.leaderboard[0].model,
            );
            let against = against.map_or("leader,".into(), |found| {
                format!(
                    "{},{}",
                    found.relation_of(&standing.model).word(),
                    found.p_holm
                )
            });
            let scores = Metric::ALL.map(|metric| {
                standing
                    .metrics
                    .get(&metric)
                    .map_or(",,".into(), |e| format!("{},{},{}", e.mean, e.low, e.high))
            });
            lines.push(format!(
                "{name},{},{},complete,{rank},{against},{},{},{},{},{end}",
                csv_cell(&standing.model),
                csv_cell(&standing.variant),
                standing.train_seconds,
                scores.join(","),
                or_blank(standing.footprint.model_bytes),
                or_blank(standing.footprint.predict_seconds),
            ));
        }
        let blanks = ",".repeat(4 + 3 * Metric::ALL.len() + 2);
        for model in &dataset.incomplete {
            lines.push(format!(
                "{name},{},,incomplete,{blanks}{end}",
                csv_cell(model)
            ));
        }
    }
    lines.join("\n") + "\n"
}

fn or_blank(number: Option<impl ToString>) -> String {
    number.map(|number| number.to_string()).unwrap_or_default()
}

fn sentences<'a>(results: &'a Results, dataset: &'a DatasetResult) -> impl Iterator<Item = String> {
    let sweeps = results
        .sweeps
        .iter()
        .filter(|sweep| sweep.dataset == dataset.name);
    sweeps
        .map(|sweep| sweep.sentence(results.metric, dataset))
        .chain([dataset.conclusion.clone()])
}

fn in_markdown(text: &str) -> String {
    let escape = |sign: char| match sign {
        '<' => "&lt;".into(),
        '>' => "&gt;".into(),
        '&' => "&amp;".into(),
        _ if "\\`*_[]|#~$!".contains(sign) => format!("\\{sign}"),
        _ => sign.to_string(),
    };
    printable(text).chars().map(escape).collect()
}

pub fn markdown(results: &Results) -> String {
    let mut blocks = vec![format!("# {}", in_markdown(&results.study))];
    blocks.extend(
        results
            .caveat()
            .map(|caveat| format!("**{}**", in_markdown(&caveat))),
    );
    for dataset in &results.datasets {
        let table = results.table(dataset);
        let mut lines: Vec<String> = table
            .iter()
            .map(|row| {
                format!(
                    "| {} |",
                    row.iter()
                        .map(|cell| in_markdown(cell))
                        .collect::<Vec<_>>()
                        .join(" | ")
                )
            })
            .collect();
        lines.insert(1, format!("|{}", "---|".repeat(table[0].len())));
        blocks.extend([
            format!("## {}", in_markdown(&dataset.name)),
            lines.join("\n"),
        ]);
        blocks.extend(sentences(results, dataset).map(|sentence| in_markdown(&sentence)));
    }
    blocks.extend(results.ranks.iter().map(|ranks| {
        format!(
            "## Across datasets\n\nOverall, {}",
            in_markdown(&ranks.note)
        )
    }));
    blocks.join("\n\n") + "\n"
}

/// pdfLaTeX stops at letters that it has no font for, so those beyond Latin-1's are written as
/// their code points.
fn in_latex(text: &str) -> String {
    let escape = |sign: char| match sign {
        '\\' => r"\textbackslash{}".into(),
        '~' => r"\textasciitilde{}".into(),
        '^' => r"\textasciicircum{}".into(),
        '<' => r"\textless{}".into(),
        '>' => r"\textgreater{}".into(),
        '|' => r"\textbar{}".into(),
        '&' | '%' | '$' | '#' | '_' | '{' | '}' => format!(r"\{sign}"),
        // After a line break these would be read as its options.
        '[' | ']' | '*' => format!("{{{sign}}}"),
        _ if sign.is_ascii() || ('À'..='ÿ').contains(&sign) && !"ÐðÞþ".contains(sign) => {
            sign.to_string()
        }
        _ => format!("(U+{:04X})", u32::from(sign)),
    };
    printable(text).chars().map(escape).collect()
}

/// A whole document, whose tables can be copied into a paper.
pub fn latex(results: &Results) -> String {
    const ROWS_PER_TABLE: usize = 45;
    let mut out = String::from(
        "\\documentclass{article}\n\\usepackage[margin=2cm]{geometry}\n\\usepackage{booktabs}\n\\begin{document}\n",
    );
    out.extend(
        results
            .caveat()
            .map(|caveat| format!("\n\\textbf{{{}}}\n", in_latex(&caveat))),
    );
    let line = |row: &Vec<String>| {
        row.iter()
            .map(|cell| in_latex(cell))
            .collect::<Vec<_>>()
            .join(" & ")
            + " \\\\\n"
    };
    for dataset in &results.datasets {
        let table = results.table(dataset);
        out += &format!("\n\\section*{{{}}}\n", in_latex(&dataset.name));
        for rows in table[1..].chunks(ROWS_PER_TABLE) {
            let columns = format!("l{}lrrr", "r".repeat(table[0].len() - 5));
            let body = rows.iter().map(line).collect::<String>();
            out += &format!(
                "\\begin{{center}}\\small\n\\begin{{tabular}}{{{columns}}}\n\\toprule\n{}\\midrule\n{body}",
                line(&table[0])
            );
            out += "\\bottomrule\n\\end{tabular}\n\\end{center}\n";
        }
        out.extend(
            sentences(results, dataset).map(|sentence| format!("\n{}\n", in_latex(&sentence))),
        );
    }
    out.extend(results.ranks.iter().map(|ranks| {
        format!(
            "\n\\section*{{Across datasets}}\n{}\n",
            in_latex(&ranks.note)
        )
    }));
    out + "\\end{document}\n"
}
