//! `answer`, through which the Python package keeps a model loaded.
//!
//! It writes one byte when it is ready. A request is its length in eight bytes, and then UTF-8 texts with a
//! NUL between them, two for each pair. The reply is `[texts, outputs]` as floats of four bytes, and then
//! a byte for each output that says whether it is part of the answer. Numbers are little-endian.

use std::io::{self, Read, Write};
use std::path::Path;

use tenfold_client::read::Cause;
use tenfold_client::read::limits::MAX_TEXT_BYTES;
use tenfold_common::text::{normalise, pair};
use tenfold_training::ensemble::Ensemble;

use crate::fault::Fault;

pub fn serve(model: &Path) -> Result<(), Fault> {
    let ensemble = Ensemble::open(model)?;
    let mut input = io::stdin().lock();
    let mut output = io::stdout().lock();
    let mut reply = vec![0];
    loop {
        output.write_all(&reply)?;
        output.flush()?;
        let mut length = [0; 8];
        if input.read_exact(&mut length).is_err() {
            return Ok(());
        }
        let request = io::read_to_string(input.by_ref().take(u64::from_le_bytes(length)))?;
        if request.split('\0').any(|text| text.len() > MAX_TEXT_BYTES) {
            return Err(Cause::TextTooLong("the input".into()).into());
        }
        let mut texts = Vec::from_iter(request.split('\0').map(normalise));
        if ensemble.manifest.pair.is_some() {
            texts = texts
                .as_chunks()
                .0
                .iter()
                .map(|[first, second]| pair(first, second))
                .collect();
        }
        let (outputs, named) = ensemble.answer_all(&texts)?;
        reply = outputs.into_iter().flat_map(f32::to_le_bytes).collect();
        reply.extend(named.into_iter().map(u8::from));
    }
}
