//! Runs the commands of a page of the manual, section by section.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use mcm_e2e::prelude::*;
use mcm_e2e::sandbox::output_of;

use super::helm::chart;

/// The section that sets the variables of the others.
const NAMES: &str = "Names";

pub(super) fn docs() -> PathBuf {
    chart().join("../../docs")
}

/// An `sh` block of a page.
#[derive(Debug, PartialEq)]
pub(super) struct CodeBlock {
    pub(super) heading: String,
    pub(super) commands: String,
    /// The `text` block that follows it at once, which shows its output.
    pub(super) sample: Option<String>,
}

pub(super) fn code_blocks(page: &str) -> Vec<CodeBlock> {
    let (parts, mut blocks, mut heading) = (Vec::from_iter(page.split("```")), Vec::new(), "");
    for (index, part) in parts.iter().enumerate() {
        if index.is_multiple_of(2) {
            let last = part.lines().rfind(|line| line.starts_with('#'));
            heading = last.map_or(heading, |it| it.trim_start_matches(['#', ' ']));
        } else if let Some(commands) = part.strip_prefix("sh\n") {
            let sample = match parts[index + 1..] {
                [gap, next, ..] if gap.trim().is_empty() => next.strip_prefix("text\n"),
                _ => None,
            };
            let (heading, commands) = (heading.to_owned(), commands.to_owned());
            blocks.push(CodeBlock { heading, commands, sample: sample.map(str::to_owned) });
        }
    }
    blocks
}

/// A shell in a folder that is both the reader's home and the checkout.
pub(super) struct PageReader {
    pub(super) home: PathBuf,
    /// The `sh` blocks by their heading.
    sections: BTreeMap<String, String>,
    unread: Vec<String>,
    prelude: String,
}

impl PageReader {
    /// kubectl gets the given contexts. `prelude` follows the page's own names, and overrides them.
    pub(super) fn new(
        page: &str,
        contexts: &[(&str, &ControlPlane)],
        prelude: &str,
    ) -> Result<Self> {
        let home = contexts[0].1.dir().join("reader");
        fs::create_dir_all(home.join("bin"))?;
        symlink(chart().join(".."), home.join("deploy"))?;
        fs::write(home.join("kubeconfig"), kubeconfig(contexts)?.to_string())?;

        let mut sections = BTreeMap::<_, String>::new();
        for block in code_blocks(&fs::read_to_string(docs().join(page))?) {
            sections.entry(block.heading).or_default().push_str(&block.commands);
        }
        let names = sections.remove(NAMES).context("the page sets no names")?;
        let unread = sections.keys().cloned().collect();
        let reader = Self { home, sections, unread, prelude: format!("{names}\n{prelude}\n") };
        reader.add_program("kubectl", &Programs::find_tool(Executable::Kubectl)?)?;
        Ok(reader)
    }

    pub(super) fn add_program(&self, name: &str, path: &Path) -> Result<()> {
        Ok(symlink(path, self.home.join("bin").join(name))?)
    }

    /// What the section's commands print. The first that fails ends them.
    pub(super) fn follow(&mut self, heading: &str) -> Result<String> {
        self.unread.retain(|it| it != heading);
        let commands = self.sections.get(heading).context("the page has no commands there");
        commands.and_then(|it| self.run(it)).with_context(|| format!("in the section {heading:?}"))
    }

    pub(super) fn run(&self, commands: &str) -> Result<String> {
        let path = format!("{}/bin:{}", self.home.display(), std::env::var("PATH")?);
        let mut bash = Command::new("bash");
        bash.env_clear().env("PATH", path).env("HOME", &self.home).current_dir(&self.home);
        bash.env("KUBECONFIG", self.home.join("kubeconfig"));
        output_of(bash.args(["-euo", "pipefail", "-c", &format!("{}{commands}", self.prelude)]))
    }

    /// The headings whose commands have not been run.
    pub(super) fn unread(&self) -> &[String] {
        &self.unread
    }
}

/// It has no current context, so each command must name one.
fn kubeconfig(contexts: &[(&str, &ControlPlane)]) -> Result<Value> {
    let (mut clusters, mut users, mut pairs) = (Vec::new(), Vec::new(), Vec::new());
    for (name, plane) in contexts {
        let own: Value = serde_json::from_slice(&fs::read(plane.kubeconfig(User::Admin))?)?;
        clusters.push(json!({"name": name, "cluster": own["clusters"][0]["cluster"]}));
        users.push(json!({"name": name, "user": own["users"][0]["user"]}));
        pairs.push(json!({"name": name, "context": {"cluster": name, "user": name}}));
    }
    Ok(json!({
        "apiVersion": "v1", "kind": "Config", "clusters": clusters, "users": users, "contexts": pairs,
    }))
}
