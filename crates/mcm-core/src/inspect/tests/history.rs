//! `history`, and `explain` of a name that is gone.

use k8s_openapi::ByteString;

use super::*;
use crate::domain::history::SECRET_TYPE;

fn stored(entries: &[Value]) -> Object {
    let lines = String::from_iter(entries.iter().map(|it| format!("{it}\n")));
    let secret = json!({
        "metadata": {"name": crate::HISTORY_SECRET}, "type": SECRET_TYPE,
        "data": {"old": ByteString(lines.into_bytes())},
    });
    Object::decode(Kind::Secret, &secret.to_string()).unwrap()
}

fn entry(machine: &str, year: u32, node: &str) -> Value {
    json!({
        "time": format!("{year}-01-01T00:00:00Z"), "machine": machine, "uid": machine, "node": node,
        "providerID": format!("aws:///zone/i-{machine}"), "reason": "Unhealthy", "detail": "a\0b",
    })
}

#[test]
fn a_name_finds_its_machines_newest_first_with_those_that_are_going() {
    let (mut harness, [going, _]) = pool(json!({}));
    harness.delete(Kind::Machine, &going);
    let stored =
        stored(&[entry("a", 2020, "ip-1"), entry("b", 2021, "ip-1"), entry("c", 2019, "")]);
    for (name, want) in [
        (None, vec![going.as_str(), "b", "a", "c"]),
        (Some((None, POOL)), vec![&going]),
        (Some((None, "old")), vec!["b", "a", "c"]),
        (Some((None, "IP-1")), vec!["b", "a"]),
        (Some((Some(Kind::Node), "ip-1")), vec!["b", "a"]),
        (Some((Some(Kind::Machine), "ip-1")), vec![]),
        (Some((None, "aws:///zone/i-a")), vec!["a"]),
        (Some((None, "i-c")), vec!["c"]),
        (Some((None, "")), vec![]),
    ] {
        let rows = snapshot(&harness).history(Some(&stored), name);
        assert_eq!(Vec::from_iter(rows.iter().map(|it| &it.entry.machine)), want, "{name:?}");
        assert!(rows.iter().all(|it| it.terminating == (it.entry.machine == going)));
    }
}

#[test]
fn a_gone_name_is_explained_by_its_latest_machine() {
    let (harness, _) = pool(json!({}));
    let stored = stored(&[entry("a", 2020, "ip-1"), entry("b", 2021, "ip-1")]);
    let explain = |name| {
        Explanation::of_gone(name, &snapshot(&harness).history(Some(&stored), Some((None, name))))
    };
    let of_node = explain("ip-1").unwrap();
    assert_eq!((&*of_node.name, of_node.reason, of_node.earlier.len()), ("b", "Gone", 1));
    let want = "Machine b was deleted at 2021-01-01T00:00:00Z. Reason: Unhealthy: a\\u0000b. Its \
                pool was old. Its Node was ip-1. Its provider ID was aws:///zone/i-b";
    assert_eq!(of_node.state, want);
    assert_eq!(explain("old").unwrap().kind, "MachineDeployment");
    assert_eq!(explain("other"), None);
}

#[test]
fn a_name_like_that_of_a_gone_machine_suggests_no_living_one() {
    let (harness, [name, _]) = pool(json!({}));
    let sibling = format!("{}aaa", &name[..name.len() - 3]);
    let of_earlier_set = format!("{POOL}-aaa{}", &name[POOL.len() + 4..]);
    for gone in [format!("node-{sibling}"), sibling, of_earlier_set] {
        assert_eq!(snapshot(&harness).explain(None, &gone).unwrap_err().nearest, None, "{gone}");
    }
}
