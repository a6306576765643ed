use std::io::Read;

use clap::Parser;
use serde_json::{Value, json};
use tempfile::TempDir;
use xtask::cli::DevTask;

use super::*;

const PROGRAMS: [&str; 4] =
    ["machineset-controller", "machine-controller", "machine-controller-aws", "cloud"];

/// Has the folders `amd64` and `arm64`, whose programs are the header of a static one.
fn checkout() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (architecture, machine) in [("amd64", 62), ("arm64", 183), ("riscv", 243)] {
        let mut program = [0; 64];
        program[..7].copy_from_slice(b"\x7fELF\x02\x01\x01");
        (program[16], program[18], program[20], program[52]) = (2, machine, 1, 64);
        fs::create_dir(folder.path().join(architecture)).unwrap();
        for name in PROGRAMS.into_iter().chain(["aws"]) {
            fs::write(folder.path().join(architecture).join(name), program).unwrap();
        }
    }
    let certificate = "-----BEGIN CERTIFICATE-----\n";
    fs::write(folder.path().join("ca"), certificate).unwrap();
    fs::write(folder.path().join("key"), format!("{certificate}-----BEGIN PRIVATE KEY-----"))
        .unwrap();
    fs::write(folder.path().join("script"), "#!/bin/sh\n".repeat(10)).unwrap();
    folder
}

/// `@` stands for the folder.
fn images(folder: &TempDir, arguments: &str) -> Result<()> {
    let certificates = if arguments.contains("--ca-") { "" } else { "--ca-certificates=@/ca" };
    let line = format!("xtask images --output=@/out --bin-dir=@/amd64 {certificates} {arguments}");
    let words = line.split_whitespace().map(|it| it.replace('@', &folder.path().to_string_lossy()));
    let DevTask::Images(options) = DevTask::try_parse_from(words)? else { panic!("{line}") };
    run(&options)
}

fn unpack(archive: &[u8]) -> BTreeMap<String, (tar::Header, Vec<u8>)> {
    let mut archive = tar::Archive::new(archive);
    let entries = archive.entries().unwrap().map(|entry| {
        let (mut entry, mut content) = (entry.unwrap(), Vec::new());
        entry.read_to_end(&mut content).unwrap();
        (entry.path().unwrap().display().to_string(), (entry.header().clone(), content))
    });
    entries.collect()
}

/// The configuration of each architecture, with the entries of its layers added as `files`.
fn configurations(folder: &TempDir, image: &str) -> Vec<Value> {
    let layout = unpack(&fs::read(folder.path().join(format!("out/{image}.tar"))).unwrap());
    let blob = |it: &Value| {
        &layout[&format!("blobs/{}", it["digest"].as_str().unwrap().replace(':', "/"))].1
    };
    let parse = |content: &[u8]| serde_json::from_slice::<Value>(content).unwrap();
    let index = parse(blob(&parse(&layout["index.json"].1)["manifests"][0]));
    let describe = |entry: &Value| {
        let manifest = parse(blob(entry));
        let mut configuration = parse(blob(&manifest["config"]));
        assert_eq!(configuration["architecture"], entry["platform"]["architecture"]);
        let layers = manifest["layers"].as_array().unwrap();
        for (path, (header, content)) in layers.iter().flat_map(|layer| unpack(blob(layer))) {
            assert_eq!((header.uid().unwrap(), header.mtime().unwrap()), (0, 0), "{path}");
            let mode = format!("{:o}", header.mode().unwrap());
            configuration["files"][path] = json!({"mode": mode, "machine": content.get(18)});
        }
        configuration
    };
    index["manifests"].as_array().unwrap().iter().map(describe).collect()
}

#[test]
fn each_architecture_gets_its_own_programs_and_each_image_its_own_flags() {
    let folder = checkout();
    let arguments = "--bin-dir=@/arm64 --provider=@/arm64/cloud --provider=@/amd64/cloud \
                     --env=MCM_MAX_AGE=30d --env=MCM_DRIVER_TIMEOUT=1h --env=NO_PROXY=a=b";
    images(&folder, arguments).unwrap();
    assert_eq!(fs::read_dir(folder.path().join("out")).unwrap().count(), 2);

    let machines = configurations(&folder, "machine-controller-cloud");
    assert_eq!(machines.len(), 2);
    for (image, (architecture, machine)) in machines.iter().zip([("amd64", 62), ("arm64", 183)]) {
        assert_eq!(image["architecture"], architecture);
        for program in ["machine-controller", "provider"] {
            assert_eq!(image["files"][program], json!({"mode": "755", "machine": machine}));
        }
        let variables = [
            "LD_LIBRARY_PATH=/lib",
            "MCM_DRIVER_TIMEOUT=1h",
            "MCM_PROVIDER_COMMAND=/provider",
            "NO_PROXY=a=b",
        ];
        assert_eq!(image["config"]["Env"], json!(variables));
        // The image's user owns nothing, so it reads everything as one of the others.
        for (path, file) in image["files"].as_object().unwrap() {
            let allowed = if path == "tmp" { &["1777"][..] } else { &["644", "755"] };
            assert!(allowed.contains(&file["mode"].as_str().unwrap()), "{path}: {file}");
        }
    }
    let sets = &configurations(&folder, "machineset-controller")[0];
    assert_eq!(
        sets["config"]["Env"],
        json!(["LD_LIBRARY_PATH=/lib", "MCM_MAX_AGE=30d", "NO_PROXY=a=b"])
    );
    assert!(sets["files"]["provider"].is_null());

    let archive = || fs::read(folder.path().join("out/machine-controller-cloud.tar")).unwrap();
    let first = archive();
    images(&folder, arguments).unwrap();
    assert!(archive() == first, "a second run writes other bytes");
}

#[test]
fn a_mistake_is_named_before_anything_is_written() {
    let folder = checkout();
    for (arguments, cause) in [
        ("--env=MCM_MAX_AEG=1h", "MCM_MAX_AEG is no flag"),
        ("machine-controller --env=MCM_MAX_AGE=1h", "MCM_MAX_AGE is no flag of the chosen"),
        ("machine-controller-aws --env=MCM_PROVIDER_COMMAND=a", "is no flag of the chosen"),
        ("--env=mcm_max_age=1h", "write MCM_MAX_AGE"),
        ("--env=--max-age=1h", "is not NAME=VALUE"),
        ("--env=MCM_MAX_AGE", "is not NAME=VALUE"),
        ("--env=A=1 --env=A=2", "sets A twice"),
        ("--provider=@/amd64/cloud --env=MCM_PROVIDER_ENDPOINT=a", "contradicts --provider"),
        ("--provider=@/script", "no compiled Linux program"),
        ("--provider=@/absent", "cannot read"),
        ("--provider=@/riscv/cloud", "not amd64 or arm64"),
        ("--provider=@/arm64/cloud", "the provider is for arm64, and the images are for amd64"),
        ("--provider=@/amd64/cloud --provider=@/arm64/aws", "must have one name"),
        ("--provider=@/amd64/cloud machineset-controller", "not among those chosen"),
        ("--provider=@/amd64/aws machine-controller machine-controller-aws", "rename"),
        ("--bin-dir=@/amd64", "are both for amd64"),
        ("--ca-certificates=@/script", "has no certificate"),
        ("--ca-certificates=@/key", "has a private key"),
    ] {
        let error = format!("{:#}", images(&folder, arguments).expect_err(arguments));
        assert!(error.contains(cause), "{arguments}: {error}");
        assert!(!folder.path().join("out").exists(), "{arguments}");
    }
}
