/* How a simulated GPU runs. It has no thread: whoever takes the state's lock
 * calls sim_advance, which runs the queued kernels up to the present and adds
 * what they did to the counters. */
#ifndef GPUSIM_GPU_H
#define GPUSIM_GPU_H

#include <math.h>
#include <string.h>

#include "state.h"

/* The power that a load would draw at the highest clock, as a share of the span from rest to the limit.
 * The watts per percent are fitted to jobs on an H100, whose span is 579 W. FP64's is a guess. */
static inline double sim_demand(const double *load) {
	return (0.5 * load[SIM_SM] + 10.5 * load[SIM_TENSOR] + 3.7 * load[SIM_DRAM] + 6.9 * (load[SIM_FP32] + load[SIM_FP64])) / 579;
}

/* At its power limit, that card's clock falls with this power of the demand. */
#define SIM_CLOCK_EXPONENT 0.57

static inline double sim_watts(double rest, double limit, double clock_share, const double *load) {
	return rest + (limit - rest) * fmin(sim_demand(load) * pow(clock_share, 1 / SIM_CLOCK_EXPONENT), 1);
}

/* sim_settle sets a device's present levels from its steady load and its running kernel. */
static inline void sim_settle(struct sim_state *s, int position) {
	const struct sim_device *d = &s->world.devices[position];
	struct sim_engine *e = &s->engines[position];
	for (int l = 0; l < SIM_LOADS; l++) {
		double sum = d->load[l] + (e->running ? e->queue[e->head % SIM_QUEUE].load[l] : 0);
		e->level[l] = l < SIM_PERCENTS ? fmin(sum, 100) : sum;
	}
	double clock_share = d->max_sm_clock ? (double)d->sm_clock / d->max_sm_clock : 1;
	e->level[SIM_WATTS] = d->watts ? d->watts : sim_watts(d->rest_watts, d->power_limit, clock_share, e->level);
	e->level[SIM_CAPPED] = 0;
	e->level[SIM_MHZ] = d->sm_clock;
	double allowed = pow(fmax(sim_demand(e->level), 1), -SIM_CLOCK_EXPONENT);
	if (s->world.real && !d->watts && allowed < clock_share) {
		e->level[SIM_CAPPED] = 1;
		e->level[SIM_MHZ] = d->max_sm_clock * allowed;
	}
}

/* sim_mean returns a level's mean over the ticks that end with the last multiple of step. */
static inline double sim_mean(const struct sim_state *s, int position, int level, unsigned ticks, unsigned step) {
	const struct sim_engine *e = &s->engines[position];
	uint64_t last = e->tick - e->tick % step, first = last > ticks ? last - ticks : 0;
	if (!s->world.real || last == first)
		return e->level[level];
	return (e->history[last % SIM_HISTORY][level] - e->history[first % SIM_HISTORY][level]) / ((last - first) * SIM_TICK);
}

/* The driver credits all of a sample's activity to one process. Which one follows the golden-ratio
 * sequence here, so that over a few seconds each gets its true share. */
static inline struct sim_sample sim_credit(const struct sim_state *s, int position, uint64_t number) {
	const struct sim_device *d = &s->world.devices[position];
	double utilization = sim_mean(s, position, SIM_UTILIZATION, SIM_SAMPLE_TICKS, SIM_SAMPLE_TICKS);
	double kernels = utilization - d->load[SIM_UTILIZATION], busy[SIM_MAX_PROCESSES], total = 0;
	for (unsigned i = 0; i < d->process_count; i++) {
		int ran = d->processes[i].pid == s->engines[position].last_pid;
		total += busy[i] = d->processes[i].utilization + (ran ? fmax(kernels, 0) : 0);
	}
	double pick = (uint32_t)(number * 2654435769u) / 4294967296.0 * total;
	for (unsigned i = 0; i < d->process_count; i++)
		if ((pick -= busy[i]) < 0)
			return (struct sim_sample){d->processes[i].sample_pid, d->raw_utilization ? d->raw_utilization : utilization};
	return (struct sim_sample){0, 0};
}

static inline void sim_integrate(struct sim_state *s, int position, double until) {
	struct sim_engine *e = &s->engines[position];
	while (e->at < until) {
		double next = (e->tick + 1) * SIM_TICK, end = fmin(next, until);
		for (int l = 0; l < SIM_LEVELS; l++)
			e->integral[l] += e->level[l] * (end - e->at);
		e->at = end;
		if (end < next)
			return;
		memcpy(e->history[++e->tick % SIM_HISTORY], e->integral, sizeof e->integral);
		if (e->tick % SIM_SAMPLE_TICKS == 0)
			e->samples[e->tick / SIM_SAMPLE_TICKS % SIM_SAMPLES] = sim_credit(s, position, e->tick / SIM_SAMPLE_TICKS);
	}
}

/* A collective's kernels spin until the last of them has started, and end together. */
static inline void sim_meet(struct sim_state *s, const struct sim_kernel *k) {
	double latest = 0;
	for (uint64_t rest = k->peers; rest; rest &= rest - 1) {
		const struct sim_engine *peer = &s->engines[__builtin_ctzll(rest)];
		if (!peer->running || peer->ends != INFINITY || peer->queue[peer->head % SIM_QUEUE].peers != k->peers)
			return;
		latest = fmax(latest, peer->at);
	}
	for (uint64_t rest = k->peers; rest; rest &= rest - 1)
		s->engines[__builtin_ctzll(rest)].ends = latest + k->seconds;
}

/* sim_step starts or ends a device's next kernel, and returns whether that was due. */
static inline int sim_step(struct sim_state *s, int position, double now) {
	struct sim_engine *e = &s->engines[position];
	if (e->head == e->tail)
		return 0;
	const struct sim_kernel *k = &e->queue[e->head % SIM_QUEUE];
	double due = e->running ? e->ends : k->not_before;
	if (due > now)
		return 0;
	sim_integrate(s, position, due);
	e->running = !e->running;
	if (e->running) {
		e->last_pid = k->pid;
		e->ends = k->peers ? INFINITY : e->at + k->seconds;
		sim_meet(s, k);
	} else {
		e->head++;
	}
	sim_settle(s, position);
	return 1;
}

/* sim_advance returns the present, in seconds since the simulation began. */
static inline double sim_advance(struct sim_state *s) {
	double now = sim_clock(CLOCK_MONOTONIC) - s->began;
	for (int moved = 1; moved;) {
		moved = 0;
		for (unsigned i = 0; i < s->world.device_count; i++)
			while (sim_step(s, i, now))
				moved = 1;
	}
	for (unsigned i = 0; i < s->world.device_count; i++)
		sim_integrate(s, i, now);
	return now;
}

/* sim_launch queues a kernel, and returns its number from 1, or 0 if the queue is full. */
static inline uint64_t sim_launch(struct sim_state *s, int position, const struct sim_kernel *k) {
	struct sim_engine *e = &s->engines[position];
	sim_lock(s);
	sim_advance(s);
	uint64_t number = 0;
	if (e->tail - e->head < SIM_QUEUE) {
		e->queue[e->tail % SIM_QUEUE] = *k;
		number = ++e->tail;
	}
	pthread_mutex_unlock(&s->lock);
	return number;
}

static inline int sim_holds(const struct sim_device *d, uint32_t pid) {
	for (unsigned i = 0; i < d->process_count; i++)
		if (d->processes[i].pid == pid)
			return 1;
	return 0;
}

/* sim_publish replaces the world. The kernels of a process end when it leaves its GPU. */
static inline void sim_publish(struct sim_state *s, const struct sim_world *w) {
	sim_lock(s);
	double now = sim_advance(s);
	for (unsigned i = 0; i < w->device_count; i++) {
		struct sim_engine *e = &s->engines[i];
		const struct sim_device *old = &s->world.devices[i];
		for (const struct sim_process *p = old->processes; e->head < e->tail && p < old->processes + old->process_count; p++) {
			if (sim_holds(&w->devices[i], p->pid))
				continue;
			if (e->queue[e->head % SIM_QUEUE].pid == p->pid)
				e->ends = now;
			for (uint64_t k = e->head; k < e->tail; k++)
				if (e->queue[k % SIM_QUEUE].pid == p->pid)
					e->queue[k % SIM_QUEUE] = (struct sim_kernel){.pid = p->pid};
		}
		if (w->generation != s->world.generation)
			memcpy(e->at_load, e->integral, sizeof e->integral);
		sim_integrate(s, i, now); /* a device that is new */
	}
	memcpy(&s->world, w, (const char *)&w->devices[w->device_count] - (const char *)w);
	for (unsigned i = 0; i < w->device_count; i++)
		sim_settle(s, i);
	pthread_mutex_unlock(&s->lock);
}

#endif
