//! Each command is a new process, so the loader's work is a large part of what a user waits for.

fn main() {
    // Relocating the binary would copy a hundred pages at each start. Libraries, heap and stack
    // keep their random addresses.
    println!("cargo::rustc-link-arg-bins=-no-pie");
    if std::env::var("CARGO_CFG_TARGET_ENV").is_ok_and(|libc| libc == "gnu") {
        // With the unwinder inside, libgcc_s need not be loaded.
        println!("cargo::rustc-link-lib=static:-bundle,+whole-archive=gcc_eh");
    }
    println!("cargo::rerun-if-changed=build.rs");
}
