//! What the network parses: socket addresses, ancillary data, DNS questions and netlink requests.

use crate::kernel::abi::ancillary;
use crate::kernel::net::{Address, Extras, Family, dns, netlink};

pub fn net(data: &[u8]) {
    for family in [Family::Unix, Family::V4, Family::V6, Family::Netlink] {
        _ = Extras::parse(family, data);
        // A path that fills its field has no room for the terminator that it is reported with.
        if let Ok(address) = Address::parse(family, data)
            && data.len() < size_of::<libc::sockaddr_un>()
        {
            assert_eq!(Address::parse(family, &address.encode(family)), Ok(address));
        }
    }
    let items = ancillary::items(data).flatten().map(|item| (item.level, item.kind, item.value.to_vec()));
    let items: Vec<_> = items.collect();
    assert!(!ancillary::pack(&items, data.len()).1);
    assert!(ancillary::pack(&items, data.len() / 2).0.len() <= data.len() / 2);
    if let Some(question) = dns::Question::parse(data) {
        let mut answer = question.answer(&[[198, 18, 0, 2].into()]);
        assert!(answer.len() <= 512 && dns::Question::parse(&answer).is_none());
        answer[2] = 0;
        assert_eq!(dns::Question::parse(&answer).map(|again| again.name), Some(question.name));
    }
    for reply in netlink::answer(data, 1, &Default::default()) {
        assert!((16..512).contains(&reply.len()) && reply.len() % 4 == 0);
    }
}
