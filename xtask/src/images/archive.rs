//! Writes an OCI image layout as one tar file, with one tag for all architectures.
//!
//! The layers are not compressed, since the tools that push them do that.

use std::collections::{BTreeMap, HashMap};
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::Result;
use oci_spec::image::{
    ANNOTATION_REF_NAME, ANNOTATION_VERSION, Arch, ConfigBuilder, Descriptor, Digest,
    ImageConfigurationBuilder, ImageIndexBuilder, ImageManifestBuilder, MediaType,
    OciLayoutBuilder, Os, PlatformBuilder, RootFsBuilder, SCHEMA_VERSION,
};
use ring::digest::{SHA256, digest};
use tar::{Builder, EntryType};
use xtask::cli::Architecture;

use super::contents::header;

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// A number, since the kubelet cannot tell from a name that it is not root.
const USER: &str = "65532:65532";

/// The image of one architecture.
pub(super) struct PlatformImage {
    pub(super) architecture: Architecture,
    pub(super) layers: Vec<Vec<u8>>,
    pub(super) entrypoint: &'static str,
    /// Each as `NAME=VALUE`.
    pub(super) variables: Vec<String>,
}

/// The content of the layout's files, by their paths.
#[derive(Default)]
struct LayoutFiles(BTreeMap<String, Vec<u8>>);

impl LayoutFiles {
    fn add_blob(&mut self, kind: MediaType, content: impl Into<Vec<u8>>) -> Result<Descriptor> {
        let content = content.into();
        let sum = digest(&SHA256, &content);
        let hex = Vec::from_iter(sum.as_ref().iter().map(|byte| format!("{byte:02x}"))).concat();
        let size = content.len() as u64;
        self.0.insert(format!("blobs/sha256/{hex}"), content);
        Ok(Descriptor::new(kind, size, format!("sha256:{hex}").parse::<Digest>()?))
    }

    fn add_image(&mut self, image: PlatformImage) -> Result<Descriptor> {
        let architecture = Arch::from(image.architecture.to_string().as_str());
        let layers = image.layers.into_iter().map(|it| self.add_blob(MediaType::ImageLayer, it));
        let layers = layers.collect::<Result<Vec<_>>>()?;
        let digests = Vec::from_iter(layers.iter().map(|layer| layer.digest().to_string()));
        let process = ConfigBuilder::default()
            .user(USER)
            .working_dir("/")
            .entrypoint([image.entrypoint.to_owned()])
            .env(image.variables)
            .labels(HashMap::from([(ANNOTATION_VERSION.to_owned(), VERSION.to_owned())]));
        let configuration = ImageConfigurationBuilder::default()
            .os(Os::Linux)
            .architecture(architecture.clone())
            .config(process.build()?)
            .rootfs(RootFsBuilder::default().typ("layers").diff_ids(digests).build()?);
        let manifest = ImageManifestBuilder::default()
            .schema_version(SCHEMA_VERSION)
            .media_type(MediaType::ImageManifest)
            .config(self.add_blob(MediaType::ImageConfig, configuration.build()?.to_string()?)?)
            .layers(layers);
        let mut entry = self.add_blob(MediaType::ImageManifest, manifest.build()?.to_string()?)?;
        let platform = PlatformBuilder::default().os(Os::Linux).architecture(architecture);
        entry.set_platform(Some(platform.build()?));
        Ok(entry)
    }
}

/// Replaces the file at `path` only once the new one is whole.
pub(super) fn write(path: &Path, images: Vec<PlatformImage>) -> Result<()> {
    let mut files = LayoutFiles::default();
    let manifests = images.into_iter().map(|it| files.add_image(it)).collect::<Result<_>>()?;
    let mut tagged = files.add_blob(MediaType::ImageIndex, index_of(manifests)?)?;
    tagged.set_annotations(Some([(ANNOTATION_REF_NAME.to_owned(), VERSION.to_owned())].into()));
    let marker = OciLayoutBuilder::default().image_layout_version("1.0.0").build()?;
    files.0.insert("oci-layout".to_owned(), marker.to_string()?.into());
    files.0.insert("index.json".to_owned(), index_of(vec![tagged])?.into());

    let mut partial = tempfile::Builder::new();
    partial.permissions(Permissions::from_mode(0o644));
    let mut archive = Builder::new(partial.tempfile_in(path.parent().unwrap_or(path))?);
    for folder in ["blobs", "blobs/sha256"] {
        archive.append_data(
            &mut header(EntryType::Directory, 0o755, 0),
            folder,
            std::io::empty(),
        )?;
    }
    for (name, content) in files.0 {
        let mut header = header(EntryType::Regular, 0o644, content.len());
        archive.append_data(&mut header, name, content.as_slice())?;
    }
    archive.into_inner()?.persist(path)?;
    Ok(())
}

fn index_of(manifests: Vec<Descriptor>) -> Result<String> {
    let index = ImageIndexBuilder::default().schema_version(SCHEMA_VERSION);
    Ok(index.media_type(MediaType::ImageIndex).manifests(manifests).build()?.to_string()?)
}
