//! Every random choice comes from a seed, a purpose and counters, and never from what ran before
//! it.

use rand::SeedableRng;

pub type Generator = rand_pcg::Pcg64Mcg;

/// A seed of its own for one `purpose`, such as shuffling, at one place, such as an epoch.
pub fn derive(seed: u64, purpose: &str, counters: &[u64]) -> u64 {
    let mut hasher = blake3::Hasher::new_derive_key(purpose);
    for number in std::iter::once(&seed).chain(counters) {
        hasher.update(&number.to_le_bytes());
    }
    let mut bytes = [0; 8];
    hasher.finalize_xof().fill(&mut bytes);
    u64::from_le_bytes(bytes)
}

pub fn generator(seed: u64, purpose: &str, counters: &[u64]) -> Generator {
    Generator::seed_from_u64(derive(seed, purpose, counters))
}
