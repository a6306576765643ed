//! A scale-up from a cloud that throttles creations as EC2 does.

use std::path::Path;

use mcm_e2e::prelude::*;
use mcm_e2e::workload::{Workload, shown_as_failed};
use mcm_sim::cloud::CallRateLimit;

use super::targets::PerformanceTarget;
use super::{Implementation, report};

/// The cloud alone needs 48 s for these.
const MACHINES: usize = 100;
const MOST_SECONDS: f64 = 75.0;

pub(super) async fn measure(implementation: &Implementation, json: &Path) -> Result<()> {
    let world = implementation.start().await?;
    let limit = Effect::RateLimit(CallRateLimit::EC2_LAUNCHES);
    world.cloud().inject(Fault::new(Rpc::Create, limit)).await?;
    let pool = Workload::prepare(&world, MACHINES, 1, implementation.stall_timeout).await?;

    let started = Instant::now();
    let failed = shown_as_failed(&world, pool.scale_up()).await?.len();
    let seconds = started.elapsed().as_secs_f64();
    let calls = world.cloud().calls().await?;
    let creations = calls.iter().filter(|record| record.call == Rpc::Create);
    let refused = creations.filter(|it| matches!(it.outcome, RpcOutcome::Failed(_))).count();
    world.finish()?;

    let targets = [
        (format!("{MACHINES} machines up (s)"), seconds, MOST_SECONDS),
        ("Machines shown as failed".to_owned(), failed as f64, 0.0),
    ]
    .map(|(name, ours, limit)| PerformanceTarget::at_most(name, ours, limit));
    let results = json!({
        "machines": MACHINES,
        "throttledCreations": refused,
        "targets": targets.iter().map(report::target_json).collect::<Value>(),
    });
    report::write_json(json, &results)?;
    println!("\nThe cloud throttled {refused} creations\n\n{}", report::target_table(targets));
    println!("The results are in {}", json.display());
    Ok(())
}
