/* A simulated libnvidia-ml.so.1. It has the real one's ABI and habits, and
 * answers from the state file named by GPUSIM_STATE. It has no call that
 * changes a GPU, so a collector that made one would crash on it. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "gpu.h"

enum {
	OK = 0, UNINITIALIZED = 1, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NOT_FOUND = 6,
	INSUFFICIENT_SIZE = 7, DRIVER_NOT_LOADED = 9, TIMEOUT = 10, VERSION_MISMATCH = 25,
};

static struct sim_state *state;
static uint32_t generation;
static int users;

/* A handle is the device's position plus one, made to look like a pointer. */
typedef void *handle;
static handle handle_of(int position) { return (handle)(uintptr_t)((position + 1) << 16); }
static int position_of(handle h) { return (int)((uintptr_t)h >> 16) - 1; }

static void unlock(struct sim_state **s) { pthread_mutex_unlock(&(*s)->lock); }

static void take_time(struct sim_state *s, enum sim_call call) {
	if (s->world.latency_us[call])
		usleep(s->world.latency_us[call]);
}

/* admit counts the call, takes as long as the call takes, and returns the fault that is set for it. */
static int admit(struct sim_state *s, enum sim_call call, int position) {
	if (!s)
		return UNINITIALIZED;
	__atomic_fetch_add(&s->calls[call], 1, __ATOMIC_RELAXED);
	take_time(s, call);
	for (;; usleep(20000)) {
		sim_lock(s);
		int ret = OK;
		if (__atomic_load_n(&users, __ATOMIC_RELAXED) == 0)
			ret = UNINITIALIZED;
		else if (s->world.init_return || s->world.generation != generation)
			ret = DRIVER_NOT_LOADED;
		else if (position >= (int)s->world.device_count)
			ret = INVALID_ARGUMENT;
		else if (position >= 0)
			ret = s->world.devices[position].returns[call];
		unlock(&s);
		if (ret != SIM_HANG)
			return ret;
	}
}

/* ENTER leaves s locked until the function returns, and d at the device. */
#define ENTER(call, position) \
	struct sim_state *entered = state; \
	int fault = admit(entered, CALL_##call, position); \
	if (fault) \
		return fault; \
	sim_lock(entered); \
	sim_advance(entered); \
	struct sim_state *s __attribute__((cleanup(unlock))) = entered; \
	struct sim_device *d __attribute__((unused)) = &s->world.devices[(position) < 0 ? 0 : (position)]
#define DEVICE(call) ENTER(call, position_of(h))
#define PHYSICAL(call) \
	DEVICE(call); \
	if (d->parent >= 0) \
		return NOT_SUPPORTED
#define WHOLE_GPU(call) \
	PHYSICAL(call); \
	if (d->mig_mode) \
		return NOT_SUPPORTED

/* The real library has crashed on concurrent GPM calls and concurrent GetFieldValues calls. This one
 * always aborts on them, unless GPUSIM_ALLOW_OVERLAP is set for a program that is only compared with. */
static int gpm_in_flight, fields_in_flight;

static int *begin_exclusive(int *in_flight, const char *name) {
	if (__atomic_fetch_add(in_flight, 1, __ATOMIC_SEQ_CST) > 0 && !getenv("GPUSIM_ALLOW_OVERLAP")) {
		fprintf(stderr, "simulated NVML: %s overlaps another call of its kind\n", name);
		abort();
	}
	return in_flight;
}

static void end_exclusive(int **in_flight) { __atomic_fetch_sub(*in_flight, 1, __ATOMIC_SEQ_CST); }

#define EXCLUSIVE(kind) \
	int *exclusive __attribute__((cleanup(end_exclusive), unused)) = begin_exclusive(&kind##_in_flight, __func__)

int nvmlInit_v2(void) {
	static char mapped[4096];
	const char *path = getenv("GPUSIM_STATE");
	if (!path)
		return DRIVER_NOT_LOADED;
	if (strcmp(path, mapped) != 0) {
		/* An older mapping stays, since a hung call may still be in it. */
		int fd = open(path, O_RDWR | O_CLOEXEC);
		void *p = mmap(NULL, sizeof *state, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
		close(fd);
		if (p == MAP_FAILED)
			return DRIVER_NOT_LOADED;
		state = p;
		snprintf(mapped, sizeof mapped, "%s", path);
	}
	__atomic_fetch_add(&state->calls[CALL_Init], 1, __ATOMIC_RELAXED);
	volatile int32_t *ret = &state->world.init_return;
	while (*ret == SIM_HANG)
		usleep(20000);
	if (*ret)
		return *ret;
	generation = state->world.generation;
	__atomic_fetch_add(&users, 1, __ATOMIC_RELAXED);
	return OK;
}

int nvmlShutdown(void) {
	if (__atomic_load_n(&users, __ATOMIC_RELAXED) == 0)
		return UNINITIALIZED;
	__atomic_fetch_add(&state->calls[CALL_Shutdown], 1, __ATOMIC_RELAXED);
	__atomic_fetch_sub(&users, 1, __ATOMIC_RELAXED);
	return OK;
}

const char *nvmlErrorString(int ret) { return ret ? "Simulated error" : "Success"; }

static int copy_text(char *out, unsigned size, const char *text) {
	return (unsigned)snprintf(out, size, "%s", text) < size ? OK : INSUFFICIENT_SIZE;
}

int nvmlSystemGetDriverVersion(char *out, unsigned size) {
	ENTER(GetDriverVersion, -1);
	return copy_text(out, size, s->world.version);
}
int nvmlDeviceGetCount_v2(unsigned *n) { ENTER(GetCount, -1); *n = s->world.gpu_count; return OK; }
int nvmlDeviceGetUUID(handle h, char *out, unsigned size) { DEVICE(GetUUID); return copy_text(out, size, d->uuid); }
int nvmlDeviceGetName(handle h, char *out, unsigned size) { DEVICE(GetName); return copy_text(out, size, d->name); }
int nvmlDeviceGetMinorNumber(handle h, unsigned *n) { PHYSICAL(GetMinorNumber); *n = d->minor; return OK; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, handle *h) {
	ENTER(GetHandleByIndex, (int)index);
	if (index >= s->world.gpu_count)
		return INVALID_ARGUMENT;
	*h = handle_of(index);
	return OK;
}

/* Readings */

static double sampled(struct sim_state *s, handle h, int level) {
	return sim_mean(s, position_of(h), level, SIM_SAMPLE_TICKS, SIM_SAMPLE_TICKS);
}

static double recent(struct sim_state *s, handle h, int level) { return sim_mean(s, position_of(h), level, 1, 1); }

static uint32_t milliwatts(struct sim_state *s, handle h) {
	return llround(sim_mean(s, position_of(h), SIM_WATTS, SIM_POWER_TICKS, 1) * 1000);
}

/* counted returns a level's integral since the driver was loaded. */
static double counted(struct sim_state *s, handle h, int level) {
	const struct sim_engine *e = &s->engines[position_of(h)];
	return e->integral[level] - e->at_load[level];
}

struct memory_v1 { uint64_t total, free, used; };
struct memory_v2 { uint32_t version; uint64_t total, reserved, free, used; };

int nvmlDeviceGetMemoryInfo(handle h, struct memory_v1 *m) {
	DEVICE(GetMemoryInfo);
	uint64_t used = d->memory_used + d->memory_reserved;
	*m = (struct memory_v1){d->memory_total, d->memory_total - used, used};
	return OK;
}

int nvmlDeviceGetMemoryInfo_v2(handle h, struct memory_v2 *m) {
	DEVICE(GetMemoryInfo);
	if (m->version != (sizeof *m | 2 << 24))
		return VERSION_MISMATCH;
	*m = (struct memory_v2){m->version, d->memory_total, d->memory_reserved,
		d->memory_total - d->memory_reserved - d->memory_used, d->memory_used};
	return OK;
}

int nvmlDeviceGetUtilizationRates(handle h, unsigned out[2]) {
	WHOLE_GPU(GetUtilizationRates);
	out[0] = d->raw_utilization ? d->raw_utilization : lround(sampled(s, h, SIM_UTILIZATION));
	out[1] = lround(sampled(s, h, SIM_DRAM));
	return OK;
}

#define CODEC(call, member) \
	int nvmlDevice##call(handle h, unsigned *v, unsigned *us) { WHOLE_GPU(call); *v = d->member; *us = 100000; return OK; }
CODEC(GetEncoderUtilization, encoder)
CODEC(GetDecoderUtilization, decoder)

#define PCIE_LINK(call, member) \
	int nvmlDevice##call(handle h, unsigned *v) { PHYSICAL(call); *v = d->member; return *v ? OK : NOT_SUPPORTED; }
PCIE_LINK(GetCurrPcieLinkWidth, pcie_width)
PCIE_LINK(GetMaxPcieLinkWidth, max_pcie_width)
PCIE_LINK(GetCurrPcieLinkGeneration, pcie_generation)
PCIE_LINK(GetMaxPcieLinkGeneration, max_pcie_generation)

int nvmlDeviceGetMaxClockInfo(handle h, int clock, unsigned *mhz) {
	PHYSICAL(GetMaxClockInfo);
	*mhz = clock == 2 ? d->memory_clock : d->max_sm_clock;
	return OK;
}

int nvmlDeviceGetTemperatureThreshold(handle h, int threshold, unsigned *celsius) {
	PHYSICAL(GetTemperatureThreshold);
	/* Shutdown and slowdown lie 8 and 2 degrees above the highest operating temperature. */
	unsigned limit = d->temperature_limit, limits[] = {limit + 8, limit + 2, d->memory_temperature_limit, limit};
	*celsius = limit && threshold >= 0 && threshold <= 3 ? limits[threshold] : 0;
	return *celsius ? OK : NOT_SUPPORTED;
}

int nvmlDeviceGetFanSpeed(handle h, unsigned *percent) {
	PHYSICAL(GetFanSpeed);
	*percent = d->fan;
	return d->fan ? OK : NOT_SUPPORTED;
}

struct margin { uint32_t version; int32_t celsius; };

int nvmlDeviceGetMarginTemperature(handle h, struct margin *m) {
	PHYSICAL(GetMarginTemperature);
	if (m->version != (sizeof *m | 1 << 24))
		return VERSION_MISMATCH;
	m->celsius = (int)d->temperature_limit - (int)d->temperature;
	return d->field[196] < 0 ? NOT_SUPPORTED : OK;
}

int nvmlDeviceGetPowerUsage(handle h, unsigned *mw) {
	PHYSICAL(GetPowerUsage);
	*mw = milliwatts(s, h);
	return OK;
}
int nvmlDeviceGetEnforcedPowerLimit(handle h, unsigned *mw) {
	PHYSICAL(GetEnforcedPowerLimit);
	*mw = d->power_limit * 1000;
	return OK;
}
int nvmlDeviceGetTemperature(handle h, int sensor, unsigned *c) {
	PHYSICAL(GetTemperature);
	*c = d->temperature;
	return sensor ? INVALID_ARGUMENT : OK;
}
int nvmlDeviceGetClockInfo(handle h, int clock, unsigned *mhz) {
	PHYSICAL(GetClockInfo);
	*mhz = clock == 2 ? d->memory_clock : d->idle_sm_clock ? d->idle_sm_clock : lround(recent(s, h, SIM_MHZ));
	return OK;
}
int nvmlDeviceGetCurrentClocksEventReasons(handle h, uint64_t *mask) __attribute__((alias("clock_reasons")));
int nvmlDeviceGetCurrentClocksThrottleReasons(handle h, uint64_t *mask) __attribute__((alias("clock_reasons")));

static int clock_reasons(handle h, uint64_t *mask) {
	enum { IDLE = 0x1, POWER_CAP = 0x4 };
	PHYSICAL(GetClocksEventReasons);
	*mask = d->clock_reasons | (d->idle_sm_clock ? IDLE : 0) | (recent(s, h, SIM_CAPPED) > 0.5 ? POWER_CAP : 0);
	return OK;
}

static uint64_t millijoules(struct sim_state *s, handle h) {
	const struct sim_engine *e = &s->engines[position_of(h)];
	const double *integral = s->world.real ? e->history[e->tick % SIM_HISTORY] : e->integral;
	return fmax(integral[SIM_WATTS] - e->at_load[SIM_WATTS], 0) * 1000;
}
int nvmlDeviceGetTotalEnergyConsumption(handle h, uint64_t *mj) {
	PHYSICAL(GetTotalEnergyConsumption);
	*mj = millijoules(s, h);
	return OK;
}

struct field_value { uint32_t id, scope; int64_t timestamp, latency; uint32_t type, ret; union { uint32_t u32; uint64_t u64; } value; };

/* field_of returns a field's value, or a negative one if it is not supported. */
static int64_t field_of(struct sim_state *s, handle h, uint32_t id, uint32_t scope) {
	struct sim_device *d = &s->world.devices[position_of(h)];
	int64_t set = id < SIM_MAX_FIELDS ? d->field[id] : -1;
	int is_link = scope < d->nvlinks;
	switch (id) {
	case 83:
		return set < 0 ? set : (int64_t)millijoules(s, h);
	case 185:
		return set < 0 ? set : milliwatts(s, h);
	case 186:
		return set < 0 ? set : llround(recent(s, h, SIM_WATTS) * 1000);
	case 190:
		return set < 0 ? set : (int64_t)d->power_limit * 1000;
	case 197:
	case 198: /* Bytes sent and received over PCIe, which wrap at 32 bits. */
		return set < 0 ? set : (int64_t)(!d->c2c * counted(s, h, id == 197 ? SIM_TO_HOST : SIM_FROM_HOST) * (1 << 20)) & UINT32_MAX;
	case 91:
		return d->nvlinks;
	case 170:
		return d->c2c ? 10 : -1;
	case 165:
		return is_link ? scope >= d->nvlinks_down : -1;
	case 161:
	case 162:
	case 163: /* The errors are replays on link 0. */
		return !is_link ? -1 : id == 161 && scope == 0 ? (int64_t)d->nvlink_errors : 0;
	case 138:
	case 139: /* KiB on one link, or on all of them for a scope of all ones */
		if (!is_link && (scope != ~0u || !d->nvlinks))
			return -1;
		return counted(s, h, SIM_NVLINK) * 1024 / (is_link ? d->nvlinks : 1);
	default:
		return set;
	}
}

static uint32_t type_of(uint32_t id) {
	enum { U32 = 1, U64 = 3, I32 = 5 };
	if (id >= 193 && id <= 196)
		return I32;
	return id <= 6 || id == 83 || (id >= 138 && id <= 145) || (id >= 161 && id <= 163) ? U64 : U32;
}

int nvmlDeviceGetFieldValues(handle h, int count, struct field_value *fields) {
	EXCLUSIVE(fields);
	for (int i = 0; state && i < count; i++)
		if (fields[i].id == 83) /* Energy is as slow here as through its own call. */
			take_time(state, CALL_GetTotalEnergyConsumption);
	PHYSICAL(GetFieldValues);
	for (struct field_value *f = fields; f < fields + count; f++) {
		int64_t v = field_of(s, h, f->id, f->scope);
		f->ret = v < 0 ? NOT_SUPPORTED : OK;
		/* The bytes that a narrow value leaves are not zero. */
		f->value.u64 = 0xdeadbeefdeadbeef;
		f->type = type_of(f->id);
		if (f->type == 3)
			f->value.u64 = v;
		else
			f->value.u32 = v;
	}
	return OK;
}

int nvmlDeviceGetPcieThroughput(handle h, int counter, unsigned *kb) {
	PHYSICAL(GetPcieThroughput);
	*kb = lround(!d->c2c * s->engines[position_of(h)].level[counter == 0 ? SIM_TO_HOST : SIM_FROM_HOST] * (1 << 20) / 1000);
	return OK;
}

/* Processes */

struct process_v1 { uint32_t pid; uint64_t memory; };
struct process_v2 { uint32_t pid; uint64_t memory; uint32_t gpu_instance, compute_instance; };

static int list_processes(struct sim_device *d, enum sim_list list, unsigned *count, void *out, size_t size) {
	unsigned n = 0;
	for (struct sim_process *p = d->processes; p < d->processes + d->process_count; p++) {
		if (!(p->lists & list))
			continue;
		struct process_v2 entry = {p->pid, p->memory, d->parent < 0 ? ~0u : d->instance_id, d->parent < 0 ? ~0u : 0};
		if (n < *count)
			memcpy((char *)out + n * size, &entry, size);
		n++;
	}
	int ret = n > *count ? INSUFFICIENT_SIZE : OK;
	*count = n;
	return ret;
}

#define PROCESS_LIST(name, list) \
	int nvmlDevice##name(handle h, unsigned *n, struct process_v1 *out) { \
		DEVICE(name); \
		return list_processes(d, list, n, out, sizeof *out); \
	} \
	int nvmlDevice##name##_v3(handle h, unsigned *n, struct process_v2 *out) { \
		DEVICE(name); \
		return list_processes(d, list, n, out, sizeof *out); \
	}
PROCESS_LIST(GetComputeRunningProcesses, SIM_COMPUTE)
PROCESS_LIST(GetGraphicsRunningProcesses, SIM_GRAPHICS)
PROCESS_LIST(GetMPSComputeRunningProcesses, SIM_MPS)

struct process_sample { uint32_t pid; uint64_t timestamp; uint32_t sm, memory, encoder, decoder; };

/* The driver keeps a ring of samples, and gives each process's mean over those that it is asked for.
 * In a world that is not real, the present holds for all of them. */
static int sample_processes(struct sim_state *s, struct sim_device *d, struct process_sample *out, unsigned *count,
	uint64_t since) {
	const int64_t period = llround(SIM_SAMPLE_TICKS * SIM_TICK * 1e6);
	const int64_t began = (s->world.boot_timestamps ? s->began_boottime : s->began_realtime) * 1e6;
	const int position = d - s->world.devices;
	const int64_t newest = s->engines[position].tick / SIM_SAMPLE_TICKS;

	struct process_sample means[SIM_SAMPLES];
	double sums[SIM_SAMPLES] = {0};
	unsigned n = 0, asked = 0;
	for (int64_t k = newest; asked < SIM_SAMPLES && began + k * period > (int64_t)since && (k > 0 || !s->world.real); k--, asked++) {
		struct sim_sample sample = s->world.real ? s->engines[position].samples[k % SIM_SAMPLES] : sim_credit(s, position, k);
		if (!sample.pid)
			continue;
		unsigned i = 0;
		while (i < n && means[i].pid != sample.pid)
			i++;
		if (i == n)
			means[n++] = (struct process_sample){.pid = sample.pid, .timestamp = began + k * period};
		sums[i] += sample.utilization;
	}
	if (n == 0)
		return NOT_FOUND;
	if (!out || *count < SIM_SAMPLES) {
		*count = SIM_SAMPLES;
		return INSUFFICIENT_SIZE;
	}
	for (*count = 0; *count < n; ++*count) {
		out[*count] = means[*count];
		out[*count].sm = lround(sums[*count] / asked);
	}
	return OK;
}

int nvmlDeviceGetProcessUtilization(handle h, struct process_sample *out, unsigned *count, uint64_t since) {
	WHOLE_GPU(GetProcessUtilization);
	return sample_processes(s, d, out, count, since);
}

struct process_info { uint64_t timestamp; uint32_t pid, sm, memory, encoder, decoder, jpeg, optical_flow; };
struct process_infos { uint32_t version, count; uint64_t since; struct process_info *entries; };

int nvmlDeviceGetProcessesUtilizationInfo(handle h, struct process_infos *r) {
	WHOLE_GPU(GetProcessesUtilizationInfo);
	if (r->version != (sizeof *r | 1 << 24))
		return VERSION_MISMATCH;
	struct process_sample samples[SIM_MAX_PROCESSES];
	int ret = sample_processes(s, d, r->entries ? samples : NULL, &r->count, r->since);
	for (unsigned i = 0; ret == OK && i < r->count; i++)
		r->entries[i] = (struct process_info){.timestamp = samples[i].timestamp, .pid = samples[i].pid, .sm = samples[i].sm};
	return ret;
}

/* MIG */

int nvmlDeviceGetMigMode(handle h, unsigned *current, unsigned *pending) {
	PHYSICAL(GetMigMode);
	*current = *pending = d->mig_mode;
	return OK;
}
int nvmlDeviceGetMaxMigDeviceCount(handle h, unsigned *n) { PHYSICAL(GetMaxMigDeviceCount); *n = 7; return OK; }
int nvmlDeviceGetGpuInstanceId(handle h, unsigned *id) {
	DEVICE(GetGpuInstanceId);
	*id = d->instance_id;
	return d->parent < 0 ? NOT_SUPPORTED : OK;
}

/* A GPU instance has its device's handle, and is placed in the order in which it was added. */
int nvmlDeviceGetGpuInstanceById(handle h, unsigned id, handle *out) {
	PHYSICAL(GetGpuInstanceId);
	for (unsigned i = 0; i < s->world.device_count; i++)
		if (s->world.devices[i].parent == position_of(h) && s->world.devices[i].instance_id == id) {
			*out = handle_of(i);
			return OK;
		}
	return NOT_FOUND;
}

struct gpu_instance_info { handle device; uint32_t id, profile, start, size; };

int nvmlGpuInstanceGetInfo(handle h, struct gpu_instance_info *out) {
	DEVICE(GetGpuInstanceId);
	*out = (struct gpu_instance_info){.device = handle_of(d->parent), .id = d->instance_id, .profile = 19, .size = 1};
	for (int i = 0; i < position_of(h); i++)
		out->start += s->world.devices[i].parent == d->parent;
	return OK;
}

int nvmlDeviceGetMigDeviceHandleByIndex(handle h, unsigned slot, handle *out) {
	PHYSICAL(GetMigDeviceHandleByIndex);
	for (unsigned i = 0; i < s->world.device_count; i++)
		if (s->world.devices[i].parent == position_of(h) && slot-- == 0) {
			*out = handle_of(i);
			return OK;
		}
	return NOT_FOUND;
}

/* GPM */

struct gpm_sample { int c2c; double at, integral[SIM_LEVELS]; };
struct gpm_metric { uint32_t id, ret; double value; char *info[3]; };
struct gpm_request { uint32_t version, count; struct gpm_sample *older, *newer; struct gpm_metric metrics[]; };

int nvmlGpmQueryDeviceSupport(handle h, unsigned support[2]) {
	EXCLUSIVE(gpm);
	PHYSICAL(GpmQueryDeviceSupport);
	support[1] = d->gpm;
	return support[0] == 1 ? OK : VERSION_MISMATCH;
}

int nvmlGpmSampleAlloc(struct gpm_sample **sample) { EXCLUSIVE(gpm); *sample = calloc(1, sizeof **sample); return OK; }
int nvmlGpmSampleFree(struct gpm_sample *sample) { EXCLUSIVE(gpm); free(sample); return OK; }

static int fill_sample(struct sim_state *s, int position, struct gpm_sample *sample) {
	sample->c2c = s->world.devices[position].c2c;
	sample->at = s->engines[position].at;
	memcpy(sample->integral, s->engines[position].integral, sizeof sample->integral);
	return s->world.devices[position].gpm ? OK : NOT_SUPPORTED;
}

int nvmlGpmSampleGet(handle h, struct gpm_sample *sample) {
	EXCLUSIVE(gpm);
	PHYSICAL(GpmSampleGet);
	return fill_sample(s, position_of(h), sample);
}

int nvmlGpmMigSampleGet(handle h, unsigned instance, struct gpm_sample *sample) {
	EXCLUSIVE(gpm);
	PHYSICAL(GpmSampleGet);
	for (unsigned i = 0; i < s->world.device_count; i++)
		if (s->world.devices[i].parent == position_of(h) && s->world.devices[i].instance_id == instance)
			return fill_sample(s, i, sample);
	return INVALID_ARGUMENT;
}

static double gpm_value(const double *mean, int c2c, uint32_t id) {
	switch (id) {
	case 1: return mean[SIM_GRAPHICS_ENGINE];
	case 2: return mean[SIM_SM];
	case 3: return mean[SIM_SM] / 2; /* occupancy */
	case 5: case 7: return mean[SIM_TENSOR];
	case 10: return mean[SIM_DRAM];
	case 11: return mean[SIM_FP64];
	case 12: return mean[SIM_FP32];
	case 20: return !c2c * mean[SIM_TO_HOST];
	case 21: return !c2c * mean[SIM_FROM_HOST];
	case 60: case 61: return mean[SIM_NVLINK];
	case 100: case 102: return c2c * mean[SIM_TO_HOST]; /* with and without the link's overhead */
	case 101: case 103: return c2c * mean[SIM_FROM_HOST];
	default: return 0;
	}
}

int nvmlGpmMetricsGet(struct gpm_request *r) {
	EXCLUSIVE(gpm);
	ENTER(GpmMetricsGet, -1);
	double seconds = r->newer->at - r->older->at;
	if (r->version != 1)
		return VERSION_MISMATCH;
	if (r->older->at == 0 || seconds <= 0)
		return INVALID_ARGUMENT;
	double mean[SIM_LEVELS];
	for (int l = 0; l < SIM_LEVELS; l++)
		mean[l] = (r->newer->integral[l] - r->older->integral[l]) / seconds;
	for (struct gpm_metric *m = r->metrics; m < r->metrics + r->count; m++) {
		m->ret = m->id < 210 ? OK : INVALID_ARGUMENT;
		m->value = round(gpm_value(mean, r->newer->c2c, m->id) * 1e4) / 1e4;
	}
	return OK;
}

/* Xid events. A set serves one physical GPU here, and has no history. */

struct event_set { int position; uint32_t delivered[SIM_MAX_DEVICES]; };
struct event { handle device; uint64_t type, data; uint32_t gpu_instance, compute_instance; };

int nvmlEventSetCreate(struct event_set **set) { *set = calloc(1, sizeof **set); return OK; }
int nvmlEventSetFree(struct event_set *set) { free(set); return OK; }

int nvmlDeviceRegisterEvents(handle h, uint64_t types, struct event_set *set) {
	PHYSICAL(RegisterEvents);
	set->position = position_of(h);
	for (unsigned i = 0; i < s->world.gpu_count; i++)
		set->delivered[i] = s->world.devices[i].xid_count;
	return types == 8 ? OK : NOT_SUPPORTED;
}

static int next_event(struct event_set *set, struct event *e) {
	ENTER(EventSetWait, set->position);
	for (unsigned i = 0; i < s->world.gpu_count; i++) {
		struct sim_device *source = &s->world.devices[i];
		if ((int)source->xid_set == set->position && set->delivered[i] < source->xid_count) {
			*e = (struct event){handle_of(i), 8, source->xids[set->delivered[i]++ % SIM_XID_RING], ~0u, ~0u};
			return OK;
		}
	}
	return TIMEOUT;
}

int nvmlEventSetWait_v2(struct event_set *set, struct event *e, unsigned ms) {
	int ret = next_event(set, e);
	if (ret == TIMEOUT && ms > 0) {
		usleep(ms * 1000);
		ret = next_event(set, e);
	}
	return ret;
}

/* nvidia-ml-py, which the benchmarks compare with, starts here. */
int nvmlInitWithFlags(unsigned flags) {
	(void)flags;
	return nvmlInit_v2();
}
