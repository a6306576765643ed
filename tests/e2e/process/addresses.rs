//! The default address. It means every address, so this test runs in a network namespace of its
//! own that has only loopback.

use std::fs;

use tokio::net::TcpStream;

use super::*;

const NAME: &str = "process::addresses::by_default_every_port_takes_ipv4_and_ipv6";
/// Set for the copy of this test that runs in the namespace.
const INSIDE: &str = "E2E_IN_NETWORK_NAMESPACE";

#[tokio::test]
#[ignore = "needs user namespaces; `cargo xtask test --all` runs it"]
async fn by_default_every_port_takes_ipv4_and_ipv6() -> Result<()> {
    if std::env::var_os(INSIDE).is_some() {
        return connect_inside_namespace().await;
    }
    // Bubblewrap brings loopback up. The capability is for the new namespace's own settings.
    let mut copy = tokio::process::Command::new(Programs::find_tool(Executable::Bwrap)?);
    copy.args(["--unshare-user", "--unshare-net", "--uid", "0", "--gid", "0"]);
    copy.args(["--cap-add", "CAP_NET_ADMIN", "--dev-bind", "/", "/", "--"]);
    copy.arg(std::env::current_exe()?).args(["--ignored", "--exact", NAME]);
    let output = copy.env(INSIDE, "1").output().await.context("cannot run bubblewrap")?;
    let text = String::from_utf8([output.stdout, output.stderr].concat())?;
    ensure!(output.status.success() && text.contains("1 passed"), "{text}");
    Ok(())
}

async fn connect_inside_namespace() -> Result<()> {
    let routes = fs::read_to_string("/proc/net/route")?;
    let ipv6_addresses = fs::read_to_string("/proc/net/if_inet6")?;
    let has_only_loopback = ipv6_addresses.lines().all(|line| line.ends_with(" lo"));
    ensure!(routes.lines().count() <= 1 && has_only_loopback, "the network is not empty");

    let world = World::builder().without_controllers().start().await?;
    let (dir, certificates) = (world.control().dir(), world.serve_autoscaler()?.certificates);
    for (setting, hosts) in
        [("bindv6only", &["127.0.0.1", "::1"][..]), ("conf/all/disable_ipv6", &["127.0.0.1"])]
    {
        fs::write(format!("/proc/sys/net/ipv6/{setting}"), "1")?;
        let mut running = Vec::new();
        for controller in Binary::BOTH {
            let mut command = bare_command(controller, dir)?;
            command.env("KUBECONFIG", world.control().kubeconfig(User::Admin));
            match controller {
                Binary::Machine => command.arg("--provider-endpoint=unix:///absent.sock"),
                Binary::Set => command
                    .arg("--autoscaler-address=:8086")
                    .env("MCM_AUTOSCALER_TLS_CERT", certificates.file("server.crt"))
                    .env("MCM_AUTOSCALER_TLS_KEY", certificates.file("server.key"))
                    .env("MCM_AUTOSCALER_CLIENT_CA", certificates.file("ca.crt")),
            };
            running.push(ChildProcess::spawn(&mut command, dir.join(format!("{controller}.log")))?);
        }
        for port in [10258, 10259, 8086] {
            for host in hosts {
                let connects = async || Ok(TcpStream::connect((*host, port)).await.is_ok());
                let what = format!("{host} takes connections at {port} under {setting}");
                world.eventually(&what, connects).await?;
            }
        }
        for process in &mut running {
            assert_eq!(process.terminate().await?.code(), Some(0), "{}", process.log_tail());
        }
    }
    world.finish()
}
