//! Compares provider IDs. Drivers and kubelets spell all but the last segment differently.

use std::borrow::Cow;

use k8s_openapi::api::core::v1::Node;

/// The Node's provider ID, or the empty string.
pub(crate) fn of_node(node: &Node) -> &str {
    node.spec.as_ref().and_then(|spec| spec.provider_id.as_deref()).unwrap_or_default()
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

/// Whether two IDs have the same last segment. `None` if either ID is empty.
pub(crate) fn same_vm(a: &str, b: &str) -> Option<bool> {
    let segment = last_segment(a)?;
    Some(a == b || segment.eq_ignore_ascii_case(last_segment(b)?))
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
            ("", "x:///vm-1", None, false),
            ("/", "/", None, false),
        ] {
            for (a, b) in [(a, b), (b, a)] {
                assert_eq!((same_vm(a, b), may_be_same_vm(a, b)), (same, may_be), "{a} {b}");
            }
        }
    }
}
