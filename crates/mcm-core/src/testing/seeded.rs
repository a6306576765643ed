//! Makes every run of a property test try the same cases, and leave no file behind.

use proptest::test_runner::{Config, RngSeed};

pub(crate) fn config() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
