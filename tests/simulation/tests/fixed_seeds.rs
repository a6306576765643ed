//! The histories that every change must pass.

use std::ops::Range;

use mcm_seeded_test::{Coverage, Replay, simulate};

const FIRST: u64 = 60;
/// These have the driver errors and features that the first ones lack.
const CHOSEN: [u64; 13] = [68, 91, 105, 114, 117, 119, 130, 154, 174, 204, 219, 388, 569];
/// Any change to a decision shifts the histories, so a rare feature may take a few of these.
const SPARE: Range<u64> = 1000..2000;

#[test]
fn the_fixed_histories_pass_and_exercise_everything() {
    let mut total = Coverage::default();
    for seed in (0..FIRST).chain(CHOSEN).chain(SPARE) {
        if SPARE.contains(&seed) && total.gaps().is_empty() {
            break;
        }
        match simulate(seed) {
            Ok(coverage) => total.add(&coverage),
            Err(_) => panic!("{}\nReplay it: cargo xtask simulate --seed {seed}", Replay::of(seed)),
        }
    }
    println!("{total}");
    assert_eq!(total.gaps(), [""; 0], "these never happened");
}

#[test]
fn a_seed_always_gives_the_same_trace() {
    let trace = |seed| Replay::of(seed).to_string();
    for seed in 0..3 {
        assert!(trace(seed) == trace(seed), "seed {seed} is not deterministic");
        assert!(trace(seed) != trace(seed + 1));
    }
}
