package sim

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"go.yaml.in/yaml/v3"
)

// Scenario is a host and what happens on it. docs/simulator.md describes the file.
type Scenario struct {
	// Include lists scenario files whose GPUs and jobs come first.
	Include []string `yaml:"include"`
	Driver  string   `yaml:"driver"`
	// MissingSymbols are C symbols, or patterns of them, that the library lacks.
	MissingSymbols []string `yaml:"missing_symbols"`
	// DCGM gives the host a dcgmi.
	DCGM bool `yaml:"dcgm"`
	// BootTimestamps is that of World.
	BootTimestamps bool `yaml:"boot_timestamps"`
	// Latency replaces RealLatencies.
	Latency map[string]time.Duration `yaml:"latency"`
	GPUs    []string                 `yaml:"gpus"`
	Jobs    []*JobPlan               `yaml:"jobs"`
	Slurm   []SlurmJob               `yaml:"slurm"`
	Faults  []Fault                  `yaml:"faults"`
}

// JobPlan is a process and its children.
type JobPlan struct {
	Command []string `yaml:"command"`
	Env     []string `yaml:"env"`
	Title   string   `yaml:"title"`
	// Serves makes the process an engine's server with this model.
	Serves string `yaml:"serves"`
	// Start is the wait before the process starts.
	Start  time.Duration `yaml:"start"`
	GPU    int           `yaml:"gpu"`
	Phases []Phase       `yaml:"phases"`
	// Then says what follows the last phase: stay (in it), loop, exit or restart.
	Then     string     `yaml:"then"`
	Children []*JobPlan `yaml:"children"`
}

// Phase is a stretch of a process's life.
type Phase struct {
	For time.Duration `yaml:"for"`
	// CPU is a share of one core, and Read and Write are in MiB/s.
	CPU   float64 `yaml:"cpu"`
	Read  float64 `yaml:"read"`
	Write float64 `yaml:"write"`
	// VRAM is the MiB held, which Ramp reaches evenly over the phase. At 0 the process is not on the GPU.
	VRAM float64 `yaml:"vram"`
	Ramp bool    `yaml:"ramp"`
	Load `yaml:",inline"`
	// Serving is the load of the engine that the process, or its parent, is the server of.
	Serving *Serving `yaml:"serving"`
	// Noise is the share by which the load wavers.
	Noise float64 `yaml:"noise"`
}

// Fault changes a GPU at a time.
type Fault struct {
	At  time.Duration `yaml:"at"`
	GPU int           `yaml:"gpu"`
	// Return is what every call gives from now on: an NVML code, -1 to hang, 0 to work.
	Return       Return        `yaml:"return"`
	Xid          uint32        `yaml:"xid"`
	Celsius      int           `yaml:"celsius"`
	ClockReasons uint64        `yaml:"clock_reasons"`
	Fields       map[int]int64 `yaml:"fields"`
	// Returns is what single calls give from now on, by their names in csrc/state.h.
	Returns map[string]Return `yaml:"returns"`
	// The links and the clock keep their state where a key is left out.
	PCIeWidth      *int `yaml:"pcie_width"`
	PCIeGeneration *int `yaml:"pcie_generation"`
	NVLinksDown    *int `yaml:"nvlinks_down"`
	NVLinkErrors   *int `yaml:"nvlink_errors"`
	SMClockMHz     *int `yaml:"sm_clock"`
	// Reload reloads the driver, for all GPUs.
	Reload bool `yaml:"reload"`
}

// LoadScenario reads a scenario file.
func LoadScenario(path string) (*Scenario, error) { return loadScenario(path, 0) }

func loadScenario(path string, depth int) (*Scenario, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	decoder.KnownFields(true)
	var own Scenario
	err = errors.Join(decoder.Decode(&own), own.validate(depth))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	s := &Scenario{Driver: own.Driver, DCGM: own.DCGM, MissingSymbols: own.MissingSymbols, Latency: own.Latency}
	s.BootTimestamps = own.BootTimestamps
	for _, name := range own.Include {
		part, err := loadScenario(filepath.Join(filepath.Dir(path), name), depth+1)
		if err != nil {
			return nil, err
		}
		s.add(part)
	}
	s.add(&own)
	return s, nil
}

func eachPlan(plans []*JobPlan, visit func(*JobPlan)) {
	for _, plan := range plans {
		visit(plan)
		eachPlan(plan.Children, visit)
	}
}

func (s *Scenario) validate(depth int) (err error) {
	check := func(ok bool, format string, args ...any) {
		if !ok {
			err = errors.Join(err, fmt.Errorf(format, args...))
		}
	}
	const noGPU = "there is no gpu %d; number this file's gpus from 0"
	check(depth < 8, "includes nest too deeply; remove the cycle")
	eachPlan(s.Jobs, func(plan *JobPlan) {
		check(len(plan.Command) > 0, "a job has no command; give one such as [python3, train.py]")
		check(plan.GPU >= 0 && plan.GPU < len(s.GPUs), noGPU, plan.GPU)
		for _, child := range plan.Children {
			check(child.Serves == "", "a child cannot serve; make it a job of its own")
		}
		switch plan.Then {
		case "", "stay", "exit":
		case "loop", "restart":
			check(len(plan.Phases) > 0 && plan.Phases[0].For > 0, "a job repeats without taking time; give its first phase a `for`")
		default:
			check(false, "then: %q is unknown; use stay, loop, exit or restart", plan.Then)
		}
	})
	for _, f := range s.Faults {
		check(f.GPU >= 0 && f.GPU < len(s.GPUs), noGPU, f.GPU)
	}
	return err
}

// add appends a part, whose GPUs are numbered from 0.
func (s *Scenario) add(part *Scenario) {
	offset := len(s.GPUs)
	eachPlan(part.Jobs, func(plan *JobPlan) { plan.GPU += offset })
	for _, job := range part.Slurm {
		for i := range job.GPUs {
			job.GPUs[i] += offset
		}
	}
	for i := range part.Faults {
		part.Faults[i].GPU += offset
	}
	s.GPUs, s.Jobs = append(s.GPUs, part.GPUs...), append(s.Jobs, part.Jobs...)
	s.Slurm, s.Faults = append(s.Slurm, part.Slurm...), append(s.Faults, part.Faults...)
}

// Start publishes the scenario's host, on which nothing runs yet.
func (s *Scenario) Start() (*Host, error) {
	world, err := NewWorld(s.GPUs...)
	if err != nil {
		return nil, err
	}
	if s.Driver != "" {
		world.DriverVersion = s.Driver
	}
	world.Latency, world.BootTimestamps, world.Real = s.Latency, s.BootTimestamps, true
	if s.Latency == nil {
		world.Latency = RealLatencies()
	}
	h, err := Start(world, s.MissingSymbols...)
	if err != nil {
		return nil, err
	}
	err = h.SetSlurmJobs(s.Slurm...)
	if err == nil && s.DCGM {
		err = h.InstallDCGM()
	}
	if err != nil {
		return nil, errors.Join(err, h.Close())
	}
	return h, nil
}
