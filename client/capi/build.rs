//! Link flags of the shared library.

fn main() {
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libgpu_sampler.so.0");
    // A host may `dlclose` us while the sampling thread runs this code.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
