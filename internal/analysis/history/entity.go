package history

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/gpuproc/gpuproc/internal/analysis/live"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
)

// Entity is something that frames have rows of: a GPU, a process, a process name or an engine. It holds
// only what lasts. What can change, such as a GPU's holder, is a cell of each frame, which names an entity of the kind "text".
type Entity struct {
	ID   int    `json:"id"`
	Kind string `json:"kind"`
	// Ordinal counts the entities of its kind, and chooses its colour.
	Ordinal int `json:"ordinal"`
	// Key tells it from others of its kind. That of a text is the text.
	Key   string `json:"key"`
	Label string `json:"label"`
	Model string `json:"model,omitempty"`
	// Holder is a process's job, pod or container.
	Holder string `json:"holder,omitempty"`
	Rank   string `json:"rank,omitempty"`
	// Address is an engine's.
	Address string `json:"address,omitempty"`
	User    string `json:"user,omitempty"`
	PID     int    `json:"pid,omitempty"`
	// ServerPID links an engine to its processes.
	ServerPID int   `json:"serverPid,omitempty"`
	Started   int64 `json:"started,omitempty"`
}

type entityKey struct{ kind, key string }

func (e *Entity) key() entityKey { return entityKey{e.Kind, e.Key} }

const (
	gpuKind  = "gpu"
	textKind = "text"
	// maxText is in bytes.
	maxText = 2048
)

func textEntity(s string) Entity {
	if len(s) > maxText {
		s = strings.ToValidUTF8(s[:maxText], "") + "…"
	}
	return Entity{Kind: textKind, Key: s}
}

func gpuEntity(g *live.GPU) Entity {
	return Entity{Kind: gpuKind, Key: g.ID, Label: g.Name(), Model: g.Model}
}

func processEntity(p *live.Process) Entity {
	e := Entity{Kind: "process", Label: cmp.Or(p.Title, "unnamed"), Model: p.Model, User: p.User, PID: p.PID, ServerPID: p.ServerPID}
	e.Rank = p.Rank
	if !p.Started.IsZero() {
		e.Started = p.Started.UnixMilli()
	}
	e.Key = strconv.Itoa(p.PID) + "@" + strconv.FormatInt(e.Started, 10)
	if p.Job != "" || p.PodUID != "" {
		e.Holder = gpu.Holder{Job: p.JobID(), PodUID: p.PodUID}.String()
	} else if p.ContainerName != "" {
		e.Holder = "container " + p.ContainerName
	}
	return e
}

func engineEntity(e *live.Engine) Entity {
	return Entity{Kind: "engine", Key: e.Address + " " + e.Model, Label: e.Name, Model: e.Model, ServerPID: e.PID, Address: e.Address}
}
