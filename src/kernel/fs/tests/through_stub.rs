//! What a call through the stub leaves until after its answer.

use super::*;
use crate::kernel::vfs::{FollowUp, ThroughStub};

impl Guest {
    /// Makes a call as the poller would, with its follow-up.
    fn through_stub<T>(&self, call: impl FnOnce(&Caller) -> T) -> T {
        let follow_up = FollowUp::default();
        let stub = ThroughStub { descriptor: (-1, 0), expect_descriptor: &|| (), follow_up: &follow_up };
        let result = call(&Caller { through_stub: Some(stub), ..self.caller() });
        follow_up.run(|| self.caller());
        result
    }

    fn write_and_unlink(&self) {
        self.open("/tmp/name", CREATE).unwrap().write_all(&[1; 8192]).unwrap();
        self.through_stub(|caller| self.last("/tmp/name").unlink(caller).unwrap());
    }
}

#[test]
fn the_next_name_is_looked_up_only_for_a_guest_that_follows_the_listing() {
    // Numbers are listed in order.
    let names = ["top/1", "top/2", "top/3", "top/4", "top/5", "top/6", "top/7"];
    let host = Host::with(&names);
    let public = Layer { public_only: true, ..host.layer("top", "/m", Access::ReadOnly) };
    let guest = host.mount([public]);
    guest.list("/m");
    for path in ["/m/1", "/m/2", "/m/5"] {
        guest.through_stub(|caller| caller.walk_from(guest.0.root()).resolve(path.as_bytes(), true).unwrap());
    }
    names.into_iter().for_each(|name| fs::remove_file(host.path(name)).unwrap());
    let cached: Vec<_> = (1..=7).filter(|number| guest.find(&format!("/m/{number}")).is_ok()).collect();
    assert_eq!(cached, [1, 2, 3, 5]);
}

#[test]
fn a_directory_is_listed_once_it_has_been_opened() {
    let host = Host::with(&["top/name"]);
    let guest = host.mount([Layer { public_only: true, ..host.layer("top", "/m", Access::ReadOnly) }]);
    guest.through_stub(|caller| {
        caller.walk_from(guest.0.root()).open(b"/m", OpenFlags::DIRECTORY, 0).unwrap()
    });
    fs::remove_file(host.path("top/name")).unwrap();
    assert_eq!(guest.list("/m"), ["name"]);
}

#[test]
fn a_removed_file_is_freed_when_the_poller_is_idle_or_a_trapped_call_could_tell() {
    let host = Host::with(&[]);
    let guest = host.mount_with_disk([], 1024 * MIB);
    let open_directory = |caller: &Caller| {
        drop(caller.walk_from(guest.0.root()).open(b"/tmp", OpenFlags::DIRECTORY, 0).unwrap())
    };
    let occasions: [&dyn Fn(); 4] = [
        &|| guest.0.open_files.test_all_removed(),
        &|| guest.through_stub(open_directory),
        &|| _ = guest.find("/tmp").unwrap().stat_filesystem(&guest.caller()).unwrap(),
        &|| drop(guest.open("/tmp/empty", CREATE).unwrap()),
    ];
    for occasion in occasions {
        guest.write_and_unlink();
        assert_eq!(host.stored_bytes(), 8192);
        occasion();
        assert!(!guest.0.open_files.test_one_removed());
        eventually(|| guest.0.measure(&guest).store == 0 && host.stored_bytes() == 0);
    }
}

#[test]
fn with_little_room_a_removed_file_is_freed_before_the_answer() {
    let host = Host::with(&[]);
    let guest = host.mount([]);
    guest.write_and_unlink();
    assert!(!guest.0.open_files.test_one_removed());
    eventually(|| guest.0.measure(&guest).store == 0 && host.stored_bytes() == 0);
}

#[test]
fn only_one_file_is_ever_made_ahead() {
    let host = Host::with(&[]);
    let guest = host.mount([]);
    for made in 1..10 {
        let (path, flags) = (format!("/tmp/{made}"), if made % 3 == 0 { OpenFlags::CREAT } else { CREATE });
        guest.through_stub(|caller| {
            caller.walk_from(guest.0.root()).open(path.as_bytes(), flags, 0o600).unwrap()
        });
        assert_eq!(fs::read_dir(host.path("store")).unwrap().count(), made + 1);
    }
}

#[test]
fn a_file_that_a_rename_replaces_is_freed_like_a_removed_one() {
    let host = Host::with(&[]);
    let guest = host.mount_with_disk([], 1024 * MIB);
    guest.open("/tmp/old", CREATE).unwrap().write_all(&[1; 8192]).unwrap();
    drop(guest.open("/tmp/new", CREATE).unwrap());
    guest.through_stub(|caller| {
        guest.last("/tmp/new").rename(caller, &guest.last("/tmp/old"), RenameFlags::empty()).unwrap()
    });
    assert_eq!(host.stored_bytes(), 8192);
    assert!(guest.0.open_files.test_one_removed());
    eventually(|| guest.0.measure(&guest).store == 0 && host.stored_bytes() == 0);
}
