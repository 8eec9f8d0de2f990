//! Makes layers and OCI layouts, well formed or not.

use std::io::Write;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tar::{EntryType, Header};

use crate::support::Scratch;

#[derive(Clone, Default)]
pub struct Layer(pub Vec<u8>);

impl Layer {
    /// Leads to the host's programs, once `/usr` is mounted, and has the users root and app.
    pub fn base() -> Self {
        let linked = ["bin", "lib", "lib64"]
            .iter()
            .fold(Self::default(), |it, name| it.symlink(name, &format!("usr/{name}")));
        linked
            .file("etc/passwd", "root:x:0:0::/root:/bin/sh\napp:x:70:71::/srv:/bin/sh\n")
            .file("etc/group", "root:x:0:\napp:x:71:\nstaff:x:50:app\n")
            .member("tmp", EntryType::Directory, "", |header| header.set_mode(0o1777))
    }

    pub fn file(self, path: &str, text: &str) -> Self {
        self.member(path, EntryType::Regular, text, |_| ())
    }

    pub fn symlink(self, path: &str, target: &str) -> Self {
        self.pax("linkpath", target.as_bytes()).member(path, EntryType::Symlink, "", |_| ())
    }

    pub fn link(self, path: &str, target: &str) -> Self {
        self.pax("linkpath", target.as_bytes()).member(path, EntryType::Link, "", |_| ())
    }

    /// Applies to the next member.
    pub fn pax(self, key: &str, value: &[u8]) -> Self {
        let length = format!("{:06} {key}=", key.len() + value.len() + 9);
        self.raw(EntryType::XHeader, &[length.as_bytes(), value, b"\n"].concat(), |_| ())
    }

    pub fn member(self, path: &str, kind: EntryType, text: &str, adjust: impl FnOnce(&mut Header)) -> Self {
        self.pax("path", path.as_bytes()).raw(kind, text.as_bytes(), adjust)
    }

    pub fn raw(mut self, kind: EntryType, bytes: &[u8], adjust: impl FnOnce(&mut Header)) -> Self {
        let mut header = Header::new_ustar();
        header.set_entry_type(kind);
        header.set_mode(if kind == EntryType::Directory { 0o755 } else { 0o644 });
        header.set_size(bytes.len() as u64);
        header.set_mtime(1_000_000_000);
        adjust(&mut header);
        header.set_cksum();
        self.0.extend([header.as_bytes(), bytes].concat());
        self.0.resize(self.0.len().next_multiple_of(512), 0);
        self
    }
}

pub fn digest(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().fold("sha256:".into(), |text, byte| text + &format!("{byte:02x}"))
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// In two frames, with a skippable one between them.
pub fn zstd(bytes: &[u8]) -> Vec<u8> {
    let frame = |part| ruzstd::encoding::compress_to_vec(part, ruzstd::encoding::CompressionLevel::Fastest);
    let (first, second) = bytes.split_at(bytes.len() / 2);
    [frame(first), b"\x50\x2a\x4d\x18\x02\0\0\0hi".into(), frame(second)].concat()
}

pub struct Layout<'a> {
    pub scratch: &'a Scratch,
    pub name: &'a str,
}

impl Layout<'_> {
    pub fn blob_path(&self, descriptor: &Value) -> String {
        format!("{}/blobs/{}", self.name, descriptor["digest"].as_str().unwrap().replace(':', "/"))
    }

    pub fn blob(&self, kind: &str, bytes: &[u8]) -> Value {
        let media_type = format!("application/vnd.oci.image.{kind}");
        let descriptor = json!({ "mediaType": media_type, "digest": digest(bytes), "size": bytes.len() });
        self.scratch.write(self.blob_path(&descriptor), bytes);
        descriptor
    }

    pub fn configuration(layers: &[Layer], settings: Value) -> Vec<u8> {
        let diff_ids: Vec<_> = layers.iter().map(|layer| digest(&layer.0)).collect();
        let rootfs = json!({ "type": "layers", "diff_ids": diff_ids });
        let architecture = oci_spec::image::Arch::default();
        json!({ "architecture": architecture, "os": "linux", "config": settings, "rootfs": rootfs })
            .to_string()
            .into()
    }

    /// Its layers are in gzip, zstd and neither, in turn.
    pub fn manifest(&self, layers: &[Layer], settings: Value) -> Value {
        let forms = [("+gzip", gzip as fn(&[u8]) -> Vec<u8>), ("+zstd", zstd), ("", <[u8]>::to_vec)];
        let blobs = layers.iter().zip(forms.iter().cycle());
        let blobs: Vec<_> =
            blobs.map(|(it, (form, pack))| self.blob(&format!("layer.v1.tar{form}"), &pack(&it.0))).collect();
        let config = self.blob("config.v1+json", &Self::configuration(layers, settings));
        let manifest = json!({ "schemaVersion": 2, "config": config, "layers": blobs });
        self.blob("manifest.v1+json", manifest.to_string().as_bytes())
    }

    pub fn publish(&self, tagged: impl IntoIterator<Item = (&'static str, Value)>) {
        let entry = |(tag, mut descriptor): (&str, Value)| {
            descriptor["annotations"] = json!({ "org.opencontainers.image.ref.name": tag });
            descriptor
        };
        let index =
            json!({ "schemaVersion": 2, "manifests": tagged.into_iter().map(entry).collect::<Vec<_>>() });
        self.scratch.write(format!("{}/index.json", self.name), index.to_string());
        self.scratch.write(format!("{}/oci-layout", self.name), r#"{"imageLayoutVersion": "1.0.0"}"#);
    }
}

impl Scratch {
    /// A layout with one image. Returns its manifest.
    pub(super) fn image(&self, name: &str, layers: &[Layer], settings: Value) -> Value {
        let layout = Layout { scratch: self, name };
        let manifest = layout.manifest(layers, settings);
        layout.publish([("v1", manifest.clone())]);
        self.json(layout.blob_path(&manifest))
    }
}
