use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::{json, to_vec};
use strum::VariantArray;

use super::*;

const MEMBERS: [&str; 8] = [
    "code",
    "message",
    "providerID",
    "nodeName",
    "lastKnownState",
    "addresses",
    "machineList",
    "volumeIDs",
];
const SECRET: &str = "hunter2";

fn complaints(body: &[u8]) -> [Option<String>; 5] {
    [
        decode::<VmReply>(body).err(),
        decode::<DeleteReply>(body).err(),
        decode::<ListReply>(body).err(),
        decode::<VolumesReply>(body).err(),
        decode::<ErrorReply>(body).err(),
    ]
}

/// Any JSON whose strings are secret.
fn value() -> impl Strategy<Value = Value> {
    let leaf = select(vec![json!(null), json!(true), json!(7), json!(SECRET)]);
    leaf.prop_recursive(2, 6, 2, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            ("type|address|other", inner).prop_map(|(key, value)| json!({key: value})),
        ]
    })
}

proptest! {
    #[test]
    fn a_vm_arrives_as_it_was_sent_despite_unknown_members(
        (id, node, state) in (".{0,8}", ".{0,8}", ".{0,8}"),
        addresses in prop::collection::vec((".{0,8}", ".{0,8}"), 0..3),
        unknown in value(),
    ) {
        let mut vm = Vm::new(id, node);
        vm.last_known_state = state;
        vm.addresses =
            addresses.into_iter().map(|(type_, address)| NodeAddress { type_, address }).collect();
        let mut body = json!(VmReply::new(vm.clone()));
        body["addedLater"] = unknown;
        prop_assert_eq!(decode::<VmReply>(&to_vec(&body)?).unwrap().into_vm(WireCall::Create), vm);
    }

    #[test]
    fn an_error_arrives_with_the_partial_results_of_its_call(
        code in select(Code::ALL),
        call in select(WireCall::VARIANTS),
        message in ".{0,20}",
    ) {
        let plain = DriverError::new(code, message);
        let sent = plain.clone().with_vm("id", "node").with_last_known_state("state");
        let want = match call {
            WireCall::Create => sent.clone(),
            WireCall::Delete => plain.with_last_known_state("state"),
            WireCall::GetStatus if code == Code::Uninitialized => plain.with_vm("id", "node"),
            _ => plain,
        };
        let body = to_vec(&ErrorReply::new(sent))?;
        prop_assert_eq!(decode::<ErrorReply>(&body).unwrap().into_error(call), want);
    }

    #[test]
    fn only_its_exact_name_makes_a_not_found(code in " ?[nN]ot[ _]?[fF]ound ?|5|404|OK|") {
        let body = to_vec(&json!({"code": code}))?;
        let error = decode::<ErrorReply>(&body).unwrap().into_error(WireCall::GetStatus);
        prop_assert_eq!(error.code, if code == "NotFound" { Code::NotFound } else { Code::Unknown });
    }

    #[test]
    fn a_list_that_is_cut_short_is_no_shorter_list(
        vms in prop::collection::btree_map(".{0,8}", ".{0,8}", 0..4),
        cut: Index,
    ) {
        let body = to_vec(&json!({"machineList": vms}))?;
        prop_assert_eq!(decode::<ListReply>(&body).unwrap().machine_list, Some(vms));
        prop_assert!(decode::<ListReply>(&body[..cut.index(body.len())]).is_err());
    }

    #[test]
    fn a_complaint_names_a_member_and_quotes_no_value(
        members in prop::collection::btree_map(select(&MEMBERS[..]), value(), 0..4),
    ) {
        for complaint in complaints(&to_vec(&members)?).into_iter().flatten() {
            prop_assert!(MEMBERS.iter().any(|member| complaint.contains(member)), "{complaint}");
            prop_assert!(!complaint.contains(SECRET), "{complaint}");
        }
    }

    #[test]
    fn what_is_no_object_is_no_reply(bytes: Vec<u8>, value in value()) {
        for body in [bytes, to_vec(&value)?] {
            let is_object = body.trim_ascii().starts_with(b"{");
            prop_assert!(is_object || complaints(&body).iter().all(Option::is_some));
        }
    }
}
