//! Compiles `loader/` with the same compiler as the crate.

use std::env;
use std::path::Path;
use std::process::Command;

pub fn compile() {
    println!("cargo::rerun-if-changed=loader");
    println!("cargo::rustc-check-cfg=cfg(loader)");
    let variable = |name| env::var_os(name).unwrap_or_else(|| panic!("cargo sets {name}"));
    // Under `cargo clippy` this is clippy's driver, so the loader is linted too.
    let mut rustc = match env::var_os("RUSTC_WORKSPACE_WRAPPER").filter(|wrapper| !wrapper.is_empty()) {
        Some(wrapper) => {
            let mut command = Command::new(wrapper);
            command.arg(variable("RUSTC"));
            command
        }
        None => Command::new(variable("RUSTC")),
    };
    rustc.args(["loader/main.rs", "--crate-name=loader", "--edition=2024", "--cfg=loader", "--target"]);
    rustc.arg(variable("TARGET")).arg("-o").arg(Path::new(&variable("OUT_DIR")).join("loader"));
    let for_processor = match variable("CARGO_CFG_TARGET_ARCH") == "aarch64" {
        // There a static program would have a fixed address, and atomic updates would go through writable data.
        true => "target-feature=-outline-atomics",
        false => "target-feature=+crt-static",
    };
    for option in ["opt-level=2", "panic=abort", "lto", "strip=symbols", "relro-level=off", for_processor] {
        rustc.args(["-C", option]);
    }
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    for flag in
        ["-nostartfiles", "-nostdlib", "-Wl,--no-dynamic-linker,--build-id=none", "-Wl,-T,loader/link.ld"]
    {
        rustc.arg(format!("-Clink-arg={flag}"));
    }
    let status = rustc.status().expect("rustc can be started");
    assert!(status.success(), "the loader did not compile");
}
