mod kernels;
mod learning;
mod torch;

pub fn settings(table: serde_json::Value) -> tenfold_common::models::Settings {
    serde_json::from_value(table).unwrap()
}
