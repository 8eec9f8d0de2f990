//! What a guest sees of an image, where images come from, and the cache.

use serde_json::json;
use tar::EntryType;

use super::builder::{Layer, Layout, digest, gzip};
use crate::support::{Host, Scratch};

fn saying(text: &str) -> [Layer; 2] {
    [Layer::base(), Layer::default().file("text", text)]
}

#[test]
fn layers_are_merged_with_every_attribute_for_any_user() {
    let owned = |mode, uid| {
        move |header: &mut tar::Header| {
            header.set_mode(mode);
            header.set_uid(uid);
            header.set_gid(uid + 1);
        }
    };
    let low =
        ["d/gone/in", "d/opaque/old", "d/opaque/sub/old", "d/stays", "d/was-directory/in", "d/was-file"];
    let low = low.iter().fold(Layer::base(), |layer, path| layer.file(path, "low"));
    let low = low
        .pax("SCHILY.xattr.user.note", b"a\nb")
        .pax("SCHILY.xattr.security.capability", b"\x01\n\0")
        .pax("mtime", b"1234.5")
        .member("d/first", EntryType::Regular, "linked", owned(0o4710, 5))
        .link("d/second", "d/first")
        .link("d/third", "./d/first")
        .symlink("d/way", "/d/opaque");
    let middle = Layer::default()
        .file("d/opaque/sub/new", "")
        .file("d/opaque/.wh..wh..opq", "")
        .file("d/.wh.gone", "")
        .file("d/.wh.third", "")
        .file("d/was-directory", "")
        .member("d/was-file", EntryType::Directory, "", owned(0o2750, 3_000_000));
    let top = Layer::default().file("d/way/through", "").member("d/fifo", EntryType::Fifo, "", owned(0, 9));
    let script = r#"cd /d; find . -mindepth 1 -printf '%P %M %n %U:%G %T@\n' | sort
        echo more >>first; rm first; stat -c %h second; cat second
        python3 -c 'import os; print({name: os.getxattr("second", name) for name in os.listxattr("second")})'"#;
    let expected = "\
fifo p--------- 1 9:10 1000000000.0000000000
first -rws--x--- 2 5:6 1234.5000000000
opaque drwxr-xr-x 3 0:0 0.0000000000
opaque/sub drwxr-xr-x 2 0:0 0.0000000000
opaque/sub/new -rw-r--r-- 1 0:0 1000000000.0000000000
opaque/through -rw-r--r-- 1 0:0 1000000000.0000000000
second -rws--x--- 2 5:6 1234.5000000000
stays -rw-r--r-- 1 0:0 1000000000.0000000000
was-directory -rw-r--r-- 1 0:0 1000000000.0000000000
was-file drwxr-s--- 2 3000000:3000001 1000000000.0000000000
way lrwxrwxrwx 1 0:0 1000000000.0000000000
1
linkedmore
{'security.capability': b'\\x01\\n\\x00', 'user.note': b'a\\nb'}
";
    for host in Host::all() {
        let scratch = Scratch::new();
        scratch.image("image", &[low.clone(), middle.clone(), top.clone()], json!({}));
        assert_eq!(scratch.in_image("--image image", script).on(host).output().success(), expected);
        let denied = scratch.in_image("--image image --user app", "cat /d/first").on(host).output();
        denied.exits(1).complains("Permission denied");
    }
}

#[test]
fn the_settings_of_an_image_apply_and_flags_override_them() {
    let scratch = Scratch::new();
    let report = r#"echo $(id -u) $(id -G) $PWD $HOME $A $B "$@""#;
    let settings = json!({ "Env": ["A=1", "B=2"], "WorkingDir": "/made/here", "User": "app",
        "Entrypoint": ["sh", "-c", report, "name"], "Cmd": ["own"] });
    scratch.image("image", &[Layer::base()], settings);
    for (options, expected) in [
        ("", "70 71 50 /made/here /srv 1 2 own"),
        (" --env B=3 --cwd /tmp -- given", "70 71 50 /tmp /srv 1 3 given"),
        (" --user root", "0 0 /made/here /root 1 2 own"),
        (" --user 1000", "1000 1000 /made/here / 1 2 own"),
        (" --entrypoint echo -- alone", "alone"),
        (" --entrypoint= -- echo none", "none"),
    ] {
        let output = scratch.cached(&format!("run --ro /usr --image image{options}")).output();
        assert_eq!(output.success().trim_end(), expected);
    }
    scratch.cached("run --image image --user nobody").output().exits(125).complains("has no user `nobody`");
    scratch.cached("run --image image --entrypoint=").output().exits(125).complains("the command is empty");
    scratch.cached("run --rootfs image -- true").output().exits(125).complains("use --image");
    scratch.cached("run --image image --rootfs cache").output().exits(125).complains("cannot be the root");
    scratch
        .cached("run --image image --entrypoint python3")
        .output()
        .exits(127)
        .complains("not found in the image");
    scratch.write("sub/policy.toml", "image = '../image:v1'\nro = ['/usr']\nuser = 'app:staff'");
    assert!(scratch.cached("run --policy sub/policy.toml").output().success().starts_with("70 50 /made"));
    let learned = scratch.cached("policy learn --policy sub/policy.toml").output();
    scratch.write("learned.toml", learned.success());
    assert!(scratch.cached("run --policy learned.toml").output().success().starts_with("70 50 /made"));
}

#[test]
fn archives_tags_and_platforms_lead_to_the_right_image() {
    let scratch = Scratch::new();
    let layout = Layout { scratch: &scratch, name: "layout" };
    let for_platform = |text: &str, architecture: &str| {
        let mut entry = layout.manifest(&saying(text), json!({}));
        entry["platform"] = json!({ "os": "linux", "architecture": architecture });
        entry
    };
    let index = |entries| {
        layout
            .blob("index.v1+json", json!({ "schemaVersion": 2, "manifests": entries }).to_string().as_bytes())
    };
    let native = for_platform("native", &oci_spec::image::Arch::default().to_string());
    layout.publish([
        ("one", layout.manifest(&saying("one"), json!({}))),
        ("both", index(vec![for_platform("foreign", "s390x"), native])),
        ("foreign", index(vec![for_platform("foreign", "s390x")])),
    ]);
    scratch.native("tar").args(["-cf", "oci.tar", "-C", "layout", "."]).output().success();

    let [base, text] = saying("saved");
    let config = Layout::configuration(&[base.clone(), text.clone(), text.clone()], json!(null));
    let name = format!("{}.json", &digest(&config)[7..]);
    let manifest = json!([{ "Config": name, "RepoTags": ["app:2"], "Layers": ["a/layer.tar", "b/layer.tar", "c/layer.tar"] }]);
    let bytes = |archive: Layer, path: &str, bytes: &[u8]| {
        archive.pax("path", path.as_bytes()).raw(EntryType::Regular, bytes, |_| ())
    };
    let saved =
        bytes(bytes(bytes(Layer::default(), "a/layer.tar", &base.0), "b/layer.tar", &text.0), &name, &config);
    let saved = saved.symlink("c/layer.tar", "../b/layer.tar").file("manifest.json", &manifest.to_string());
    scratch.write("saved.tar", &saved.0);
    scratch.write("saved.tar.gz", gzip(&saved.0));

    let read = |image: &str| scratch.in_image(&format!("--image {image}"), "cat /text").output();
    for (image, text) in [
        ("layout:one", "one"),
        ("layout:both", "native"),
        ("oci.tar:one", "one"),
        ("saved.tar", "saved"),
        ("saved.tar.gz:app:2", "saved"),
    ] {
        assert_eq!(read(image).success(), text);
    }
    read("layout").exits(125).complains("one of its tags: one, both, foreign");
    read("layout:foreign").exits(125).complains("it is for linux/s390x");
    read("missing.tar").exits(125).complains("No such file");
    read("./cache").exits(125).complains("use --rootfs");
    layout.publish([("one", layout.manifest(&saying("changed"), json!({})))]);
    assert_eq!(read("layout:one").success(), "changed");
}

#[test]
fn images_share_layers_which_go_with_the_last_that_has_them() {
    let scratch = Scratch::new();
    let layers = || scratch.tree("cache").lines().filter(|path| path.ends_with("/data")).count();
    for name in ["a", "b"] {
        scratch.image(name, &saying(name), json!({}));
    }
    let runs = ["a", "b", "a", "b"]
        .map(|name| (name, scratch.in_image(&format!("--image {name}"), "cat /text").spawn()));
    runs.into_iter().for_each(|(name, run)| assert_eq!(run.wait().success(), name));
    let listed: serde_json::Value =
        serde_json::from_str(scratch.cached("image list --json").output().success()).unwrap();
    assert_eq!((layers(), &listed[1]["names"]), (3, &json!([scratch.join("b")])));

    let mut running = scratch.in_image("--image a", "echo ready; read line; cat /text").spawn();
    running.wait_for("ready");
    scratch.cached("image remove a").output().exits(125).complains("a sandbox is running it");
    scratch.cached(&format!("image remove {:.15}", listed[1]["digest"].as_str().unwrap())).output().success();
    running.send("\n");
    assert_eq!((running.wait().success(), layers()), ("ready\na", 2));
    let digest = listed[0]["digest"].as_str().unwrap();
    scratch.write(format!("cache/fumehood/images-1/images/{}/image.json", &digest[7..]), "{");
    scratch.cached("image pull a").output().exits(125).complains("image remove");
    scratch.cached(&format!("image remove {digest}")).output().success();
    scratch
        .cached("image pull sha256:0")
        .env("HTTPS_PROXY", "127.0.0.1:1")
        .output()
        .complains("does not say where");
    assert_eq!(scratch.tree("cache/fumehood/images-1"), "images\nlayers\nlock\nnames\n");
    scratch.cached("image remove a").output().exits(125).complains("no one image in the cache");
}

#[test]
fn a_descriptor_keeps_its_file_when_the_cache_of_names_overflows() {
    let scratch = Scratch::new();
    scratch.image("image", &saying("text"), json!({}));
    let script = "python3 -c \"
import os
file, before = os.open('/text', os.O_RDONLY), os.stat('/text')
for n in range(101_000): os.access(f'/tmp/{n}', 0)
os.fchmod(file, 0o600)
print(os.readlink(f'/proc/self/fd/{file}'), os.fstat(file).st_ino == before.st_ino, oct(os.stat('/text').st_mode))\"";
    assert_eq!(scratch.in_image("--image image", script).output().success(), "/text True 0o100600\n");
}

#[test]
fn an_images_trust_store_gains_the_gateways_authority_which_no_snapshot_keeps() {
    let (scratch, own) = (Scratch::new(), "-----BEGIN CERTIFICATE-----\nown\n-----END CERTIFICATE-----\n");
    let layer =
        Layer::base().file("etc/own", &format!("hidden\n{own}")).symlink("etc/ssl/cert.pem", "../own");
    scratch.image("image", &[layer], json!({ "Env": ["SSL_CERT_FILE=/etc/own"] }));
    scratch.write("root/etc/own", format!("hidden\n{own}"));
    let links = "mkdir root/etc/ssl; ln -s /etc/own root/etc/ssl/cert.pem; for name in bin lib lib64; do ln -s usr/$name root; done";
    scratch.native("sh").args(["-ec", links]).output().success();
    let script = "cmp /etc/ssl/cert.pem $SSL_CERT_FILE; head -n 3 $SSL_CERT_FILE; tail -n +4 $SSL_CERT_FILE | cmp /etc/fumehood-ca.pem";
    for root in ["--image ./image --snapshot saved --changes changes", "--from saved", "--rootfs root"] {
        let options = format!("{root} --hide /etc/own --allow-http https://a.invalid");
        assert_eq!(scratch.in_image(&options, script).output().success(), own, "{root}");
    }
    assert_eq!(scratch.cached("diff changes").output().success(), "");
    assert_eq!(
        scratch
            .in_image("--from saved", "readlink /etc/ssl/cert.pem; ls /etc | grep -c fumehood || true")
            .output()
            .success(),
        "../own\n0\n"
    );
}
