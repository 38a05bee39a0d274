#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    gpu_sampler_fuzz::metrics::check(input);
});
