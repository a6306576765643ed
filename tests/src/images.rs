//! Builds images from this build's programs, unpacks them with skopeo and umoci, and runs them as
//! Gardener's pod would.

use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;

use mcm_provider_remote::Endpoint;

use crate::gardener::{self, TARGET_MOUNT};
use crate::prelude::*;
use crate::sandbox::{Sandbox, output_of};

const ACCOUNT_MOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
/// The name under which a pod finds the target's API server, and which its certificate has.
const TARGET_HOST: &str = "kube-apiserver";

/// A loopback address that no other test has, since Gardener's arguments fix the ports.
pub struct PodAddress(Port);

impl PodAddress {
    pub fn reserve() -> Result<Self> {
        Port::reserve().map(Self)
    }

    fn ip(&self) -> Ipv4Addr {
        let [high, low] = self.0.number().to_be_bytes();
        Ipv4Addr::new(127, 1, high, low)
    }

    /// The options with which `cargo xtask images` compiles nothing, and writes into `output`
    /// images that listen on this address.
    pub fn build_options(&self, output: &Path) -> Result<[String; 3]> {
        let program = own_program("machine-controller")?;
        Ok([
            format!("--bin-dir={}", program.with_file_name("").display()),
            format!("--output={}", output.display()),
            format!("--env=MCM_ADDRESS={}", self.ip()),
        ])
    }
}

/// An image's files, and the process that it describes.
pub struct UnpackedImage {
    folder: PathBuf,
    process: Value,
}

impl UnpackedImage {
    /// Has `cargo xtask images` write the archive of `image`, and unpacks that.
    pub fn build(world: &World, address: &PodAddress, image: &str) -> Result<Self> {
        let output = world.control().dir().join("images");
        let mut xtask = Command::new(own_program("xtask")?);
        output_of(xtask.args(["images", image]).args(address.build_options(&output)?))?;
        Self::pull(world, &format!("oci-archive:{}/{image}.tar", output.display()), image)
    }

    /// `source` is in skopeo's notation. `name` tells it from the world's other images.
    pub fn pull(world: &World, source: &str, name: &str) -> Result<Self> {
        let folder = world.control().dir().join(format!("image-{name}"));
        fs::create_dir(&folder)?;
        let tool = |program| {
            let mut command = Command::new(Programs::find_tool(program)?);
            command.env_clear().env("HOME", &folder).current_dir(&folder);
            anyhow::Ok(command)
        };
        let mut skopeo = tool(Executable::Skopeo)?;
        skopeo.args(["--insecure-policy", "--tmpdir=.", "copy", "--src-tls-verify=false"]);
        output_of(skopeo.args(["--preserve-digests", source, "oci:layout:native"]))?;
        let unpack = ["unpack", "--rootless", "--image=layout:native", "bundle"];
        output_of(tool(Executable::Umoci)?.args(unpack))?;
        let bundle: Value = serde_json::from_slice(&fs::read(folder.join("bundle/config.json"))?)?;
        Ok(Self { folder, process: bundle["process"].clone() })
    }

    pub fn root(&self) -> PathBuf {
        self.folder.join("bundle/rootfs")
    }

    /// A container of the image, with the mounts and variables of Gardener's pod.
    pub fn container(&self, world: &World, address: &PodAddress) -> Result<Sandbox> {
        let user = self.process["user"]["uid"].as_u64().filter(|id| *id != 0);
        let mut sandbox = Sandbox::new(&self.root(), user.context("the image runs as root")?)?;
        let variables = strings(&self.process["env"]);
        let loopback = format!("MCM_ADDRESS={}", address.ip());
        ensure!(variables.contains(&loopback), "the image would listen on all addresses");
        for (name, value) in variables.iter().filter_map(|it| it.split_once('=')) {
            sandbox.env(name, value);
        }

        let (control, target) = (world.control(), world.target());
        let url = control.url();
        sandbox.env("KUBERNETES_SERVICE_HOST", "127.0.0.1");
        sandbox.env("KUBERNETES_SERVICE_PORT", url.rsplit(':').next().unwrap_or_default());
        sandbox.mount(control.token_file(User::Control), format!("{ACCOUNT_MOUNT}/token"));
        sandbox.mount(control.authority_file(), format!("{ACCOUNT_MOUNT}/ca.crt"));
        sandbox.mount(target.token_file(User::Target), format!("{TARGET_MOUNT}/token"));

        let by_name = target.url().replace("127.0.0.1", TARGET_HOST);
        let kubeconfig = fs::read(target.kubeconfig_via(User::Target, &by_name)?)?;
        let mut kubeconfig: Value = serde_json::from_slice(&kubeconfig)?;
        kubeconfig["users"][0]["user"] = json!({"tokenFile": format!("{TARGET_MOUNT}/token")});
        for (name, inside, content) in [
            ("kubeconfig", TARGET_MOUNT, kubeconfig.to_string()),
            ("namespace", ACCOUNT_MOUNT, NAMESPACE.to_owned()),
            ("hosts", "/etc", format!("127.0.0.1 {TARGET_HOST}\n")),
        ] {
            fs::write(self.folder.join(name), content)?;
            sandbox.mount(self.folder.join(name), format!("{inside}/{name}"));
        }
        Ok(sandbox)
    }

    /// Starts the container as Gardener does, and waits until its liveness probe passes.
    pub async fn run(
        &self,
        container: Sandbox,
        controller: Binary,
        address: &PodAddress,
    ) -> Result<ChildProcess> {
        let (mut words, port) = match controller {
            Binary::Set => (vec!["./machine-controller-manager".to_owned()], 10258),
            Binary::Machine => (strings(&self.process["args"]), 10259),
        };
        words.extend(gardener::arguments(controller));
        let folder = self.process["cwd"].as_str().context("the image has no working directory")?;
        let mut process = container.spawn(folder, &words, &self.folder.with_extension("log"))?;

        let endpoint: Endpoint = format!("http://{}:{port}", address.ip()).parse()?;
        let probe = http::Request::get("/healthz").body(())?;
        let is_alive = || async {
            let reply = endpoint.exchange(probe.clone().map(|()| Default::default()), usize::MAX);
            reply.await.is_ok_and(|reply| reply.status() == 200)
        };
        process.wait_until_ready(is_alive).await?;
        Ok(process)
    }
}

fn strings(list: &Value) -> Vec<String> {
    list.as_array().into_iter().flatten().filter_map(|it| it.as_str().map(str::to_owned)).collect()
}
