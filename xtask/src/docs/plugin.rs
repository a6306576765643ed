//! The tables of the plugin's commands and flags, from what `kubectl-mcm --reference` prints.

use anyhow::{Context, Result};
use serde_json::Value;
use xtask::workspace::{self, Binaries};

use super::{list, row, text};

pub(super) fn tables(binaries: &Binaries) -> Result<String> {
    let json = workspace::output(binaries.command("kubectl-mcm")?.arg("--reference"))?;
    let reference: Value = serde_json::from_str(&json).context("the plugin gives no reference")?;
    let mut commands = String::new();
    for command in list(&reference["commands"]) {
        commands += &row(&[&format!("`{}`", text(&command["usage"])), "", text(&command["help"])]);
        commands
            .extend(list(&command["flags"]).map(|it| row(&["", &names(it), text(&it["help"])])));
    }
    let common = list(&reference["flags"]).map(|it| row(&[&names(it), text(&it["help"])]));
    Ok(format!(
        "| Command | Flag | Meaning |\n|-|-|-|\n{commands}\nEvery command takes these flags, \
         after `mcm`:\n\n| Flag | Meaning |\n|-|-|\n{}\n",
        String::from_iter(common)
    ))
}

fn names(flag: &Value) -> String {
    let short = flag["short"].as_str().map(|short| format!("`-{short}`, "));
    let value = flag["value"].as_str().map(|value| format!("={value}"));
    format!("{}`--{}{}`", short.unwrap_or_default(), text(&flag["name"]), value.unwrap_or_default())
}
