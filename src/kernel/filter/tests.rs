use super::*;

/// Arguments on and beside every value that the row tests, in every combination.
fn telling_arguments(row: &Row) -> Vec<[u64; 6]> {
    row.direct_if.iter().chain(row.except_if).fold(vec![[0; 6], [u64::MAX; 6]], |so_far, test| {
        let near = |value: u64| {
            [value, value + 1, value.saturating_sub(1), value ^ 0x80, value ^ 1 << 31, value | 1 << 32]
        };
        let values = test.values.iter().flat_map(|value| near((*value).into()));
        let with = |value| {
            so_far.iter().copied().map(move |mut args| {
                args[test.arg] = value;
                args
            })
        };
        values.flat_map(with).collect()
    })
}

#[test]
fn the_filter_agrees_with_the_plain_decision() {
    let choices: [fn(&Row) -> bool; 4] =
        [|_| false, |_| true, |row| row.number % 2 == 0, |row| row.group == "time" || row.name == "ioctl"];
    for watches in choices {
        let code = compile(&watches);
        for row in table::ROWS {
            for args in telling_arguments(row) {
                let expected = match row.route_for(&args) {
                    Route::Direct if watches(row) => SECCOMP_RET_TRACE,
                    route => action(route),
                };
                let (actual, read_args) = interpret(&code, AUDIT_ARCH, row.number as u32, &args);
                assert_eq!(actual, expected, "{} {args:x?}", row.name);
                assert_eq!(
                    read_args,
                    !row.direct_if.is_empty(),
                    "{} must stay in the action cache",
                    row.name
                );
            }
        }
    }
}

#[test]
fn unknown_numbers_are_notified_and_foreign_abis_traced() {
    let code = compile(&|_| false);
    for number in (0..1024).chain([0x3fff_ffff, 0x8000_0000, u32::MAX]) {
        if table::row(number.into()).is_none() {
            assert_eq!(interpret(&code, AUDIT_ARCH, number, &[0; 6]).0, SECCOMP_RET_USER_NOTIF);
        }
    }
    let x32 = if cfg!(target_arch = "x86_64") { SECCOMP_RET_TRACE } else { SECCOMP_RET_USER_NOTIF };
    assert_eq!(interpret(&code, AUDIT_ARCH, 0x4000_0001, &[0; 6]).0, x32);
    for i386_or_arm in [0x4000_0003, 0x4000_0028] {
        assert_eq!(interpret(&code, i386_or_arm, 1, &[0; 6]).0, SECCOMP_RET_TRACE);
    }
}

#[test]
fn the_default_filter_is_short() {
    let length = compile(&|_| false).len();
    assert!(length < 400, "{length} instructions");
}

#[test]
fn a_start_by_number_leaves_all_other_calls_to_the_rest_of_the_filter() {
    // Enough of them that jumps cannot reach their targets in one step.
    let numbers = [0, 1, 2, 9].into_iter().chain((20..1400).step_by(3));
    let actions = numbers.map(|number| (number, 100 + number / 2 % 5)).collect();
    let code =
        [by_number(&actions), vec![sock_filter { code: libc::BPF_RET as u16, jt: 0, jf: 0, k: 7 }]].concat();
    for number in (0..1500).chain([FOREIGN_NUMBERS.start, u32::MAX]) {
        let expected = actions.get(&number).copied().unwrap_or(7);
        assert_eq!(interpret(&code, AUDIT_ARCH, number, &[0; 6]).0, expected, "{number}");
        assert_eq!(interpret(&code, 0x4000_0003, number, &[0; 6]).0, 7, "{number} of i386");
    }
}
