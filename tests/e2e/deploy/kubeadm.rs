//! docs/reference/kubeadm.md with two clusters: the real kubeadm and kubelet join with a token of ours.

use std::fs;
use std::path::{Path, PathBuf};

use mcm_e2e::prelude::*;
use mcm_e2e::sandbox::Sandbox;
use mcm_sim::control_plane::read_config;

use super::manual::PageReader;
use super::pods::{LocalPorts, Release};

/// A machine's disk. Its programs see no init system, container runtime, cgroups or iptables, and
/// can write only to these folders.
struct NodeDisk(PathBuf);

impl NodeDisk {
    const FOLDERS: [&str; 3] = ["/etc/kubernetes", "/var/lib/kubelet", "/tmp"];

    fn new(root: PathBuf) -> Result<Self> {
        let disk = Self(root);
        Self::FOLDERS.iter().try_for_each(|it| fs::create_dir_all(disk.path(it)))?;
        Ok(disk)
    }

    fn path(&self, inside: &str) -> PathBuf {
        self.0.join(inside.trim_start_matches('/'))
    }

    fn start(&self, program: Executable, arguments: &str) -> Result<ChildProcess> {
        let mut sandbox = Sandbox::new(&self.0, 0)?;
        for libraries in ["/lib", "/lib64", "/usr/lib"].iter().filter(|it| Path::new(it).exists()) {
            sandbox.mount(libraries, libraries);
        }
        for folder in Self::FOLDERS {
            sandbox.mount_writable(&self.path(folder), folder);
        }
        sandbox.mount(Programs::find_tool(program)?, format!("/{program}"));
        let line = format!("/{program} {arguments}");
        let words = Vec::from_iter(line.split_whitespace().map(str::to_owned));
        sandbox.spawn("/", &words, &self.0.with_extension(format!("{program}.log")))
    }

    async fn kubeadm(&self, arguments: &str) -> Result<String> {
        let mut kubeadm = self.start(Executable::Kubeadm, arguments)?;
        ensure!(kubeadm.wait().await?.success(), "kubeadm {arguments}:\n{}", kubeadm.log_tail());
        kubeadm.log()
    }
}

/// Has `kubeadm init` make the ConfigMaps, and its bindings, none of which is for our group.
async fn initialize(plane: &ControlPlane) -> Result<()> {
    let disk = NodeDisk::new(plane.dir().join("control-plane"))?;
    let mut admin: Value = serde_json::from_slice(&fs::read(plane.kubeconfig(User::Admin))?)?;
    admin["users"][0]["user"] =
        json!({"token": fs::read_to_string(plane.token_file(User::Admin))?});
    fs::write(disk.path("/tmp/admin.conf"), admin.to_string())?;
    // With a version, kubeadm asks no web site for one. Nothing connects to the advertised address.
    let configuration = format!(
        "apiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration\n\
         localAPIEndpoint: {{advertiseAddress: 192.0.2.1}}\n\
         nodeRegistration: {{name: first, criSocket: 'unix:///run/containerd/containerd.sock'}}\n---\n\
         apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\n\
         kubernetesVersion: v1.34.3\ncontrolPlaneEndpoint: '{}'\n",
        plane.url().replace("https://", "")
    );
    fs::write(disk.path("/tmp/init.yaml"), configuration)?;
    for phase in ["upload-config all", "bootstrap-token", "addon kube-proxy"] {
        disk.kubeadm(&format!(
            "init phase {phase} --config=/tmp/init.yaml --kubeconfig=/tmp/admin.conf"
        ))
        .await?;
    }
    Ok(())
}

/// Does what cloud-init would with `user_data`, as far as the kubelet's certificate.
async fn boot(world: &World, user_data: &str) -> Result<kube::Client> {
    let disk = NodeDisk::new(world.target().dir().join("worker"))?;
    assert!(user_data.starts_with("#cloud-config\n"), "{user_data}");
    let cloud_config: Value = serde_saphyr::from_str(user_data)?;
    for file in cloud_config["write_files"].as_array().unwrap() {
        fs::write(disk.path(file["path"].as_str().unwrap()), file["content"].as_str().unwrap())?;
    }
    let last = cloud_config["runcmd"].as_array().unwrap().last().unwrap();
    let words: Vec<String> = serde_json::from_value(last.clone())?;
    let line = words.join(" ");
    let options = line.strip_prefix("kubeadm join ").context("the last command is no join")?;
    // This phase makes every request of a worker's join. The others check the host, and wait.
    let output = disk.kubeadm(&format!("join phase kubelet-start {options}")).await?;
    assert!(!output.to_lowercase().contains("forbidden"), "{output}");

    // Without rotation, the kubelet waits for its certificate. It then ends for want of a container
    // runtime, before it opens a port.
    let arguments = "--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf \
        --kubeconfig=/etc/kubernetes/kubelet.conf --config=/var/lib/kubelet/config.yaml \
        --rotate-certificates=false --enable-server=false --address=127.0.0.1 --healthz-port=0";
    let flags = fs::read_to_string(disk.path("/var/lib/kubelet/kubeadm-flags.env"))?;
    let flags = flags.split('"').nth(1).context("kubeadm wrote no flags")?;
    let mut kubelet = disk.start(Executable::Kubelet, &format!("{arguments} {flags}"))?;
    let kubeconfig = disk.path("/etc/kubernetes/kubelet.conf");
    let has_ended = async || Ok(kubelet.exit_status()?.is_some());
    world.eventually("the kubelet has ended", has_ended).await?;
    let end = kubelet.log_tail();
    assert!(end.contains("validate service connection"), "{end}");
    let text = fs::read_to_string(&kubeconfig).with_context(|| kubelet.log_tail())?;

    // The kubeconfig names a link, whose target is a path inside the sandbox too.
    let current = "/var/lib/kubelet/pki/kubelet-client-current.pem";
    let certificate = disk.path(&fs::read_link(disk.path(current))?.to_string_lossy());
    fs::write(&kubeconfig, text.replace(current, &certificate.to_string_lossy()))?;
    Ok(read_config(&kubeconfig).await?.try_into()?)
}

#[tokio::test]
#[ignore = "needs user namespaces; `cargo xtask test --all` runs it"]
async fn kubeadm_and_the_kubelet_get_a_certificate_with_the_example_and_the_chart() -> Result<()> {
    let world = World::builder().separate_target().issuing_credentials().without_controllers();
    let world = world.without_crds().cloud(|cloud| cloud.host.joins = false).start().await?;
    let (control, target, ports) = (world.control(), world.target(), LocalPorts::reserve()?);
    initialize(target).await?;
    let prelude = format!(
        r#"CONTROL=control TARGET=target NAMESPACE={NAMESPACE} API_SERVER={}
        helm() {{ command helm "$@" --set-json '{}'; }}"#,
        target.url().replace("https://", ""),
        ports.values(),
    );
    let contexts = [("control", control), ("target", target)];
    let mut reader = PageReader::new("reference/kubeadm.md", &contexts, &prelude)?;
    reader.add_program("helm", &Programs::find_tool(Executable::Helm)?)?;
    reader.add_program("openssl", &Programs::find_tool(Executable::Openssl)?)?;
    reader.follow("Two clusters")?;
    let release = Release::run(&world, NAMESPACE, ports).await?;
    reader.follow("2. Give the VMs their user data")?;
    reader.follow("3. Create machines")?;

    let machine = world.wait_for_count_in(Phase::Pending, 3).await?[0].name_any();
    let vm = world.cloud().vm(&machine).await?.context("the machine has no VM")?;
    let nodes = Api::<Node>::all(boot(&world, &vm.user_data).await?);

    // The Node authoriser lets a certificate register only the Node that it names.
    let node = |name: &str| {
        let ready =
            json!({"type": "Ready", "status": "True", "lastHeartbeatTime": Timestamp::now()});
        serde_json::from_value(
            json!({"metadata": {"name": name}, "status": {"conditions": [ready]}}),
        )
    };
    let refusal = nodes.create(&PostParams::default(), &node("another")?).await.unwrap_err();
    assert!(
        refusal.to_string().contains(&format!("node \"{machine}\" is not allowed")),
        "{refusal}"
    );
    nodes.create(&PostParams::default(), &node(&machine)?).await?;
    world.wait_for_phase(&machine, Phase::Running).await?;
    let token = |data: &str| Some(data.split_once("token: \"")?.1.get(..6)?.to_owned());
    let secret = format!("bootstrap-token-{}", token(&vm.user_data).unwrap());
    let is_gone =
        async || Ok(world.bootstrap_tokens().await?.iter().all(|it| it.name_any() != secret));
    world.eventually("the token is gone", is_gone).await?;
    release.stop().await?;
    // `lifecycle` installs the chart in one cluster.
    assert_eq!(reader.unread(), ["One cluster"]);
    world.finish()
}
