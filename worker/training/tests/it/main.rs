mod kernels;
mod learning;
mod torch;
mod tuning;

pub fn settings(table: serde_json::Value) -> tenfold_common::models::Settings {
    serde_json::from_value(table).unwrap()
}
