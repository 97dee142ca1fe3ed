package accounting

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/gpuproc/gpuproc/internal/model/opt"
)

const (
	// Silence is how long a host must send nothing for that to be a gap. It is Prometheus's lookback.
	Silence = 5 * time.Minute
	// GapResolution is how well the ends of a gap are known.
	GapResolution = time.Minute
	// slack allows for that at both ends.
	slack = 2 * GapResolution
)

// Gap is a time without data from a host. From is zero if none came before it, and To if none has come since.
type Gap struct {
	Span
	// Bridged says that the server's sum began from the values before the gap.
	Bridged bool
}

// Gaps returns the gaps between the spans in which a host had data, as far as they reach into a period.
func Gaps(seen []Span, period Span) (gaps []Span) {
	slices.SortFunc(seen, func(a, b Span) int { return a.From.Compare(b.From) })
	var last time.Time
	for _, s := range seen {
		if s.From.Sub(last) > Silence && s.From.After(period.From) && last.Before(period.To) {
			gaps = append(gaps, Span{From: last, To: s.From})
		}
		last = later(last, s.To)
	}
	if last.Before(period.To) {
		gaps = append(gaps, Span{From: last})
	}
	return gaps
}

// Overlap returns how much of a period lies in the gap.
func (g Gap) Overlap(period Span) time.Duration {
	return Span{From: g.From, To: cmp.Or(g.To, period.To)}.Within(period).Length()
}

// Reading is a holding's counters and its share of the GPU, at one end of a gap. All are 0 where they are absent.
type Reading struct {
	Amounts
	Share float64
}

// Uptime returns for how many seconds the collector had run at the gap's end, if a holding shows that it restarted.
func (g Gap) Uptime(before, after Reading) opt.Float {
	if after.Seconds() == 0 || before.Share == 0 || !g.restarted(before, after) {
		return opt.Float{}
	}
	return opt.Some(after.Seconds()).Over(opt.Some(after.Share))
}

// Settle returns what to add to the server's sum for one holding, given its readings before and after the gap.
// uptime is for how many seconds the collector had run at the gap's end, where that is known.
func (g Gap) Settle(period Span, before, after Reading, uptime opt.Float) (correction Tally) {
	overlap, pastTheEnd := g.Overlap(period).Seconds(), g.To.IsZero() || g.To.After(period.To)
	if after.Seconds() == 0 {
		// It has ended in the gap, and took its last seconds with it.
		return Tally{Missing: before.Share * overlap, Unseen: before.Share > 0 && pastTheEnd}
	}

	// A holding that is as old as a new collector may well be older.
	share := cmp.Or(after.Share, before.Share, 1)
	asOld := math.Abs(after.Seconds()/share-uptime.Value) < slack.Seconds()
	restarted := g.restarted(before, after) || (!g.From.IsZero() && uptime.Below((g.Length() - slack).Seconds()) && asOld)
	var rise, summed Amounts
	for counter, value := range after.Amounts {
		visible := value
		if value >= before.Amounts[counter] {
			visible -= before.Amounts[counter]
		}
		rise[counter], summed[counter] = visible, visible
		if restarted {
			rise[counter] = value
		}
		if !g.Bridged {
			summed[counter] = value
		}
	}
	if pastTheEnd {
		summed = Amounts{}
	}

	// A holder gains its share of a second each second, which tells how much of the rise came after an edge.
	since := func(edge time.Time) float64 {
		switch {
		case !edge.Before(g.To):
			return 0
		case !edge.After(g.From):
			return 1
		default:
			return min(share*g.To.Sub(edge).Seconds()/rise.Seconds(), 1)
		}
	}
	inside := since(period.From) - since(period.To)
	for counter := range rise {
		correction.Amounts[counter] = inside*rise[counter] - summed[counter]
	}
	correction.InGaps = inside * rise.Seconds()
	if inside < 1 {
		correction.Apportioned = correction.InGaps
	}
	correction.BeganEarlier, correction.Unseen = since(period.From) < 1, pastTheEnd && inside > 0
	correction.BeganUnseen = before.Seconds() == 0 && after.Seconds() > slack.Seconds()*share
	// Without an uptime, nothing tells a holding that began in the gap from an older one whose collector restarted there.
	if restarted || (correction.BeganUnseen && !uptime.OK && !g.From.IsZero()) {
		correction.Missing = max(cmp.Or(before.Share, share)*overlap-correction.InGaps, 0)
	}
	return correction
}

// restarted reports whether the counters began anew in the gap. They may have passed their old values since.
// That shows in a rise that is too small for the gap, to a value that the gap alone can explain.
func (g Gap) restarted(before, after Reading) bool {
	return after.FellFrom(&before.Amounts) || before.Share > 0 && before.Share == after.Share &&
		after.Seconds()-before.Seconds() < after.Share*(g.Length()-slack).Seconds() &&
		after.Seconds() < after.Share*(g.Length()+slack).Seconds()
}
