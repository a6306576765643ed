//! The CPU time and resident memory of the controllers, as Linux accounts for them.

use std::fs;

use mcm_e2e::prelude::*;

/// `USER_HZ`, the unit of the times in `/proc`.
const TICKS_PER_SECOND: f64 = 100.0;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Usage {
    pub(super) cpu_seconds: f64,
    pub(super) resident_mib: f64,
    pub(super) peak_mib: f64,
}

/// Measures both controllers from a moment on.
pub(super) struct UsageMeter([(u32, Usage); 2]);

impl UsageMeter {
    pub(super) fn start(world: &World) -> Result<Self> {
        let [first, second] = Binary::BOTH.map(|controller| {
            let id = world.replica(controller)?.id();
            // This makes the kernel forget the peak so far. Sampling would miss short peaks.
            let path = format!("/proc/{id}/clear_refs");
            fs::write(&path, "5").with_context(|| format!("cannot write to {path}"))?;
            anyhow::Ok((id, read(id)?))
        });
        Ok(Self([first?, second?]))
    }

    /// In the order of [`Binary::BOTH`].
    pub(super) fn read(&self) -> Result<[Usage; 2]> {
        let [first, second] = self.0.map(|(id, before)| {
            read(id).map(|now| Usage { cpu_seconds: now.cpu_seconds - before.cpu_seconds, ..now })
        });
        Ok([first?, second?])
    }

    pub(super) fn resident_mib(&self) -> Result<f64> {
        Ok(self.read()?.iter().map(|usage| usage.resident_mib).sum())
    }
}

fn read(id: u32) -> Result<Usage> {
    let file = |name| {
        let path = format!("/proc/{id}/{name}");
        fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))
    };
    parse(&file("stat")?, &file("status")?)
        .with_context(|| format!("/proc/{id} shows no CPU time or no memory"))
}

fn parse(stat: &str, status: &str) -> Option<Usage> {
    // The program's name comes in parentheses, and may itself contain anything.
    let mut times = stat.rsplit_once(')')?.1.split_whitespace().skip(11).map(str::parse::<f64>);
    let (user, system) = (times.next()?.ok()?, times.next()?.ok()?);
    let mib = |key: &str| {
        let line = status.lines().find_map(|line| line.strip_prefix(key))?;
        Some(line.split_whitespace().next()?.parse::<f64>().ok()? / 1024.0)
    };
    let cpu_seconds = (user + system) / TICKS_PER_SECOND;
    Some(Usage { cpu_seconds, resident_mib: mib("VmRSS:")?, peak_mib: mib("VmHWM:")? })
}

#[cfg(test)]
mod tests {
    use super::*;

    const STAT: &str = "7 (a) b) S 1 7 7 0 -1 4194304 900 0 3 0 250 50 11 13 20 0 4 0 100";

    #[test]
    fn user_and_system_time_add_up_and_memory_is_in_mebibytes() {
        let status = "VmPeak:\t 99999 kB\nVmHWM:\t    3072 kB\nVmRSS:\t    1536 kB\n";
        let expected = Usage { cpu_seconds: 3.0, resident_mib: 1.5, peak_mib: 3.0 };
        assert_eq!(parse(STAT, status), Some(expected));
    }

    #[test]
    fn a_process_that_has_ended_has_no_usage() {
        assert_eq!(parse(STAT, "State:\tZ (zombie)\n"), None);
    }
}
