use std::collections::{BTreeMap, BTreeSet};

use tenfold_common::dataset::{Dataset, Row, Splitting};
use tenfold_common::folds::{CrossValidation, Fold, FoldError, Role, folds, left_out};
use tenfold_common::target::{Targets, Values};

const ROLES: [Role; 3] = [Role::Training, Role::Validation, Role::Test];

fn dataset(rows: u32, row: impl Fn(u32) -> (String, u32, Option<u32>)) -> Dataset {
    let mut all = Vec::new();
    let mut labels = Vec::new();
    for record in 0..rows {
        let (text, label, group) = row(record);
        all.push(Row {
            record,
            text,
            group,
        });
        labels.push(label);
    }
    let names = (0..=*labels.iter().max().unwrap())
        .map(|class| class.to_string())
        .collect();
    Dataset::with_classes(all, names, labels)
}

fn ten_folds(dataset: &Dataset) -> Vec<Fold> {
    folds(dataset, CrossValidation::default(), 0).unwrap()
}

fn assert_apart<K: Ord>(dataset: &Dataset, fold: &Fold, key: impl Fn(&Row) -> K) {
    let [a, b, c] = ROLES.map(|role| {
        fold.split
            .rows(role)
            .iter()
            .map(|&row| key(&dataset.rows[row as usize]))
            .collect::<BTreeSet<K>>()
    });
    assert!(
        !a.is_empty()
            && !b.is_empty()
            && a.is_disjoint(&b)
            && a.is_disjoint(&c)
            && b.is_disjoint(&c)
    );
}

fn assert_each_row_is_tested_once(dataset: &Dataset, folds: &[Fold]) {
    let mut tested: Vec<u32> = folds
        .iter()
        .flat_map(|fold| fold.split.rows(Role::Test))
        .collect();
    tested.sort_unstable();
    assert_eq!(tested, (0..dataset.rows.len() as u32).collect::<Vec<_>>());
}

#[test]
fn folds_and_validation_rows_are_stratified() {
    let dataset = dataset(1003, |row| {
        (
            format!("text {row}"),
            u32::from(row >= 700) + u32::from(row >= 1000),
            None,
        )
    });
    let folds = ten_folds(&dataset);
    assert_each_row_is_tested_once(&dataset, &folds);
    for fold in &folds {
        let count = |role, class| {
            dataset
                .targets
                .values
                .select(&fold.split.rows(role))
                .iter()
                .filter(|target| target.has(class))
                .count()
        };
        assert_eq!(
            [
                count(Role::Test, 0),
                count(Role::Test, 1),
                count(Role::Validation, 0),
                count(Role::Validation, 1)
            ],
            [70, 30, 63, 27]
        );
        assert!(count(Role::Test, 2) <= 1 && count(Role::Training, 2) >= 2);
    }
}

#[test]
fn the_seed_and_the_repeat_decide_the_folds() {
    let make =
        |word: &'static str| dataset(100, move |row| (format!("{word} {row}"), row % 3, None));
    let splits = |dataset: &Dataset, seed| {
        folds(
            dataset,
            CrossValidation {
                repeats: Some(2),
                ..Default::default()
            },
            seed,
        )
        .unwrap()
        .into_iter()
        .map(|fold| fold.split)
        .collect::<Vec<_>>()
    };
    let first = splits(&make("x"), 0);
    assert_eq!(first, splits(&make("x"), 0));
    assert_ne!(first, splits(&make("x"), 1));
    assert_ne!(first[..10], first[10..]);
}

#[test]
fn texts_that_differ_only_in_case_and_spacing_stay_on_one_side() {
    let dataset = dataset(300, |row| {
        (
            format!(
                "{} {}",
                ["Great film!", "great  FILM !"][row as usize / 150],
                row % 150
            ),
            row % 3,
            None,
        )
    });
    let folds = ten_folds(&dataset);
    assert_each_row_is_tested_once(&dataset, &folds);
    for fold in folds.iter() {
        assert_apart(&dataset, fold, |row| row.record % 150);
    }
}

#[test]
fn groups_stay_whole_even_when_a_stock_phrase_links_them_all() {
    let dataset = dataset(600, |row| {
        (
            if row < 30 {
                "love it".into()
            } else {
                format!("text {row}")
            },
            row / 7 % 3,
            Some(row % 30),
        )
    });
    let folds = ten_folds(&dataset);
    assert_each_row_is_tested_once(&dataset, &folds);
    for fold in &folds {
        assert_apart(&dataset, fold, |row| row.group);
        assert_apart(&dataset, fold, |row| row.text.clone());
        assert!((40..=80).contains(&fold.split.count(Role::Test)));
    }
}

#[test]
fn a_fixed_test_set_gets_three_seeds_and_pushes_its_texts_and_groups_out_of_training() {
    let row = |row| {
        (
            format!("text {}", if row == 100 { 5 } else { row }),
            row % 3,
            Some(if row == 101 { 7 } else { row }),
        )
    };
    let folds = ten_folds(&Dataset {
        test_from: Some(100),
        ..dataset(120, row)
    });
    assert_eq!(
        folds
            .iter()
            .map(|fold| (fold.repeat, fold.fold))
            .collect::<Vec<_>>(),
        [(0, 0), (1, 0), (2, 0)]
    );
    for fold in folds {
        assert_eq!(
            (fold.split.rows(Role::Test), fold.split.rows(Role::LeftOut)),
            ((100..120).collect(), vec![5, 7])
        );
    }
}

#[test]
fn fewer_groups_than_folds_is_an_error() {
    let found = folds(
        &dataset(100, |row| (format!("text {row}"), row % 3, Some(row % 9))),
        CrossValidation::default(),
        0,
    );
    assert_eq!(
        found.unwrap_err(),
        FoldError::TooFew {
            found: 9,
            what: "groups",
            folds: 10
        }
    );
}

fn fold_of_each_text(dataset: &Dataset) -> BTreeMap<String, u32> {
    let mut folds = BTreeMap::new();
    for fold in ten_folds(dataset) {
        for row in fold.split.rows(Role::Test) {
            folds.insert(dataset.rows[row as usize].text.clone(), fold.fold);
        }
    }
    folds
}

#[test]
fn most_rows_keep_their_fold_when_rows_are_added_and_reordered() {
    for groups in [None, Some(20), Some(300)] {
        let make = |numbers: Vec<u32>| {
            let mut dataset = dataset(numbers.len() as u32, |at| {
                let number = numbers[at as usize];
                (
                    format!("text {number}"),
                    number / 7 % 3,
                    groups.map(|groups| number % groups),
                )
            });
            dataset.group_keys = (0..groups.unwrap_or(0)).map(u64::from).collect();
            fold_of_each_text(&dataset)
        };
        let before = make((0..2000).collect());
        let after = make((0..2100).rev().collect());
        let kept = before
            .iter()
            .filter(|(text, fold)| after[*text] == **fold)
            .count();
        assert!(kept >= 1700, "{kept} of 2000 with {groups:?} groups");
    }
}

#[test]
fn the_remainders_of_the_classes_go_to_different_folds() {
    let two_classes = dataset(30, |row| (format!("text {row}"), row % 2, None));
    assert!(
        ten_folds(&two_classes)
            .iter()
            .all(|fold| fold.split.count(Role::Test) == 3)
    );
}

#[test]
fn a_rare_class_inside_mixed_groups_and_one_huge_group_leave_the_folds_even() {
    let rare = dataset(3000, |row| {
        (
            format!("text {row}"),
            u32::from(row % 31 == 0),
            Some(row / 10),
        )
    });
    for fold in ten_folds(&rare) {
        let positives = rare
            .targets
            .values
            .select(&fold.split.rows(Role::Test))
            .iter()
            .filter(|target| target.has(1))
            .count();
        assert!((8..=11).contains(&positives), "{positives} of 97");
    }
    let huge = dataset(1000, |row| {
        (
            format!("text {row}"),
            row % 3,
            Some(if row < 550 { 0 } else { row / 5 }),
        )
    });
    let smallest = ten_folds(&huge)
        .iter()
        .map(|fold| fold.split.count(Role::Test))
        .min();
    assert!(smallest >= Some(40), "{smallest:?}");
}

fn distinct(rows: u32) -> Dataset {
    dataset(rows, |row| (format!("text {row}"), row % 2, None))
}

#[test]
fn in_time_order_no_row_is_learned_from_unless_it_is_earlier() {
    let times = Vec::from_iter((0..500u32).map(|row| (row * 7919 % 500).pow(2) / 5000));
    let dataset = Dataset {
        splitting: Splitting::Time(times.clone()),
        ..distinct(500)
    };
    let mut tested = Vec::new();
    for fold in ten_folds(&dataset) {
        let [training, validation, test] = ROLES.map(|role| {
            BTreeSet::from_iter(fold.split.rows(role).iter().map(|&row| times[row as usize]))
        });
        assert!(training.last() < test.first() && validation.last() < test.first());
        assert!(validation.is_empty() || training.last() < validation.first());
        tested.extend(test);
    }
    assert!(tested.is_sorted_by(|a, b| a < b) && tested.last() == times.iter().max());
}

#[test]
fn given_folds_keep_their_rows_and_leave_out_training_copies() {
    let mut dataset = distinct(90);
    dataset.splitting = Splitting::Given((0..90).map(|row| Some(1 + row % 3)).collect());
    dataset.rows[1].text = dataset.rows[0].text.clone();
    let folds = ten_folds(&dataset);
    for (at, fold) in (0..).zip(&folds) {
        assert_eq!(fold.fold, at + 1);
        assert_eq!(
            fold.split.rows(Role::Test),
            Vec::from_iter((at..90).step_by(3))
        );
    }
    assert_eq!(
        Vec::from_iter(folds.iter().map(|fold| left_out(&dataset, &fold.split))),
        [1, 1, 0]
    );
}

#[test]
fn each_fold_gets_its_share_of_every_label_and_of_every_range_of_numbers() {
    let labels = |row: u32| {
        Vec::from_iter((0..4).filter(|&label| row.is_multiple_of([2, 3, 7, 50][label as usize])))
    };
    let mut dataset = distinct(1000);
    dataset.targets = Targets {
        names: ["a", "b", "c", "d"].map(String::from).into(),
        values: Values::Labels((0..1000).map(labels).collect()),
    };
    for fold in ten_folds(&dataset) {
        let test = fold.split.rows(Role::Test);
        let counts = dataset.targets.values.select(&test).counts(4, test.len());
        for (count, all) in counts.into_iter().zip(dataset.class_counts()) {
            assert!((10 * count).abs_diff(all) <= 15, "{count} of {all}");
        }
    }
    dataset.targets = Targets {
        names: Vec::new(),
        values: Values::Numbers((0..1000).map(|row| f64::from(row).powi(3)).collect()),
    };
    for fold in ten_folds(&dataset) {
        let highest = fold
            .split
            .rows(Role::Test)
            .into_iter()
            .filter(|&row| row >= 900)
            .count();
        assert!((9..=11).contains(&highest), "{highest}");
    }
}

#[test]
fn smaller_shares_of_the_training_rows_are_nested_and_stratified_and_leave_the_test_rows() {
    let dataset = dataset(1000, |row| {
        (format!("text{row}"), u32::from(row % 10 == 0), None)
    });
    let whole = ten_folds(&dataset).remove(0).split;
    let rare = |rows: &[u32]| rows.iter().filter(|&row| row % 10 == 0).count();
    let mut larger = whole.clone();
    for share in [1.0, 0.5, 0.1, 0.001] {
        let split = whole.clone().thinned(&dataset, share, 3);
        assert_eq!(split.rows(Role::Test), whole.rows(Role::Test));
        for role in [Role::Training, Role::Validation] {
            let (kept, all) = (split.rows(role), whole.rows(role));
            assert!(BTreeSet::from_iter(&kept).is_subset(&BTreeSet::from_iter(&larger.rows(role))));
            assert_eq!(rare(&kept), (share * rare(&all) as f64).ceil() as usize);
            assert!((kept.len() as f64 - share * all.len() as f64).abs() < 2.0);
        }
        larger = split;
    }
}

#[test]
fn too_many_folds_of_too_many_rows_are_refused() {
    let dataset = dataset(20_001, |row| (String::new(), row % 2, None));
    let cv = CrossValidation {
        folds: 100,
        repeats: Some(100),
        ..CrossValidation::default()
    };
    assert_eq!(
        folds(&dataset, cv, 0).unwrap_err(),
        FoldError::TooLarge(200_010_000)
    );
}
