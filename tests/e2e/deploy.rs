//! What users install: the images, the chart, the alerts and the dashboard, and the pages on them.

mod examples;
mod guide;
mod helm;
mod images;
mod kubeadm;
mod lifecycle;
mod manual;
mod monitoring;
mod pods;
mod rendering;
mod switching;
