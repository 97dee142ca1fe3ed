package replay

import (
	"slices"
	"strings"

	"github.com/gpuproc/gpuproc/internal/device"
	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/service/notice"
)

// processLog turns the rows of --query-compute-apps and pmon into processes, and adds them up for their GPU.
type processLog struct {
	// measured holds, for each GPU, the fields that some process has had a value of. There, pmon's - means no work.
	measured map[gpuKey]*gpu.FieldSet
	// programs keeps each process's first name while the process lasts.
	programs map[int]string
	// block is that of the last tick.
	block   int
	monitor bool
}

// summedFields are those that a GPU gets from its processes.
var summedFields = []gpu.Field{gpu.MemoryUsed, gpu.Utilization, gpu.MemoryController, gpu.EncoderUtilization, gpu.DecoderUtilization}

func newProcessLog(r *smiRows, ahead []*smiRow) *processLog {
	r.report(notice.Notice{
		Key:     KeyProcessLog,
		Problem: " lists processes, so a GPU's utilization and memory are the sums over its processes, and can be below its own.",
	})
	if !r.layout.NamesGPUs() {
		r.report(notice.Notice{
			Key:     KeyUnknownGPU,
			Problem: " does not say which GPU each process is on, so all GPUs are shown as one.",
			Remedy:  "Add gpu_uuid to --query-compute-apps.",
		})
	}
	p := &processLog{measured: map[gpuKey]*gpu.FieldSet{}, block: ahead[0].block, monitor: r.layout.Monitor}
	for _, row := range ahead {
		p.learn(row)
	}
	return p
}

// anyGPU stands for all GPUs of the log. A GPU without a process has no value to show what it measures.
var anyGPU = gpuKey{index: -2}

func (p *processLog) learn(row *smiRow) {
	for _, key := range []gpuKey{keyOf(row.Row), anyGPU} {
		if p.measured[key] == nil {
			p.measured[key] = &gpu.FieldSet{}
		}
		for _, f := range summedFields {
			if row.Fields[f].OK {
				p.measured[key].Add(f)
			}
		}
	}
}

func (p *processLog) add(t *tick, d gpu.Device, row *smiRow) {
	p.learn(row)
	if t.processes == nil {
		t.processes, t.programs = map[string][]device.Process{}, map[int]string{}
	}
	measured, earlier := p.measured[keyOf(row.Row)], t.processes[d.ID]
	if row.PID == 0 {
		measured = p.measured[anyGPU]
	}
	sums := &t.samples[t.position(d)].Fields
	for _, f := range summedFields {
		value := row.Fields[f]
		switch {
		case f == gpu.MemoryUsed && row.PID != 0 && len(earlier) > 0:
			sums[f] = sums[f].Plus(value) // One process's unknown memory makes the sum unknown.
		case f == gpu.MemoryUsed && row.PID != 0:
			sums[f] = value
		case measured.Has(f):
			sums[f] = opt.Some(min(sums[f].Value+value.Value, 1))
		}
	}
	if row.PID != 0 {
		t.addProcess(d, row, p.programs)
	}
}

// addProcess adds a row's process to a GPU. named holds the names that processes had in the tick before.
func (t *tick) addProcess(d gpu.Device, row *smiRow, named map[int]string) {
	if t.processes == nil {
		t.processes, t.programs = map[string][]device.Process{}, map[int]string{}
	}
	earlier := t.processes[d.ID]
	process := device.Process{PID: row.PID, Memory: row.Fields[gpu.MemoryUsed], Utilization: row.Fields[gpu.Utilization]}
	if at := slices.IndexFunc(earlier, func(other device.Process) bool { return other.PID == row.PID }); at >= 0 {
		earlier[at].Memory = earlier[at].Memory.Plus(process.Memory)
		return
	}
	t.processes[d.ID] = append(earlier, process)
	t.programs[row.PID] = named[row.PID]
	if t.programs[row.PID] == "" {
		t.programs[row.PID] = programOf(row.Command)
	}
}

func (p *processLog) finish(t *tick, first *smiRow) {
	// In a loop around --query-compute-apps, a header without rows is a reading without processes.
	if !p.monitor {
		t.empty = max(first.block-p.block-1, 0)
	}
	p.block, p.programs = first.block, t.programs
}

// programOf returns the program in nvidia-smi's name of a process, which can be a path or a whole command line.
// Arguments are dropped, since they may hold secrets.
func programOf(command string) string {
	command, _, _ = strings.Cut(text.MaskSecrets(command), " -")
	if !strings.Contains(command, `\`) { // Only paths on Windows commonly hold spaces.
		command, _, _ = strings.Cut(command, " ")
	}
	program, _ := text.Label(strings.TrimSuffix(command[strings.LastIndexAny(command, `/\`)+1:], ":"))
	return program
}

// complete adds to a tick's readings what DCGM's samples have no place for.
func (t *tick) complete(readings []device.Reading, damaged []string) {
	for i := range readings {
		r := &readings[i]
		r.Processes = t.processes[r.ID]
		if slices.Contains(t.lost, r.ID) {
			r.Values.SetStatus(gpu.StatusFailed)
		} else if r.Values.Empty() && (t.processes != nil || slices.Contains(damaged, r.ID)) {
			r.Values.SetStatus(gpu.StatusOK) // The GPU has answered, even if no value is left.
		}
	}
}
