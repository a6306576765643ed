//! Compares provider IDs. Drivers and kubelets spell all but the last segment differently, so a
//! Node's ID is matched by that segment. Two IDs from the driver are one VM only if they are equal.

use crate::object::Node;
use std::borrow::Cow;

use mcm_provider::VmList;

/// The Node's provider ID, or the empty string.
pub(crate) fn of_node(node: &Node) -> &str {
    node.spec.provider_id.as_deref().unwrap_or_default()
}

fn last_segment(id: &str) -> Option<&str> {
    id.rsplit('/').find(|segment| !segment.is_empty())
}

/// The index key of an ID: its last segment in lower case, which all its spellings share.
pub(crate) fn key(id: &str) -> Option<Cow<'_, str>> {
    let segment = last_segment(id)?;
    let is_lower = !segment.bytes().any(|byte| byte.is_ascii_uppercase());
    Some(if is_lower { segment.into() } else { segment.to_ascii_lowercase().into() })
}

/// Whether the ID ends in a small number, such as a VM's place in its group. Many VMs have that
/// segment, even if only one of them is in sight.
fn ends_in_index(id: &str) -> bool {
    last_segment(id).is_some_and(|it| it.len() <= 2 && it.bytes().all(|byte| byte.is_ascii_digit()))
}

/// Whether two IDs have the same last segment. `None` if either ID is empty, or if they share
/// nothing but an index.
pub(crate) fn same_vm(a: &str, b: &str) -> Option<bool> {
    let is_alike = last_segment(a)?.eq_ignore_ascii_case(last_segment(b)?);
    (!is_alike || a.eq_ignore_ascii_case(b) || !ends_in_index(a)).then_some(is_alike)
}

/// The keys that this one may be a longer spelling of: `vm-1` for `eu1.vm-1`.
pub(crate) fn endings(key: &str) -> impl Iterator<Item = &str> {
    key.match_indices(['.', ':', '_', '#']).filter_map(|(at, _)| key.get(at + 1..))
}

/// Like [`same_vm`], and also true for `eu1.vm-1` and `vm-1`. Never a reason to delete a VM.
pub(crate) fn may_be_same_vm(a: &str, b: &str) -> bool {
    let (Some(a), Some(b)) = (key(a), key(b)) else { return false };
    let extends = |long: &str, short: &str| endings(long).any(|ending| ending == short);
    a == b || extends(&a, &b) || extends(&b, &a)
}

/// Whether a driver that has changed its spelling may list the VM `id` as `listed`.
pub(crate) fn may_be_listed_as(id: &str, listed: &str) -> bool {
    may_be_same_vm(id, listed) && same_vm(id, listed).is_some()
}

/// Whether one ID has all the segments of the other, as `x:///eu/a/7` has those of `x://a/7`.
pub(crate) fn differ_by_added_segments(a: &str, b: &str) -> bool {
    let contains = |long: &str, short: &str| {
        let mut rest = long.split('/');
        let mut wanted = short.split('/').filter(|segment| !segment.is_empty());
        wanted.all(|segment| rest.any(|other| may_be_same_vm(other, segment)))
    };
    contains(a, b) || contains(b, a)
}

/// The entry for an ID in a listing: the ID itself, or else the only one that it may be listed as.
pub(crate) fn find_listed<'a>(id: &str, listing: &'a VmList) -> Option<&'a str> {
    if let Some((listed, _)) = listing.get_key_value(id) {
        return Some(listed);
    }
    let mut alike = listing.keys().filter(|listed| may_be_listed_as(id, listed));
    alike.next().filter(|_| alike.next().is_none()).map(String::as_str)
}

/// Whether two IDs surely mean two VMs. Those of two schemes, such as `k3s://node` and
/// `aws:///i-1`, may differ and still mean one.
pub(crate) fn are_distinct(a: &str, b: &str) -> bool {
    fn scheme(id: &str) -> Option<&str> {
        Some(id.split_once("://")?.0)
    }
    same_vm(a, b) == Some(false) && !may_be_same_vm(a, b) && scheme(a) == scheme(b)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_compared_by_their_last_segment() {
        for (a, b, same, may_be) in [
            ("aws:///eu-west-1/i-1", "aws:///eu-west-1a/i-1", Some(true), true),
            ("azure:///eu/VM-1", "azure:///groups/g/vm-1/", Some(true), true),
            ("x:///eu1.vm-1", "x:///vm-1", Some(false), true),
            ("x:///a-vm-1", "x:///vm-1", Some(false), false),
            ("x:///vm-11", "x:///1", Some(false), false),
            ("x://a/0", "x://A/0", Some(true), true),
            ("x://a/0", "x://b/0", None, true),
            ("x://a/0", "x://a/1", Some(false), false),
            ("hcloud:///fsn1/4711", "hcloud://4711", Some(true), true),
            ("", "x:///vm-1", None, false),
            ("/", "/", None, false),
        ] {
            for (a, b) in [(a, b), (b, a)] {
                assert_eq!((same_vm(a, b), may_be_same_vm(a, b)), (same, may_be), "{a} {b}");
            }
        }
    }

    #[test]
    fn an_id_is_listed_as_itself_or_as_its_only_other_spelling() {
        for (id, listed, want) in [
            ("x://a/vm", &["x://a/vm", "x://b/vm"][..], Some("x://a/vm")),
            ("x:///a/vm", &["x://a/vm", "x://a/other"], Some("x://a/vm")),
            ("x:///vm", &["x:///eu1.vm"], Some("x:///eu1.vm")),
            ("x://c/vm", &["x://a/vm", "x://b/vm"], None),
            ("x://a/0", &["x://b/0"], None),
            ("", &["x://a/vm"], None),
        ] {
            let listing = listed.iter().map(|id| (id.to_string(), String::new())).collect();
            assert_eq!(find_listed(id, &listing), want, "{id} in {listed:?}");
        }
    }
}
