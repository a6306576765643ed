//! Kubeconfigs as people save them work for the plugin and both controllers, as for kubectl.

use std::fs;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;

/// What kubectl leaves when the last entry is removed.
const EMPTIED: &str = "apiVersion: v1\nclusters: null\ncontexts: null\ncurrent-context: \"\"\n";
const CONTEXTS: &str = "\
current-context: work
contexts:
- name: work
  context: {cluster: near, user: admin, namespace: shoot--test}
- name: play
  context: {cluster: near, user: admin, namespace: playground}
";
const USERS: &str = "users:\n- name: admin\n  user:\n    tokenFile: ../secrets/token\n";

/// Writes the files below `folder`, and returns the ways to name them in `KUBECONFIG`.
fn save(world: &World, folder: &Path) -> Result<[&'static str; 4]> {
    let plane = world.control();
    let own: Value = serde_json::from_slice(&fs::read(plane.kubeconfig(User::Admin))?)?;
    let authority = own["clusters"][0]["cluster"]["certificate-authority-data"].as_str().unwrap();
    let cluster = |trust: &str| {
        format!("clusters:\n- name: near\n  cluster:\n    server: {}\n    {trust}\n", plane.url())
    };
    let clusters = cluster("certificate-authority: ../secrets/ca.crt");
    let whole = format!("apiVersion: v1\nkind: Config\n{CONTEXTS}{clusters}{USERS}");
    let windows = |text: &str| text.replace('\n', "\r\n");
    let (start, end) = authority.split_at(76);
    let wrapped = cluster(&format!("certificate-authority-data: |\n      {start}\n      {end}"));
    let utf_16 = format!("\u{feff}{}", windows(&whole));
    let token = fs::read_to_string(plane.token_file(User::Admin))?;
    let files: [(_, Vec<u8>); 9] = [
        ("secrets/ca.crt", windows(&String::from_utf8(BASE64_STANDARD.decode(authority)?)?).into()),
        ("secrets/token", format!("{token}\n").into()),
        ("saved/plain", whole.clone().into()),
        ("saved/notepad", format!("\u{feff}{}", windows(&whole)).into()),
        ("saved/power shell", utf_16.encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("saved/emptied", EMPTIED.into()),
        ("saved/contexts", CONTEXTS.into()),
        ("saved/wrapped", format!("current-context: play\n{wrapped}").into()),
        ("other/users", USERS.into()),
    ];
    for (name, bytes) in files {
        fs::create_dir_all(folder.join(name).parent().unwrap())?;
        fs::write(folder.join(name), bytes)?;
    }
    Ok([
        "saved/plain",
        "saved/notepad",
        "./saved/power shell",
        "saved/emptied::saved/absent:saved/contexts:saved/wrapped:other/users",
    ])
}

/// Taking the Lease needs the address, the authority and the token.
async fn controllers_lead(world: &World, files: &str, flags: &[String]) -> Result<()> {
    for controller in Binary::BOTH {
        let lease = controller.lease();
        let (folder, port) = (world.control().dir(), Port::reserve()?);
        let mut command = std::process::Command::new(own_program(&controller.to_string())?);
        command.current_dir(folder).env_clear().env("KUBECONFIG", files).args(flags);
        command.args(["--namespace", NAMESPACE, "--address=127.0.0.1", &format!("--port={port}")]);
        if controller == Binary::Machine {
            command.arg(format!("--provider-endpoint={}", world.cloud().endpoint()));
        }
        let mut process =
            ChildProcess::spawn(&mut command, folder.join(format!("{controller}-{port}.log")))?;
        let leads = process.wait_until_ready(|| async { world.get::<Lease>(lease).await.is_ok() });
        leads.await.with_context(|| format!("{controller} with {files:?} {flags:?}"))?;
        drop(process);
        world.delete::<Lease>(lease).await?;
    }
    Ok(())
}

#[tokio::test]
async fn saved_kubeconfigs_work_everywhere() -> Result<()> {
    let world = World::builder().without_controllers().start().await?;
    world.create_deployment("idle", 0, json!({})).await?;
    for files in save(&world, world.control().dir())? {
        for line in ["get machinedeployments", "mcm status"] {
            let ended = run(kubectl(&world, line)?.env("KUBECONFIG", files)).await?;
            assert_has(&ended.succeeded().context(files)?.out, &["idle"]);
        }
        controllers_lead(&world, files, &[]).await?;
    }

    // A flag outranks the environment.
    let flags = ["control", "target"].map(|side| format!("--{side}-kubeconfig=saved/notepad"));
    controllers_lead(&world, "saved/emptied", &flags).await?;
    let mut elsewhere = kubectl(&world, "mcm status --kubeconfig saved/notepad --context play")?;
    let ended = run(elsewhere.env("KUBECONFIG", "saved/emptied")).await?.succeeded()?;
    assert_has(&ended.err, &["in playground namespace"]);
    world.finish()
}
