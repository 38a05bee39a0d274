/* gpu-sampler: samples GPUs through a sacrificial process. SPDX-License-Identifier: MIT OR Apache-2.0
 *
 * - Every function may be called from any thread, and handles may be shared between threads.
 *   Free a handle once, when no other call is using it. Handles may be freed in any order.
 * - No pointer may be NULL unless its function says so. A failed call sets its new handle to NULL.
 * - Pass sizeof your struct as `size`. The library writes exactly that many bytes, and fields
 *   that it does not have read as unknown.
 * - A number is unknown unless `known` is set. A string is unknown if it is NULL.
 * - A string lives as long as the handle that it came from. Names are those of the JSON output;
 *   expect new ones.
 */

#ifndef GPU_SAMPLER_H
#define GPU_SAMPLER_H

/* Generated from the Rust source by `make header`. */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

// The process has a compute context.
#define GPU_SAMPLER_COMPUTE 1

// The process has a graphics context.
#define GPU_SAMPLER_GRAPHICS 2

// The process is a client of an MPS server.
#define GPU_SAMPLER_MPS 4

// The process is an MPS server, whose SM use is that of all its clients.
#define GPU_SAMPLER_MPS_SERVER 8

// What a call returns. After a failure, `gpu_sampler_last_error` says more.
typedef enum gpu_sampler_result {
  // The call did its work.
  GPU_SAMPLER_OK = 0,
  // A NULL pointer, or an index, size or pid that cannot be right.
  GPU_SAMPLER_BAD_ARGUMENT = 1,
  // An option or environment variable cannot be used.
  GPU_SAMPLER_BAD_SETTING = 2,
  // There is no such process, cgroup, fault or fallback.
  GPU_SAMPLER_NOT_FOUND = 3,
  // The system refused a thread or a file.
  GPU_SAMPLER_SYSTEM_ERROR = 4,
  // The log callback is still running.
  GPU_SAMPLER_BUSY = 5,
  // A bug in this library.
  GPU_SAMPLER_INTERNAL_ERROR = 6,
} gpu_sampler_result;

// A job that a monitor accounts for.
typedef struct gpu_sampler_job gpu_sampler_job;

// Samples in the background, through one sampler.
typedef struct gpu_sampler_monitor gpu_sampler_monitor;

// The outcome of a monitor's latest attempt, and its last good sample. It never changes.
typedef struct gpu_sampler_reading gpu_sampler_reading;

// What a job had used at one moment. It never changes.
typedef struct gpu_sampler_totals gpu_sampler_totals;

// Takes one line of the log, which lives until it returns. `priority` is syslog's: `LOG_ERR`,
// `LOG_WARNING`, `LOG_INFO` or `LOG_DEBUG`. It may run on any thread, and on several at once.
typedef void (*gpu_sampler_log_callback)(void *context, int priority, const char *message);

// A whole number that may be unknown.
typedef struct gpu_sampler_u64 {
  // Whether `value` means anything.
  bool known;
  // `UINT64_MAX` for a figure that was not measured, so that it never passes for 0.
  uint64_t value;
} gpu_sampler_u64;

// A real number that may be unknown.
typedef struct gpu_sampler_f64 {
  // Whether `value` means anything.
  bool known;
  // NaN for a figure that was not measured, so that it never passes for 0.
  double value;
} gpu_sampler_f64;

// What a job used. Memory, SM use and energy add up across its GPUs.
typedef struct gpu_sampler_job_usage {
  // "nvml", "amdgpu", "mixed", or "simulated" if no figure is real.
  const char *source;
  // The time since the job was attached, on a monotonic clock.
  double elapsed_seconds;
  // The share of that time, from 0 to 1, that was measured.
  double coverage;
  // The most memory held at one moment.
  struct gpu_sampler_u64 memory_peak_bytes;
  // Memory held, over the time that it was measured.
  struct gpu_sampler_u64 memory_mean_bytes;
  // SM use, over the time that it was measured. One busy GPU is 100.
  struct gpu_sampler_f64 sm_mean_percent;
  // SM use as seconds of one fully busy GPU.
  struct gpu_sampler_f64 sm_seconds;
  // The measured time with no SM use.
  struct gpu_sampler_f64 idle_seconds;
  // The energy of the whole devices. Unknown unless 99% of the time was metered.
  struct gpu_sampler_f64 energy_joules;
  // The GPUs that the job used or was given.
  uint64_t gpu_count;
  // Why coverage is below 1 or a figure is unknown.
  uint64_t problem_count;
  // The time in which SM use was measured.
  double sm_measured_seconds;
  // Its share of the energy, among the jobs of its monitor.
  struct gpu_sampler_f64 energy_share_joules;
  // The steps of `gpu_sampler_totals_timeline`. At most 64.
  uint64_t timeline_count;
  // The part of its share of the energy that is known, and of how much of the time that is.
  struct gpu_sampler_f64 energy_measured_joules;
  double energy_coverage;
  // The utilisation and the peak memory of the visible GPUs, whoever used them.
  struct gpu_sampler_f64 device_sm_mean_percent;
  struct gpu_sampler_u64 device_memory_peak_bytes;
} gpu_sampler_job_usage;

// What a job used of one GPU. The figures are as in `gpu_sampler_job_usage`.
typedef struct gpu_sampler_gpu_usage {
  // Which GPU. Slices count towards their parent.
  const char *uuid;
  // Whether a process of the job was ever seen on it.
  bool used;
  // Whether other processes were seen on it too, so that the energy is not the job's alone.
  bool shared;
  double coverage;
  struct gpu_sampler_u64 memory_peak_bytes;
  struct gpu_sampler_u64 memory_mean_bytes;
  struct gpu_sampler_f64 sm_mean_percent;
  struct gpu_sampler_f64 sm_seconds;
  struct gpu_sampler_f64 idle_seconds;
  struct gpu_sampler_f64 energy_joules;
  // "counter", or "power" if some of the energy is estimated from the power draw.
  const char *energy_method;
  double sm_measured_seconds;
  // The measured time in which anything held its clocks down.
  struct gpu_sampler_f64 throttled_seconds;
  // What did, as names with commas between them.
  const char *throttle_reasons;
  // The first Xid error during the job. Unknown if there was none.
  struct gpu_sampler_u64 first_xid;
  // Memory errors during the job that could not be corrected.
  struct gpu_sampler_u64 ecc_uncorrected_errors;
  // "process", or "device" if SM use is the utilisation of a GPU that the job had alone.
  const char *sm_method;
  struct gpu_sampler_f64 energy_share_joules;
  // The product name.
  const char *name;
  struct gpu_sampler_f64 energy_measured_joules;
  double energy_coverage;
} gpu_sampler_gpu_usage;

// Why a figure, a GPU or a whole sample is missing.
typedef struct gpu_sampler_problem {
  // For programs: "crash", "hang", "no_library" and so on.
  const char *kind;
  // For people: one line.
  const char *message;
  // The driver call that it concerns.
  const char *call;
  // The GPU that it concerns.
  const char *gpu_uuid;
  // Where that GPU was last seen.
  struct gpu_sampler_u64 gpu_index;
} gpu_sampler_problem;

// The last good sample. It stays through faults, so look at its age.
typedef struct gpu_sampler_sample {
  // The reading's number. It rises with each attempt, and is 0 before the first has ended.
  uint64_t number;
  // How old the sample is now. Unknown if there has been none.
  struct gpu_sampler_f64 age_seconds;
  // "nvml", "amdgpu", "mixed", or "simulated" if no figure is real.
  const char *source;
  // Such as "535.54.03".
  const char *driver_version;
  // Unknown if there has been no sample.
  struct gpu_sampler_u64 gpu_count;
  // Why the latest attempt failed, if it did, and then what the sample lacks.
  uint64_t problem_count;
} gpu_sampler_sample;

// The monitor's health after its latest attempt.
typedef struct gpu_sampler_status {
  // "idle", "running", "waiting", "disabled" or "off".
  const char *state;
  // Why that attempt gave no sample. NULL if it gave one, and before the first has ended.
  const char *error;
  // Samplers started so far.
  uint64_t starts;
  // Crashes, hangs and bad frames so far.
  uint64_t faults;
  // Faults that count against the driver. Three disable the monitor.
  uint32_t strikes;
  // Earlier samplers that have not died yet.
  uint32_t stuck;
  // Whether the kernel accepted the last sampler's system call filter: 1 or 0.
  struct gpu_sampler_u64 confined;
} gpu_sampler_status;

// One physical GPU.
typedef struct gpu_sampler_gpu {
  // Its identity.
  const char *uuid;
  // The product name.
  const char *name;
  // As "domain:bus:device.function".
  const char *pci_address;
  // "ok", or why it did not answer: "lost", "no_permission", "failed" or "quarantined".
  const char *status;
  // The driver's index, which differs between cgroups.
  uint32_t index;
  // The time up to the sample that its processes' `sm_percent` is a mean over.
  uint32_t window_milliseconds;
  // The N of /dev/nvidiaN or /dev/dri/renderDN. Not `minor`, which is a macro in C.
  struct gpu_sampler_u64 minor_number;
  // Installed memory.
  struct gpu_sampler_u64 memory_total_bytes;
  // Memory in use.
  struct gpu_sampler_u64 memory_used_bytes;
  // The share of the last second or less in which a kernel ran.
  struct gpu_sampler_u64 utilization_percent;
  // Power draw of the whole board.
  struct gpu_sampler_u64 power_milliwatts;
  // Energy used since the driver was loaded.
  struct gpu_sampler_u64 energy_millijoules;
  // Its MIG slices: 0 when MIG is off.
  struct gpu_sampler_u64 slice_count;
  // Its processes and those of its slices.
  struct gpu_sampler_u64 process_count;
  // "nvidia" or "amd".
  const char *vendor;
  // The temperature of its die.
  struct gpu_sampler_u64 temperature_celsius;
  // The power limit that is in force.
  struct gpu_sampler_u64 power_limit_milliwatts;
  // The clock of its SMs.
  struct gpu_sampler_u64 sm_clock_mhz;
  // The clock of its memory.
  struct gpu_sampler_u64 memory_clock_mhz;
  // The share of the last second or less in which its memory was read or written.
  struct gpu_sampler_u64 memory_bandwidth_percent;
  // What is holding its clocks down: names with commas between them, or "" if nothing is.
  const char *throttle_reasons;
  // Memory errors that were corrected, since the driver was loaded or the GPU was reset.
  struct gpu_sampler_u64 ecc_corrected_errors;
  // Memory errors that could not be corrected, in the same time.
  struct gpu_sampler_u64 ecc_uncorrected_errors;
  // 1 if a bad row of its memory will be replaced at the next reset.
  struct gpu_sampler_u64 remap_pending;
  // 1 if a bad row could ever not be replaced.
  struct gpu_sampler_u64 remap_failed;
  // The last Xid error since this sampler started. Unknown if there was none.
  struct gpu_sampler_u64 last_xid;
  // Xid errors since this sampler started.
  struct gpu_sampler_u64 xid_errors;
  // The share of its SMs that were busy since the sample before.
  struct gpu_sampler_u64 sm_active_percent;
  // The share of that time in which its SMs did tensor operations.
  struct gpu_sampler_u64 tensor_active_percent;
  // For one of several GPUs on a board: the index of the one that has the power and energy of all.
  struct gpu_sampler_u64 board_index;
  // Memory in use that no listed process accounts for, such as managed allocations.
  struct gpu_sampler_u64 memory_unattributed_bytes;
  // 1 if the driver asks for it to be reset, or for the node to be rebooted.
  struct gpu_sampler_u64 needs_reset;
} gpu_sampler_gpu;

// One MIG slice of a GPU.
typedef struct gpu_sampler_slice {
  // Its identity.
  const char *uuid;
  // Its share of the GPU's memory.
  struct gpu_sampler_u64 memory_total_bytes;
  // Memory in use.
  struct gpu_sampler_u64 memory_used_bytes;
  // Busy time since the previous sample.
  struct gpu_sampler_u64 utilization_percent;
} gpu_sampler_slice;

// One process on one GPU or slice.
typedef struct gpu_sampler_process {
  // As the driver reports it.
  uint32_t pid;
  // The bits `GPU_SAMPLER_COMPUTE`, `_GRAPHICS`, `_MPS` and `_MPS_SERVER`.
  uint32_t kinds;
  // The slice that it runs on, or NULL.
  const char *mig_uuid;
  // GPU memory that it holds.
  struct gpu_sampler_u64 memory_bytes;
  // Its SM use; 0 when idle.
  struct gpu_sampler_u64 sm_percent;
  // The share of an AMD GPU's compute units that its waves filled at that instant. It is not SM use.
  struct gpu_sampler_u64 occupancy_percent;
} gpu_sampler_process;

// How a sampler failed, and what it was doing.
typedef struct gpu_sampler_fault {
  // "crash", "hang" or "bad_frame".
  const char *kind;
  // For people: one line with all that follows.
  const char *message;
  // The driver call in progress.
  const char *call;
  // The GPU being queried.
  const char *gpu_uuid;
  // Where that GPU was last seen.
  struct gpu_sampler_u64 gpu_index;
  // The signal that it died of. Not `signal`, which is a function in C.
  struct gpu_sampler_u64 signal_number;
  // Its status, if it exited unasked.
  struct gpu_sampler_u64 exit_status;
  // Whether it outlived SIGKILL: 1 or 0.
  struct gpu_sampler_u64 unkillable;
  // Such as "535.54.03".
  const char *driver_version;
  // The end of what the driver printed, as one printable line.
  const char *output;
} gpu_sampler_fault;

// One job's hold on a GPU or on one of its slices. This struct never grows.
typedef struct gpu_sampler_hold {
  // When it begins, in seconds on any clock.
  double from_seconds;
  // When it ends.
  double until_seconds;
  // Above 0, and 1 for the whole GPU.
  double size;
  // The job's use of what it holds, or -1 if that is unknown.
  int64_t sm_percent;
} gpu_sampler_hold;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Why this thread's last failed call failed. Never NULL; it lives until the thread's next failure.
const char *gpu_sampler_last_error(void);

// Sends the log of every monitor to `callback`, or nowhere (the default) if that is NULL.
// `context` is passed on, and may be NULL. After success the old callback is not running and
// never will be. Waits at most a second for that, then returns `GPU_SAMPLER_BUSY`.
enum gpu_sampler_result gpu_sampler_set_log(gpu_sampler_log_callback callback, void *context);

// Starts sampling in the background, and returns at once. A missing driver is no failure here:
// readings report it. Each option is "name=value", such as "interval=500ms"; `options` may be
// NULL if `count` is 0. The names are library, simulate, binary, run_dir, sysfs, timeout,
// start_timeout, interval, fallback, disable and ignore_environment.
enum gpu_sampler_result gpu_sampler_start(const char *const *options,
                                          size_t count,
                                          struct gpu_sampler_monitor **out);

// Ends the sampler and frees the monitor, within a second even while the driver hangs.
// Accepts NULL.
void gpu_sampler_stop(struct gpu_sampler_monitor *monitor);

// Forgets every strike, quarantine and wait, and resumes sampling.
enum gpu_sampler_result gpu_sampler_rearm(const struct gpu_sampler_monitor *monitor);

// Gives the latest reading. Never waits for the driver.
enum gpu_sampler_result gpu_sampler_latest(const struct gpu_sampler_monitor *monitor,
                                           struct gpu_sampler_reading **out);

// Waits up to `milliseconds` for a reading with a number above `seen`, then gives the latest,
// new or not. A disabled monitor has no more to come, so then it returns at once.
enum gpu_sampler_result gpu_sampler_wait(const struct gpu_sampler_monitor *monitor,
                                         uint64_t seen,
                                         uint32_t milliseconds,
                                         struct gpu_sampler_reading **out);

// With the option "fallback=procfs", after an attempt has failed: gives a reading that names
// NVIDIA's GPUs from the kernel's files, and has no figures. It waits up to the monitor's two
// deadlines. Otherwise, or if that fails too, returns `GPU_SAMPLER_NOT_FOUND`.
enum gpu_sampler_result gpu_sampler_fall_back(const struct gpu_sampler_monitor *monitor,
                                              struct gpu_sampler_reading **out);

// Starts accounting for these processes, and never for a later one with the same pid.
enum gpu_sampler_result gpu_sampler_attach_pids(const struct gpu_sampler_monitor *monitor,
                                                const pid_t *pids,
                                                size_t count,
                                                struct gpu_sampler_job **out);

// Starts accounting for a process and its descendants. Orphans stay among those only if it is
// a subreaper.
enum gpu_sampler_result gpu_sampler_attach_tree(const struct gpu_sampler_monitor *monitor,
                                                pid_t root,
                                                struct gpu_sampler_job **out);

// Starts accounting for the cgroup (v1 or v2) with this folder, and for its children.
enum gpu_sampler_result gpu_sampler_attach_cgroup(const struct gpu_sampler_monitor *monitor,
                                                  const char *folder,
                                                  struct gpu_sampler_job **out);

// Names the GPUs or MIG slices that the job was given, by full UUID. They are then listed even
// if it never uses them, and other GPUs' failures do not lower its coverage. `uuids` may be
// NULL if `count` is 0.
enum gpu_sampler_result gpu_sampler_job_set_gpus(const struct gpu_sampler_job *job,
                                                 const char *const *uuids,
                                                 size_t count);

// Gives the job's totals so far. Never waits for the driver.
enum gpu_sampler_result gpu_sampler_job_totals(const struct gpu_sampler_job *job,
                                               struct gpu_sampler_totals **out);

// Ends the job now, and gives its final totals. Waits at most 200 ms for a last reading of the
// energy counters. Later calls give the same totals.
enum gpu_sampler_result gpu_sampler_job_finish(const struct gpu_sampler_job *job,
                                               struct gpu_sampler_totals **out);

// Gives all that `gpu_sampler_resume` needs to go on with the job in another process: `length`
// bytes, which you release with `free`. Never waits. Every later version can read them.
enum gpu_sampler_result gpu_sampler_job_checkpoint(const struct gpu_sampler_job *job,
                                                   void **bytes,
                                                   size_t *length);

// Goes on with the job of a checkpoint. The time since then is a gap, except in the energy of a
// GPU that has a counter. A job that has ended meanwhile keeps the checkpoint's totals. A
// checkpoint that is damaged or too new gives `GPU_SAMPLER_BAD_ARGUMENT`.
enum gpu_sampler_result gpu_sampler_resume(const struct gpu_sampler_monitor *monitor,
                                           const void *bytes,
                                           size_t length,
                                           struct gpu_sampler_job **out);

// Detaches and frees a job. Accepts NULL.
void gpu_sampler_job_free(struct gpu_sampler_job *job);

// What the job used as a whole, and how many GPUs and problems there are.
enum gpu_sampler_result gpu_sampler_totals_job(const struct gpu_sampler_totals *totals,
                                               struct gpu_sampler_job_usage *out,
                                               size_t size);

// What the job used of one GPU. They are sorted by UUID.
enum gpu_sampler_result gpu_sampler_totals_gpu(const struct gpu_sampler_totals *totals,
                                               size_t gpu,
                                               struct gpu_sampler_gpu_usage *out,
                                               size_t size);

// One problem of the totals.
enum gpu_sampler_result gpu_sampler_totals_problem(const struct gpu_sampler_totals *totals,
                                                   size_t problem,
                                                   struct gpu_sampler_problem *out,
                                                   size_t size);

// The job's SM use in percent during one of its `timeline_count` equal steps of time, from 0.
enum gpu_sampler_result gpu_sampler_totals_timeline(const struct gpu_sampler_totals *totals,
                                                    size_t step,
                                                    struct gpu_sampler_f64 *out);

// The totals as one line of JSON, as in the report of `gpu-sampler run`.
enum gpu_sampler_result gpu_sampler_totals_json(const struct gpu_sampler_totals *totals,
                                                const char **out);

// Frees totals and their strings. Accepts NULL.
void gpu_sampler_totals_free(struct gpu_sampler_totals *totals);

// The reading's sample: its age, and how many GPUs and problems there are.
enum gpu_sampler_result gpu_sampler_reading_sample(const struct gpu_sampler_reading *reading,
                                                   struct gpu_sampler_sample *out,
                                                   size_t size);

// The monitor's health at the time of the reading.
enum gpu_sampler_result gpu_sampler_reading_status(const struct gpu_sampler_reading *reading,
                                                   struct gpu_sampler_status *out,
                                                   size_t size);

// The GPU at position `gpu`, from 0. One that failed keeps its place.
enum gpu_sampler_result gpu_sampler_reading_gpu(const struct gpu_sampler_reading *reading,
                                                size_t gpu,
                                                struct gpu_sampler_gpu *out,
                                                size_t size);

// One MIG slice of the GPU at position `gpu`.
enum gpu_sampler_result gpu_sampler_reading_slice(const struct gpu_sampler_reading *reading,
                                                  size_t gpu,
                                                  size_t slice,
                                                  struct gpu_sampler_slice *out,
                                                  size_t size);

// One process of the GPU at position `gpu`. They are sorted by pid.
enum gpu_sampler_result gpu_sampler_reading_process(const struct gpu_sampler_reading *reading,
                                                    size_t gpu,
                                                    size_t process,
                                                    struct gpu_sampler_process *out,
                                                    size_t size);

// One problem of the reading.
enum gpu_sampler_result gpu_sampler_reading_problem(const struct gpu_sampler_reading *reading,
                                                    size_t problem,
                                                    struct gpu_sampler_problem *out,
                                                    size_t size);

// The monitor's most recent crash, hang or bad frame. `GPU_SAMPLER_NOT_FOUND` if it has had none.
enum gpu_sampler_result gpu_sampler_reading_fault(const struct gpu_sampler_reading *reading,
                                                  struct gpu_sampler_fault *out,
                                                  size_t size);

// The latest attempt as one line of JSON, as `gpu-sampler watch --json` prints it.
enum gpu_sampler_result gpu_sampler_reading_json(const struct gpu_sampler_reading *reading,
                                                 const char **out);

// Frees a reading and its strings. Accepts NULL.
void gpu_sampler_reading_free(struct gpu_sampler_reading *reading);

// For each of `count` holds on one GPU, writes to `parts` its part of the energy that the GPU drew
// during its own time, from 0 to 1. A monitor does this by itself for its own jobs.
enum gpu_sampler_result gpu_sampler_energy_parts(const struct gpu_sampler_hold *holds,
                                                 size_t count,
                                                 double *parts);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* GPU_SAMPLER_H */
