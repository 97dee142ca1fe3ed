// Package cudaload puts known loads on a GPU. It needs only the driver's
// libcuda.so.1, and no CUDA toolkit.
package cudaload

/*
#cgo LDFLAGS: -ldl
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stddef.h>

static void *cuda, *context, *module, *pinned;
static uint64_t buffer;
static char failure[256];

// CALL makes a driver call, or returns why it failed.
#define CALL(name, types, ...) do { \
	int (*f) types = dlsym(cuda, #name); \
	int result = f ? f(__VA_ARGS__) : -1; \
	if (result) { \
		snprintf(failure, sizeof failure, "%s gives CUDA error %d", #name, result); \
		return failure; \
	} \
} while (0)

static const char *open_gpu(int *sms) {
	int device;
	if (!(cuda = dlopen("libcuda.so.1", RTLD_NOW)))
		return dlerror();
	CALL(cuInit, (unsigned), 0);
	CALL(cuDeviceGet, (int *, int), &device, 0);
	CALL(cuDeviceGetAttribute, (int *, int, int), sms, 16, device); // MULTIPROCESSOR_COUNT
	CALL(cuDevicePrimaryCtxRetain, (void **, int), &context, device);
	CALL(cuCtxSetCurrent, (void *), context);
	return NULL;
}

static const char *allocate(size_t size) {
	CALL(cuMemAlloc_v2, (uint64_t *, size_t), &buffer, size);
	CALL(cuMemsetD8_v2, (uint64_t, unsigned char, size_t), buffer, 0x11, size);
	CALL(cuCtxSynchronize, (void));
	return NULL;
}

static const char *copy(size_t size, int inward) {
	if (!pinned)
		CALL(cuMemAllocHost_v2, (void **, size_t), &pinned, size);
	if (inward)
		CALL(cuMemcpyHtoD_v2, (uint64_t, const void *, size_t), buffer, pinned, size);
	else
		CALL(cuMemcpyDtoH_v2, (void *, uint64_t, size_t), pinned, buffer, size);
	return NULL;
}

static const char *churn(size_t size) {
	uint64_t block;
	CALL(cuMemAlloc_v2, (uint64_t *, size_t), &block, size);
	CALL(cuMemFree_v2, (uint64_t), block);
	return NULL;
}

static const char *launch(const char *ptx, const char *name, unsigned blocks, unsigned threads, unsigned rounds) {
	void *function, *parameters[] = {&buffer, &rounds};
	if (!module)
		CALL(cuModuleLoadData, (void **, const void *), &module, ptx);
	CALL(cuModuleGetFunction, (void **, void *, const char *), &function, module, name);
	CALL(cuLaunchKernel, (void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, void **, void **),
		function, blocks, 1, 1, threads, 1, 1, 0, NULL, parameters, NULL);
	CALL(cuCtxSynchronize, (void));
	return NULL;
}
*/
import "C"

import (
	_ "embed"
	"errors"
	"runtime"
	"sync"
)

//go:embed kernels.ptx
var kernels string

var names = sync.OnceValue(func() (c struct{ ptx, matmul, stream *C.char }) {
	c.ptx, c.matmul, c.stream = C.CString(kernels), C.CString("matmul"), C.CString("stream")
	return c
})

// The sizes of the allocation and of one copy.
const (
	BufferBytes = 2 << 30
	CopyBytes   = 64 << 20
)

// GPU is the first visible GPU. Only the goroutine that opened it may use it.
type GPU struct{ sms C.int }

func failure(message *C.char) error {
	if message == nil {
		return nil
	}
	return errors.New(C.GoString(message))
}

// Open makes a context on the first visible GPU. It lasts until the process exits.
func Open() (*GPU, error) {
	runtime.LockOSThread() // the context belongs to the thread
	var sms C.int
	err := failure(C.open_gpu(&sms))
	return &GPU{sms: sms}, err
}

// Allocate takes BufferBytes, which the other loads work on.
func (*GPU) Allocate() error { return failure(C.allocate(BufferBytes)) }

// CopyIn sends CopyBytes from pinned host memory.
func (*GPU) CopyIn() error { return failure(C.copy(CopyBytes, 1)) }

// CopyOut fetches CopyBytes into pinned host memory.
func (*GPU) CopyOut() error { return failure(C.copy(CopyBytes, 0)) }

// Churn allocates and frees a block that is too large for CUDA to serve without the kernel driver.
func (*GPU) Churn() error { return failure(C.churn(64 << 20)) }

const matmulBlocksPerSM, matmulThreads, matmulRounds = 4, 256, 4096

// MatmulFLOPsPerSM is the work of one Matmul. In each round, each warp of 32 threads does four products of 16x16 tiles.
const MatmulFLOPsPerSM = matmulBlocksPerSM * matmulThreads / 32 * matmulRounds * 4 * (2 * 16 * 16 * 16)

// Matmul keeps every SM's tensor cores busy for a few milliseconds.
func (g *GPU) Matmul() error {
	return failure(C.launch(names().ptx, names().matmul, C.uint(matmulBlocksPerSM*g.sms), matmulThreads, matmulRounds))
}

// Stream reads the buffer with all SMs, as a real memory-bound kernel does.
func (g *GPU) Stream() error {
	const threads, bytesPerRound = 1024, 64
	blocks := 2 * int(g.sms)
	return failure(C.launch(names().ptx, names().stream, C.uint(blocks), threads, C.uint(BufferBytes/(bytesPerRound*threads*blocks))))
}
