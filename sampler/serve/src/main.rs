//! `gpu-sampler serve` alone, in a program a third of the size.

fn main() {
    gpu_sampler_serve::main()
}
