//! `blockDevices`.

use std::collections::BTreeSet;

use aws_sdk_ec2::types::{BlockDeviceMapping, EbsBlockDevice, VolumeType};

use crate::fields::JsonField;

const ROOT: &str = "/root";
const VOLUME_TYPES: [&str; 6] = ["gp2", "gp3", "io1", "st1", "sc1", "standard"];

pub(super) struct Disk {
    /// `None` for the root volume, whose name is the image's.
    device: Option<String>,
    volume: EbsBlockDevice,
}

impl Disk {
    pub(super) fn mapping(&self, root: &str) -> BlockDeviceMapping {
        let device = self.device.as_deref().unwrap_or(root);
        BlockDeviceMapping::builder().device_name(device).ebs(self.volume.clone()).build()
    }
}

pub(super) fn read(spec: &JsonField<'_>) -> Vec<Disk> {
    let list = spec.get("blockDevices");
    let items = list.required_items();
    let mut names = BTreeSet::new();
    let mut disks = Vec::new();
    for item in &items {
        let field = item.get("deviceName");
        let name = field.text().unwrap_or_default();
        let is_root = items.len() == 1 || name == ROOT;
        let patterns = "must be /root, /dev/sd[a-z] or /dev/xvd[a-c][a-z]?";
        field.check(is_root || is_data_device(&name), patterns);
        field.check(names.insert(name.clone()), "is used twice");
        disks.push(Disk { device: (!is_root).then_some(name), volume: volume(&item.get("ebs")) });
    }
    list.check(disks.iter().any(|disk| disk.device.is_none()), "needs a device named /root");
    disks
}

fn is_data_device(name: &str) -> bool {
    matches!(
        name.strip_prefix("/dev/").map(str::as_bytes),
        Some(
            [b's', b'd', b'a'..=b'z']
                | [b'x', b'v', b'd', b'a'..=b'c']
                | [b'x', b'v', b'd', b'a'..=b'c', b'a'..=b'z']
        )
    )
}

fn volume(ebs: &JsonField<'_>) -> EbsBlockDevice {
    let kind = ebs.get("volumeType").required_choice(&VOLUME_TYPES);
    let size = ebs.get("volumeSize");
    size.check(size.is_present(), "is required");
    let iops = ebs.get("iops").integer_in(0..=i32::MAX).filter(|iops| *iops != 0);
    ebs.get("iops").check(iops.is_some() || kind != Some(VolumeType::Io1), "is required for io1");
    EbsBlockDevice::builder()
        .set_volume_type(kind)
        .set_volume_size(size.integer_in(1..=i32::MAX))
        .set_iops(iops)
        .set_throughput(ebs.get("throughput").integer_in(1..=i32::MAX))
        .encrypted(ebs.get("encrypted").flag().unwrap_or(false))
        .delete_on_termination(ebs.get("deleteOnTermination").flag().unwrap_or(true))
        .set_snapshot_id(ebs.get("snapshotID").filled_text())
        .build()
}
