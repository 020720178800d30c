//! Generates the protocol's code with a compiler written in Rust, so that building needs no
//! `protoc`.

use std::path::Path;

use protox::prost::Message;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=tenfold");
    let descriptors = protox::compile(["tenfold/v1/tenfold.proto"], ["."])?;
    std::fs::write(
        Path::new(&std::env::var("OUT_DIR")?).join("descriptors.bin"),
        descriptors.encode_to_vec(),
    )?;
    let builder = tonic_prost_build::configure()
        .bytes(".tenfold.v1.Chunk.data")
        .bytes(".tenfold.v1.ReportChunk.data");
    Ok(builder.compile_fds(descriptors)?)
}
