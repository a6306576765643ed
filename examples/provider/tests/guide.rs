//! Keeps docs/reference/providers.md in step with the code that it shows.

use mcm_provider::api::k8s_openapi::api::core::v1::Secret;
use mcm_provider::api::{Machine, MachineClass};
use serde::Deserialize;

const GUIDE: &str = include_str!("../../../docs/reference/providers.md");

#[test]
fn the_guide_shows_these_files_and_no_other_code() {
    let blocks = GUIDE.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
    let shown: Vec<_> = blocks.filter(|(language, _)| matches!(*language, "rust" | "go")).collect();
    let files = [
        ("go", include_str!("../../../bridge/cmd/fake-provider/main.go")),
        ("rust", include_str!("../src/lib.rs")),
        ("rust", include_str!("../src/main.rs")),
        ("rust", include_str!("conformance.rs")),
    ];
    assert_eq!(shown, files);
}

#[test]
fn the_guide_has_every_rule() {
    for rule in mcm_conformance::Rule::ALL {
        let row = format!("| `{rule:?}` | {rule} |");
        assert!(GUIDE.contains(&row), "the guide lacks {row}");
    }
}

#[test]
fn the_protocols_page_has_every_code_and_a_valid_request() {
    let page = include_str!("../../../docs/reference/remote-driver.md");
    for code in mcm_provider::Code::ALL {
        assert!(page.contains(&format!("`{code}`")), "the page lacks {code}");
    }
    let request = page.split("```").find_map(|block| block.strip_prefix("json")).unwrap();
    let request: serde_json::Value = serde_json::from_str(request).unwrap();
    let machine = Machine::deserialize(&request["machine"]).unwrap();
    assert_eq!(machine.spec.provider_id, "acme:///eu/4711");
    assert_eq!(machine.status_or_empty().last_known_state, "disk made");
    let class = MachineClass::deserialize(&request["machineClass"]).unwrap();
    assert_eq!(class.spec.provider_spec["size"], "small");
    let secret = Secret::deserialize(&request["secret"]).unwrap();
    assert_eq!(secret.data.unwrap()["userData"].0, b"#cloud-config\n");
}
