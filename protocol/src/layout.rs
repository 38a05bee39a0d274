//! The fields of the model that have a fixed place on the wire. Replies, the keeper's report and the
//! status files all hold the model in these types, so it can grow without changing a byte of them.
//!
//! A new field travels as an [extra](crate::extras). A new variant does not compile until its
//! conversion says which old one stands in for it.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{capped, limits, model};

macro_rules! frozen_structs {
    ($($name:ident { $($(#[$cap:meta])? $field:ident: $type:ty,)* $(..$rest:expr)? })*) => {$(
        #[derive(Deserialize)]
        struct $name { $($(#[$cap])? $field: $type,)* }

        impl Serialize for model::$name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                #[derive(Serialize)]
                struct $name<'a> { $($field: &'a $type,)* }
                $name { $($field: &self.$field,)* }.serialize(serializer)
            }
        }

        impl<'de> Deserialize<'de> for model::$name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let $name { $($field,)* } = $name::deserialize(deserializer)?;
                Ok(Self { $($field,)* $(..$rest)? })
            }
        }
    )*};
}

macro_rules! frozen_enums {
    ($($name:ident { $($variant:ident $(| $newer:ident)*,)* })*) => {$(
        #[derive(Serialize, Deserialize)]
        enum $name { $($variant,)* }

        impl Serialize for model::$name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                match self { $(Self::$variant $(| Self::$newer)* => $name::$variant,)* }.serialize(serializer)
            }
        }

        impl<'de> Deserialize<'de> for model::$name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                Ok(match $name::deserialize(deserializer)? { $($name::$variant => Self::$variant,)* })
            }
        }
    )*};
}

frozen_structs! {
    Sample {
        source: model::Source,
        driver: model::Driver,
        #[serde(deserialize_with = "capped::list::<_, _, { limits::GPUS }>")]
        gpus: Vec<model::Gpu>,
        #[serde(deserialize_with = "capped::list::<_, _, { limits::PROBLEMS }>")]
        problems: Vec<model::Problem>,
    }
    Driver {
        version: Option<String>,
        library: Option<String>,
        process_record_bytes: Option<u16>,
    }
    Gpu {
        uuid: Option<String>,
        index: u32,
        minor: Option<u32>,
        name: Option<String>,
        pci_address: Option<String>,
        status: model::GpuStatus,
        memory_total_bytes: Option<u64>,
        memory_used_bytes: Option<u64>,
        utilization_percent: Option<u8>,
        power_milliwatts: Option<u32>,
        energy_millijoules: Option<u64>,
        window_milliseconds: u32,
        #[serde(deserialize_with = "capped::optional::<_, _, { limits::SLICES }>")]
        mig: Option<Vec<model::Slice>>,
        #[serde(deserialize_with = "capped::optional::<_, _, { limits::PROCESSES }>")]
        processes: Option<Vec<model::Process>>,
        ..Self::default()
    }
    GpuId {
        index: u32,
        uuid: Option<String>,
    }
    Slice {
        uuid: String,
        memory_total_bytes: Option<u64>,
        memory_used_bytes: Option<u64>,
        utilization_percent: Option<u8>,
    }
    Process {
        pid: u32,
        kinds: model::Kinds,
        memory_bytes: Option<u64>,
        sm_percent: Option<u8>,
        mig_uuid: Option<String>,
        ..Self::default()
    }
    Kinds {
        compute: bool,
        graphics: bool,
        mps: bool,
        mps_server: bool,
    }
    Problem {
        kind: model::ProblemKind,
        gpu: Option<model::GpuId>,
        call: Option<String>,
        message: String,
    }
}

frozen_enums! {
    Source { Nvml, Simulated, Procfs, Amdgpu, Mixed, }
    GpuStatus { Ok, Lost, NoPermission, Failed, Quarantined, }
    ProblemKind {
        QueryFailed, Implausible, GpuLost, NoPermission, NoLibrary, BadScenario, DriverNotLoaded,
        VersionMismatch, DriverError, NoGpus, Crash, Hang, BadFrame, Quarantined, Stuck, NoSampler,
        NoResources, Disabled, Off, Unattributed, Gap, BadSetting,
    }
}
