package diagnosis

import (
	"fmt"
	"slices"

	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
)

const (
	// A dip is a time in which the job does less than dipLevel of its usual work.
	dipLevel = 0.7
	// A dip is a checkpoint if a trainer writes leastCheckpoint bytes in it, at writeBurst times its rate outside dips.
	leastCheckpoint, writeBurst = 4 << 20, 5
	// Under slowestCheckpoint bytes a second the writing does not explain the dip, unless the trainer waits for storage in it.
	slowestCheckpoint = 4 << 20
	// costlyCheckpoints is the share of the run from which checkpoints are a cause.
	costlyCheckpoints = 0.1
)

// checkCheckpoints also returns the bins in which the job stood for one, which say nothing of its usual pace.
// Only trainers' writes count: a worker that writes while the GPUs wait is filling a cache.
func (r *run) checkCheckpoints() (f finding, stalls []int) {
	trainers := where(r.processes, func(p *process) bool {
		return !p.isWorker && len(p.gpus) > 0 && len(p.metrics[schema.ProcessIO])+len(p.metrics[schema.ProcessDiskIO]) > 0
	})
	if len(trainers) == 0 {
		return notMeasured(Checkpoint, "the trainers' writes cannot be read"), nil
	}
	steady := r.binsIn(r.first, r.end)
	usual := quantile(each(steady, func(i int) float64 { return r.progress[i] }), 0.8)
	isDip := func(i int) bool { return r.progress[i] < dipLevel*usual }
	dips := r.stretches(r.first, r.end, isDip)
	between := r.windowsOf(where(steady, func(i int) bool { return !isDip(i) }))

	isCheckpoint := make([]bool, len(dips))
	var writers []*trace
	var written float64
	for _, p := range trainers {
		if p.moved("write", timerange.Windows{r.Window}) < leastCheckpoint {
			continue
		}
		usualRate := r.writeRateBetweenDips(p, between)
		for i, dip := range dips {
			w := r.bins[dip.from].Hull(r.bins[dip.to-1])
			bytes := p.moved("write", timerange.Windows{w})
			explains := bytes/w.Length() >= slowestCheckpoint || p.spentIn(timerange.Windows{w}).storage >= w.Length()/4
			if explains && bytes >= leastCheckpoint && bytes/w.Length() >= writeBurst*usualRate {
				isCheckpoint[i], written = true, written+bytes
				writers = append(writers, where(p.gpus, func(g *trace) bool { return !slices.Contains(writers, g) })...)
			}
		}
	}

	var lost float64
	for i, dip := range dips {
		for bin := dip.from; isCheckpoint[i] && bin < dip.to; bin++ {
			stalls, lost = append(stalls, bin), lost+(1-r.progress[bin]/usual)*r.binSeconds
		}
	}
	if len(stalls) == 0 {
		return ruledOut(Checkpoint, "the GPUs never stood while a trainer wrote"), nil
	}
	share := lost / r.secondsIn(r.first, r.end)
	evidence := fmt.Sprintf("%d stalls of %s in all, in which %s wrote %s", count(isCheckpoint), seconds(lost), r.nameAll(writers),
		rate(written/(float64(len(stalls))*r.binSeconds)))
	if share < costlyCheckpoints {
		return ruledOut(Checkpoint, evidence), stalls
	}
	return found(Checkpoint, evidence, Verdict{
		Explanation: fmt.Sprintf("The GPUs stand for %s of the time while %s writes checkpoints.", percent(share), r.nameAll(writers)),
		Advice:      "Save less often, save in the background (torch.distributed.checkpoint.async_save), or write to faster storage.",
		Culprit:     r.blamePart(writers), LostGPUSeconds: lost * float64(len(r.gpus)),
	}), stalls
}

// writeRateBetweenDips leaves out the bins next to a dip where it can, since a checkpoint reaches into them.
func (r *run) writeRateBetweenDips(p *process, between timerange.Windows) float64 {
	var inner timerange.Windows
	for _, w := range between {
		if w.Length() > 2.5*r.binSeconds {
			inner = append(inner, timerange.Window{From: w.From + r.binSeconds, To: w.To - r.binSeconds})
		}
	}
	if len(inner) == 0 {
		inner = between
	}
	return p.moved("write", inner) / max(inner.Length(), r.binSeconds)
}
