//! What is said of one machine, and whether the machine controller then keeps to it.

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

/// The cloud has no room for the class `full`, and refuses to delete the class `sticky`.
fn harness() -> Harness {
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

fn add(harness: &mut Harness, name: &str, class: &str) {
    let spec = json!({"class": {"kind": "MachineClass", "name": class}});
    harness.apply(
        Kind::Machine,
        name,
        json!({"metadata": {"labels": {"name": POOL}}, "spec": spec}),
    );
    harness.run_until_idle();
}

fn set_ready(harness: &mut Harness, name: &str, status: &str) {
    let ready =
        json!({"type": "Ready", "status": status, "lastTransitionTime": stamp(harness.now)});
    let spec = json!({"providerID": format!("cloud:///{name}")});
    harness.apply(Kind::Node, name, json!({"spec": spec, "status": {"conditions": [ready]}}));
    harness.run_until_idle();
}

fn run(harness: &mut Harness, name: &str) {
    add(harness, name, "small");
    set_ready(harness, name, "True");
}

fn delete_with(harness: &mut Harness, changes: Value) {
    run(harness, "m");
    harness.apply(Kind::Machine, "m", changes);
    harness.delete(Kind::Machine, "m");
}

fn guard_pod(harness: &mut Harness) {
    harness.apply(Kind::Pod, "db", json!({"spec": {"nodeName": "m", "containers": []}}));
    harness.refused.push(("evict".to_owned(), Cause::TooManyRequests));
}

fn hook(prefix: &str) -> Value {
    annotations(&format!("{prefix}backup"), "etcd")
}

fn explain(harness: &Harness, sees_nodes: bool) -> Option<Explanation> {
    let mut observed = observe(harness);
    observed.machine_lease = lease(&settings(), harness.now);
    observed.lists.retain(|(kind, _)| sees_nodes || *kind != Kind::Node);
    Snapshot::new(observed, harness.now).explain(None, "m").ok()
}

struct Case {
    reason: &'static str,
    arrange: fn(&mut Harness),
    mentions: &'static [&'static str],
    /// The timeout, and the reason once it has ended. `None` is a situation that lasts.
    ending: Option<(&'static str, &'static str)>,
}

const GONE: &str = "gone";

const CASES: &[Case] = &[
    Case {
        reason: "Running",
        arrange: |it| run(it, "m"),
        mentions: &["no set owns it"],
        ending: None,
    },
    Case {
        reason: "Joining",
        arrange: |it| add(it, "m", "small"),
        mentions: &["Node m to register"],
        ending: Some(("creation deadline", "Failed")),
    },
    Case {
        reason: "ResourceExhausted",
        arrange: |it| add(it, "m", "full"),
        mentions: &["no cores", "about every 2m0s", "Raise the quota"],
        ending: Some(("creation deadline", "Failed")),
    },
    Case {
        reason: "ClassMissing",
        arrange: |it| add(it, "m", "typo"),
        mentions: &["typo", "kubectl get machineclasses"],
        ending: Some(("creation deadline", "Failed")),
    },
    Case {
        reason: "Unhealthy",
        arrange: |it| {
            run(it, "m");
            set_ready(it, "m", "False");
        },
        mentions: &["Ready=False"],
        ending: Some(("health timeout", "Failed")),
    },
    Case {
        reason: "NodeUnknown",
        arrange: |it| {
            run(it, "m");
            set_ready(it, "m", "False");
            it.apply(Kind::Machine, "m", json!({"metadata": {"labels": {label::NODE: null}}}));
            it.erase(Kind::Node, "m");
        },
        mentions: &["not judged"],
        ending: None,
    },
    Case {
        reason: "ReplacementWaiting",
        arrange: |it| {
            for name in ["first", "m"] {
                run(it, name);
                set_ready(it, name, "False");
                it.advance(minutes(3));
            }
        },
        mentions: &["first is not running"],
        ending: None,
    },
    Case {
        reason: "OutageSuspected",
        arrange: |it| {
            ["k", "l", "m"].iter().for_each(|name| run(it, name));
            ["k", "l", "m"].iter().for_each(|name| set_ready(it, name, "Unknown"));
        },
        mentions: &["a whole new health timeout", "Check the network"],
        ending: None,
    },
    Case {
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
    Case {
        reason: "Preserved",
        arrange: |it| {
            run(it, "m");
            it.apply(Kind::Node, "m", annotations(PRESERVE, "now"));
        },
        mentions: &["an ordinary one again"],
        ending: Some(("preservation", "Running")),
    },
    Case {
        reason: "DrainBlocked",
        arrange: |it| {
            guard_pod(it);
            delete_with(it, json!({}));
        },
        mentions: &["pod default/db", "refused 360 times", "force-deletion=True"],
        ending: Some(("drain timeout", GONE)),
    },
    Case {
        reason: "DrainBlocked",
        arrange: |it| {
            guard_pod(it);
            delete_with(it, json!({}));
            set_ready(it, "m", "True");
            it.apply(Kind::Machine, "m", json!({"spec": {"drainTimeout": "13m"}}));
        },
        mentions: &["2030-01-01T00:13:00Z"],
        ending: Some(("drain timeout", GONE)),
    },
    Case {
        reason: "DrainBlocked",
        arrange: |it| {
            guard_pod(it);
            run(it, "m");
            set_ready(it, "m", "False");
            it.delete(Kind::Machine, "m");
        },
        mentions: &["regardless of disruption budgets"],
        ending: Some(("wait for a dead Node", GONE)),
    },
    Case {
        reason: "Hook",
        arrange: |it| delete_with(it, hook(PRE_DRAIN_HOOK_PREFIX)),
        mentions: &["before the Node is drained", "backup=etcd", "/backup-"],
        ending: None,
    },
    Case {
        reason: "Hook",
        arrange: |it| delete_with(it, hook(PRE_TERMINATE_HOOK_PREFIX)),
        mentions: &["before the VM is deleted"],
        ending: None,
    },
    Case {
        reason: "DeleteFailed",
        arrange: |it| delete_with(it, json!({"spec": {"class": {"name": "sticky"}}})),
        mentions: &["locked"],
        ending: None,
    },
    Case {
        reason: "ClassMissing",
        arrange: |it| delete_with(it, json!({"spec": {"class": {"name": "lost"}}})),
        mentions: &["needed to delete the VM"],
        ending: None,
    },
    Case {
        reason: "DeleteBlocked",
        arrange: |it| {
            delete_with(it, json!({}));
            it.erase(Kind::Secret, "cloud");
        },
        mentions: &["Secret"],
        ending: None,
    },
    Case {
        reason: "ForeignFinalizer",
        arrange: |it| {
            delete_with(
                it,
                json!({"metadata": {"finalizers": [finalizer::MANAGER, "a.example/b"]}}),
            );
        },
        mentions: &["a.example/b"],
        ending: None,
    },
];

#[test]
fn the_controller_does_what_was_said_at_the_second_that_was_said() {
    for (number, case) in CASES.iter().enumerate() {
        let mut harness = harness();
        (case.arrange)(&mut harness);
        harness.advance(seconds(5));
        let answer = explain(&harness, true).unwrap();
        assert_eq!(answer.reason, case.reason, "{number}: {answer:#?}");
        case.mentions.iter().for_each(|words| assert_mentions(&answer, words));
        let timeouts = Vec::from_iter(answer.timeouts.iter().map(|timeout| timeout.name));
        assert_eq!(timeouts, Vec::from_iter(case.ending.map(|(name, _)| name)), "{number}");

        let blind = explain(&harness, false).unwrap();
        assert_eq!((blind.reason, &blind.timeouts), (answer.reason, &answer.timeouts), "{number}");

        let reason =
            |harness: &Harness| explain(harness, true).map_or(GONE, |answer| answer.reason);
        let ends =
            answer.timeouts.first().map_or(harness.now + minutes(180), |timeout| timeout.ends);
        harness.advance(ends.duration_since(harness.now) - seconds(1));
        assert_eq!(reason(&harness), case.reason, "{number}: just before");
        harness.advance(seconds(1));
        assert_eq!(reason(&harness), case.ending.map_or(case.reason, |(_, then)| then), "{number}");
    }
}

#[test]
fn a_hook_that_has_gone_is_not_blamed_for_the_drain() {
    let mut harness = harness();
    harness.apply(Kind::Pod, "db", json!({"spec": {"nodeName": "m", "containers": []}}));
    delete_with(&mut harness, hook(PRE_DRAIN_HOOK_PREFIX));
    harness.run_until_idle();
    harness.apply(Kind::Machine, "m", json!({"metadata": {"annotations": null}}));
    let answer = explain(&harness, true).unwrap();
    assert_eq!((answer.reason, answer.is_problem), ("Draining", false));
}
