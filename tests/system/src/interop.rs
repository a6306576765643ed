//! `cargo xtask interop`: our controllers beside Gardener's own and the autoscaler, on real API servers.

mod at_rest;
mod autoscaler;
mod aws;
mod creation;
mod deletion;
mod dry_run;
mod exposition;
mod fleet;
mod gardener_autoscaler;
mod go_providers;
mod handover;
mod in_place;
mod kept_machine;
mod mixed;
mod pool;
mod recreate;
mod retained;
mod rollout;
mod stand_in;
mod worker_actuator;

use std::num::NonZeroUsize;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use futures::future::LocalBoxFuture;
use futures::{FutureExt, StreamExt, stream};
use mcm_e2e::prelude::*;
use xtask::cli::InteropOptions;

use handover::{Handover, Vendor};
use in_place::Orchestration;

/// A named check. On success its future returns a summary for the output.
struct InteropCheck {
    name: String,
    run: LocalBoxFuture<'static, Result<String>>,
}

pub(crate) fn run(options: &InteropOptions) -> Result<()> {
    let peer = options.peer_bin.as_deref().map(find_peer).transpose()?;
    let find_provider = |path| find_program(path, "--aws-provider-bin cannot find");
    let provider = options.aws_provider_bin.as_deref().map(find_provider).transpose()?;
    let mut checks = peer.map_or_else(Vec::new, |it| peer_checks(&it, options.record.as_deref()));
    if let Some(program) = &options.autoscaler_bin {
        checks.extend(autoscaler::checks(&find_program(program, "--autoscaler-bin cannot find")?));
    }
    checks.extend(go_providers::checks(options)?);
    if let Some(program) = &options.gardener_autoscaler_bin {
        let program = find_program(program, "--gardener-autoscaler-bin cannot find")?;
        checks.extend(gardener_autoscaler::checks(&program));
    }
    if let Some(program) = &options.worker_actuator_bin {
        let program = find_program(program, "--worker-actuator-bin cannot find")?;
        checks.extend(worker_actuator::checks(&program));
    }
    let filter = options.filter.as_deref().unwrap_or_default();
    checks.retain(|check| check.name.contains(filter));
    let aws_checks: Vec<_> = aws::CHECKS.iter().filter(|it| it.name.contains(filter)).collect();
    let provider = provider.filter(|_| !aws_checks.is_empty());
    ensure!(!checks.is_empty() || provider.is_some(), "no check has \"{filter}\" in its name");

    Programs::find()?;
    let aws = provider.as_deref().map(aws::AwsSetup::prepare).transpose()?;
    if let Some(aws) = &aws {
        for check in aws_checks {
            checks.push(aws.check(check)?);
        }
    }
    // A check mostly waits.
    let processors = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
    let jobs = options.jobs.map_or(processors.saturating_mul(2), NonZeroUsize::get);

    let (started, total) = (Instant::now(), checks.len());
    println!("Running {total} checks, {} at a time", jobs.min(total));
    let outcomes = stream::iter(checks).map(report).buffer_unordered(jobs).collect::<Vec<_>>();
    let outcomes = tokio::runtime::Runtime::new()?.block_on(outcomes);
    let failed = outcomes.iter().filter(|passed| !**passed).count();
    ensure!(failed == 0, "{failed} of {total} checks failed");
    println!("All {total} checks passed in {} s", started.elapsed().as_secs());
    Ok(())
}

async fn report(check: InteropCheck) -> bool {
    let started = Instant::now();
    let outcome = check.run.await;
    let (name, seconds) = (check.name, started.elapsed().as_secs());
    match &outcome {
        Ok(seen) => println!("ok      {name} ({seconds} s): {seen}"),
        Err(error) => println!("FAILED  {name} ({seconds} s): {error:#}"),
    }
    outcome.is_ok()
}

type HandoverScenario = for<'a> fn(&'a Handover) -> LocalBoxFuture<'a, Result<String>>;

/// Ends the name of a check whose Nodes have an API server of their own, as under Gardener.
const SEPARATE_TARGET: &str = "with a separate target";

const MIXED: [(&str, HandoverScenario); 4] = [
    ("a pool's life with a separate target", |handover| {
        mixed::live_through(handover).boxed_local()
    }),
    ("a pool's life", |handover| mixed::live_through(handover).boxed_local()),
    ("an in-place update", |handover| {
        in_place::update(handover, Orchestration::Auto, async || Ok(())).boxed_local()
    }),
    ("a manual in-place update", |handover| {
        in_place::update(handover, Orchestration::Manual, async || Ok(())).boxed_local()
    }),
];

const SWITCHES: [(&str, HandoverScenario); 10] = [
    ("at rest", |handover| at_rest::switch(handover).boxed_local()),
    ("in mid-rollout", |handover| rollout::switch(handover).boxed_local()),
    ("in mid-Recreate", |handover| recreate::switch(handover).boxed_local()),
    ("in mid-update in place", |handover| {
        in_place::switch(handover, Orchestration::Auto).boxed_local()
    }),
    ("in a manual update in place", |handover| {
        in_place::switch(handover, Orchestration::Manual).boxed_local()
    }),
    ("in mid-drain of volumes", |handover| deletion::switch_with_volumes(handover).boxed_local()),
    ("in mid-drain with a separate target", |handover| {
        deletion::switch_in_drain(handover).boxed_local()
    }),
    ("in mid-drain", |handover| deletion::switch_in_drain(handover).boxed_local()),
    ("in mid-deletion of a VM", |handover| deletion::switch_in_vm_deletion(handover).boxed_local()),
    ("in a failing creation", |handover| creation::switch(handover).boxed_local()),
];

/// Only we make stand-ins, so these switches begin with us.
const STAND_INS: [(&str, HandoverScenario); 4] = [
    ("is pending", |handover| stand_in::switch_while_pending(handover).boxed_local()),
    ("runs", |handover| stand_in::switch_while_running(handover).boxed_local()),
    ("has started a drain", |handover| stand_in::switch_in_drain(handover).boxed_local()),
    ("for a silent Node is pending", |handover| {
        stand_in::switch_in_silence(handover).boxed_local()
    }),
];

fn peer_checks(peer: &Path, record: Option<&Path>) -> Vec<InteropCheck> {
    let check = |name: String, sides: [Vendor; 2], scenario: HandoverScenario| {
        let folder = name.replace([',', '\''], "").replace(' ', "-");
        let (peer, record) = (peer.to_owned(), record.map(|it| it.join(folder)));
        let mut world = World::builder();
        if name.ends_with(SEPARATE_TARGET) {
            world = world.separate_target();
        }
        let run = async move {
            let handover = Handover::start(world, peer, record, sides).await?;
            let seen = scenario(&handover).await?;
            handover.world.finish().map(|()| seen)
        };
        InteropCheck { name, run: run.boxed_local() }
    };
    let mixed = MIXED.into_iter().flat_map(|(subject, scenario)| {
        Vendor::BOTH.map(|machines| {
            let sets = machines.other();
            let name = format!("machines by {machines} and sets by {sets}, {subject}");
            check(name, [machines, sets], scenario)
        })
    });
    let switches = SWITCHES.into_iter().flat_map(|(moment, scenario)| {
        Vendor::BOTH.map(|first| {
            let name = format!("{first} to {} and back, {moment}", first.other());
            check(name, [first; 2], scenario)
        })
    });
    let dry_run =
        check("a dry run beside upstream".to_owned(), [Vendor::Upstream; 2], |handover| {
            dry_run::beside_upstream(handover).boxed_local()
        });
    let stand_ins = STAND_INS.into_iter().map(|(state, scenario)| {
        let name = format!("us to upstream and back, while a stand-in {state}");
        check(name, [Vendor::Us; 2], scenario)
    });
    let name = "machines by us and sets by upstream, a silent Node gets no stand-in".to_owned();
    let unanswered = check(name, [Vendor::Us, Vendor::Upstream], |handover| {
        stand_in::ask_in_vain(handover).boxed_local()
    });
    // The longest check starts first.
    [unanswered]
        .into_iter()
        .chain(mixed)
        .chain(switches)
        .chain(stand_ins)
        .chain([retained::check(peer), dry_run])
        .collect()
}

pub(crate) fn find_peer(folder: &Path) -> Result<PathBuf> {
    find_controllers(folder, "--peer-bin lacks upstream's")
}

/// The absolute path of a folder that has both controllers.
pub(crate) fn find_controllers(folder: &Path, if_missing: &str) -> Result<PathBuf> {
    for controller in Binary::BOTH {
        find_program(&folder.join(controller.to_string()), if_missing)?;
    }
    Ok(std::path::absolute(folder)?)
}

fn find_program(path: &Path, if_missing: &str) -> Result<PathBuf> {
    let file = path.metadata().with_context(|| format!("{if_missing} {}", path.display()))?;
    let is_program = file.is_file() && file.permissions().mode() & 0o111 != 0;
    ensure!(is_program, "{} is not an executable file", path.display());
    Ok(std::path::absolute(path)?)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_missing_or_unusable_peer_is_named() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let problem = || find_peer(folder.path()).unwrap_err().to_string();
        for name in ["machine-controller", "machineset-controller"] {
            let path = folder.path().join(name);
            assert_eq!(problem(), format!("--peer-bin lacks upstream's {}", path.display()));
            fs::write(&path, "")?;
            assert_eq!(problem(), format!("{} is not an executable file", path.display()));
            fs::set_permissions(&path, fs::Permissions::from_mode(0o700))?;
        }
        assert_eq!(find_peer(folder.path())?, folder.path());
        Ok(())
    }
}
