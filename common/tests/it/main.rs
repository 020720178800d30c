mod folds;
mod models;
