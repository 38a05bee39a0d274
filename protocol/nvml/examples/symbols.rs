//! Prints the name of every function that this crate declares.

fn main() {
    for function in gpu_sampler_nvml_abi::SIGNATURES {
        println!("{}", function.name);
    }
}
