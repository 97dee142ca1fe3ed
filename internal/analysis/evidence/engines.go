package evidence

import (
	"context"
	"maps"
	"net"
	"slices"
	"strings"

	"github.com/gpuproc/gpuproc/internal/analysis/judge"
	"github.com/gpuproc/gpuproc/internal/inference/engine"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store"
)

// EngineMetrics lists what is read of inference engines.
var EngineMetrics = []*schema.Metric{
	schema.InferenceStatus, schema.InferenceServerInfo, schema.InferenceTokens, schema.InferenceRequests, schema.InferenceBatches,
	schema.InferenceRequestsRunning, schema.InferenceRequestsWaiting, schema.InferenceKVCacheUtilization, schema.InferencePreemptions,
	schema.InferencePromptCacheTokens,
}

// server is an engine's metrics endpoint.
type server struct {
	judge.Engine
	host, address, name string
	// pids are its processes, one after another if it has restarted, and job is their batch job.
	pids []string
	job  string
	// prefills says that another server counts the same requests.
	prefills, placed bool
}

// joiner combines the values of several series.
type joiner func(judge.Track, []float64) judge.Track

// engineQueries put each row into the engine that of returns for it. The first is for when it was up.
func engineQueries(of func(store.Row) *judge.Engine) []store.Query {
	by := []string{
		schema.AttrServerAddress, schema.AttrServerPort, schema.AttrInferenceServerPID, schema.AttrInferenceEngine, schema.AttrGenAIRequestModel,
	}
	query := func(m *schema.Metric, how store.Reduce, join joiner, track func(*judge.Engine) *judge.Track) store.Query {
		return store.Query{Metric: m, Reduce: how, By: by, Take: func(row store.Row) {
			e := of(row)
			name := row.Get(schema.AttrInferenceEngine)
			*track(e) = join(*track(e), row.Values)
			e.CountsAtEnd, e.MayOmitCached = e.CountsAtEnd || engine.CountsAtEnd(name), e.MayOmitCached || engine.OmitsCached(name)
		}}
	}
	progress := func(e *judge.Engine) *judge.Track { return &e.Progress }
	const state, kind = schema.AttrInferenceState, schema.AttrGenAITokenType
	return []store.Query{
		with(query(schema.InferenceStatus, store.Highest, Raise, func(e *judge.Engine) *judge.Track { return &e.Up }), state, "up"),
		with(query(schema.InferenceStatus, store.Highest, Raise, func(e *judge.Engine) *judge.Track { return &e.Loading }), state, "loading",
			"down"),
		with(query(schema.InferenceTokens, store.Rate, add, func(e *judge.Engine) *judge.Track { return &e.Output }), kind, "output"),
		with(query(schema.InferenceTokens, store.Rate, add, func(e *judge.Engine) *judge.Track { return &e.Input }), kind, "input"),
		query(schema.InferenceRequests, store.Rate, add, progress), query(schema.InferenceBatches, store.Rate, add, progress),
		query(schema.InferenceRequestsRunning, store.Mean, add, func(e *judge.Engine) *judge.Track { return &e.Running }),
		query(schema.InferenceRequestsWaiting, store.Mean, add, func(e *judge.Engine) *judge.Track { return &e.Queued }),
		query(schema.InferenceKVCacheUtilization, store.Mean, Raise, func(e *judge.Engine) *judge.Track { return &e.KVCache }),
		query(schema.InferencePreemptions, store.Rate, add, func(e *judge.Engine) *judge.Track { return &e.Preemptions }),
		query(schema.InferencePromptCacheTokens, store.Rate, add, func(e *judge.Engine) *judge.Track { return &e.Cached }),
	}
}

// OneEngine reads all engine series of a store as those of one engine, in any steps.
func OneEngine(memory *store.Memory, edges []float64) *judge.Engine {
	e := &judge.Engine{}
	memory.ReadBetween(edges, engineQueries(func(store.Row) *judge.Engine { return e })...)
	return e
}

// readEngines gives each job that serves a model the servers whose processes are on its GPUs, or in its batch job.
func (r *Reader) readEngines(ctx context.Context) error {
	r.servers = map[[2]string]*server{}
	of := func(row store.Row) *server {
		key := [2]string{row.Host, row.Get(schema.AttrServerAddress) + ":" + row.Get(schema.AttrServerPort)}
		if r.servers[key] == nil {
			r.servers[key] = &server{host: key[0], address: key[1]}
		}
		s := r.servers[key]
		if pid := row.Get(schema.AttrInferenceServerPID); pid != "" && !slices.Contains(s.pids, pid) {
			s.pids = append(s.pids, pid)
		}
		s.name = max(s.name, row.Get(schema.AttrInferenceEngine))
		return s
	}
	queries := engineQueries(func(row store.Row) *judge.Engine { return &of(row).Engine })
	err := r.Store.Read(ctx, r.Grid, queries[0])
	if err != nil || len(r.servers) == 0 {
		return err
	}
	info := store.Query{
		Metric: schema.InferenceServerInfo, By: append(slices.Clone(queries[0].By), schema.AttrHPCJobID, schema.AttrInferenceRole),
		Take: func(row store.Row) {
			s := of(row)
			s.job, s.prefills = row.Get(schema.AttrHPCJobID), row.Get(schema.AttrInferenceRole) == "prefill"
		},
	}
	return r.Store.Read(ctx, r.Grid, append(queries[1:], info)...)
}

func (r *Reader) sortedServers() []*server {
	return slices.SortedFunc(maps.Values(r.servers), func(a, b *server) int {
		return slices.Compare([]string{a.host, a.address}, []string{b.host, b.address})
	})
}

// engineOf adds up the servers of a job in some of the steps. It is nil without any.
func (r *Reader) engineOf(job *Job, first, end int) (e *judge.Engine) {
	for _, s := range r.sortedServers() {
		isOwn := slices.ContainsFunc(job.seats, func(seat *seat) bool {
			u := seat.trainer
			isServer := func(pid string) bool { return slices.Contains(s.pids, pid) }
			return u != nil && seat.card.host == s.host && (slices.ContainsFunc(u.servers, isServer) ||
				(u.serves && len(u.servers) == 0 && s.job != "" && s.job == u.Job))
		})
		s.placed = s.placed || isOwn
		if !isOwn || s.prefills || s.Up == nil {
			continue
		}
		if e == nil {
			e = &judge.Engine{}
		}
		join := func(how joiner, to *judge.Track, from judge.Track) {
			if from != nil {
				*to = how(*to, from[first:end])
			}
		}
		for to, from := range map[*judge.Track]judge.Track{
			&e.Output: s.Output, &e.Input: s.Input, &e.Progress: s.Progress, &e.Running: s.Running, &e.Queued: s.Queued,
			&e.Preemptions: s.Preemptions,
		} {
			join(add, to, from)
		}
		join(Raise, &e.KVCache, s.KVCache)
		join(Raise, &e.Up, s.Up)
		join(Raise, &e.Loading, s.Loading)
		e.CountsAtEnd, e.MayOmitCached = e.CountsAtEnd || s.CountsAtEnd, e.MayOmitCached || (s.MayOmitCached && s.Cached == nil)
	}
	return e
}

// unplaced returns a job without GPUs for each engine whose GPUs are not known. If all of its host's are busy, so are its own.
func (r *Reader) unplaced() (jobs []*Job) {
	for _, s := range r.sortedServers() {
		if s.placed || s.Up == nil {
			continue
		}
		if IsLocal(s.address[:strings.LastIndexByte(s.address, ':')]) {
			var ofHost []judge.Track
			for _, c := range r.sortedCards() {
				if c.host == s.host && !c.device.Instance() {
					ofHost = append(ofHost, c.Busy)
				}
			}
			s.Busy = judge.Agreeing(ofHost, r.steps)
		}
		job := &Job{Key: s.host + " engine " + s.address, Running: true, Server: Server{Host: s.host, Address: s.address, Name: s.name}}
		job.Edges, job.Serves, job.Engine = r.edges, true, &s.Engine
		jobs = append(jobs, job)
	}
	return jobs
}

// IsLocal reports whether an engine's address is that of the collector's own host.
func IsLocal(name string) bool {
	return name == "" || name == "localhost" || net.ParseIP(name).IsLoopback() || net.ParseIP(name).IsUnspecified()
}

// Server names an engine that is a job by itself.
type Server struct{ Host, Address, Name string }
