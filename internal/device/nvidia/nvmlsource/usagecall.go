package nvmlsource

/*
#cgo LDFLAGS: -ldl
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>

// These have the layouts of nvmlProcessUtilizationInfo_v1_t and nvmlProcessesUtilizationInfo_v1_t.
typedef struct { uint64_t timestamp; uint32_t pid, sm, others[5]; } usage_info;
typedef struct { uint32_t version, count; uint64_t since; usage_info *entries; } usage_request;

enum { FUNCTION_NOT_FOUND = 13 };

// go-nvml loads the library into the global scope. Symbols are looked up anew, since it may have been reloaded.
static int get_usage_samples(uintptr_t device, void *samples, uint32_t *count, uint64_t since) {
	int (*get)(void *, void *, uint32_t *, uint64_t) = dlsym(RTLD_DEFAULT, "nvmlDeviceGetProcessUtilization");
	return get ? get((void *)device, samples, count, since) : FUNCTION_NOT_FOUND;
}

static int get_usage_infos(uintptr_t device, usage_info *entries, uint32_t *count, uint64_t since) {
	int (*get)(void *, usage_request *) = dlsym(RTLD_DEFAULT, "nvmlDeviceGetProcessesUtilizationInfo");
	usage_request request = {sizeof request | 1 << 24, *count, since, entries};
	int ret = get ? get((void *)device, &request) : FUNCTION_NOT_FOUND;
	*count = request.count;
	return ret;
}
*/
import "C"

import (
	"reflect"
	"unsafe"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

// maxUsageSamples bounds the buffer that a driver can make us allocate. Its own holds about a hundred samples.
const maxUsageSamples = 1 << 14

// usageBuffers makes the two calls for utilization per process without go-nvml, whose wrapper of the older call
// asks for the size every time, and whose wrapper of the newer one passes no buffer.
type usageBuffers struct {
	samples []nvml.ProcessUtilizationSample
	infos   []C.usage_info
}

// fetch returns the samples after a timestamp. Some drivers answer only the newer call (HAMi#2015).
func (b *usageBuffers) fetch(d *target, since uint64) (samples []nvml.ProcessUtilizationSample, answered bool) {
	handle := C.uintptr_t(reflect.ValueOf(d.handles[0]).FieldByName("Handle").Pointer())
	samples, answered = fillBuffer(d, callProcessUtilization, &b.samples,
		func(first *nvml.ProcessUtilizationSample, count *C.uint32_t) C.int {
			return C.get_usage_samples(handle, unsafe.Pointer(first), count, C.uint64_t(since))
		})
	if answered {
		return samples, true
	}
	infos, answered := fillBuffer(d, callProcessesUtilizationInfo, &b.infos,
		func(first *C.usage_info, count *C.uint32_t) C.int {
			return C.get_usage_infos(handle, first, count, C.uint64_t(since))
		})
	for _, info := range infos {
		samples = append(samples, nvml.ProcessUtilizationSample{
			Pid: uint32(info.pid), TimeStamp: uint64(info.timestamp), SmUtil: uint32(info.sm),
		})
	}
	return samples, answered
}

// fillBuffer makes a call that fills an array, and repeats it with a larger one if the driver asks for that.
func fillBuffer[T any](d *target, which call, buffer *[]T, get func(*T, *C.uint32_t) C.int) (_ []T, answered bool) {
	for range 2 {
		clear(*buffer)
		count := C.uint32_t(len(*buffer))
		ret := d.try(which, func() nvml.Return { return nvml.Return(get(unsafe.SliceData(*buffer), &count)) })
		switch {
		case ret == nvml.SUCCESS:
			return (*buffer)[:min(int(count), len(*buffer))], true
		case ret == nvml.ERROR_NOT_FOUND, ret == nvml.ERROR_INSUFFICIENT_SIZE && count == 0:
			return nil, true
		case ret != nvml.ERROR_INSUFFICIENT_SIZE:
			return nil, false
		}
		*buffer = make([]T, min(int(count), maxUsageSamples))
	}
	return nil, false
}
