//! The guide, followed from its first command to its last as a reader would.
//!
//! Only cargo is left out: `cargo xtask` is the program that it would build and start.

mod sample;
mod shell;

use std::collections::BTreeMap;
use std::fs;

use mcm_e2e::prelude::*;
use mcm_sim::cloud::CloudClient;
use mcm_sim::control_plane::read_config;
use mcm_sim::process::Signal;

use super::manual::{CodeBlock, code_blocks, docs};
use shell::ReaderShell;

const MOST_WORDS: usize = 6000;
const QUICK_START: &str = "quick-start.md";
/// It needs a seed and not the playground, so it has a test of its own.
const SWITCHING: &str = "switching.md";
/// How many of its VMs come and go depends on how soon the reader undoes the rollout.
const BAD_CLASS: &str = "workers-v3";

/// A heading, the VMs that its commands delete, and those that exist afterwards.
type SectionPromise = (&'static str, usize, usize);

const PROMISES: [(&str, &[SectionPromise]); 7] = [
    (QUICK_START, &[("Point a shell at it", 0, 0), ("Make a pool", 0, 3), ("Use it", 1, 3)]),
    (
        "upgrading.md",
        &[
            ("Roll with a canary", 3, 3),
            ("A bad image halts the rollout", 0, 3),
            ("Undo it", 0, 3),
            ("Roll only at night", 0, 3),
        ],
    ),
    (
        "replacing-a-node.md",
        &[
            ("With the successor first", 1, 3),
            ("At once", 1, 3),
            ("When the drain is blocked", 0, 4),
            ("Force it", 1, 3),
        ],
    ),
    (
        "keeping-a-failed-machine.md",
        &[
            ("Preserve one machine", 0, 3),
            ("Release it", 1, 3),
            ("Retain every failure of a pool", 0, 4),
            ("Release a retained machine", 1, 3),
        ],
    ),
    (
        "stopping-everything.md",
        &[("Suspend", 0, 3), ("See that nothing goes", 0, 3), ("Mend the cause, and go on", 0, 3)],
    ),
    ("why-did-it-go.md", &[("Lose a Node", 1, 3), ("Ask", 0, 3), ("Look further back", 0, 3)]),
    (
        "fleet.md",
        &[("See every pool", 0, 3), ("Find what is wrong", 0, 3), ("Try again now", 2, 3)],
    ),
];

fn pages() -> Result<BTreeMap<String, String>> {
    let read = |entry: std::io::Result<fs::DirEntry>| {
        let entry = entry?;
        Ok((entry.file_name().to_string_lossy().into_owned(), fs::read_to_string(entry.path())?))
    };
    fs::read_dir(docs().join("guide"))?.map(read).collect()
}

#[test]
fn the_guide_is_short_and_has_no_page_without_a_test() -> Result<()> {
    let pages = pages()?;
    let words: usize = pages.values().map(|text| text.split_whitespace().count()).sum();
    assert!(words < MOST_WORDS, "the guide has {words} words");
    let mut tested = Vec::from_iter(PROMISES.iter().map(|it| it.0).chain([SWITCHING]));
    tested.sort_unstable();
    assert_eq!(Vec::from_iter(pages.keys()), tested);
    for (page, text) in &pages {
        let blocks = code_blocks(text);
        let samples = blocks.iter().filter(|it| it.sample.is_some()).count();
        // The quick start also has its manifest.
        let counted = blocks.len() + samples + usize::from(page == QUICK_START);
        let fences = text.matches("```").count();
        assert_eq!(2 * counted, fences, "{page} has a block that is neither `sh` nor its output");
        // An interactive zsh takes `#` for an argument.
        let has_comment = |it: &&CodeBlock| it.commands.split_whitespace().any(|word| word == "#");
        assert_eq!(blocks.iter().find(has_comment), None, "{page}");
    }
    Ok(())
}

#[test]
fn the_quick_start_shows_the_manifest_that_it_applies() -> Result<()> {
    let example = fs::read_to_string(docs().join("../deploy/examples/machine-deployment.yaml"))?;
    let lines = example.split_inclusive('\n').filter(|it| !it.trim_start().starts_with('#'));
    let block = format!("```yaml\n{}```", String::from_iter(lines));
    assert!(pages()?[QUICK_START].contains(&block), "the page lacks\n{block}");
    Ok(())
}

#[tokio::test]
async fn every_command_of_the_guide_does_what_its_page_says() -> Result<()> {
    let mut pages: BTreeMap<_, _> =
        pages()?.into_iter().map(|(page, text)| (page, code_blocks(&text))).collect();
    let start = pages.get_mut(QUICK_START).unwrap().remove(0).commands;
    let shell = ReaderShell::new()?;
    let mut playground = shell.start(&start, "playground.log")?;
    let log = playground.log_path().to_owned();
    let env_file = shell.home().join("target/playground.env");
    playground
        .wait_until_ready(|| async { fs::read(&env_file).is_ok_and(|it| !it.is_empty()) })
        .await?;
    let early = shell.run("(source target/playground.env; kubectl config current-context)");
    let early = early.unwrap_or_else(|error| error.to_string());
    assert!(early.contains("not ready yet") || early == "local\n", "{early}");
    let is_ready = || async { fs::read_to_string(&log).is_ok_and(|it| it.contains("Ctrl-C")) };
    playground.wait_until_ready(is_ready).await?;
    let mut second = shell.start(&start, "second.log")?;
    assert!(!second.wait().await?.success());
    assert!(second.log()?.contains("is running already"), "{}", second.log()?);

    for (page, promises) in PROMISES {
        let sections =
            Vec::from_iter(pages[page].chunk_by(|one, next| one.heading == next.heading));
        let headings = Vec::from_iter(sections.iter().map(|blocks| blocks[0].heading.as_str()));
        assert_eq!(headings, Vec::from_iter(promises.iter().map(|it| it.0)), "{page}");
        for (blocks, promise) in sections.into_iter().zip(promises) {
            let followed = follow(&shell, blocks, promise).await;
            followed.with_context(|| format!("in {page}, under {:?}", promise.0))?;
        }
        assert_is_plain_pool(&shell).await.with_context(|| format!("after {page}"))?;
    }

    let folder = shell.variable("PLAYGROUND")?;
    playground.signal(Signal::INT)?;
    assert!(playground.wait().await?.success(), "{}", playground.log_tail());
    assert!(!fs::exists(folder)? && !fs::exists(env_file)?);
    Ok(())
}

/// A set's status counts a machine for up to a second after it has gone, which takes a reader no time.
async fn wait_for_counts(shell: &ReaderShell) -> Result<()> {
    let counts =
        "kubectl get machinesets -o jsonpath='{.items[*].status.replicas}' 2>/dev/null || true";
    let names = "kubectl get machines -o name 2>/dev/null || true";
    let started = Instant::now();
    loop {
        let counted: usize =
            shell.run(counts)?.split_whitespace().flat_map(str::parse::<usize>).sum();
        let machines = shell.run(names)?.split_whitespace().count();
        if counted <= machines {
            return Ok(());
        }
        ensure!(started.elapsed() < DEADLINE, "the sets count {counted} of {machines} machines");
        tokio::time::sleep(MOMENT).await;
    }
}

async fn follow(shell: &ReaderShell, blocks: &[CodeBlock], promise: &SectionPromise) -> Result<()> {
    // The first section is the one that tells the shell where the cloud is.
    let before = if cloud(shell).is_ok() { count_vms(shell).await?.0 } else { 0 };
    for block in blocks {
        let output = shell.run(&block.commands)?;
        let Some(sample) = &block.sample else { continue };
        // A reader is slower than a test, and looks again at a status that lags.
        let (looks, started) = (sample::closing_looks(&block.commands), Instant::now());
        let mut again = String::new();
        while let Some(line) = sample::missing_line(sample, &format!("{output}{again}")) {
            ensure!(
                !looks.is_empty() && started.elapsed() < DEADLINE,
                "{line:?} is not in the output of\n{}\n{output}\n{again}",
                block.commands
            );
            tokio::time::sleep(MOMENT).await;
            again = shell.run(&looks)?;
        }
    }
    wait_for_counts(shell).await?;
    let (deleted, existing) = count_vms(shell).await?;
    let deleted = deleted - before;
    ensure!((deleted, existing) == (promise.1, promise.2), "{deleted} VMs went, {existing} exist");
    Ok(())
}

fn cloud(shell: &ReaderShell) -> Result<CloudClient> {
    Ok(CloudClient::new(shell.variable("MCM_SIM_ENDPOINT")?.parse()?))
}

/// The good VMs that were deleted so far, and those that exist.
async fn count_vms(shell: &ReaderShell) -> Result<(usize, usize)> {
    let cloud = cloud(shell)?;
    let (mut calls, mut vms) = (cloud.calls().await?, cloud.vms().await?);
    calls.retain(|it| it.call == Rpc::Delete && it.outcome == RpcOutcome::Succeeded);
    calls.retain(|it| it.class != BAD_CLASS);
    vms.retain(|it| it.class != BAD_CLASS);
    Ok((calls.len(), vms.len()))
}

/// Each page leaves what the quick start has left, so any page can follow it.
async fn assert_is_plain_pool(shell: &ReaderShell) -> Result<()> {
    let config = read_config(shell.variable("KUBECONFIG")?.as_ref()).await?;
    let (client, all) = (kube::Client::try_from(config)?, ListParams::default());
    let pools = Api::<MachineDeployment>::all(client.clone()).list(&all).await?.items;
    let [pool] = &pools[..] else { anyhow::bail!("{pools:?}") };
    let setting = pool.annotations().keys().find(|key| key.contains("machine.sapcloud.io/"));
    ensure!(setting.is_none(), "the pool has {setting:?}");
    let machines = Api::<Machine>::all(client.clone()).list(&all).await?.items;
    let phases = Vec::from_iter(machines.iter().map(Machine::phase));
    ensure!(phases == [&Phase::Running; 3], "{phases:?}");
    ensure!(Api::<PodDisruptionBudget>::all(client).list(&all).await?.items.is_empty());
    let cloud = cloud(shell)?;
    ensure!(cloud.faults().await?.is_empty() && cloud.vms().await?.len() == 3);
    Ok(())
}
