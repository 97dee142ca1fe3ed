package evidence

import (
	"slices"
	"strings"

	"github.com/gpuproc/gpuproc/internal/analysis/judge"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store"
)

// crew is the processes of one trainer's role on one host: those with its holder, rank and program.
type crew struct {
	judge.Crew
	trainer *user
	// disk has what the trainers, then the workers, read and wrote there. A mapped file shows only on the disk, and NFS only in the calls.
	disk [2]traffic
	// tree is that of all of its holder's processes on the host, which is all that lean.yaml keeps.
	tree traffic
}

type traffic struct{ reads, writes judge.Track }

// compilers are the programs that torch.compile, Triton and XLA run.
var compilers = []string{"ptxas", "nvcc", "cicc", "cc1", "cc1plus", "nvlink"}

func isCompiler(title string) bool {
	return slices.Contains(compilers, title) || strings.Contains(title, "compile_worker")
}

// crewQueries add up the processes by their roles, since PyTorch makes its loader workers anew for each epoch.
func (r *Reader) crewQueries() (queries []store.Query) {
	crews := r.findCrews()
	ask := func(m *schema.Metric, how store.Reduce, by string, take func(c *crew, side int, u *judge.Use, row *store.Row)) {
		for side, place := range []store.Place{store.OnGPU, store.OffGPU} {
			q := store.Query{Metric: m, Place: place, Reduce: how, By: roleAttributes}
			if by != "" {
				q.By = append(slices.Clone(q.By), by)
			}
			q.Take = func(row store.Row) {
				holder, title := holderOf(&row), row.Get(schema.AttrProcessTitle)
				for _, c := range crews[crewKey{row.Host, number(row.Get(schema.AttrProcessRank))}] {
					// A forked worker keeps its trainer's title, and a spawned one is named after it.
					switch isAlike := judge.Family(title) == judge.Family(c.trainer.title); {
					case !isSame(holder, c.trainer.Holder):
					case isCompiler(title) && m == schema.ProcessCPUTime:
						c.Compilers = add(c.Compilers, row.Values)
					case place == store.OnGPU && isAlike:
						take(c, side, &c.Trainers, &row)
					case place == store.OffGPU && (isAlike || title == "pt_data_worker"):
						take(c, side, &c.Workers, &row)
					}
				}
			}
			queries = append(queries, q)
		}
	}
	sum := func(m *schema.Metric, how store.Reduce, by string, of func(c *crew, side int, u *judge.Use, value string) *judge.Track) {
		ask(m, how, by, func(c *crew, side int, u *judge.Use, row *store.Row) {
			if track := of(c, side, u, row.Get(by)); track != nil {
				*track = add(*track, row.Values)
			}
		})
	}
	const direction = schema.AttrDiskIODirection
	sum(schema.ProcessMemoryUsage, store.Count, "", func(_ *crew, _ int, u *judge.Use, _ string) *judge.Track { return &u.Count })
	sum(schema.ProcessCPUTime, store.Rate, "", func(_ *crew, _ int, u *judge.Use, _ string) *judge.Track { return &u.CPU })
	sum(schema.ProcessIOWaitTime, store.Rate, "", func(_ *crew, _ int, u *judge.Use, _ string) *judge.Track { return &u.Storage })
	sum(schema.ProcessNetworkIO, store.Rate, "", func(_ *crew, _ int, u *judge.Use, _ string) *judge.Track { return &u.TCP })
	sum(schema.ProcessWaitTime, store.Rate, schema.AttrProcessWaitReason, func(_ *crew, _ int, u *judge.Use, reason string) *judge.Track {
		return map[string]*judge.Track{"cpu": &u.RunQueue, "network": &u.Network, "timer": &u.Timer}[reason]
	})
	sum(schema.ProcessIO, store.Rate, direction, func(_ *crew, _ int, u *judge.Use, way string) *judge.Track {
		return map[string]*judge.Track{"read": &u.Reads, "write": &u.Writes}[way]
	})
	sum(schema.ProcessDiskIO, store.Rate, direction, func(c *crew, side int, _ *judge.Use, way string) *judge.Track {
		return map[string]*judge.Track{"read": &c.disk[side].reads, "write": &c.disk[side].writes}[way]
	})
	queries = append(queries, store.Query{
		Metric: schema.ProcessTreeIO, Reduce: store.Rate, By: append(slices.Clone(HolderAttributes), direction), Take: func(row store.Row) {
			for _, c := range crews[crewKey{row.Host, anyRank}] {
				if track := map[string]*judge.Track{"read": &c.tree.reads, "write": &c.tree.writes}[row.Get(direction)]; track != nil &&
					isSame(holderOf(&row), c.trainer.Holder) {
					*track = add(*track, row.Values)
				}
			}
		},
	})
	ask(schema.ProcessCPULimit, store.Peak, schema.AttrCPUPool, func(c *crew, _ int, _ *judge.Use, row *store.Row) {
		if cores := judge.Track(row.Values).Peak(); cores > c.Cores {
			c.Cores, c.Pool = cores, row.Host+" "+row.Get(schema.AttrCPUPool)
		}
	})
	return queries
}

// anyRank is that of the key which has all crews of a host.
const anyRank = -2

type crewKey struct {
	host string
	rank int
}

// findCrews gives each seat with a trainer its crew. Without ranks, the GPUs of a host share one.
func (r *Reader) findCrews() map[crewKey][]*crew {
	crews := map[crewKey][]*crew{}
	for _, job := range r.jobs {
		for _, s := range job.seats {
			t := s.trainer
			if t == nil {
				continue
			}
			key := crewKey{s.card.host, t.rank}
			at := slices.IndexFunc(crews[key], func(c *crew) bool {
				return c.trainer.Holder == t.Holder && judge.Family(c.trainer.title) == judge.Family(t.title)
			})
			if at < 0 {
				at, crews[key] = len(crews[key]), append(crews[key], &crew{trainer: t})
				crews[crewKey{key.host, anyRank}] = append(crews[crewKey{key.host, anyRank}], crews[key][at])
			}
			s.crew = crews[key][at]
		}
	}
	return crews
}

// cut returns the crew in some steps, or nil if its processes were not measured.
func (c *crew) cut(first, end int) *judge.Crew {
	part := c.Crew
	if part.Trainers.Writes == nil {
		part.Trainers.Writes, part.Workers.Reads = c.tree.writes, c.tree.reads
	}
	if part.Trainers.CPU == nil && part.Trainers.Writes == nil {
		return nil
	}
	part.Compilers = cutTrack(part.Compilers, first, end)
	for side, u := range []*judge.Use{&part.Trainers, &part.Workers} {
		for _, track := range []*judge.Track{&u.Count, &u.CPU, &u.RunQueue, &u.Storage, &u.Network, &u.Timer, &u.Reads, &u.Writes, &u.TCP} {
			*track = cutTrack(*track, first, end)
		}
		u.Reads, u.Writes = Raise(u.Reads, cutTrack(c.disk[side].reads, first, end)), Raise(u.Writes, cutTrack(c.disk[side].writes, first, end))
	}
	return &part
}
