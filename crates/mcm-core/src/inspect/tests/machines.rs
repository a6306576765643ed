//! Explanations of a machine, compared with what the machine controller does next.

use mcm_api::keys::annotation::{PRE_DRAIN_HOOK_PREFIX, PRE_TERMINATE_HOOK_PREFIX, PRESERVE};
use mcm_provider::{Code, DriverError, Vm, VmDeleted};

use super::*;
use crate::object::time::minutes;
use crate::{Call, CallReply, Cause};

/// None of these timeouts is the default.
fn settings() -> MachineSettings {
    MachineSettings {
        creation_timeout: minutes(7),
        health_timeout: minutes(3),
        drain_timeout: minutes(11),
        preserve_timeout: minutes(40),
        resource_exhausted_retry: minutes(2),
        ..MachineSettings::default()
    }
}

/// The cloud has no capacity for the class `full`, and refuses to delete the class `sticky`.
pub(super) fn harness() -> Harness {
    let mut harness = Harness::new(|| Engine::for_machines(NAMESPACE, settings()));
    harness.cloud = Box::new(|call| {
        let Some(machine) = call.machine() else {
            return Some(Ok(CallReply::Listed(Default::default())));
        };
        let name = machine.name();
        Some(match (call, machine.spec.class.name.as_str()) {
            (Call::CreateMachine(_), "full") => {
                Err(DriverError::new(Code::ResourceExhausted, "no cores"))
            }
            (Call::DeleteMachine(_), "sticky") => Err(DriverError::new(Code::Internal, "locked")),
            (Call::DeleteMachine(_), _) => Ok(CallReply::Deleted(VmDeleted::default())),
            (Call::GetMachineStatus(_), _) if machine.spec.provider_id.is_empty() => {
                Err(DriverError::new(Code::NotFound, "no such VM"))
            }
            _ => Ok(CallReply::Vm(Vm::new(format!("cloud:///{name}"), name))),
        })
    });
    harness.apply(Kind::Secret, "cloud", json!({"data": {"userData": "am9pbg=="}}));
    for class in ["small", "full", "sticky"] {
        let secret = json!({"name": "cloud", "namespace": NAMESPACE});
        harness.apply(Kind::MachineClass, class, json!({"providerSpec": {}, "secretRef": secret}));
    }
    harness
}

pub(super) fn add(harness: &mut Harness, name: &str, class: &str) {
    let spec = json!({"class": {"kind": "MachineClass", "name": class}});
    let machine = json!({"metadata": {"labels": {"name": POOL}}, "spec": spec});
    harness.apply(Kind::Machine, name, machine);
    harness.run_until_idle();
}

pub(super) fn set_ready(harness: &mut Harness, name: &str, status: &str) {
    let ready =
        json!({"type": "Ready", "status": status, "lastTransitionTime": stamp(harness.now)});
    let spec = json!({"providerID": format!("cloud:///{name}")});
    harness.apply(Kind::Node, name, json!({"spec": spec, "status": {"conditions": [ready]}}));
    harness.run_until_idle();
}

pub(super) fn run(harness: &mut Harness, name: &str) {
    add(harness, name, "small");
    set_ready(harness, name, "True");
}

fn run_unhealthy(harness: &mut Harness, name: &str) {
    run(harness, name);
    set_ready(harness, name, "False");
}

pub(super) fn delete_with(harness: &mut Harness, changes: Value) {
    run(harness, "m");
    harness.apply(Kind::Machine, "m", changes);
    harness.delete(Kind::Machine, "m");
}

fn add_unevictable_pod(harness: &mut Harness) {
    harness.apply(Kind::Pod, "db", json!({"spec": {"nodeName": "m", "containers": []}}));
    harness.refused.push(("evict".to_owned(), Cause::TooManyRequests));
}

pub(super) fn hook(prefix: &str) -> Value {
    annotations(&format!("{prefix}backup"), "etcd")
}

pub(super) fn explain_m(harness: &Harness, has_nodes: bool) -> Option<Explanation> {
    let mut input = list_all(harness);
    input.machine_lease = lease(&settings(), harness.now);
    input.lists.retain(|(kind, _)| has_nodes || *kind != Kind::Node);
    Snapshot::new(input, harness.now).explain(None, "m").ok()
}

pub(super) struct MachineCase {
    reason: &'static str,
    pub(super) arrange: fn(&mut Harness),
    mentions: &'static [&'static str],
    /// The timeout's name, and the reason after it expires. `None` if no timeout runs.
    ending: Option<(&'static str, &'static str)>,
}

const GONE: &str = "gone";

pub(super) const CASES: &[MachineCase] = &[
    MachineCase {
        reason: "Running",
        arrange: |it| run(it, "m"),
        mentions: &["no set owns it"],
        ending: None,
    },
    MachineCase {
        reason: "Joining",
        arrange: |it| add(it, "m", "small"),
        mentions: &["Node m to register", "<<BOOTSTRAP_TOKEN>>", "system:node-bootstrapper"],
        ending: Some(("creation deadline", "Failed")),
    },
    MachineCase {
        reason: "ResourceExhausted",
        arrange: |it| add(it, "m", "full"),
        mentions: &["no cores", "about every 2m0s", "Raise the quota"],
        ending: Some(("creation deadline", "Failed")),
    },
    MachineCase {
        reason: "ClassMissing",
        arrange: |it| add(it, "m", "typo"),
        mentions: &["typo", "kubectl get machineclasses"],
        ending: Some(("creation deadline", "Failed")),
    },
    MachineCase {
        reason: "Unhealthy",
        arrange: |it| run_unhealthy(it, "m"),
        mentions: &["Ready=False"],
        ending: Some(("health timeout", "Failed")),
    },
    MachineCase {
        reason: "NodeUnknown",
        arrange: |it| {
            run_unhealthy(it, "m");
            it.apply(Kind::Machine, "m", json!({"metadata": {"labels": {label::NODE: null}}}));
            it.erase(Kind::Node, "m");
        },
        mentions: &["not checked"],
        ending: None,
    },
    MachineCase {
        reason: "ReplacementWaiting",
        arrange: |it| {
            for name in ["first", "m"] {
                run_unhealthy(it, name);
                it.advance(minutes(3));
            }
        },
        mentions: &["first is not running"],
        ending: None,
    },
    MachineCase {
        reason: "OutageSuspected",
        arrange: |it| {
            ["k", "l", "m"].iter().for_each(|name| run(it, name));
            ["k", "l", "m"].iter().for_each(|name| set_ready(it, name, "Unknown"));
        },
        mentions: &["a whole new health timeout", "Check the network"],
        ending: None,
    },
    MachineCase {
        reason: "Preserved",
        arrange: |it| {
            run(it, "m");
            it.apply(Kind::Machine, "m", annotations(PRESERVE, "when-failed"));
            set_ready(it, "m", "False");
            it.advance(minutes(3));
        },
        mentions: &["Failed and preserved", "kubectl mcm release m"],
        ending: Some(("preservation", "Failed")),
    },
    MachineCase {
        reason: "Preserved",
        arrange: |it| {
            run(it, "m");
            it.apply(Kind::Node, "m", annotations(PRESERVE, "now"));
        },
        mentions: &["no longer preserved"],
        ending: Some(("preservation", "Running")),
    },
    MachineCase {
        reason: "DrainBlocked",
        arrange: |it| {
            add_unevictable_pod(it);
            delete_with(it, json!({}));
        },
        mentions: &["pod default/db", "refused 360 times", "kubectl mcm replace --force machine/m"],
        ending: Some(("drain timeout", GONE)),
    },
    MachineCase {
        reason: "DrainBlocked",
        arrange: |it| {
            add_unevictable_pod(it);
            delete_with(it, json!({}));
            set_ready(it, "m", "True");
            it.apply(Kind::Machine, "m", json!({"spec": {"drainTimeout": "13m"}}));
        },
        mentions: &["2030-01-01T00:13:00Z"],
        ending: Some(("drain timeout", GONE)),
    },
    MachineCase {
        reason: "DrainBlocked",
        arrange: |it| {
            add_unevictable_pod(it);
            run_unhealthy(it, "m");
            it.delete(Kind::Machine, "m");
        },
        mentions: &["regardless of disruption budgets"],
        ending: Some(("wait for a dead Node", GONE)),
    },
    MachineCase {
        reason: "Hook",
        arrange: |it| delete_with(it, hook(PRE_DRAIN_HOOK_PREFIX)),
        mentions: &["before the Node is drained", "backup=etcd", "/backup-"],
        ending: None,
    },
    MachineCase {
        reason: "Hook",
        arrange: |it| delete_with(it, hook(PRE_TERMINATE_HOOK_PREFIX)),
        mentions: &["before the VM is deleted"],
        ending: None,
    },
    MachineCase {
        reason: "DeleteFailed",
        arrange: |it| delete_with(it, json!({"spec": {"class": {"name": "sticky"}}})),
        mentions: &["locked"],
        ending: None,
    },
    MachineCase {
        reason: "ClassMissing",
        arrange: |it| delete_with(it, json!({"spec": {"class": {"name": "lost"}}})),
        mentions: &["needed to delete the VM"],
        ending: None,
    },
    MachineCase {
        reason: "DeleteBlocked",
        arrange: |it| {
            delete_with(it, json!({}));
            it.erase(Kind::Secret, "cloud");
        },
        mentions: &["Secret"],
        ending: None,
    },
    MachineCase {
        reason: "ForeignFinalizer",
        arrange: |it| {
            let finalizers = [finalizer::MANAGER, "a.example/b"];
            delete_with(it, json!({"metadata": {"finalizers": finalizers}}));
        },
        mentions: &["a.example/b"],
        ending: None,
    },
];

#[test]
fn the_controller_acts_as_explained_exactly_when_the_timeout_expires() {
    for (number, case) in CASES.iter().enumerate() {
        let mut harness = harness();
        (case.arrange)(&mut harness);
        harness.advance(seconds(5));
        let explanation = explain_m(&harness, true).unwrap();
        assert_eq!(explanation.reason, case.reason, "{number}: {explanation:#?}");
        case.mentions.iter().for_each(|words| assert_mentions(&explanation, words));
        let timeouts = Vec::from_iter(explanation.timeouts.iter().map(|timeout| timeout.name));
        assert_eq!(timeouts, Vec::from_iter(case.ending.map(|(name, _)| name)), "{number}");

        let without_nodes = explain_m(&harness, false).unwrap();
        assert_eq!(without_nodes.reason, explanation.reason, "{number}");
        assert_eq!(without_nodes.timeouts, explanation.timeouts, "{number}");

        let reason = |harness: &Harness| {
            explain_m(harness, true).map_or(GONE, |explanation| explanation.reason)
        };
        let ends =
            explanation.timeouts.first().map_or(harness.now + minutes(180), |timeout| timeout.ends);
        harness.advance(ends.duration_since(harness.now) - seconds(1));
        assert_eq!(reason(&harness), case.reason, "{number}: just before");
        harness.advance(seconds(1));
        assert_eq!(reason(&harness), case.ending.map_or(case.reason, |(_, then)| then), "{number}");
    }
}

#[test]
fn a_removed_hook_is_not_reported_as_blocking_the_drain() {
    let mut harness = harness();
    harness.apply(Kind::Pod, "db", json!({"spec": {"nodeName": "m", "containers": []}}));
    delete_with(&mut harness, hook(PRE_DRAIN_HOOK_PREFIX));
    harness.run_until_idle();
    harness.apply(Kind::Machine, "m", json!({"metadata": {"annotations": null}}));
    let explanation = explain_m(&harness, true).unwrap();
    assert_eq!((explanation.reason, explanation.is_problem), ("Draining", false));
}

#[test]
fn a_wait_for_the_driver_is_explained_and_is_no_problem() {
    let throttled = || Some(Err(DriverError::new(Code::Internal, "too many requests")));
    for (reason, answer) in [("Throttled", throttled()), ("Queued", None)] {
        let mut harness = harness();
        let one_call = MachineSettings { max_concurrent_driver_calls: 1, ..settings() };
        harness.engine = Engine::for_machines(NAMESPACE, one_call);
        let old = ["first", "m"];
        old.iter().for_each(|name| run(&mut harness, name));
        harness.cloud = Box::new(move |_| answer.clone());
        for name in &old {
            harness.delete(Kind::Machine, name);
            harness.run_until_idle();
        }
        add(&mut harness, "new", "small");
        harness.advance(seconds(40));
        for name in ["m", "new"] {
            let explanation = explain(&harness, name);
            assert_eq!((explanation.reason, explanation.is_problem), (reason, false), "{name}");
        }
    }
}
