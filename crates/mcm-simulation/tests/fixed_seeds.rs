//! The histories that every change must pass.

use mcm_simulation::{Coverage, Replay, simulate};

const SEEDS: u64 = 150;
/// Any change to a decision shifts the histories, so the rarest features may take a few more.
const SEEDS_AT_MOST: u64 = 1000;

#[test]
fn the_first_histories_pass_and_exercise_everything() {
    let mut total = Coverage::default();
    for seed in 0..SEEDS_AT_MOST {
        if seed >= SEEDS && total.gaps().is_empty() {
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
fn a_seed_always_tells_the_same_story() {
    let story = |seed| Replay::of(seed).to_string();
    for seed in 0..3 {
        assert!(story(seed) == story(seed), "seed {seed} is not deterministic");
        assert!(story(seed) != story(seed + 1));
    }
}
