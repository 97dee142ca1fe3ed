/* The state that the simulation shares with the simulated libnvidia-ml.so.1
 * through a mapped file. Go writes it; the library reads it, counts calls and
 * advances the engines. */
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
#define SIM_QUEUE 4096

/* The driver's counters move in ticks. It samples utilization at every second one, and averages power over ten. */
#define SIM_TICK 0.1
#define SIM_SAMPLE_TICKS 2
#define SIM_POWER_TICKS 10
#define SIM_HISTORY 16
#define SIM_SAMPLES 72

/* The levels below SIM_PERCENTS are in percent, and the others below SIM_LOADS in MiB/s. The rest follow from those. */
enum sim_level {
	SIM_UTILIZATION, SIM_GRAPHICS_ENGINE, SIM_SM, SIM_TENSOR, SIM_DRAM, SIM_FP32, SIM_FP64, SIM_PERCENTS,
	SIM_FROM_HOST = SIM_PERCENTS, SIM_TO_HOST, SIM_NVLINK, SIM_LOADS,
	SIM_WATTS = SIM_LOADS, SIM_MHZ, SIM_CAPPED, SIM_LEVELS,
};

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
	X(GetMaxPcieLinkGeneration) X(GetFanSpeed)

#define SIM_ENUM(name) CALL_##name,
enum sim_call { SIM_CALLS(SIM_ENUM) SIM_NUM_CALLS };

enum sim_list { SIM_COMPUTE = 1, SIM_GRAPHICS = 2, SIM_MPS = 4 };

struct sim_process {
	uint32_t pid;
	uint32_t sample_pid; /* the PID in utilization samples */
	uint32_t lists;
	uint64_t memory;
	double utilization;
};

struct sim_device {
	char uuid[96], name[96];
	int32_t parent; /* index of the physical GPU in devices, or -1 */
	uint32_t instance_id, minor, mig_mode, gpm;
	uint64_t memory_total, memory_reserved, memory_used;
	uint32_t raw_utilization, temperature, sm_clock, memory_clock, power_limit;
	uint32_t idle_sm_clock; /* 0 unless the GPU has dropped to it */
	uint32_t encoder, decoder, temperature_limit, memory_temperature_limit, max_sm_clock;
	uint32_t pcie_width, max_pcie_width, pcie_generation, max_pcie_generation;
	uint32_t nvlinks, nvlinks_down, nvlink_errors, c2c;
	uint32_t fan; /* percent, or 0 without one */
	uint32_t xid_set; /* the physical GPU on whose event set this one's Xids arrive */
	uint64_t clock_reasons;
	double load[SIM_LOADS]; /* the steady load, to which kernels add */
	double rest_watts, watts; /* watts replaces what follows from the load, if not 0 */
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

struct sim_kernel {
	uint32_t pid;
	uint64_t peers; /* the GPUs of a collective, as bits */
	double not_before, seconds, load[SIM_LOADS];
};

struct sim_sample { uint32_t pid; double utilization; };

/* What a device is doing, and has done. Times are in seconds since the simulation began. */
struct sim_engine {
	double at, level[SIM_LEVELS];
	/* Each level's integral over time: up to at, to the driver's last reload, and to each of the last ticks. */
	double integral[SIM_LEVELS], at_load[SIM_LEVELS], history[SIM_HISTORY][SIM_LEVELS];
	uint64_t tick;
	struct sim_sample samples[SIM_SAMPLES];
	uint32_t running, last_pid;
	double ends;
	uint64_t head, tail;
	struct sim_kernel queue[SIM_QUEUE];
};

struct sim_state {
	pthread_mutex_t lock;
	uint64_t calls[SIM_NUM_CALLS];
	double began, began_realtime, began_boottime; /* by three clocks, of which the first is the monotonic one */
	struct sim_world world;
	struct sim_engine engines[SIM_MAX_DEVICES];
};

static inline double sim_clock(clockid_t clock) {
	struct timespec t;
	clock_gettime(clock, &t);
	return t.tv_sec + t.tv_nsec / 1e9;
}

static inline void sim_lock(struct sim_state *s) {
	if (pthread_mutex_lock(&s->lock) == EOWNERDEAD)
		pthread_mutex_consistent(&s->lock);
}

#endif
