use super::*;

/// The machine that a name leads to, or a word for the error.
fn found(snapshot: &Snapshot, kind: Option<Kind>, name: &str) -> String {
    match snapshot.find_machine(kind, name) {
        Ok(machine) => machine.to_owned(),
        Err(NameError::NotFound(_)) => "absent".to_owned(),
        Err(NameError::Unclear(_)) => "unclear".to_owned(),
    }
}

fn without_nodes(harness: &Harness, relabelled: &[&str]) -> Snapshot {
    let mut input = list_all(harness);
    input.lists.retain(|(kind, _)| *kind != Kind::Node);
    input.relabelled = relabelled.iter().map(|name| (*name).to_owned()).collect();
    Snapshot::new(input, harness.now)
}

fn label_with_node(harness: &mut Harness, machine: &str, node: &str) {
    harness.apply(Kind::Machine, machine, json!({"metadata": {"labels": {label::NODE: node}}}));
}

#[test]
fn the_name_of_a_node_leads_to_its_machine_with_or_without_the_nodes() {
    let (harness, [first, _]) = pool(json!({}));
    let node = format!("node-{first}");
    for snapshot in [snapshot(&harness), without_nodes(&harness, &[])] {
        for (kind, name, want) in [
            (None, &*first, &*first),
            (None, &node, &first),
            (Some(Kind::Node), &node, &first),
            (Some(Kind::Node), &first, "absent"),
            (Some(Kind::Machine), &node, "absent"),
            (None, POOL, "absent"),
        ] {
            assert_eq!(found(&snapshot, kind, name), want, "{kind:?} {name}");
        }
        assert_eq!(snapshot.find(None, &node), Ok((Kind::Machine, &*first)));
        assert_eq!(snapshot.find(None, POOL), Ok((Kind::MachineDeployment, POOL)));
        assert!(snapshot.find(Some(Kind::MachineDeployment), &node).is_err());
    }
}

#[test]
fn a_wrong_label_never_leads_to_the_wrong_machine() {
    let (mut harness, [first, second]) = pool(json!({}));
    let nodes = [&first, &second].map(|name| format!("node-{name}"));
    for (node, machine) in nodes.iter().zip([&first, &second]) {
        let id = format!("cloud:///{machine}");
        harness.apply(Kind::Node, node, json!({"spec": {"providerID": id}}));
    }
    label_with_node(&mut harness, &first, &nodes[1]);
    assert_eq!(found(&snapshot(&harness), None, &nodes[0]), first);
    assert_eq!(found(&snapshot(&harness), None, &nodes[1]), second);
    assert_eq!(found(&without_nodes(&harness, &[]), None, &nodes[1]), "unclear");

    label_with_node(&mut harness, &second, &nodes[0]);
    let blind = without_nodes(&harness, &[&first, &second]);
    assert_eq!(found(&blind, None, &nodes[1]), "unclear");
    assert_eq!(found(&blind, None, &first), first);
}

#[test]
fn a_name_of_one_machine_and_of_anothers_node_needs_its_kind() {
    let (mut harness, [first, second]) = pool(json!({}));
    label_with_node(&mut harness, &second, &first);
    let snapshot = without_nodes(&harness, &[]);
    assert_eq!(found(&snapshot, None, &first), "unclear");
    assert_eq!(found(&snapshot, Some(Kind::Machine), &first), first);
    assert_eq!(found(&snapshot, Some(Kind::Node), &first), second);
}

#[test]
fn only_a_label_from_the_writer_of_the_id_or_the_status_is_trusted() {
    let entry = |manager: &str, fields| json!({"manager": manager, "fieldsV1": fields});
    let node = |manager| entry(manager, json!({"f:metadata": {"f:labels": {"f:node": {}}}}));
    let id = entry("restorer", json!({"f:spec": {"f:providerID": {}}}));
    let status = entry("controller", json!({"f:status": {"f:currentStatus": {}}}));
    for (writers, want) in [
        (vec![node("controller")], false),
        (vec![node("restorer")], false),
        (vec![node("kubectl"), node("controller")], false),
        (vec![node("kubectl-label")], true),
        (vec![], false),
    ] {
        let entries = [writers, vec![id.clone(), status.clone()]].concat();
        let machine = json!({"metadata": {"managedFields": entries}}).to_string();
        assert_eq!(is_relabelled(&machine), want, "{machine}");
    }
}
