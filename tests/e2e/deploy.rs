//! What lies in `deploy/`: the chart, the alerts and the dashboard.

mod helm;
mod lifecycle;
mod monitoring;
mod pods;
mod rendering;
