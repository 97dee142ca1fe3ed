package diagnosis

import (
	"math"
	"slices"

	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
)

// run is a job cut into equal bins of time.
type run struct {
	Job
	gpus      []*trace
	processes []*process
	hosts     int
	// step is the collection interval, and binSeconds the length of a bin.
	step, binSeconds float64
	bins             []timerange.Window
	// measured says that every GPU was measured in a bin. Other bins count for nothing.
	measured []bool
	// progress is the GPUs' mean work in each bin, with 0 for those that are idle or only wait.
	progress []float64
	// The bins from first up to end are the run without its start-up and without what follows its work.
	first, end int
	// signal is what the traces' work is taken from.
	signal signal
}

// maxBins bounds the cost. A time range keeps about as many points of each series.
const maxBins = 480

// metrics holds the series of one GPU or one process.
type metrics map[*schema.Metric]timerange.Set

// key identifies a GPU or a process across hosts.
type key struct{ host, id string }

func gpuKey(s *timerange.Series) key     { return key{s.Host, s.Get(schema.AttrHWID)} }
func processKey(s *timerange.Series) key { return key{s.Host, s.Get(schema.AttrProcessPID)} }

func newRun(job Job) *run {
	r := &run{Job: job, hosts: len(job.GPUs.By(schema.AttrHostName))}
	byKey := map[key]*trace{}
	for _, series := range job.GPUs {
		g := &trace{host: series.Host, device: series.Device(), metrics: metrics{}, rank: noRank}
		r.gpus, byKey[gpuKey(series)] = append(r.gpus, g), g
	}
	for _, series := range job.Data.Of(Metrics...) {
		if g := byKey[gpuKey(series)]; g != nil {
			g.metrics[series.Metric] = append(g.metrics[series.Metric], series)
		}
	}
	for _, g := range r.gpus {
		r.step = max(r.step, g.utilization().Step())
	}
	n := 1
	if r.step > 0 {
		n = min(max(int(math.Round(job.Window.Length()/r.step)), 1), maxBins)
	}
	r.bins, r.binSeconds, r.end = job.Window.Bins(n), job.Window.Length()/float64(n), n

	r.findProcesses(byKey)
	r.traceGPUs()
	r.trim()
	return r
}

func (r *run) traceGPUs() {
	r.signal = fromProfiling
	for _, g := range r.gpus {
		g.read(r.bins)
		g.shared = g.hasBusyNeighbour(r.Job)
		r.signal = min(r.signal, g.bestSignal())
	}
	var usual sample
	for _, g := range r.gpus {
		g.chooseWork(r.signal)
		usual = usual.max(g.high())
	}
	r.measured = slices.Repeat([]bool{true}, len(r.bins))
	for _, g := range r.gpus {
		for i := range g.samples {
			s := &g.samples[i]
			s.state = s.classify(r.signal, usual)
			r.measured[i] = r.measured[i] && g.measured[i]
		}
	}
	r.addUpProgress()
	r.acceptThinWork()
}

func (r *run) addUpProgress() {
	r.progress = make([]float64, len(r.bins))
	for _, g := range r.gpus {
		for i, s := range g.samples {
			if r.measured[i] && s.state == working {
				r.progress[i] += s.work / float64(len(r.gpus))
			}
		}
	}
}

// trim finds the edges of the steady part. Loading a model and compiling it use the GPU for moments,
// so the part begins once a small share of all the work has been done.
func (r *run) trim() {
	const beforeSteady, afterSteady = 0.02, 0.005
	total := sum(r.progress)
	if total == 0 {
		return
	}
	for done := r.progress[0]; done <= beforeSteady*total; done += r.progress[r.first] {
		r.first++
	}
	for left := r.progress[r.end-1]; left <= afterSteady*total; left += r.progress[r.end-1] {
		r.end--
	}
}

func (r *run) coverage() float64 { return float64(count(r.measured)) / float64(len(r.bins)) }

// binsIn lists the measured bins from one index up to another.
func (r *run) binsIn(from, to int) (bins []int) {
	for i := from; i < to; i++ {
		if r.measured[i] {
			bins = append(bins, i)
		}
	}
	return bins
}

// secondsIn is the measured time from one bin up to another.
func (r *run) secondsIn(from, to int) float64 {
	return float64(count(r.measured[from:to])) * r.binSeconds
}

func (r *run) windowsOf(bins []int) timerange.Windows {
	windows := make([]timerange.Window, len(bins))
	for i, bin := range bins {
		windows[i] = r.bins[bin]
	}
	return timerange.Union(windows)
}

// stretch is the bins from one index up to another.
type stretch struct{ from, to int }

// stretches returns the unbroken runs of measured bins in a range for which a condition holds.
func (r *run) stretches(from, to int, holds func(bin int) bool) (all []stretch) {
	for _, i := range r.binsIn(from, to) {
		switch n := len(all); {
		case !holds(i):
		case n > 0 && all[n-1].to == i:
			all[n-1].to++
		default:
			all = append(all, stretch{from: i, to: i + 1})
		}
	}
	return all
}

// increase adds up what counters rose in some windows.
func increase(set timerange.Set, windows timerange.Windows) (total float64) {
	for _, w := range windows.Within(set.Span()) {
		total += set.Increase(w).Value
	}
	return total
}

// average is the mean of gauges over the measured parts of some windows.
func average(set timerange.Set, windows timerange.Windows) (mean float64, ok bool) {
	var total, length float64
	for _, w := range windows {
		if m := set.Mean(w); m.OK {
			total, length = total+m.Value*m.Share*w.Length(), length+m.Share*w.Length()
		}
	}
	if length == 0 {
		return 0, false
	}
	return total / length, true
}

func count(flags []bool) (n int) {
	for _, flag := range flags {
		if flag {
			n++
		}
	}
	return n
}

func sum(values []float64) (total float64) {
	for _, v := range values {
		total += v
	}
	return total
}

// quantile interpolates between the two nearest values. It is 0 without any.
func quantile(values []float64, q float64) float64 {
	if len(values) == 0 {
		return 0
	}
	sorted := slices.Sorted(slices.Values(values))
	position := q * float64(len(sorted)-1)
	below, above := sorted[int(position)], sorted[int(math.Ceil(position))]
	return below + (above-below)*(position-math.Floor(position))
}

func median(values []float64) float64 { return quantile(values, 0.5) }

// each maps a slice.
func each[T, V any](items []T, value func(T) V) []V {
	values := make([]V, len(items))
	for i, item := range items {
		values[i] = value(item)
	}
	return values
}

// where filters a slice into a new one.
func where[T any](items []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !keep(item) })
}
