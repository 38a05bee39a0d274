/* What our code takes for granted about nvml.h, beyond the declarations in protocol/nvml. */
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <nvml.h>
#include <stddef.h>

#define REQUIRE(condition) _Static_assert(condition, #condition)
#define RECORD_FIELD(field, offset, size)                  \
    REQUIRE(offsetof(nvmlProcessInfo_t, field) == offset); \
    REQUIRE(sizeof(((nvmlProcessInfo_t *)0)->field) == size)

/* The record decoder reads these fields at every size, and tries sizes in steps of 8. */
RECORD_FIELD(pid, 0, 4);
RECORD_FIELD(usedGpuMemory, 8, 8);
RECORD_FIELD(gpuInstanceId, 16, 4);
RECORD_FIELD(computeInstanceId, 20, 4);
REQUIRE(_Alignof(nvmlProcessInfo_t) == 8);
REQUIRE(sizeof(nvmlProcessInfo_t) == RECORD_BYTES);
REQUIRE((unsigned long long)NVML_VALUE_NOT_AVAILABLE == ~0ull);

REQUIRE(sizeof(nvmlGpmMetricsGet_t) <= GPM_REQUEST_BYTES);

/* One buffer size serves every string. */
REQUIRE(NVML_DEVICE_NAME_V2_BUFFER_SIZE <= NVML_DEVICE_UUID_V2_BUFFER_SIZE);
REQUIRE(NVML_SYSTEM_DRIVER_VERSION_BUFFER_SIZE <= NVML_DEVICE_UUID_V2_BUFFER_SIZE);

/* Only the simulated driver has this function. */
REQUIRE(__builtin_types_compatible_p(__typeof__(nvmlErrorString), const char *(nvmlReturn_t)));
