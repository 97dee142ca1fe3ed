/* A simulated libcuda.so.1 with the few calls of the hardware check. It runs no
 * kernel: it tells the simulation what the process does, and takes its time. */
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

enum { OK = 0, NO_DEVICE = 100, NOT_FOUND = 500, ILLEGAL_ADDRESS = 700 };

static int server = -1;
static uint64_t held = 512 << 20; /* a context's own memory */
static double busy_until;

static double now(void) {
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec + t.tv_nsec / 1e9;
}

/* work keeps an even pace, however late a sleep ends. It fails for what GPUSIM_CUDA_FAILS names. */
static int work(const char *doing, double seconds) {
	static char told[128];
	char line[128];
	const char *failing = getenv("GPUSIM_CUDA_FAILS");
	if (failing && strcmp(failing, doing) == 0)
		return ILLEGAL_ADDRESS;
	snprintf(line, sizeof line, "%s %llu\n", doing, (unsigned long long)held);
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
	server = socket(AF_UNIX, SOCK_STREAM, 0);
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
