//! Finds the columns that the user named, and chooses the others where the choice is evident.

use foldhash::HashSet;

use super::error::list;
use super::header::Header;
use super::table::Table;
use super::{Cause, Column, Options};
use crate::text::{lower_case, normalise, tokens};

pub const TEXT_NAMES: &[&str] =
    &["text", "texts", "review", "sentence", "comment", "message", "tweet", "content", "body", "document", "phrase"];
/// Only names that leave no doubt: a `rating` or a `category` may well be mere description.
pub const LABEL_NAMES: &[&str] = &["label", "labels", "class", "target", "sentiment"];

/// Names match whatever their case and outer spaces. Turkish capitals make dotted and dotless i one letter.
pub fn fold(name: &str) -> String {
    lower_case(&normalise(name)).replace('ı', "i")
}

pub fn is_number(cell: &str) -> bool {
    cell.starts_with(|first: char| !first.is_alphabetic()) && cell.replacen(',', ".", 1).parse::<f64>().is_ok()
}

pub struct Columns {
    pub text: Vec<usize>,
    pub label: usize,
    pub group: Option<usize>,
}

pub struct Chooser<'a> {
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

impl Chooser<'_> {
    pub fn choose(&self, options: &Options) -> Result<Columns, Cause> {
        if self.header.names.len() < 2 {
            return Err(Cause::OneColumn);
        }
        let named = |column: &Option<Column>| column.as_ref().map(|column| self.find(column)).transpose();
        let (label, group) = (named(&options.label)?, named(&options.group)?);
        let text = self.text(options, &Vec::from_iter(label.into_iter().chain(group)))?;
        let label = match label {
            Some(label) if text.contains(&label) => return Err(Cause::LabelIsText(self.header.describe(label))),
            Some(label) => label,
            None => self.label(&[&text[..], group.as_slice()].concat())?,
        };
        Ok(Columns { text, label, group })
    }

    fn find(&self, wanted: &Column) -> Result<usize, Cause> {
        let names = &self.header.names;
        let named =
            |same: &dyn Fn(&str) -> bool| (0..names.len()).filter(|&column| same(&names[column])).collect::<Vec<_>>();
        let position = wanted.trim().parse::<usize>().ok().filter(|position| (1..=names.len()).contains(position));
        match (&named(&|name| fold(name) == fold(wanted))[..], &named(&|name| name == wanted)[..], position) {
            ([column], ..) | (_, [column], _) => Ok(*column),
            (.., Some(position)) => Ok(position - 1),
            ([], ..) => {
                let found = list((0..names.len()).map(|column| self.header.describe(column)));
                Err(Cause::NoSuchColumn { wanted: format!("\"{wanted}\""), found })
            }
            _ => Err(Cause::RepeatedColumn(format!("\"{wanted}\""))),
        }
    }

    /// Columns outside `taken` that hold anything.
    fn profiles(&self, taken: &[usize]) -> Vec<Profile> {
        let profile = |column| {
            let sample = self.table.sample(self.header.first_data_row());
            let cells: Vec<&str> =
                sample.map(|row| self.table.cell(row, column)).filter(|cell| !cell.is_empty()).collect();
            let counted: Vec<usize> = cells.iter().step_by(cells.len() / 500 + 1).map(|cell| words(cell)).collect();
            let words = counted.iter().sum::<usize>() as f64 / counted.len() as f64;
            Profile { column, filled: cells.len(), distinct: cells.iter().collect::<HashSet<_>>().len(), words }
        };
        let open = (0..self.header.names.len()).filter(|column| !taken.contains(column));
        let mut profiles: Vec<Profile> = open.map(profile).collect();
        // An unnamed column that is nearly empty holds spill or notes.
        let most = profiles.iter().map(|profile| profile.filled).max().unwrap_or(0);
        profiles.retain(|found| found.filled > if self.header.names[found.column].is_empty() { most / 10 } else { 0 });
        profiles
    }

    fn only_named(&self, profiles: &[Profile], names: &[&str]) -> Option<usize> {
        let named = |names: &[&str]| {
            let mut named =
                profiles.iter().filter(|found| names.contains(&fold(&self.header.names[found.column]).as_str()));
            named.next().filter(|_| named.next().is_none()).map(|found| found.column)
        };
        named(&names[..1]).or_else(|| named(names))
    }

    fn unclear(&self, role: &'static str, candidates: &[&Profile], all: &[Profile]) -> Cause {
        let candidates = if candidates.is_empty() { all.iter().collect() } else { candidates.to_vec() };
        let describe = |found: &&Profile| match role {
            "text" => format!("{} ({:.0} words a row)", self.header.describe(found.column), found.words),
            _ => format!("{} ({} values)", self.header.describe(found.column), found.distinct),
        };
        if all.is_empty() || self.table.len() == 1 {
            Cause::Empty
        } else {
            Cause::Unclear { role, candidates: list(candidates.iter().map(describe)) }
        }
    }

    /// The columns named for it; or the one with a usual name; or the one with by far the most words.
    pub fn text(&self, options: &Options, taken: &[usize]) -> Result<Vec<usize>, Cause> {
        if !options.text.is_empty() {
            return options.text.iter().map(|column| self.find(column)).collect();
        }
        let is_label = |column: &usize| LABEL_NAMES.contains(&fold(&self.header.names[*column]).as_str());
        let (labels, open): (Vec<usize>, Vec<usize>) =
            (0..self.header.names.len()).filter(|column| !taken.contains(column)).partition(is_label);
        if let [only] = open[..] {
            return Ok(vec![only]);
        }
        let profiles = self.profiles(&[taken, &labels].concat());
        let most = profiles.iter().map(|found| found.words).fold(0.0, f64::max);
        let candidates: Vec<&Profile> = profiles.iter().filter(|found| 2.0 * found.words > most).collect();
        let named = self.only_named(&profiles, TEXT_NAMES);
        let is_prose =
            |column: &usize| profiles.iter().any(|found| found.column == *column && found.words >= most.min(1.5));
        match (named.filter(is_prose), &candidates[..]) {
            (Some(column), _) => Ok(vec![column]),
            (_, [only]) => Ok(vec![only.column]),
            (_, [a, b]) if profiles.len() == 2 && a.distinct.max(b.distinct) >= 2 * a.distinct.min(b.distinct) => {
                Ok(vec![if a.distinct > b.distinct { a.column } else { b.column }])
            }
            _ => Err(self.unclear("text", &candidates, &profiles)),
        }
    }

    /// The only column left; or the one with a usual name; or the only one whose values repeat.
    fn label(&self, taken: &[usize]) -> Result<usize, Cause> {
        let profiles = self.profiles(taken);
        let candidates: Vec<&Profile> =
            profiles.iter().filter(|found| (2..=found.filled / 2).contains(&found.distinct)).collect();
        let unfilled = (0..self.header.names.len()).rfind(|column| !taken.contains(column));
        match (&profiles[..], self.only_named(&profiles, LABEL_NAMES), &candidates[..]) {
            ([], ..) => unfilled.ok_or(Cause::OneColumn),
            ([only], ..) => Ok(only.column),
            (_, Some(column), _) => Ok(column),
            (.., [only]) => Ok(only.column),
            _ => Err(self.unclear("label", &candidates, &profiles)),
        }
    }
}

fn words(cell: &str) -> usize {
    let cell = &cell[..cell.floor_char_boundary(2000)];
    let is_word = |word: &str| word.starts_with(char::is_alphabetic);
    if cell.is_ascii() {
        cell.split_whitespace().filter(|part| part.contains(char::is_alphabetic)).count()
    } else {
        tokens(cell).filter(|token| is_word(&token.word)).count()
    }
}
