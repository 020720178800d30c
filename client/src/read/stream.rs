//! One record of a stream of JSON lines that a model is to label.

use tenfold_common::text::{fold_case, list, normalise, pair};

use super::Cause;
use super::formats::json;

/// The members that hold a record's parts.
pub struct Fields {
    /// Several are joined, a line each.
    pub text: Vec<String>,
    pub pair: Option<String>,
    pub id: Option<String>,
    /// Whether a record that lacks it is refused.
    pub needs_id: bool,
}

pub struct Record {
    /// Normalised.
    pub text: String,
    pub id: Option<String>,
}

impl Fields {
    /// A line holds an object, or just the text as a string.
    pub fn read(&self, line: &str) -> Result<Record, Cause> {
        let members = json::members(line, &self.text[0])?;
        let find = |wanted: &String| {
            let mut folded = members
                .iter()
                .filter(|(name, _)| fold_case(name) == fold_case(wanted));
            members
                .get(wanted)
                .or_else(|| Some(folded.next()?.1))
                .map(String::as_str)
        };
        let require = |wanted: &String| {
            find(wanted).ok_or_else(|| Cause::NoSuchColumn {
                wanted: format!("\"{wanted}\""),
                found: list(members.keys()),
            })
        };
        let parts = self
            .text
            .iter()
            .map(require)
            .collect::<Result<Vec<_>, _>>()?;
        let mut text = normalise(&parts.join("\n"));
        if let Some(second) = &self.pair {
            text = pair(&text, &normalise(require(second)?));
        }
        let id = match &self.id {
            Some(id) if self.needs_id => Some(require(id)?),
            id => id.as_ref().and_then(find),
        };
        Ok(Record {
            text,
            id: id.map(str::to_owned),
        })
    }
}
