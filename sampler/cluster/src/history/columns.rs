//! The history's columns. The manual lists them, and a later release only adds to them.

macro_rules! columns {
    ($kind:ident: $($column:ident $name:literal),* $(,)?) => {
        #[derive(Debug, Clone, Copy, PartialEq)]
        pub enum $kind { $($column),* }

        impl $kind {
            pub const ALL: &[Self] = &[$(Self::$column),*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$column => $name),* }
            }
        }
    };
}

columns! { Int:
    JobId "job_id", IdReuses "id_reuses", Restarts "restarts", Uid "uid", Index "index",
    ArrayJobId "array_job_id", ArrayTaskId "array_task_id", HetJobId "het_job_id", HetJobOffset "het_job_offset",
    Started "started", SpanStarted "span_started", SpanEnded "span_ended",
    MemoryPeak "memory_peak_bytes", MemoryTotal "memory_total_bytes", Errors "errors", Simulated "simulated",
}

columns! { Real:
    GpuSeconds "gpu_seconds", Setup "setup_gpu_seconds", Covered "covered_gpu_seconds", Work "sm_seconds",
    Measured "sm_measured_seconds", Idle "idle_gpu_seconds", Energy "energy_share_joules",
    Metered "metered_gpu_seconds",
}

columns! { Text:
    Node "node", Uuid "uuid", GpuType "gpu_type", User "user", Account "account", Partition "partition",
    Cluster "cluster", Name "name", Qos "qos", SlurmState "slurm_state", Day "day", Record "record",
}

impl Int {
    /// Those are milliseconds of Unix time.
    pub fn is_time(self) -> bool {
        matches!(self, Self::Started | Self::SpanStarted | Self::SpanEnded)
    }
}

/// Those to read.
#[derive(Default, Clone)]
pub struct Columns {
    pub ints: Vec<Int>,
    pub reals: Vec<Real>,
    pub texts: Vec<Text>,
}

impl Columns {
    pub fn all() -> Self {
        Self { ints: Int::ALL.into(), reals: Real::ALL.into(), texts: Text::ALL.into() }
    }
}
