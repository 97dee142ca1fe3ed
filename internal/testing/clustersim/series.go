package clustersim

import (
	"cmp"
	"math"
	"slices"
	"strconv"

	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

const (
	model       = "Simulated H100 80GB HBM3"
	memoryBytes = 85520809984
	clockHertz  = 1.98e9
	// An instance has a seventh of the SMs, and an eighth of the memory.
	instancesPerGPU, instanceBytes = 7, memoryBytes / 8
)

// labels are names and values in turn. Those with an empty value are left out.
type labels []string

func (l labels) with(more ...string) labels { return slices.Concat(l, more) }

// deviceLabels are those of a GPU, or unless instance is 0 of a MIG instance of it.
func (c *collector) deviceLabels(slot Slot, instance int) labels {
	index, name := labels{"gpu_index", strconv.Itoa(slot.GPU)}, cmp.Or(c.host.Model, model)
	if instance > 0 {
		return index.with("hw_id", idOf(slot, instance), "hw_parent", slot.UUID(), "hw_model", name+" MIG 1g.10gb")
	}
	return index.with("hw_id", slot.UUID(), "hw_model", name)
}

func idOf(slot Slot, instance int) string {
	if instance > 0 {
		return slot.UUID() + "/" + strconv.Itoa(instance)
	}
	return slot.UUID()
}

// writeHost writes all series of a host. Their names are spelled out, so that they check the code that derives them.
func (c *collector) writeHost() {
	c.gauge("system_memory_usage_bytes", labels{"system_memory_state", "used"}, c.Span, constant(64<<30))
	c.counter("gpuproc_scheduler_lag_seconds_total", nil, c.Span, true, func(at int64) float64 {
		jobs, _ := slices.BinarySearch(c.host.LateJobs, at)
		return 120 * float64(jobs)
	})
	timelines := slices.Repeat([]timeline{{{Since: c.From, Load: Idle}}}, c.host.GPUs*(1+instancesPerGPU))
	for i := range c.Jobs {
		j := &c.Jobs[i]
		for rank, slot := range j.Slots {
			if slot.Host != c.index {
				continue
			}
			own := j.timeline(rank)
			c.writeAllocation(j, slot, own)
			if !c.AccountingOnly {
				c.writeProcess(j, 10000+i*gpusPerHost+slot.GPU, rank, own)
			}
			// Of jobs that share a GPU, the first gives it its load.
			device := j.Instance*c.host.GPUs + slot.GPU
			if t := timelines[device]; len(t) == 1 || t[len(t)-1].Since <= j.From {
				t[0].Since = min(t[0].Since, j.From)
				timelines[device] = slices.Concat(t, own, timeline{{Since: j.To, Load: Idle}})
			}
		}
	}
	for device, t := range timelines {
		if instance := device / c.host.GPUs; !c.AccountingOnly && (instance == 0 || c.host.MIG) {
			c.writeGPU(Slot{c.index, device % c.host.GPUs}, instance, t)
		}
	}
}

func inClass(class classify.Class, value, otherwise float64) func(*Load) float64 {
	return func(l *Load) float64 {
		if l.workload().Class == class {
			return value
		}
		return otherwise
	}
}

func (c *collector) writeAllocation(j *Job, slot Slot, t timeline) {
	holder := c.deviceLabels(slot, j.Instance).with("hpc_scheduler", j.Scheduler, "hpc_job_id", j.Job, "process_owner", j.User,
		"k8s_pod_uid", j.PodUID, "k8s_pod_name", j.PodName, "k8s_namespace_name", j.Namespace)
	if !c.FirstRelease {
		holder = holder.with("hpc_job_account", j.Account, "hpc_job_partition", j.Partition, "hpc_job_qos", j.QOS,
			"hpc_job_name", j.JobName, "hpc_job_array_id", j.ArrayJob, "hpc_job_array_task", j.ArrayTask)
		attribution := "exclusive"
		if j.share()*j.ofBoard() < 1 {
			attribution = "estimated"
		}
		c.counter("gpu_allocation_energy_joules_total", holder.with("gpu_attribution", attribution), j.Span, false,
			t.integral(j.To, func(l *Load) float64 { return l.Watts * j.share() * j.ofBoard() }))
	}
	c.gauge("gpu_allocation", holder, Span{j.From, j.To + collectEvery - 1}, func(at int64) float64 {
		return j.share() * float64(j.Within(Span{at - collectEvery, at}).Seconds()) / collectEvery
	})
	for class := range classify.NumClasses {
		c.counter("gpu_allocation_time_seconds_total", holder.with("gpu_workload_class", class.String()), j.Span, c.SparseClasses,
			t.integral(j.To, inClass(class, j.share(), 0)))
	}
}

func (c *collector) writeProcess(j *Job, pid, rank int, t timeline) {
	first := slices.IndexFunc(t, func(p Phase) bool { return p.Load != Idle })
	if first < 0 {
		return
	}
	life, slot := Span{t[first].Since, j.To}, j.Slots[rank]
	tree := labels{"process_pid", strconv.Itoa(pid), "process_owner", j.User, "k8s_pod_uid", j.PodUID}
	if j.Job != "" {
		tree = tree.with("hpc_scheduler", j.Scheduler, "hpc_job_id", j.Job, "hpc_job_step", "0")
	}
	process := tree.with("process_executable_name", "python3", "process_title", "train.py")
	if len(j.Slots) > 1 && !c.FirstRelease {
		process = process.with("process_rank", strconv.Itoa(rank))
	}
	onGPU := process.with("hw_id", idOf(slot, j.Instance), "gpu_index", strconv.Itoa(slot.GPU))
	memory := t.gauge(func(l *Load) float64 { return math.Round(l.Memory * memoryOf(j.Instance)) })
	cpu, read := t.integral(j.To, func(l *Load) float64 { return l.Cores }), t.integral(j.To, func(l *Load) float64 { return l.Read })

	c.gauge("process_gpu_memory_usage_bytes", onGPU, life, memory)
	c.gauge("process_gpu_memory_peak_bytes", onGPU, life, memory)
	c.counter("process_gpu_energy_joules_total", onGPU.with("gpu_attribution", "exclusive"), life, false,
		t[first:].integral(j.To, func(l *Load) float64 { return l.Watts }))
	c.gauge("process_memory_usage_bytes", process, life, constant(12<<30))
	c.gauge("process_cpu_limit", process.with("cpu_pool", "cpus 0-63"), life, constant(64))
	c.kernelCounter("process_cpu_time_seconds_total", process.with("cpu_mode", "user"), life, cpu)
	c.kernelCounter("process_cpu_time_seconds_total", process.with("cpu_mode", "system"), life, constant(0))
	c.kernelCounter("process_io_bytes_total", process.with("disk_io_direction", "read"), life, read)
	c.kernelCounter("process_io_bytes_total", process.with("disk_io_direction", "write"), life, constant(0))
	c.counter("process_tree_cpu_time_seconds_total", tree, life, false, cpu)
	c.counter("process_tree_io_bytes_total", tree.with("disk_io_direction", "read"), life, false, read)
	c.writeWorkers(j, pid, rank, life)
}

func (c *collector) writeWorkers(j *Job, trainer, rank int, life Span) {
	for n := int64(0); j.Workers > 0 && life.From+n/j.Workers*j.Epoch < life.To; n++ {
		from := life.From + n/j.Workers*j.Epoch
		epoch := Span{from, from + j.Epoch}.Within(life)
		worker := labels{
			"process_pid", strconv.FormatInt(int64(trainer)*10000+n, 10), "process_title", "pt_data_worker", "process_rank", strconv.Itoa(rank),
			"process_owner", j.User, "hpc_job_id", j.Job, "k8s_pod_uid", j.PodUID,
		}
		c.gauge("process_memory_usage_bytes", worker, epoch, constant(1<<30))
		c.gauge("process_cpu_limit", worker.with("cpu_pool", "cpus 0-63"), epoch, constant(64))
		c.kernelCounter("process_cpu_time_seconds_total", worker.with("cpu_mode", "user"), epoch, func(at int64) float64 {
			return float64(min(at, epoch.To) - from)
		})
	}
}

func memoryOf(instance int) float64 {
	if instance > 0 {
		return instanceBytes
	}
	return memoryBytes
}

func (c *collector) writeGPU(slot Slot, instance int, t timeline) {
	device := c.deviceLabels(slot, instance)
	gauge := func(name string, l labels, of func(*Load) float64) { c.gauge(name, l, c.Span, t.gauge(of)) }
	profiled := func(name string, l labels, percent func(*Load) float64) {
		gauge(name, l, func(l *Load) float64 {
			if l.Unprofiled {
				return math.NaN()
			}
			return percent(l) / 100
		})
	}

	gauge("hw_gpu_memory_usage_bytes", device, func(l *Load) float64 { return math.Round(l.Memory * memoryOf(instance)) })
	c.gauge("hw_gpu_memory_limit_bytes", device, c.Span, constant(memoryOf(instance)))
	if instance == 0 {
		c.writeBoard(slot, t)
	}
	if instance == 0 && c.host.MIG {
		return
	}
	profiled("gpu_activity_ratio", device.with("gpu_unit", "graphics"), func(l *Load) float64 { return l.Utilization })
	profiled("gpu_activity_ratio", device.with("gpu_unit", "sm"), func(l *Load) float64 { return l.SM })
	profiled("gpu_activity_ratio", device.with("gpu_unit", "tensor"), func(l *Load) float64 { return l.Tensor })
	profiled("gpu_activity_ratio", device.with("gpu_unit", "dram"), func(l *Load) float64 { return l.DRAM })
	profiled("gpu_real_utilization_ratio", device, func(l *Load) float64 { return l.workload().Score.Value })
	if !c.FirstRelease {
		profiled("gpu_flop_utilization_ratio", device.with("gpu_attribution", "estimated"), func(l *Load) float64 { return l.Tensor })
	}
	for class := range classify.NumClasses {
		ofClass := device.with("gpu_workload_class", class.String())
		c.counter("gpu_workload_time_seconds_total", ofClass, c.Span, false, t.integral(c.To, inClass(class, 1, 0)))
		if at := slices.IndexFunc(t, func(p Phase) bool { return p.Load.workload().Class == class }); at >= 0 {
			gauge("gpu_workload_state", ofClass.with("gpu_workload_bottleneck", t[at].Load.workload().Bottleneck), inClass(class, 1, math.NaN()))
		}
	}
}

// writeBoard writes what a MIG instance lacks.
func (c *collector) writeBoard(slot Slot, t timeline) {
	device, watts := c.deviceLabels(slot, 0), func(l *Load) float64 { return l.Watts }
	gauge := func(name string, l labels, of func(*Load) float64) { c.gauge(name, l, c.Span, t.gauge(of)) }
	gauge("hw_power_watts", device.with("hw_type", "gpu"), watts)
	c.writeEnergy(device.with("hw_type", "gpu"), t.integral(c.To, watts))
	if !c.host.MIG {
		gauge("hw_gpu_utilization_ratio", device.with("hw_gpu_task", "general"), func(l *Load) float64 { return l.Utilization / 100 })
	}
	gauge("hw_temperature_celsius", device.with("hw_sensor_location", "gpu"), func(l *Load) float64 { return math.Round(28 + l.Watts/15) })
	gauge("gpu_pcie_throughput_bytes_per_second", device.with("network_io_direction", "receive"), func(l *Load) float64 { return l.PCIe })
	c.gauge("gpu_power_limit_watts", device, c.Span, constant(700))
	c.gauge("gpu_clock_frequency_hertz", device.with("gpu_clock", "sm"), c.Span, constant(clockHertz))
	if !c.FirstRelease {
		c.gauge("gpu_clock_limit_hertz", device.with("gpu_clock", "sm"), c.Span, constant(clockHertz))
	}
	c.writeHealth(slot)
}

func (c *collector) writeEnergy(device labels, total curve) {
	if c.host.EstimatedEnergy {
		c.counter("hw_energy_joules_total", device.with("gpu_attribution", "estimated"), c.Span, false, total)
		return
	}
	c.kernelCounter("hw_energy_joules_total", device, c.Span, func(at int64) float64 {
		if passed, _ := slices.BinarySearch(c.host.Resets, at); passed > 0 {
			return total(at) - total(c.host.Resets[passed-1])
		}
		return total(at)
	})
}

func (c *collector) writeHealth(slot Slot) {
	device, sound := c.deviceLabels(slot, 0), c.Span
	health := func(h classify.Health, during Span) {
		c.gauge("gpu_health", device.with("gpu_health_level", h.Level, "gpu_health_reason", h.Reason), during, constant(1))
	}
	ok := classify.Health{Level: classify.LevelOK, Reason: "none"}
	var recovered Span
	for _, fault := range c.host.Faults {
		if fault.GPU == slot.GPU {
			sound.To, recovered = fault.Since, Span{cmp.Or(fault.Until, c.To), c.To}
			health(fault.Health, Span{fault.Since, recovered.From})
			if fault.Xid > 0 {
				c.gauge("gpu_fault_xid", device, Span{fault.Since, recovered.From}, constant(float64(fault.Xid)))
				c.gauge("gpu_fault_time_seconds", device, Span{fault.Since, recovered.From}, constant(float64(fault.Since)))
			}
		}
	}
	health(ok, sound)
	if recovered.Seconds() > 0 {
		health(ok, recovered)
	}
	for _, state := range []string{"ok", "degraded", "failed"} {
		c.gauge("hw_status", device.with("hw_type", "gpu", "hw_state", state), c.Span, constant(opt.Flag(state == "ok").Value))
	}
}
