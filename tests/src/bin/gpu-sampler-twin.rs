//! The product's `main` again, because Cargo builds only a package's own binaries for its tests.

fn main() -> std::process::ExitCode {
    gpu_sampler::main()
}
