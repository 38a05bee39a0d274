//! Link flags of the proxy.

fn main() {
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libnvidia-ml.so.1");
    // `slurmd -C` closes it twice, and a step's connection must outlive a `dlclose`.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    // One export calls another, and must not reach a real NVML that was loaded first.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-Bsymbolic");
    println!("cargo::rerun-if-changed=build.rs");
}
