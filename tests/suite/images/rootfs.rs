//! `--rootfs`.

use crate::support::{Host, Scratch, is_root, not_tested};

/// An image that borrows its programs from the host's `/usr`.
const IMAGE: [&str; 6] = ["--rootfs", "image", "--ro", "/usr", "--user", "0"];

fn image() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("image/etc/shadow", "old\n");
    let script = "for name in bin lib lib64; do ln -s usr/$name image/$name; done";
    scratch.native("sh").args(["-ec", script]).output().success();
    scratch
}

#[test]
fn an_image_is_written_in_the_sandbox_only_and_is_no_part_of_the_changes() {
    for host in Host::all() {
        let scratch = image();
        scratch.mkdir("p");
        let options = [&IMAGE[..], &["--cow", "p:/work", "--changes", "saved"]].concat();
        let script =
            "echo new >>/etc/shadow; chown 5:6 /etc/shadow; stat -c %u:%g /etc/shadow; cp /etc/shadow copy";
        assert_eq!(scratch.sh(options, script).on(host).output().success(), "5:6\n");
        scratch.fumehood(["apply", "saved"]).on(host).output().success();
        assert_eq!([scratch.read("image/etc/shadow"), scratch.read("p/copy")], ["old\n", "old\nnew\n"]);
    }
}

#[test]
fn a_virtual_root_sees_the_groups_of_an_image() {
    if !is_root() {
        return not_tested("an image's groups, which only root can set up");
    }
    let scratch = image();
    std::os::unix::fs::chown(scratch.join("image/etc/shadow"), None, Some(42)).unwrap();
    assert_eq!(scratch.sh(IMAGE, "stat -c %u:%g /etc /etc/shadow").output().success(), "0:0\n0:42\n");
}
