package ledger

import (
	"fmt"

	"github.com/prometheus/common/model"

	"github.com/gpuproc/gpuproc/internal/analysis/accounting"
	"github.com/gpuproc/gpuproc/internal/store/promquery"
)

// estimateEnergy gives the allocations without an energy counter, which are all that the first release has stored,
// their share of the GPU's power.
func (r *reader) estimateEnergy() error {
	if len(r.irregular) == 0 {
		return nil
	}
	period := r.ledger.Period
	uncounted := fmt.Sprintf("%s unless on (%s) %s",
		over("last_over_time", r.held(allocations, r.onIrregularHosts()), period.Length()), holdingLabels,
		over("last_over_time", r.held(energy, r.onIrregularHosts()), r.window()))
	var hosts []model.Metric
	err := r.ask(period.To, fmt.Sprintf("group by (%s) (%s)", promquery.PlaceLabels, uncounted), func(labels model.Metric, _ float64) {
		hosts = append(hosts, labels)
	})
	if err != nil || len(hosts) == 0 {
		return err
	}

	there, step := onHostsOf(hosts), stepFor(period)
	unmetered := fmt.Sprintf("group by (%s) ((%s) unless on (%s) %s)",
		r.keyLabels(), uncounted, gpuLabels, over("last_over_time", r.onHosts(power, there), period.Length()))
	err = r.ask(period.To, unmetered, func(labels model.Metric, _ float64) { r.ledger.Of(r.keyOf(labels)).Unmetered = true })
	if err != nil {
		return err
	}
	shares := fmt.Sprintf("max by (%[1]s) (%[2]s) unless on (%[1]s) %[3]s", holdingLabels, r.held(allocations, there), r.held(energy, there))
	watts := fmt.Sprintf("sum by (%[1]s) ((%[2]s) * on (%[3]s) group_left () max by (%[3]s) (%[4]s))",
		r.keyLabels(), shares, gpuLabels, r.onHosts(power, there))
	query := fmt.Sprintf("sum_over_time((%s)[%s:%s])", watts, promquery.Duration(period.Length()), promquery.Duration(step))
	return r.ask(period.To, query, func(labels model.Metric, sum float64) {
		t := r.ledger.Of(r.keyOf(labels))
		t.Amounts[accounting.EstimatedEnergy] += sum * step.Seconds()
		t.FromPower = true
	})
}
