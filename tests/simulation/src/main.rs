//! What `cargo xtask simulate` runs.

use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;
use std::{panic, thread};

use clap::Parser;
use mcm_seeded_test::{Coverage, Replay, Violation, simulate};

/// The work is mostly the making and dropping of small JSON values.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs both controllers through generated histories of user actions and faults.
#[derive(Parser)]
#[command(bin_name = "cargo xtask simulate")]
struct Options {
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
struct Tally {
    passed: u64,
    coverage: Coverage,
    failures: Vec<(u64, Violation)>,
}

fn main() -> ExitCode {
    let options = Options::parse();
    let passed = match options.seed {
        Some(seed) => replay(seed),
        None => run(&options),
    };
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn replay(seed: u64) -> bool {
    let replay = Replay::of(seed);
    println!("{replay}");
    replay.violation().is_none()
}

fn run(options: &Options) -> bool {
    let began = Instant::now();
    let threads = options.threads.or(thread::available_parallelism().ok()).map_or(1, usize::from);
    let taken = AtomicU64::new(0);
    let mut total = Tally::default();
    thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(|| work(options, &taken))).collect();
        for worker in workers {
            let tally = worker.join().unwrap_or_else(|cause| panic::resume_unwind(cause));
            total.passed += tally.passed;
            total.coverage.add(&tally.coverage);
            total.failures.extend(tally.failures);
        }
    });
    let took = began.elapsed();

    total.failures.sort_by_key(|(seed, _)| *seed);
    match total.failures.first() {
        Some((seed, _)) if !options.keep_going => _ = replay(*seed),
        _ => println!("{}", total.coverage),
    }
    for (seed, violation) in &total.failures {
        println!("`cargo xtask simulate --seed {seed}` replays {violation}");
    }
    let (passed, failed) = (total.passed, total.failures.len());
    println!("{passed} histories passed and {failed} failed, in {took:.1?} on {threads} thread(s)");
    failed == 0
}

fn work(options: &Options, taken: &AtomicU64) -> Tally {
    let mut tally = Tally::default();
    let take = |count: u64| (count < options.seeds).then(|| count + 1);
    while let Ok(count) = taken.fetch_update(Relaxed, Relaxed, take) {
        let seed = options.from.wrapping_add(count);
        let outcome = panic::catch_unwind(|| simulate(seed)).unwrap_or_else(|cause| {
            eprintln!("Seed {seed} caused a panic");
            taken.store(options.seeds, Relaxed);
            panic::resume_unwind(cause)
        });
        match outcome {
            Ok(coverage) => {
                tally.passed += 1;
                tally.coverage.add(&coverage);
            }
            Err(violation) => {
                tally.failures.push((seed, violation));
                if !options.keep_going {
                    taken.store(options.seeds, Relaxed);
                }
            }
        }
    }
    tally
}
