package feed

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/common/model"
	"go.uber.org/zap"

	"github.com/gpuproc/gpuproc/internal/analysis/live"
	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/service/notice"
	"github.com/gpuproc/gpuproc/internal/store/promquery"
)

var pastFields = map[live.Signal]gpu.Field{
	live.Utilization: gpu.Utilization, live.SMActivity: gpu.SM, live.TensorActivity: gpu.Tensor, live.DRAMActivity: gpu.DRAM,
	live.Power: gpu.Power, live.SMClock: gpu.SMClock, live.MemoryUsed: gpu.MemoryUsed,
}

const (
	// signalLabel tells apart the series of a query that asks for several signals. held is its value on a GPU's holders.
	signalLabel = "signal"
	held        = live.NumSignals
)

// pastReader reads the last hour once, beside a live feed's refreshes, which do not wait for it.
type pastReader struct {
	*querier
	ctx     context.Context
	cancel  func()
	running sync.WaitGroup
	// answer is nil until the reading has begun.
	answer chan []live.Past
}

func newPastReader(ctx context.Context, q *querier) *pastReader {
	r := &pastReader{querier: q}
	r.ctx, r.cancel = context.WithCancel(ctx)
	return r
}

func (r *pastReader) stop() {
	r.cancel()
	r.running.Wait()
}

// poll hands the answer to Past once it has come. A feed that asks just once waits for it.
func (r *pastReader) poll(hosts *hostSet, now time.Time) {
	if r.Past == nil {
		return
	}
	patience := time.Millisecond
	if r.answer == nil {
		r.answer, patience = make(chan []live.Past, 1), time.Second
		r.running.Go(func() { r.answer <- r.read(hosts, now) })
	}
	if r.Interval == 0 {
		r.running.Wait()
	}
	select {
	case past := <-r.answer:
		r.Past(past)
	case <-time.After(patience):
	}
}

// read returns the means of each minute. The present shows without them if they cannot be read.
func (r *pastReader) read(hosts *hostSet, now time.Time) []live.Past {
	defer r.reportWarnings()
	var matrix model.Matrix
	to := promquery.Align(now, time.Minute)
	for _, query := range pastQueries(hosts.matcher()) {
		part, err := r.client.Range(r.ctx, query, to.Add(time.Minute-live.JobWindow), to, time.Minute)
		if err != nil && r.ctx.Err() == nil {
			r.notices.Report(notice.Notice{
				Key: "prometheus.past", Problem: "The last hour cannot be read, so stragglers and hangs show only after minutes of watching.",
				Remedy: "Choose fewer hosts with --job or --user.",
			}, zap.Error(err))
		}
		if err != nil {
			return nil
		}
		matrix = append(matrix, part...)
	}
	return slices.DeleteFunc(pastOf(matrix), func(p live.Past) bool { return !hosts.names[p.Host] })
}

// pastQueries joins as many signals in a query as leave it short enough for VictoriaMetrics.
func pastQueries(hosts string) (queries []string) {
	const longest, longestHosts = 15 << 10, 4 << 10
	if len(hosts) > longestHosts {
		hosts = ""
	}
	add := func(signal live.Signal, expression string) {
		expression = fmt.Sprintf(`label_replace(%s, %q, "%d", "", "")`, expression, signalLabel, signal)
		if last := len(queries) - 1; last >= 0 && len(queries[last])+len(expression) < longest {
			queries[last] += " or " + expression
		} else {
			queries = append(queries, expression)
		}
	}
	id, job := promquery.LabelOf(schema.AttrHWID), promquery.LabelOf(schema.AttrHPCJobID)+", "+promquery.LabelOf(schema.AttrK8sPodUID)
	device := strings.Join([]string{id, promquery.Instance, promquery.ExportedInstance, promquery.LabelOf(schema.AttrGPUIndex)}, ", ")
	mean := func(by string, m *schema.Metric, matcher string) string {
		return fmt.Sprintf("avg by (%s) (avg_over_time(%s[1m]))", by, promquery.Selector(promquery.NameOf(m), hosts, matcher))
	}
	for signal := range live.NumSignals {
		if field, ok := pastFields[signal]; ok {
			spec, matcher := gpu.Specs[field], ""
			if spec.Key != "" {
				matcher = promquery.Equal(promquery.LabelOf(spec.Key), spec.Value)
			}
			add(signal, mean(device, spec.Metric, matcher))
		}
	}
	add(live.RealUtilization, mean(device, schema.GPURealUtilization, ""))
	add(held, mean(id+", "+job, schema.GPUAllocation, ""))
	rate := func(m *schema.Metric) string {
		return fmt.Sprintf("sum by (%s) (rate(%s[3m]))", job, promquery.Selector(promquery.NameOf(m), hosts))
	}
	add(live.Transfers, rate(schema.ProcessIO)+" or "+rate(schema.ProcessTreeIO))
	return queries
}

// jobMinute is one minute of a job.
type jobMinute struct {
	job    string
	number int64
}

// pastBuilder sorts the answer's points by GPU and minute.
type pastBuilder struct {
	gpus      map[string]*live.Past
	minutes   map[string]map[int64]*pastMinute
	transfers map[jobMinute]opt.Float
	holdings  map[jobMinute]float64
}

type pastMinute struct {
	live.Minute
	holders int
}

func pastOf(matrix model.Matrix) (all []live.Past) {
	b := pastBuilder{
		gpus: map[string]*live.Past{}, minutes: map[string]map[int64]*pastMinute{},
		transfers: map[jobMinute]opt.Float{}, holdings: map[jobMinute]float64{},
	}
	for _, s := range matrix {
		b.add(s)
	}
	for id, past := range b.gpus {
		for _, m := range b.minutes[id] {
			if m.holders > 1 {
				m.Job = ""
			}
			key := jobMinute{m.Job, m.Number}
			m.Means[live.Transfers] = b.transfers[key].Over(opt.Some(b.holdings[key]))
			past.Minutes = append(past.Minutes, m.Minute)
		}
		slices.SortFunc(past.Minutes, func(a, b live.Minute) int { return cmp.Compare(a.Number, b.Number) })
		all = append(all, *past)
	}
	return all
}

func (b *pastBuilder) add(s *model.SampleStream) {
	attribute := func(name string) string {
		value, _ := text.Label(string(s.Metric[model.LabelName(promquery.LabelOf(name))]))
		return value
	}
	number, err := strconv.Atoi(attribute(signalLabel))
	signal, id := live.Signal(number), attribute(schema.AttrHWID)
	job := live.JobKey(attribute(schema.AttrHPCJobID), attribute(schema.AttrK8sPodUID))
	if err != nil || signal < 0 || signal > held {
		return
	}
	if index, err := strconv.Atoi(attribute(schema.AttrGPUIndex)); err == nil && signal == live.Utilization {
		host, _ := text.Label(promquery.Host(s.Metric))
		b.gpus[id] = &live.Past{Host: host, Device: gpu.Device{ID: id, Index: index, Minor: -1}}
	}
	if b.minutes[id] == nil {
		b.minutes[id] = map[int64]*pastMinute{}
	}
	for _, point := range s.Values {
		// A point describes the minute that ends with it.
		key, value := jobMinute{job, point.Timestamp.Unix()/60 - 1}, float64(point.Value)
		if math.IsNaN(value) || math.IsInf(value, 0) {
			continue
		}
		if signal == live.Transfers {
			b.transfers[key] = b.transfers[key].Sum(opt.Some(value))
			continue
		}
		m := b.minutes[id][key.number]
		if m == nil {
			m = &pastMinute{Minute: live.Minute{Number: key.number}}
			b.minutes[id][key.number] = m
		}
		if signal == held {
			m.Job, m.holders, b.holdings[key] = job, m.holders+1, b.holdings[key]+1
		} else {
			m.Means[signal] = opt.Some(value)
		}
	}
}
