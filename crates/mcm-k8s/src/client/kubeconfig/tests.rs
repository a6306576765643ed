use super::*;

const YAML: &str = "\
apiVersion: v1
kind: Config
current-context: c
contexts:
- name: c
  context: {cluster: k, user: u}
clusters:
- name: k
  cluster: {server: 'https://127.0.0.1:1'}
users:
- name: u
  user: {tokenFile: token}
";

async fn load_files<T: AsRef<[u8]>>(texts: &[T]) -> Result<ClusterConfig, KubeconfigError> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("token"), "s3cret\r\n").unwrap();
    let write = |(number, text): (usize, &T)| {
        let path = folder.path().join(format!("config-{number}"));
        std::fs::write(&path, text).unwrap();
        path
    };
    from_files(&texts.iter().enumerate().map(write).collect::<Vec<_>>(), None).await
}

#[test]
fn the_two_flags_choose_the_sources() {
    use KubeconfigSource::{InCluster, Inferred};
    let file = |path: &str| KubeconfigSource::File(path.into());
    for (control, target, want) in [
        ("c", "t", (file("c"), Some(file("t")))),
        ("", "t", (file("t"), Some(file("t")))),
        ("inClusterConfig", "t", (InCluster, Some(file("t")))),
        ("inClusterConfig", "", (InCluster, Some(InCluster))),
        ("c", "", (file("c"), Some(InCluster))),
        ("c", "none", (file("c"), None)),
        ("", "", (Inferred, Some(Inferred))),
    ] {
        assert_eq!(sources(control, target), want, "{control:?} {target:?}");
    }
}

#[tokio::test]
async fn kubeconfigs_that_kubectl_accepts_are_read() {
    let json = serde_json::to_string(&Kubeconfig::from_yaml(YAML).unwrap()).unwrap();
    let windows = format!("\u{feff}{}", YAML.replace('\n', "\r\n"));
    let with_stale_token = YAML.replace("{tokenFile", "{token: stale, tokenFile");
    let halves = YAML.split_at(YAML.find("users:").unwrap());
    let emptied =
        "apiVersion: v1\nclusters: null\ncontexts: null\ncurrent-context: \"\"\nusers: null\n";
    let blanks = YAML.replace("{tokenFile", "{client-key: '', client-certificate: '', tokenFile");
    let loser = YAML.replace(":1'", ":2'");
    for texts in [
        &[YAML][..],
        &[&json],
        &[&windows],
        &[&with_stale_token],
        &[&blanks],
        &[halves.0, halves.1],
        &[emptied, "", YAML, &loser],
    ] {
        let cluster = load_files(texts).await.unwrap();
        assert_eq!(cluster.host(), "127.0.0.1:1");
        assert_eq!(cluster.token.unwrap().header(), "Bearer s3cret");
        let user = &cluster.config.auth_info;
        assert!(user.token.is_none() && user.client_key.is_none() && !cluster.config.default_retry);
    }
}

#[tokio::test]
async fn utf_16_is_read_and_a_cut_file_is_refused() {
    for bytes_of in [u16::to_le_bytes, u16::to_be_bytes] {
        let bytes: Vec<_> = format!("\u{feff}{YAML}").encode_utf16().flat_map(bytes_of).collect();
        assert_eq!(load_files(&[&bytes]).await.unwrap().host(), "127.0.0.1:1");
        let error = load_files(&[&bytes[..bytes.len() - 1]]).await.err().unwrap();
        assert!(error.to_string().ends_with("neither UTF-8 nor UTF-16"), "{error}");
    }
}

#[test]
fn paths_start_at_the_file_and_base64_may_be_wrapped() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("config");
    let text = "\
clusters:
- name: k
  cluster:
    certificate-authority: /etc/ca.crt
    certificate-authority-data: |
      YWJj
      ZGVm
users:
- {name: near, user: {client-key: keys/a, exec: {command: bin/login, args: ['']}}}
- {name: installed, user: {exec: {command: login}}}
";
    std::fs::write(&path, text).unwrap();
    let read = serde_json::to_value(file::read(&path).unwrap()).unwrap();
    let beside = |name| folder.path().join(name).display().to_string();
    for (pointer, want) in [
        ("/clusters/0/cluster/certificate-authority", "/etc/ca.crt"),
        ("/clusters/0/cluster/certificate-authority-data", "YWJjZGVm"),
        ("/users/0/user/client-key", &beside("keys/a")),
        ("/users/0/user/exec/command", &beside("bin/login")),
        ("/users/0/user/exec/args/0", ""),
        ("/users/1/user/exec/command", "login"),
    ] {
        assert_eq!(read.pointer(pointer).unwrap(), want, "{pointer}");
    }
}

#[tokio::test]
async fn a_bad_kubeconfig_is_explained_in_one_line_that_quotes_no_secret() {
    for (text, want) in [
        ("s3cret".to_owned(), "line 1, column 1"),
        (YAML.replace("{tokenFile: token}", "{token: [s3cret"), "line 1"),
        (YAML.replace("tokenFile: token", "tokenFile: lost"), "cannot read its token file"),
        (YAML.replace("https://", ""), "must start with https://"),
        (YAML.replace("current-context: c", "current-context: typo"), "typo"),
        (String::new(), "no current-context"),
    ] {
        let error = load_files(&[&text]).await.err().unwrap().to_string();
        assert!(error.contains("config-0") && error.contains(want), "{error}");
        assert!(!error.contains("s3cret") && !error.contains('\n'), "{error}");
    }
}
