package emit

import (
	"fmt"
	"time"

	"go.opentelemetry.io/collector/pdata/pmetric"

	"github.com/gpuproc/gpuproc/internal/otlp/series"
	"github.com/gpuproc/gpuproc/internal/service/notice"
	"github.com/gpuproc/gpuproc/internal/service/pace"
)

// Clock carries a registry's series over steps of the host's clock. The zero value is ready.
//
// Pacing and lingering use Go's monotonic clock and need no care. Timestamps are the
// host's, and the Prometheus exporter ignores a point that is older than the one it
// holds. So when time has gone back, every series first gets a staleness marker, which
// makes the exporter forget it.
type Clock struct{ last time.Time }

const clockStepped = "clock.stepped"

// Flush returns the batches that carry a registry's points for now, in the order in which to send them.
func (c *Clock) Flush(registry *series.Registry, now time.Time, notices *notice.Board) []pmetric.Metrics {
	last := c.last
	c.last = now
	step := pace.Step(last, now)
	if !pace.StepWasClaimed(last, now) {
		warnOfStep(last, now, step, notices)
	}
	return flushAfterStep(registry, last, now, step)
}

func wentBack(last, now time.Time) bool { return !last.IsZero() && now.UnixNano() < last.UnixNano() }

func warnOfStep(last, now time.Time, step time.Duration, notices *notice.Board) {
	if step.Abs() < pace.SmallestStep && !wentBack(last, now) {
		return
	}
	direction := "forward"
	if step < 0 {
		direction = "back"
	}
	notices.Resolve(clockStepped) // every step is news
	notices.Report(notice.Notice{
		Key: clockStepped,
		Problem: fmt.Sprintf("The host's clock has stepped %s by %s. Collection goes on with the new time.",
			direction, step.Abs().Round(time.Millisecond)),
		Remedy: "If this happens again, check the host's time service.",
	})
}

func flushAfterStep(registry *series.Registry, last, now time.Time, step time.Duration) (batches []pmetric.Metrics) {
	if wentBack(last, now) {
		batches = append(batches, registry.MarkStale(now.Add(-step)))
	}
	return append(batches, registry.Flush(now))
}
