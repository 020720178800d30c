//! One module for each group of commands.

pub mod answer;
pub mod evaluate;
pub mod export;
pub mod inspect;
pub mod manage;
pub mod predict;
pub mod serve;
pub mod setup;
pub mod space;
pub mod study;
