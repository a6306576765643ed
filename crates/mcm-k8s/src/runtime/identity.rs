//! The Lease, Event source and metric labels of each of the two controllers.

use mcm_core::Metric;

use super::events::Component;

pub(crate) struct ControllerIdentity {
    /// Every implementation of the controller contends for this same Lease.
    pub(crate) lease: &'static str,
    pub(crate) component: Component,
    /// The labels of `mcm_misc_scrape_failure_total`.
    pub(crate) binary_label: &'static str,
    pub(crate) scraped_kinds: &'static [&'static str],
    pub(crate) engine_metrics: fn() -> Vec<&'static Metric>,
}

pub(crate) const MACHINES: ControllerIdentity = ControllerIdentity {
    lease: "machine-controller",
    component: |_| "machine-controller",
    binary_label: "machine-controller-manager-provider",
    scraped_kinds: &["Machine-count"],
    engine_metrics: Metric::of_machine_controller,
};

pub(crate) const SETS: ControllerIdentity = ControllerIdentity {
    lease: "machine-controller-manager",
    component: |reason| match reason {
        "SuccessfulCreate" | "FailedCreate" | "SuccessfulDelete" | "FailedDelete" => {
            "machineset-controller"
        }
        _ => "machine-controller-manager",
    },
    binary_label: "machine-controller-manager",
    scraped_kinds: &["Machineset-count", "Machinedeployment-count"],
    engine_metrics: Metric::of_machineset_controller,
};
