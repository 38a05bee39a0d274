//! Link flags of the proxy.

fn main() {
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,librocm_smi64.so");
    // A step's connection must outlive a `dlclose`.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
