//! Images that try to reach the host, to lie, or to be too large.

use serde_json::json;
use tar::EntryType;

use super::builder::{Layer, Layout, gzip};
use crate::support::Scratch;

#[test]
fn no_member_has_any_effect_outside_the_cache() {
    let scratch = Scratch::new();
    let canary = scratch.write("canaries/file", "alive");
    let (file, directory) = (canary.to_str().unwrap(), canary.parent().unwrap().to_str().unwrap());
    let first = Layer::base()
        .symlink("absolute", directory)
        .symlink("relative", &format!("{}{directory}", "../".repeat(20)))
        .file("absolute/new", "")
        .file(file, "overwritten")
        .member("set-id", EntryType::Regular, "", |header| header.set_mode(0o6777))
        .member("device", EntryType::Char, "", |header| {
            header.set_device_major(1).and_then(|()| header.set_device_minor(5)).unwrap();
        });
    let second = Layer::default().file("relative/.wh.file", "").file("relative/other", "");
    scratch.image("image", &[first, second], json!({}));
    let script = format!("ls {directory}; stat -c '%A %t:%T' /set-id /device; head -c 1 /device");
    let output = scratch.in_image("--image image", &script).output();
    assert_eq!(
        output.exits(1).complains("Permission denied").stdout,
        "new\nother\n-rwsrwsrwx 0:0\ncrw-r--r-- 1:5\n"
    );
    assert_eq!((&*scratch.tree("canaries"), &*scratch.read("canaries/file")), ("file\n", "alive"));
    let odd = scratch.native("find").args("cache -perm /7000 -o ! -type f ! -type d".split(' ')).output();
    assert_eq!(odd.success(), "");
}

#[test]
fn what_is_malformed_or_over_a_limit_is_refused_and_leaves_no_image() {
    let scratch = Scratch::new();
    let canary = scratch.write("canary", "alive");
    let layer = Layer::default;
    let sized = |size| move |header: &mut tar::Header| header.set_size(size);
    for (layers, cause) in [
        (vec![layer().file("a/../../out", "")], "leads out of the image"),
        (vec![layer().link("link", canary.to_str().unwrap())], "a hard link to no file of the image"),
        (vec![layer().link("link", "../canary")], "leads out of the image"),
        (vec![layer().file("a/.wh...", "")], "a whiteout for no name"),
        (vec![layer().symlink("a", "a").file("a/b", "")], "a loop of symlinks"),
        (vec![layer().symlink(".", "/")], "the root is not a directory"),
        (vec![layer().file(&"n".repeat(256), "")], "more than 255 bytes"),
        (vec![layer().file(&"n/".repeat(2048), "")], "an impossible path"),
        (vec![layer().pax("uid", b"4294967296").file("a", "")], "a bad owner"),
        (vec![layer().member("a", EntryType::Regular, "", sized(65 << 30))], "the limit of 64 GiB"),
        (vec![layer().member("a", EntryType::Regular, "", sized(9))], "cut short"),
        (vec![layer().raw(EntryType::GNULongName, b"", sized(1 << 40))], "a header is over 1 MiB"),
        (vec![Layer(vec![7; 2000])], "not a tar archive"),
        (vec![layer(); 129], "the limit of 128 layers"),
    ] {
        scratch.image("image", &layers, json!({}));
        scratch.cached("image pull image").output().exits(125).complains(cause);
    }
    assert_eq!(scratch.cached("image list --json").output().success(), "[]\n");
    assert!(!scratch.tree("cache").contains("draft"));
}

#[test]
fn every_digest_is_verified() {
    let scratch = Scratch::new();
    let layout = Layout { scratch: &scratch, name: "image" };
    let (honest, forged) = ([Layer::base().file("text", "honest")], [Layer::base().file("text", "forged")]);
    let refused =
        || _ = scratch.in_image("--image image", "cat /text").output().exits(125).complains("its digest is");
    let manifest = scratch.image("image", &honest, json!({}));
    scratch.write(layout.blob_path(&manifest["layers"][0]), gzip(&forged[0].0));
    refused();
    scratch.image("image", &honest, json!({}));
    scratch
        .write(layout.blob_path(&manifest["config"]), Layout::configuration(&honest, json!({ "User": "0" })));
    refused();
    let mut claiming = scratch.image("image", &forged, json!({}));
    scratch.write(layout.blob_path(&scratch.json("image/index.json")["manifests"][0]), manifest.to_string());
    refused();
    // Were this accepted, the honest image would get the forged layer from the cache.
    claiming["config"] = layout.blob("config.v1+json", &Layout::configuration(&honest, json!({})));
    layout.publish([("v1", layout.blob("manifest.v1+json", claiming.to_string().as_bytes()))]);
    refused();
    scratch.image("image", &honest, json!({}));
    assert_eq!(scratch.in_image("--image image", "cat /text").output().success(), "honest");
}

#[test]
fn a_guest_cannot_change_what_other_sandboxes_share() {
    let scratch = Scratch::new();
    scratch.image("image", &[Layer::base().file("text", "shared")], json!({}));
    scratch.in_image("--image image --snapshot saved", "echo too >/more").output().success();
    let script =
        "exec 3</text 4</more; echo x >/proc/self/fd/3; echo x >/proc/self/fd/4; chmod 0 /proc/self/fd/[34]
        ls /host /host/cache/fumehood";
    let output = scratch.in_image("--from saved --rw .:/host", script).output();
    assert_eq!(output.success(), "/host:\ncache\nimage\n\n/host/cache/fumehood:\n");
    let script = "mkdir -p /out/x/fumehood/images-1/planted; mv /out/x /out/cache; ! mkdir /out/saved";
    scratch
        .in_image("--from saved --out .", script)
        .output()
        .complains("moved under --hide")
        .complains("denied");
    assert!(!scratch.tree("cache").contains("planted"));
    scratch
        .in_image("--from saved --out saved/data", "true")
        .output()
        .exits(125)
        .complains("must not change");
    assert_eq!(
        scratch.in_image("--from saved --user app", "cat /text /more").output().success(),
        "sharedtoo\n"
    );
}
