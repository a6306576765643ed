use proptest::prelude::*;

use super::*;

const VALUES: &str = "now|when-failed|auto-preserved|false||Now|true| false|.{1,4}";

proptest! {
    #[test]
    fn a_value_is_empty_valid_or_unknown(text in VALUES) {
        let mut node = Node::default();
        node.set_annotation(PRESERVE, &text);
        let text = text.trim().to_ascii_lowercase();
        let is_valid = ["now", "when-failed", "auto-preserved", "false"].contains(&text.as_str());
        prop_assert_eq!(PreserveMode::on(&node).map(PreserveMode::as_str), is_valid.then_some(text.as_str()));
        prop_assert_eq!(unknown_value(&node).is_some(), !is_valid && !text.is_empty());
    }

    #[test]
    fn only_false_on_the_node_overrides_a_mistyped_value(
        (own, remembered) in (VALUES, VALUES),
        on_node in prop::option::of(VALUES),
    ) {
        let mut machine = Machine::default();
        machine.set_annotation(PRESERVE, own);
        machine.set_annotation(LAST_APPLIED_NODE_PRESERVE, remembered);
        let node = on_node.as_ref().map(|value| {
            let mut node = Node::default();
            node.set_annotation(PRESERVE, value);
            node
        });
        let is_kept = effective(&machine, node.as_ref()).is_some_and(PreserveMode::preserves);
        match on_node.as_deref().map(str::trim) {
            Some("false") => prop_assert!(!is_kept),
            Some("") | None => prop_assert!(is_kept || unknown_value(&machine).is_none()),
            Some(_) => prop_assert!(is_kept),
        }
    }
}
