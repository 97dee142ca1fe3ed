// Package sim simulates a GPU host for tests, benchmarks and the demo. It builds
// a libnvidia-ml.so.1 that the real go-nvml loads, and runs real child
// processes as the GPUs' jobs. The product never imports it.
package sim

import (
	"fmt"
	"time"
)

// Sizes.
const (
	MiB = 1 << 20
	GiB = 1 << 30
)

// Return is an NVML return code, or Hang.
type Return int32

// Return codes that scenarios and tests inject.
const (
	Hang            Return = -1
	NotSupported    Return = 3
	NoPermission    Return = 4
	DriverNotLoaded Return = 9
	GPUIsLost       Return = 15
	ResetRequired   Return = 16
	VersionMismatch Return = 18
	UnknownError    Return = 999
)

// World is everything that the simulated driver knows.
type World struct {
	DriverVersion string
	// Init is what initializing returns. While it is not 0, all other calls fail too.
	Init Return
	// Generation rises when the driver is reloaded: handles go stale and energy restarts.
	Generation uint32
	// Latency is how long each call takes, by its name in csrc/state.h.
	Latency map[string]time.Duration
	// Real makes the cards behave as real ones do: readings are means over the last moments, energy moves in steps,
	// and the clock falls when the card is empty or at its power limit. Without it, a reading is what the test has set.
	Real bool
	// BootTimestamps stamps utilization samples with the time since boot, not since 1970.
	BootTimestamps bool
	// XidSetOffset delivers each GPU's Xids on the event set of the GPU that many places further on.
	XidSetOffset int
	GPUs         []*GPU
}

// RealLatencies returns the median times of the calls that took over 50 µs on an H100 under load, with driver 580.178.04.
func RealLatencies() map[string]time.Duration {
	const us = time.Microsecond
	return map[string]time.Duration{
		"GetPcieThroughput": 20500 * us, "GetTotalEnergyConsumption": 2550 * us,
		"GetProcessUtilization": 1500 * us, "GetProcessesUtilizationInfo": 1450 * us,
		"GpmMetricsGet": 1000 * us, "GpmSampleGet": 200 * us,
		"GetComputeRunningProcesses": 100 * us, "GetMemoryInfo": 85 * us, "GetCurrPcieLinkWidth": 85 * us,
		"GetMarginTemperature": 700 * us, "GetTemperatureThreshold": 550 * us,
		"GetHandleByIndex": 6150 * us, "GetEnforcedPowerLimit": 2230 * us, "GetMaxClockInfo": 1590 * us,
		"GetMaxPcieLinkGeneration": 290 * us, "GetMaxPcieLinkWidth": 100 * us, "GetMigMode": 200 * us, "RegisterEvents": 730 * us,
	}
}

// GPU is a physical GPU, or a MIG instance of one.
type GPU struct {
	UUID, Name     string
	Minor          int
	Memory         uint64
	Reserved       uint64
	GPM            bool
	IdleWatts      float64
	LimitWatts     float64
	SMClockMHz     int
	MemoryClockMHz int
	MaxSMClockMHz  int
	// A card that any process has open draws ContextWatts more than IdleWatts. An empty one drops to IdleSMClockMHz, if not 0.
	ContextWatts   float64
	IdleSMClockMHz int
	// LimitCelsius and MemoryLimitCelsius are the maximum operating temperatures, or 0 if the driver has none.
	LimitCelsius, MemoryLimitCelsius int
	// FanPercent is 0 on a card without a fan.
	FanPercent int
	// The PCIe link's current and highest width and generation are 0 if the driver has none.
	PCIeWidth, MaxPCIeWidth, PCIeGeneration, MaxPCIeGeneration int
	// NVLinks counts all links, NVLinksDown those of them that are down, and NVLinkErrors their errors so far.
	NVLinks, NVLinksDown, NVLinkErrors int
	// C2C sends the load's PCIe traffic over NVLink-C2C, and leaves PCIe at 0.
	C2C bool
	// Watts, Celsius and RawUtilization replace what follows from the load, if not 0.
	Watts          float64
	Celsius        int
	RawUtilization uint32
	// ClockReasons is the mask of clock event reasons.
	ClockReasons uint64
	// Fields holds the supported NVML field values by id. Energy and power follow from the load.
	Fields map[int]int64
	// Returns makes single calls fail or hang, and Fault all but those for events.
	Returns map[string]Return
	Fault   Return
	// Xids is every Xid so far. Append to raise one.
	Xids      []uint32
	Processes []Process
	// MIG puts the GPU in MIG mode.
	MIG        bool
	Instances  []*GPU
	InstanceID int
}

// List is a set of the driver's process lists.
type List uint32

// The lists.
const (
	Compute List = 1 << iota
	Graphics
	MPS
)

// Process is a process on a GPU.
type Process struct {
	PID int
	// SamplePID is the PID in utilization samples, if it differs.
	SamplePID int
	// Lists defaults to Compute.
	Lists  List
	Memory uint64
	Load   Load
}

// MemoryUnknown is the driver's "not available".
const MemoryUnknown = ^uint64(0)

// Load is what a process does on its GPU, in percent and MiB/s. A GPU's
// counters are the sum over its processes.
type Load struct {
	Utilization float64 `yaml:"utilization"`
	// Copying is the part of Utilization in which only copies run, which graphics activity leaves out.
	Copying float64 `yaml:"copying"`
	SM      float64 `yaml:"sm"`
	Tensor  float64 `yaml:"tensor"`
	DRAM    float64 `yaml:"dram"`
	FP32    float64 `yaml:"fp32"`
	FP64    float64 `yaml:"fp64"`
	PCIeRx  float64 `yaml:"pcie_rx"`
	PCIeTx  float64 `yaml:"pcie_tx"`
	NVLink  float64 `yaml:"nvlink"`
	Encoder float64 `yaml:"encoder"`
	Decoder float64 `yaml:"decoder"`
}

// plus returns the load of two things that run at once.
func (l Load) plus(m Load) Load {
	percent := func(a, b float64) float64 { return min(a+b, 100) }
	busy := percent(l.Utilization, m.Utilization)
	return Load{
		Utilization: busy, Copying: busy - percent(l.Utilization-l.Copying, m.Utilization-m.Copying),
		SM: percent(l.SM, m.SM), Tensor: percent(l.Tensor, m.Tensor), DRAM: percent(l.DRAM, m.DRAM),
		FP32: percent(l.FP32, m.FP32), FP64: percent(l.FP64, m.FP64),
		PCIeRx: l.PCIeRx + m.PCIeRx, PCIeTx: l.PCIeTx + m.PCIeTx, NVLink: l.NVLink + m.NVLink,
		Encoder: percent(l.Encoder, m.Encoder), Decoder: percent(l.Decoder, m.Decoder),
	}
}

func (l Load) times(f float64) Load {
	return Load{
		Utilization: l.Utilization * f, Copying: l.Copying * f, SM: l.SM * f, Tensor: l.Tensor * f, DRAM: l.DRAM * f,
		FP32: l.FP32 * f, FP64: l.FP64 * f, PCIeRx: l.PCIeRx * f, PCIeTx: l.PCIeTx * f, NVLink: l.NVLink * f,
		Encoder: l.Encoder * f, Decoder: l.Decoder * f,
	}
}

// Load returns the sum of the processes' steady loads.
func (g *GPU) Load() (sum Load) {
	for _, p := range g.Processes {
		sum = sum.plus(p.Load)
	}
	return sum
}

// MemoryUsed returns the bytes held by the processes, those of MIG instances included.
func (g *GPU) MemoryUsed() uint64 {
	var used uint64
	for _, p := range g.Processes {
		if p.Memory != MemoryUnknown {
			used += p.Memory
		}
	}
	for _, instance := range g.Instances {
		used += instance.MemoryUsed()
	}
	return used
}

func (g *GPU) empty() bool { return len(g.Processes) == 0 && !g.MIG }

func (g *GPU) restWatts() float64 {
	if g.empty() {
		return g.IdleWatts
	}
	return g.IdleWatts + g.ContextWatts
}

// Temperature returns the GPU's temperature in °C.
func (g *GPU) Temperature() int {
	if g.Celsius != 0 {
		return g.Celsius
	}
	return 28 + int(50*(g.Power()-g.restWatts()+g.IdleWatts)/max(g.LimitWatts, 1))
}

// NVML field ids that models support and tests set.
const (
	FieldECCCorrected         = 3
	FieldECCUncorrected       = 4
	FieldMemoryTemperature    = 82
	FieldEnergy               = 83
	FieldPCIeReplays          = 94
	FieldRemapCorrected       = 142
	FieldRemapUncorrected     = 143
	FieldRemapPending         = 144
	FieldRemapFailure         = 145
	FieldPower                = 185
	FieldMaxTemperatureMargin = 196
	FieldRecoveryAction       = 230
)

// NewGPU returns an idle GPU of a model: h100, gh200, a100, rtx4090 or gb10.
func NewGPU(model string, index int) (*GPU, error) {
	g := &GPU{
		UUID: fmt.Sprintf("GPU-SIM%05d-0000-0000-0000-000000000000", index), Minor: index,
		Fields: map[int]int64{FieldEnergy: 0, FieldPCIeReplays: 0}, Returns: map[string]Return{},
		MaxPCIeWidth: 16, MaxPCIeGeneration: 4,
	}
	switch model {
	case "h100", "gh200":
		g.Name, g.Memory, g.Reserved, g.GPM = "H100 80GB HBM3", 81559*MiB, 480*MiB, true
		g.IdleWatts, g.LimitWatts, g.SMClockMHz, g.MemoryClockMHz = 72, 700, 1980, 2619
		g.ContextWatts, g.IdleSMClockMHz = 49, 345
		for _, id := range []int{FieldPower, 186, 190, 195, FieldMaxTemperatureMargin, 197, 198} {
			g.Fields[id] = 0
		}
		g.LimitCelsius, g.MemoryLimitCelsius, g.MaxPCIeGeneration, g.NVLinks = 87, 95, 5, 18
		if model == "gh200" {
			g.Name, g.Memory, g.C2C, g.NVLinks = "GH200 480GB", 97871*MiB, true, 0
		}
	case "a100":
		g.Name, g.Memory, g.Reserved = "A100-SXM4-80GB", 81920*MiB, 768*MiB
		g.IdleWatts, g.LimitWatts, g.SMClockMHz, g.MemoryClockMHz = 60, 400, 1410, 1593
		g.LimitCelsius, g.MemoryLimitCelsius, g.NVLinks = 85, 95, 12
	case "rtx4090":
		g.Name, g.Memory, g.Reserved = "GeForce RTX 4090", 24564*MiB, 346*MiB
		g.IdleWatts, g.LimitWatts, g.SMClockMHz, g.MemoryClockMHz = 20, 450, 2520, 10501
		g.LimitCelsius, g.FanPercent = 90, 30
		g.Returns["GetMigMode"] = NotSupported
	case "gb10":
		g.Name, g.IdleWatts, g.LimitWatts, g.SMClockMHz = "GB10", 5, 140, 2418
		g.MaxPCIeWidth, g.MaxPCIeGeneration = 0, 0
		for _, call := range []string{"GetMemoryInfo", "GetMigMode", "GetPcieThroughput", "GetEnforcedPowerLimit"} {
			g.Returns[call] = NotSupported
		}
	default:
		return nil, fmt.Errorf("unknown GPU model %q; use h100, gh200, a100, rtx4090 or gb10", model)
	}
	g.MaxSMClockMHz, g.PCIeWidth, g.PCIeGeneration = g.SMClockMHz, g.MaxPCIeWidth, g.MaxPCIeGeneration
	g.Fields[FieldRecoveryAction] = 0
	if g.GPM || model == "a100" {
		for _, id := range []int{
			FieldECCCorrected, FieldECCUncorrected,
			FieldRemapCorrected, FieldRemapUncorrected, FieldRemapPending, FieldRemapFailure,
		} {
			g.Fields[id] = 0
		}
		g.Fields[FieldMemoryTemperature] = 41
	}
	g.Name = "Simulated " + g.Name
	return g, nil
}

// AddInstance puts the GPU in MIG mode and gives it a 1g.10gb instance.
func (g *GPU) AddInstance(id int) *GPU {
	instance := &GPU{
		UUID: fmt.Sprintf("MIG-%s-%04d-0000-0000-000000000000", g.UUID[4:12], id), Name: g.Name + " MIG 1g.10gb",
		InstanceID: id, Memory: 9984 * MiB, GPM: g.GPM,
	}
	g.MIG, g.Instances = true, append(g.Instances, instance)
	return instance
}

// NewWorld returns a host with a current driver and one GPU per model.
func NewWorld(models ...string) (*World, error) {
	w := &World{DriverVersion: "580.65.06"}
	for i, model := range models {
		g, err := NewGPU(model, i)
		if err != nil {
			return nil, err
		}
		w.GPUs = append(w.GPUs, g)
	}
	return w, nil
}
