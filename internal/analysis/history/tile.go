package history

import (
	"slices"

	"github.com/gpuproc/gpuproc/internal/analysis/live"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// Tile is the present of one host of several. Its values are in percent, and absent if they were not measured.
type Tile struct {
	Host string `json:"host"`
	// Silence is how many milliseconds the host has been silent, if that is too long.
	Silence   int64    `json:"silence,omitempty"`
	Simulated bool     `json:"simulated,omitempty"`
	Problems  []string `json:"problems,omitempty"`
	// Minor says that its only problems are GPUs that are held at rest.
	Minor bool      `json:"minor,omitempty"`
	GPUs  []TileGPU `json:"gpus"`
}

// TileGPU is a GPU on a tile.
type TileGPU struct {
	Label       string   `json:"label"`
	Partitioned bool     `json:"partitioned,omitempty"`
	Holder      string   `json:"holder,omitempty"`
	Utilization *float64 `json:"utilization,omitempty"`
	Real        *float64 `json:"real,omitempty"`
	Bottleneck  string   `json:"bottleneck,omitempty"`
	Health      string   `json:"health,omitempty"`
	Reason      string   `json:"reason,omitempty"`
	Findings    string   `json:"findings,omitempty"`
}

// NewTile sums up a snapshot by the rules of a frame.
func NewTile(s *live.Snapshot, problems []string) Tile {
	optional := func(share opt.Float) *float64 {
		if !share.OK {
			return nil
		}
		return new(percent(share).Value)
	}
	tile := Tile{Host: s.Host, Simulated: s.Simulated(), Problems: problems, GPUs: []TileGPU{}}
	minor := slices.DeleteFunc(s.Problems(), func(p live.Problem) bool { return p.Rank != live.Minor })
	tile.Minor = len(minor) > 0 && len(minor) == len(problems)
	found := findingsByGPU(nil).update(s)
	for i := range s.GPUs {
		g := newGPURow(&s.GPUs[i], s)
		tile.GPUs = append(tile.GPUs, TileGPU{
			Label: g.Name(), Holder: g.HeldBy(), Utilization: optional(g.Busy()), Real: optional(g.Score), Bottleneck: g.Bottleneck,
			Health: g.Health.Level, Reason: g.reason(), Findings: found[g.ID].labels, Partitioned: s.GPUs[i].Partitioned,
		})
	}
	return tile
}
