//! Prints everything that this crate declares as C static assertions, to follow `nvml.h`.

use gpu_sampler_nvml_abi::*;

/// Ours ends with one element of an array whose length changes from release to release.
const OPEN_ENDED: (&str, &str) = ("nvmlGpmMetricsGet_t", "metrics");
/// Names that older headers lack, with the first CUDA release that is checked to have them.
const NEWER: [(&str, u32); 14] = [
    ("NVML_FI_DEV_POWER_AVERAGE", 1202),
    ("NVML_FI_DEV_POWER_INSTANT", 1202),
    ("ClocksEventReasons", 1209),
    ("UtilizationInfo", 1209),
    ("nvmlTemperature_v1", 1209),
    ("GetTemperatureV", 1209),
    ("NVML_ERROR_NOT_READY", 1209),
    ("NVML_ERROR_GPU_NOT_FOUND", 1209),
    ("NVML_ERROR_INVALID_STATE", 1209),
    ("NVML_ERROR_RESET_TYPE", 1305),
    ("C2cModeInfo", 1209),
    ("ACTION_BUS_RESET", 1305),
    ("ACTION_SYSTEM_REBOOT", 1305),
    ("RECOVERY_ACTION", 1209),
];

fn main() {
    require(format!("sizeof(nvmlReturn_t) == {}", size_of::<nvmlReturn_t>()));
    require(format!("sizeof(nvmlDevice_t) == {}", size_of::<nvmlDevice_t>()));
    require(format!("sizeof(nvmlGpmSample_t) == {}", size_of::<nvmlGpmSample_t>()));
    for (name, value) in CONSTANTS {
        require(format!("{name} == {value}u"));
    }
    STRUCTS.iter().for_each(layout);
    for Signature { name, arguments } in SIGNATURES {
        let arguments: Vec<_> = arguments.iter().map(|argument| in_c(argument)).collect();
        let arguments = if arguments.is_empty() { "void".into() } else { arguments.join(", ") };
        require_type(name, &format!("nvmlReturn_t({arguments})"));
    }
}

fn layout(declared: &Struct) {
    let name = declared.name;
    let mut size = format!("sizeof({name})");
    for field in declared.fields {
        let mut member = format!("(({name} *)0)->{}", field.name);
        if (name, field.name) == OPEN_ENDED {
            size += &format!(" - sizeof({member}) + sizeof({member}[0])");
            member += "[0]";
        }
        require(format!("offsetof({name}, {}) == {}", field.name, field.offset));
        require(format!("sizeof({member}) == {}", field.size));
        // Our arrays stand for text, or for parts that we never read.
        if !field.type_name.starts_with('[') {
            require_type(&member, &in_c(field.type_name));
        }
    }
    require(format!("{size} == {}", declared.size));
}

fn in_c(rust: &str) -> String {
    if let Some(pointer) = rust.strip_prefix('*') {
        let target = pointer.trim().strip_prefix("mut").expect("NVML takes only mutable pointers");
        return in_c(target.trim()) + " *";
    }
    match rust {
        "c_char" => "char",
        "c_double" => "double",
        "c_int" => "int",
        "c_longlong" => "long long",
        "c_uint" => "unsigned int",
        "c_ulong" => "unsigned long",
        "c_ulonglong" => "unsigned long long",
        named_by_nvidia => named_by_nvidia,
    }
    .into()
}

fn require_type(expression: &str, wanted: &str) {
    require(format!("__builtin_types_compatible_p(__typeof__({expression}), {wanted})"));
}

fn require(condition: String) {
    let assertion = format!("_Static_assert({condition}, \"{condition}\");");
    match NEWER.iter().find(|(name, _)| condition.contains(name)) {
        Some((_, release)) => println!("#if RELEASE >= {release}\n{assertion}\n#endif"),
        None => println!("{assertion}"),
    }
}
