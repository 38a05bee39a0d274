/* What the test programs share. */
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <gpu_sampler.h>

#define CHECK(condition)                                                                           \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(1)))
#define OK(call) CHECK((call) == GPU_SAMPLER_OK)
#define COUNT(array) (sizeof(array) / sizeof(*(array)))

/* Only a failing test is ended by this alarm. */
#define PATIENCE_SECONDS 100
