//! Tables, which say so when they are cut.

use maud::{Markup, Render, html};

#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    /// Short cells. If it is too wide, it scrolls under its first column.
    Figures,
    /// On a phone each row becomes a card, so that no cell is off the screen.
    Cards,
    /// As cards, with a last column that holds sentences.
    Prose,
}

pub struct Table {
    layout: Layout,
    header: Vec<String>,
    limit: usize,
    rest: &'static str,
}

impl Table {
    pub fn new(layout: Layout, header: &[impl AsRef<str>]) -> Self {
        Self {
            layout,
            header: header
                .iter()
                .map(|title| title.as_ref().to_owned())
                .collect(),
            limit: usize::MAX,
            rest: "",
        }
    }

    /// `rest` is a sentence on where the other rows are, or is empty.
    pub fn at_most(self, limit: usize, rest: &'static str) -> Self {
        Self {
            limit,
            rest,
            ..self
        }
    }

    pub fn rows<C: Render>(
        &self,
        rows: impl IntoIterator<Item = impl IntoIterator<Item = C>>,
    ) -> Markup {
        self.keyed_rows(rows.into_iter().map(|row| (None, row)))
    }

    /// On a live page, a row with a key stays the same element when the rows around it change.
    pub fn keyed_rows<C: Render>(
        &self,
        rows: impl IntoIterator<Item = (Option<String>, impl IntoIterator<Item = C>)>,
    ) -> Markup {
        let mut rows = rows.into_iter();
        let shown = Vec::from_iter(rows.by_ref().take(self.limit));
        let count = shown.len() + rows.count();
        let class = match self.layout {
            Layout::Figures => "figures",
            Layout::Cards => "stack",
            Layout::Prose => "stack prose",
        };
        html! {
            .scroll {
                table class=(class) {
                    thead { tr { @for title in &self.header { th { (title) } } } }
                    tbody {
                        @for (key, row) in shown {
                            tr data-key=[key] {
                                @for (cell, title) in row.into_iter().zip(&self.header) {
                                    td data-title=[(self.layout != Layout::Figures).then_some(title)] { (cell) }
                                }
                            }
                        }
                    }
                }
            }
            (cut_note(self.limit, count, self.rest))
        }
    }
}

pub fn cut_note(shown: usize, count: usize, rest: &str) -> Markup {
    html! { @if count > shown { p.note { "These are the first " (shown) " of " (count) ". " (rest) } } }
}
