/* A simulated libcuda.so.1. The few calls of the hardware check tell the
 * simulation which steady load the process has, and take their time. The calls
 * of simgpu.py, at the end, queue kernels on the simulated GPU. */
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#include "gpu.h"

enum { OK = 0, NO_DEVICE = 100, INVALID_CONTEXT = 201, NOT_FOUND = 500, ILLEGAL_ADDRESS = 700 };

static int server = -1, gpu;
static uint64_t held = 512 << 20; /* a context's own memory */
static double busy_until;

static double now(void) { return sim_clock(CLOCK_MONOTONIC); }

/* work keeps an even pace, however late a sleep ends. It fails for what GPUSIM_CUDA_FAILS names. */
static int work(const char *doing, double seconds) {
	static char told[128];
	char line[128];
	const char *failing = getenv("GPUSIM_CUDA_FAILS");
	if (failing && strcmp(failing, doing) == 0)
		return ILLEGAL_ADDRESS;
	snprintf(line, sizeof line, "%s %llu %d\n", doing, (unsigned long long)held, gpu);
	if (strcmp(line, told) != 0) {
		dprintf(server, "%s", strcpy(told, line));
		busy_until = now();
	}
	busy_until += seconds;
	return OK;
}

int cuCtxSynchronize(void) {
	double left = busy_until - now();
	if (left > 0)
		usleep(left * 1e6);
	return OK;
}

int cuInit(unsigned flags) {
	const char *dir = getenv("GPUSIM_DIR");
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	snprintf(address.sun_path, sizeof address.sun_path, "%s/dev/nvidiactl", dir ? dir : "");
	open(address.sun_path, O_RDONLY);
	snprintf(address.sun_path, sizeof address.sun_path, "%s/cuda", dir ? dir : "");
	server = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	return flags || connect(server, (struct sockaddr *)&address, sizeof address) ? NO_DEVICE : OK;
}

#pragma GCC diagnostic ignored "-Wunused-parameter"
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return OK; }
int cuDeviceGetAttribute(int *value, int attribute, int device) { *value = 132; return OK; }
int cuDevicePrimaryCtxRetain(void **context, int device) { return work("idle", 0); }
int cuCtxSetCurrent(void *context) { return OK; }
int cuMemAllocHost_v2(void **address, size_t size) { *address = malloc(size); return OK; }
int cuMemsetD8_v2(uint64_t address, unsigned char value, size_t size) { return OK; }
int cuModuleLoadData(const void **module, const void *ptx) { *module = ptx; return OK; }

/* Only large blocks are counted. The check frees its small ones at once, hundreds of times a second. */
int cuMemAlloc_v2(uint64_t *address, size_t size) {
	*address = held;
	if (size >= 1 << 30)
		held += size;
	return work("idle", 0);
}

int cuMemFree_v2(uint64_t address) { usleep(2000); return OK; }

static int copy(const char *direction, size_t size) {
	int ret = work(direction, size / (8192.0 * (1 << 20)));
	return ret ? ret : cuCtxSynchronize();
}

int cuMemcpyHtoD_v2(uint64_t to, const void *from, size_t size) { return copy("copy-in", size); }
int cuMemcpyDtoH_v2(void *to, uint64_t from, size_t size) { return copy("copy-out", size); }

int cuModuleGetFunction(const char **function, const char *module, const char *name) {
	*function = name;
	return strstr(module, name) ? OK : NOT_FOUND;
}

int cuLaunchKernel(const char *function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
	unsigned shared, void *stream, void **parameters, void **extra) { return work(function, 0.002); }

/* Queued kernels */

static struct sim_state *state;
static uint64_t launched;

/* A forked child, such as a loader's worker, does not keep its parent on the GPU. */
static void leave(void) { close(server); }

int gpusimHold(int index, uint64_t bytes) {
	if (!state) {
		int fd = open(getenv("GPUSIM_STATE"), O_RDWR | O_CLOEXEC);
		struct sim_state *s = mmap(NULL, sizeof *s, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
		close(fd);
		if (s == MAP_FAILED || (unsigned)index >= s->world.gpu_count || cuInit(0))
			return NO_DEVICE;
		state = s, gpu = index;
		pthread_atfork(NULL, NULL, leave);
	}
	held = bytes;
	return index == gpu ? work("idle", 0) : INVALID_CONTEXT;
}

/* spin leaves the state's lock to others for a while. */
static void spin(void) {
	for (double end = now() + 200e-6; now() < end;)
		;
}

int gpusimLaunch(const double *load, double seconds, uint64_t peers) {
	if (!state)
		return INVALID_CONTEXT;
	struct sim_kernel k = {.pid = getpid(), .peers = peers, .seconds = seconds};
	memcpy(k.load, load, sizeof k.load);
	while (!(launched = sim_launch(state, gpu, &k)))
		spin();
	return OK;
}

int gpusimSynchronize(void) {
	for (; state; spin()) {
		sim_lock(state);
		sim_advance(state);
		int done = state->engines[gpu].head >= launched;
		pthread_mutex_unlock(&state->lock);
		if (done)
			return OK;
	}
	return INVALID_CONTEXT;
}
