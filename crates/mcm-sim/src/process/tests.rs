use std::io::Read;

use tempfile::TempDir;

use super::*;

fn shell(script: &str, dir: &TempDir) -> ChildProcess {
    let mut command = Command::new("sh");
    command.args(["-c", script]).current_dir(dir);
    ChildProcess::spawn(&mut command, dir.path().join("sh.log")).unwrap()
}

/// Starts a child and a grandchild that hold a pipe open for as long as either lives.
fn family(dir: &TempDir) -> (ChildProcess, File) {
    let pipe = dir.path().join("pipe");
    assert!(Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    let process = shell("(sleep 120; echo survived) > pipe & wait", dir);
    (process, File::open(pipe).unwrap())
}

fn assert_writers_are_killed(mut pipe: File) {
    let mut output = String::new();
    pipe.read_to_string(&mut output).unwrap();
    assert_eq!(output, "");
}

#[test]
fn dropping_kills_the_descendants_too() {
    let dir = TempDir::new().unwrap();
    let (process, pipe) = family(&dir);
    drop(process);
    assert_writers_are_killed(pipe);
}

#[test]
fn the_program_ends_with_its_parent_even_if_no_destructor_runs() {
    let dir = TempDir::new().unwrap();
    let (mut process, pipe) = family(&dir);
    // Closing our descriptors is all that the kernel does for us after a SIGKILL.
    drop(process.group.leader.stdin.take());
    assert_writers_are_killed(pipe);
}

#[tokio::test]
async fn terminating_lets_the_program_choose_its_exit() {
    let dir = TempDir::new().unwrap();
    let mut process = shell("trap 'exit 7' TERM; sleep 120 & touch ready; wait", &dir);
    process.wait_until_ready(|| async { dir.path().join("ready").exists() }).await.unwrap();
    assert_eq!(process.terminate().await.unwrap().code(), Some(7));
}

#[tokio::test]
async fn an_early_exit_is_reported_with_the_end_of_the_log() {
    let dir = TempDir::new().unwrap();
    let mut process = shell("echo first; seq 100; echo bad flag >&2; exit 2", &dir);
    let message = process.wait_until_ready(|| async { false }).await.unwrap_err().to_string();
    assert!(message.starts_with("sh ended with exit status: 2"), "{message}");
    assert!(message.ends_with("100\nbad flag") && !message.contains("first"), "{message}");
}

#[test]
fn a_missing_program_is_named() {
    let dir = TempDir::new().unwrap();
    let program = dir.path().join("absent");
    let error =
        ChildProcess::spawn(&mut Command::new(&program), dir.path().join("log")).unwrap_err();
    assert_eq!(error.to_string(), format!("cannot start {}", program.display()));
}
