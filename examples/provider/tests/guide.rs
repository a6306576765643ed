//! Keeps docs/providers.md in step with the code that it shows.

const GUIDE: &str = include_str!("../../../docs/providers.md");

#[test]
fn the_guide_shows_these_files_and_no_other_code() {
    let blocks = GUIDE.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
    let shown: Vec<_> = blocks.filter(|(language, _)| matches!(*language, "rust" | "go")).collect();
    let files = [
        ("rust", include_str!("../src/lib.rs")),
        ("rust", include_str!("../src/main.rs")),
        ("rust", include_str!("conformance.rs")),
        ("go", include_str!("../../../bridge/cmd/fake-provider/main.go")),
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
