//! Delimited text: dialects, headers, columns and labels.

use tenfold_client::read::{Location, Options, Skipped, read};

use tenfold_common::target::Values;

use crate::{assert_says, error_of, pairs, read_bytes, read_with};

const CLEAN: &str = "text,label\n\"Très bien, the crème was good\",pos\nThe café was cold,neg\n\"He said \"\"déjà vu\"\"\",pos\nNever again,neg\n";

fn with(text: &[&str], label: Option<&str>) -> Options {
    Options {
        text: text.iter().map(|name| (*name).into()).collect(),
        label: Vec::from_iter(label.map(Into::into)),
        ..Options::default()
    }
}

#[test]
fn a_file_saved_in_other_ways_gives_the_same_dataset() {
    let utf16 = |text: &str| {
        [0xfeff]
            .into_iter()
            .chain(text.encode_utf16())
            .flat_map(u16::to_le_bytes)
            .collect::<Vec<u8>>()
    };
    let separated = |by: &str| {
        CLEAN
            .replace("text,", &format!("text{by}"))
            .replace(",pos", &format!("{by}pos"))
            .replace(",neg", &format!("{by}neg"))
    };
    let forms: Vec<Vec<u8>> = vec![
        CLEAN.replace('\n', "\r\n").into(),
        CLEAN.replace('\n', "\r").into(),
        format!("\u{feff}{CLEAN}").into(),
        utf16(&separated("\t")),
        encoding_rs::WINDOWS_1252.encode(&separated(";")).0.into(),
        separated("|").into(),
        CLEAN.replace("text,label", " TEXT , Label ").into(),
        CLEAN.replace("text,label\n", "").into(),
        format!("Reviews, March 2024\n\n{CLEAN}\n,\n").into(),
        format!("sep=;\n{}", separated(";")).into(),
        CLEAN.replace('\n', ",,\n").into(),
        CLEAN.replace('é', "e\u{301}").trim_end().into(),
    ];
    let clean = read_bytes(CLEAN);
    assert_eq!(pairs(&clean)[2], ("He said \"déjà vu\"", "pos"));
    for form in forms {
        assert_eq!(
            read_bytes(&form).dataset,
            clean.dataset,
            "{}",
            String::from_utf8_lossy(&form)
        );
    }
}

#[test]
fn legacy_code_pages_are_told_apart_and_can_be_overridden() {
    let russian = "text,label\nОчень хороший фильм и прекрасные актёры,да\nСовсем не понравилось это кино,нет\n";
    let chinese = "text,label\n这家餐厅的菜非常好吃送餐也很快,好\n等了两个小时饭菜都凉了,差\n";
    for (text, encoding) in [
        (russian, encoding_rs::WINDOWS_1251),
        (chinese, encoding_rs::GBK),
    ] {
        assert_eq!(
            read_bytes(encoding.encode(text).0).dataset,
            read_bytes(text).dataset
        );
    }
    let greek = Options {
        encoding: Options::parse_encoding("ISO-8859-7"),
        ..Options::default()
    };
    assert_eq!(
        pairs(&read_with(b"text,label\n\xe1,x\nb,y\n", &greek).unwrap())[0].0,
        "α"
    );
}

#[test]
fn stray_quotes_in_an_unquoted_file_swallow_no_rows() {
    let unbalanced = "\"The start of it is slow\t0\nAll in all good\u{85} very good\t1\nIt ends with a \"bang\"\t1\nA dull one it is\t0\n";
    let reading = read_bytes(unbalanced);
    assert_eq!(
        pairs(&reading)
            .iter()
            .map(|(_, label)| *label)
            .collect::<String>(),
        "0110"
    );
    assert_eq!(pairs(&reading)[0].0, "\"The start of it is slow");
}

#[test]
fn a_tab_separated_file_that_does_quote_keeps_its_multi_line_cells() {
    let reading =
        read_bytes("review\tliked\n\"One line\nand \"\"another\"\"\"\t1\nA plain row here\t0\n");
    assert_eq!(
        pairs(&reading),
        [
            ("One line\nand \"another\"", "1"),
            ("A plain row here", "0")
        ]
    );
}

#[test]
fn spellings_of_a_label_merge_and_the_merge_is_reported() {
    let reading = read_bytes(
        "text,label\na b,1\nb c,1.0\nc d, 1 \nd e,Positive\ne f,positive\nf g,Positive\ng h,1.10\nh i,1.1\n",
    );
    assert_eq!(
        reading.dataset.targets.names,
        ["1", "1.1", "1.10", "Positive"]
    );
    assert_says(
        &reading.notes().join("\n"),
        &["\"1\", \"1.0\"", "\"Positive\", \"positive\""],
    );
}

#[test]
fn labels_can_be_mapped_and_dropped() {
    let labels = [("1", "bad"), ("2", "bad"), ("5", "good"), ("9", "good")]
        .map(|(from, to)| (from.into(), to.into()))
        .into();
    let reading = read_with(
        "text,stars\na b,1.0\nb c,3\nc d,5\nd e,2\n",
        &Options {
            labels,
            drop: vec!["3".into()],
            ..Options::default()
        },
    )
    .unwrap();
    assert_eq!(
        pairs(&reading),
        [("a b", "bad"), ("c d", "good"), ("d e", "bad")]
    );
    assert_says(
        &reading.notes().join("\n"),
        &["dropped label", "line 3", "no row has the label \"9\""],
    );
}

#[test]
fn skipped_rows_are_counted_with_their_lines_and_keep_their_record_numbers() {
    let reading = read_bytes(
        "text,label\n\"two\nlines\",a\n\n  ,b\nno label,\ntext,label\nmissing,NaN\nthe last,b\n",
    );
    let skipped: Vec<_> = reading.summaries[0].skipped.clone().into_iter().collect();
    assert_eq!(
        skipped,
        [
            (Skipped::NoText, vec![5]),
            (Skipped::NoLabel, vec![6, 8]),
            (Skipped::RepeatedHeader, vec![7])
        ]
    );
    assert_eq!(
        reading
            .dataset
            .rows
            .iter()
            .map(|row| row.record)
            .collect::<Vec<_>>(),
        [0, 5]
    );
}

fn shop() -> String {
    let row = |at: usize| {
        format!(
            "{at},Short title {at},This is the long body of the review that is numbered {at},{},{}\n",
            1 + at % 5,
            ["yes", "no"][at % 2]
        )
    };
    "id,Title,Meinung,rating,yes\n".to_owned() + &(0..30).map(row).collect::<String>()
}

#[test]
fn unclear_columns_are_listed_with_the_flag_to_pass() {
    assert_says(
        &error_of(shop()),
        &["--label", "\"rating\" (5 values)", "\"yes\" (2 values)"],
    );
    assert_says(
        &read_with(shop(), &with(&[], Some("lable"))).err().unwrap(),
        &["no column \"lable\"", "\"id\", \"Title\""],
    );
}

#[test]
fn columns_go_by_name_or_position_and_texts_can_be_joined() {
    assert_eq!(
        read_with(shop(), &with(&[], Some(" RATING")))
            .unwrap()
            .summaries[0]
            .text,
        ["\"Meinung\""]
    );
    let joined = read_with(shop(), &with(&["title", "3"], Some("5"))).unwrap();
    assert_eq!(
        pairs(&joined)[0],
        (
            "Short title 0\nThis is the long body of the review that is numbered 0",
            "yes"
        )
    );
}

#[test]
fn text_that_spills_into_unnamed_columns_is_reported() {
    let rows = "ham,see you at six,,,\nspam,win a prize now,,,\n".repeat(10);
    let reading = read_bytes(format!("v1,v2,,,\n{rows}ham,well, that was odd,,\n"));
    assert_eq!(reading.dataset.class_counts(), [11, 10]);
    assert_says(&reading.notes().join("\n"), &["spill", "22"]);
}

#[test]
fn faults_in_a_table_are_named() {
    assert_says(&error_of(""), &["no rows"]);
    assert_says(&error_of("text,label\n"), &["no row"]);
    assert_says(&error_of(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"), &["binary"]);
    assert_says(
        &error_of("just some words\nand some more\n"),
        &["one column"],
    );
    assert_says(
        &error_of("text,label\ngood one,a\nfine one,A\n"),
        &["every row has the label", "two different ones"],
    );
    assert_says(
        &error_of("text,label\n\"good, one\",a\nbad one,b\n\"cut off he"),
        &["line 4", "cut off"],
    );
    assert_says(
        &error_of(&"text,label\ngood café,a\nb,bad café".as_bytes()[..34]),
        &["line 3", "cut off"],
    );
    assert_says(
        &error_of("text,label\ngood one,a\nbad, really,b\nfine one,a\nso so,b\n"),
        &["line 3", "3 cells", "quotes"],
    );
    assert_says(
        &read_with(shop(), &with(&[], Some("id"))).err().unwrap(),
        &["\"id\" has 30 different values", "--label"],
    );
}

#[test]
fn a_test_set_shares_the_classes_and_may_bring_no_new_one() {
    let folder = tempfile::tempdir().unwrap();
    let source = |name: &str, content: &str| {
        std::fs::write(folder.path().join(name), content).unwrap();
        Location::new(name, folder.path()).into()
    };
    let train = source("train.csv", "text,label\na b,pos\nc d,neg\n");
    let both = read(
        &train,
        Some(&source("test.csv", "label,text\nPOS,e f\n")),
        &Options::default(),
    )
    .unwrap()
    .dataset;
    assert_eq!(
        (both.test_from, both.targets.values, both.rows[2].record),
        (Some(2), Values::Classes(vec![1, 0, 1]), 0)
    );
    let error = read(
        &train,
        Some(&source("odd.csv", "text,label\ne f,meh\n")),
        &Options::default(),
    )
    .err()
    .unwrap();
    assert_says(&error.to_string(), &["odd.csv", "meh"]);
}

fn table(header: &str, row: impl Fn(usize) -> String) -> String {
    (0..40)
        .map(|at| row(at) + "\n")
        .fold(header.to_owned(), |table, row| table + &row)
}

#[test]
fn a_column_that_merely_repeats_is_not_taken_for_the_label() {
    assert_says(
        &error_of(table("id,source,text,label\n", |at| {
            format!("{at},s{},some words {at},", at % 2)
        })),
        &["no row", "\"label\""],
    );
    assert_says(
        &error_of(table("id,date,text\n", |at| {
            format!("{at},day{},some words {at}", at % 2)
        })),
        &["--label"],
    );
    assert_says(
        &error_of(table("Target,Tweet,Stance\n", |at| {
            format!("t{},some words {at},s{}", at % 5, at % 2)
        })),
        &["\"Target\"", "\"Stance\""],
    );
}

#[test]
fn headers_are_found_when_they_look_like_data_or_follow_a_wide_title() {
    for header in [
        "email,spam\n",
        "comment_text,spam\n",
        "Generated,2024-01-01\nFeedback,Mood\n",
    ] {
        assert_eq!(
            read_bytes(table(header, |at| format!(
                "some words {at},{}",
                ["ham", "spam"][at % 2]
            )))
            .dataset
            .class_counts(),
            [20, 20],
            "{header}"
        );
    }
}

#[test]
fn regular_commas_and_ragged_rows_do_not_hide_a_tab_separated_file() {
    let quoted = |at: usize| if at % 20 == 5 { "\"" } else { "" };
    let file = table("", |at| {
        format!(
            "{}\t{}well, some words {at}{}",
            at % 2,
            quoted(at),
            if at == 30 { "\ta note" } else { "" }
        )
    });
    assert_eq!(
        read_bytes(format!("label\ttext\tnote\n{file}"))
            .dataset
            .rows
            .len(),
        40
    );
    assert_eq!(
        pairs(&read_bytes(table("", |at| format!(
            "well, some words {at}\t{}",
            at % 2
        ))))[1],
        ("well, some words 1", "1")
    );
}

#[test]
fn a_label_that_slid_into_an_unnamed_column_is_an_error() {
    let file = table("text,label,,\n", |at| {
        format!("some words {at},{},,", at % 2)
    }) + "good, honestly,1,\n";
    assert_says(&error_of(file), &["line 42", "quotes"]);
}

#[test]
fn a_file_that_is_parsed_in_pieces_keeps_its_records_and_lines() {
    let filler = "word ".repeat(20);
    let row = |at: usize| format!("\"{filler}\r\n\"\"{at}\"\",\n\",{}\r\n", ["a", "b"][at % 2]);
    let file = format!(
        "text,label\r\n{}no label,\r\n",
        String::from_iter((0..160_000).map(row))
    );
    let reading = read_with(
        file,
        &Options {
            near_duplicates: Some(false),
            ..Options::default()
        },
    )
    .unwrap();
    assert_eq!(reading.dataset.class_counts(), [80_000; 2]);
    for (at, row) in reading.dataset.rows.iter().enumerate() {
        assert!(row.record as usize == at && row.text.ends_with(&format!("\n\"{at}\",")));
    }
    assert_eq!(
        Vec::from_iter(reading.summaries[0].skipped.values()),
        [&[480_002]]
    );
}
