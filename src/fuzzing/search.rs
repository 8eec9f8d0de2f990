//! The search for decoy secrets, over any bytes.

use std::sync::LazyLock;

use crate::searcher::Search;

const TEXT: &str = "q7Zk2Xw9Lm4Rt8Yb3Nc6Vd1Hf5Jg0PsAe";

pub fn search(data: &[u8]) {
    static SEARCH: LazyLock<Search> = LazyLock::new(|| Search::new(&[TEXT.into()]).unwrap());
    assert_eq!(SEARCH.run(&[data, TEXT.as_bytes()].concat()).len(), 1);
}
