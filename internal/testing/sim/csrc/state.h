/* The state that the simulation shares with the simulated libnvidia-ml.so.1
 * through a mapped file. Go writes it; the library reads it and counts calls. */
#ifndef GPUSIM_STATE_H
#define GPUSIM_STATE_H

#include <errno.h>
#include <pthread.h>
#include <stdint.h>
#include <time.h>

#define SIM_MAX_DEVICES 80
#define SIM_MAX_PROCESSES 256
#define SIM_MAX_FIELDS 256
#define SIM_XID_RING 64

/* Levels 0 to 61 are GPM metric ids, in GPM's units. */
#define SIM_LEVEL_C2C_TX 62 /* MiB/s */
#define SIM_LEVEL_C2C_RX 63
#define SIM_LEVEL_POWER 64 /* W */
#define SIM_LEVELS 65

/* A return code that makes the call block for as long as it is set. */
#define SIM_HANG (-1)

#define SIM_CALLS(X) \
	X(Init) X(Shutdown) X(GetDriverVersion) X(GetCount) X(GetHandleByIndex) X(GetUUID) X(GetName) \
	X(GetMinorNumber) X(GetMemoryInfo) X(GetUtilizationRates) X(GetEncoderUtilization) \
	X(GetDecoderUtilization) X(GetPowerUsage) X(GetEnforcedPowerLimit) X(GetTotalEnergyConsumption) \
	X(GetTemperature) X(GetClockInfo) X(GetClocksEventReasons) X(GetFieldValues) X(GetPcieThroughput) \
	X(GetComputeRunningProcesses) X(GetGraphicsRunningProcesses) X(GetMPSComputeRunningProcesses) \
	X(GetProcessUtilization) X(GetMigMode) X(GetMaxMigDeviceCount) X(GetMigDeviceHandleByIndex) \
	X(GetGpuInstanceId) X(GpmQueryDeviceSupport) X(GpmSampleGet) X(GpmMetricsGet) X(RegisterEvents) \
	X(EventSetWait) X(GetProcessesUtilizationInfo) X(GetTemperatureThreshold) X(GetMarginTemperature) \
	X(GetMaxClockInfo) X(GetCurrPcieLinkWidth) X(GetMaxPcieLinkWidth) X(GetCurrPcieLinkGeneration) \
	X(GetMaxPcieLinkGeneration)

#define SIM_ENUM(name) CALL_##name,
enum sim_call { SIM_CALLS(SIM_ENUM) SIM_NUM_CALLS };

enum sim_list { SIM_COMPUTE = 1, SIM_GRAPHICS = 2, SIM_MPS = 4 };

struct sim_process {
	uint32_t pid;
	uint32_t sample_pid; /* the PID in utilization samples */
	uint32_t lists;
	uint64_t memory;
	double busy; /* 0 to 1 */
};

struct sim_device {
	char uuid[96], name[96];
	int32_t parent; /* index of the physical GPU in devices, or -1 */
	uint32_t instance_id, minor, mig_mode, gpm;
	uint64_t memory_total, memory_reserved, memory_used;
	uint32_t utilization, memory_utilization, temperature, sm_clock, memory_clock, power_limit;
	uint32_t encoder, decoder, temperature_limit, memory_temperature_limit, max_sm_clock;
	uint32_t pcie_width, max_pcie_width, pcie_generation, max_pcie_generation;
	uint32_t nvlinks, nvlinks_down, nvlink_errors, c2c;
	uint32_t xid_set; /* the physical GPU on whose event set this one's Xids arrive */
	uint64_t clock_reasons;
	double level[SIM_LEVELS];
	int64_t field[SIM_MAX_FIELDS]; /* negative: not supported */
	int32_t returns[SIM_NUM_CALLS];
	uint32_t xid_count, xids[SIM_XID_RING];
	uint32_t process_count;
	struct sim_process processes[SIM_MAX_PROCESSES];
};

struct sim_world {
	char version[32];
	int32_t init_return;
	uint32_t generation; /* rises when the driver is reloaded */
	uint32_t boot_timestamps; /* utilization samples carry the time since boot */
	uint32_t real; /* see World.Real */
	uint32_t latency_us[SIM_NUM_CALLS];
	uint32_t gpu_count, device_count; /* physical GPUs come first */
	struct sim_device devices[SIM_MAX_DEVICES];
};

struct sim_state {
	pthread_mutex_t lock;
	uint64_t calls[SIM_NUM_CALLS];
	/* Each level's integral over time up to integral_at. */
	double integral_at, integral[SIM_MAX_DEVICES][SIM_LEVELS];
	double energy_step[SIM_MAX_DEVICES]; /* the energy at the last step before integral_at */
	struct sim_world world;
};

static inline double sim_now(void) {
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec + t.tv_nsec / 1e9;
}

static inline void sim_lock(struct sim_state *s) {
	if (pthread_mutex_lock(&s->lock) == EOWNERDEAD)
		pthread_mutex_consistent(&s->lock);
}

static inline double sim_integral(const struct sim_state *s, int device, int level, double now) {
	return s->integral[device][level] + s->world.devices[device].level[level] * (now - s->integral_at);
}

/* A real card's energy counter changes every 100 ms. */
static inline double sim_energy(const struct sim_state *s, int device, double now) {
	double at = s->world.real ? (uint64_t)(now * 10) / 10.0 : now;
	return at < s->integral_at ? s->energy_step[device] : sim_integral(s, device, SIM_LEVEL_POWER, at);
}

#endif
