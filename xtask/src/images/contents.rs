//! The files of an image, as layers. Equal files give equal bytes, whoever packs them and when.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tar::{Builder, EntryType, Header};
use xtask::workspace::root;

use super::program::LinuxProgram;

/// Go's providers look up their user, and glibc reads here how to resolve a name.
const SYSTEM_FILES: [(&str, &str); 3] = [
    ("/etc/passwd", "root:x:0:0::/:/sbin/nologin\nnonroot:x:65532:65532::/:/sbin/nologin\n"),
    ("/etc/group", "root:x:0:\nnonroot:x:65532:\n"),
    ("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n"),
];
/// The licences of the shared libraries, where Debian and Ubuntu keep them.
const LIBRARY_LICENCES: [&str; 2] =
    ["/usr/share/doc/libc6/copyright", "/usr/share/doc/libgcc-s1/copyright"];

/// Each file's mode and content, by its absolute path.
type LayerFiles = BTreeMap<PathBuf, (u32, Vec<u8>)>;

/// A base that the images share, and then each program at its path.
pub(super) fn layers(
    programs: &[(&str, &LinuxProgram)],
    certificates: &Path,
) -> Result<Vec<Vec<u8>>> {
    let mut base =
        LayerFiles::from(SYSTEM_FILES.map(|(path, text)| (path.into(), (0o644, text.into()))));
    base.extend([
        copy("/etc/ssl/certs/ca-certificates.crt", certificates, 0o644)?,
        copy("/usr/share/doc/machine-controller-manager/LICENSE", &root().join("LICENSE"), 0o644)?,
    ]);
    for licence in LIBRARY_LICENCES.into_iter().map(Path::new).filter(|it| it.is_file()) {
        base.extend([copy(licence, licence, 0o644)?]);
    }
    let mut layers = Vec::new();
    for (path, program) in programs {
        for (path, source) in program.libraries()? {
            base.extend([copy(path, &source, 0o755)?]);
        }
        layers.push(pack(&LayerFiles::from([copy(path, &program.path, 0o755)?]), &[])?);
    }
    layers.insert(0, pack(&base, &["/tmp"])?);
    Ok(layers)
}

fn copy(path: impl Into<PathBuf>, source: &Path, mode: u32) -> Result<(PathBuf, (u32, Vec<u8>))> {
    let content = fs::read(source).with_context(|| format!("cannot read {}", source.display()))?;
    Ok((path.into(), (mode, content)))
}

fn pack(files: &LayerFiles, writable_folders: &[&str]) -> Result<Vec<u8>> {
    let mut layer = Builder::new(Vec::new());
    let folders: BTreeSet<_> = files.keys().flat_map(|path| path.ancestors().skip(1)).collect();
    let folders = folders.into_iter().filter(|it| it.parent().is_some()).map(|it| (it, 0o755));
    for (folder, mode) in folders.chain(writable_folders.iter().map(|it| (Path::new(it), 0o1777))) {
        let mut header = header(EntryType::Directory, mode, 0);
        layer.append_data(&mut header, folder.strip_prefix("/")?, std::io::empty())?;
    }
    for (path, (mode, content)) in files {
        let mut header = header(EntryType::Regular, *mode, content.len());
        layer.append_data(&mut header, path.strip_prefix("/")?, content.as_slice())?;
    }
    Ok(layer.into_inner()?)
}

/// Of an entry that root owns, and that has no time.
pub(super) fn header(kind: EntryType, mode: u32, size: usize) -> Header {
    let mut header = Header::new_ustar();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size as u64);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header
}
