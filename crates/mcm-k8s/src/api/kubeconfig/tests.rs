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

async fn load_files(texts: &[&str]) -> Result<Access, KubeconfigError> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("token"), "s3cret\r\n").unwrap();
    let write = |(number, text): (usize, &&str)| {
        let path = folder.path().join(format!("config-{number}"));
        std::fs::write(&path, text).unwrap();
        path
    };
    from_files(&texts.iter().enumerate().map(write).collect::<Vec<_>>()).await
}

#[test]
fn the_two_flags_choose_the_sources() {
    use Source::{InCluster, Surroundings};
    let file = |path: &str| Source::File(path.into());
    for (control, target, want) in [
        ("c", "t", (file("c"), Some(file("t")))),
        ("", "t", (file("t"), Some(file("t")))),
        ("inClusterConfig", "t", (InCluster, Some(file("t")))),
        ("inClusterConfig", "", (InCluster, Some(InCluster))),
        ("c", "", (file("c"), Some(InCluster))),
        ("c", "none", (file("c"), None)),
        ("", "", (Surroundings, Some(Surroundings))),
    ] {
        assert_eq!(sources(control, target), want, "{control:?} {target:?}");
    }
}

#[tokio::test]
async fn kubeconfigs_are_read_as_people_save_them() {
    let json = serde_json::to_string(&Kubeconfig::from_yaml(YAML).unwrap()).unwrap();
    let windows = format!("\u{feff}{}", YAML.replace('\n', "\r\n"));
    let with_stale_token = YAML.replace("{tokenFile", "{token: stale, tokenFile");
    let halves = YAML.split_at(YAML.find("users:").unwrap());
    for texts in [&[YAML][..], &[&json], &[&windows], &[&with_stale_token], &[halves.0, halves.1]] {
        let access = load_files(texts).await.unwrap();
        assert_eq!(access.host(), "127.0.0.1:1");
        assert_eq!(access.token.unwrap().header(), "Bearer s3cret");
        assert!(access.config.auth_info.token.is_none() && !access.config.default_retry);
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
