//! What the report says to do next: which labels to check, whether to label more, and where a model fails.

use serde_json::Value;

use crate::harness::{DATA, Folder};

/// 600 easy rows after a header and a blank line. `edit` may change a row's text and label, by its number.
fn write_rows(folder: &Folder, edit: impl Fn(usize, &mut String, &mut usize)) {
    let mut file = String::from("ticket,text,label,shop\n\n");
    for row in 0..600 {
        let mut label = row % 3;
        let mut text = format!(
            "{} number{row} item{}",
            ["refund money", "parcel late", "password locked"][label],
            row % 7
        );
        edit(row, &mut text, &mut label);
        file += &format!(
            "T{row},{text},{},{}\n",
            ["billing", "shipping", "account"][label],
            if row % 5 == 0 { "<north>" } else { "south" }
        );
    }
    folder.write("data.csv", file);
}

fn records(folder: &Folder, path: &str) -> Vec<Vec<String>> {
    folder
        .read(path)
        .lines()
        .map(|line| line.split(',').map(String::from).collect())
        .collect()
}

#[test]
fn flipped_labels_are_the_first_issues_and_each_says_where_it_is() {
    let folder = Folder::new();
    write_rows(&folder, |row, _, label| {
        *label = (*label + usize::from(row % 50 == 7)) % 3
    });
    folder.succeed(
        "run data.csv --text text --label label --id ticket --models linear,nbsvm --out out",
    );
    let issues = records(&folder, "out/label-issues/data.csv");
    assert_eq!(
        issues[0],
        [
            "row",
            "id",
            "label",
            "suggested",
            "p_label",
            "p_suggested",
            "confident",
            "place",
            "text"
        ]
    );
    assert_eq!(
        folder.results("out")["datasets"][0]["label_issues"],
        issues.iter().filter(|issue| issue[6] == "true").count()
    );
    let lines = folder.read("data.csv");
    for issue in &issues[1..=12] {
        let number: usize = issue[1][1..].parse().unwrap();
        assert_eq!(
            (number % 50, issue[3].as_str()),
            (7, ["billing", "shipping", "account"][number % 3]),
            "{issue:?}"
        );
        let line: usize = issue[7].strip_prefix("line ").unwrap().parse().unwrap();
        assert!(
            lines
                .lines()
                .nth(line - 1)
                .unwrap()
                .starts_with(&format!("{},", issue[1])),
            "{issue:?}"
        );
    }
    assert!(issues.len() < 20 && folder.read("out/report.html").contains(&issues[1][7]));
}

#[test]
fn a_row_of_a_folder_is_named_by_its_file() {
    let folder = Folder::new();
    for (class, words) in [("good", "lovely film"), ("bad", "dreadful mess")] {
        std::fs::create_dir_all(folder.path(&format!("texts/{class}"))).unwrap();
        for number in 0..60 {
            folder.write(
                &format!("texts/{class}/{number}.txt"),
                format!("{words} take{number}"),
            );
        }
    }
    folder.write("texts/bad/stray.txt", "lovely film indeed");
    folder.succeed("run texts --models linear --out out");
    assert!(records(&folder, "out/label-issues/texts.csv")[1][6].ends_with("bad/stray.txt"));
}

#[test]
fn slices_show_where_a_model_fails_and_adding_them_trains_nothing() {
    let folder = Folder::new();
    write_rows(&folder, |row, text, _| {
        if row % 5 == 0 {
            *text = format!("hello{row}");
        }
    });
    let run = "run data.csv --text text --label label --models linear --out out";
    folder.succeed(run);
    folder.succeed(&format!("{run} --slices shop"));
    let results = folder.results("out");
    assert_eq!(results["tasks"]["trained"], 0);
    let slices = results["slices"].as_array().unwrap();
    let of = |column: &str| Vec::from_iter(slices.iter().filter(|slice| slice["column"] == column));
    let score = |slice: &Value, part: &str| slice["score"][part].as_f64().unwrap();
    let [south, north] = of("shop")[..] else {
        panic!("{slices:?}")
    };
    assert_eq!(
        (&north["value"], &north["rows"], &south["rows"]),
        (&"<north>".into(), &120.into(), &480.into())
    );
    assert!(score(north, "high") < 0.6 && score(south, "low") > 0.95);
    let lengths = of("text length");
    assert_eq!(
        lengths
            .iter()
            .map(|slice| slice["rows"].as_u64().unwrap())
            .sum::<u64>(),
        600
    );
    assert!(score(lengths[0], "high") < score(lengths[lengths.len() - 1], "low"));
    let report = folder.read("out/report.html");
    assert!(report.contains("&lt;north&gt;") && !report.contains("<north>"));
    folder
        .run(&format!("{run} --slices shops"))
        .with(2, &["shops", "shop"]);
}

#[test]
fn a_curve_is_drawn_outside_the_comparisons_and_the_predictions() {
    let folder = Folder::new();
    // Each word's class must be learned from rows that have it.
    let rows = (0..400).map(|row| {
        format!(
            "word{} {row},c{}\n",
            row % 50,
            (row % 50) * (row % 50) / 7 % 2
        )
    });
    folder.write(
        "data.csv",
        String::from("text,label\n") + &String::from_iter(rows),
    );
    let models = "[models.a]\nkind = 'linear'\n[models.b]\nkind = 'nbsvm'";
    folder.write("s.toml", format!("cv.folds = 4\n{DATA}{models}"));
    let plain = folder.succeed("run s.toml --out plain");
    folder.write(
        "s.toml",
        format!("curve = 'a'\ncv.folds = 4\n{DATA}{models}"),
    );
    let curved = folder.succeed("run s.toml --out curved");
    let (without, with) = (folder.results("plain"), folder.results("curved"));
    assert_eq!(with["tasks"]["reused"], 8);
    assert_eq!(with["comparisons"], without["comparisons"]);
    assert_eq!(with["results"].as_array().unwrap().len(), 2);
    assert_eq!(
        folder.read("curved/predictions/d.csv"),
        folder.read("plain/predictions/d.csv")
    );
    assert!(curved.out.contains("training rows") && !plain.out.contains("training rows"));

    let points = with["curves"][0]["points"].as_array().unwrap();
    let (first, last) = (&points[0], &points[points.len() - 1]);
    assert_eq!(
        (&last["rows"], &last["score"]),
        (&300.into(), &with["results"][0]["metrics"]["accuracy"])
    );
    assert!(
        first["rows"].as_u64() < Some(60)
            && first["score"]["mean"].as_f64() < last["score"]["low"].as_f64()
    );
}

#[test]
fn a_command_gets_only_its_share_of_the_rows() {
    let folder = Folder::new();
    folder.write("s.toml", format!("cv = {{ folds = 2, validation = 0 }}\n{DATA}[models.m]\nkind = 'command'\ncommand = ['sh', '-c', 'echo rows=$(wc -l <train.jsonl); exit 1']\ntrain_share = 0.1"));
    folder.run("run s.toml --out out");
    let message = folder.results("out")["failures"][0]["message"].to_string();
    assert!(
        (20..=22).any(|rows| message.contains(&format!("rows={rows}"))),
        "{message}"
    );
}
