//! The program behind `cargo xtask simulate`.

use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;
use std::{panic, thread};

use clap::Parser;
use mcm_seeded_test::{Coverage, Replay, Violation, simulate};

/// A faster allocator pays, since the work is mostly allocating and dropping small JSON values.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs both controllers through generated histories of user actions and faults.
#[derive(Parser)]
#[command(bin_name = "cargo xtask simulate")]
struct Flags {
    /// How many histories to run
    #[arg(long, value_name = "N", default_value_t = 1000)]
    seeds: u64,
    /// The first seed
    #[arg(long, value_name = "S", default_value_t = 0)]
    from: u64,
    /// Replay one seed with a trace, shrunk if it fails
    #[arg(long, value_name = "S", conflicts_with_all = ["seeds", "from", "threads", "keep_going"])]
    seed: Option<u64>,
    /// How many threads to use [default: one per core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// List every failing seed, instead of stopping at the first and tracing it
    #[arg(long)]
    keep_going: bool,
}

#[derive(Default)]
struct RunTotals {
    passed: u64,
    coverage: Coverage,
    failures: Vec<(u64, Violation)>,
}

fn main() -> ExitCode {
    let flags = Flags::parse();
    let passed = match flags.seed {
        Some(seed) => replay(seed),
        None => run(&flags),
    };
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn replay(seed: u64) -> bool {
    let replay = Replay::of(seed);
    println!("{replay}");
    replay.violation().is_none()
}

fn run(flags: &Flags) -> bool {
    let began = Instant::now();
    let threads = flags.threads.or(thread::available_parallelism().ok()).map_or(1, usize::from);
    let taken = AtomicU64::new(0);
    let mut total = RunTotals::default();
    thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(|| work(flags, &taken))).collect();
        for worker in workers {
            let totals = worker.join().unwrap_or_else(|cause| panic::resume_unwind(cause));
            total.passed += totals.passed;
            total.coverage.add(&totals.coverage);
            total.failures.extend(totals.failures);
        }
    });
    let took = began.elapsed();

    total.failures.sort_by_key(|(seed, _)| *seed);
    match total.failures.first() {
        Some((seed, _)) if !flags.keep_going => _ = replay(*seed),
        _ => println!("{}", total.coverage),
    }
    for (seed, violation) in &total.failures {
        println!("`cargo xtask simulate --seed {seed}` replays {violation}");
    }
    let (passed, failed) = (total.passed, total.failures.len());
    println!("{passed} histories passed and {failed} failed, in {took:.1?} (threads: {threads})");
    failed == 0
}

fn work(flags: &Flags, taken: &AtomicU64) -> RunTotals {
    let mut totals = RunTotals::default();
    let take = |count: u64| (count < flags.seeds).then(|| count + 1);
    while let Ok(count) = taken.fetch_update(Relaxed, Relaxed, take) {
        let seed = flags.from.wrapping_add(count);
        let outcome = panic::catch_unwind(|| simulate(seed)).unwrap_or_else(|cause| {
            eprintln!("Seed {seed} caused a panic");
            taken.store(flags.seeds, Relaxed);
            panic::resume_unwind(cause)
        });
        match outcome {
            Ok(coverage) => {
                totals.passed += 1;
                totals.coverage.add(&coverage);
            }
            Err(violation) => {
                totals.failures.push((seed, violation));
                if !flags.keep_going {
                    taken.store(flags.seeds, Relaxed);
                }
            }
        }
    }
    totals
}
