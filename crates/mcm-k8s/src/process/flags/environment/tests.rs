use clap::{ArgGroup, CommandFactory, FromArgMatches};
use mcm_core::ReclaimPolicy;
use proptest::prelude::*;

use super::super::{CommandLine, ControllerFlags, MachineFlags, SetFlags, command, parse};
use super::*;

#[derive(clap::Parser)]
#[command(name = "program", group = ArgGroup::new("provider"))]
struct ProgramWithChild {
    #[arg(long, group = "provider")]
    provider_endpoint: Option<String>,
    #[arg(long, group = "provider")]
    provider_command: Option<String>,
    #[arg(long, conflicts_with = "provider_endpoint")]
    provider_arg: Vec<String>,
}

type Variables<'a> = &'a [(&'a str, &'a str)];

const CHILD: (&str, &str) = ("MCM_PROVIDER_COMMAND", "/provider");

fn read<Controller: ControllerFlags>(
    variables: Variables<'_>,
    line: &str,
) -> Result<CommandLine<Controller>, EarlyExit> {
    let variables = variables.iter().map(|(name, value)| (name.into(), value.into()));
    parse(ProgramWithChild::command(), line.split_whitespace().map(OsString::from), variables)
}

fn program(variables: Variables<'_>, line: &str) -> ProgramWithChild {
    ProgramWithChild::from_arg_matches(&read::<MachineFlags>(variables, line).unwrap().matches)
        .unwrap()
}

fn usage_error(variables: Variables<'_>, line: &str) -> String {
    match read::<MachineFlags>(variables, line).err() {
        Some(EarlyExit::UsageError(text)) => text,
        other => panic!("{variables:?} {line} gives {other:?}"),
    }
}

#[test]
fn every_flag_has_a_variable() {
    fn check<Controller: ControllerFlags>() {
        let command = command::<Controller>(ProgramWithChild::command());
        for flag in command.get_arguments().filter(|flag| flag.get_id() != "help") {
            let name = flag.get_long().unwrap();
            let variables = [(variable_of(name).into(), "1".into())];
            let words = EnvironmentFlags::read(&command, &[], variables).unwrap().words;
            assert_eq!(words, [OsString::from(format!("--{name}=1"))]);
        }
    }
    check::<MachineFlags>();
    check::<SetFlags>();
}

#[test]
fn a_variable_sets_its_flag_unless_the_command_line_does() {
    let variables = [
        ("MCM_MACHINE_RECLAIM_POLICY", " Retain\r\n"),
        ("MCM_LEADER_ELECT", "false"),
        ("MCM_NAMESPACE", "image"),
        ("MCM_V", "-1"),
        ("MCM_PORT", ""),
    ];
    let CommandLine { process, controller, .. } = read::<SetFlags>(&variables, "").unwrap();
    assert_eq!(controller.into_settings(true).reclaim_policy, ReclaimPolicy::Retain);
    assert_eq!((&*process.namespace, process.verbosity), ("image", -1));
    assert_eq!((process.listen_address().port(), process.election().is_some()), (10258, false));

    let process = read::<SetFlags>(&variables, "--namespace a -v3 --leader_elect").unwrap().process;
    assert_eq!((&*process.namespace, process.verbosity), ("a", 3));
    assert!(process.election().is_some());
    assert_eq!(process.warnings, ["the variable MCM_PORT is ignored: it is empty"]);
    assert_eq!(process.variables, ["MCM_MACHINE_RECLAIM_POLICY"]);
    assert!(read::<SetFlags>(&[("MCM_PORT", "none")], "--port=1").is_ok());

    let flags = read::<MachineFlags>(&[("MCM_NODE_CONDITIONS", "")], "").unwrap().controller;
    assert_eq!(flags.into_settings(true).node_conditions, "");
}

#[test]
fn a_repeated_flag_has_a_value_on_each_line() {
    let variables = [CHILD, ("MCM_PROVIDER_ARG", "--a=1,2\r\r--b=x y\r\n")];
    assert_eq!(program(&variables, "").provider_arg, ["--a=1,2", "--b=x y"]);
    assert_eq!(program(&variables, "--c").provider_arg, ["--a=1,2", "--b=x y", "--c"]);
    assert_eq!(program(&variables, "--provider-arg --v=2").provider_arg, ["--v=2"]);

    let other = program(&variables, "--provider-endpoint=there");
    assert_eq!((other.provider_command, other.provider_arg.len()), (None, 0));
    assert_eq!(other.provider_endpoint.as_deref(), Some("there"));
}

#[test]
fn a_mistyped_or_invalid_variable_is_named() {
    for (variable, value, want) in [
        ("MCM_DRY_RNU", "true", "MCM_DRY_RNU is unknown; did you mean MCM_DRY_RUN?"),
        ("MCM_DRYRUN", "true", "did you mean MCM_DRY_RUN?"),
        ("MCM_DRY", "true", "did you mean MCM_DRY_RUN?"),
        ("MCM_DRY_RUN_MODE", "true", "did you mean MCM_DRY_RUN?"),
        ("MCM_ENABLE_DRYRUN", "true", "did you mean MCM_DRY_RUN?"),
        ("mcm_dry-run", "true", "did you mean MCM_DRY_RUN?"),
        ("MCM_machine_health_timeout", "1m", "did you mean MCM_MACHINE_HEALTH_TIMEOUT?"),
        ("MCM_DRY_RUN", "yes", "use true or false; --dry-run comes from MCM_DRY_RUN"),
        ("MCM_DRIVER_TIMEOUT", "60", "comes from MCM_DRIVER_TIMEOUT"),
        ("MCM_PORT", "0", "--port must be from 1 to 65535; --port comes from MCM_PORT"),
        ("MCM_NAMESPACE", "\"a\"", "comes from MCM_NAMESPACE"),
    ] {
        let text = usage_error(&[(variable, value), ("MCM_V", "1")], "");
        assert!(text.ends_with(want), "{text}");
        let help = read::<MachineFlags>(&[(variable, value)], "--help").err();
        assert!(matches!(help, Some(EarlyExit::Output(help)) if help.contains("MCM_DRY_RUN")));
    }
}

#[test]
fn other_variables_do_not_break_the_start() {
    let variables = [
        ("MCM_PORT", "tcp://10.0.0.1:80"),
        ("MCM_SERVICE_HOST", "10.0.0.1"),
        ("MCM_SERVICE_PORT", "80"),
        ("MCM_SERVICE_PORT_METRICS", "80"),
        ("MCM_PORT_80_TCP", "tcp://10.0.0.1:80"),
        ("MCM_PORT_80_TCP_ADDR", "10.0.0.1"),
        ("MCM_AUTOSCALER_PORT", "udp://[fd00::1]:8086"),
        ("MCM_AUTOSCALER_PORT_8086_UDP_PORT", "8086"),
        ("MCMLXXXIV", "1"),
        ("MCM_SAFETY_UP", "1"),
        ("MCM_VERSION", "1"),
    ];
    let process = read::<MachineFlags>(&variables, "").unwrap().process;
    assert_eq!(process.listen_address().port(), 10259);
    let want = [
        "the variable MCM_SAFETY_UP is ignored: only machineset-controller has --safety-up",
        "the variable MCM_VERSION is ignored: program has no such setting",
    ];
    assert_eq!(process.warnings, want);
}

#[test]
fn unknown_flags_go_to_a_child_as_they_were_written() {
    let theirs =
        "--ironcore-kubeconfig=/a=b --node_name-policy Name --offset -1 -verbose --foundry";
    let want: Vec<_> = theirs.split(' ').collect();
    assert_eq!(program(&[CHILD], &format!("-v 3 {theirs} --port 1")).provider_arg, want);
    assert_eq!(program(&[], &format!("{theirs} --provider-command p")).provider_arg, want);

    for (line, want) in [
        ("--metal-kubeconfig=a --provider-endpoint=there", "'--metal-kubeconfig'"),
        ("--dry-rnu", "--dry-rnu is unknown; did you mean --dry-run?"),
        ("--dry", "--dry is unknown; did you mean --dry-run?"),
        ("--dry-run-mode=on", "--dry-run-mode is unknown; did you mean --dry-run?"),
        ("--Dry_Run_Only", "--Dry_Run_Only is unknown; did you mean --dry-run?"),
        ("--enable-dry-run", "--enable-dry-run is unknown; did you mean --dry-run?"),
        ("-dry-run", "-dry-run is unknown; did you mean --dry-run?"),
        ("--machine-reclaim-policy=Retain", "only machineset-controller has it"),
        ("--dry-run false", "'false'"),
        ("--region=a b", "'b'"),
    ] {
        let text = usage_error(&[CHILD], line);
        assert!(text.contains(want), "{line}: {text}");
    }
}

proptest! {
    #[test]
    fn a_value_reaches_its_flag_and_no_other(value in "[!-~]([ -~]{0,20}[!-~])?") {
        let process = read::<SetFlags>(&[("MCM_CONTROL_KUBECONFIG", &value)], "").unwrap().process;
        prop_assert_eq!(process.control_kubeconfig, value);
        prop_assert!(process.target_kubeconfig.is_empty());
    }

    #[test]
    fn a_flag_that_is_passed_on_is_unchanged(flag in "--?x[a-z_-]{0,3}(=.{0,8})?") {
        let variables = [(CHILD.0.into(), CHILD.1.into())];
        let line = parse::<MachineFlags>(ProgramWithChild::command(), [(&flag).into()], variables).unwrap();
        prop_assert_eq!(ProgramWithChild::from_arg_matches(&line.matches).unwrap().provider_arg, [flag]);
    }
}
