//! Finds the columns that the user named, and chooses the others where the choice is evident.

use foldhash::HashSet;

use super::cells::{LABEL_NAMES, TEXT_NAMES, flag, prose_words, words};
use super::header::Header;
use super::table::{BETWEEN_ITEMS, Table};

use super::{Cause, Column, Options};
use tenfold_common::text::fold_case;
use tenfold_common::text::list;

/// The second text of a pair, as in the corpora of entailment, questions and paraphrases.
const PAIR_NAMES: &[&str] = &[
    "premise",
    "hypothesis",
    "question",
    "answer",
    "query",
    "passage",
    "context",
    "claim",
    "evidence",
    "prompt",
    "response",
    "reply",
    "pair",
];
/// Columns with these names have repeating values, but they tell a row's source and are not labels.
const ORIGIN_NAMES: &[&str] = &[
    "date",
    "time",
    "timestamp",
    "year",
    "split",
    "set",
    "fold",
    "user",
    "username",
    "id",
];

/// A column with up to so many values may be the label, so columns of 0 and 1 beside it are not evidently so.
const MAX_RIVAL_CLASSES: usize = 100;

pub struct Columns {
    pub text: Vec<usize>,
    pub pair: Option<usize>,
    pub label: Vec<usize>,
    pub group: Vec<usize>,
    pub slices: Vec<usize>,
    pub id: Option<usize>,
    pub time: Option<usize>,
    pub fold: Option<usize>,
}

impl Columns {
    pub fn all(&self) -> impl Iterator<Item = usize> {
        let single = [self.pair, self.id, self.time, self.fold];
        let lists = [&self.text, &self.label, &self.group, &self.slices];
        lists
            .into_iter()
            .flatten()
            .copied()
            .chain(single.into_iter().flatten())
    }
}

pub struct ColumnChooser<'a> {
    pub table: &'a Table,
    pub header: &'a Header,
}

/// A column, judged from a sample of its cells.
struct Profile {
    column: usize,
    filled: usize,
    distinct: usize,
    /// The mean number of words in a cell. Ids, dates and addresses have one.
    words: f64,
}

impl ColumnChooser<'_> {
    pub fn choose(&self, options: &Options) -> Result<Columns, Cause> {
        if self.header.names.len() < 2 {
            return Err(Cause::OneColumn);
        }
        let named =
            |column: &Option<Column>| column.as_ref().map(|column| self.find(column)).transpose();
        let all = |columns: &[Column]| {
            columns
                .iter()
                .map(|column| self.find(column))
                .collect::<Result<Vec<_>, _>>()
        };
        let mut columns = Columns {
            text: Vec::new(),
            pair: named(&options.pair)?,
            label: all(&options.label)?,
            group: all(&options.group)?,
            slices: all(&options.slices)?,
            id: named(&options.id)?,
            time: named(&options.time)?,
            fold: named(&options.fold)?,
        };
        if columns.group.is_empty() {
            columns.group.extend(self.table.group);
        }
        match &self.table.questions[..] {
            _ if !columns.label.is_empty() => {}
            [] => {}
            [only] => columns.label.push(*only),
            several => {
                return Err(Cause::Unclear {
                    role: "label",
                    candidates: self.header.describe_all(several.iter().copied()),
                });
            }
        }
        let mut taken = Vec::from_iter(
            [columns.pair, columns.id, columns.time, columns.fold]
                .into_iter()
                .flatten(),
        );
        taken.extend(&columns.label);
        // The texts of a pair may be its groups too.
        columns.text = self.text(
            options,
            &[
                &taken[..],
                if columns.pair.is_some() {
                    &[]
                } else {
                    &columns.group
                },
            ]
            .concat(),
        )?;
        taken.extend(&columns.group);
        if let Some(&label) = columns
            .label
            .iter()
            .find(|&&label| columns.text.contains(&label) || columns.pair == Some(label))
        {
            return Err(Cause::LabelIsText(self.header.describe(label)));
        } else if columns.label.is_empty() {
            // One may want scores for each class, but a column of slices is the last to be taken for the label.
            let without =
                |slices: &[usize]| self.labels(&[&taken[..], &columns.text, slices].concat());
            columns.label = without(&columns.slices).or_else(|_| without(&[]))?;
            taken.extend(&columns.label);
        }
        self.check_guessed_text(options, columns.text[0], &taken)?;
        Ok(columns)
    }

    /// The column that is evidently the label, or else those that hold only 0 and 1: three or more, or two opposites.
    fn labels(&self, taken: &[usize]) -> Result<Vec<usize>, Cause> {
        self.label(taken)
            .map(|column| vec![column])
            .or_else(|cause| {
                let profiles = self.profiles(taken);
                let is_flags = |&column: &usize| {
                    self.some_cells(column)
                        .into_iter()
                        .all(|cell| flag(cell).is_some())
                };
                let (flags, others): (Vec<_>, Vec<_>) =
                    profiles.iter().partition(|found| is_flags(&found.column));
                let has_rival = others.iter().any(|found| {
                    (2..=found.filled / 2).contains(&found.distinct)
                        && !self.is_named(found.column, ORIGIN_NAMES)
                        && found.distinct <= MAX_RIVAL_CLASSES
                });
                let is_one_hot = |row: usize| {
                    flags
                        .iter()
                        .filter(|found| flag(self.table.cell(row, found.column)) == Some(true))
                        .count()
                        == 1
                };
                let is_pair = flags.len() == 2
                    && self
                        .table
                        .sample(self.header.first_data_row())
                        .all(is_one_hot);
                if flags.len() < 3 && !is_pair || has_rival {
                    return Err(cause);
                }
                Ok(flags.iter().map(|found| found.column).collect())
            })
    }

    /// Refuses a guess that would drop one text of a pair, or join a list of texts into one.
    pub fn check_guessed_text(
        &self,
        options: &Options,
        text: usize,
        taken: &[usize],
    ) -> Result<(), Cause> {
        if !options.text.is_empty() {
            return Ok(());
        }
        if self.holds_lists_of_texts(text) {
            return Err(Cause::ListOfTexts(self.header.describe(text)));
        }
        let is_open = |&other: &usize| other != text && !self.is_named(other, LABEL_NAMES);
        match self
            .open(taken)
            .into_iter()
            .filter(is_open)
            .find(|&other| self.is_second_text(text, other))
        {
            Some(other) => Err(Cause::TwoTexts(
                self.header.describe(text),
                self.header.describe(other),
            )),
            None => Ok(()),
        }
    }

    pub fn holds_lists_of_texts(&self, column: usize) -> bool {
        let cells = self.some_cells(column);
        let items: Vec<&str> = cells
            .iter()
            .flat_map(|cell| cell.split(BETWEEN_ITEMS))
            .take(5000)
            .collect();
        let words: f64 = items.iter().map(|item| prose_words(item)).sum();
        cells
            .iter()
            .any(|cell| cell.len() > 1 && cell.contains(BETWEEN_ITEMS))
            && words >= 1.5 * items.len() as f64
    }

    /// Beside a column that is named as the text, other prose is a title or a note, unless its name
    /// says otherwise.
    fn is_second_text(&self, text: usize, other: usize) -> bool {
        let has_part = |column: usize, names: &[&str]| {
            fold_case(&self.header.names[column])
                .split(|sign: char| !sign.is_alphabetic())
                .any(|part| names.contains(&part))
        };
        let stem = |column: usize| {
            let name = fold_case(&self.header.names[column]);
            let name = name
                .strip_suffix("_a")
                .or(name.strip_suffix("_b"))
                .unwrap_or(&name);
            name.trim_end_matches(|sign: char| !sign.is_alphabetic())
                .to_owned()
        };
        let is_named_as_pair =
            has_part(other, PAIR_NAMES) || !stem(text).is_empty() && stem(text) == stem(other);
        let is_named_text = self.is_named(text, TEXT_NAMES)
            || has_part(text, TEXT_NAMES) && !has_part(other, TEXT_NAMES);
        if is_named_text && !is_named_as_pair {
            return false;
        }
        let cells = self.some_cells(other);
        let words = cells.iter().map(|cell| prose_words(cell)).sum::<f64>() / cells.len() as f64;
        // A date that is written out has words too, but many more digits.
        let bytes = || cells.iter().flat_map(|cell| cell.bytes());
        let is_prose = 5 * bytes().filter(u8::is_ascii_digit).count() < bytes().count();
        let is_filled = 2 * cells.len() > self.some_cells(text).len();
        let varies = cells.iter().any(|cell| *cell != cells[0]);
        is_filled && varies && is_prose && words >= if is_named_as_pair { 1.5 } else { 3.0 }
    }

    /// The cells that are not empty in a few hundred rows.
    fn some_cells(&self, column: usize) -> Vec<&str> {
        let rows: Vec<usize> = self.table.sample(self.header.first_data_row()).collect();
        // The step is odd, so that a file whose classes alternate is sampled in both.
        let cells = rows
            .iter()
            .step_by((rows.len() / 500) | 1)
            .map(|&row| self.table.cell(row, column));
        cells.filter(|cell| !cell.is_empty()).collect()
    }

    pub fn find(&self, wanted: &Column) -> Result<usize, Cause> {
        let names = &self.header.names;
        let named = |same: &dyn Fn(&str) -> bool| {
            (0..names.len())
                .filter(|&column| same(&names[column]))
                .collect::<Vec<_>>()
        };
        let position = wanted
            .trim()
            .parse::<usize>()
            .ok()
            .filter(|position| (1..=names.len()).contains(position));
        match (
            &named(&|name| fold_case(name) == fold_case(wanted))[..],
            &named(&|name| name == wanted)[..],
            position,
        ) {
            ([column], ..) | (_, [column], _) => Ok(*column),
            (.., Some(position)) => Ok(position - 1),
            ([], ..) => {
                let found = self.header.describe_all(0..names.len());
                Err(Cause::NoSuchColumn {
                    wanted: format!("\"{wanted}\""),
                    found,
                })
            }
            _ => Err(Cause::RepeatedColumn(format!("\"{wanted}\""))),
        }
    }

    /// Columns outside `taken` that hold anything.
    fn profiles(&self, taken: &[usize]) -> Vec<Profile> {
        let profile = |column| {
            let sample = self.table.sample(self.header.first_data_row());
            let cells: Vec<&str> = sample
                .map(|row| self.table.cell(row, column))
                .filter(|cell| !cell.is_empty())
                .collect();
            let counted: Vec<usize> = cells
                .iter()
                .step_by(cells.len() / 500 + 1)
                .map(|cell| words(cell))
                .collect();
            let words = counted.iter().sum::<usize>() as f64 / counted.len() as f64;
            Profile {
                column,
                filled: cells.len(),
                distinct: cells.iter().collect::<HashSet<_>>().len(),
                words,
            }
        };

        let mut profiles: Vec<Profile> = self.open(taken).into_iter().map(profile).collect();
        // An unnamed column that is nearly empty holds spill or notes.
        let most = profiles
            .iter()
            .map(|profile| profile.filled)
            .max()
            .unwrap_or(0);
        profiles.retain(|found| {
            found.filled
                > if self.header.names[found.column].is_empty() {
                    most / 10
                } else {
                    0
                }
        });
        profiles
    }

    fn is_named(&self, column: usize, names: &[&str]) -> bool {
        names.contains(&fold_case(&self.header.names[column]).as_str())
    }

    /// A column with the first of these names is preferred.
    fn only_named(&self, columns: &[usize], names: &[&str]) -> Option<usize> {
        let named = |names: &[&str]| {
            let mut named = columns
                .iter()
                .copied()
                .filter(|&column| self.is_named(column, names));
            named.next().filter(|_| named.next().is_none())
        };
        named(&names[..1]).or_else(|| named(names))
    }

    fn open(&self, taken: &[usize]) -> Vec<usize> {
        (0..self.header.names.len())
            .filter(|column| {
                !taken.contains(column)
                    && !self.table.not_guessed.contains(column)
                    && !self.table.questions.contains(column)
            })
            .collect()
    }

    fn unclear(&self, role: &'static str, candidates: &[&Profile], all: &[Profile]) -> Cause {
        let candidates = if candidates.is_empty() {
            all.iter().collect()
        } else {
            candidates.to_vec()
        };
        let describe = |found: &&Profile| match role {
            "text" => format!(
                "{} ({:.0} words a row)",
                self.header.describe(found.column),
                found.words
            ),
            _ => format!(
                "{} ({} values)",
                self.header.describe(found.column),
                found.distinct
            ),
        };
        if all.is_empty() || self.table.len() == 1 {
            Cause::Empty
        } else {
            Cause::Unclear {
                role,
                candidates: list(candidates.iter().map(describe)),
            }
        }
    }

    /// The columns named for it; or the one with a usual name; or the one with by far the most
    /// words.
    pub fn text(&self, options: &Options, taken: &[usize]) -> Result<Vec<usize>, Cause> {
        if !options.text.is_empty() {
            return options
                .text
                .iter()
                .map(|column| self.find(column))
                .collect();
        }
        let (labels, open): (Vec<usize>, Vec<usize>) = self
            .open(taken)
            .into_iter()
            .partition(|&column| self.is_named(column, LABEL_NAMES));
        if let [only] = open[..] {
            return Ok(vec![only]);
        }
        let mut profiles = self.profiles(&[taken, &labels].concat());
        // A constant, or a few short values beside the only other column, cannot be what is
        // classified.
        let count = profiles.len();
        let varied = profiles
            .iter()
            .filter(|found| found.words > 0.0)
            .map(|found| found.distinct)
            .max()
            .unwrap_or(0);
        profiles.retain(|found| {
            2 * found.distinct > varied || found.distinct > 1 && (count > 2 || found.words >= 4.0)
        });
        let most = profiles.iter().map(|found| found.words).fold(0.0, f64::max);
        let candidates: Vec<&Profile> = profiles
            .iter()
            .filter(|found| 2.0 * found.words > most)
            .collect();
        let prose: Vec<usize> = profiles
            .iter()
            .filter(|found| found.words >= most.min(1.5))
            .map(|found| found.column)
            .collect();
        match (self.only_named(&prose, TEXT_NAMES), &candidates[..]) {
            (Some(column), _) => Ok(vec![column]),
            (_, [only]) => Ok(vec![only.column]),
            _ => Err(self.unclear("text", &candidates, &profiles)),
        }
    }

    /// The one with a usual name; or the only column left; or the only one whose values repeat.
    fn label(&self, taken: &[usize]) -> Result<usize, Cause> {
        let open = self.open(taken);
        let profiles = self.profiles(taken);
        let repeats = |found: &&Profile| {
            (2..=found.filled / 2).contains(&found.distinct)
                && !self.is_named(found.column, ORIGIN_NAMES)
        };
        let candidates: Vec<&Profile> = profiles.iter().filter(repeats).collect();
        // A `target` may be what the texts are about, and then has more values than the label.
        let values = |column: usize| {
            profiles
                .iter()
                .find(|found| found.column == column)
                .map_or(0, |found| found.distinct)
        };
        let is_sure = |&column: &usize| {
            !self.is_named(column, &["target"])
                || candidates
                    .iter()
                    .all(|other| other.distinct >= values(column))
        };
        match (
            self.only_named(&open, LABEL_NAMES).filter(is_sure),
            &profiles[..],
            &candidates[..],
        ) {
            (Some(column), ..) => Ok(column),
            (_, [], _) => open.last().copied().ok_or(Cause::NoLabelColumn),
            (_, [only], _) => Ok(only.column),
            (.., [only]) => Ok(only.column),
            (.., []) => {
                // An id differs in every row, and a constant in none.
                let could_be = Vec::from_iter(
                    profiles
                        .iter()
                        .filter(|found| (2..found.filled).contains(&found.distinct)),
                );
                if could_be.is_empty() && self.table.len() > 2 {
                    return Err(Cause::OnlyIds(
                        self.header
                            .describe_all(profiles.iter().map(|found| found.column)),
                    ));
                }
                Err(self.unclear("label", &could_be, &profiles))
            }
            _ => Err(self.unclear("label", &candidates, &profiles)),
        }
    }
}
