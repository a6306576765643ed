//! The plugin shows the invalid annotations of which the machine controller warns.

use mcm_api::keys::annotation::{
    EFFECTIVE_CREATION_TIMEOUT, LOAD_BALANCER_DRAIN, PRESERVE, PRESERVE_WHEN_FAILED_FOR,
};

use super::machines::{harness, run};
use super::*;

#[test]
fn an_invalid_annotation_of_a_machine_or_its_node_is_amiss() {
    for (kind, key, value) in [
        (Kind::Machine, PRESERVE, "yes"),
        (Kind::Node, PRESERVE, "yes"),
        (Kind::Machine, PRESERVE_WHEN_FAILED_FOR, "soon"),
        (Kind::Machine, EFFECTIVE_CREATION_TIMEOUT, "never"),
        (Kind::Machine, LOAD_BALANCER_DRAIN, "30"),
    ] {
        let mut harness = harness();
        run(&mut harness, "m");
        let mut changes = annotations(key, value);
        if key == LOAD_BALANCER_DRAIN {
            changes = json!({"spec": {"nodeTemplate": changes}});
        }
        harness.apply(kind, "m", changes);
        harness.run_until_idle();
        let (explanation, events) = (explain(&harness, "m"), harness.reported("InvalidAnnotation"));
        assert!(explanation.is_problem && explanation.warnings.len() == 1, "{explanation:#?}");
        assert!(format!("{events:?}").contains(key), "{events:?}");
        assert_mentions(&explanation.warnings, key);
        let row = snapshot(&harness).status_tree(None).unwrap().remove(0);
        assert_eq!((row.amiss, row.warnings), (true, explanation.warnings));
    }
}
