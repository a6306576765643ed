use jiff::SignedDuration;
use mcm_core::{MachineSettings, SetSettings};

use super::*;

fn read<Controller: ControllerFlags>(line: &str) -> Result<CommandLine<Controller>, EarlyExit> {
    parse(Command::new("program").version("1.2"), line.split_whitespace().map(OsString::from), [])
}

fn usage_error<Controller: ControllerFlags>(line: &str) -> String {
    match read::<Controller>(line).err() {
        Some(EarlyExit::UsageError(text)) => text,
        other => panic!("{line} gives {other:?}"),
    }
}

#[test]
fn the_defaults_are_those_of_the_settings() {
    let (machines, sets) = (read::<MachineFlags>("").unwrap(), read::<SetFlags>("").unwrap());
    assert_eq!(machines.controller.into_settings(true), MachineSettings::default());
    assert_eq!(sets.controller.into_settings(true), SetSettings::default());
    let serving = |flags: &ProcessFlags| (flags.listen_address().port(), flags.workers());
    assert_eq!((serving(&machines.process), serving(&sets.process)), ((10259, 50), (10258, 10)));
    assert!(sets.process.election().is_some());
}

#[test]
fn flags_are_written_as_in_go() {
    let line = "--machine_creation_timeout -1s --port=1 --port 2 --leader-elect=false -v 4 \
                --node-conditions --a_b --machine-drain-timeout=1h30m --target-kubeconfig=a_b=c";
    let CommandLine { process, controller, .. } = read::<MachineFlags>(line).unwrap();
    let settings = controller.into_settings(true);
    assert_eq!(settings.creation_timeout, SignedDuration::from_secs(-1));
    assert_eq!(settings.drain_timeout, SignedDuration::from_mins(90));
    assert_eq!((&*settings.node_conditions, &*process.target_kubeconfig), ("--a_b", "a_b=c"));
    assert_eq!((process.listen_address().port(), process.verbosity), (2, 4));
    assert!(process.election().is_none());

    for line in ["-v3", "-v=3", "--v=3", "--v 3", "--leader-elect --v=1 -v 3"] {
        assert_eq!(read::<SetFlags>(line).unwrap().process.verbosity, 3, "{line}");
    }
    let holds = |value: &str| {
        let line = format!("--autoscaler-scaledown-annotation-during-rollout{value}");
        read::<SetFlags>(&line).unwrap().controller.into_settings(true).hold_nodes_during_rollout
    };
    assert_eq!(["", "=1", "=False", "=f"].map(holds), [true, true, false, false]);
}

#[test]
fn the_reclaim_policy_has_two_spellings_that_must_agree() {
    let policy =
        |line| read::<SetFlags>(line).unwrap().controller.into_settings(true).reclaim_policy;
    for line in ["--machine-reclaim-policy=Retain", "--machine-delete-policy Orphan"] {
        assert_eq!(policy(line), mcm_core::ReclaimPolicy::Retain, "{line}");
    }
    for (line, want) in [
        ("--machine-reclaim-policy=retain", "Delete and Retain"),
        ("--machine-reclaim-policy=Retain --machine-delete-policy=Delete", "contradicts"),
        ("--max-retained-machines=-1", "--max-retained-machines"),
    ] {
        assert!(usage_error::<SetFlags>(line).contains(want), "{line}");
    }
}

#[test]
fn flags_without_effect_are_accepted_and_hidden() {
    let line = "--cloud-provider=aws --kube-api-content-type=application/json --profiling \
                --contention-profiling --controller-start-interval=1s --min-resync-period=1h \
                --vmodule=a=1 --log-flush-frequency=1s --leader-elect-resource-lock=leases";
    assert!(read::<SetFlags>(line).is_ok() && read::<MachineFlags>(line).is_ok());
    let Some(EarlyExit::Output(help)) = read::<SetFlags>("--help").err() else { panic!("no help") };
    assert!(help.contains("--safety-up"));
    for flag in line.split_whitespace().filter_map(|flag| flag.split('=').next()) {
        assert!(!help.contains(flag), "{flag}");
    }
    assert_eq!(
        read::<SetFlags>("--version").err(),
        Some(EarlyExit::Output("program 1.2\n".into()))
    );
}

#[test]
fn an_unreadable_flag_is_named_in_one_line() {
    for (line, want) in [
        ("--namespce=a", "--namespace"),
        ("--machine-safety-overshooting-period=60", "not a duration"),
        ("--address=localhost", "--address"),
        ("--leader-elect=maybe", "use true or false"),
        ("--log-format=xml", "klog, json, pretty"),
        ("--port", "--port"),
        ("stray", "stray"),
    ] {
        let text = usage_error::<SetFlags>(line);
        assert!(text.contains(want) && !text.contains('\n'), "{line}: {text}");
    }
}

#[test]
fn all_failed_checks_are_reported_together() {
    let wrong = [
        "--port=65536",
        "--concurrent-syncs=0",
        "--kube-api-qps=NaN",
        "--kube-api-burst=-1",
        "--kube-api-content-type=a/",
        "--namespace=a/b",
        "--contention-profiling",
        "--control-kubeconfig=",
        "--leader-elect-lease-duration=2s",
        "--leader-elect-renew-deadline=2s",
        "--leader-elect-resource-lock=endpoints",
        "--machine-max-evict-retries=-1",
        "--machine-pv-eviction-concurrency=0",
        "--machine-safety-apiserver-statuscheck-period=1s",
        "--driver-timeout=-1s",
    ];
    let text =
        usage_error::<MachineFlags>(&format!("--target-kubeconfig=none {}", wrong.join(" ")));
    let mut named: Vec<_> = text.split("; ").filter_map(|part| part.split(' ').next()).collect();
    let mut want: Vec<_> = wrong.iter().filter_map(|flag| flag.split('=').next()).collect();
    named.sort_unstable();
    want.sort_unstable();
    assert_eq!(named, want);
}

#[test]
fn a_timed_dry_run_is_a_dry_run_whatever_else_is_given() {
    let flags = read::<SetFlags>("--dry-run-for=1m --dry-run=false").unwrap().process;
    assert!(flags.is_dry_run() && flags.election().is_none());
    assert_eq!(usage_error::<SetFlags>("--dry-run-for=0"), "--dry-run-for must be above 0");
}

#[test]
fn the_autoscaler_is_served_with_certificates_or_on_loopback() {
    let tls = "--autoscaler-tls-cert=c --autoscaler-tls-key=k --autoscaler-client-ca=a";
    let plain = "--autoscaler-insecure";
    for (address, rest, want) in [
        (":8086", tls, "0.0.0.0:8086"),
        ("[::]:8086", tls, "[::]:8086"),
        ("localhost:1", plain, "127.0.0.1:1"),
        ("[::1]:1", plain, "[::1]:1"),
    ] {
        let line = format!("--autoscaler-address={address} {rest} --autoscaler-error-grace=3s");
        let flags = read::<SetFlags>(&line).unwrap().controller;
        let endpoint = flags.autoscaler.endpoint().unwrap();
        assert_eq!((&*endpoint.address.to_string(), endpoint.tls.is_some()), (want, rest == tls));
        let timeouts = flags.into_settings(true).autoscaler.unwrap();
        assert_eq!((timeouts.error_grace.as_secs(), timeouts.join_timeout.as_mins()), (3, 10));
    }
    assert_eq!(read::<SetFlags>("").unwrap().controller.autoscaler.endpoint(), None);
    assert!(usage_error::<SetFlags>(tls).contains("needs --autoscaler-address"));

    for (address, rest, want) in [
        ("127.0.0.1:1", "", "--autoscaler-tls-cert is needed"),
        (":1", "--autoscaler-tls-cert=c --autoscaler-tls-key=k", "-client-ca is needed"),
        (":1", plain, "needs a loopback address"),
        ("127.0.0.1:1", &format!("{tls} {plain}"), "contradicts --autoscaler-insecure"),
        (":0", tls, "needs a port"),
        (":10258", tls, "another port than --port"),
        ("8086", tls, "an IP address and a port"),
        (":1", &format!("{tls} --dry-run"), "contradicts --dry-run"),
        (":1", &format!("{tls} --target-kubeconfig=none"), "needs a target cluster"),
        (":1", &format!("{tls} --autoscaler-error-grace=-1s"), "must not be negative"),
    ] {
        let text = usage_error::<SetFlags>(&format!("--autoscaler-address={address} {rest}"));
        assert!(text.contains(want), "{address} {rest}: {text}");
    }
}

#[test]
fn a_token_group_is_one_that_the_api_server_accepts() {
    let with = |list: &str| {
        let flag = format!("--bootstrap-token-auth-extra-groups={list}");
        let line = parse::<MachineFlags>(Command::new("program"), [flag.into()], []);
        line.map(|line| line.controller.into_settings(true).token_extra_groups)
    };
    let kubeadm = "system:bootstrappers:kubeadm:default-node-token";
    let tidy = format!("{kubeadm},system:bootstrappers:a");
    assert_eq!(with(&format!("{kubeadm}, system:bootstrappers:a,")), Ok(tidy));
    assert_eq!(with(""), Ok(String::new()));
    for (list, want) in [
        ("workers", "must start with system:bootstrappers:"),
        ("system:bootstrappers", "must start with system:bootstrappers:"),
        ("system:bootstrappers:a,system:nodes", "\"system:nodes\" must start"),
        ("system:bootstrappers:", "needs 1 to 256"),
        ("system:bootstrappers:Workers", "lower-case"),
        ("system:bootstrappers:a-", "at the end"),
    ] {
        let error = with(list).unwrap_err();
        assert!(matches!(&error, EarlyExit::UsageError(it) if it.contains(want)), "{error:?}");
    }
}
