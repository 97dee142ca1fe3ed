package gpuclassifyprocessor

import (
	"time"

	"go.opentelemetry.io/collector/pdata/pmetric"

	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/device/nvidia"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
	"github.com/gpuproc/gpuproc/internal/service/pace"
	"github.com/gpuproc/gpuproc/processor/gpuclassifyprocessor/internal/round"
	"github.com/gpuproc/gpuproc/processor/gpuclassifyprocessor/internal/timeline"
)

// device is the state of one GPU. Its points go from the inbox into rounds, the timeline accepts or refuses each
// round, and an accepted one gets a verdict.
type device struct {
	host     *host
	key      deviceKey
	labels   series.Labels
	model    nvidia.Model
	fromDCGM bool
	// peers is shared by the GPUs of one kin.
	peers *classify.Peers
	// inbox is set while the batch in hand has points of this GPU.
	inbox *inbox
	// heard is when the last points came, by the wall clock. hostTime is the host's elapsed time then.
	heard    time.Time
	hostTime time.Duration
	// foreignAt is when a point last showed that another processor classifies this GPU.
	foreignAt time.Time
	// pods holds the attributes of the pods that hold the GPU, by UID.
	pods map[string]*pod

	progress
}

// progress is what the processor has made of a GPU's points so far.
type progress struct {
	rounds   round.Assembler
	timeline timeline.Timeline
	history  healthHistory
	// accepted counts the accepted rounds, and elapsed adds up the time that they have covered.
	accepted int
	elapsed  time.Duration
	// judgedAt is when the last round came, by the wall clock.
	judgedAt time.Time
	// steady counts the accepted rounds since the last jump of the clock.
	steady int
	stuck  stuckWatch
	// explained says that the present lack of a score has been logged.
	explained bool
	// unscored counts the rounds in a row that had no score.
	unscored int

	verdict verdict
	// spent is the time of the latest round, and unreported the time in which the GPU has had no readings.
	spent      spans
	unreported time.Duration
	times      classTimes
	holders    map[string]*holder
	group      *series.Group
	writtenAt  time.Time
}

func newDevice(cfg *Config, h *host, key deviceKey, p pmetric.NumberDataPoint) *device {
	identity := series.DeviceOf(p.Attributes())
	if identity.ID != key.id {
		identity = labelsOf(p).Device()
	}
	d := &device{host: h, key: key, hostTime: h.elapsed, model: nvidia.ModelNamed(identity.Model)}
	d.labels = series.DeviceLabels(&identity).With(series.Str(schema.AttrHostName, key.host))
	own := kin{host: key.host, model: identity.Model}
	d.peers = h.peers[own]
	if d.peers == nil {
		d.peers = &classify.Peers{}
		if identity.Model != "" && !identity.Instance() && len(h.peers) < cfg.MaxGPUs {
			h.peers[own] = d.peers
		}
	}
	d.startOver(cfg)
	return d
}

// kin is what the GPUs that are held against each other have in common.
type kin struct{ host, model string }

func (d *device) startOver(cfg *Config) {
	d.progress = progress{
		timeline: timeline.Timeline{StaleAfter: cfg.StaleAfter},
		history:  healthHistory{recovery: cfg.HealthRecovery},
		group:    series.NewGroup(d.labels),
	}
}

// yieldToOtherProcessor drops our series without staleness markers, because the other's have the same identity.
func (d *device) yieldToOtherProcessor(cfg *Config, at time.Time) {
	if d.accepted > 0 {
		d.startOver(cfg)
	}
	if at.After(d.foreignAt) || d.foreignAt.Sub(at) > cfg.StaleAfter {
		d.foreignAt = at
	}
}

// receive works through the GPU's points of one batch.
func (d *device) receive(b *batch, in *inbox) {
	if !d.foreignAt.IsZero() {
		if len(in.inputs) == 0 || in.inputs[0].at.AsTime().Sub(d.foreignAt) <= b.cfg.StaleAfter {
			return
		}
		d.foreignAt = time.Time{}
	}
	d.forgetPods()
	in.sort()
	judge := func(r *round.Round) bool { return d.judge(b, r) }
	inputs, targets := in.inputs, in.targets
	for len(inputs) > 0 {
		at, n := inputs[0].at, 0
		var fields gpu.FieldSet
		for ; n < len(inputs) && inputs[n].at == at; n++ {
			fields.Add(inputs[n].field)
		}
		r, begun := d.rounds.RoundFor(at.AsTime(), &fields, judge)
		// The round before has just been judged, and the points from before this one get its verdict.
		for begun && len(targets) > 0 && targets[0].point.Timestamp() < at {
			b.annotate(&targets[0], d.verdict.annotation())
			targets = targets[1:]
		}
		for i := range inputs[:n] {
			d.fill(b, r, &inputs[i])
		}
		inputs = inputs[n:]
	}
	d.rounds.EndBatch(judge)
	for i := range targets {
		b.annotate(&targets[i], d.verdict.annotation())
	}
}

// fill puts a point into its round.
func (d *device) fill(b *batch, r *round.Round, in *input) {
	if !in.value.OK {
		return
	}
	switch in.field {
	case round.Shares:
		if len(r.Shares) >= maxHolders {
			b.reportOverflow(tooManyHolders)
			return
		}
		r.AddShare(round.Share{Holder: d.holderLabels(in.point.Attributes()), Value: in.value.Value})
	case round.XidCounts:
		code := series.Number(in.point.Attributes(), schema.AttrGPUXidCode)
		r.AddXidCount(round.XidCount{Code: code, Count: in.value.Value, Start: startOf(in.point)})
	case gpu.Energy:
		r.EnergyStart = startOf(in.point)
		r.Set(in.field, in.value, in.ofPod)
	default:
		r.Set(in.field, in.value, in.ofPod)
	}
}

// startOf returns a point's start time, or the zero time if it has none.
func startOf(p pmetric.NumberDataPoint) time.Time {
	if p.StartTimestamp() == 0 {
		return time.Time{}
	}
	return p.StartTimestamp().AsTime()
}

// steadyRounds is the number of ordinary rounds after which a jump of the clock is logged anew.
const steadyRounds = 3

// judge is the round.Judge of this GPU.
func (d *device) judge(b *batch, r *round.Round) (accepted bool) {
	if r.Accepted {
		d.revise(b, r)
		return true
	}
	step := d.timeline.Advance(timeline.Reading{At: r.At, Arrived: b.now, Energy: r.Values.Get(gpu.Energy)})
	if step.Jump != 0 {
		if !pace.StepWasClaimed(d.judgedAt, b.now) {
			b.notices.Report(d.clockJump(step.Jump))
		}
		d.steady = 0
	}
	d.judgedAt = b.now
	if !step.Accepted {
		return false
	}
	d.accepted++
	d.steady++
	if d.steady == steadyRounds && d.accepted > steadyRounds {
		b.notices.Resolve(d.clockKey())
	}
	if step.Jump < 0 {
		d.writtenAt = time.Time{}
	}
	d.elapsed += step.Measured + step.Gap
	// One long gap must not make the host's other GPUs look silent, as their points may be in the next batch.
	d.hostTime += min(step.Measured+step.Gap, b.cfg.StaleAfter/2)
	d.host.elapsed = max(d.host.elapsed, d.hostTime)
	d.conclude(b, r, step)
	return true
}

// end ends every series of a GPU that is being forgotten.
func (d *device) end(w *series.Writer, at time.Time) {
	d.group.End(w, at)
	for _, h := range d.holders {
		h.group.End(w, at)
	}
}
