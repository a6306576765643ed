//! The check against drivers that are broken on purpose.

#![cfg(test)]

mod cloud;

use std::time::Duration;

use cloud::{Defect, DefectiveCloud, PASSWORD, STRANGER};
use mcm_api::MachineClass;
use mcm_api::k8s_openapi::ByteString;
use mcm_api::k8s_openapi::api::core::v1::Secret;
use mcm_conformance::{Check, Report, Rule, Verdict};

const BREACHES: &[(Defect, Rule)] = &[
    (Defect::RefusesThePassword, Rule::Create),
    (Defect::FailsAndNamesAnUnlistedVm, Rule::Create),
    (Defect::HandsOutAStranger, Rule::SeparateVms),
    (Defect::CreatesTwiceAndHasNoStatus, Rule::RepeatableCreate),
    (Defect::NeverInitializes, Rule::Initialize),
    (Defect::AbsentIsInternal, Rule::AbsentIsNotFound),
    (Defect::UninitializedNamesNoVm, Rule::FindByName),
    (Defect::FindsNothingById, Rule::FindById),
    (Defect::ListsNodeNames, Rule::List),
    (Defect::IgnoresDeletionById, Rule::DeleteById),
    (Defect::IgnoresDeletionByNameAndShowsNoName, Rule::DeleteByName),
    (Defect::DeletesByPrefix, Rule::DeleteNoOther),
    (Defect::GoesByNameAlone, Rule::IdBeforeName),
    (Defect::FallsBackOnTheName, Rule::IdBeforeName),
    (Defect::DeletesByIdAndName, Rule::IdBeforeName),
    (Defect::SecondDeletionFails, Rule::RepeatableDelete),
    (Defect::BadClassIsNotFound, Rule::Codes),
    (Defect::BadPasswordIsNotFound, Rule::Credentials),
    (Defect::BadPasswordEmptiesTheList, Rule::Credentials),
    (Defect::BadPasswordEndsADeletion, Rule::Credentials),
    (Defect::Hangs, Rule::Deadlines),
    (Defect::Blocks, Rule::Deadlines),
    (Defect::BlocksForTwoSeconds, Rule::NoBlocking),
    (Defect::AnswersOneCallAtATime, Rule::NoBlocking),
    (Defect::Panics, Rule::NoPanic),
];

const QUIRKS: &[(Defect, Rule)] = &[
    (Defect::NamesNoNode, Rule::Create),
    (Defect::CreatesTwice, Rule::RepeatableCreate),
    (Defect::RepeatDestroysTheVm, Rule::RepeatableCreate),
    (Defect::LeaksWhenCutShort, Rule::InterruptedCreate),
    (Defect::FindsNothingByName, Rule::FindByName),
    (Defect::StatusGarblesTheId, Rule::FindById),
    (Defect::ListsNothing, Rule::List),
    (Defect::IgnoresDeletionByName, Rule::DeleteByName),
    (Defect::DeletionNeedsUid, Rule::DeleteOrphan),
    (Defect::StatusPrefersTheName, Rule::IdBeforeName),
    (Defect::KeysByName, Rule::IdBeforeName),
    (Defect::DeletedIsInternal, Rule::DeletedIsGone),
    (Defect::StatusShowsDeletedVms, Rule::DeletedIsGone),
    (Defect::BadClassIsUnavailable, Rule::Codes),
    (Defect::BadPasswordIsNotFoundByName, Rule::Credentials),
    (Defect::ClaimsEveryVolume, Rule::ForeignVolumes),
];

fn secret() -> Secret {
    let data = [("password".to_owned(), ByteString(PASSWORD.into()))];
    Secret { data: Some(data.into()), ..Secret::default() }
}

async fn check(defect: Defect) -> (Report, Vec<String>) {
    let (cloud, mut check) = (DefectiveCloud::new(defect), Check::new().patience(Duration::ZERO));
    if matches!(defect, Defect::Hangs | Defect::Blocks) {
        check = check.call_timeout(Duration::from_millis(500));
    }
    (check.run(&cloud, MachineClass::default(), secret()).await, cloud.provider_ids())
}

#[tokio::test]
async fn a_sound_driver_keeps_every_rule() {
    let run = async {
        let cloud = DefectiveCloud::new(Defect::None);
        let report = mcm_conformance::check(&cloud, MachineClass::default(), secret()).await;
        (report, cloud.provider_ids())
    };
    let (report, vms) = tokio::spawn(run).await.unwrap();
    assert!(Rule::ALL.iter().all(|rule| *report.verdict(*rule) == Verdict::Kept), "{report}");
    assert!(report.passed(), "{report}");
    assert_eq!(vms, [STRANGER]);
}

#[tokio::test]
async fn each_defect_breaks_its_own_rule_and_only_the_stranger_stays() {
    for rule in Rule::ALL {
        let is_tried = BREACHES.iter().chain(QUIRKS).any(|(_, it)| it == rule);
        assert!(is_tried, "no driver departs from {rule:?}");
    }
    for (defect, rule) in BREACHES {
        let (report, vms) = check(*defect).await;
        assert_eq!(
            (report.broken(), report.passed()),
            (vec![*rule], false),
            "{defect:?}\n{report}"
        );
        assert_eq!(vms, [STRANGER], "{defect:?}\n{report}");
    }
}

#[tokio::test]
async fn a_quirk_passes_with_a_warning_that_says_what_is_lost() {
    for (defect, rule) in QUIRKS {
        let (report, vms) = check(*defect).await;
        assert_eq!(
            (report.warnings(), report.passed()),
            (vec![*rule], true),
            "{defect:?}\n{report}"
        );
        let skips = Rule::ALL.iter().any(|it| *report.verdict(*it) == Verdict::NotReached);
        let text = report.to_string();
        assert!(!skips && text.contains("\n             So "), "{defect:?}\n{text}");
        assert!(text.ends_with("The driver passes, with 1 warning."), "{defect:?}\n{text}");
        assert_eq!(vms, [STRANGER], "{defect:?}\n{text}");
    }
}

#[tokio::test]
async fn every_lost_reply_may_make_a_twin_that_is_collected_but_must_destroy_no_vm() {
    let (report, vms) = check(Defect::CreatesTwiceAndFindsNothingByName).await;
    assert!(report.passed() && report.to_string().contains("every lost reply"), "{report}");
    assert_eq!(
        report.warnings(),
        [Rule::RepeatableCreate, Rule::InterruptedCreate, Rule::FindByName]
    );
    assert_eq!(vms, [STRANGER]);

    let (report, vms) = check(Defect::RepeatDestroysTheVmAndNoStatusPreventsIt).await;
    assert_eq!(report.broken(), [Rule::RepeatableCreate, Rule::InterruptedCreate], "{report}");
    assert_eq!(vms, [STRANGER]);
}

#[tokio::test]
async fn wrong_credentials_can_be_left_out() {
    let cloud = DefectiveCloud::new(Defect::BadPasswordIsNotFound);
    let check = Check::new().without_wrong_credentials();
    let report = check.run(&cloud, MachineClass::default(), secret()).await;
    assert!(matches!(report.verdict(Rule::Credentials), Verdict::Unimplemented(_)), "{report}");
}

#[tokio::test]
async fn optional_calls_may_be_missing() {
    let (report, vms) = check(Defect::OffersNothingOptional).await;
    assert!(report.passed(), "{report}");
    assert_eq!(*report.verdict(Rule::List), Verdict::Unimplemented("ListMachines"));
    assert!(Rule::ALL.iter().all(|it| *report.verdict(*it) != Verdict::NotReached), "{report}");
    assert_eq!(vms, [STRANGER]);
}

#[tokio::test]
async fn a_report_gives_the_cause_without_the_secret() {
    let text = check(Defect::RefusesThePassword).await.0.to_string();
    assert!(text.contains("CreateMachine answered Unauthenticated: not [redacted]"), "{text}");
    let text = check(Defect::FailsAndNamesAnUnlistedVm).await.0.to_string();
    assert!(text.contains(r"no\u001b[2J address"), "{text}");
}

#[tokio::test]
async fn vms_that_cannot_be_deleted_are_named() {
    let (report, vms) = check(Defect::DeletesNothing).await;
    assert_eq!((report.leftovers().len(), vms.len()), (4, 5), "{report}");
    assert!(report.to_string().contains("LEFT BEHIND  conformance-"), "{report}");
}

#[tokio::test]
async fn nothing_is_made_if_strangers_cannot_be_told_apart() {
    for (defect, rule) in [
        (Defect::IgnoresNames, Rule::AbsentIsNotFound),
        (Defect::IgnoresNamesAndIsUninitialized, Rule::AbsentIsNotFound),
        (Defect::FirstListFailsAndHandsOutAStranger, Rule::List),
    ] {
        let (report, vms) = check(defect).await;
        assert_eq!(vms, [STRANGER], "{defect:?}\n{report}");
        assert_eq!(report.broken(), [rule], "{defect:?}\n{report}");
        assert_eq!(*report.verdict(Rule::Create), Verdict::NotReached, "{defect:?}\n{report}");
        assert!(report.leftovers().is_empty(), "{defect:?}\n{report}");
    }
}

#[tokio::test]
async fn a_machine_that_was_taken_for_a_stranger_is_reported_and_not_deleted() {
    for (defect, rule, leftovers) in [
        (Defect::OnlyStatusMindsNames, Rule::SeparateVms, 1),
        (Defect::FallsBackOnAStranger, Rule::DeletedIsGone, 3),
    ] {
        let (report, vms) = check(defect).await;
        assert_eq!(vms, [STRANGER], "{defect:?}\n{report}");
        assert_eq!(report.broken(), [rule], "{defect:?}\n{report}");
        let named = report.leftovers().iter().filter(|it| it.contains(STRANGER));
        assert_eq!(named.count(), leftovers, "{defect:?}\n{report}");
    }
}

#[tokio::test]
async fn a_stopped_check_cleans_up() {
    let cloud = DefectiveCloud::new(Defect::LeaksWhenCutShort);
    let stop = async {
        while cloud.provider_ids().len() < 5 {
            tokio::task::yield_now().await;
        }
    };
    let report = Check::new().run_until(stop, &cloud, MachineClass::default(), secret()).await;
    assert!(!report.passed() && report.broken().is_empty(), "{report}");
    assert_eq!(cloud.provider_ids(), [STRANGER]);
}

#[tokio::test]
async fn a_vm_that_shows_up_after_the_stop_is_deleted_too() {
    for defect in [Defect::LaunchesLate, Defect::LaunchesATwinLate] {
        let cloud = DefectiveCloud::new(defect);
        let stop = async {
            while !cloud.is_launching() {
                tokio::task::yield_now().await;
            }
        };
        let report = Check::new().run_until(stop, &cloud, MachineClass::default(), secret()).await;
        assert!(!cloud.is_launching(), "{defect:?}\n{report}");
        assert_eq!(cloud.provider_ids(), [STRANGER], "{defect:?}\n{report}");
    }
}
