use std::collections::HashMap;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;
use std::sync::{Arc, Mutex};

use flate2::write::GzEncoder;
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use super::*;

const API_SERVER: &str = "/k8s/v1.34.3/bin/linux/amd64/kube-apiserver";
const ETCD_SUMS: &str = "/etcd/v3.5.21/SHA256SUMS";

/// An installer that records its arguments and makes the programs in `--prefix`.
const WORKING_INSTALLER: &str = r#"echo "$*" >> "$0.calls"
while [ "$1" != --prefix ]; do shift; done
mkdir -p "$2/bin" && cd "$2/bin"
for name in etcd etcdctl kube-apiserver kube-controller-manager kube-scheduler kubectl; do
  echo from conda > $name && chmod +x $name
done"#;

#[derive(Default)]
struct Site {
    files: HashMap<String, Vec<u8>>,
    truncated: Option<&'static str>,
    requests: Vec<String>,
}

/// A machine with empty folders for `PATH`, assets and the cache, and a local release server.
struct Workstation {
    root: TempDir,
    url: String,
    site: Arc<Mutex<Site>>,
}

impl Workstation {
    fn new() -> Self {
        let root = TempDir::new().unwrap();
        fs::create_dir(root.path().join("path")).unwrap();
        fs::create_dir(root.path().join("assets")).unwrap();
        let site = Arc::new(Mutex::new(Site { files: release_files(), ..Site::default() }));
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let served = site.clone();
        std::thread::spawn(move || serve(&listener, &served));
        Self { root, url, site }
    }

    fn sources(&self) -> Sources {
        Sources {
            assets: Some(self.root.path().join("assets")),
            path: vec![self.root.path().join("path")],
            cache: Some(self.root.path().join("cache")),
            releases: Releases {
                kubernetes_url: format!("{}/k8s", self.url),
                etcd_url: format!("{}/etcd", self.url),
                prometheus_url: format!("{}/prometheus", self.url),
                helm_url: format!("{}/helm", self.url),
                pinned_digests: &[],
                platform: ("linux", "x86_64"),
                proxy: None,
            },
        }
    }

    /// A shell writes the file: had we opened it, a concurrent fork could make it "busy".
    fn add_script(&self, path: &str, body: &str) -> PathBuf {
        let path = self.root.path().join(path);
        let write = r#"printf '#!/bin/sh\n%s\n' "$1" > "$0" && chmod +x "$0""#;
        assert!(
            Command::new("sh").args(["-c", write]).arg(&path).arg(body).status().unwrap().success()
        );
        path
    }

    fn site(&self) -> std::sync::MutexGuard<'_, Site> {
        self.site.lock().unwrap()
    }
}

fn release_files() -> HashMap<String, Vec<u8>> {
    let digest = |bytes: &[u8]| format!("{:x}", Sha256::digest(bytes));
    let mut files = HashMap::new();
    for program in Executable::ALL.into_iter().filter(|it| !Executable::OF_ETCD.contains(it)) {
        let path = format!("/k8s/v1.34.3/bin/linux/amd64/{program}");
        let content = format!("released {program}").into_bytes();
        files.insert(format!("{path}.sha256"), digest(&content).into_bytes());
        files.insert(path, content);
    }
    let archive = archive("etcd-v3.5.21-linux-amd64", ["etcdctl", "etcd"]);
    let sums = format!(
        "{}  etcd-v3.5.21-darwin-amd64.zip\n{}  etcd-v3.5.21-linux-amd64.tar.gz\n",
        digest(b"another"),
        digest(&archive)
    );
    files.insert(ETCD_SUMS.to_owned(), sums.into_bytes());
    files.insert("/etcd/v3.5.21/etcd-v3.5.21-linux-amd64.tar.gz".to_owned(), archive);
    files
}

fn archive(folder: &str, names: [&str; 2]) -> Vec<u8> {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Default::default()));
    for name in names {
        let content = format!("released {name}");
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        archive.append_data(&mut header, format!("{folder}/{name}"), content.as_bytes()).unwrap();
    }
    archive.into_inner().unwrap().finish().unwrap()
}

fn serve(listener: &TcpListener, site: &Mutex<Site>) {
    for mut stream in listener.incoming().flatten() {
        let lines = BufReader::new(&stream).lines().map(Result::unwrap);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let path = head[0].split(' ').nth(1).unwrap();
        let mut site = site.lock().unwrap();
        site.requests.push(path.to_owned());
        let (status, body) = site.files.get(path).map_or((404, &[][..]), |body| (200, body));
        let length = body.len();
        let head = format!("HTTP/1.1 {status} \r\nContent-Length: {length}\r\n\r\n");
        let sent = if site.truncated == Some(path) { length / 2 } else { length };
        stream.write_all(&[head.as_bytes(), &body[..sent]].concat()).unwrap();
    }
}

fn assert_released(programs: &Programs) {
    for program in Executable::ALL {
        let path = programs.path(program);
        assert_eq!(fs::read_to_string(&path).unwrap(), format!("released {program}"));
        assert!(is_executable(&path));
    }
}

fn assert_fails_with(sources: &Sources, fragments: &[&str]) {
    let message = format!("{:#}", sources.find().unwrap_err());
    for fragment in fragments {
        assert!(message.contains(fragment), "no {fragment:?} in {message:?}");
    }
}

#[test]
fn assets_come_before_path_and_nothing_is_installed() {
    let host = Workstation::new();
    for program in Executable::ALL {
        host.add_script(&format!("path/{program}"), "");
    }
    let etcd = host.add_script("assets/etcd", "");
    fs::write(host.root.path().join("assets/kubectl"), "not executable").unwrap();

    let programs = host.sources().find().unwrap();
    assert_eq!(programs.path(Executable::Etcd), etcd);
    assert_eq!(programs.path(Executable::Kubectl), host.root.path().join("path/kubectl"));
    assert!(!host.root.path().join("cache").exists());
}

#[test]
fn a_mistyped_assets_folder_is_named() {
    let host = Workstation::new();
    let sources = Sources { assets: Some(host.root.path().join("typo")), ..host.sources() };
    assert_fails_with(&sources, &["KUBEBUILDER_ASSETS", "typo: no such folder"]);
}

#[test]
fn the_first_installer_that_works_supplies_what_is_missing_once() {
    let host = Workstation::new();
    let etcd = host.add_script("assets/etcd", "");
    host.add_script("path/micromamba", "exit 1");
    host.add_script("path/mamba", "exit 0");
    let conda = host.add_script("path/conda", WORKING_INSTALLER);

    host.sources().find().unwrap();
    let programs = host.sources().find().unwrap();
    assert_eq!(programs.path(Executable::Etcd), etcd);
    assert_eq!(
        fs::read_to_string(programs.path(Executable::KubeScheduler)).unwrap(),
        "from conda\n"
    );
    let calls = fs::read_to_string(conda.with_extension("calls")).unwrap();
    assert_eq!(calls.lines().count(), 1);
    assert!(calls.ends_with("kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd=3.4.16\n"));
    assert!(host.site().requests.is_empty());
}

fn content_of(host: &Workstation, program: Executable) -> String {
    let programs = host.sources().find_bundle(Bundle::of(program)).unwrap();
    fs::read_to_string(programs.path(program)).unwrap()
}

#[test]
fn prometheus_comes_from_one_or_two_packages_of_apt_or_else_from_its_release() {
    let contents = |host: &Workstation| {
        [Executable::Prometheus, Executable::Promtool].map(|it| content_of(host, it))
    };
    // A package here lists its programs, and each program is a copy of that list.
    let unpack = r#"mkdir -p "$3/usr/bin"
for name in $(cat "$2"); do install "$2" "$3/usr/bin/$name"; done"#;
    let joint =
        r#"case "$*" in *" prometheus") echo prometheus promtool > a.deb;; *) exit 100;; esac"#;
    let split = r#"for last; do :; done; [ $last = update ] || echo $last > $last.deb"#;
    for (apt, want) in
        [(joint, ["prometheus promtool\n"; 2]), (split, ["prometheus\n", "promtool\n"])]
    {
        let host = Workstation::new();
        host.add_script("path/apt-get", apt);
        host.add_script("path/dpkg-deb", unpack);
        assert_eq!(contents(&host), want);
    }

    let (host, folder) = (Workstation::new(), "prometheus-2.42.0.linux-amd64");
    let archive = archive(folder, ["prometheus", "promtool"]);
    let sums = format!("{:x}  {folder}.tar.gz\n", Sha256::digest(&archive));
    host.site().files = HashMap::from([
        ("/prometheus/v2.42.0/sha256sums.txt".to_owned(), sums.into_bytes()),
        (format!("/prometheus/v2.42.0/{folder}.tar.gz"), archive),
    ]);
    assert_eq!(contents(&host), ["released prometheus", "released promtool"]);
    assert_eq!(host.site().requests.len(), 2);
}

#[test]
fn helm_comes_from_conda_or_else_from_its_release() {
    let host = Workstation::new();
    let conda = host.add_script("path/conda", &WORKING_INSTALLER.replace("etcd", "helm"));
    assert_eq!(content_of(&host, Executable::Helm), "from conda\n");
    let calls = fs::read_to_string(conda.with_extension("calls")).unwrap();
    assert!(calls.ends_with(" kubernetes-helm=4.2.0\n"));

    let (host, file) = (Workstation::new(), "helm-v4.2.0-linux-amd64.tar.gz");
    let archive = archive("linux-amd64", ["LICENSE", "helm"]);
    let sums = format!("{:x}  {file}\n", Sha256::digest(&archive));
    host.site().files = HashMap::from([
        (format!("/helm/{file}.sha256sum"), sums.into_bytes()),
        (format!("/helm/{file}"), archive),
    ]);
    assert_eq!(content_of(&host, Executable::Helm), "released helm");
}

#[test]
fn concurrent_callers_download_each_release_once() {
    let host = Workstation::new();
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| assert_released(&host.sources().find().unwrap()));
        }
    });
    let site = host.site();
    assert_eq!(site.requests.len(), site.files.len());
}

#[test]
fn a_download_with_the_wrong_checksum_is_not_kept() {
    let host = Workstation::new();
    host.site().files.insert(API_SERVER.to_owned(), b"damaged".to_vec());
    assert_fails_with(&host.sources(), &["kube-apiserver has the checksum"]);
    assert!(!host.root.path().join("cache/kubernetes-1.34.3/bin/kube-apiserver").exists());
}

#[test]
fn a_pinned_checksum_overrules_the_published_one() {
    let host = Workstation::new();
    let mut sources = host.sources();
    sources.releases.pinned_digests = Releases::official().pinned_digests;
    assert_fails_with(&sources, &["linux-amd64.tar.gz has the checksum", "not adddda4b"]);
}

#[test]
fn a_release_without_a_checksum_is_refused() {
    let host = Workstation::new();
    host.site().files.insert(ETCD_SUMS.to_owned(), b"<html>\nSign in\n</html>".to_vec());
    assert_fails_with(&host.sources(), &["SHA256SUMS has no checksum for"]);
}

#[test]
fn a_failed_tls_handshake_is_an_error() {
    let host = Workstation::new();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut sources = host.sources();
    sources.releases.etcd_url = format!("https://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || drop(listener.accept()));
    assert_fails_with(&sources, &["cannot download https://127.0.0.1"]);
}

#[test]
fn a_truncated_download_fails_and_the_next_try_succeeds() {
    let host = Workstation::new();
    host.site().truncated = Some(API_SERVER);
    assert_fails_with(&host.sources(), &[&format!("cannot download {}{API_SERVER}", host.url)]);
    host.site().truncated = None;
    assert_released(&host.sources().find().unwrap());
}

#[test]
fn an_interrupted_or_damaged_cache_is_filled_again() {
    let host = Workstation::new();
    let prefix = host.root.path().join("cache/kubernetes-1.34.3");
    fs::create_dir_all(prefix.join("bin")).unwrap();
    for program in Executable::ALL {
        host.add_script(&format!("cache/kubernetes-1.34.3/bin/{program}"), "half written");
    }
    assert_released(&host.sources().find().unwrap());
    fs::remove_file(prefix.join("bin/etcd")).unwrap();
    assert_released(&host.sources().find().unwrap());
}

#[test]
fn when_nothing_works_the_error_says_why_and_what_to_install() {
    let host = Workstation::new();
    host.add_script("path/kubectl", "");
    host.site().files.clear();
    let missing = "etcd, etcdctl, kube-apiserver, kube-controller-manager, kube-scheduler. Put";
    assert_fails_with(&host.sources(), &[missing, "none of micromamba, mamba, conda", "404"]);

    host.add_script("path/micromamba", "echo no network; exit 1");
    let mut sources = host.sources();
    sources.releases.platform = ("macos", "aarch64");
    assert_fails_with(&sources, &["no network", "no release to download for macos"]);
}
