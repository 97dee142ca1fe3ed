package inventory

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

func states(inv Inventory) (states []State) {
	inv.Judge()
	for _, g := range inv.GPUs {
		states = append(states, g.State)
	}
	return states
}

func TestInDoubtAGPUIsNotFree(t *testing.T) {
	empty := opt.Some(0)
	for name, c := range map[string]struct {
		GPU
		want State
	}{
		"unused":            {GPU{MemoryUsed: empty}, Free},
		"a display server":  {GPU{MemoryUsed: opt.Some(500 << 20), ServiceMemory: 480 << 20}, Free},
		"a process":         {GPU{MemoryUsed: empty, Users: []string{"bo"}}, InUse},
		"an unseen process": {GPU{MemoryUsed: opt.Some(500 << 20)}, InUse},
		"unseen work":       {GPU{MemoryUsed: empty, Utilization: opt.Some(0.5)}, InUse},
		"no reading":        {GPU{}, Unknown},
		"an idle pod":       {GPU{MemoryUsed: empty, Holders: []gpu.Holder{{PodName: "p"}}}, Allocated},
		"a bad link":        {GPU{MemoryUsed: empty, Health: classify.Health{Level: "warn"}}, Degraded},
	} {
		assert.Equal(t, []State{c.want}, states(Inventory{GPUs: []GPU{c.GPU}}), name)
	}
	assert.Equal(t, []State{Unknown}, states(Inventory{GPUs: []GPU{{MemoryUsed: empty}}, Doubt: "no answer"}))
}

func TestAMIGInstanceTakesItsParentsHealth(t *testing.T) {
	for level, want := range map[string][]State{"ok": {Partitioned, Free}, "crit": {Broken, Broken}} {
		assert.Equal(t, want, states(Inventory{GPUs: []GPU{
			{Device: gpu.Device{ID: "a/1", Parent: "a"}, MemoryUsed: opt.Some(0)},
			{Device: gpu.Device{ID: "a"}, MemoryUsed: opt.Some(0), Health: classify.Health{Level: level}},
		}}))
	}
}

func TestAGPUThatHasGoneIsMissingUnlessItWasReplaced(t *testing.T) {
	gone := GPU{Host: "h", Device: gpu.Device{ID: "old"}, Gone: true, LastSeen: time.Unix(100, 0)}
	present := func(host, id string, since int64) GPU {
		return GPU{Host: host, Device: gpu.Device{ID: id}, FirstSeen: time.Unix(since, 0), MemoryUsed: opt.Some(0)}
	}
	reporting := map[string]bool{"h": true}
	assert.Equal(t, []State{Silent}, states(Inventory{GPUs: []GPU{gone}}))
	assert.Equal(t, []State{Missing}, states(Inventory{GPUs: []GPU{gone}, Reporting: reporting}))
	assert.Equal(t, []State{Missing, Free}, states(Inventory{GPUs: []GPU{gone, present("h", "peer", 1)}, Reporting: reporting}))
	assert.Equal(t, []State{Free}, states(Inventory{GPUs: []GPU{gone, present("h", "new", 200)}, Reporting: reporting}))
	assert.Equal(t, []State{Free}, states(Inventory{GPUs: []GPU{gone, present("other", "old", 200)}, Reporting: reporting}))
	gone.FirstSeen = time.Unix(200, 0)
	assert.Equal(t, []State{Missing, Free}, states(Inventory{GPUs: []GPU{gone, present("h", "peer", 200)}, Reporting: reporting}))
}

func TestIndicesOnlyWhereCUDACountsAsTheDriverDoes(t *testing.T) {
	picked := gpu.Device{ID: "GPU-b", Index: 1, Model: "H100"}
	for name, c := range map[string]struct {
		shown []gpu.Device
		want  string
	}{
		"one model":      {[]gpu.Device{{ID: "GPU-a", Model: "H100"}, picked}, "1"},
		"two models":     {[]gpu.Device{{ID: "GPU-a", Model: "A100"}, picked}, "GPU-b"},
		"a lost GPU":     {[]gpu.Device{{ID: "0"}, picked}, "GPU-b"},
		"a hidden GPU":   {[]gpu.Device{picked}, "GPU-b"},
		"MIG":            {[]gpu.Device{{ID: "GPU-a", Model: "H100", Partitioned: true}, picked}, "GPU-b"},
		"inside a job":   {[]gpu.Device{{ID: "GPU-b", Model: "H100"}}, "0"},
		"another host's": {nil, "GPU-b"},
	} {
		entries, err := ForCUDA([]gpu.Device{picked}, c.shown)
		assert.NoError(t, err)
		assert.Equal(t, []string{c.want}, entries, name)
	}
}
