// Package ledger reads an accounting.Ledger from a Prometheus. The server adds up; single series are fetched
// only where a counter was reset or a host has a gap.
package ledger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/common/model"
	"golang.org/x/sync/errgroup"

	"github.com/gpuproc/gpuproc/internal/analysis/accounting"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store/promquery"
)

// MaxPeriod is the longest period that can be read.
const MaxPeriod = 400 * 24 * time.Hour

// Request says what to read.
type Request struct {
	// Period is in whole seconds.
	Period accounting.Span
	// Parts, unless it is nil, has the days or months by which the ledger is kept.
	Parts []accounting.Part
	// By are the holder's attributes by which the ledger is kept, beside the host and the model.
	By []string
	// Peaks adds the jobs' peak VRAM.
	Peaks bool
	// Jobs keeps it by job and GPU instead, and adds the jobs' times.
	Jobs bool
	// Only has, by attribute, the value that a holder must have.
	Only map[string]string
	// OneJob is set if the period is one job's life. That takes fewer queries, since nothing around it is looked at.
	OneJob *OneJob
}

// OneJob narrows a request to a job whose hosts and times are known.
type OneJob struct {
	// Hosts and Holders are matchers. Either may be empty.
	Hosts, Holders string
	// Since is how far back the job counts if it began in a gap before the period. It may be zero.
	Since time.Time
}

// ErrNoData says that the server has nothing of the period. Read then returns an empty ledger too.
var ErrNoData = errors.New("has no data from gpuproc in that period")

// Read returns the ledger.
func Read(ctx context.Context, client *promquery.Client, request Request) (*accounting.Ledger, error) {
	whole := accounting.NewLedger(request.Period)
	if request.Parts != nil {
		whole.Parts = request.Parts
	}
	horizon := promquery.Align(time.Now(), accounting.GapResolution).Add(accounting.GapResolution)
	clusters, err := request.findClusters(ctx, client, horizon)
	if err != nil {
		return nil, err
	}
	whole.Clusters = clusters
	var adding sync.Mutex
	err = sideBySide(whole.Parts, func(part accounting.Part) error {
		return split(ctx, client, part.Span, func(period accounting.Span, hosts string) error {
			r := reader{
				Request: &request, ctx: ctx, client: client, clusters: clusters, hosts: hosts, part: part.Name, horizon: horizon,
				ledger: accounting.NewLedger(period),
			}
			err := r.read()
			adding.Lock()
			defer adding.Unlock()
			if err == nil {
				whole.Add(r.ledger)
			}
			return err
		})
	})
	if err == nil && request.OneJob == nil {
		err = findModels(ctx, client, whole)
	}
	if err != nil {
		return nil, err
	}
	describe(whole)
	whole.Warnings, whole.HostLabel = client.TakeWarnings(), cmp.Or(whole.HostLabel, promquery.Instance)
	if len(whole.Covered) == 0 && len(whole.Tallies) == 0 {
		return whole, fmt.Errorf("%s %w; check --from and --to, its retention, and that the collectors' metrics reach it. %s",
			client.Name(), ErrNoData, strings.Join(whole.Warnings, " "))
	}
	return whole, nil
}

// split reads a period. If the server refuses the size of a query, it reads shorter periods, and then fewer hosts at a time.
func split(ctx context.Context, client *promquery.Client, whole accounting.Span, read func(accounting.Span, string) error) error {
	const shortest = 24 * time.Hour
	return promquery.SplitTime(whole.From, whole.To, shortest, func(from, to time.Time) error {
		period := accounting.Span{From: from, To: to}
		err := read(period, "")
		if !errors.Is(err, promquery.ErrTooLarge) || period.Length() > shortest {
			return err
		}
		err = client.SplitHosts(ctx, promquery.Selector("", heartbeat), from, to, func(hosts string) error { return read(period, hosts) })
		if errors.Is(err, promquery.ErrTooLarge) {
			return errors.New(err.Error()) // Some hosts have been added, so the day must not be read again.
		}
		return err
	})
}

// findClusters finds those of the period, and of the times around it in which the ends of gaps are looked for. One job has one.
func (r *Request) findClusters(ctx context.Context, client *promquery.Client, horizon time.Time) (promquery.Clusters, error) {
	if r.OneJob != nil {
		return promquery.Clusters{}, nil
	}
	around := accounting.Span{From: r.Period.From.Add(-reach - stride), To: r.Period.To.Add(reach + stride)}
	around = around.Within(accounting.Span{To: horizon})
	return client.Clusters(ctx, promquery.Selector("", heartbeat), around.From, around.To, r.Period.To)
}

// reader reads the ledger of some hosts in a part of the period.
type reader struct {
	*Request
	ctx      context.Context
	client   *promquery.Client
	clusters promquery.Clusters
	hosts    string
	// part names the accounting.Part that the ledger's period lies in.
	part string
	// horizon is the next whole minute, after which there is nothing to look for.
	horizon time.Time

	mu     sync.Mutex
	ledger *accounting.Ledger
	// irregular has the hosts on which some holding has no counter of energy, or several. suspects are counted again.
	irregular, suspects []model.Metric
}

// count adds the counters up, and corrects the sums. A server gives each query one core, so the long ones are asked side by side.
func (r *reader) count() error {
	err := sideBySide([]func() error{
		func() error { return r.addUp(+1, "") }, r.findSuspects,
		func() error { return cmp.Or(r.settleGaps(), r.findBlindness()) },
	}, func(step func() error) error { return step() })
	if err != nil {
		return err
	}
	return r.recount()
}

func (r *reader) read() error {
	steps := []func() error{r.count, r.estimateEnergy}
	if r.Peaks {
		steps = append(steps, r.findPeaks)
	}
	if r.Jobs && r.OneJob == nil {
		steps = append(steps, r.dateJobs)
	}
	if r.Jobs {
		steps = append(steps, r.findRunning)
	}
	if r.OneJob == nil && r.ledger.Period.To.Equal(r.Period.To) {
		steps = append(steps, r.findFastClocks)
	}
	for _, step := range steps {
		err := step()
		if err != nil {
			return err
		}
	}
	return nil
}

// onHosts returns a selector of the reader's hosts, and held one of the request's holders there.
func (r *reader) onHosts(matchers ...string) string {
	if r.OneJob != nil {
		matchers = append(matchers, r.OneJob.Hosts)
	}
	return promquery.Selector("", append(matchers, r.hosts)...)
}

func (r *reader) held(matchers ...string) string {
	return r.onHosts(append(matchers, r.holders()...)...)
}

func (r *Request) holders() (matchers []string) {
	if r.OneJob != nil {
		matchers = append(matchers, r.OneJob.Holders)
	}
	for _, attribute := range slices.Sorted(maps.Keys(r.Only)) {
		label, value := promquery.LabelOf(attribute), r.Only[attribute]
		// SLURM takes an account in any case, and stores it in lower case.
		if lower := strings.ToLower(value); attribute == schema.AttrHPCJobAccount && lower != value {
			matchers = append(matchers, promquery.OneOf(label, value, lower))
		} else {
			matchers = append(matchers, promquery.Equal(label, value))
		}
	}
	return matchers
}

// ask hands each series of an instant query to a function, which may change the ledger.
func (r *reader) ask(at time.Time, query string, each func(labels model.Metric, value float64)) error {
	vector, err := r.client.Instant(r.ctx, query, at)
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, s := range vector {
		each(s.Metric, float64(s.Value))
	}
	return err
}

// sideBySide works on a few items at a time, and on no further ones after an error.
func sideBySide[T any](items []T, work func(T) error) error {
	group, failed := errgroup.WithContext(context.Background())
	group.SetLimit(4)
	for _, item := range items {
		if failed.Err() == nil {
			group.Go(func() error { return work(item) })
		}
	}
	return group.Wait()
}

// window reaches from the period's end back to where its baselines begin.
func (r *reader) window() time.Duration { return r.ledger.Period.Length() + accounting.Silence }

// addUp adds, or with a sign of -1 takes back, the last values of some counters less their baselines.
// increase() would extrapolate, and miss what a counter has gained before its first sample.
func (r *reader) addUp(sign float64, matchers string) error {
	sum := func(window, offset time.Duration) string {
		return fmt.Sprintf("sum by (%s, %s) (last_over_time(%s[%s]%s)) > 0",
			r.keyLabels(), counterLabels, r.held(counters, matchers), promquery.Duration(window), ago(offset))
	}
	query := sum(r.window(), 0) + " or " + asPart("baseline", sum(accounting.Silence, r.ledger.Period.Length()))
	return r.ask(r.ledger.Period.To, query, func(labels model.Metric, amount float64) {
		counter, ok := counterOf(labels)
		if !ok {
			return
		}
		if labels[promquery.ExportedInstance] != "" {
			r.ledger.HostLabel = promquery.ExportedInstance
		}
		t := r.ledger.Of(r.keyOf(labels))
		if labels[partLabel] == "baseline" {
			amount, t.BeganEarlier = -amount, true
		}
		t.Amounts[counter] += sign * amount
	})
}
