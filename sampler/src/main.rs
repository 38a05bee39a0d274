//! Samples GPU use in a sacrificial process, so that a driver can never kill a job.

fn main() -> std::process::ExitCode {
    gpu_sampler::main()
}
