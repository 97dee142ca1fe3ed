package judge

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/gpuproc/gpuproc/internal/format/unit"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

func percent(share float64) string {
	return unit.Percent(opt.Float{Value: share, OK: !math.IsNaN(share)})
}
func gibibytes(bytes float64) string { return unit.Number(opt.Some(bytes/(1<<30)), 1, " GiB") }
func rate(bytes float64) string      { return unit.Rate(opt.Some(bytes)) }
func span(seconds float64) string {
	return unit.Span(time.Duration(seconds * float64(time.Second)).Round(time.Second))
}
func clockTime(at time.Time) string { return at.UTC().Format("2006-01-02 15:04:05 MST") }
func moment(at float64) time.Time   { return time.UnixMilli(int64(math.Round(at * 1e3))).UTC() }
func seconds(at time.Time) float64  { return float64(at.UnixMilli()) / 1e3 }

func gpuTime(seconds float64) string {
	const hour = 3600
	if seconds < hour/10 {
		return unit.Number(opt.Some(seconds), 0, " GPU-seconds")
	}
	return unit.Number(opt.Some(seconds/hour), 1, " GPU-hours")
}

// perGPU writes GPU-seconds as a length of the job's time.
func (t *trial) perGPU(gpuSeconds float64) string { return span(t.perGPUSeconds(gpuSeconds)) }

func (t *trial) perGPUSeconds(gpuSeconds float64) float64 {
	return gpuSeconds / t.total.Held() * t.between(0, t.steps)
}

// lowerFirst lets a sentence go on from another, unless it begins with a name such as GPU.
func lowerFirst(sentence string) string {
	if len(sentence) < 2 || unicode.IsUpper(rune(sentence[1])) {
		return sentence
	}
	return strings.ToLower(sentence[:1]) + sentence[1:]
}

// Family returns what the titles of one program's ranks and spawned workers have in common.
func Family(title string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsDigit(r) {
			return -1
		}
		return r
	}, strings.TrimSuffix(title, " worker"))
}

// name is a GPU's, with its host if the job has several, and with its rank.
func (t *trial) name(c *card) string {
	name := "GPU " + c.Name
	if t.hosts > 1 {
		name += " on " + c.Host
	}
	if c.Rank >= 0 {
		name += fmt.Sprintf(" (rank %d)", c.Rank)
	}
	return name
}

// nameAll names one GPU, or the first of several.
func (t *trial) nameAll(cards []*card) string {
	if len(cards) == 1 {
		return t.name(cards[0])
	}
	return fmt.Sprintf("%s and %d more", t.name(cards[0]), len(cards)-1)
}

// blame returns what some GPUs have in common: all of one GPU, the host of several, or nil.
func blame(cards ...*card) *Culprit {
	if len(cards) == 0 || slices.ContainsFunc(cards, func(c *card) bool { return c.Host != cards[0].Host }) {
		return nil
	}
	c := cards[0]
	culprit := &Culprit{Host: c.Host}
	if len(cards) == 1 && c.Index >= 0 {
		culprit.GPU = new(c.Index)
	}
	if len(cards) == 1 && c.Rank >= 0 {
		culprit.Rank = new(c.Rank)
	}
	return culprit
}

// blamePart blames nobody for a fault that the whole job has.
func (t *trial) blamePart(cards []*card) *Culprit {
	if len(cards) == len(t.cards) || (len(cards) > 1 && t.hosts == 1) {
		return nil
	}
	return blame(cards...)
}

func (f *Finding) blame(cards []*card) {
	f.cards = cards
	for _, c := range cards {
		f.Culprits = append(f.Culprits, *blame(c))
	}
}

// unlessIndependent follows a sentence that takes GPUs for ranks of one job, where their processes do not say so.
func (t *trial) unlessIndependent() string {
	if t.ranked {
		return ""
	}
	return " Its processes have no ranks, so this holds only if they work together: independent tasks can look the same."
}
