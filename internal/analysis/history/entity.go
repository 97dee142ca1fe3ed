package history

import (
	"cmp"
	"strconv"

	"github.com/gpuproc/gpuproc/internal/analysis/live"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
)

// Entity is something that frames have rows of: a GPU, a process, a process name or an engine.
type Entity struct {
	ID   int    `json:"id"`
	Kind string `json:"kind"`
	// Ordinal counts the entities of its kind, and chooses its colour.
	Ordinal int `json:"ordinal"`
	// Key tells it from others of its kind.
	Key   string `json:"key"`
	Label string `json:"label"`
	Model string `json:"model,omitempty"`
	// Holder is a GPU's jobs and pods, or a process's.
	Holder string `json:"holder,omitempty"`
	Health string `json:"health,omitempty"`
	User   string `json:"user,omitempty"`
	PID    int    `json:"pid,omitempty"`
	// ServerPID links an engine to its processes.
	ServerPID int   `json:"serverPid,omitempty"`
	Started   int64 `json:"started,omitempty"`
}

type entityKey struct{ kind, key string }

func (e *Entity) key() entityKey { return entityKey{e.Kind, e.Key} }

func gpuEntity(g *live.GPU) Entity {
	e := Entity{Kind: "gpu", Key: g.ID, Label: g.Name(), Model: g.Model, Holder: g.HeldBy()}
	if g.Health.Level != "ok" && g.Health.Level != "" {
		e.Health = g.Health.Level + ": " + g.Health.Reason
	}
	return e
}

func processEntity(p *live.Process) Entity {
	e := Entity{Kind: "process", Label: cmp.Or(p.Title, "unnamed"), Model: p.Model, User: p.User, PID: p.PID, ServerPID: p.ServerPID}
	if !p.Started.IsZero() {
		e.Started = p.Started.UnixMilli()
	}
	e.Key = strconv.Itoa(p.PID) + "@" + strconv.FormatInt(e.Started, 10)
	if p.Job != "" || p.PodUID != "" {
		e.Holder = gpu.Holder{Job: p.Job, PodUID: p.PodUID}.String()
	}
	return e
}

func engineEntity(e *live.Engine) Entity {
	return Entity{Kind: "engine", Key: e.Address + " " + e.Model, Label: e.Name, Model: e.Model, ServerPID: e.PID, Health: e.State}
}
