package listing

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gpuproc/gpuproc/internal/analysis/inventory"
	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/format/unit"
)

// GPUs lists those of an inventory's GPUs whose state is wanted. warnings are a server's, of partial answers.
func GPUs(inv *inventory.Inventory, wanted func(inventory.State) bool, warnings []string) *Listing[inventory.GPU] {
	type row = inventory.GPU
	simulated := slices.ContainsFunc(inv.GPUs, func(g row) bool { return strings.HasPrefix(g.Model, "Simulated") })
	l := &Listing[row]{
		Columns: []Column[row]{
			{Key: "host", Title: "HOST", Value: func(g *row) any { return g.Host }},
			{Key: "gpu", Title: "GPU", Value: func(g *row) any { return g.Name() }},
			{Key: "uuid", Value: func(g *row) any { return g.UUID() }},
			{Key: "model", Title: "MODEL", Value: func(g *row) any { return g.Model }, Text: modelText},
			{Key: "state", Title: "STATE", Value: func(g *row) any { return string(g.State) }},
			{Key: "free", Value: func(g *row) any { return g.State == inventory.Free }},
			{Key: "health", Title: "HEALTH", Value: func(g *row) any { return g.Health.Level }, Text: healthText},
			{Key: "health_reason", Value: func(g *row) any { return g.Health.Reason }},
			{
				Key: "utilization", Title: "UTIL", Numeric: true,
				Value: func(g *row) any { return g.Utilization }, Text: func(g *row) string { return unit.Percent(g.Utilization) },
			},
			{
				Key: "memory_used_bytes", Title: "VRAM", Numeric: true,
				Value: func(g *row) any { return g.MemoryUsed }, Text: func(g *row) string { return unit.Bytes(g.MemoryUsed) },
			},
			{Key: "memory_bytes", Value: func(g *row) any { return g.MemoryLimit }},
			{Key: "held_by", Title: "HELD BY", Value: func(g *row) any { return g.HeldBy() }},
			{Key: "last_seen", Value: func(g *row) any { return g.LastSeen }},
			{Key: "reason", Title: "REASON", Value: func(g *row) any { return g.Reason }, Text: reasonText},
			{Key: "xid", Value: func(g *row) any { return g.Xid }},
			{Key: "xid_at", Value: func(g *row) any { return xidTime(g) }},
		},
		Rows:    slices.DeleteFunc(slices.Clone(inv.GPUs), func(g row) bool { return !wanted(g.State) }),
		Heading: "GPUs: " + inventory.Summary(inv.GPUs) + ".",
		Facts:   map[string]any{"simulated": simulated},
		Notes:   inv.Notes(),
	}
	l.Columns = withClusters(l.Columns, inv.GPUs, func(g *row) string { return g.Cluster })
	for _, warning := range warnings {
		l.Notes = append(l.Notes, report.Note{Kind: report.NotePartialAnswer, Text: warning})
	}
	if simulated {
		l.Notes = append(l.Notes, report.Note{Kind: "simulated", Text: "The GPUs are simulated."})
	}
	return l
}

func modelText(g *inventory.GPU) string {
	return strings.TrimPrefix(strings.TrimPrefix(g.Model, "Simulated "), "NVIDIA ")
}

func healthText(g *inventory.GPU) string {
	if g.Health.Level == "" || g.Health.Level == classify.LevelOK {
		return cmp.Or(g.Health.Level, unit.Dash)
	}
	return g.Health.Reason
}

func reasonText(g *inventory.GPU) string {
	if g.Gone {
		return "since " + g.LastSeen.Local().Format("15:04") + "; " + g.Reason
	}
	if g.Xid.OK && g.XidAt.OK {
		return fmt.Sprintf("Xid %g at %s; %s", g.Xid.Value, xidTime(g).Local().Format("Jan 02 15:04"), g.Reason)
	}
	return g.Reason
}

func xidTime(g *inventory.GPU) time.Time {
	if !g.XidAt.OK {
		return time.Time{}
	}
	return time.Unix(int64(g.XidAt.Value), 0)
}
